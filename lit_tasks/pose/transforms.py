"""The random part of a training crop: rotation, zoom, shift, half body and mirror."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import NormalDist
from typing import Literal

import numpy as np

from lit_tasks.core.io.drawing import rotation
from lit_tasks.pose.preprocessing import Framing

Draws = Literal["uniform", "clipped_normal", "truncated_normal"]
ROTATED_SHARE = 0.6
UPPER_BODY_SHARE, HALF_BODY_PADDING = 0.69, 1.5
NORMAL = NormalDist()


@dataclass(frozen=True)
class Jitter:
    """The random part of a training crop. ``PoseDataModule`` explains the settings.

    Attributes:
        upper_body: ``[K]``, which keypoints are in the upper half.
        mirror_order: Where each label comes from in a mirror, or None never to mirror.
    """

    degrees: float
    zoom: float
    shift: float
    shift_probability: float
    draws: Draws
    half_body: float
    upper_body: Sequence[bool] = ()
    mirror_order: list[int] | None = None

    def apply(
        self,
        framing: Framing,
        box: np.ndarray,
        keypoints: np.ndarray,
        visible: np.ndarray,
        rng: np.random.Generator,
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The matrix from source to crop pixels, and the labels in the order that it needs."""
        if self.half_body and rng.random() < self.half_body:
            halves = self._half_boxes(framing, keypoints, visible) or [box]
            box = halves[0 if rng.random() < UPPER_BODY_SHARE else -1]
        mirror = self.mirror_order is not None and rng.random() < 0.5
        centre = (np.array(framing.size[::-1]) - 1) / 2
        angle = self.degrees * self._draw(rng, spread=0.5) * (rng.random() < ROTATED_SHARE)
        linear = rotation(angle) / (1 + self.zoom * self._draw(rng)) * [-1 if mirror else 1, 1]
        shift = 2 * centre * self.shift * [self._draw(rng), self._draw(rng)]
        matrix = linear @ framing.matrix(box)
        matrix[:, 2] += centre - linear @ centre + shift * (rng.random() < self.shift_probability)
        order = self.mirror_order if mirror else slice(None)
        return matrix, keypoints[order], visible[order]

    def _draw(self, rng: np.random.Generator, spread: float = 1.0) -> float:
        """A number in -1..1. ``spread`` is the deviation of a normal that is clipped."""
        if self.draws == "clipped_normal":
            return min(1, max(-1, rng.normal(0, spread)))
        if self.draws == "truncated_normal":
            return NORMAL.inv_cdf(rng.uniform(NORMAL.cdf(-1), NORMAL.cdf(1)))
        return rng.uniform(-1, 1)

    def _half_boxes(
        self, framing: Framing, keypoints: np.ndarray, visible: np.ndarray
    ) -> list[np.ndarray]:
        """The boxes of the upper and the lower half, of those that have enough points."""
        if not self.half_body or visible.sum() <= len(visible) // 2:
            return []
        boxes, upper = [], np.array(self.upper_body)
        for half in (upper, ~upper):
            if len(points := keypoints[visible & half]) > 2:
                sides = np.ptp(points, axis=0).clip(min=1) * HALF_BODY_PADDING / framing.padding
                boxes.append(np.concatenate([points.mean(0) - sides / 2, sides]))
        return boxes

    def reach(
        self, framing: Framing, box: np.ndarray, keypoints: np.ndarray, visible: np.ndarray
    ) -> tuple[np.ndarray, float]:
        """The corners ``[2, 2]`` of a region that holds every draw, and their greatest scale."""
        boxes = np.array([box, *self._half_boxes(framing, keypoints, visible)])
        extents, centres = framing.extents(boxes), boxes[:, :2] + boxes[:, 2:] / 2
        growth = (1 + self.zoom) * (1 + 2 * self.shift)
        # Two pixels more, for the conventions and the interpolation.
        radii = growth * np.linalg.norm(extents, axis=1, keepdims=True) / 2 * 1.01 + 2
        corners = np.stack([(centres - radii).min(0), (centres + radii).max(0)])
        return corners, framing.size[1] / (extents[:, 0].min() * (1 - self.zoom))
