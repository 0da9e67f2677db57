"""The LightningModule that every task extends."""

import math
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import torch
from lightning import Trainer
from lightning.pytorch.utilities.types import OptimizerLRSchedulerConfig
from torch import Tensor, nn
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LambdaLR
from torchmetrics import Metric

from lit_tasks.core.datamodule import TaskDataModule
from lit_tasks.core.described import DescribedModule
from lit_tasks.core.errors import InputError
from lit_tasks.core.layers import in_fastest_layout
from lit_tasks.core.loaders import Batches
from lit_tasks.core.normalize import Normalize
from lit_tasks.core.optimizers import OptimizerFactory, describe_optimizer, fuse, parameter_groups
from lit_tasks.core.schedules import Constant, Schedule, Timeline
from lit_tasks.core.step_log import StepLog

COUNT_ARGUMENTS = {"num_classes", "num_keypoints"}
"""The arguments that the command fills in from the data."""
SMALLEST_COUNT = 2
"""Stands in for them where the head, which may take gigabytes, is not used."""


class Losses(NamedTuple):
    """The weighted terms that sum to a step's loss, and its training accuracy."""

    terms: dict[str, Tensor]
    accuracy: Tensor


class TaskModule(DescribedModule):
    """Optimisation, logging and scoring round one net.

    A task supplies ``losses``, ``make_metric``, ``score`` and ``label_layer``.
    """

    headline: ClassVar[str]
    """The score that picks ``best.ckpt``, without its ``val/``."""
    scores_unseen_labels: ClassVar[bool] = False
    """Whether scoring compares embeddings, and so works on data with other labels."""

    def __init__(
        self,
        net: nn.Module,
        normalize: Normalize | None,
        lr: float,
        optimizer: OptimizerFactory,
        schedule: Schedule | None,
        decay_norms_and_biases: bool,
        reference_batch_size: int | None,
        compile: bool,
    ) -> None:
        super().__init__(normalize)
        self.net = in_fastest_layout(net)
        self.lr = lr
        self.optimizer_factory = optimizer
        self.schedule = schedule or Constant()
        self.decay_norms_and_biases = decay_norms_and_biases
        self.reference_batch_size = reference_batch_size
        self.compile_net = compile
        if "optimizer" in self.init_args:
            self.config["init_args"]["optimizer"] = describe_optimizer(optimizer)
        self.metric: Metric | None = None
        self._step_log = StepLog()

    def losses(self, batch: Any) -> Losses:
        raise NotImplementedError

    def make_metric(self, dataset: Any) -> Metric:
        """A metric for one pass over ``dataset``, whose ``compute`` gives scores by name."""
        raise NotImplementedError

    def score(self, batch: Any, metric: Any) -> None:
        """Add a batch to the metric."""
        raise NotImplementedError

    def write_reports(self, folder: Path, split: str) -> None:
        """Save pictures and results of the scoring pass that has just ended, in a run's folder."""

    def make_optimizer(self, groups: list[dict[str, Any]], lr: float) -> Optimizer:
        return self.optimizer_factory(groups, lr)

    @property
    def label_layer(self) -> nn.Module:
        """The layer whose weights belong to particular classes or keypoints."""
        raise NotImplementedError

    @property
    def new_layers(self) -> nn.Module:
        """What goes on learning while the backbone is frozen."""
        return self.label_layer

    def net_input(self, pixels: Tensor) -> Tensor:
        return self.normalize(pixels)

    def forward(self, pixels: Tensor) -> Tensor:
        return self.net(self.net_input(pixels))

    def setup(self, stage: str) -> None:
        data = self.trainer.datamodule  # type: ignore[attr-defined]
        if isinstance(data, TaskDataModule):
            self.preprocessing = data.preprocessing
            if stage == "fit" or (self.names is None and not self.scores_unseen_labels):
                self.names = data.names
        if self.compile_net:
            # In place, since wrapping would rename the weights.
            self.net.compile()

    def configure_optimizers(self) -> OptimizerLRSchedulerConfig:
        trainer = self.trainer
        trainer.fit_loop.setup_data()
        batch_ratio = self._batch_ratio()
        groups = parameter_groups(self, self.decay_norms_and_biases)
        optimizer = self.make_optimizer(groups, self.lr * batch_ratio)
        fuse(optimizer, self.device, clipped=bool(trainer.gradient_clip_val))
        total = trainer.estimated_stepping_batches
        timeline = Timeline(
            total_steps=total if total >= 0 else math.inf,
            steps_per_epoch=steps_per_epoch(trainer),
            step_scale=1 / batch_ratio,
        )
        scheduler = LambdaLR(optimizer, self.schedule.over(timeline))
        return {
            "optimizer": optimizer,
            "lr_scheduler": {"scheduler": scheduler, "interval": "step"},
        }

    def _batch_ratio(self) -> float:
        """The samples in an optimiser step, over those in the recipe's."""
        if self.reference_batch_size is None:
            return 1.0
        trainer = self.trainer
        per_rank = getattr(trainer.train_dataloader, "batch_size", None)
        if per_rank is None:
            raise InputError("reference_batch_size needs a DataLoader that has a batch_size.")
        samples = per_rank * trainer.world_size * trainer.accumulate_grad_batches
        return samples / self.reference_batch_size

    def on_train_start(self) -> None:
        self._step_log = StepLog()
        # A resumed optimiser holds the old schedule's rate, and the run may be longer now.
        scheduler = self.lr_schedulers()
        if isinstance(scheduler, LambdaLR):
            groups = scheduler.optimizer.param_groups
            for group, factor in zip(groups, scheduler.lr_lambdas, strict=True):
                group["lr"] = group["initial_lr"] * factor(scheduler.last_epoch)

    def training_step(self, batch: Any, batch_idx: int) -> Tensor:
        if batch_idx == 0 and not isinstance(self.trainer.datamodule, TaskDataModule):  # type: ignore[attr-defined]
            self.preprocessing = self.preprocessing | self.preprocessing_of(batch[0])
        try:
            terms, accuracy = self.losses(batch)
        except ValueError as error:
            if "more than 1 value per channel" not in str(error):
                raise
            raise InputError(
                "A batch norm cannot train on one sample. Give each process two or more: raise "
                "batch_size, or set drop_last=True in your DataLoader."
            ) from error
        loss = torch.stack(list(terms.values())).sum()
        values = {"loss": loss, **terms, "accuracy": accuracy}
        self._step_log.record(self.trainer, values, len(batch[0]))
        return loss

    def on_validation_start(self) -> None:
        self._start_scoring(self.trainer.val_dataloaders)

    def on_test_start(self) -> None:
        self._start_scoring(self.trainer.test_dataloaders)

    def validation_step(self, batch: Any, batch_idx: int) -> None:
        # Our DataModules give None to a rank that has no sample.
        if batch is not None:
            self.score(batch, self.metric)

    def test_step(self, batch: Any, batch_idx: int) -> None:
        self.validation_step(batch, batch_idx)

    def predict_step(self, batch: Any, batch_idx: int) -> Tensor:
        return self(batch if isinstance(batch, Tensor) else batch[0])

    def on_validation_epoch_end(self) -> None:
        self._log_scores("val")

    def on_test_epoch_end(self) -> None:
        self._log_scores("test")

    def _start_scoring(self, loaders: Any) -> None:
        self._step_log.pause()
        loader = loaders[0] if isinstance(loaders, list | tuple) else loaders
        dataset = getattr(loader, "dataset", None)
        samples = dataset.samples if isinstance(dataset, Batches) else dataset
        self.metric = self.make_metric(samples).to(self.device)

    def _log_scores(self, split: str) -> None:
        if self.metric is not None and not self.trainer.sanity_checking:
            scores = {f"{split}/{name}": value for name, value in self.metric.compute().items()}
            self.log_dict(scores)
            if split == "val":
                self.scores = {name: float(value) for name, value in scores.items()}

    def on_validation_end(self) -> None:
        self.metric = None

    def on_test_end(self) -> None:
        self.metric = None

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        if "lr" in self.init_args:
            # Lightning's Tuner sets it after construction.
            self.config["init_args"]["lr"] = float(self.lr)
        super().on_save_checkpoint(checkpoint)


def steps_per_epoch(trainer: Trainer) -> float:
    """The optimiser steps in an epoch; infinite for a loader with no length."""
    steps = trainer.num_training_batches / trainer.accumulate_grad_batches
    return math.ceil(steps) if math.isfinite(steps) else math.inf
