"""The checkpoint file: its format version, safe reading and atomic writing."""

import pickle
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch.plugins import TorchCheckpointIO

from lit_tasks.core.errors import InputError
from lit_tasks.core.files import replacing

KEY = "lit_tasks"
"""The entry of a Lightning checkpoint that describes the module."""
FORMAT_VERSION = 1


def read_checkpoint(path: str | Path) -> dict[str, Any]:
    """Read tensors and plain data onto the CPU. Code in the file is refused, never run."""
    try:
        checkpoint = torch.load(Path(path).expanduser(), map_location="cpu", weights_only=True)
    except FileNotFoundError as error:
        raise InputError(f"There is no checkpoint {path}. Check the path.") from error
    except (pickle.UnpicklingError, RuntimeError, EOFError, OSError, LookupError) as error:
        raise InputError(
            f"{path} is damaged, is no checkpoint, or holds more than tensors and plain data. "
            "Use another checkpoint."
        ) from error
    if not isinstance(checkpoint, dict):
        raise InputError(f"{path} holds no weights by name. Use another checkpoint.")
    return checkpoint


def description_in(checkpoint: dict[str, Any], path: object = "The checkpoint") -> dict[str, Any]:
    """The module's description, in today's format."""
    if KEY not in checkpoint:
        raise InputError(
            f"{path} was not written by a lit_tasks module. "
            "To start from its weights, pass it as fine_tune.weights."
        )
    version = checkpoint[KEY]["format"]
    if version > FORMAT_VERSION:
        raise InputError(
            f"{path} has format {version}; this lit_tasks reads up to {FORMAT_VERSION}. Upgrade it."
        )
    return checkpoint[KEY]


def finish_saved_step(checkpoint: dict[str, Any]) -> None:
    """Make a checkpoint from ``on_train_batch_end`` resume with the validation that was due.

    Lightning would skip it. Here the batch is marked complete and a validation as begun, which
    Lightning then runs only if one falls on this step.
    """
    loop = checkpoint.get("loops", {}).get("fit_loop")
    batches = loop["epoch_loop.batch_progress"] if loop else None
    if not batches or batches["total"]["processed"] == batches["total"]["completed"]:
        return
    batches["total"]["completed"] += 1
    batches["current"]["completed"] += 1
    validation = loop["epoch_loop.val_loop.batch_progress"]
    validation["total"].update(ready=1, started=1, processed=0, completed=0)
    validation["current"].update(ready=0, started=0, processed=0, completed=0)
    validation["is_last_batch"] = False


class AtomicCheckpointIO(TorchCheckpointIO):
    """Writes beside the target and renames, so a kill or a full disk leaves the old file."""

    def save_checkpoint(
        self, checkpoint: dict[str, Any], path: str | Path, storage_options: Any = None
    ) -> None:
        if "://" in str(path):
            super().save_checkpoint(checkpoint, path, storage_options)
            return
        with replacing(Path(path)) as file:
            torch.save(checkpoint, file)
