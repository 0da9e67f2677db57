"""Lower learning rates for the layers nearer the input (Clark et al., 2020)."""

from typing import Any

from timm.optim import param_groups_layer_decay
from torch import nn


def decayed_groups(
    groups: list[dict[str, Any]], net: nn.Module, lr: float, decay: float
) -> list[dict[str, Any]]:
    """Split parameter groups by depth. Each layer has ``decay`` times the next one's rate."""
    factors = _factors(net, decay)
    split = []
    for group in groups:
        by_factor: dict[float, list[nn.Parameter]] = {}
        for parameter in group["params"]:
            by_factor.setdefault(factors.get(parameter, 1.0), []).append(parameter)
        split += [group | {"params": own, "lr": lr * factor} for factor, own in by_factor.items()]
    # The first group's rate is the one that is logged.
    return sorted(split, key=lambda group: -group["lr"])


def _factors(net: nn.Module, decay: float) -> dict[nn.Parameter, float]:
    """A timm model names its layers. In others, each convolution or linear layer starts one."""
    if timm_net := next((part for part in net.modules() if hasattr(part, "group_matcher")), None):
        layers = param_groups_layer_decay(timm_net, layer_decay=decay)
        return {parameter: layer["lr_scale"] for layer in layers for parameter in layer["params"]}
    factors, factor = {}, 1.0
    for parameter in reversed(list(net.parameters())):
        factors[parameter] = factor
        factor *= decay if parameter.ndim > 1 else 1
    return factors
