"""What the ranks do together: gather a batch, and part at the end."""

import atexit
import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

import torch
import torch.distributed as dist
from torch import Tensor

LEADER = "LIT_TASKS_LEADER_PID"


def gather_rows(rows: Tensor) -> Tensor:
    """Every rank's rows in rank order. Only this rank's carry a gradient.

    Lightning's ``all_gather(sync_grads=True)`` gives wrong gradients over gloo.
    """
    parts = list(rows.new_empty(dist.get_world_size(), *rows.shape))
    dist.all_gather(parts, rows.detach().contiguous())
    parts[dist.get_rank()] = rows
    return torch.cat(parts)


@contextmanager
def ranks_end_with_leader() -> Iterator[None]:
    """Lightning starts further ranks from the first. If that is killed, they would wait for it."""
    if LEADER in os.environ:
        if os.name == "posix" and int(os.environ.get("LOCAL_RANK", 0)):
            threading.Thread(target=_follow, args=[int(os.environ[LEADER])], daemon=True).start()
        yield
        return
    os.environ[LEADER] = str(os.getpid())
    try:
        yield
    finally:
        del os.environ[LEADER]


def _follow(leader: int) -> None:
    while os.getppid() == leader:
        time.sleep(1)
    # After a run that ended well, a rank leaves by itself in this time.
    time.sleep(5)
    os._exit(1)


def leave_group_at_exit() -> None:
    """Lightning does so for NCCL alone; a gloo thread that outlives Python aborts the process."""
    atexit.unregister(_leave_group)
    atexit.register(_leave_group)


def _leave_group() -> None:
    if dist.is_available() and dist.is_initialized():
        dist.destroy_process_group()
