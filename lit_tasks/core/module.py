"""The LightningModule that every task extends."""

from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Self

import torch
from lightning import LightningModule
from lightning.pytorch.utilities.types import OptimizerLRSchedulerConfig
from torch import Tensor, nn
from torch.optim import Optimizer
from torch.optim.lr_scheduler import ReduceLROnPlateau
from torchmetrics import Metric

from lit_tasks.core.checkpoint.format import (
    FORMAT_VERSION,
    KEY,
    CheckpointFile,
    Description,
    read_checkpoint,
)
from lit_tasks.core.checkpoint.loop_state import fix_loop_progress
from lit_tasks.core.checkpoint.rebuild import Rebuildable, class_path, describe, rebuild_module
from lit_tasks.core.checkpoint.shards import locate_tables
from lit_tasks.core.checkpoint.weights import load_weights, mismatched_keys, with_prefix
from lit_tasks.core.data.provenance import Provenance, Purpose, SplitRecord, warn_of_changes
from lit_tasks.core.data.scoring import Scoring, Totals, dataset_of, named_loaders, named_scores
from lit_tasks.core.datamodule import TaskDataModule
from lit_tasks.core.errors import InputError, some_of
from lit_tasks.core.io.sample_table import Columns, write_sample_table
from lit_tasks.core.nn.feature_cache import FeatureCache
from lit_tasks.core.nn.layers import guard_narrow_maps, in_fastest_layout
from lit_tasks.core.nn.normalize import Normalize, Unnormalized
from lit_tasks.core.nn.onnx_net import OnnxModel
from lit_tasks.core.open_set import Impostors, OpenSetMetric
from lit_tasks.core.optim.optimization import (
    Optimization,
    is_scheduled_validation,
    refresh_lr,
    step_on_plateau,
)
from lit_tasks.core.optim.optimizers import (
    describe_optimizer,
    fuse,
    parameter_groups,
    skip_overflow_in_kernel,
)
from lit_tasks.core.supported import refuse_unsupported
from lit_tasks.core.sync_batchnorm import use_sync_in_place

COUNT_ARGUMENTS = {"num_classes", "num_keypoints"}
"""The arguments that the command fills in from the data."""
SMALLEST_COUNT = 2
"""Stands in for them where the head, which may take gigabytes, is not used."""


class Losses(NamedTuple):
    """The weighted terms that sum to a step's loss, and its training accuracy."""

    terms: dict[str, Tensor]
    accuracy: Tensor


