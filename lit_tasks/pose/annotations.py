"""Labelled poses and boxes as arrays, in source pixels, whatever file they come from."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from lit_tasks.core.data.index import ImageFiles
from lit_tasks.core.errors import InputError
from lit_tasks.core.io.paths import PathList
from lit_tasks.pose.formats.photos import Photos

MIN_BOX_SIDE = 2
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

    @property
    def posed_photos(self) -> ImageFiles:
        """The photo of each pose."""
        paths = self.photos.paths
        return ImageFiles(PathList(paths.folder, paths.names[self.poses.boxes.images]))

    @property
    def has_lone_subjects(self) -> bool:
        return len(np.unique(self.poses.boxes.images)) == len(self.poses.boxes)

    def only(self, rows: np.ndarray) -> "Annotations":
        return replace(self, poses=self.poses[rows])

    def drawn(self, share: float) -> np.ndarray:
        """A mask over the poses in a share of the images, on a fixed seed."""
        # By name, so that the order and ids in the file do not matter.
        distinct = np.unique(names := self.posed_photos.names)
        count = min(round(share * len(distinct)), len(distinct) - 1)
        return np.isin(names, np.random.default_rng(0).permutation(distinct)[:count])

    def with_sized_boxes(self) -> "Annotations":
        """A box round one point would give it away, so such a pose gets its whole photo."""
        boxes, areas = self.poses.boxes, self.poses.areas
        empty = boxes.xywh[:, 2:].max(1, initial=0) < MIN_BOX_SIDE
        if 2 * empty.sum() > len(empty):
            raise InputError(
                f"{self.path} has objects of one point whose boxes have no size, so no error "
                "could be judged large or small. Give each object a bbox round its body."
            )
        if not empty.any():
            return self
        photos = np.pad(self.photos.sizes[boxes.images, ::-1], ((0, 0), (2, 0)))
        boxes = replace(boxes, xywh=np.where(empty[:, None], photos, boxes.xywh).astype(np.float32))
        areas = np.where(empty, np.median(areas[~empty]), areas)
        return replace(self, poses=replace(self.poses, boxes=boxes, areas=areas))


def hulls(keypoints: np.ndarray, visible: np.ndarray) -> np.ndarray:
    """The boxes ``[..., 4]`` round the labelled ones of ``[..., K, 2]``, at least a pixel wide."""
    low = keypoints.min(-2, initial=np.inf, where=visible[..., None])
    high = keypoints.max(-2, initial=-np.inf, where=visible[..., None])
    return np.concatenate([low, (high - low).clip(min=1)], -1)
