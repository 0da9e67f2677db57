"""Margin softmax, with the sampling and sharding of Partial FC (An et al., 2022)."""

from collections.abc import Iterable

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import Tensor, nn

from lit_tasks.core.errors import InputError, check_fractions
from lit_tasks.face.margins import Margin
from lit_tasks.face.partial_fc.negatives import ScoreNegatives, Settings, fused
from lit_tasks.face.partial_fc.optimizers import gradient_values
from lit_tasks.face.partial_fc.shards import Shard

DRAWN_ROWS = 4096


class MarginSoftmax(nn.Module):
    """Cross-entropy over cosines to learned centres, for ten identities or ten million.

    Args:
        embedding_size: D.
        num_classes: The number of identities.
        margin: The scale and margins; ArcFace's by default.
        sample_rate: The share of the centres that a training step uses: the batch's own, and
            random others. Below 1 their gradient is sparse, and the optimiser needs ``row_wise``.
        sub_centres: K, the centres of each identity. The nearest one counts.
        interclass_filter: Cosines to other identities above this count as 0, since the two are
            probably one person.
        deferred: Whether to hold no centres until they are used, loaded or split, so that a rank
            never makes more than its own.

    Attributes:
        centres: ``[num_classes, K * D]``, or this rank's rows of that after ``split``.
        compiled: Set it to have the loss and its gradient compiled, which saves a GPU launches.
    """

    def __init__(
        self,
        embedding_size: int,
        num_classes: int,
        margin: Margin | None = None,
        sample_rate: float = 1.0,
        sub_centres: int = 1,
        interclass_filter: float | None = None,
        deferred: bool = False,
    ) -> None:
        super().__init__()
        check_fractions(sample_rate=sample_rate)
        if interclass_filter is not None:
            check_fractions(interclass_filter=interclass_filter)
        if sub_centres < 1:
            raise InputError(f"sub_centres is {sub_centres}. Give 1 or more.")
        centres = torch.randn(0 if deferred else num_classes, sub_centres * embedding_size)
        self.centres = nn.Parameter(centres.mul_(0.01))
        self.deferred = deferred
        self._seed = int(torch.randint(2**30, ())) if deferred else 0
        self.register_load_state_dict_pre_hook(_make_room)
        self.margin = margin or Margin()
        self.embedding_size = embedding_size
        self.sample_rate = sample_rate
        self.interclass_filter = interclass_filter
        self.shard = Shard(num_classes)
        self.compiled = False

    def forward(self, embeddings: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        """The mean loss, and the accuracy without margin, of ``[B, D]`` and ``[B]``.

        After ``split``, both are over the batches of all ranks, which must be of one size.
        """
        self._check(embeddings, labels)
        self.materialize()
        device, wide = embeddings.device.type, torch.promote_types(embeddings.dtype, torch.float32)
        dtype = torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else wide
        with torch.autocast(device, enabled=False):
            embeddings = self.shard.share(embeddings.to(wide))
            scores = self._score_own_rows(embeddings, self.shard.gather(labels.long()), dtype)
            scores = self.shard.gather(scores[None])
            return fused(_loss_and_accuracy, self.compiled)(scores, embeddings, self.margin)

    def _score_own_rows(self, embeddings: Tensor, labels: Tensor, dtype: torch.dtype) -> Tensor:
        """``[3, B]``: the negatives' log-sum-exp and top logit; the target, or 0 if not here."""
        margin, own = self.margin, self.shard.rows
        here = (labels >= own.start) & (labels < own.stop)
        places = torch.where(here, labels - own.start, -1)
        rows = self._sample(places)
        if rows is not None:
            places = torch.where(here, torch.searchsorted(rows, places), -1)
        queries = F.normalize(embeddings) if margin.normalized else embeddings
        limit = self.interclass_filter and self.interclass_filter * margin.scale
        # Where the batch's own rows may outnumber the sample, its size changes at every step.
        steady = rows is None or len(rows) > len(places)
        settings = Settings(margin.normalized, limit, dtype, self.shard, self.compiled and steady)
        total, top, centres = ScoreNegatives.apply(
            queries * margin.scale, self.centres, rows, places, settings
        )
        targets = fused(_targets, self.compiled)(queries, centres, here, margin.normalized)
        return torch.stack([total, top, targets])

    def _sample(self, places: Tensor) -> Tensor | None:
        """Sorted rows that include ``places``, or None for all."""
        if self.sample_rate == 1 or not self.training:
            return None
        size = len(self.centres)
        # The spare last place takes the labels that belong to other ranks.
        priority = torch.rand(size + 1, device=places.device).index_fill_(0, places % (size + 1), 2)
        count = max(1, int(self.sample_rate * size))
        if count < len(places):
            # Only then can the batch's own be too many, and an accelerator has to be waited for.
            count = max(count, int((priority[:size] == 2).sum()))
        return priority[:size].topk(count, sorted=False).indices.sort().values

    def _check(self, embeddings: Tensor, labels: Tensor) -> None:
        if embeddings.shape[1:] != (self.embedding_size,):
            raise InputError(
                f"The net gives embeddings of shape {tuple(embeddings.shape[1:])}, but "
                f"embedding_size is {self.embedding_size}. Set embedding_size to match."
            )
        valid = ((labels >= 0) & (labels < self.shard.total)).all()
        message = f"Labels must be in 0..{self.shard.total - 1}. Renumber, or raise num_classes."
        if not labels.is_cpu:
            torch._assert_async(valid, message)
        elif not valid:
            raise InputError(message)

    def materialize(self) -> None:
        """Draw this rank's deferred centres. A row is the same on any number of ranks."""
        if len(self.centres):
            return
        own, width = self.shard.rows, self.centres.shape[1]
        centres = self.centres.new_empty(len(own), width)
        for block in range(own.start // DRAWN_ROWS, (own.stop - 1) // DRAWN_ROWS + 1):
            generator = torch.Generator().manual_seed(self._seed + block)
            drawn = torch.randn(DRAWN_ROWS, width, generator=generator).mul_(0.01)
            start = block * DRAWN_ROWS - own.start
            centres[max(0, start) : start + DRAWN_ROWS] = drawn[max(0, -start) : len(own) - start]
        self.centres.data = centres

    def split(self, owner: nn.Module) -> None:
        """Keep only this rank's centres. Call it before DDP wraps ``owner``, the head's module."""
        if self.shard.total < dist.get_world_size():
            # Too few to split or to sample: DDP keeps the copies equal.
            self.sample_rate = 1.0
            return
        self.shard = Shard(self.shard.total, dist.get_rank(), dist.get_world_size())
        self.centres.grad, self.centres.data = None, self.shard.cut(self.centres.data)
        self.materialize()
        name = next(name for name, p in owner.named_parameters() if p is self.centres)
        ignored = {name, *getattr(owner, "_ddp_params_and_buffers_to_ignore", ())}
        nn.parallel.DistributedDataParallel._set_params_and_buffers_to_ignore_for_model(
            owner, sorted(ignored)
        )

    def join(self, device: torch.device) -> None:
        """Give each rank all the centres again, on the CPU. They are exchanged on ``device``."""
        if self.shard.world_size > 1:
            self.centres.grad, self.centres.data = None, self.shard.join(self.centres.data, device)
            self.shard = Shard(self.shard.total)

    def clip_grad_norm_(self, parameters: Iterable[Tensor], max_norm: float) -> Tensor:
        """As torch's, where ``parameters`` may include centres that are split or sampled."""
        learning = [p for p in parameters if p.grad is not None]
        own = [gradient_values(p) for p in learning if p is self.centres]
        others = [gradient_values(p) for p in learning if p is not self.centres]
        norm = nn.utils.get_total_norm(others)
        if own:
            norm = (norm.square() + self.shard.sum(own[0].norm().square())).sqrt()
        if learning:
            torch._foreach_mul_(own + others, (max_norm / (norm + 1e-6)).clamp(max=1))
        return norm


def _targets(queries: Tensor, centres: Tensor, here: Tensor, normalized: bool) -> Tensor:
    """Taken apart from the matrix product, which autocast rounds too coarsely for acos."""
    centres = centres.view(len(queries), -1, queries.shape[1]).to(queries.dtype)
    centres = F.normalize(centres, dim=2) if normalized else centres
    return (centres * queries[:, None]).sum(2).amax(1) * here


def _loss_and_accuracy(scores: Tensor, embeddings: Tensor, margin: Margin) -> tuple[Tensor, Tensor]:
    totals, tops, targets = scores.unbind(1)
    targets = targets.sum(0)
    with_margin = margin.scale * margin(targets, embeddings.detach().norm(dim=1))
    loss = F.softplus(totals.logsumexp(0) - with_margin).mean()
    return loss, (margin.scale * targets > tops.amax(0)).float().mean()


def _make_room(head: MarginSoftmax, weights: dict[str, Tensor], prefix: str, *_: object) -> None:
    if len(weights.get(f"{prefix}centres", ())):
        head.materialize()
