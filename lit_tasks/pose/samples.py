"""Labelled instances as crops."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from lit_tasks.core.errors import InputError
from lit_tasks.core.images import channels_first, read_image
from lit_tasks.core.sampling import Samples
from lit_tasks.pose.formats.coco import Annotations
from lit_tasks.pose.transforms import crop_matrix, jittered, warp


@dataclass(frozen=True, eq=False)
class Crops(Samples):
    """``(crop, keypoints, visible)`` for training.

    For scoring there follow ``scale`` and ``offset``, which take crop pixels back to the source's,
    and the instance's box, area and image number.
    """

    labels: Annotations
    size: tuple[int, int]
    padding: float
    degrees: float
    zoom: float
    shift: float
    mirror_order: list[int] | None

    @property
    def ignored(self) -> list[dict[str, Any]]:
        return self.labels.ignored

    def __len__(self) -> int:
        return len(self.labels.images)

    def load(self, index: int, rng: np.random.Generator | None) -> tuple[Any, ...]:
        labels = self.labels
        keypoints, visible, box = (
            labels.keypoints[index],
            labels.visible[index],
            labels.boxes[index],
        )
        matrix = crop_matrix(box, self.size, self.padding)
        if rng is not None:
            mirror = self.mirror_order is not None and rng.random() < 0.5
            matrix = jittered(matrix, self.size, rng, self.degrees, self.zoom, self.shift, mirror)
            if mirror:
                keypoints, visible = keypoints[self.mirror_order], visible[self.mirror_order]
        crop, keypoints = warp(self._photo(labels.images[index]), keypoints, matrix, self.size)
        sample = channels_first(crop), keypoints, visible
        if rng is not None:
            return sample
        scale = 1 / matrix.diagonal()
        way_back = np.array([scale, -scale * matrix[:, 2]], np.float32)
        return *sample, *way_back, box, labels.areas[index], labels.images[index]

    def _photo(self, number: int) -> np.ndarray:
        path, stated = self.labels.paths[number], tuple(self.labels.sizes[number].tolist())
        photo = read_image(path)
        if all(stated) and photo.shape[:2] != stated:
            raise InputError(
                f"{path} is {photo.shape[:2]} pixels (height, width) upright, but was labelled "
                f"at {stated}, so its labels would be misplaced. Restore the labelled image, or "
                "strip its EXIF rotation."
            )
        return photo
