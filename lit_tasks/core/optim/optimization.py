"""A module's optimiser and schedule, sized to the run that they are for."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, cast

from lightning import Trainer
from torch.optim import Optimizer
from torch.optim.lr_scheduler import CyclicLR, LambdaLR, LRScheduler, OneCycleLR, ReduceLROnPlateau

from lit_tasks.core.errors import InputError, some_of
from lit_tasks.core.optim.optimizers import OptimizerFactory
from lit_tasks.core.optim.schedules import Constant, Schedule, Timeline

AnySchedule = Schedule | Callable[[Optimizer], LRScheduler]
"""One of ours, or what makes one of torch's schedulers from the optimiser."""
# The others count epochs in torch's own examples.
PER_STEP_SCHEDULERS = (CyclicLR, OneCycleLR)


@dataclass(frozen=True)
class Optimization:
    """The settings that every task's module takes. Their docstrings explain them."""

    optimizer: OptimizerFactory
    schedule: AnySchedule | None
    lr_scheduler_config: dict[str, Any] | None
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
        total, schedule = trainer.estimated_stepping_batches, self.schedule or Constant()
        if isinstance(schedule, Schedule):
            length = total if total >= 0 else math.inf
            timeline = Timeline(length, steps_per_epoch(trainer), 1 / self.batch_ratio(trainer))
            return {"scheduler": LambdaLR(optimizer, schedule.over(timeline)), "interval": "step"}
        if isinstance(schedule, partial) and OneCycleLR in (schedule.func, *schedule.args):
            given = schedule.keywords.get("total_steps") or schedule.keywords.get("epochs")
            schedule = schedule if given else partial(schedule, total_steps=total)
            if isinstance(peak := schedule.keywords.get("max_lr"), int | float):
                # One number would undo the layers' own rates, and the scaling to the batch.
                lr = cast(Any, trainer.lightning_module).lr
                peaks = [peak * (group["lr"] / lr) for group in optimizer.param_groups]
                schedule = partial(schedule, max_lr=peaks)
        scheduler = schedule(optimizer)
        interval = "step" if isinstance(scheduler, PER_STEP_SCHEDULERS) else "epoch"
        config = {"scheduler": scheduler, "interval": interval} | (self.lr_scheduler_config or {})
        if isinstance(scheduler, ReduceLROnPlateau):
            headline = getattr(trainer.lightning_module, "headline", "")
            usual = "val/loss" if scheduler.mode == "min" else f"val/{headline}"
            config.setdefault("monitor", getattr(scheduler, "monitor", usual))
            config["reduce_on_plateau"] = not str(config["monitor"]).startswith("val/")
        return config


def refresh_lr(scheduler: Any) -> None:
    """A resumed optimiser holds the old schedule's rate, and the run may be longer now."""
    if isinstance(scheduler, LambdaLR):
        groups = scheduler.optimizer.param_groups
        for group, factor in zip(groups, scheduler.lr_lambdas, strict=True):
            group["lr"] = group["initial_lr"] * factor(scheduler.last_epoch)


def step_on_plateau(trainer: Trainer, scores: Mapping[str, Any]) -> None:
    """Once for each validation. Lightning would step each epoch, on a stale or missing score."""
    for config in trainer.lr_scheduler_configs:
        if isinstance(config.scheduler, ReduceLROnPlateau) and not config.reduce_on_plateau:
            if config.monitor not in scores:
                raise InputError(
                    f"The schedule follows {config.monitor}, but validation gives "
                    f"{some_of(scores)}. Set the monitor of model.lr_scheduler_config."
                )
            config.scheduler.step(float(scores[str(config.monitor)]))


def is_scheduled_validation(trainer: Trainer, every_n_epochs: int | None) -> bool:
    """Lightning also validates when it is told to stop, which an unbroken run would not."""
    if not trainer.should_stop:
        return True
    loop = trainer.fit_loop.epoch_loop
    batches = 1 + (loop.total_batch_idx if every_n_epochs is None else loop.batch_idx)
    in_turn = (trainer.current_epoch + 1) % (every_n_epochs or 1) == 0
    return in_turn and batches % (trainer.val_check_batch or math.inf) == 0


def steps_per_epoch(trainer: Trainer) -> float:
    """The optimiser steps in an epoch; infinite for a loader with no length."""
    steps = trainer.num_training_batches / trainer.accumulate_grad_batches
    return math.ceil(steps) if math.isfinite(steps) else math.inf
