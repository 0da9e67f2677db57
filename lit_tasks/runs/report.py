"""What a run tells its user: the opening lines, the scores and a picture of a batch."""

import logging
import platform
from pathlib import Path
from typing import Any, cast

import lightning
import torch
from lightning import Callback, LightningModule, Trainer

import lit_tasks
from lit_tasks.core.data.loaders import TolerantLoader
from lit_tasks.core.inspection import PICTURED_SAMPLES
from lit_tasks.core.module import TaskModule
from lit_tasks.core.optim.optimization import steps_per_epoch
from lit_tasks.runs.folder import RunFolder, shown

log = logging.getLogger(__name__)


class Report(Callback):
    """Writes ``metrics.json``, ``pictures/`` and the log's lines.

    Attributes:
        origin: What the run was started with. Checkpoints keep it, to refuse another run's.
        scored_step: The step of the checkpoint that ``validate`` or ``test`` scores.
    """

    def __init__(self) -> None:
        self.origin: dict[str, Any] = {}
        self.scored_step = 0
        self._faults_listed = 0

    def on_train_start(self, trainer: Trainer, module: LightningModule) -> None:
        versions = ", ".join(f"{p.__name__} {p.__version__}" for p in (lit_tasks, torch, lightning))
        log.info(f"{versions}, Python {platform.python_version()}")
        device = module.device
        hardware = (
            torch.cuda.get_device_name(device)
            if device.type == "cuda"
            else f"{device.type} ({platform.machine()}, {torch.get_num_threads()} threads)"
        )
        log.info(f"{trainer.world_size} x {hardware}, {trainer.precision}")
        data = trainer.datamodule  # type: ignore[attr-defined]
        kind = "synthetic " if str(data.root).startswith(":") else ""
        log.info(f"{len(data.split('train')):,} {kind}training samples in {data.folder}")
        parameters = cast(TaskModule, module).count_parameters()
        log.info(f"{type(module).__name__}: {parameters:,} parameters")
        self.origin["steps_per_epoch"] = steps_per_epoch(trainer)
        for logger in trainer.loggers:
            logger.log_hyperparams(self.origin["config"])

    def on_train_batch_start(
        self, trainer: Trainer, module: LightningModule, batch: Any, batch_idx: int
    ) -> None:
        if trainer.is_global_zero and trainer.global_step == batch_idx == 0:
            data = trainer.datamodule  # type: ignore[attr-defined]
            path = Path(trainer.default_root_dir) / "pictures" / "train_batch.png"
            data.draw_batch([column[:PICTURED_SAMPLES] for column in batch], path)
        self._list_faults(trainer)

    def _list_faults(self, trainer: Trainer, *_: Any) -> None:
        loaders = trainer.train_dataloader, trainer.val_dataloaders, trainer.test_dataloaders
        tallies = [one.unreadable.faults for one in loaders if isinstance(one, TolerantLoader)]
        if (count := sum(map(len, tallies))) > self._faults_listed:
            RunFolder(trainer.default_root_dir).add_unreadable([f for one in tallies for f in one])
            self._faults_listed = count

    on_exception = _list_faults  # type: ignore[assignment]

    def on_train_end(self, trainer: Trainer, module: LightningModule) -> None:
        if trainer.is_global_zero:
            folder = RunFolder(trainer.default_root_dir)
            folder.update_metrics({"step": trainer.global_step})
            if count := folder.add_unreadable([]):
                log.warning(f"Unreadable samples: {count:,}. See {folder.unreadable}.")

    def on_validation_end(self, trainer: Trainer, module: LightningModule) -> None:
        if not trainer.sanity_checking:
            self._record(trainer, "val")

    def on_test_end(self, trainer: Trainer, module: LightningModule) -> None:
        self._record(trainer, "test")

    def _record(self, trainer: Trainer, split: str) -> None:
        self._list_faults(trainer)
        if not trainer.is_global_zero:
            return
        prefix = f"{split}/"
        step = trainer.global_step if trainer.state.fn == "fit" else self.scored_step
        scores = {k: float(v) for k, v in trainer.callback_metrics.items() if k.startswith(prefix)}
        log.info("  ".join([f"step {step}", *(f"{k} {shown(k, v)}" for k, v in scores.items())]))
        RunFolder(trainer.default_root_dir).update_metrics({"step": step, **scores})
        module = cast(TaskModule, trainer.lightning_module)
        module.write_reports(Path(trainer.default_root_dir), split)

    def state_dict(self) -> dict[str, Any]:
        return self.origin
