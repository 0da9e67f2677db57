"""Classification scores."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torchmetrics import Metric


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
