"""Boxes in photos as crops."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from lit_tasks.core.cache import digest
from lit_tasks.core.images import channels_first
from lit_tasks.core.sampling import Samples
from lit_tasks.pose.annotations import Annotations, Boxes
from lit_tasks.pose.cutouts import Cutouts, cut_out
from lit_tasks.pose.protocol import Protocol
from lit_tasks.pose.transforms import Framing, Jitter, moved, warp


@dataclass(frozen=True, eq=False)
class Crops(Samples):
    """``(crop, keypoints, visible)`` for training.

    For scoring there follow ``scale`` and ``offset``, which take crop pixels back to the source's,
    and the sample's index. A detector's boxes have no visible keypoints.
    """

    labels: Annotations
    framing: Framing
    jitter: Jitter
    detections: Boxes | None = None
    cutouts: Cutouts | None = None

    @cached_property
    def boxes(self) -> Boxes:
        boxes = self.labels.poses.boxes
        if self.detections is not None or not self.labels.tight_boxes:
            return self.detections or boxes
        sizes = self.labels.photos.sizes[boxes.images]
        return replace(boxes, xywh=self.framing.clip(boxes.xywh, sizes))

    @property
    def protocol(self) -> Protocol:
        areas = self.framing.extents(self.boxes.xywh).prod(1)
        ids = self.labels.image_ids, self.labels.category_ids
        return Protocol(self.labels.poses, self.labels.names, self.detections, areas, *ids)

    def with_cutouts(self) -> "Crops":
        poses, xywh = self.labels.poses, self.boxes.xywh

        def reach(row: int) -> tuple[np.ndarray, float]:
            return self.jitter.reach(
                self.framing, xywh[row], poses.keypoints[row], poses.visible[row]
            )

        key = f"{self.framing} {self.jitter} {digest(xywh, poses.keypoints, poses.visible)}"
        return replace(self, cutouts=cut_out(self.labels.photos, self.boxes.images, reach, key))

    def __len__(self) -> int:
        return len(self.boxes)

    def name_of(self, index: int) -> str:
        return str(self.labels.photos.paths[self.boxes.images[index]])

    def load(self, index: int, rng: np.random.Generator | None) -> tuple[Any, ...]:
        box, count = self.boxes.xywh[index], len(self.labels.names)
        if self.detections is None:
            keypoints, visible = (
                self.labels.poses.keypoints[index],
                self.labels.poses.visible[index],
            )
        else:
            keypoints, visible = np.zeros((count, 2)), np.zeros(count, bool)
        if rng is not None:
            matrix, keypoints, visible = self.jitter.apply(
                self.framing, box, keypoints, visible, rng
            )
            return self._crop(index, matrix), moved(keypoints, matrix), visible
        matrix = self.framing.matrix(box)
        scale = 1 / matrix.diagonal()
        way_back = np.array([scale, -scale * matrix[:, 2]], np.float32)
        return self._crop(index, matrix), moved(keypoints, matrix), visible, *way_back, index

    def _crop(self, index: int, matrix: np.ndarray) -> Any:
        cutout = self.cutouts.read(index, matrix) if self.cutouts else None
        image, matrix = cutout or (self.labels.photos.read(self.boxes.images[index]), matrix)
        return channels_first(warp(image, matrix, self.framing.size))
