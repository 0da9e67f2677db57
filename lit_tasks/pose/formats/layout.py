"""Finding a split's annotations and images in the folders that tools export."""

import logging
from pathlib import Path

from lit_tasks.core.data.provenance import Provenance
from lit_tasks.core.errors import InputError, some_of
from lit_tasks.core.io.files import read_json
from lit_tasks.core.io.folders import SPLIT_NAMES, files_in, is_named_for, split_folder, subfolders
from lit_tasks.core.io.paths import typed_path
from lit_tasks.pose.annotations import Annotations
from lit_tasks.pose.formats import mpii
from lit_tasks.pose.formats.coco import parse_coco
from lit_tasks.pose.skeleton import COCO_EDGES, COCO_SIGMAS

log = logging.getLogger(__name__)

MPII_FOLDER = "annot"


def _json_files(root: Path) -> list[Path]:
    folders = (f for f in subfolders(root) if f.name.lower() in ("annotations", MPII_FOLDER))
    paths = (path for folder in (root, *folders) for path in files_in(folder, "*.json"))
    return [path for path in paths if not path.name.startswith("image_info")]


def find_annotations(root: Path, split: str) -> Path | None:
    """The JSON file that is named for a split, or is in its folder. A lone file is for training."""
    files = _json_files(root)
    # MPII's test.json has no labels.
    found = [
        f
        for f in files
        if is_named_for(f, split) and (split, f.parent.name) != ("test", MPII_FOLDER)
    ]
    if not found and (folder := split_folder(root, split)):
        found = files_in(folder, "*.json")
    if not found and split == "train":
        found = [
            path for path in files if not any(is_named_for(path, other) for other in SPLIT_NAMES)
        ]
    # COCO's own folder also has instances_ and captions_ files.
    found = [path for path in found if "keypoints" in path.name.lower()] or found
    if len(found) > 1:
        raise InputError(
            f"Several files could hold the {split} split: {some_of(found)}. "
            f"Name one with data.{split}_annotations."
        )
    return found[0] if found else None


def read_annotations(path: Path, root: Path, images: str | None = None) -> Annotations:
    """A COCO or MPII file. ``images`` is the images' folder in ``root``, if it is known."""
    document, folders = (
        read_json(path),
        [root / typed_path(images)] if images else _usual_folders(path, root),
    )
    try:
        if isinstance(document, list):
            return mpii.parse_mpii(document, path, folders)
        return parse_coco(document, path, folders)
    except InputError:
        raise
    except (LookupError, TypeError, AttributeError, ValueError) as error:
        problem = f"a {error} field is missing" if isinstance(error, KeyError) else str(error)
        raise InputError(
            f"{path} is not COCO keypoints or MPII JSON: {problem}. Export it as COCO keypoints."
        ) from error


def _usual_folders(path: Path, root: Path) -> list[Path]:
    """Those of the split come first, and the one to name in errors last."""
    split = path.stem.rpartition("_")[2].replace("-dev", "")
    beside = [] if path.parent == root else [path.parent]
    return [*beside, root / "images" / split, root / split, root / "images", root, root / "images"]


def published_skeleton(count: int) -> Provenance:
    """The keypoints of another program's weights, as far as their number tells."""
    known = {"COCO": (list(COCO_SIGMAS), COCO_EDGES), "MPII": (mpii.NAMES, mpii.EDGES)}
    for source, (names, edges) in known.items():
        if len(names) == count:
            log.info(f"Taking the {count} keypoints for {source}'s. --data_root names others.")
            return Provenance(names, {"edges": edges, "category_ids": [1]})
    raise InputError(f"The weights have {count} keypoints. Give --data_root, which names them.")
