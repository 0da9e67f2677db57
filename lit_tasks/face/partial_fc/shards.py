"""A table whose rows are split over the ranks, and the exchanges that a softmax over it needs."""

from dataclasses import dataclass
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from lit_tasks.core.nn.distributed import gather_rows


@dataclass(frozen=True)
class Shard:
    """One rank's contiguous share of ``total`` rows. With one rank, nothing is exchanged."""

    total: int
    rank: int = 0
    world_size: int = 1

    def rows_of(self, rank: int) -> range:
        return range(*(self.total * r // self.world_size for r in (rank, rank + 1)))

    @property
    def rows(self) -> range:
        return self.rows_of(self.rank)

    def cut(self, table: Tensor) -> Tensor:
        """This rank's rows of a whole table. Any other tensor comes back as it is."""
        if self.world_size == 1 or table.ndim != 2 or len(table) != self.total:
            return table
        return table[self.rows.start : self.rows.stop].clone()

    def join(self, part: Tensor, device: torch.device, keep: bool = True) -> Tensor:
        """The whole table on the CPU, from each rank's part. Every rank must call this.

        Args:
            part: This rank's rows. Any other tensor comes back as it is.
            device: Where the process group exchanges tensors. It holds one part at a time.
            keep: Whether this rank needs the table. If not, it gets its part back.
        """
        if self.world_size == 1 or part.ndim != 2 or len(part) != len(self.rows):
            return part
        whole = part.new_empty(self.total if keep else 0, part.shape[1], device="cpu")
        for rank in range(self.world_size):
            rows = self.rows_of(rank)
            if rank == self.rank:
                sent = part.detach().to(device)
            else:
                sent = part.new_empty(len(rows), part.shape[1], device=device)
            dist.broadcast(sent, rank)
            if keep:
                whole[rows.start : rows.stop] = sent
        return whole if keep else part

    def gather(self, rows: Tensor) -> Tensor:
        """All ranks' rows in rank order, for a result that each rank then computes in full."""
        return rows if self.world_size == 1 else gather_rows(rows)

    def share(self, rows: Tensor) -> Tensor:
        """All ranks' rows in rank order, for a result of which each rank computes a part."""
        return rows if self.world_size == 1 else _SumGradients.apply(gather_rows(rows))

    def sum(self, value: Tensor) -> Tensor:
        """The sum over the ranks, in place and without a gradient."""
        if self.world_size > 1:
            dist.all_reduce(value)
        return value


class _SumGradients(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, rows: Tensor) -> Tensor:
        return rows.view_as(rows)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        # DDP will divide the net's gradients by the number of ranks.
        total = (gradient * dist.get_world_size()).contiguous()
        dist.all_reduce(total)
        return total
