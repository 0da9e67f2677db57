"""YOLO pose: a YAML file that names each split's images, and a text file of objects for each."""

import logging
import os
from collections.abc import Iterator
from functools import cache, cached_property
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from lit_tasks.core.errors import InputError, some_of
from lit_tasks.core.io.files import read_bytes, read_text
from lit_tasks.core.io.folders import SPLIT_NAMES, files_in, image_names, is_image_name
from lit_tasks.core.io.paths import PathList
from lit_tasks.core.io.progress import tracked
from lit_tasks.pose.annotations import FULL_SIDE, Annotations, Poses
from lit_tasks.pose.formats.photos import Photos
from lit_tasks.pose.formats.yaml_files import read_mapping
from lit_tasks.pose.skeleton import COCO_EDGES, COCO_SIGMAS, mirror_order, numbered_names

log = logging.getLogger(__name__)

SUFFIXES = (".yaml", ".yml")
SPLIT_WORDS = {word for words in SPLIT_NAMES.values() for word in words}
MAX_SHARE = 2
"""A point may lie outside its image, but a larger value is one in pixels."""


def find_labels(root: Path) -> list[Path]:
    """The files in ``root`` that describe pose data. A net's has a ``kpt_shape`` too."""
    texts = {file: read_bytes(file) for suffix in SUFFIXES for file in files_in(root, f"*{suffix}")}
    return [f for f, text in texts.items() if b"kpt_shape" in text and b"backbone:" not in text]


