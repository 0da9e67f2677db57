"""Lower learning rates for the layers nearer the input (Clark et al., 2020)."""

from timm.optim import param_groups_layer_decay
from torch import nn


def layer_scales(net: nn.Module, decay: float) -> dict[nn.Parameter, float]:
    """Each parameter's share of the rate, where a layer has ``decay`` times the next one's.

    A timm model names its layers. In others, each convolution or linear layer starts one.
    """
    if timm_net := next((part for part in net.modules() if hasattr(part, "group_matcher")), None):
        layers = param_groups_layer_decay(timm_net, layer_decay=decay)
        return {parameter: layer["lr_scale"] for layer in layers for parameter in layer["params"]}
    factors, factor = {}, 1.0
    for parameter in reversed(list(net.parameters())):
        factors[parameter] = factor
        factor *= decay if parameter.ndim > 1 else 1
    return factors
