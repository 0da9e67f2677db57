"""Finding a split's annotations and images in the folders that tools export."""

import logging
from collections import Counter
from collections.abc import Mapping
from functools import cached_property
from itertools import islice
from pathlib import Path

import numpy as np

from lit_tasks.core.data.provenance import Provenance
from lit_tasks.core.errors import InputError, some_of
from lit_tasks.core.io.files import read_bytes, read_json
from lit_tasks.core.io.folders import SPLIT_NAMES, files_in, is_named_for, split_folder, subfolders
from lit_tasks.core.io.paths import typed_path
from lit_tasks.pose.annotations import Annotations
from lit_tasks.pose.formats import deeplabcut, mpii, yolo
from lit_tasks.pose.formats.coco import parse_coco
from lit_tasks.pose.skeleton import COCO_EDGES, COCO_SIGMAS, WHOLE_BODY_SIGMAS

log = logging.getLogger(__name__)

MPII_FOLDER = "annot"
JSON_FOLDERS = ("annotations", MPII_FOLDER)
JSON, YOLO, DEEPLABCUT = "JSON", "YOLO pose", "DeepLabCut"
MAX_FILES_DESCRIBED = 10_000


class LabelFiles:
    """The labels of each split in a folder, read once.

    Args:
        root: The folder, or the training labels in it.
        given: For each split, the file that the user has named in it, or None.
        images: The images' folder in it, if that is known.
        body_only: Whether to take only COCO's 17 of COCO-WholeBody's points.
        only_json: Whether to pass over labels in other formats.
    """

    def __init__(
        self,
        root: Path,
        given: Mapping[str, str | None],
        images: str | None,
        body_only: bool,
        only_json: bool = False,
    ) -> None:
        self.root, self.body_only, self.only_json = folder_of(root), body_only, only_json
        self.given = {split: self.root / typed_path(name) for split, name in given.items() if name}
        self.images = self.root / typed_path(images) if images else None
        # A DeepLabCut project's config.yaml stands for its folder.
        named = root.is_file() and (
            root.name != "config.yaml" or root in yolo.find_labels(root.parent)
        )
        if named:
            self.given.setdefault("train", root)
        self._alone = named and not is_named_for(root, "train")
        self._read: dict[str, Annotations | None] = {}
        self._yolo: dict[Path, yolo.YoloData] = {}

    def path_of(self, split: str) -> Path | None:
        """The file or folder with a split's labels, if it has its own."""
        if split in self.given:
            return self.given[split]
        if self._format == YOLO:
            path = self.given.get("train") or _only(yolo.find_labels(self.root), "train")
            return path if path and split in self._yolo_data(path).splits else None
        if self._alone:
            return None
        if self._format == DEEPLABCUT:
            return _only(_named_for(split, deeplabcut.find_labels(self.root)), split)
        return _only(_json_for(self.root, split), split)

    def read(self, split: str) -> Annotations | None:
        if split not in self._read:
            path = self.path_of(split)
            self._read[split] = labels = self._parse(path, split) if path else None
            if labels and labels.names:
                log.info(
                    f"Read {labels.path} ({_format_of(labels.path)}, {split}): {_counts(labels)}."
                )
        return self._read[split]

    def nothing_to_train_on(self) -> InputError:
        """Says what the folder has, and what it would need."""
        paths = islice(self.root.rglob("[!.]*.*"), MAX_FILES_DESCRIBED)
        kinds = Counter(path.suffix.lower() for path in paths).most_common()
        entries = [f"{f.name}/" for f in subfolders(self.root)]
        entries += [file.name for file in files_in(self.root, "*")]
        seen = f"{some_of(entries, 8)}, with files like {some_of(kind for kind, _ in kinds)}"
        return InputError(
            f"No training annotations in {self.root}, which has {seen if kinds else 'no files'}. "
            "Expected COCO's annotations/train.json, YOLO's data.yaml with kpt_shape and train, or "
            "DeepLabCut's labeled-data/<video>/CollectedData_<scorer>.csv. Name such a file with "
            "data.train_annotations, and the images' folder with data.images."
        )

    @cached_property
    def _format(self) -> str:
        """That of the named training file, or else the only one in the folder."""
        if self.only_json:
            return JSON
        if "train" in self.given:
            return _format_of(self.given["train"])
        found = yolo.find_labels(self.root) + deeplabcut.find_labels(self.root)
        if found:
            # Other tools leave JSON files that are no labels.
            texts = ((file, read_bytes(file)) for file in _json_for(self.root, "train"))
            found += [file for file, text in texts if b'"keypoints"' in text or b'"joints"' in text]
        formats = set(map(_format_of, found))
        formats = formats & set(map(_format_of, self.given.values())) or formats
        if len(formats) > 1:
            raise InputError(
                f"{self.root} has labels in several formats: {some_of(found)}. "
                "Name the one to read with data.train_annotations."
            )
        return formats.pop() if formats else JSON

    def _yolo_data(self, path: Path) -> yolo.YoloData:
        if path not in self._yolo:
            self._yolo[path] = yolo.YoloData(path, self.root)
        return self._yolo[path]

    def _parse(self, path: Path, split: str) -> Annotations:
        if _format_of(path) == YOLO:
            if self.images:
                raise InputError(f"{path} says where the images are. Leave out data.images.")
            return self._yolo_data(path).read(split)
        if _format_of(path) == DEEPLABCUT:
            return deeplabcut.read_deeplabcut(path, self.root, self.images)
        document = read_json(path)
        folders = [self.images] if self.images else _usual_folders(path, self.root)
        try:
            if isinstance(document, list):
                return mpii.parse_mpii(document, path, folders)
            return parse_coco(document, path, folders, self.body_only)
        except InputError:
            raise
        except (LookupError, TypeError, AttributeError, ValueError) as error:
            problem = f"a {error} field is missing" if isinstance(error, KeyError) else str(error)
            raise InputError(
                f"{path} is not COCO keypoints or MPII JSON: {problem}. Export it as COCO "
                f"keypoints, or name another file with data.{split}_annotations."
            ) from error


