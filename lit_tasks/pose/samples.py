"""Boxes in photos as crops."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from lit_tasks.core.data.samples import Samples
from lit_tasks.core.io.cache import digest
from lit_tasks.core.io.images import channels_first
from lit_tasks.pose.annotations import Annotations, Boxes
from lit_tasks.pose.crop_cache import CropCache, cache_crops
from lit_tasks.pose.preprocessing import Framing, moved, warp
from lit_tasks.pose.protocol import Protocol
from lit_tasks.pose.transforms import Jitter


class PoseBatch(NamedTuple):
    """Crops ``[B, 3, H, W]``, ``keypoints [B, K, 2]`` in their pixels, and ``visible [B, K]``."""

    crops: Tensor
    keypoints: Any
    visible: Any


class ScoredCrops(NamedTuple):
    """A batch for scoring. A detector's boxes have no visible keypoints.

    ``scale`` and ``offset``, each ``[B, 2]``, take crop pixels back to the source's. ``rows [B]``
    are the samples' places in the split.
    """

    crops: Tensor
    keypoints: Any
    visible: Any
    scale: Any
    offset: Any
    rows: Any


@dataclass(frozen=True, eq=False)
class Crops(Samples):
    """A crop round each labelled box, or round each of the ``detections``."""

    annotations: Annotations
    framing: Framing
    jitter: Jitter
    detections: Boxes | None = None
    crop_cache: CropCache | None = None

    @cached_property
    def boxes(self) -> Boxes:
        boxes = self.annotations.poses.boxes
        if self.detections is not None or not self.annotations.tight_boxes:
            return self.detections or boxes
        sizes = self.annotations.photos.sizes[boxes.images]
        return replace(boxes, xywh=self.framing.clip(boxes.xywh, sizes))

    @property
    def protocol(self) -> Protocol:
        areas = self.framing.extents(self.boxes.xywh).prod(1)
        ids = self.annotations.image_ids, self.annotations.category_ids
        return Protocol(
            self.annotations.poses, self.annotations.names, self.detections, areas, *ids
        )

    def with_crop_cache(self) -> "Crops":
        poses, xywh = self.annotations.poses, self.boxes.xywh

        def reach(row: int) -> tuple[np.ndarray, float]:
            return self.jitter.reach(
                self.framing, xywh[row], poses.keypoints[row], poses.visible[row]
            )

        key = f"{self.framing} {self.jitter} {digest(xywh, poses.keypoints, poses.visible)}"
        return replace(
            self, crop_cache=cache_crops(self.annotations.photos, self.boxes.images, reach, key)
        )

    def __len__(self) -> int:
        return len(self.boxes)

    def name_of(self, index: int) -> str:
        return str(self.annotations.photos.paths[self.boxes.images[index]])

    def label_counts(self) -> np.ndarray:
        return self.annotations.poses.visible.sum(0)

    def load(self, index: int, rng: np.random.Generator | None) -> tuple[Any, ...]:
        box, count = self.boxes.xywh[index], len(self.annotations.names)
        if self.detections is None:
            keypoints, visible = (
                self.annotations.poses.keypoints[index],
                self.annotations.poses.visible[index],
            )
        else:
            keypoints, visible = np.zeros((count, 2)), np.zeros(count, bool)
        if rng is not None:
            matrix, keypoints, visible = self.jitter.apply(
                self.framing, box, keypoints, visible, rng
            )
            return PoseBatch(self._crop(index, matrix), moved(keypoints, matrix), visible)
        matrix = self.framing.matrix(box)
        scale = 1 / matrix.diagonal()
        scale, offset = np.array([scale, -scale * matrix[:, 2]], np.float32)
        crop = self._crop(index, matrix)
        return ScoredCrops(crop, moved(keypoints, matrix), visible, scale, offset, index)

    def _crop(self, index: int, matrix: np.ndarray) -> Any:
        cached = self.crop_cache.read(index, matrix) if self.crop_cache else None
        image, matrix = cached or (self.annotations.photos.read(self.boxes.images[index]), matrix)
        return channels_first(warp(image, matrix, self.framing.size))
