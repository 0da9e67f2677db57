"""Distances between embeddings ``[N, parts, D]``, a few rows at a time."""

from collections.abc import Iterator
from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor

Distance = Literal["euclidean", "cosine"]
MAX_DISTANCES_AT_ONCE = 2**22


def distance_rows(first: Tensor, second: Tensor, kind: Distance) -> Iterator[Tensor]:
    """Chunks ``[rows, M]`` of the mean over parts of the Euclidean or the cosine distance."""
    if kind == "cosine":
        second = F.normalize(second, dim=2).flatten(1)
    else:
        squares = second.square().sum(2).T.contiguous()
    for some in first.split(max(1, MAX_DISTANCES_AT_ONCE // len(second))):
        parts = some.shape[1]
        with torch.autocast(first.device.type, enabled=False):
            if kind == "cosine":
                total = parts - F.normalize(some, dim=2).flatten(1) @ second.T
            else:
                total, part = some.new_zeros(2, len(some), len(second))
                for n, own in enumerate(some.unbind(1)):
                    torch.add(own.square().sum(1, keepdim=True), squares[n], out=part)
                    total += part.addmm_(own, second[:, n].T, alpha=-2).clamp_(min=0).sqrt_()
        yield total.div_(parts)


def similarities(first: Tensor, second: Tensor, kind: Distance) -> Tensor:
    """``[N, M]`` distances, negated so that the nearest is the highest."""
    return torch.cat(list(distance_rows(first, second, kind))).neg_()
