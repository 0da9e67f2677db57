"""Checkpoints hold the whole table of centres, so that they resume on any number of ranks."""

import copy
from collections.abc import Callable
from typing import Any

import torch
from lightning import Trainer
from lightning.pytorch.callbacks import StochasticWeightAveraging, WeightAveraging
from lightning.pytorch.strategies import DDPStrategy
from torch import Tensor, nn
from torch.optim import Optimizer

from lit_tasks.face.losses import MarginSoftmax
from lit_tasks.face.partial_fc.shards import Shard

CENTRES = "head.centres"
Change = Callable[[Tensor], Tensor]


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
    moments = {k: change(v) if torch.is_tensor(v) else v for k, v in saved["state"][place].items()}
    return saved | {"state": saved["state"] | {place: moments}}


def load_own_moments(optimizer: Optimizer, head: MarginSoftmax) -> None:
    """Make an optimiser load only this rank's moments, before they reach the device."""
    optimizer.register_load_state_dict_pre_hook(
        lambda _, saved: change_moments(saved, optimizer, head.centres, head.shard.cut)
    )


def join_shards(checkpoint: dict[str, Any], head: MarginSoftmax, trainer: Trainer) -> None:
    """Put every rank's centres and moments into rank 0's checkpoint. All ranks must call this."""
    # Not the head's own: after fit it is whole again, but the optimiser's moments are not.
    shard = Shard(head.shard.total, trainer.global_rank, trainer.world_size)
    joined: dict[int, Tensor] = {}

    def join(part: Tensor) -> Tensor:
        # A weight average stands twice in a checkpoint, on one storage.
        if part.data_ptr() not in joined:
            joined[part.data_ptr()] = shard.join(
                part, trainer.strategy.root_device, shard.rank == 0
            )
        return joined[part.data_ptr()]

    whole = change_centres(checkpoint, join)
    for place, saved in enumerate(checkpoint.get("optimizer_states", ())):
        whole["optimizer_states"][place] = change_moments(
            saved, trainer.optimizers[place], head.centres, join
        )
    checkpoint.update(whole)
