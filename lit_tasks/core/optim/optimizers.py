"""Building any torch optimiser: parameter groups and the fused kernel."""

import inspect
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import nn
from torch.optim import SGD, Adam, AdamW, Optimizer

from lit_tasks.core.checkpoint.rebuild import class_path, describe

OptimizerFactory = Callable[[Iterable, float], Optimizer]
"""Makes an optimiser from parameters and a learning rate, as ``torch.optim.SGD`` does."""


def parameter_groups(module: nn.Module, decay_norms_and_biases: bool) -> list[dict[str, Any]]:
    """The trainable parameters, with those exempt from weight decay in a group of their own.

    Exempt are vectors, and what a net names in timm's ``no_weight_decay()``.
    """
    trainable = {name: p for name, p in module.named_parameters() if p.requires_grad}
    if decay_norms_and_biases:
        return [{"params": list(trainable.values())}]
    named = {
        f"{prefix}.{name}"
        for prefix, child in module.named_modules()
        for name in getattr(child, "no_weight_decay", tuple)()
    }
    decayed: list[nn.Parameter] = []
    exempt: list[nn.Parameter] = []
    for name, parameter in trainable.items():
        (exempt if parameter.ndim < 2 or name in named else decayed).append(parameter)
    groups: list[dict[str, Any]] = [{"params": decayed}, {"params": exempt, "weight_decay": 0.0}]
    return [group for group in groups if group["params"]]


def scaled_groups(
    groups: list[dict[str, Any]], lr: float, scales: dict[nn.Parameter, float]
) -> list[dict[str, Any]]:
    """Split groups so that each parameter's rate is ``lr`` times its scale, by default 1."""
    split = []
    for group in groups:
        by_scale: dict[float, list[nn.Parameter]] = {}
        for parameter in group["params"]:
            by_scale.setdefault(scales.get(parameter, 1.0), []).append(parameter)
        split += [group | {"params": own, "lr": lr * scale} for scale, own in by_scale.items()]
    # The first group's rate is the one that is logged.
    return sorted(split, key=lambda group: -group["lr"])


def fuse(optimizer: Optimizer, device: torch.device) -> None:
    """Switch to the fused kernel if there is one and the user has not chosen another."""
    options = optimizer.defaults
    if type(optimizer) not in (SGD, Adam, AdamW):
        return
    optimizer.register_load_state_dict_pre_hook(_with_own_kernel)
    if device.type not in ("cpu", "cuda", "mps"):
        return
    if options["fused"] is False or options["foreach"] is not None or options.get("dampening"):
        return
    for group in optimizer.param_groups:
        group["fused"] = True
    _start_momentum(optimizer)
    optimizer.register_load_state_dict_post_hook(_start_momentum)
    optimizer.was_fused = True  # type: ignore[attr-defined]
    _have_scaler_unscale(optimizer)
    optimizer.register_step_post_hook(_have_scaler_unscale)


def skip_overflow_in_kernel(optimizer: Optimizer) -> None:
    """Spare fp16's scaler its wait to learn whether the coming step must be skipped.

    Call it after clipping: Lightning neither unscales nor clips for an optimiser with this mark.
    """
    if getattr(optimizer, "was_fused", False):
        optimizer._step_supports_amp_scaling = True  # type: ignore[attr-defined]


def _have_scaler_unscale(optimizer: Optimizer, *_: Any) -> None:
    optimizer._step_supports_amp_scaling = False  # type: ignore[attr-defined]


def _start_momentum(optimizer: Optimizer) -> None:
    # Fused SGD leaves momentum uninitialised if fp16 skips the first step, and cannot start it
    # for a layer that thaws later. Without dampening, zeros give the same updates.
    for group in optimizer.param_groups:
        for parameter in group["params"] if group.get("momentum") else ():
            if optimizer.state[parameter].get("momentum_buffer") is None:
                optimizer.state[parameter]["momentum_buffer"] = torch.zeros_like(parameter)


def _with_own_kernel(optimizer: Optimizer, saved: dict[str, Any]) -> dict[str, Any]:
    """The choice of kernel belongs to the device, and a run may resume on another."""
    kernel = {"fused": optimizer.param_groups[0]["fused"]}
    return saved | {"param_groups": [group | kernel for group in saved["param_groups"]]}


def describe_optimizer(factory: OptimizerFactory) -> dict[str, Any]:
    """A factory as plain data. Only calling it shows what it builds."""
    probe = factory([{"params": [nn.Parameter(torch.zeros(1, 1))]}], 1.0)
    accepted = inspect.signature(type(probe)).parameters.keys() - {"lr"}
    options = {name: value for name, value in probe.defaults.items() if name in accepted}
    return {"class_path": class_path(type(probe)), "init_args": describe(options)}
