"""Classification scores."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torchmetrics import Metric

from lit_tasks.classification.calibration import Calibration
from lit_tasks.core.errors import InputError
from lit_tasks.core.metrics import CollectingMetric, WorstSamples, gather_uneven


class TopKAccuracy(Metric):
    """The share of samples whose class is among the k highest logits, as ``{"top1": ...}``.

    With k or fewer classes, top-k is 1.

    Args:
        ks: The values of k.
    """

    full_state_update = False
    higher_is_better = True
    hits: Tensor
    count: Tensor

    def __init__(self, ks: Sequence[int] = (1, 5)) -> None:
        super().__init__()
        self.ks = ks
        self.add_state("hits", torch.zeros(len(ks), dtype=torch.long), dist_reduce_fx="sum")
        self.add_state("count", torch.tensor(0), dist_reduce_fx="sum")

    def update(self, logits: Tensor, labels: Tensor) -> None:
        """Add ``logits [B, classes]`` and ``labels [B]``."""
        found = logits.topk(min(max(self.ks), logits.shape[1])).indices == labels[:, None]
        self.hits += torch.stack([found[:, :k].sum() for k in self.ks])
        self.count += len(labels)

    def compute(self) -> dict[str, Tensor]:
        return {f"top{k}": hits / self.count for k, hits in zip(self.ks, self.hits, strict=True)}


class Confusions(CollectingMetric):
    """Counts which classes are taken for which, in memory that grows with the samples alone.

    Attributes:
        counts: After ``compute``, rows of (true class, predicted class, samples).
    """

    def __init__(self) -> None:
        super().__init__("pairs")
        self.counts = torch.zeros(0, 3, dtype=torch.long)

    def update(self, logits: Tensor, labels: Tensor) -> None:
        self.keep(torch.stack([labels, logits.argmax(1)], 1))

    def compute(self) -> dict[str, Tensor]:
        self.counts = torch.column_stack(self.kept()[0].cpu().unique(dim=0, return_counts=True))
        samples, hits = self.by_class()
        return {"mean_class_accuracy": (hits / samples)[samples > 0].mean()}

    def by_class(self, classes: int = 0) -> tuple[Tensor, Tensor]:
        """How many samples each class has, and how many of them were right."""
        true, predicted, count = self.counts.T
        zeros = count.new_zeros(max(classes, int(true.max()) + 1))
        return zeros.index_add(0, true, count), zeros.index_add(
            0, true, count * (true == predicted)
        )


class ConfidentMistakes(WorstSamples):
    """Keeps thumbnails of the wrong answers with the highest probability."""

    def __init__(self, count: int = 24, side: int = 128) -> None:
        super().__init__(count, "images")
        self.side = side
        self._size: list[int] = []

    def update(self, logits: Tensor, labels: Tensor, images: Tensor) -> None:  # type: ignore[override]
        confidences, answers = logits.float().softmax(1).max(1)
        super().update(confidences * (answers != labels), images)

    def shrunk(self, images: Tensor) -> Tensor:
        pixels = images if images.is_floating_point() else images / 255
        scale = min(1, self.side / max(pixels.shape[2:]))
        # That of the first batch, since a plain loader's may differ.
        self._size = self._size or [max(1, round(side * scale)) for side in pixels.shape[2:]]
        return F.interpolate(pixels[:, :3].float(), self._size, mode="bilinear")


class NamedMetrics(Metric):
    """A user's further metrics, each of which gives one number."""

    full_state_update = False

    def __init__(self, metrics: Mapping[str, Metric] | None = None) -> None:
        super().__init__()
        self.names, self.metrics = list(metrics or ()), nn.ModuleList((metrics or {}).values())
        for metric in (metrics or {}).values():
            metric.dist_sync_fn = metric.dist_sync_fn or gather_uneven

    def update(self, logits: Tensor, labels: Tensor) -> None:
        metric: Any
        for metric in self.metrics:
            metric.update(logits, labels)

    def reset(self) -> None:
        super().reset()
        metric: Any
        for metric in self.metrics:
            metric.reset()

    def compute(self) -> dict[str, Tensor]:
        scores = {}
        metric: Any
        for name, metric in zip(self.names, self.metrics, strict=True):
            value = metric.compute()
            if not isinstance(value, Tensor) or value.numel() != 1:
                raise InputError(f"model.metrics.{name} must give one number. Set its average.")
            scores[name] = value.float()
        return scores


class ClassScores(Metric):
    """Top-1, top-5, the mean accuracy of the classes, and the calibration error.

    Args:
        others: Further metrics by name.
        temperature: That of the calibration error. Without it, one is fitted.
    """

    full_state_update = False

    def __init__(
        self, others: Mapping[str, Metric] | None = None, temperature: float | None = None
    ) -> None:
        super().__init__()
        self.top, self.confusions, self.worst = TopKAccuracy(), Confusions(), ConfidentMistakes()
        self.calibration, self.others = Calibration(temperature), NamedMetrics(others)

    def update(self, logits: Tensor, labels: Tensor, images: Tensor) -> None:
        """Add ``logits [B, classes]`` and ``labels [B]`` of ``images [B, C, H, W]``."""
        metric: Any
        for metric in (self.top, self.confusions, self.calibration, self.others):
            metric.update(logits, labels)
        self.worst.update(logits, labels, images)

    def reset(self) -> None:
        super().reset()
        metric: Any
        for metric in (self.top, self.confusions, self.worst, self.calibration, self.others):
            metric.reset()

    def compute(self) -> dict[str, Tensor]:
        self.worst.compute()
        scores = self.top.compute() | self.confusions.compute() | self.calibration.compute()
        return scores | self.others.compute()
