"""Boxes in photos as crops."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor
from torch.utils.data import default_collate

from lit_tasks.core.data.index import Images, Subset, name_keys
from lit_tasks.core.data.samples import Samples
from lit_tasks.core.io.cache import digest
from lit_tasks.pose.annotations import Annotations, Boxes
from lit_tasks.pose.crop_cache import CropCache, cache_crops
from lit_tasks.pose.preprocessing import Framing, Preprocessing, transform_points
from lit_tasks.pose.protocol import Protocol
from lit_tasks.pose.transforms import Jitter
from lit_tasks.pose.views import ScoredCrops, ScoredFrames, subject_boxes, view

WHOLE_FRAME_SHARE = 0.35


class PoseBatch(NamedTuple):
    """Crops ``[B, 3, H, W]``, ``keypoints [B, K, 2]`` in their pixels, and ``visible [B, K]``."""

    crops: Tensor
    keypoints: Any
    visible: Any


@dataclass(frozen=True, eq=False)
class Crops(Samples):
    """A crop round each labelled box, or round each of the ``detections``.

    With ``whole_frames``, scoring starts from the whole photo, and so does a share of training.
    """

    annotations: Annotations
    preprocessing: Preprocessing
    jitter: Jitter
    detections: Boxes | None = None
    crop_cache: CropCache | None = None

    @cached_property
    def framing(self) -> Framing:
        return Framing.of(self.preprocessing)

    @cached_property
    def boxes(self) -> Boxes:
        poses = self.annotations.poses
        boxes = poses.boxes
        if self.preprocessing["whole_frames"] and self.detections is None:
            # As the net will have to make them, from its own points.
            least = self.preprocessing["smallest_subject"] * self.annotations.photos.sizes[
                boxes.images
            ].max(1)
            return replace(boxes, xywh=subject_boxes(poses.keypoints, poses.visible, least))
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

        settings, labels = (
            f"{self.framing} {self.jitter}",
            digest(xywh, poses.keypoints, poses.visible),
        )
        photos, images = self.annotations.photos, self.boxes.images
        return replace(
            self,
            crop_cache=cache_crops(photos, images, self.preprocessing, reach, settings, labels),
        )

    def __len__(self) -> int:
        return len(self.boxes)

    def name_of(self, index: int) -> str:
        return str(self.annotations.photos.paths[self.boxes.images[index]])

    def label_counts(self) -> np.ndarray:
        return self.annotations.poses.visible.sum(0)

    @property
    def files(self) -> Images:
        return Subset(self.annotations.photos, np.unique(self.boxes.images))

    @property
    def label_keys(self) -> np.ndarray:
        poses, keys = self.annotations.poses, np.zeros(len(self.annotations.photos), np.uint64)
        np.add.at(keys, poses.boxes.images, name_keys(list(map(digest, poses.keypoints))))
        return keys[np.unique(self.boxes.images)]

    def load(self, index: int, rng: np.random.Generator | None) -> tuple[Any, ...]:
        labels, image, box = self.annotations, self.boxes.images[index], self.boxes.xywh[index]
        keypoints, visible = np.zeros((len(labels.names), 2)), np.zeros(len(labels.names), bool)
        if self.detections is None:
            keypoints, visible = labels.poses.keypoints[index], labels.poses.visible[index]
        read, zooms = (
            labels.photos.reader(image, self.preprocessing),
            self.preprocessing["whole_frames"],
        )
        whole = (
            zooms and self.detections is None and (rng is None or rng.random() < WHOLE_FRAME_SHARE)
        )
        box = self.framing.whole(labels.photos.sizes[image]) if whole else box
        if rng is None:
            crop, scale, offset = view(read(), box, self.framing)
            keypoints = transform_points(keypoints, self.framing.matrix(box))
            scored = ScoredCrops(crop, keypoints, visible, scale, offset, index)
            return ScoredFrames(*scored, read) if zooms else scored
        matrix, keypoints, visible = self.jitter.apply(self.framing, box, keypoints, visible, rng)
        cached = self.crop_cache.read(index, matrix) if self.crop_cache and not whole else None
        return PoseBatch(
            self.framing.crop(*cached or (read(), matrix)),
            transform_points(keypoints, matrix),
            visible,
        )

    def collate(self, samples: list[Any]) -> Any:
        if not isinstance(samples[0], ScoredFrames):
            return default_collate(samples)
        return ScoredFrames(
            *default_collate([s[:-1] for s in samples]), [s.photos for s in samples]
        )  # type: ignore[call-arg]
