"""COCO keypoint annotations, with any skeleton."""

import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from lit_tasks.core.errors import InputError, some_of
from lit_tasks.core.files import SPLIT_NAMES, PathList, read_text, split_folder, subfolders
from lit_tasks.pose.metrics import AREA_PER_BOX


@dataclass(frozen=True)
class Annotations:
    """The N labelled instances of one file, in source pixels.

    Attributes:
        names: The K keypoint names.
        edges: Pairs of keypoint indices, from 0.
        paths: The file's images.
        sizes: Their height and width as the file states them, or 0.
        images: ``[N]`` indices into ``paths``.
        keypoints: ``[N, K, 2]`` x, y.
        visible: ``[N, K]``, true where labelled, even if hidden.
        boxes: ``[N, 4]`` x, y, width, height.
        areas: ``[N]``.
        ignored: Crowds and unlabelled instances, as the COCO evaluator takes them.
    """

    names: list[str]
    edges: list[tuple[int, int]]
    paths: PathList
    sizes: np.ndarray
    images: np.ndarray
    keypoints: np.ndarray
    visible: np.ndarray
    boxes: np.ndarray
    areas: np.ndarray
    ignored: list[dict[str, Any]]


def find_annotations(root: Path, split: str) -> Path | None:
    """The JSON file in ``root`` or ``annotations/`` named for a split, or in the split's folder."""
    folders = [root, *(f for f in subfolders(root) if f.name.lower() == "annotations")]
    named = [
        path
        for folder in folders
        for path in _json_files(folder)
        if set(re.findall("[a-z]+", path.stem.lower())) & set(SPLIT_NAMES[split])
        and not path.name.startswith("image_info")
    ]
    if not named and (folder := split_folder(root, split)):
        named = _json_files(folder)
    # COCO's own folder also has instances_ and captions_ files.
    named = [path for path in named if "keypoints" in path.name.lower()] or named
    if len(named) > 1:
        raise InputError(
            f"Several files could hold the {split} split: {some_of(named)}. "
            f"Name one with data.{split}_annotations."
        )
    return named[0] if named else None


def _json_files(folder: Path) -> list[Path]:
    files = (path for path in folder.iterdir() if not path.name.startswith("."))
    return sorted(path for path in files if path.suffix.lower() == ".json")


def read_coco(path: Path, root: Path, images: str | None = None) -> Annotations:
    """Read and check one file. ``images`` is the images' folder in ``root``, if it is known."""
    try:
        document = json.loads(read_text(path))
    except json.JSONDecodeError as error:
        raise InputError(f"{path}, line {error.lineno}: {error.msg}. Export it again.") from error
    try:
        return _read(document, path, root, images)
    except (KeyError, TypeError, AttributeError) as error:
        problem = f"a {error} field is missing" if isinstance(error, KeyError) else str(error)
        raise InputError(f"{path} is not COCO keypoints JSON: {problem}. Export it so.") from error


def _read(document: dict[str, Any], path: Path, root: Path, images: str | None) -> Annotations:
    categories = [category for category in document["categories"] if category.get("keypoints")]
    if len({tuple(category["keypoints"]) for category in categories}) != 1:
        raise InputError(
            f"{path} must have one skeleton: categories that list the same `keypoints` names. "
            f"Found {len(categories)} categories with keypoints."
        )
    names = [str(name) for name in categories[0]["keypoints"]]
    unposed = {c["id"] for c in document["categories"]} - {c["id"] for c in categories}
    image_of = {image["id"]: index for index, image in enumerate(document["images"])}
    if len(image_of) < len(document["images"]):
        raise InputError(f"{path} gives two images the same id. Number them apart.")

    instances, ignored = [], []
    for annotation in document["annotations"]:
        if annotation.get("category_id") in unposed and not annotation.get("keypoints"):
            continue
        where = f"{path}, annotation {annotation.get('id')}"
        if annotation["image_id"] not in image_of:
            raise InputError(f"{where}: image {annotation['image_id']} is not listed. Remove it.")
        image = image_of[annotation["image_id"]]
        points, box, area = _instance(annotation, len(names), where)
        crowd = int(bool(annotation.get("iscrowd")))
        if points[:, 2].any() and not crowd:
            instances.append((image, points, box, area))
        elif area:
            labels = {"keypoints": points.ravel().tolist(), "num_keypoints": 0, "iscrowd": crowd}
            ignored.append({"image_id": image, "bbox": box.tolist(), "area": area, **labels})
    if not instances:
        raise InputError(f"{path} has no annotation with a labelled keypoint. Label some.")

    indices, points, boxes, areas = map(np.array, zip(*instances, strict=True))
    files = [image["file_name"].replace("\\", "/") for image in document["images"]]
    folder = root / images if images else _images_folder(path, root, files[indices[0]])
    paths = PathList(folder, files)
    if missing := [paths[index] for index in np.unique(indices) if not paths[index].is_file()]:
        raise InputError(f"{path} names missing images: {some_of(missing, 3)}. Check data.images.")
    sizes = np.array([[i.get("height") or 0, i.get("width") or 0] for i in document["images"]], int)
    ends = range(1, len(names) + 1)
    edges = [
        (a - 1, b - 1) for a, b in categories[0].get("skeleton") or () if a in ends and b in ends
    ]
    return Annotations(
        names,
        edges,
        paths,
        sizes,
        indices,
        keypoints=points[..., :2],
        visible=points[..., 2] > 0,
        boxes=boxes,
        areas=areas.astype(np.float32),
        ignored=ignored,
    )


def _instance(
    annotation: dict[str, Any], count: int, where: str
) -> tuple[np.ndarray, np.ndarray, float]:
    """Points ``[K, 3]``, a box and an area, the last two made up from the points if need be."""
    try:
        points = np.array(annotation.get("keypoints") or [0] * 3 * count, np.float32)
        points = points.reshape(count, 3)
        box = np.array(annotation.get("bbox") or [0] * 4, np.float32).reshape(4)
        area = float(annotation.get("area") or 0)
    except ValueError as error:
        raise InputError(
            f"{where}: expected {3 * count} numbers in keypoints (x, y, v for each of "
            f"{count} names) and 4 in bbox. Correct or remove it."
        ) from error
    labelled = points[:, 2] > 0
    points[~labelled] = 0
    if not np.isfinite([*points.ravel(), *box, area]).all():
        raise InputError(f"{where}: a number is null or not finite. Mark such a point with v=0.")
    if box[2:].min() <= 0 and labelled.any():
        low, high = points[labelled, :2].min(0), points[labelled, :2].max(0)
        box = np.concatenate([low, (high - low).clip(min=1)])
    return points, box, area if area > 0 else AREA_PER_BOX * float(box[2] * box[3])


def _images_folder(path: Path, root: Path, sample: str) -> Path:
    """The first usual place that holds ``sample``. Those of the split come first."""
    split = path.stem.rpartition("_")[2]
    candidates = [path.parent, root / "images" / split, root / split, root / "images", root]
    if path.parent == root:
        candidates = candidates[1:]
    return next((folder for folder in candidates if (folder / sample).is_file()), root / "images")
