"""The costly part of a margin softmax: each face against every other identity's centre.

Autograd would normalise the whole table and keep several copies of it and of the logits. Here the
centres pass through the cache a chunk at a time, and logits are scaled by inverse norms instead.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from lit_tasks.face.partial_fc.shards import Shard

# Finite, since backward multiplies logits by their probabilities.
EXCLUDED = -1e30
# A chunk's logits and gradients take several times its own room.
CHUNKS_IN_MEMORY = 256


def chunk_rows(table: Tensor) -> int:
    """Enough rows to fill a CPU's cache. On a GPU each chunk costs launches, so it takes few."""
    if not table.is_cuda:
        return 2048 if table.is_cpu else 32768
    memory = torch.cuda.get_device_properties(table.device).total_memory
    return max(2048, memory // CHUNKS_IN_MEMORY // (table.shape[1] * table.element_size()))


@cache
def fused(function: Callable, compiled: bool) -> Callable:
    """The function, or a compiled one that launches a few kernels for its many small steps."""
    return torch.compile(function, dynamic=False) if compiled else function


@dataclass(frozen=True)
class Settings:
    """How to score the negatives.

    Attributes:
        normalized: Whether centres count as unit vectors.
        limit: Logits above this count as 0 and get no gradient.
        dtype: The type of the matrix products.
        shard: The ranks that must agree on an overflow.
        compiled: Whether each chunk goes through compiled code.
    """

    normalized: bool
    limit: float | None
    dtype: torch.dtype
    shard: Shard
    compiled: bool = False


def _chunks(centres: Tensor, rows: Tensor | None) -> Iterator[Tensor]:
    if rows is None:
        yield from centres.split(chunk_rows(centres))
    else:
        yield from (centres.index_select(0, some) for some in rows.split(chunk_rows(centres)))


class ScoreNegatives(torch.autograd.Function):
    """Each query's log-sum-exp and greatest logit over the negatives, and its own centres.

    The arguments of ``apply`` are ``queries [B, D]``; ``centres [classes, K * D]``; the sorted
    ``rows`` to use, or None for all; each query's own ``places [B]`` among those, or -1; and
    ``Settings``. With ``rows``, the centres' gradient is sparse.
    """

    @staticmethod
    def forward(
        ctx: Any,
        queries: Tensor,
        centres: Tensor,
        rows: Tensor | None,
        places: Tensor,
        settings: Settings,
    ) -> tuple[Tensor, Tensor, Tensor]:
        score = fused(_score_chunk, settings.compiled)
        narrow, saved, sums, tops, start = queries.to(settings.dtype), [], [], [], 0
        for chunk in _chunks(centres, rows):
            chunk_sum, chunk_top, *kept = score(
                narrow, chunk, places - start, queries.dtype, settings
            )
            sums.append(chunk_sum)
            tops.append(chunk_top)
            saved += kept
            start += len(chunk)
        total, top = torch.stack(sums).logsumexp(0), torch.stack(tops).amax(0)
        ctx.settings = settings
        ctx.save_for_backward(narrow, centres, rows, places, total, *saved)
        ctx.mark_non_differentiable(top)
        # Looked up here, so that backward can add their gradient to the others' in place.
        own_rows = places.clamp(min=0) if rows is None else rows[places.clamp(min=0)]
        return total, top, centres[own_rows]

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, total_grad: Tensor, _: Tensor, own_grad: Tensor) -> tuple[Any, ...]:
        narrow, centres, rows, places, total, *saved = ctx.saved_tensors
        settings: Settings = ctx.settings
        queries_grad = torch.zeros_like(narrow, dtype=total.dtype)
        rows_grad = centres.new_empty(len(centres if rows is None else rows), centres.shape[1])
        outputs = rows_grad.split(chunk_rows(centres))
        # Reused on a CPU, where it stays in the cache. The compiler plans its own.
        shape = outputs[0].numel() // narrow.shape[1], narrow.shape[1]
        buffer = None if settings.compiled else narrow.new_empty(shape)
        gradients = fused(_chunk_gradients, settings.compiled)
        per_chunk = saved[0::3], saved[1::3], saved[2::3]
        for chunk, output, *kept in zip(_chunks(centres, rows), outputs, *per_chunk, strict=True):
            queries_grad += gradients(
                narrow, chunk, total, total_grad, *kept, settings, output, buffer
            )
        rows_grad.index_add_(0, places.clamp(min=0), own_grad)
        if settings.dtype == torch.float16 and settings.shard.world_size > 1:
            # NaN on every rank if one overflowed, so that their scalers all skip the step.
            rows_grad[0] += settings.shard.sum(rows_grad.sum() * 0)
        if rows is not None:
            rows_grad = torch.sparse_coo_tensor(
                rows[None], rows_grad, centres.shape, check_invariants=False, is_coalesced=True
            )
            _keep_coalesced(centres, len(rows))
        return queries_grad, rows_grad, None, None, None


