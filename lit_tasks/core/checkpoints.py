"""The checkpoint file: its format version and safe reading."""

import json
import pickle
import zipfile
from collections.abc import Collection
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file
from torch import Tensor

from lit_tasks.core.errors import InputError, some_of
from lit_tasks.core.files import typed_path

KEY = "lit_tasks"
"""The entry of a Lightning checkpoint that describes the module."""
FORMAT_VERSION = 1


def read_checkpoint(path: str | Path) -> dict[str, Any]:
    """Map tensors and read plain data. Code in the file is refused, never run."""
    file = typed_path(path)
    try:
        if file.suffix.lower() == ".safetensors":
            return _read_safetensors(file)
        # Files from before torch 1.6 are no archives, and cannot be mapped.
        checkpoint = torch.load(file, "cpu", weights_only=True, mmap=zipfile.is_zipfile(file))
    except FileNotFoundError as error:
        raise InputError(f"There is no checkpoint {path}. Check the path.") from error
    except (
        pickle.UnpicklingError,
        RuntimeError,
        EOFError,
        OSError,
        LookupError,
        ValueError,
        SafetensorError,
    ) as error:
        raise InputError(
            f"{path} is damaged, is no checkpoint, or holds more than tensors and plain data. "
            "Use another checkpoint."
        ) from error
    if not isinstance(checkpoint, dict):
        raise InputError(f"{path} holds no weights by name. Use another checkpoint.")
    return checkpoint


def _read_safetensors(path: Path) -> dict[str, Any]:
    with safe_open(path, "pt") as file:
        described = (file.metadata() or {}).get(KEY)
    return {"state_dict": load_file(path)} | ({KEY: json.loads(described)} if described else {})


def description_beside(path: Path) -> Path:
    """Where a plain state dict has its description."""
    return path.with_name(f"{path.name}.json")


def batch_counters(own: dict[str, Tensor]) -> dict[str, Tensor]:
    """The norms' counts of batches, which old files and those of frozen norms lack."""
    return {key: value for key, value in own.items() if key.endswith(".num_batches_tracked")}


def weights_in(checkpoint: dict[str, Any]) -> dict[str, Any]:
    """The state dict of our checkpoint or another program's, without DataParallel's prefix."""
    nested = (checkpoint.get(key) for key in ("state_dict", "model"))
    weights = next((value for value in nested if isinstance(value, dict)), checkpoint)
    return {str(key).removeprefix("module."): value for key, value in weights.items()}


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
    # The first checkpoints of format 1 have their scores only in the callback's state.
    scores = checkpoint.get("callbacks", {}).get("Checkpoints", {}).get("scores", {})
    return {"scores": scores} | checkpoint[KEY]


def check_weights_fit(
    weights: dict[str, Any], own: dict[str, Tensor], path: object, head: Collection[str] = ()
) -> None:
    """Refuse weights whose names or shapes differ from a module's own, outside its ``head``."""
    keys = sorted((own.keys() | weights.keys()) - set(head))
    if wrong := [key for key in keys if not fits(key, weights, own)]:
        raise InputError(
            f"{path} does not fit this net: {len(wrong)} weights are missing, extra or of another "
            f"shape ({some_of(wrong, 3)}). Use the net's settings from the run that wrote it."
        )


def fits(key: str, weights: dict[str, Any], own: dict[str, Tensor]) -> bool:
    return key in own and getattr(weights.get(key), "shape", None) == own[key].shape


def settle_loop_state(checkpoint: dict[str, Any]) -> None:
    """Mend Lightning's progress counters in the two cases where it would not resume in place."""
    loop = checkpoint.get("loops", {}).get("fit_loop")
    if not loop:
        return
    epochs, batches = loop["epoch_progress"], loop["epoch_loop.batch_progress"]
    if batches["total"]["processed"] > batches["total"]["completed"]:
        # Saved at the end of a batch: the validation due after it would be skipped. Marked as
        # begun, it is run if one falls on this step.
        batches["total"]["completed"] += 1
        batches["current"]["completed"] += 1
        validation = loop["epoch_loop.val_loop.batch_progress"]
        validation["total"].update(ready=1, started=1, processed=0, completed=0)
        validation["current"].update(ready=0, started=0, processed=0, completed=0)
        validation["is_last_batch"] = False
    elif not batches["is_last_batch"] and batches["current"]["ready"]:
        # Saved after max_steps cut an epoch short: the rest of that epoch would be skipped.
        for counts in epochs.values():
            counts["processed"] = counts["completed"] = counts["started"] - 1
