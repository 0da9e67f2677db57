"""What is predicted of each subject."""

from typing import Any, NamedTuple

import numpy as np


class Pose(NamedTuple):
    """One subject's pose, in the pixels of its photo.

    Attributes:
        keypoints: ``[K, 3]``: x, y and the heatmap's peak, which may stray outside 0..1.
        box: The left, top, width and height of where it was looked for.
        track: In a video, the subject's number from 1, which it keeps from frame to frame.
        names: Those of the keypoints.
    """

    keypoints: np.ndarray
    score: float
    box: np.ndarray
    category_id: Any
    track: int | None = None
    names: tuple[str, ...] = ()

    @property
    def confidences(self) -> np.ndarray:
        """``[K]``, in 0..1."""
        return self.keypoints[:, 2].clip(0, 1)
