"""How embeddings become verification scores: LFW's ten folds, and IJB's templates."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from lit_tasks.core.gallery import SAMPLES_COMPARED
from lit_tasks.core.io.sample_table import Columns
from lit_tasks.core.open_set import impostor_scores, subsample_per_identity

FOLDS = 10
ACCURACY_THRESHOLDS = np.arange(0, 4, 0.01)
FAR_THRESHOLDS = np.arange(0, 4, 0.001)
PAIRS_AT_ONCE = 1024
CURVE_FARS = np.logspace(-7, 0, 281)


class PairScores(NamedTuple):
    """Scores by name, the true accept rate at each of ``CURVE_FARS``, and strangers' cosines.

    ``samples`` has a row for each pair of images, whose files are their numbers in the set.
    """

    scores: dict[str, float]
    curve: np.ndarray
    impostor_scores: Tensor
    samples: Columns


@dataclass(frozen=True, eq=False)
class Pairs:
    """Pairs of images, scored in ten folds.

    Attributes:
        rows: ``[N, 3]`` of (first, second, same), where the first two index the images.
        num_images: How many images the set has.
        people: ``[images]``, a number for each one's person, if that is known.
    """

    rows: np.ndarray
    num_images: int
    people: np.ndarray | None = field(default=None, kw_only=True)

    def evaluate(
        self, embeddings: Tensor, norms: Tensor, scale: float | None = None
    ) -> PairScores | None:
        """Score ``[images, D]``. An image with a negative norm was not embedded."""
        rows = self.rows[(norms.numpy()[self.rows[:, :2]] >= 0).all(1)]
        if not len(rows):
            return None
        cosines, same = _cosines(embeddings, rows), rows[:, 2].astype(bool)
        distances = 2 - 2 * cosines
        folds = _folds(same)
        accuracies, thresholds = _accuracies(distances, same, folds)
        scores = {
            "accuracy": accuracies.mean(),
            "accuracy_std": accuracies.std(),
            "cosine_threshold": 1 - thresholds.mean() / 2,
            "embedding_norm": norms.numpy()[rows[:, :2]].mean(dtype=np.float64),
        }
        # Fewer strangers cannot show a rate of one in a thousand.
        if (~same).sum() >= 1000:
            scores["tar_at_far_1e-3"] = _tar_at_far(distances, same, folds, 1e-3)
        if scale and same.any() and not same.all():
            others = np.logaddexp.reduce(scale * cosines[~same])
            scores["loss"] = np.logaddexp(0, others - scale * cosines[same]).mean()
        strangers = torch.from_numpy(cosines[~same])
        if self.people is not None:
            # Any two people then make a pair, and those are far more than a list has.
            embedded = np.flatnonzero(norms >= 0)
            some = embedded[subsample_per_identity(self.people[embedded], SAMPLES_COMPARED)]
            unit = F.normalize(embeddings[some])
            strangers = impostor_scores(unit @ unit.T, torch.from_numpy(self.people[some]))
        curve = _curve(*_roc_corners(cosines, same), same)
        return PairScores(
            scores, curve, strangers.float(), _table(rows, cosines, folds, thresholds)
        )


@dataclass(frozen=True, eq=False)
class TemplatePairs(Pairs):
    """Pairs of templates, each a weighted sum of images, as in IJB-B and IJB-C.

    Attributes:
        rows: ``[N, 3]`` of (first, second, same), where the first two index the templates.
        templates: Each image's template.
        weights: Each image's weight in it.
    """

    templates: np.ndarray
    weights: np.ndarray

    def evaluate(
        self, embeddings: Tensor, norms: Tensor, scale: float | None = None
    ) -> PairScores | None:
        if (norms < 0).any():
            return None
        pooled = torch.zeros(self.templates.max() + 1, embeddings.shape[1], dtype=torch.float64)
        columns = torch.from_numpy(self.templates), torch.from_numpy(self.weights), embeddings
        for templates, weights, some in zip(*(c.split(8192) for c in columns), strict=True):
            pooled.index_add_(0, templates, some.double() * weights[:, None])
        same = self.rows[:, 2].astype(bool)
        far, tar = _roc_corners(_cosines(pooled, self.rows), same)
        # The protocol takes the nearest corner, even beyond the target, and the highest of a tie.
        scores = {
            f"tar_at_far_1e-{power}": tar[::-1][np.abs(far[::-1] - 10.0**-power).argmin()]
            for power in range(6, 0, -1)
            if (~same).sum() >= 10**power
        }
        scores["embedding_norm"] = norms.double().mean().item()
        return PairScores(scores, _curve(far, tar, same), torch.zeros(0), {})


def _table(
    rows: np.ndarray, cosines: np.ndarray, folds: list[np.ndarray], thresholds: np.ndarray
) -> Columns:
    """Each pair as it was judged, at its fold's threshold."""
    same, margins = rows[:, 2] > 0, np.empty(len(rows))
    for fold, threshold in zip(folds, thresholds, strict=True):
        margins[fold] = (threshold - (2 - 2 * cosines[fold])) / 2
    return {
        "file": rows[:, 0],
        "other_file": rows[:, 1],
        "truth": np.where(same, "same", "different"),
        "answer": np.where(margins > 0, "same", "different"),
        "confidence": np.abs(margins),
        "error": np.where(same, -margins, margins),
        "correct": (margins > 0) == same,
        "cosine": cosines,
    }


