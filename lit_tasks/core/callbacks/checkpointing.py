"""When to write ``last.ckpt``, ``best.ckpt`` and snapshots."""

import filecmp
import logging
import math
import operator
import shutil
import time
import uuid
from pathlib import Path
from typing import Any, Literal

import torch
from lightning import LightningModule, Trainer
from lightning.pytorch.callbacks import Checkpoint, Timer
from lightning.pytorch.plugins import TorchCheckpointIO

from lit_tasks.core.callbacks.poll import Poll
from lit_tasks.core.callbacks.signals import StopRequest
from lit_tasks.core.checkpoint.atomic_io import AtomicCheckpointIO
from lit_tasks.core.checkpoint.shards import copy_shards, prune_shards, shard_folder
from lit_tasks.core.errors import InputError, RunError
from lit_tasks.core.io.files import atomic_write
from lit_tasks.core.io.paths import typed_path
from lit_tasks.core.module import TaskModule

log = logging.getLogger(__name__)

FOLDER, LAST, BEST = "checkpoints", "last.ckpt", "best.ckpt"


class Checkpoints(Checkpoint):
    """Keep the newest and the best state in ``default_root_dir/checkpoints``.

    ``last.ckpt`` is written at each validation, on a timer, and at the optimiser step after
    SIGTERM or Ctrl-C. The last step of a run is always validated.

    Args:
        every_n_minutes: The longest time between two writes of last.ckpt.
        every_n_steps: Also keep a snapshot every so many optimiser steps.
        every_n_epochs: Also keep a snapshot every so many epochs.
        monitor: The score that picks best.ckpt; by default the task's headline.
        mode: Whether its highest or its lowest value is best.
    """

    def __init__(
        self,
        every_n_minutes: float = 10.0,
        every_n_steps: int | None = None,
        every_n_epochs: int | None = None,
        monitor: str | None = None,
        mode: Literal["max", "min"] = "max",
    ) -> None:
        self.every_n_minutes = every_n_minutes
        self.every_n_steps = every_n_steps
        self.every_n_epochs = every_n_epochs
        self.monitor = monitor
        self.mode = mode
        self.best_score: float | None = None
        self._scores: dict[str, float] = {}
        self._ended = self._finished = False
        self._copies: list[str] = []
        self._overdue = False
        self._between_steps = True
        self._stop = StopRequest()
        self._poll: Poll | None = None
        # Lightning reads this for ckpt_path="best", and sets it after a spawned run.
        self.best_model_path = ""

    def setup(self, trainer: Trainer, module: LightningModule, stage: str) -> None:
        self._folder = typed_path(trainer.default_root_dir) / FOLDER
        self.best_model_path = str(self._folder / BEST)
        if type(trainer.strategy.checkpoint_io) is TorchCheckpointIO:
            trainer.strategy.checkpoint_io = AtomicCheckpointIO()

    def on_train_start(self, trainer: Trainer, module: LightningModule) -> None:
        resumed_alike = trainer.strategy.broadcast(trainer.global_step) == trainer.global_step
        if not trainer.strategy.reduce_boolean_decision(resumed_alike):
            raise RunError(f"The nodes see different files in {self._folder}. Share that folder.")
        from_scratch = not trainer.global_step and not trainer.fast_dev_run  # type: ignore[attr-defined]
        if from_scratch and trainer.strategy.broadcast((self._folder / LAST).exists()):
            raise InputError(
                f"A new run would overwrite {self._folder / LAST}. Pass that as ckpt_path to "
                "resume, or use another default_root_dir."
            )
        if not trainer.strategy.broadcast((self._folder / BEST).exists()):
            self.best_score = None
        # EarlyStopping reads these at the end of the epoch that a run resumes in.
        trainer.callback_metrics.update({k: torch.tensor(v) for k, v in self._scores.items()})
        self._step = trainer.global_step
        self._saved_at = time.monotonic()
        self._ended = self._finished = False
        self._stop.listen(trainer)

    def on_train_batch_start(self, trainer: Trainer, *_: Any) -> None:
        # Each rank has its own clock and signals, and all must save at one step.
        if trainer.world_size > 1:
            self._poll = Poll(self._wants_to_save(), trainer.strategy.root_device)

    def on_train_batch_end(self, trainer: Trainer, *_: Any) -> None:
        poll, self._poll = self._poll, None
        # Accumulated gradients are not saved, so only an optimiser step is a place to resume from.
        self._between_steps = trainer.global_step > self._step
        if not self._between_steps:
            return
        self._step = trainer.global_step
        self._copies += self._snapshots(trainer)
        if _is_last_step(trainer):
            trainer.should_stop = True
        if _is_ending(trainer) and trainer.enable_validation:
            # Lightning validates when it is told to stop, but only in an epoch whose turn it is.
            trainer.check_val_every_n_epoch = None
            return
        wanted = poll.result() if poll else self._wants_to_save()
        if wanted or self._copies or self._overdue or _is_ending(trainer):
            self._save(trainer)

    def _wants_to_save(self) -> bool:
        late = time.monotonic() - self._saved_at >= 60 * self.every_n_minutes
        return late or self._stop.received > 0

    def on_validation_end(self, trainer: Trainer, module: LightningModule) -> None:
        if trainer.state.fn != "fit" or trainer.sanity_checking:
            return
        metrics = trainer.callback_metrics
        self._scores = {k: float(v) for k, v in metrics.items() if k.startswith("val/")}
        monitor = self.monitor or f"val/{getattr(module, 'headline', '')}"
        score = trainer.strategy.broadcast(float(metrics[monitor]) if monitor in metrics else None)
        if score is None and self.monitor:
            log.warning(f"{monitor} was not logged, so {BEST} is not written. See metrics.json.")
        better = operator.gt if self.mode == "max" else operator.lt
        unbeaten = self.best_score is None or math.isnan(self.best_score)
        # Choosing by the test set would flatter its score, so there the newest counts as best.
        unbeaten |= getattr(trainer.datamodule, "validates_on_test", False)  # type: ignore[attr-defined]
        improved = score is not None and not math.isnan(score)
        improved = improved and (unbeaten or better(score, self.best_score))  # type: ignore[arg-type]
        if improved:
            self.best_score = score
        if self._between_steps:
            self._copies += [BEST] if improved else []
            self._save(trainer)
        else:
            self._overdue = True
            if improved:
                _write(trainer, self._folder / BEST)

    def on_train_epoch_end(self, trainer: Trainer, module: LightningModule) -> None:
        # After EarlyStopping, or when the validation that was to save had no data.
        if _is_ending(trainer) and not self._ended:
            self._save(trainer)

    def on_train_end(self, trainer: Trainer, module: LightningModule) -> None:
        self._stop.release()
        if self._finished:
            log.info("Finished.")
        else:
            self._say_stopped(trainer, " by trainer.max_time")

    def on_exception(self, trainer: Trainer, *_: Any) -> None:
        self._stop.release()

    def _snapshots(self, trainer: Trainer) -> list[str]:
        names = []
        epoch = trainer.current_epoch + 1
        if self.every_n_steps and self._step % self.every_n_steps == 0:
            names.append(f"step-{self._step:07d}.ckpt")
        if self.every_n_epochs and trainer.is_last_batch and epoch % self.every_n_epochs == 0:
            names.append(f"epoch-{epoch:04d}.ckpt")
        return names

    def _save(self, trainer: Trainer) -> None:
        self._ended = _is_ending(trainer)
        self._finished = _is_last_step(trainer) or (self._ended and not _is_out_of_time(trainer))
        if not trainer.fast_dev_run:  # type: ignore[attr-defined]
            shards = _write(trainer, self._folder / LAST)
            if trainer.is_global_zero:
                copy_last(self._folder, self._copies, shards)
        self._copies, self._overdue, self._saved_at = [], False, time.monotonic()
        asked_to_stop = trainer.strategy.reduce_boolean_decision(self._stop.received > 0, all=False)
        if asked_to_stop and not self._ended:
            self._say_stopped(trainer)
            self._stop.exit(trainer)

    def _say_stopped(self, trainer: Trainer, cause: str = "") -> None:
        log.warning(
            f"Stopped at step {trainer.global_step}{cause}, saved in {self._folder / LAST}. "
            "Run the same command again to resume."
        )

    def on_load_checkpoint(
        self, trainer: Trainer, module: LightningModule, checkpoint: dict[str, Any]
    ) -> None:
        # max_time is each launch's allowance, or a run that used it up could never go on.
        checkpoint.get("callbacks", {}).pop(Timer.__name__, None)

    def state_dict(self) -> dict[str, Any]:
        return {
            "best_score": self.best_score,
            "scores": self._scores,
            "finished": self._finished,
            "copies": self._copies,
        }

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.best_score, self._scores = state_dict["best_score"], state_dict["scores"]


