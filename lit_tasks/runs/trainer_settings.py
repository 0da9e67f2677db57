"""How the command's Trainer differs from a stock one."""

import logging
from pathlib import Path
from typing import Any

from lightning.pytorch.callbacks import ModelCheckpoint, ProgressBar
from lightning.pytorch.loggers import TensorBoardLogger

from lit_tasks.core.callbacks.finite_loss import FiniteLoss
from lit_tasks.core.errors import InputError
from lit_tasks.runs.folder import RunFolder
from lit_tasks.runs.hardware import hardware_arguments
from lit_tasks.runs.progress import RunProgress
from lit_tasks.runs.report import Report
from lit_tasks.runs.throughput import Throughput

log = logging.getLogger(__name__)

TRAINER_DEFAULTS = {
    "enable_autolog_hparams": False,
    "enable_model_summary": False,
    "log_every_n_steps": 20,
    "num_sanity_val_steps": 1,
}


def trainer_changes(
    arguments: dict[str, Any], folder: RunFolder, report: Report, fixed_shapes: bool
) -> dict[str, Any]:
    """What to change in the Trainer arguments that a config gives."""
    if arguments["enable_checkpointing"] is False:
        raise InputError("A run always keeps last.ckpt. Remove trainer.enable_checkpointing.")
    callbacks = arguments["callbacks"] or []
    callbacks = [*callbacks] if isinstance(callbacks, list) else [callbacks]
    for callback in callbacks:
        if isinstance(callback, ModelCheckpoint):
            _keep_apart(callback, folder)
    if not any(isinstance(callback, ProgressBar) for callback in callbacks):
        callbacks.append(RunProgress(bar=arguments["enable_progress_bar"] is not False))
    changes = hardware_arguments(arguments, fixed_shapes)
    changes |= {
        "callbacks": [
            FiniteLoss(),
            Throughput(),
            *changes.get("callbacks", ()),
            *callbacks,
            report,
        ],
        "default_root_dir": folder.path,
        "enable_progress_bar": True,
    }
    if arguments["logger"] in (None, True):
        changes["logger"] = TensorBoardLogger(folder.path, "", "", default_hp_metric=False)
    if isinstance(arguments["val_check_interval"], int):
        # Count batches across epochs, so that the interval may be longer than an epoch.
        changes["check_val_every_n_epoch"] = None
        if arguments["check_val_every_n_epoch"] not in (None, 1):
            log.info("trainer.val_check_interval is in batches, so check_val_every_n_epoch is off.")
    return changes


def _keep_apart(callback: ModelCheckpoint, folder: RunFolder) -> None:
    """Keep a user's checkpoints out of the folder that a run resumes from."""
    callback.dirpath = callback.dirpath or str(folder.path.resolve() / "model_checkpoints")
    if Path(callback.dirpath).resolve() == folder.checkpoints.resolve():
        raise InputError(
            f"{folder.checkpoints} is the run's. Give ModelCheckpoint another dirpath."
        )
