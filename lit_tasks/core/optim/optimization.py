"""A module's optimiser and schedule, sized to the run that they are for."""

import math
from dataclasses import dataclass
from typing import Any

from lightning import Trainer
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LambdaLR

from lit_tasks.core.errors import InputError
from lit_tasks.core.optim.optimizers import OptimizerFactory
from lit_tasks.core.optim.schedules import Constant, Schedule, Timeline


@dataclass(frozen=True)
class Optimization:
    """The settings that every task's module takes. Their docstrings explain them."""

    optimizer: OptimizerFactory
    schedule: Schedule | None
    decay_norms_and_biases: bool
    reference_batch_size: int | None

    def batch_ratio(self, trainer: Trainer) -> float:
        """The samples in an optimiser step, over those in the recipe's."""
        if self.reference_batch_size is None:
            return 1.0
        per_rank = getattr(trainer.train_dataloader, "batch_size", None)
        if per_rank is None:
            raise InputError("reference_batch_size needs a DataLoader that has a batch_size.")
        samples = per_rank * trainer.world_size * trainer.accumulate_grad_batches
        return samples / self.reference_batch_size

    def lr_scheduler(self, optimizer: Optimizer, trainer: Trainer) -> Any:
        """Lightning's ``lr_scheduler`` config."""
        total = trainer.estimated_stepping_batches
        timeline = Timeline(
            total_steps=total if total >= 0 else math.inf,
            steps_per_epoch=steps_per_epoch(trainer),
            step_scale=1 / self.batch_ratio(trainer),
        )
        factor = (self.schedule or Constant()).over(timeline)
        return {"scheduler": LambdaLR(optimizer, factor), "interval": "step"}


def refresh_lr(scheduler: Any) -> None:
    """A resumed optimiser holds the old schedule's rate, and the run may be longer now."""
    if isinstance(scheduler, LambdaLR):
        groups = scheduler.optimizer.param_groups
        for group, factor in zip(groups, scheduler.lr_lambdas, strict=True):
            group["lr"] = group["initial_lr"] * factor(scheduler.last_epoch)


def steps_per_epoch(trainer: Trainer) -> float:
    """The optimiser steps in an epoch; infinite for a loader with no length."""
    steps = trainer.num_training_batches / trainer.accumulate_grad_batches
    return math.ceil(steps) if math.isfinite(steps) else math.inf
