"""The centres in checkpoints, which resume on any number of ranks.

A small table is joined into the file. A large one is saved by each rank, into a folder beside it.
"""

import copy
import json
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from lightning import Trainer
from lightning.pytorch.callbacks import StochasticWeightAveraging, WeightAveraging
from lightning.pytorch.strategies import DDPStrategy
from torch import Tensor, nn
from torch.optim import Optimizer

from lit_tasks.core.checkpoint.format import KEY
from lit_tasks.core.checkpoint.shards import SHARDS, SavedTable, stand_in
from lit_tasks.face.losses import MarginSoftmax
from lit_tasks.face.partial_fc.shards import Shard

CENTRES = "head.centres"
LARGE_NUMBERS = 2**26
"""A head with more, which is 256 MiB, is built, saved and loaded by shards."""
Change = Callable[[Any], Any]


def is_large(identities: int, width: int) -> bool:
    return identities * width > LARGE_NUMBERS


def can_shard(trainer: Trainer, net: nn.Module) -> bool:
    """DDP needs something left to wrap, and Lightning's averages are copies of the whole table."""
    plain_ddp = isinstance(trainer.strategy, DDPStrategy)
    callbacks = trainer.callbacks  # type: ignore[attr-defined]
    averaging = (isinstance(c, WeightAveraging | StochasticWeightAveraging) for c in callbacks)
    return plain_ddp and not any(averaging) and any(p.requires_grad for p in net.parameters())


def change_centres(state: Any, change: Change) -> Any:
    """A copy of nested dicts with the centres changed: the weights, and callbacks' averages."""
    if not isinstance(state, dict):
        return state
    changed = copy.copy(state)
    for key, value in state.items():
        changed[key] = change(value) if key == CENTRES else change_centres(value, change)
    return changed


def change_moments(
    saved: dict[str, Any], optimizer: Optimizer, centres: Tensor, change: Change
) -> dict[str, Any]:
    """A copy of an optimiser's state dict with what it keeps for the centres changed."""
    parameters = (p for group in optimizer.param_groups for p in group["params"])
    place = next((place for place, p in enumerate(parameters) if p is centres), None)
    if place not in saved.get("state", {}):
        return saved
    state = saved["state"][place]
    moments = {k: change(v) if isinstance(v, Tensor | SavedTable) else v for k, v in state.items()}
    return saved | {"state": saved["state"] | {place: moments}}


def own_rows(head: MarginSoftmax, saved: Tensor | SavedTable) -> Tensor:
    """This rank's part of a saved table, on the CPU. Any other tensor comes back as it is."""
    if isinstance(saved, Tensor):
        return head.shard.cut(saved)
    rows = head.shard.rows
    return saved.read(rows.start, head.centres.new_empty(len(rows), saved.size[1], device="cpu"))


def fits(head: MarginSoftmax, saved: SavedTable) -> bool:
    return saved.size == (head.shard.total, head.centres.shape[1])


def load_own_centres(checkpoint: dict[str, Any], head: MarginSoftmax, needed: bool) -> None:
    """Leave only this rank's centres in a checkpoint. Scoring does not need deferred ones."""
    weights = checkpoint["state_dict"]
    if needed and weights.get(CENTRES) is not None:
        head.materialize()
    if not len(head.centres):
        weights[CENTRES] = head.centres.data
        return
    if isinstance(saved := weights.get(CENTRES), SavedTable) and fits(head, saved):
        # In place, since a second copy would stay until the moments have been read too.
        weights[CENTRES] = saved.read(head.shard.rows.start, head.centres.data)
    checkpoint.update(change_centres(checkpoint, partial(own_rows, head)))


def load_own_moments(optimizer: Optimizer, head: MarginSoftmax) -> None:
    """Make an optimiser load only this rank's moments, before they reach the device."""

    def own_moments(optimizer: Optimizer, saved: dict[str, Any]) -> dict[str, Any]:
        # Those that were made in advance give up their room first.
        optimizer.state.pop(head.centres, None)
        return change_moments(saved, optimizer, head.centres, partial(own_rows, head))

    optimizer.register_load_state_dict_pre_hook(own_moments)


def save_centres(
    checkpoint: dict[str, Any], head: MarginSoftmax, trainer: Trainer, folder: Path | None
) -> None:
    """Save all ranks' centres and moments in a folder, or else join them in rank 0's checkpoint.

    All ranks must call this.
    """
    # Not the head's own: after fit it may be whole again, but the optimiser's moments are not.
    shard = Shard(head.shard.total, trainer.global_rank, trainer.world_size)
    rows = shard.rows
    parts: dict[str, Tensor] = {}

    def join(part: Tensor) -> Tensor:
        return shard.join(part, trainer.strategy.root_device, shard.rank == 0)

    def set_apart(part: Tensor) -> Any:
        if part.ndim != 2 or len(part) not in (len(rows), shard.total):
            return part
        key = f"table-{len(parts)}"
        parts[key] = part if len(part) == len(rows) else part[rows.start : rows.stop]
        return stand_in(key, (shard.total, part.shape[1]))

    _change_tables(checkpoint, head, trainer, set_apart if folder else join)
    if folder:
        from lit_tasks.core.checkpoint.table_io import write_rows

        write_rows(folder, parts, rows.start, shard.total)
        checkpoint[SHARDS] = folder.name
        # As one text, since a safe unpickler takes seconds for each million of them.
        checkpoint[KEY]["names"] = json.dumps(checkpoint[KEY]["names"])


def _change_tables(
    checkpoint: dict[str, Any], head: MarginSoftmax, trainer: Trainer, change: Change
) -> None:
    changed: dict[int, Any] = {}

    def change_once(part: Tensor) -> Any:
        # A weight average stands twice in a checkpoint, on one storage.
        if part.data_ptr() not in changed:
            changed[part.data_ptr()] = change(part)
        return changed[part.data_ptr()]

    whole = change_centres(checkpoint, change_once)
    for place, saved in enumerate(checkpoint.get("optimizer_states", ())):
        whole["optimizer_states"][place] = change_moments(
            saved, trainer.optimizers[place], head.centres, change_once
        )
    checkpoint.update(whole)
