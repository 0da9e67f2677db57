"""Temperature scaling (Guo et al., 2017), and the expected calibration error."""

import torch
import torch.nn.functional as F
from torch import Tensor

from lit_tasks.core.io.sample_table import Columns
from lit_tasks.core.metrics import CollectingMetric

TEMPERATURES = [2 ** (eighth / 8) for eighth in range(-32, 33)]
FOLDS, BINS = 5, 15
MAX_VALUES_AT_ONCE = 2**22


class Calibration(CollectingMetric):
    """The expected calibration error of the answers' probabilities, as ``{"ece": ...}``.

    It keeps each answer's odds at some temperatures, since all logits could take gigabytes.

    Args:
        temperature: What the logits are divided by. Without it, each of five folds is scored
            with the other folds' best, since its own would flatter it.

    Attributes:
        temperature: After ``compute``, the one that was given, or else the best of all samples.
        samples: After ``compute``, a row for each sample, at that temperature.
    """

    higher_is_better = False
    _tried: Tensor

    def __init__(self, temperature: float | None = None) -> None:
        super().__init__("log_odds", "shortfalls", "labels", "answers")
        self.temperature = temperature
        self._candidates = [temperature] if temperature else TEMPERATURES
        self.register_buffer("_tried", torch.tensor(self._candidates), persistent=False)
        self.samples: Columns = {}

    def update(self, logits: Tensor, labels: Tensor) -> None:
        """Add ``logits [B, classes]`` and ``labels [B]``."""
        highest, answers = logits.float().max(1, keepdim=True)
        gaps = logits - highest
        rivals = gaps.scatter(1, answers, -torch.inf)[:, None]
        rows = max(1, MAX_VALUES_AT_ONCE // (len(self._tried) * logits.shape[1]))
        log_odds = [-(some / self._tried[:, None]).logsumexp(2) for some in rivals.split(rows)]
        # Not by gather, which would stop at a label that the loss is told to ignore.
        is_true = torch.arange(gaps.shape[1], device=gaps.device) == labels[:, None]
        self.keep(torch.cat(log_odds), gaps.where(is_true, 0).sum(1), labels, answers[:, 0])

    def compute(self) -> dict[str, Tensor]:
        log_odds, shortfalls, labels, answers = (column.cpu() for column in self.kept())
        # Logits that overflowed say nothing of the temperature.
        log_odds, correct = log_odds.nan_to_num(0, 1e4), answers == labels
        losses = F.softplus(log_odds.where(~correct[:, None], -log_odds))
        folds = torch.arange(len(labels)) % FOLDS
        by_fold = losses.new_zeros(FOLDS, losses.shape[1]).index_add_(0, folds, losses)
        # A prior round 1. Without it, a split with no mistake would ask for a temperature of 0.
        total = by_fold.sum(0) + self._tried.cpu().log().square()
        best, best_of_others = int(total.argmin()), (total - by_fold).argmin(1)
        self.temperature, confidences = self._candidates[best], log_odds[:, best].sigmoid()
        self.samples = {
            "truth": labels.numpy(),
            "answer": answers.numpy(),
            "confidence": confidences.numpy(),
            "error": (1 - confidences * (shortfalls / self.temperature).exp()).numpy(),
            "correct": correct.numpy(),
        }
        unflattered = log_odds.gather(1, best_of_others[folds, None])[:, 0].sigmoid()
        return {"ece": calibration_error(unflattered, correct)}


def calibration_error(confidences: Tensor, correct: Tensor) -> Tensor:
    """The gap between confidence and accuracy in 15 equal bins, as a mean over the samples."""
    bins = (confidences * BINS).long().clamp(max=BINS - 1)
    gaps = confidences.new_zeros(BINS).index_add_(0, bins, confidences - correct.float())
    return gaps.abs().sum() / len(correct)
