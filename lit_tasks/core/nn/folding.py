"""Folding batch norms into the layers before them, for inference."""

import copy
from collections import Counter
from typing import Any, TypeVar

import torch
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_weights

Module = TypeVar("Module", bound=nn.Module)

# Exact classes: a subclass may change its weights or its output before use.
LAYERS = (nn.Linear, nn.Conv1d, nn.Conv2d, nn.Conv3d, nn.ConvTranspose2d)
NORMS = (nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d)
TOLERANCE = 1e-3


@torch.no_grad()
def folded(module: Module, example: Tensor) -> Module:
    """A copy in evaluation mode, with each norm that directly follows a layer folded into it.

    One pass over ``example`` shows which those are. A second confirms the result, since a layer's
    output may also be used past its norm; if it is, the copy stays as it was.
    """
    result = copy.deepcopy(module).eval()
    expected, pairs = _trace(result, example)
    for name, layer in pairs.items():
        norm: Any = result.get_submodule(name)
        statistics = norm.running_mean, norm.running_var, norm.eps, norm.weight, norm.bias
        transposed = isinstance(layer, nn.ConvTranspose2d)
        layer.weight, layer.bias = fuse_conv_bn_weights(
            layer.weight, layer.bias, *statistics, transposed
        )
        result.set_submodule(name, nn.Identity())
    return result if agree(result(example), expected) else copy.deepcopy(module).eval()


def agree(found: Tensor, expected: Tensor) -> bool:
    """Whether two outputs differ by no more than rounding, relative to the largest value."""
    if found.shape != expected.shape:
        return False
    return bool((found - expected).abs().max() <= TOLERANCE * expected.abs().max())


def _trace(module: nn.Module, example: Tensor) -> tuple[Tensor, dict[str, Any]]:
    """The output, and the layer that feeds each foldable norm, by the norm's name."""
    names = {child: name for name, child in module.named_modules()}
    # By id, with the tensor kept so that its id is not reused.
    outputs: dict[int, tuple[Any, Tensor]] = {}
    calls: Counter[nn.Module] = Counter()
    feeds: dict[nn.Module, nn.Module] = {}

    def note(child: Any, inputs: tuple[Tensor, ...], output: Tensor) -> None:
        calls[child] += 1
        if type(child) in LAYERS:
            channels_second = not isinstance(child, nn.Linear) or output.ndim == 2
            if channels_second and not (isinstance(child, nn.ConvTranspose2d) and child.groups > 1):
                outputs[id(output)] = child, output
        elif child.track_running_stats and inputs and id(inputs[0]) in outputs:
            feeds[child] = outputs.pop(id(inputs[0]))[0]

    hooks = [child.register_forward_hook(note) for child in names if type(child) in LAYERS + NORMS]
    output = module(example)
    for hook in hooks:
        hook.remove()
    once = {names[n]: layer for n, layer in feeds.items() if calls[n] == calls[layer] == 1}
    return output, once
