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


class WorstSamples(CollectingMetric):
    """Keeps some columns, such as pixels, of only the ``count`` samples with the highest errors.

    Attributes:
        found: After ``compute``, those columns, the worst first. Errors of 0 are left out.
        places: And where those samples stand among all, in rank order.
    """

    all_errors: list[Tensor]

    def __init__(self, count: int, *columns: str) -> None:
        super().__init__("errors", *columns)
        self.add_state("all_errors", default=[], dist_reduce_fx="cat")
        self.count = count
        self.found: list[Tensor] = []
        self.places = torch.zeros(0, dtype=torch.long)

    def update(self, errors: Tensor, *columns: Tensor) -> None:
        """Add ``errors [B]``, and a batch of each column."""
        self.all_errors.append(errors.detach().float())
        rows = self._highest(errors)
        self.keep(errors[rows], *(self.shrunk(column[rows]) for column in columns))
        for name, worst in zip(self._columns, self._worst(), strict=True):
            setattr(self, name, [worst])

    def shrunk(self, column: Tensor) -> Tensor:
        """What is kept of a column's rows."""
        return column

    def compute(self) -> None:
        # Returned, the columns of a single sample would be squeezed.
        errors, *columns = self._worst()
        places = self._highest(dim_zero_cat(self.all_errors))
        self.places, *self.found = (column[errors != 0].cpu() for column in (places, *columns))

    def _worst(self) -> list[Tensor]:
        columns = self.kept()
        rows = self._highest(columns[0])
        return [column[rows] for column in columns]

    def _highest(self, errors: Tensor) -> Tensor:
        # Stable, so that a tie falls the same way among all samples as among the kept ones.
        return errors.argsort(descending=True, stable=True)[: self.count]
