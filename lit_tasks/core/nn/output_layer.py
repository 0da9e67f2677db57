"""Giving any net one output per class or keypoint."""

from typing import Any

from torch import nn

from lit_tasks.core.errors import InputError
from lit_tasks.core.nn.onnx_net import OnnxNet

REMEDY = "Name the net's last Linear or Conv2d with the module's output_layer argument."


def fit_output_layer(net: Any, outputs: int, name: str | None = None) -> nn.Module:
    """The net's last layer, replaced in place by a new one if it has another number of outputs.

    Args:
        net: Any net. One with timm's ``reset_classifier`` replaces its own layer.
        outputs: The number of classes or keypoints.
        name: The layer's name in ``net``; by default the last Linear or Conv2d registered.
    """
    if isinstance(net, OnnxNet):
        return net
    if name is None and hasattr(net, "reset_classifier"):
        if net.num_classes != outputs:
            net.reset_classifier(outputs)
        classifier = net.get_classifier()
        return nn.ModuleList(classifier) if isinstance(classifier, tuple) else classifier
    layers = {n: m for n, m in net.named_modules() if isinstance(m, nn.Linear | nn.Conv2d)}
    name = next(reversed(layers), None) if name is None else name
    if name not in layers:
        raise InputError(f"{type(net).__name__} has no output layer {name or ''}. {REMEDY}")
    old = layers[name]
    if _outputs(old) == outputs:
        return old
    if old is net:
        raise InputError(f"The net has {_outputs(old)} outputs. Build it with {outputs}.")
    new: nn.Module
    if isinstance(old, nn.Linear):
        new = nn.Linear(old.in_features, outputs, old.bias is not None)
    else:
        geometry: Any = old.kernel_size, old.stride, old.padding
        new = nn.Conv2d(old.in_channels, outputs, *geometry)
    net.set_submodule(name, new)
    return new


def _outputs(layer: nn.Linear | nn.Conv2d) -> int:
    return layer.out_features if isinstance(layer, nn.Linear) else layer.out_channels


def check_outputs(found: int, expected: int) -> None:
    """Catch a net whose last registered layer is not the one that runs last."""
    if found != expected:
        raise InputError(f"The net gives {found} outputs where {expected} are needed. {REMEDY}")
