"""Reusing the memory of a large gradient from one step to the next."""

import weakref
from typing import Any

import numpy as np
import torch
from torch import Tensor


class Recycler:
    """Hands out a block again once no tensor uses it.

    Accelerators' allocators do this themselves. On a CPU, the system would clear fresh pages at
    each step, which takes a third of the head's time.
    """

    def __init__(self) -> None:
        self._spare: np.ndarray | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return Recycler, ()

    def empty_rows(self, table: Tensor, count: int) -> Tensor:
        """``count`` uninitialised rows like those of ``table``."""
        if not table.is_cpu:
            return table.new_empty(count, table.shape[1])
        shape = (count, table.shape[1] * table.element_size())
        block, self._spare = self._spare, None
        if block is None or block.shape != shape:
            block = np.empty(shape, np.uint8)
        # The tensor's storage keeps this view alive, and nothing else does.
        view = block[:]
        weakref.finalize(view, setattr, self, "_spare", block)
        return torch.from_numpy(view).view(table.dtype)