def _is_last_step(trainer: Trainer) -> bool:
    last_epoch = trainer.is_last_batch and trainer.current_epoch + 1 == trainer.max_epochs
    return last_epoch or trainer.global_step == trainer.max_steps


def _is_out_of_time(trainer: Trainer) -> bool:
    timers = (c for c in trainer.callbacks if isinstance(c, Timer))  # type: ignore[attr-defined]
    return any((left := timer.time_remaining()) is not None and left <= 0 for timer in timers)


def _is_ending(trainer: Trainer) -> bool:
    epochs = trainer.current_epoch + trainer.is_last_batch
    long_enough = epochs >= (trainer.min_epochs or 0)
    return trainer.should_stop and long_enough and trainer.global_step >= (trainer.min_steps or 0)


def _write(trainer: Trainer, path: Path) -> str | None:
    """Save a checkpoint, and return the name of its folder of shards, if it has one."""
    name = trainer.strategy.broadcast(f"step-{trainer.global_step}-{uuid.uuid4().hex[:8]}")
    module, folder = trainer.lightning_module, shard_folder(path, name)
    if not isinstance(module, TaskModule):
        trainer.save_checkpoint(path, weights_only=False)
        return None
    module.shard_folder = folder
    try:
        trainer.save_checkpoint(path, weights_only=False)
    finally:
        module.shard_folder = None
    if trainer.is_global_zero:
        prune_shards(path, name)
    return name if folder.exists() else None


def copy_last(folder: Path, names: list[str], shards: str | None) -> None:
    """Copy ``last.ckpt`` and its shards to the names that it lists. Safe to repeat after a kill."""
    prune_shards(folder / LAST, shards)
    for name in names:
        # The list is read back from a file, so it must not lead out of the folder.
        copy = folder / Path(name).name
        if not (copy.exists() and filecmp.cmp(folder / LAST, copy, shallow=False)):
            if shards:
                copy_shards(folder / LAST, copy, shards)
            with (folder / LAST).open("rb") as source, atomic_write(copy) as target:
                shutil.copyfileobj(source, target)
        prune_shards(copy, shards)
