"""The threshold that names no more than a given share of strangers, in a gallery of any size.

A similarity is higher for samples that are more alike. An impostor score is the similarity of two
people's samples.
"""

from statistics import NormalDist
from typing import TypedDict

import numpy as np
from torch import Tensor

from lit_tasks.core.data.index import evenly_spread
from lit_tasks.core.metrics import CollectingMetric

KEPT_SCORES, SAMPLES_PER_PERSON = 128, 12
# Fewer scores than these say nothing of a tail, and none say how it goes on for ever.
MIN_SCORES, MAX_EXTRAPOLATION = 20, 100
TRUSTED_RANK, TAIL_SCORES = 5, 100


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


def subsample_per_identity(people: np.ndarray, most: int) -> np.ndarray:
    """Up to ``most`` rows, among which no much-photographed person outweighs the rest."""
    groups = np.split(
        order := people.argsort(kind="stable"), np.flatnonzero(np.diff(people[order])) + 1
    )
    rows = np.concatenate([own[evenly_spread(len(own), SAMPLES_PER_PERSON)] for own in groups])
    return rows[evenly_spread(len(rows), most)]


def impostor_scores(similarities: Tensor, people: Tensor) -> Tensor:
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
    if rank >= TRUSTED_RANK:
        return float(np.interp(np.log(rank), np.log(ranks), scores))
    # The very highest scores are noisy, and none may be as rare as the rate. There the tail is
    # taken to be a normal distribution's.
    tail, quantile = ranks <= np.clip(ranks[-1] // 10, 10, TAIL_SCORES), NormalDist().inv_cdf
    deviations = [-quantile((one - 0.5) / ranks[-1]) for one in ranks[tail]]
    line = np.polyfit(deviations, scores[tail], 1, w=ranks[tail] ** 0.25)
    return float(np.polyval(line, -quantile(rank / ranks[-1])))