def folder_of(root: Path) -> Path:
    """The data folder that a file of labels belongs to, or the folder itself."""
    if not root.is_file():
        return root
    folder = root.absolute().parent
    return folder.parent if folder.name.lower() in JSON_FOLDERS else folder


def _format_of(path: Path) -> str:
    if path.suffix.lower() in yolo.SUFFIXES:
        return YOLO
    return DEEPLABCUT if path.is_dir() or path.suffix.lower() in (".csv", ".tsv") else JSON


def _counts(labels: Annotations) -> str:
    poses, posed = labels.poses, len(np.unique(labels.poses.boxes.images))
    left_out = {
        "images without a pose": len(labels.photos) - posed,
        "crowds or objects without a point": len(poses.ignored),
    }
    return f"{len(poses.boxes):,} poses of {len(labels.names)} keypoints in {posed:,} images" + (
        "".join(f", leaving out {count:,} {what}" for what, count in left_out.items() if count)
    )


def _only(found: list[Path], split: str) -> Path | None:
    if len(found) > 1:
        raise InputError(
            f"Several files could hold the {split} split: {some_of(found)}. "
            f"Name one with data.{split}_annotations."
        )
    return found[0] if found else None


def _named_for(split: str, files: list[Path]) -> list[Path]:
    """The files with a split's name in theirs. Those with none are for training."""
    found = [file for file in files if is_named_for(file, split)]
    if found or split != "train":
        return found
    return [file for file in files if not any(is_named_for(file, other) for other in SPLIT_NAMES)]


def _json_for(root: Path, split: str) -> list[Path]:
    """The JSON files that are named for a split, or are in its folder."""
    folders = (folder for folder in subfolders(root) if folder.name.lower() in JSON_FOLDERS)
    files = [
        file
        for folder in (root, *folders)
        for file in files_in(folder, "*.json")
        # Neither COCO's list of test images nor MPII's test.json has labels.
        if not file.name.startswith("image_info") and (split, folder.name) != ("test", MPII_FOLDER)
    ]
    found = [file for file in files if is_named_for(file, split)]
    if not found and (folder := split_folder(root, split)):
        found = files_in(folder, "*.json")
    found = found or _named_for(split, files)
    # COCO's own folder also has instances_ and captions_ files.
    return [path for path in found if "keypoints" in path.name.lower()] or found


def _usual_folders(path: Path, root: Path) -> list[Path]:
    """Those of the split come first, and the one to name in errors last."""
    split = path.stem.rpartition("_")[2].replace("-dev", "")
    # COCO-WholeBody's coco_wholebody_train_v1.0.json labels COCO's train2017.
    coco = [f"{name}2017" for name in SPLIT_NAMES if is_named_for(path, name)]
    beside = [] if path.parent == root else [path.parent]
    own = [folder / name for name in (split, *coco) for folder in (root / "images", root)]
    return [*beside, *own, root / "images", root, root / "images"]


def published_skeleton(count: int) -> Provenance:
    """The keypoints of another program's weights, as far as their number tells."""
    known = {"COCO": (list(COCO_SIGMAS), COCO_EDGES), "MPII": (mpii.NAMES, mpii.EDGES)}
    known["COCO-WholeBody"] = list(WHOLE_BODY_SIGMAS), COCO_EDGES
    for source, (names, edges) in known.items():
        if len(names) == count:
            log.info(f"Taking the {count} keypoints for {source}'s. --data_root names others.")
            return Provenance(names, {"edges": edges, "category_ids": [1]})
    raise InputError(f"The weights have {count} keypoints. Give --data_root, which names them.")
