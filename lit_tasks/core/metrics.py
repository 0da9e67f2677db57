"""The base of metrics that need every sample before they can score any."""

from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from torchmetrics import Metric
from torchmetrics.utilities import dim_zero_cat


def gather_uneven(rows: Tensor, group: Any = None) -> list[Tensor]:
    # torchmetrics' own gather needs the same rank and dtype everywhere, which an idle process
    # cannot know.
    gathered: list[Any] = [None] * dist.get_world_size(group)
    dist.all_gather_object(gathered, rows.cpu(), group)
    return [part.to(rows.device) for part in gathered if part.numel()]


class CollectingMetric(Metric):
    """Keeps named columns with a row per sample, and joins those of all ranks in rank order."""

    full_state_update = False
    higher_is_better = True

    def __init__(self, *columns: str) -> None:
        super().__init__(dist_sync_fn=gather_uneven)
        self._columns = columns
        for name in columns:
            self.add_state(name, default=[], dist_reduce_fx="cat")

    def keep(self, *rows: Tensor) -> None:
        """Add a batch to each column. Half-precision values are widened for scoring."""
        for name, values in zip(self._columns, rows, strict=True):
            kept = values.to(torch.float32) if values.is_floating_point() else values
            getattr(self, name).append(kept.detach())

    def kept(self) -> list[Tensor]:
        return [dim_zero_cat(getattr(self, name)) for name in self._columns]