def _score_chunk(
    narrow: Tensor, chunk: Tensor, places: Tensor, wide: torch.dtype, settings: Settings
) -> tuple[Any, ...]:
    """The log-sum-exp and top logit, then the logits, inverse norms and nearest sub-centres."""
    vectors = chunk.view(-1, narrow.shape[1])
    logits = (narrow @ vectors.to(narrow.dtype).T).to(wide)
    inverse = nearest = None
    if settings.normalized:
        inverse = vectors.norm(dim=1, dtype=wide).clamp_(min=1e-12).reciprocal_()
        logits.mul_(inverse)
    if len(vectors) > len(chunk):
        logits, nearest = logits.view(len(narrow), len(chunk), -1).max(2, keepdim=True)
        logits = logits.squeeze(2)
    own = places[:, None]
    column = own.clamp(0, len(chunk) - 1)
    logits.scatter_add_(1, column, (own == column).to(logits.dtype) * EXCLUDED)
    counted = logits if settings.limit is None else logits.masked_fill(logits > settings.limit, 0)
    return counted.logsumexp(1), logits.amax(1), logits, inverse, nearest


def _chunk_gradients(
    narrow: Tensor,
    chunk: Tensor,
    total: Tensor,
    total_grad: Tensor,
    logits: Tensor,
    inverse: Tensor | None,
    nearest: Tensor | None,
    settings: Settings,
    output: Tensor,
    buffer: Tensor | None,
) -> Tensor:
    """Write the chunk's gradient to ``output``, and return its share of the queries'."""
    vectors = chunk.view(-1, narrow.shape[1])
    grad_logits = (logits - total[:, None]).exp_().mul_(total_grad[:, None])
    if settings.limit is not None:
        grad_logits.masked_fill_(logits > settings.limit, 0)
    if nearest is not None:
        grad_logits, logits = (_to_sub_centres(x, nearest, vectors) for x in (grad_logits, logits))
    # A unit vector cannot grow along itself: that part of the gradient is taken off.
    along = vectors.new_zeros(1)
    if inverse is not None:
        along = (grad_logits * logits).sum(0).mul_(inverse.square())
        grad_logits.mul_(inverse)
    grad_logits = grad_logits.to(narrow.dtype)
    products = torch.mm(
        grad_logits.T, narrow, out=None if buffer is None else buffer[: len(vectors)]
    )
    torch.addcmul(products, vectors, along[:, None], value=-1, out=output.view_as(vectors))
    return grad_logits @ vectors.to(narrow.dtype)


def _keep_coalesced(centres: Tensor, count: int) -> None:
    """Autograd forgets that a gradient is sorted. Sorting again would copy it, and sync a GPU."""

    def mark(table: Any) -> None:
        handle.remove()
        # With more entries than that, it is a sum of several batches' gradients.
        if table.grad.is_sparse and table.grad._nnz() == count:
            table.grad._coalesced_(True)

    if centres.is_leaf and centres.requires_grad:
        handle = centres.register_post_accumulate_grad_hook(mark)


def _to_sub_centres(values: Tensor, nearest: Tensor, vectors: Tensor) -> Tensor:
    """``[B, classes]`` spread to ``[B, classes * K]``, with zeros but for the nearest."""
    spread = values.new_zeros(len(values), len(vectors))
    spread.view(*values.shape, -1).scatter_(2, nearest, values[..., None])
    return spread
