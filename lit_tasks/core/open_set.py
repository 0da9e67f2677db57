"""The threshold that names no more than a given share of strangers, in a gallery of any size.

A similarity is higher for samples that are more alike. An impostor score is the similarity of two
people's samples.
"""

from typing import TypedDict

import numpy as np
from torch import Tensor

from lit_tasks.core.metrics import CollectingMetric

KEPT_SCORES = 128
MIN_SCORES, MAX_EXTRAPOLATION = 100, 100
TRUSTED_RANK = 30


class Impostors(TypedDict):
    """Impostor scores in few numbers: the ``scores`` at some ``ranks``, from the highest."""

    ranks: list[int]
    scores: list[float]


class OpenSetMetric(CollectingMetric):
    """A metric that compares people's embeddings.

    Attributes:
        impostors: After ``compute``, the impostor scores that it saw.
    """

    impostors: Impostors | None = None


def between_people(similarities: Tensor, people: Tensor) -> Tensor:
    """The impostor scores among N samples, each pair once, from ``[N, N]`` and ``[N]``."""
    return similarities[(people[:, None] != people).triu()]


def summarize(scores: Tensor) -> Impostors | None:
    ordered = np.sort(scores[scores.isfinite()].float().cpu().numpy())[::-1]
    if not len(ordered):
        return None
    ranks = np.unique(np.geomspace(1, len(ordered), KEPT_SCORES).round().astype(int))
    return {"ranks": ranks.tolist(), "scores": ordered[ranks - 1].tolist()}


def threshold_for(rate: float, comparisons: int, impostors: Impostors | None) -> float | None:
    """The similarity that a stranger exceeds at ``rate`` in so many comparisons, if they tell."""
    if impostors is None:
        return None
    ranks, scores = np.array(impostors["ranks"]), np.array(impostors["scores"])
    rank = ranks[-1] * (1 - (1 - rate) ** (1 / comparisons))
    if ranks[-1] < MIN_SCORES or rank < 1 / MAX_EXTRAPOLATION:
        return None
    anchor = min(TRUSTED_RANK, ranks[-1] // 10)
    if rank >= anchor:
        return float(np.interp(np.log(rank), np.log(ranks), scores))
    # The few highest scores are noisy, and there may be none as rare as the rate. Beyond the
    # anchor, scores are taken to fall off exponentially, by their mean excess over it.
    top = np.interp(np.arange(1, anchor + 1), ranks, scores)
    return float(top[-1] + (top[:-1] - top[-1]).mean() * np.log(anchor / rank))