def _folds(same: np.ndarray) -> list[np.ndarray]:
    """Contiguous tenths, as LFW has them, unless the list is sorted so that one lacks a kind."""
    count = min(FOLDS, len(same))
    folds = np.array_split(np.arange(len(same)), count)
    if len(same) < 2 * FOLDS or all(same[fold].any() and not same[fold].all() for fold in folds):
        return folds
    kinds = (np.array_split(np.flatnonzero(kind), count) for kind in (same, ~same))
    return [fold for fold in map(np.concatenate, zip(*kinds, strict=True)) if len(fold)]


def _cosines(embeddings: Tensor, rows: np.ndarray) -> np.ndarray:
    unit, cosines = F.normalize(embeddings.double()), torch.empty(len(rows), dtype=torch.float64)
    chunks = torch.from_numpy(rows).split(PAIRS_AT_ONCE)
    for some, output in zip(chunks, cosines.split(PAIRS_AT_ONCE), strict=True):
        products = unit.index_select(0, some[:, 0]).mul_(unit.index_select(0, some[:, 1]))
        torch.sum(products, 1, out=output)
    return cosines.clamp_(-1, 1).numpy()


def _accepted(distances: np.ndarray, thresholds: np.ndarray) -> np.ndarray:
    """How many distances lie strictly below each threshold."""
    return np.sort(distances).searchsorted(thresholds)


def _accuracies(
    distances: np.ndarray, same: np.ndarray, folds: list[np.ndarray]
) -> tuple[np.ndarray, np.ndarray]:
    """Each fold's accuracy at the threshold that is best on the others, and that threshold."""
    hits = np.stack(
        [
            ((distances[fold, None] < ACCURACY_THRESHOLDS) == same[fold, None]).sum(0)
            for fold in folds
        ]
    )
    best = (hits.sum(0) - hits).argmax(1)
    accuracies = hits[np.arange(len(folds)), best] / [len(fold) for fold in folds]
    return accuracies, ACCURACY_THRESHOLDS[best]


def _tar_at_far(
    distances: np.ndarray, same: np.ndarray, folds: list[np.ndarray], far: float
) -> float:
    """The mean true accept rate of the folds, at the threshold that gives the others ``far``."""
    rates = []
    for fold in (fold for fold in folds if same[fold].any()):
        strangers = np.delete(distances, fold)[~np.delete(same, fold)]
        fars = _accepted(strangers, FAR_THRESHOLDS) / max(1, len(strangers))
        threshold = np.interp(far, fars, FAR_THRESHOLDS, right=0)
        rates.append((distances[fold][same[fold]] < threshold).mean())
    return float(np.mean(rates)) if rates else 0.0


def _roc_corners(cosines: np.ndarray, same: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """False and true accept rates where the ROC curve bends, in rising order.

    It can bend only beside a genuine pair's score, so millions of strangers cost one sort.
    """
    mates, strangers = np.sort(-cosines[same]), np.sort(-cosines[~same])
    levels = np.union1d(mates, strangers[:1])
    false, true = (
        np.column_stack([scores.searchsorted(levels), scores.searchsorted(levels, "right")]).ravel()
        for scores in (strangers, mates)
    )
    return (
        np.concatenate([[0], false / max(1, len(strangers)), [1]]),
        np.concatenate([[0], true / max(1, len(mates)), [1]]),
    )


def _curve(far: np.ndarray, tar: np.ndarray, same: np.ndarray) -> np.ndarray:
    reached = tar[far.searchsorted(CURVE_FARS, "right") - 1]
    return np.where(CURVE_FARS * (~same).sum() >= 1, reached, np.nan)
