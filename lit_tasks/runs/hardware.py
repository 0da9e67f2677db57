"""The Trainer arguments that follow from the hardware at hand."""

import ctypes
import logging
import platform
from typing import Any

import torch
from lightning import Callback
from lightning.pytorch.accelerators import CUDAAccelerator

from lit_tasks.core.errors import InputError
from lit_tasks.core.npu import npu_trainer_arguments
from lit_tasks.core.supported import refuse_unsupported

log = logging.getLogger(__name__)

M_TRIM_THRESHOLD, M_MMAP_MAX = -1, -4
OLDEST_GPU_FOR_BF16 = (8, 0)


def device_type(accelerator: Any) -> str:
    """The kind of device that a ``trainer.accelerator`` value leads to."""
    name = accelerator if isinstance(accelerator, str) else accelerator.name()
    if name not in ("auto", "gpu"):
        return name
    if torch.backends.mps.is_available():
        return "mps"
    return "cuda" if torch.cuda.is_available() else "cpu"


def fastest_precision(device: str, devices: Any = 1) -> str:
    """bf16 where all ``devices`` have it natively, else fp16 on a GPU, else fp32."""
    if device == "cpu":
        native = torch.cpu._is_avx512_bf16_supported() or torch.cpu._is_amx_tile_supported()
        return "bf16-mixed" if native else "32-true"
    if device == "cuda" and torch.cuda.is_available():
        chosen = CUDAAccelerator.parse_devices(-1 if devices == "auto" else devices) or [0]
        oldest = min(map(torch.cuda.get_device_capability, chosen))
        return "bf16-mixed" if oldest >= OLDEST_GPU_FOR_BF16 else "16-mixed"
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


class TrainInTF32(Callback):
    """Gives a training step's fp32 matrix products to the tensor cores.

    Not for the whole process, since that would blur the augmentation's warps and the scores.
    """

    def __init__(self) -> None:
        self._usual = torch.get_float32_matmul_precision()

    def on_train_batch_start(self, trainer: Any, module: Any, *_: Any) -> None:
        if module.allows_tf32 and self._usual == "highest":
            torch.set_float32_matmul_precision("high")

    def on_train_batch_end(self, *_: Any) -> None:
        torch.set_float32_matmul_precision(self._usual)

    on_exception = on_train_batch_end  # type: ignore[assignment]


def hardware_arguments(trainer: dict[str, Any], fixed_shapes: bool) -> dict[str, Any]:
    """What to change in a Trainer's arguments to suit this machine, and the callbacks to add.

    Args:
        trainer: The arguments as they were given.
        fixed_shapes: Whether the net will see the same few shapes many times.
    """
    device = device_type(trainer["accelerator"])
    refuse_unsupported(device, trainer["strategy"])
    changes: dict[str, Any] = {}
    if trainer["precision"] is None and not trainer["plugins"]:
        changes["precision"] = fastest_precision(device, trainer["devices"])
    if device == "cuda":
        changes["callbacks"] = [TrainInTF32()]
        # cuDNN times its kernels again for each new shape.
        if trainer["benchmark"] is None and not trainer["deterministic"]:
            changes["benchmark"] = fixed_shapes
    if trainer["sync_batchnorm"] and device in ("cpu", "mps"):
        log.info(f"Batch norm stays per process: torch cannot synchronise it on {device}.")
        changes["sync_batchnorm"] = False
    if device == "npu":
        if trainer["strategy"] not in ("auto", "ddp"):
            raise InputError("NPUs have a strategy of their own. Remove trainer.strategy.")
        changes |= npu_trainer_arguments(
            trainer["devices"],
            trainer["num_nodes"],
            changes.get("precision") or trainer["precision"] or "32-true",
            trainer["plugins"],
        )
    return changes
