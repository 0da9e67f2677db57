"""The boxes to predict poses in: a COCO annotation file's, or a detector's results."""

import itertools
import logging
import math
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from lit_tasks.core.errors import InputError, some_of
from lit_tasks.core.io.files import read_json
from lit_tasks.core.io.paths import PathList
from lit_tasks.pose.annotations import Annotations, Boxes, hulls

log = logging.getLogger(__name__)


@dataclass
class PhotoBoxes:
    """One photo's id, the height and width that it was labelled at, and its boxes.

    Attributes:
        rows: Each box's left, top, width, height and score.
        categories: Each box's category id.
    """

    image_id: Any
    size: tuple[int, int] | None = None
    rows: list[list[float]] = field(default_factory=list)
    categories: list[Any] = field(default_factory=list)


class BoxFile:
    """Finds a photo's boxes by its id, by the end of its path, or by its stem as the id.

    Of several categories without keypoints, only ``categories`` are kept.

    Attributes:
        detected: Whether the boxes are a detector's, which may repeat one another.
    """

    def __init__(self, path: Path, categories: Sequence[Any] = (1,)) -> None:
        self.path, document = path, read_json(path)
        self.detected = isinstance(document, list)
        self._by_name: dict[str, list[tuple[tuple[str, ...], PhotoBoxes]]] = defaultdict(list)
        self._by_id: dict[Any, PhotoBoxes] = {}
        try:
            for image in () if self.detected else document["images"]:
                size = image.get("height"), image.get("width")
                self._add_photo(image["id"], image["file_name"]).size = size if all(size) else None
            boxes = document if self.detected else document["annotations"]
            for box in (posed := _posed(boxes, categories)):
                key = box["image_id"] if "image_id" in box else box["file_name"]
                photo = self._by_id.get(key) or self._add_photo(key, box.get("file_name"))
                photo.image_id = box.get("image_id")
                left, top, width, height = map(float, _box_of(box))
                if not math.isfinite(left + top + width + height):
                    raise ValueError(f"a box of image {key} is not finite")
                if min(width, height) > 0:
                    photo.rows.append([left, top, width, height, float(box.get("score", 1))])
                    photo.categories.append(box.get("category_id", categories[0]))
        except (LookupError, TypeError, AttributeError, ValueError) as error:
            raise InputError(
                f"{path} is no COCO annotation file, and no list of boxes that each have bbox and "
                f"image_id or file_name: {error!r}. Export it in COCO's format."
            ) from error
        if boxes and not posed:
            raise InputError(f"{path} has no box of category {some_of(categories)}. Use others.")

    def _add_photo(self, image_id: Any, name: str | None) -> PhotoBoxes:
        self._by_id[image_id] = photo = PhotoBoxes(image_id)
        parts = PurePosixPath((name or str(image_id)).replace("\\", "/")).parts
        self._by_name[parts[-1]].append((parts[::-1], photo))
        return photo

    def match(self, photos: PathList) -> dict[Path, PhotoBoxes]:
        """The boxes of each photo that the file lists."""
        paths = [photos[row] for row in range(len(photos))]
        namesakes, found = Counter(path.name for path in paths), {}
        for path in paths:
            keys = path.name, path.stem, path.stem.lstrip("0") or "0"
            named = next((self._by_name[key] for key in keys if key in self._by_name), [])
            own = path.absolute().parts[::-1]
            # Labelling tools export the paths of their own machine, so a unique name is enough.
            unique = len(named) == namesakes[path.name] == 1
            fitting = [boxes for parts, boxes in named if unique or own[: len(parts)] == parts]
            if fitting:
                found[path] = fitting[0]
        uses = Counter(map(id, found.values()))
        if twins := [path for path, boxes in found.items() if uses[id(boxes)] > 1]:
            raise InputError(
                f"{self.path} has one entry that fits several images: {some_of(twins, 3)}. "
                "Set --input to the folder that it is for."
            )
        left = [key for key, boxes in self._by_id.items() if boxes.rows and id(boxes) not in uses]
        if left and len(paths) > 1:
            log.warning(f"{self.path} has boxes for images that are not at hand: {some_of(left)}.")
        return found

    def for_split(self, labels: Annotations) -> Boxes:
        """The boxes by the image and category numbers of a labelled split."""
        image_of, category_of = (
            {id_: number for number, id_ in enumerate(ids)}
            for ids in (labels.image_ids, labels.category_ids)
        )
        if unknown := self._by_id.keys() - image_of.keys():
            raise InputError(
                f"{self.path}: {labels.path} has no image {some_of(unknown, 3)}. "
                "Use the boxes of this split."
            )
        rows = [
            (image_of[image], category_of[category], *row)
            for image, photo in self._by_id.items()
            for row, category in zip(photo.rows, photo.categories, strict=True)
            if category in category_of
        ]
        if not rows:
            raise InputError(
                f"{self.path} has no box of category {labels.category_ids}. Use others."
            )
        table = np.array(rows, np.float32)
        images, categories = table[:, :2].astype(int).T
        return Boxes(images, categories, table[:, 2:6], table[:, 6])


def _posed(boxes: list[dict[str, Any]], categories: Collection[Any]) -> list[dict[str, Any]]:
    """All but crowds, of the categories that have keypoints, or else of those trained on."""
    single = [box for box in boxes if not box.get("iscrowd")]
    if labelled := {box.get("category_id") for box in single if _has_points(box)}:
        located = (box for box in single if box.get("bbox") or _has_points(box))
        return [box for box in located if box.get("category_id") in labelled]
    several = len({box.get("category_id") for box in single}) > 1
    return [box for box in single if not several or box.get("category_id") in categories]


def _has_points(annotation: dict[str, Any]) -> bool:
    return any((annotation.get("keypoints") or [])[2::3])


def _box_of(annotation: dict[str, Any]) -> Any:
    box = annotation.get("bbox") or [0] * 4
    if min(box[2:]) > 0 or not _has_points(annotation):
        return annotation["bbox"]
    points = np.array(annotation["keypoints"], float).reshape(-1, 3)
    return hulls(points[:, :2], points[:, 2] > 0)


def image_ids(photos: PathList) -> list[int]:
    """COCO's ids: the number that a file is named by, or else the next one that is free."""
    stems = [PurePosixPath(photos.name(row)).stem for row in range(len(photos))]
    first_with = {
        int(stem): row for row, stem in reversed(list(enumerate(stems))) if stem.isdecimal()
    }
    id_of = {row: number for number, row in first_with.items()}
    free = itertools.count(max(first_with, default=0) + 1)
    return [id_of[row] if row in id_of else next(free) for row in range(len(photos))]
