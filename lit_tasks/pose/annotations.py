"""Labelled poses and boxes as arrays, in source pixels, whatever file they come from."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from lit_tasks.pose.formats.photos import Photos

AREA_PER_BOX = 0.53
"""How much of its box a body covers, for labels with no area. The figure is mmpose's."""


@dataclass(frozen=True)
class Boxes:
    """N boxes.

    Attributes:
        images: ``[N]`` image numbers from 0.
        categories: ``[N]`` category numbers from 0.
        xywh: ``[N, 4]`` left, top, width, height.
        scores: ``[N]`` a detector's confidence, or 1.
    """

    images: np.ndarray
    categories: np.ndarray
    xywh: np.ndarray
    scores: np.ndarray

    def __len__(self) -> int:
        return len(self.images)

    def __getitem__(self, rows: np.ndarray) -> "Boxes":
        return Boxes(*(column[rows] for column in vars(self).values()))


@dataclass(frozen=True)
class Poses:
    """N labelled poses.

    Attributes:
        keypoints: ``[N, K, 2]`` x, y.
        visible: ``[N, K]``, true where labelled, even if hidden.
        areas: ``[N]``.
        head_sizes: ``[N]`` MPII's unit of length, if it is known.
        ignored: Crowds and unlabelled instances, as the COCO evaluator takes them.
    """

    boxes: Boxes
    keypoints: np.ndarray
    visible: np.ndarray
    areas: np.ndarray
    head_sizes: np.ndarray | None = None
    ignored: list[dict[str, Any]] = field(default_factory=list)

    def __getitem__(self, rows: np.ndarray) -> "Poses":
        """Some of the poses, with what is ignored in their images."""
        boxes, heads = self.boxes[rows], None if self.head_sizes is None else self.head_sizes[rows]
        images = set(boxes.images.tolist())
        ignored = [record for record in self.ignored if record["image_id"] in images]
        return Poses(
            boxes, self.keypoints[rows], self.visible[rows], self.areas[rows], heads, ignored
        )


@dataclass(frozen=True)
class Annotations:
    """The content of one file.

    Attributes:
        names: The K keypoint names; empty if the file only lists images.
        edges: Pairs of keypoint indices, from 0.
        image_ids: The file's id of each image number.
        category_ids: Likewise for the categories.
        tight_boxes: Whether a box outlines its body, as COCO's do and MPII's squares do not.
    """

    path: Path
    names: list[str]
    edges: list[tuple[int, int]]
    photos: Photos
    poses: Poses
    image_ids: list[Any]
    category_ids: list[Any]
    tight_boxes: bool = True

    def split_by_image(self, val_share: float) -> tuple["Annotations", "Annotations | None"]:
        """Those for training and for validation, on a fixed seed."""
        images = self.poses.boxes.images
        # By name, so that the order and ids in the file do not matter.
        names = self.photos.paths.names[images]
        distinct = np.unique(names)
        count = min(round(val_share * len(distinct)), len(distinct) - 1)
        for_val = np.isin(names, np.random.default_rng(0).permutation(distinct)[:count])
        train, val = (replace(self, poses=self.poses[rows]) for rows in (~for_val, for_val))
        return train, val if count else None


def hulls(keypoints: np.ndarray, visible: np.ndarray) -> np.ndarray:
    """The boxes ``[..., 4]`` round the labelled ones of ``[..., K, 2]``, at least a pixel wide."""
    low = keypoints.min(-2, initial=np.inf, where=visible[..., None])
    high = keypoints.max(-2, initial=-np.inf, where=visible[..., None])
    return np.concatenate([low, (high - low).clip(min=1)], -1)
