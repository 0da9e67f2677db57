"""The Trainer arguments that follow from the hardware at hand."""

import ctypes
import logging
import platform
from typing import Any

import torch

from lit_tasks.core.npu import npu_trainer_arguments

log = logging.getLogger(__name__)

M_TRIM_THRESHOLD, M_MMAP_MAX = -1, -4


def device_type(accelerator: Any) -> str:
    """The kind of device that a ``trainer.accelerator`` value leads to."""
    name = accelerator if isinstance(accelerator, str) else accelerator.name()
    if name not in ("auto", "gpu"):
        return name
    if torch.backends.mps.is_available():
        return "mps"
    return "cuda" if torch.cuda.is_available() else "cpu"


def fastest_precision(device: str) -> str:
    """bf16 where the hardware has it natively, else fp16 on a GPU, else fp32."""
    if device == "cpu":
        native = torch.cpu._is_avx512_bf16_supported() or torch.cpu._is_amx_tile_supported()
        return "bf16-mixed" if native else "32-true"
    if device == "cuda" and torch.cuda.is_available():
        native = torch.cuda.is_bf16_supported(including_emulation=False)
        return "bf16-mixed" if native else "16-mixed"
    return "16-mixed" if device in ("mps", "npu") else "32-true"


def keep_freed_memory() -> None:
    """Have glibc reuse large blocks, for the rest of the process.

    By default it returns each to the kernel, so every step on a CPU faults in all of its
    activations again.
    """
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(M_MMAP_MAX, 0)
        libc.mallopt(M_TRIM_THRESHOLD, -1)


def hardware_arguments(trainer: dict[str, Any]) -> dict[str, Any]:
    """What to change in a Trainer's arguments so that they suit this machine."""
    device = device_type(trainer["accelerator"])
    changes: dict[str, Any] = {}
    if trainer["precision"] is None and not trainer["plugins"]:
        changes["precision"] = fastest_precision(device)
    if trainer["sync_batchnorm"] and device in ("cpu", "mps"):
        log.info(f"Batch norm stays per process: torch cannot synchronise it on {device}.")
        changes["sync_batchnorm"] = False
    if device == "npu":
        changes |= npu_trainer_arguments(
            trainer["devices"],
            trainer["num_nodes"],
            changes.get("precision") or trainer["precision"] or "32-true",
            trainer["plugins"],
        )
    return changes
