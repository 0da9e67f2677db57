"""COCO keypoint annotations with any skeleton, and COCO-WholeBody's."""

import logging
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from lit_tasks.core.errors import InputError
from lit_tasks.pose import whole_body
from lit_tasks.pose.annotations import Annotations, Poses
from lit_tasks.pose.formats.photos import locate_photos
from lit_tasks.pose.skeleton import COCO_SIGMAS, WHOLE_BODY_SIGMAS, numbered_names

log = logging.getLogger(__name__)

Record = dict[str, Any]


def parse_coco(
    document: Record, path: Path, folders: Sequence[Path], body_only: bool = False
) -> Annotations:
    """One file's content. Its images are in one of ``folders``; by default in the last."""
    listed, annotations = document.get("categories") or [], document.get("annotations") or []
    categories = [c for c in listed if c.get("keypoints")] or _unnamed(listed, annotations)
    if annotations and len({tuple(category["keypoints"]) for category in categories}) != 1:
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
        for annotation in annotations
        if annotation.get("keypoints") or annotation.get("category_id") not in unposed
    ]
    if _is_whole_body(annotations, names):
        names = list(COCO_SIGMAS if body_only else WHOLE_BODY_SIGMAS)
        edges = [edge for edge in edges if max(edge) < len(names)]
        edges += [(names.index(a), names.index(b)) for a, b in whole_body.EDGES if b in names]
        annotations = [
            annotation | {"keypoints": _whole_body_points(annotation, path)[: 3 * len(names)]}
            for annotation in annotations
        ]
    poses = _poses(annotations, len(names), image_ids, category_ids, path)
    sizes = np.array([[i.get("height") or 0, i.get("width") or 0] for i in document["images"]], int)
    files = [image["file_name"] for image in document["images"]]
    sample = poses.boxes.images[:20].tolist() or [0]
    photos = locate_photos(files, sizes, sample, folders, folders[-1])
    kinds = [str(category["name"]) for category in categories if category.get("name")]
    return Annotations(
        path, names, edges, photos, poses, image_ids, category_ids, category_names=kinds
    )


def _unnamed(listed: list[Record], annotations: list[Record]) -> list[Record]:
    """The categories that have points, with a numbered name for each of their usual count."""
    posed = [annotation for annotation in annotations if annotation.get("keypoints")]
    if not posed:
        return []
    [(count, _)] = Counter(len(one["keypoints"]) // 3 for one in posed).most_common(1)
    used = dict.fromkeys(annotation.get("category_id", 1) for annotation in posed)
    # All that are listed, so that each split has the same ones.
    categories = listed or [{"id": id_} for id_ in used]
    return [category | {"keypoints": numbered_names(count)} for category in categories]


def _is_whole_body(annotations: list[Record], names: list[str]) -> bool:
    """Whether there are fields for the parts, or all 133 points under the body's 17 names."""
    fields = {f"{part}_kpts" for part in whole_body.PARTS}
    joined = 3 * len(WHOLE_BODY_SIGMAS) if names == list(COCO_SIGMAS) else None
    return any(
        fields & one.keys() or len(one.get("keypoints") or ()) == joined for one in annotations
    )


def _whole_body_points(annotation: Record, path: Path) -> list[float]:
    """x, y and v of all 133. A part that is absent, or marked as not valid, is unlabelled."""
    if len(annotation.get("keypoints") or ()) == 3 * len(WHOLE_BODY_SIGMAS):
        return annotation["keypoints"]
    fields = {"keypoints": len(COCO_SIGMAS)}
    fields |= {f"{part}_kpts": len(names) for part, names in whole_body.PARTS.items()}
    points: list[float] = []
    for field, count in fields.items():
        valid = annotation.get(f"{field.removesuffix('_kpts')}_valid", True)
        values = (valid and annotation.get(field)) or [0] * 3 * count
        if len(values) != 3 * count:
            raise InputError(
                f"{path}, annotation {annotation.get('id')}: COCO-WholeBody has {3 * count} "
                f"numbers in {field}, not {len(values)}. Correct or remove it."
            )
        points += values
    return points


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
    annotations: list[Record],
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

    points[~(points[..., 2] > 0)] = 0
    for row in np.flatnonzero(~np.isfinite(points.sum((1, 2)) + xywh.sum(1) + areas)).tolist():
        raise refusal(row, "a number is null or not finite. Mark such a point with v=0.")
    return Poses.of(images, categories, xywh, points, areas, crowds)


def _numbers(ids: list[Any]) -> dict[Any, int]:
    return {id_: number for number, id_ in enumerate(ids)}
