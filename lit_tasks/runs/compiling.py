"""Whether ``model.compile`` can be granted. Left to itself, torch raises at the first step."""

import importlib.metadata
import importlib.util
import logging
import os
import shutil

import torch
from lightning import Trainer

log = logging.getLogger(__name__)

OLDEST_GPU_FOR_TRITON = (7, 0)


def can_compile(trainer: Trainer) -> bool:
    """If not, the log says why."""
    if obstacle := _obstacle(trainer):
        log.warning(f"The net is not compiled: {obstacle}.")
    return not obstacle


def _obstacle(trainer: Trainer) -> str | None:
    device = trainer.strategy.root_device.type
    if trainer.world_size > 1 and getattr(trainer.strategy, "_layer_sync", None):
        return "sync_batchnorm would cut its graph at every norm"
    if device == "cpu":
        return None if _has_cpp_compiler() else "there is no C++ compiler"
    if device == "npu":
        has_triton = any(importlib.metadata.distributions(name="triton-ascend"))
        return None if has_triton else "triton-ascend is not installed"
    if device != "cuda":
        return f"torch's compiler is not ready for {device}"
    if importlib.util.find_spec("triton") is None:
        return "Triton is not installed"
    if min(map(torch.cuda.get_device_capability, trainer.device_ids)) < OLDEST_GPU_FOR_TRITON:
        return "Triton needs a GPU from Volta on"
    # Triton builds its launchers with one. On Windows it brings its own.
    if os.name != "nt" and not any(map(shutil.which, [os.environ.get("CC", "gcc"), "clang"])):
        return "there is no C compiler"
    return None


def _has_cpp_compiler() -> bool:
    # Here, since only a compiled run should pay for importing it.
    from torch._inductor.cpp_builder import get_cpp_compiler

    try:
        return bool(get_cpp_compiler())
    except RuntimeError:
        return False