class TaskModule(Rebuildable, LightningModule):
    """Training and scoring of one net, with checkpoints that say how to build it again.

    A task supplies ``losses``, ``make_metric``, ``score``, ``outputs`` and ``label_layer``.

    Attributes:
        names: The classes or keypoints, if a DataModule or a checkpoint has named them.
        preprocessing: How that DataModule turned files into pixels.
        scores: Those of the latest validation.
        compiles: Whether training compiles the net. The command clears it where that cannot be.
        feature_cache: What ``FineTune`` sets while the backbone is frozen.
        shard_folder: While ``Checkpoints`` saves, where tables too large for the file may go.
    """

    task: ClassVar[str]
    headline: ClassVar[str]
    """The score that picks ``best.ckpt``, without its ``val/``."""
    open_set: ClassVar[bool] = False
    """Whether scoring compares embeddings, and so works on data with other labels."""
    dynamic_axes: ClassVar[dict[int, str]] = {0: "batch"}
    """The axes of the pixels whose lengths an exported net leaves open."""
    allows_tf32: ClassVar[bool] = True
    """Whether a training step may round the inputs of its fp32 matrix products to TF32."""

    def __init__(
        self,
        net: nn.Module,
        normalize: Normalize | None,
        lr: float,
        optimization: Optimization,
        compile: bool,
    ) -> None:
        super().__init__()
        self.net = in_fastest_layout(net)
        guard_narrow_maps(net)
        self.normalize = normalize or Unnormalized()
        self.lr = lr
        self.names: list[str] | None = None
        self.preprocessing: dict[str, Any] = {}
        self.scores: dict[str, float] = {}
        self._optimization, self.compiles = optimization, compile
        self.feature_cache: FeatureCache | None = None
        self.shard_folder: Path | None = None
        self._scorings: list[Scoring] = []
        self._split: SplitRecord | None = None
        self._impostors: Impostors | None = None
        if "optimizer" in self.init_args:
            self.init_args["optimizer"] = describe_optimizer(optimization.optimizer)
        # As plain data, which loggers take and which opens without running code.
        self.init_args = describe(self.init_args)
        self.save_hyperparameters(dict(self.init_args))

    def losses(self, batch: Any) -> Losses:
        raise NotImplementedError

    def make_metric(self, dataset: Any) -> Metric:
        """A metric for one pass over ``dataset``, whose ``compute`` gives scores by name."""
        raise NotImplementedError

    def score(self, batch: Any, metric: Any) -> Tensor | None:
        """Add a batch to the metric. Give its mean loss, unless that needs the whole split."""
        raise NotImplementedError

    def outputs(self, pixels: Tensor, everything: bool) -> dict[str, Tensor]:
        """What ``infer`` gives, as torch computes it."""
        raise NotImplementedError

    @property
    def label_layer(self) -> nn.Module:
        """The layer whose weights belong to particular classes or keypoints."""
        raise NotImplementedError

    def count_parameters(self) -> int:
        """Of the whole model, on however many ranks it lies."""
        return sum(parameter.numel() for parameter in self.parameters())

    def write_reports(self, folder: Path, split: str) -> None:
        """Save pictures and results of the scoring pass that has just ended, in a run's folder."""

    def _write_samples(self, folder: Path, split: str, columns: Columns) -> None:
        """Save a metric's rows, with names for the places in its columns of files."""
        name = self._scorings[0].files
        files = {head: name(columns[head]) for head in columns if head.endswith("file")}
        write_sample_table(folder / f"{split}_samples.csv", columns | files)

    def make_optimizer(self, groups: list[dict[str, Any]], lr: float) -> Optimizer:
        return self._optimization.optimizer(groups, lr)

    def convert_state_dict(self, weights: dict[str, Any]) -> dict[str, Any]:
        """A state dict from elsewhere, under this module's names."""
        return with_prefix(weights, self)

    def example_pixels(self, count: int) -> Tensor:
        """A batch of noise that the net takes, if ``preprocessing`` says what that is."""
        channels = self.preprocessing.get("channels", 3)
        return noise(count, channels, *self._recorded("size")).to(self.device)

    def forward(self, pixels: Tensor) -> Tensor:
        if self.feature_cache is not None:
            return self.feature_cache(pixels, lambda new: self.net(self.normalize(new)))
        return self.net(self.normalize(pixels))

    def infer(self, pixels: Tensor, *, everything: bool = False) -> dict[str, Tensor]:
        """By name, the answer of ``predict_step``, and after it what scoring needs.

        This is what an exported model holds, and such a model can compute it in torch's place.

        Args:
            pixels: A batch, as ``forward`` takes it.
            everything: Whether to add what is only sometimes asked for: a classifier's embeddings.
        """
        if isinstance(self.net, OnnxModel):
            return self.net.infer(pixels)
        return self.outputs(pixels, everything)

    def both_ways(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        """``forward`` of some images and of their mirror images, as float32."""
        if not torch.compiler.is_exporting():
            return self(pixels).float(), self(pixels.flip(-1)).float()
        # As one batch, so that the file holds the net once.
        both = self(torch.cat([pixels, pixels.flip(-1)])).float().unflatten(0, (2, -1))
        return both[0], both[1]

    def setup(self, stage: str) -> None:
        refuse_unsupported(self.trainer.strategy.root_device.type, self.trainer.strategy)
        self._share_with_data("fine_tune" if stage == "fit" else "score")
        use_sync_in_place(self.trainer.strategy)

    def configure_optimizers(self) -> OptimizerLRSchedulerConfig:
        trainer, settings = self.trainer, self._optimization
        trainer.fit_loop.setup_data()
        groups = parameter_groups(self, settings.decay_norms_and_biases)
        optimizer = self.make_optimizer(groups, self.lr * settings.batch_ratio(trainer))
        fuse(optimizer, self.device)
        return {"optimizer": optimizer, "lr_scheduler": settings.lr_scheduler(optimizer, trainer)}

    def configure_gradient_clipping(
        self,
        optimizer: Optimizer,
        gradient_clip_val: float | None = None,
        gradient_clip_algorithm: str | None = None,
    ) -> None:
        if gradient_clip_val:
            self._clip(optimizer, gradient_clip_val, gradient_clip_algorithm)
        skip_overflow_in_kernel(optimizer)

    def _clip(self, optimizer: Optimizer, limit: float, algorithm: str | None) -> None:
        self.clip_gradients(optimizer, limit, algorithm)

    def lr_scheduler_step(self, scheduler: Any, metric: Any) -> None:
        if metric is not None or not isinstance(scheduler, ReduceLROnPlateau):
            super().lr_scheduler_step(scheduler, metric)

    def on_train_start(self) -> None:
        refresh_lr(self.lr_schedulers())
        # Checkpoints clears it, to have the last step validated.
        self._every_n_epochs = self.trainer.check_val_every_n_epoch
        if self.compiles:
            # In place, since wrapping would rename the weights.
            self.net.compile()
            if self.device.type != "cpu":
                self.compile_small_steps()

    def compile_small_steps(self) -> None:
        """Fuse the work round the net, whose many launches keep an accelerator waiting."""
        if data := self._data():
            data.compile_augmentations()

    def training_step(self, batch: Any, batch_idx: int) -> Tensor:
        try:
            terms, accuracy = self.losses(batch)
        except ValueError as error:
            if "more than 1 value per channel" not in str(error):
                raise
            raise InputError(
                "A batch norm cannot train on one sample. Give each process two or more: raise "
                "batch_size, or set drop_last=True in your DataLoader."
            ) from error
        if batch_idx == 0 and self._data() is None:
            self.preprocessing = self.preprocessing | self._preprocessing_of(batch[0])
        loss = torch.stack(list(terms.values())).sum()
        values = {"loss": loss, **terms, "accuracy": accuracy}
        lr = torch.tensor(float(self.trainer.optimizers[0].param_groups[0]["lr"]))
        self.log_dict({f"train/{k}": v for k, v in values.items()} | {"lr": lr}, batch_size=1)
        step, every = self.global_step + 1, self.trainer.log_every_n_steps  # type: ignore[attr-defined]
        if self.trainer.progress_bar_callback and (step == 1 or (every and step % every == 0)):
            # The bar reads its values at each step, which from a device would wait for it.
            self.log("loss", loss.detach().cpu(), prog_bar=True, logger=False, batch_size=1)
        return loss

    def on_validation_start(self) -> None:
        self._start_scoring(self.trainer.val_dataloaders)

    def on_test_start(self) -> None:
        self._start_scoring(self.trainer.test_dataloaders)

    def validation_step(self, batch: Any, batch_idx: int, dataloader_idx: int = 0) -> None:
        # Our DataModules give None to a rank that has no sample.
        if batch is not None:
            scoring = self._scorings[dataloader_idx]
            # Other batch sizes would be compiled too, and make every later graph a dynamic one.
            with torch.compiler.set_stance("force_eager") if self.compiles else nullcontext():
                scoring.totals.update(self.score(batch, scoring.metric), len(batch[0]))

    def test_step(self, batch: Any, batch_idx: int, dataloader_idx: int = 0) -> None:
        self.validation_step(batch, batch_idx, dataloader_idx)

    def on_validation_epoch_end(self) -> None:
        if not self.trainer.sanity_checking:
            self.scores = {name: float(value) for name, value in self._log_scores("val").items()}
            metric = self._scorings[0].metric
            self._impostors = metric.impostors if isinstance(metric, OpenSetMetric) else None
            fitting = self.trainer.state.fn == "fit"
            if fitting and is_scheduled_validation(self.trainer, self._every_n_epochs):
                step_on_plateau(self.trainer, self.trainer.callback_metrics | self.scores)

    def on_test_epoch_end(self) -> None:
        self._log_scores("test")

    def on_validation_end(self) -> None:
        self._scorings = []

    def on_test_end(self) -> None:
        self._scorings = []

    def _start_scoring(self, loaders: Any) -> None:
        self._scorings = []
        for name, loader in named_loaders(loaders):
            metric = self.make_metric(dataset_of(loader)).to(self.device)
            self._scorings.append(Scoring(name, loader, metric, Totals().to(self.device)))

    def _log_scores(self, split: str) -> dict[str, Tensor]:
        self._scorings[0].gather_numbers()
        scores = named_scores(self._scorings, split)
        for name, value in scores.items():
            self.log(name, value, prog_bar=name == f"{split}/{self.headline}")
        return scores

    def to_onnx(self, file_path: Any = None, input_sample: Any = None, **kwargs: Any) -> Any:
        """``forward`` in evaluation mode. By default it takes a uint8 batch of any length."""
        if input_sample is None and self.example_input_array is None:
            input_sample = self.example_pixels(2)
            if not kwargs.keys() & {"dynamo", "dynamic_axes", "dynamic_shapes"}:
                kwargs["dynamic_shapes"] = (self.dynamic_axes,)
        training = [layer for layer in self.modules() if layer.training]
        try:
            self.eval()
            return super().to_onnx(file_path, input_sample, **kwargs)
        finally:
            for layer in training:
                layer.training = True

    @property
    def description(self) -> Description:
        # Lightning's Tuner sets lr after construction.
        arguments = self.init_args | ({"lr": float(self.lr)} if "lr" in self.init_args else {})
        return {
            "format": FORMAT_VERSION,
            "task": self.task,
            "model": {"class_path": class_path(type(self)), "init_args": arguments},
            "names": self.names,
            "normalization": self.normalize.statistics,
            "preprocessing": self.preprocessing,
            "scores": self.scores,
            "split": self._split,
            "impostors": self._impostors,
        }

    def load_description(self, saved: Description, purpose: Purpose) -> None:
        """Take on what a checkpoint says of its weights, or refuse weights that cannot serve."""
        if saved["task"] != self.task:
            raise InputError(
                f"The checkpoint is for {saved['task']}, not {self.task}. Use its own config."
            )
        theirs, ours = saved["normalization"], self.normalize.statistics
        if theirs and ours and theirs != ours:
            raise InputError(
                f"The checkpoint's weights expect pixels normalised by {theirs}, "
                f"but the module uses {ours}. Use the checkpoint's."
            )
        self.names = saved["names"] or self.names
        self._split = saved["split"]
        if purpose != "fine_tune":
            self.scores, self._impostors = saved["scores"], saved["impostors"]
        self.preprocessing = dict(saved["preprocessing"] or self.preprocessing)
        self._share_with_data(purpose)

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint[KEY] = self.description
        # The description has them. From here, LightningCLI would let them overrule its arguments.
        for key in (self.CHECKPOINT_HYPER_PARAMS_KEY, self.CHECKPOINT_HYPER_PARAMS_NAME):
            checkpoint.pop(key, None)

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        fitting = self._trainer is not None and self.trainer.state.fn == "fit"
        saved = CheckpointFile("The checkpoint", checkpoint).description
        self.load_description(saved, "resume" if fitting else "score")
        fix_loop_progress(checkpoint)
        if self._trainer is not None and self.trainer.ckpt_path:
            locate_tables(checkpoint, self.trainer.ckpt_path)

    @classmethod
    def load_from_checkpoint(  # type: ignore[override]
        cls,
        checkpoint_path: str | Path,
        map_location: torch.device | str = "cpu",
        strict: bool = True,
        weights_only: bool = True,
        trust: Sequence[Any] = (),
        **overrides: Any,
    ) -> Self:
        """Rebuild a module from its checkpoint. Lightning's would import any class that it names.

        Args:
            checkpoint_path: A file written by this class or a subclass.
            map_location: The device to put the module on.
            strict: Whether every weight must match.
            weights_only: Accepted as Lightning's is. The file is always read that way.
            trust: Your own classes that the checkpoint may name.
            overrides: Constructor arguments to use in place of the saved ones, such as ``net``.
        """
        file = read_checkpoint(checkpoint_path)
        if (saved := file.description)["task"] != cls.task:
            raise InputError(f"{checkpoint_path} is for {saved['task']}, not {cls.task}.")
        module = rebuild_module(cls, saved["model"]["init_args"], trust, overrides)
        module.on_load_checkpoint(file.content)
        skipped = () if strict else mismatched_keys(file.weights, module)
        load_weights(module, file.weights, checkpoint_path, skipped)
        return module.to(map_location)

    def _data(self) -> TaskDataModule | None:
        data = getattr(self._trainer, "datamodule", None)
        return data if isinstance(data, TaskDataModule) else None

    def _share_with_data(self, purpose: Purpose) -> None:
        """The data follows the weights where it was left open, and then says how it stands."""
        if (data := self._data()) is None:
            return
        data.follow(Provenance(self.names, self.preprocessing, self._split), purpose)
        names = self.names if self.open_set and purpose == "score" else data.names
        if purpose != "fine_tune" and self.names:
            warn_of_changes(self.preprocessing, data.preprocessing)
            if names != self.names:
                raise InputError(
                    f"The checkpoint was trained on {some_of(self.names)}, but the data has "
                    f"{some_of(data.names)}. To train on new labels, pass it as fine_tune.weights."
                )
        self.names, self.preprocessing = names, dict(data.preprocessing)
        self._split = self._split if purpose == "score" else data.split_record

    def _preprocessing_of(self, pixels: Tensor) -> dict[str, Any]:
        """What a batch shows of its preprocessing, for when no DataModule of ours says."""
        return {"size": tuple(pixels.shape[2:]), "channels": pixels.shape[1]}

    def _recorded(self, setting: str) -> Any:
        if setting not in self.preprocessing:
            raise InputError(
                f"The weights do not record their input's {setting}. Give a --config whose data "
                "does, or set it in the module's preprocessing."
            )
        return self.preprocessing[setting]


def noise(*shape: int) -> Tensor:
    """uint8 pixels, drawn without touching the global generator."""
    return torch.randint(256, shape, generator=torch.Generator().manual_seed(shape[0])).byte()
