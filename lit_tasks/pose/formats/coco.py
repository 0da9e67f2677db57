"""COCO keypoint annotations with any skeleton, and a detector's boxes for them."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from lit_tasks.core.errors import InputError
from lit_tasks.pose.annotations import AREA_PER_BOX, Annotations, Boxes, Poses, hulls
from lit_tasks.pose.formats.photos import locate_photos

log = logging.getLogger(__name__)


def parse_coco(document: dict[str, Any], path: Path, folders: Sequence[Path]) -> Annotations:
    """One file's content. Its images are in one of ``folders``; by default in the last."""
    listed = document.get("categories") or []
    categories = [category for category in listed if category.get("keypoints")]
    labelled = bool(document.get("annotations"))
    if labelled and len({tuple(category["keypoints"]) for category in categories}) != 1:
        raise InputError(
            f"{path} must have one skeleton: categories that list the same `keypoints` names. "
            f"Found {len(categories)} categories with keypoints."
        )
    skeleton = categories[0] if categories else {"keypoints": []}
    names = [str(name) for name in skeleton["keypoints"]]
    edges = _edges(skeleton.get("skeleton") or [], names, path)
    image_ids, category_ids = (
        [item["id"] for item in items] for items in (document["images"], categories)
    )
    if len(set(image_ids)) < len(image_ids):
        raise InputError(f"{path} gives two images the same id. Number them apart.")

    unposed = {category["id"] for category in listed} - set(category_ids)
    annotations = [
        annotation
        for annotation in document.get("annotations") or ()
        if annotation.get("keypoints") or annotation.get("category_id") not in unposed
    ]
    poses = _poses(annotations, len(names), image_ids, category_ids, path)
    sizes = np.array([[i.get("height") or 0, i.get("width") or 0] for i in document["images"]], int)
    files = [image["file_name"] for image in document["images"]]
    sample = poses.boxes.images[:20].tolist() or [0]
    photos = locate_photos(files, sizes, sample, folders, folders[-1])
    return Annotations(path, names, edges, photos, poses, image_ids, category_ids)


def _edges(skeleton: list[Any], names: list[str], path: Path) -> list[tuple[int, int]]:
    """Pairs of numbers from 1, or from 0 if one is 0, or of names."""
    try:
        ends = [
            names.index(end) + 1 if end in names and not end.isdecimal() else float(end)
            for edge in skeleton
            for end in edge
        ]
        edges = np.reshape(ends, (len(skeleton), 2)) - (0 not in ends)
        if (edges % 1).any():
            raise ValueError("no whole number")
    except (TypeError, ValueError) as error:
        raise InputError(
            f"{path}: the skeleton must be pairs of keypoint numbers, 1 to {len(names)}. Mend it."
        ) from error
    if not np.isin(edges, range(len(names))).all():
        # CrowdPose ships COCO's. Edges are only drawn, so the labels are still good.
        log.warning(f"The skeleton of {path} is for other keypoints, so pictures show no limbs.")
        return []
    return [(a, b) for a, b in edges.astype(int).tolist()]


def _poses(
    annotations: list[dict[str, Any]],
    count: int,
    image_ids: list[Any],
    category_ids: list[Any],
    path: Path,
) -> Poses:
    image_of, category_of = _numbers(image_ids), _numbers(category_ids)
    points = np.zeros((len(annotations), count, 3), np.float32)
    xywh, areas = np.zeros((len(points), 4), np.float32), np.zeros(len(points), np.float32)
    images, categories, crowds = np.zeros((3, len(points)), int)

    def refusal(row: int, problem: str) -> InputError:
        return InputError(f"{path}, annotation {annotations[row].get('id')}: {problem}")

    for row, annotation in enumerate(annotations):
        if annotation["image_id"] not in image_of:
            raise refusal(row, f"image {annotation['image_id']} is not listed. Remove it.")
        images[row], crowds[row] = image_of[annotation["image_id"]], annotation.get("iscrowd") or 0
        categories[row] = category_of.get(annotation.get("category_id"), 0)
        try:
            if annotation.get("keypoints"):
                points[row] = np.array(annotation["keypoints"], np.float32).reshape(count, 3)
            xywh[row] = np.array(annotation.get("bbox") or [0] * 4, np.float32).reshape(4)
            areas[row] = annotation.get("area") or 0
        except ValueError as error:
            expected = f"{3 * count} numbers in keypoints (x, y, v for each of {count} names)"
            raise refusal(
                row, f"expected {expected} and 4 in bbox. Correct or remove it."
            ) from error

    visible = points[..., 2] > 0
    points[~visible] = 0
    for row in np.flatnonzero(~np.isfinite(points.sum((1, 2)) + xywh.sum(1) + areas)).tolist():
        raise refusal(row, "a number is null or not finite. Mark such a point with v=0.")
    empty = (xywh[:, 2:].min(1) <= 0) & visible.any(1)
    xywh[empty] = hulls(points[empty, :, :2], visible[empty])
    areas = np.where(areas > 0, areas, AREA_PER_BOX * xywh[:, 2] * xywh[:, 3])
    kept = visible.any(1) & (crowds == 0)
    ignored = [
        {
            "image_id": int(images[row]),
            "category_id": int(categories[row]),
            "bbox": xywh[row].tolist(),
            "area": float(areas[row]),
            "keypoints": points[row].ravel().tolist(),
            "num_keypoints": 0,
            "iscrowd": int(crowds[row] != 0),
        }
        for row in np.flatnonzero(~kept & (areas > 0))
    ]
    boxes = Boxes(images, categories, xywh, np.ones(len(points), np.float32))[kept]
    return Poses(boxes, points[kept, :, :2], visible[kept], areas[kept], ignored=ignored)


def _numbers(ids: list[Any]) -> dict[Any, int]:
    return {id_: number for number, id_ in enumerate(ids)}
