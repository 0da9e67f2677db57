"""Scores and thresholds for images that may have any number of classes."""

from collections.abc import Mapping

import torch
from torch import Tensor
from torchmetrics import Metric

from lit_tasks.classification.calibration import FOLDS
from lit_tasks.classification.metrics import NamedMetrics
from lit_tasks.core.io.sample_table import Columns
from lit_tasks.core.metrics import CollectingMetric


class TagScores(CollectingMetric):
    """Mean average precision and F1, over the classes that occur.

    Args:
        thresholds: Each class's probability from which it is given. Without them, each of five
            folds is scored with the other folds' best, since its own would flatter it.
        others: Further metrics by name.

    Attributes:
        thresholds: After ``compute``, those that were given, or else the best of all samples.
        by_class: After ``compute``, each class's samples, AP, precision, recall and F1.
        samples: After ``compute``, a row for each sample, whose truth and answer are flags.
    """

    def __init__(
        self, thresholds: list[float] | None = None, others: Mapping[str, Metric] | None = None
    ) -> None:
        super().__init__("logits", "targets")
        self.others = NamedMetrics(others)
        self._given, self.thresholds = thresholds, thresholds or []
        self.by_class = torch.zeros(0, 5)
        self.samples: Columns = {}

    def update(self, logits: Tensor, targets: Tensor) -> None:
        """Add ``logits [B, classes]`` and flags ``targets [B, classes]``."""
        self.keep(logits, targets > 0.5)
        self.others.update(logits, (targets > 0.5).long())

    def reset(self) -> None:
        super().reset()
        self.others.reset()

    def compute(self) -> dict[str, Tensor]:
        logits, targets = (column.cpu() for column in self.kept())
        if self._given:
            given = logits.sigmoid() >= torch.tensor(self._given)
        else:
            self.thresholds = best_thresholds(logits, targets).tolist()
            given, folds = torch.zeros_like(targets), torch.arange(len(targets)) % FOLDS
            for own in (folds == fold for fold in range(FOLDS)):
                given[own] = logits[own].sigmoid() >= best_thresholds(logits[~own], targets[~own])
        self.samples = {
            "truth": targets.numpy(),
            "answer": given.numpy(),
            "confidence": logits.where(given, -logits).amin(1).sigmoid().numpy(),
            "error": logits.where(~targets, -logits).amax(1).sigmoid().numpy(),
            "correct": (given == targets).all(1).numpy(),
        }
        hits, samples, answers = (flags.sum(0) for flags in (given & targets, targets, given))
        ap, f1 = average_precision(logits, targets), 2 * hits / (samples + answers)
        self.by_class = torch.stack([samples, ap, hits / answers, hits / samples, f1], 1)
        return {
            "map": ap[samples > 0].mean(),
            "f1": f1[samples > 0].mean(),
            "micro_f1": 2 * hits.sum() / (samples + answers).sum(),
        } | self.others.compute()


def _ranked(logits: Tensor, targets: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """By falling logit: the logits, their targets, and the hits and answers down to each tie."""
    logits, order = logits.sort(0, descending=True)
    targets, rising = targets.gather(0, order), (-logits.T).contiguous()
    answers = torch.searchsorted(rising, rising, right=True).T.clamp(1, len(logits))
    return logits, targets, targets.cumsum(0).gather(0, answers - 1), answers


def average_precision(logits: Tensor, targets: Tensor) -> Tensor:
    """Each class's mean precision at its samples, from ``[N, classes]``."""
    _, targets, hits, answers = _ranked(logits, targets)
    return (hits / answers * targets).sum(0) / targets.sum(0)


def best_thresholds(logits: Tensor, targets: Tensor) -> Tensor:
    """Each class's probability with the best F1, halfway between two samples' logits.

    It is 0.5 for a class that all samples have, or none.
    """
    if not len(logits):
        return torch.full(logits.shape[1:], 0.5)
    logits, targets, hits, answers = _ranked(logits, targets)
    samples = targets.sum(0)
    best = answers.gather(0, (hits / (samples + answers)).argmax(0, keepdim=True))
    padded = torch.cat([logits, logits[-1:] - 2])
    cut = (padded.gather(0, best - 1) + padded.gather(0, best))[0] / 2
    return torch.where((samples > 0) & (samples < len(targets)), cut.sigmoid(), 0.5)
