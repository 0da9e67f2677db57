"""The boxes to predict poses in: a COCO annotation file's, or a detector's results."""

from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from lit_tasks.core.errors import InputError
from lit_tasks.core.files import read_json
from lit_tasks.pose.annotations import hulls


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
    """Finds a photo's boxes by the end of its path, or by its stem as the image id.

    Attributes:
        detected: Whether the boxes are a detector's, which may repeat one another.
    """

    def __init__(self, path: Path) -> None:
        self.path, document = path, read_json(path)
        self.detected = isinstance(document, list)
        self._by_name: dict[str, list[tuple[tuple[str, ...], PhotoBoxes]]] = defaultdict(list)
        self._by_id: dict[Any, PhotoBoxes] = {}
        try:
            for image in () if self.detected else document["images"]:
                size = image.get("height"), image.get("width")
                self._add_photo(image["id"], image["file_name"]).size = size if all(size) else None
            for box in document if self.detected else _posed(document["annotations"]):
                key = box["image_id"] if "image_id" in box else box["file_name"]
                photo = self._by_id.get(key) or self._add_photo(key, box.get("file_name"))
                left, top, width, height = map(float, _box_of(box))
                if min(width, height) > 0:
                    photo.rows.append([left, top, width, height, float(box.get("score", 1))])
                    photo.categories.append(box.get("category_id", 1))
        except (LookupError, TypeError, AttributeError, ValueError) as error:
            raise InputError(
                f"{path} is no COCO annotation file, and no list of boxes that each have bbox and "
                f"image_id or file_name: {error!r}. Export it in COCO's format."
            ) from error

    def _add_photo(self, image_id: Any, name: str | None) -> PhotoBoxes:
        self._by_id[image_id] = photo = PhotoBoxes(image_id)
        parts = PurePosixPath((name or str(image_id)).replace("\\", "/")).parts
        self._by_name[parts[-1]].append((parts[::-1], photo))
        return photo

    def of(self, photo: Path) -> PhotoBoxes | None:
        keys = photo.name, photo.stem, photo.stem.lstrip("0") or "0"
        named = next((self._by_name[key] for key in keys if key in self._by_name), [])
        own = photo.absolute().parts[::-1]
        # Labelling tools often export the paths of their own machine, so a lone name is enough.
        fitting = [boxes for parts, boxes in named if len(named) == 1 or own[: len(parts)] == parts]
        if len(fitting) > 1:
            raise InputError(f"{self.path} lists several images that could be {photo}. Rename one.")
        return fitting[0] if fitting else None


def _posed(annotations: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Those that validation would score, or all but crowds if the file has no keypoints."""
    single = [annotation for annotation in annotations if not annotation.get("iscrowd")]
    return [a for a in single if any((a.get("keypoints") or [])[2::3])] or single


def _box_of(annotation: dict[str, Any]) -> Any:
    box = annotation.get("bbox") or [0] * 4
    if min(box[2:]) > 0 or not any((annotation.get("keypoints") or [])[2::3]):
        return annotation["bbox"]
    points = np.array(annotation["keypoints"], float).reshape(-1, 3)
    return hulls(points[:, :2], points[:, 2] > 0)
