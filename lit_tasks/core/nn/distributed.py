"""What the ranks do together: gather a batch, and part at the end."""

import atexit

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


def leave_group_at_exit() -> None:
    """Lightning does so for NCCL alone; a gloo thread that outlives Python aborts the process."""
    atexit.unregister(_leave_group)
    atexit.register(_leave_group)


def _leave_group() -> None:
    if dist.is_available() and dist.is_initialized():
        dist.destroy_process_group()
