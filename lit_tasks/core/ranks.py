"""Batches that span the ranks."""

import torch
import torch.distributed as dist
from torch import Tensor


def gather_rows(rows: Tensor) -> Tensor:
    """Every rank's rows in rank order. Only this rank's carry a gradient.

    Lightning's ``all_gather(sync_grads=True)`` gives wrong gradients over gloo.
    """
    parts = list(rows.new_empty(dist.get_world_size(), *rows.shape))
    dist.all_gather(parts, rows.detach().contiguous())
    parts[dist.get_rank()] = rows
    return torch.cat(parts)
