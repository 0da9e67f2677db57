"""Dropping poses that repeat a more confident one, by object keypoint similarity."""

from collections.abc import Sequence
from typing import Literal

import numpy as np

Suppression = Literal["hard", "soft", "none"]
MAX_SOFT_POSES = 20


def suppress(
    points: np.ndarray,
    scores: np.ndarray,
    areas: np.ndarray,
    sigmas: Sequence[float],
    kind: Suppression,
    threshold: float,
) -> list[int]:
    """Which of one image's poses ``[N, K, 2]`` to keep, the most confident first.

    Hard suppression drops those more similar than ``threshold`` to a kept one. Soft suppression
    lowers their rank, and keeps twenty.
    """
    left = np.argsort(-scores, kind="stable")
    kept: list[int] = []
    if kind == "none":
        return left.tolist()
    scores, spreads = scores.astype(float), np.square(2 * np.asarray(sigmas))
    while len(left) and (kind == "hard" or len(kept) < MAX_SOFT_POSES):
        best, left = left[0], left[1:]
        kept.append(best)
        gaps = np.square(points[left] - points[best]).sum(2) / spreads
        similarity = np.exp(-gaps / (areas[left, None] + areas[best])).mean(1)
        if kind == "hard":
            left = left[similarity <= threshold]
        else:
            scores[left] *= np.exp(-np.square(similarity) / threshold)
            left = left[np.argsort(-scores[left], kind="stable")]
    return kept