class YoloData:
    """What a ``data.yaml`` describes. Images are named relative to ``root``."""

    def __init__(self, path: Path, root: Path) -> None:
        self.path, self.root, self.fields = path, root.resolve(), read_mapping(path)
        match self.fields.get("kpt_shape"):
            case [int(count), 2 | 3 as values] if count > 0:
                self.count, self.values = count, int(values)
            case _:
                raise InputError(
                    f"{path} needs a line like `kpt_shape: [17, 3]`: the number of keypoints, "
                    "and 2 or 3 values for each. Export the data as YOLO pose."
                )

    @cached_property
    def splits(self) -> dict[str, list[Path]]:
        """The folders and lists of each split that has images of its own."""
        splits: dict[str, list[Path]] = {}
        # CVAT's one subset is "default".
        for split, words in (SPLIT_NAMES | {"train": (*SPLIT_NAMES["train"], "default")}).items():
            given: Any = next(filter(None, map(self.fields.get, words)), [])
            entries = [str(entry) for entry in (given if isinstance(given, list) else [given])]
            places = [place for entry in entries if (place := self._locate(entry))]
            if len(places) < len(entries) and (places or split == "train"):
                missing = some_of(entry for entry in entries if not self._locate(entry))
                raise InputError(f"{self.path}: {missing} is not there. Correct `{split}`.")
            # YOLO's trainer demands a val, so exports name one whether they have it or not.
            if places and places != splits.get("train"):
                splits[split] = places
            elif entries:
                fault = "the training images" if places else "not there"
                log.warning(f"Leaving out `{split}` of {self.path}: {some_of(entries)} is {fault}.")
        if not splits:
            raise InputError(f"{self.path} names no images. Add a line like `train: images/train`.")
        return splits

    def read(self, split: str) -> Annotations:
        """A split. A file with only one serves as any."""
        if split not in self.splits and len(self.splits) > 1:
            raise InputError(
                f"{self.path} has no `{split}` images. Add them, or name another file."
            )
        places = self.splits.get(split) or next(iter(self.splits.values()))
        images = list(dict.fromkeys(image for place in places for image in self._images(place)))
        texts_in = cache(_label_files)
        files = [texts_in(image.parent).get(image.stem) for image in images]
        if not any(files):
            raise InputError(
                f"{self.path}: the {len(images):,} images of {some_of(places)} have no label "
                "files. Those of images/a.jpg belong in labels/a.txt."
            )
        if all(place.is_dir() for place in places):
            folders = {image.parent for image in images}
            if stray := {f for folder in folders for f in texts_in(folder).values()} - set(files):
                log.warning(
                    f"Leaving out label files without an image: {some_of(sorted(stray), 3)}."
                )
        objects = [self._objects(f) if f else [] for f in tracked(files, "Reading labels")]
        table = np.array([row for rows in objects for row in rows], np.float32)
        numbers = np.repeat(np.arange(len(images)), list(map(len, objects)))
        paths = PathList(
            self.root, (Path(os.path.relpath(i, self.root)).as_posix() for i in images)
        )
        names = self._names()
        return Annotations(
            self.path,
            names,
            COCO_EDGES if names == list(COCO_SIGMAS) else [],
            Photos(paths, np.zeros((len(paths), 2), int), np.ones(len(paths), bool)),
            self._poses(numbers, table.reshape(len(numbers), 5 + self.count * self.values)),
            list(range(1, len(paths) + 1)),
            list(range(self._classes)),
            mirror_order=self._mirror_order(),
            in_shares=True,
            category_names=self._class_names,
        )

    def _locate(self, entry: str, *beside: Path) -> Path | None:
        """The longest end of a path that exists: its start is often that of another machine.

        A place in the root outranks one outside, where Roboflow's ``../train`` would lead.
        """
        texts = (str(text).replace("\\", "/") for text in (self.fields.get("path") or "", entry))
        parts = PurePosixPath(*texts).parts
        # Without its split's name, valid/images would become all images.
        shortest = 2 if len(parts) > 1 and parts[-2].lower() in SPLIT_WORDS else 1
        shortest = min(shortest, len(PurePosixPath(entry.replace("\\", "/")).parts))
        bases = *beside, self.path.parent.resolve(), self.root
        ends = (parts[start:] for start in range(len(parts) - shortest + 1))
        places = (Path(os.path.normpath(base.joinpath(*end))) for end in ends for base in bases)
        found = [place for place in places if os.path.exists(place)]  # noqa: PTH110  Never raises.
        return min(found, key=lambda place: not place.is_relative_to(self.root), default=None)

    def _images(self, place: Path) -> Iterator[Path]:
        """Those in a folder, or in a list of paths."""
        if place.is_dir():
            yield from (place / name for name in image_names(place))
            return
        folders: dict[str, Path] = {}
        for number, line in enumerate(read_text(place).split("\n"), start=1):
            entry = line.strip().strip('"').replace("\\", "/")
            if not entry or entry.startswith("#"):
                continue
            folder, _, name = entry.rpartition("/")
            if folder not in folders:
                found = self._locate(entry, place.parent, place.parent / "images")
                folders |= {folder: found.parent} if found else {}
            if folder not in folders or not is_image_name(name):
                raise InputError(f"{place}, line {number}: there is no image {entry[:200]!r}.")
            yield folders[folder] / name

    def _objects(self, file: Path) -> list[tuple[float, ...]]:
        """Each distinct line's class, box and points. A box alone gets unlabelled points."""
        rows, width = [], 5 + self.count * self.values
        for number, line in enumerate(read_text(file).split("\n"), start=1):
            try:
                if row := [float(field) for field in line.split()]:
                    row += [0] * (width - 5) * (len(row) == 5)
                    self._check(row, width)
                    rows.append(tuple(row))
            except ValueError as error:
                raise InputError(
                    f"{file}, line {number}: {error}. Correct or remove it."
                ) from error
        return list(dict.fromkeys(rows))

    def _check(self, row: list[float], width: int) -> None:
        if len(row) != width:
            raise ValueError(
                f"it has {len(row)} numbers, but a class, a box and the kpt_shape "
                f"{[self.count, self.values]} of {self.path.name} make {width}"
            )
        if not (row[0].is_integer() and 0 <= row[0] < self._classes):
            raise ValueError(f"class {row[0]:g} is not among the names of {self.path.name}")
        points = (row[start : start + self.values] for start in range(5, width, self.values))
        shares = row[1:5] + [v for x, y, *flag in points if flag != [0] for v in (x, y)]
        if wrong := [share for share in shares if not abs(share) <= MAX_SHARE]:
            raise ValueError(f"{wrong[0]:g} is no share of the image's width or height, in 0..1")

    def _poses(self, images: np.ndarray, table: np.ndarray) -> Poses:
        values = table[:, 5:].reshape(len(table), self.count, self.values)
        xy = values[..., :2]
        # Without flags, a point that is not labelled is negative, or at the origin.
        flags = values[..., 2] if self.values == 3 else (xy >= 0).all(2) & xy.any(2)
        xywh = np.hstack([table[:, 1:3] - table[:, 3:5] / 2, table[:, 3:5]])
        points = np.dstack([FULL_SIDE * xy, flags])
        return Poses.of(images, table[:, 0].astype(int), FULL_SIDE * xywh, points)

    @property
    def _class_names(self) -> list[str]:
        names = self.fields.get("names")
        names = list(names.values()) if isinstance(names, dict) else names
        return list(map(str, names)) if isinstance(names, list) else []

    @cached_property
    def _classes(self) -> int:
        count = len(self._class_names) or self.fields.get("nc")
        return count if isinstance(count, int) else 1

    def _names(self) -> list[str]:
        """``kpt_names``, which is one list or one for each class; else COCO's, or numbers."""
        given: Any = self.fields.get("kpt_names") or {}
        lists = list(given.values()) if isinstance(given, dict) else [given]
        if lists and all(isinstance(name, str) for name in lists):
            lists = [lists]
        if len(lists) > 1 and any(names != lists[0] for names in lists):
            log.warning(f"The classes of {self.path} name their keypoints apart: numbering them.")
        elif lists:
            names = [str(name) for name in lists[0]] if isinstance(lists[0], list) else []
            if not len(names) == len(set(names)) == self.count:
                raise InputError(f"{self.path}: kpt_names must be {self.count} different names.")
            return names
        elif self._mirror_order() == mirror_order(list(COCO_SIGMAS), None):
            return list(COCO_SIGMAS)
        return numbered_names(self.count)

    def _mirror_order(self) -> list[int] | None:
        """``flip_idx``, unless it swaps nothing: that is written where pairs are unknown."""
        order, unswapped = self.fields.get("flip_idx"), list(range(self.count))
        if not order or order == unswapped:
            return None
        numbers = isinstance(order, list) and all(isinstance(place, int) for place in order)
        if not numbers or sorted(order) != unswapped or [order[n] for n in order] != unswapped:
            raise InputError(
                f"{self.path}: flip_idx must give each of the keypoints 0 to {self.count - 1} its "
                "partner in a mirror, as [0, 2, 1] does. Correct or remove it."
            )
        return order


def _label_files(images: Path) -> dict[str, Path]:
    """By stem, the text files where the last ``images`` of a path is ``labels``, or else in it."""
    folders = [images]
    if top := next((f for f in (images, *images.parents) if f.name.lower() == "images"), None):
        names = ("labels", "Labels", "LABELS")
        folders = [*(top.with_name(name) / images.relative_to(top) for name in names), images]
    files = files_in(next(filter(Path.is_dir, folders)), "*.txt")
    return {file.stem: file for file in files if file.name != "classes.txt"}
