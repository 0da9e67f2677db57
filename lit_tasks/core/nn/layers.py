"""Parts that the nets of several tasks use."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm
from torch.utils.checkpoint import checkpoint
from torch.utils.module_tracker import ModuleTracker

from lit_tasks.core.errors import InputError

# Other nets may call .view() on a feature map, which fails in channels-last.
CHANNELS_LAST_PACKAGES = {"lit_tasks", "timm", "torch", "torchvision"}


def in_fastest_layout(net: nn.Module) -> nn.Module:
    known = all(type(m).__module__.split(".")[0] in CHANNELS_LAST_PACKAGES for m in net.modules())
    if getattr(net, "channels_last", known):
        for layer in net.modules():
            if isinstance(layer, nn.Conv2d | nn.ConvTranspose2d):
                layer.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
            elif isinstance(layer, nn.Conv3d):
                layer.to(memory_format=torch.channels_last_3d)  # type: ignore[call-overload]
    return net


def guard_narrow_maps(net: nn.Module) -> None:
    """torch 2.14's bf16 CPU kernel gives wrong gradients on a map narrower than its stride."""
    for layer in net.modules():
        if isinstance(layer, nn.Conv2d) and layer.stride[1] > 1 and layer.kernel_size[1] > 1:
            layer.register_forward_hook(_in_fp32_if_narrow)


def _in_fp32_if_narrow(layer: Any, inputs: tuple[Tensor, ...], output: Tensor) -> Tensor | None:
    maps = inputs[0]
    if not (layer.training and maps.is_cpu and maps.shape[-1] < layer.stride[1]):
        return None
    with torch.autocast("cpu", enabled=False):
        return layer.forward(maps.to(layer.weight.dtype), *inputs[1:]).to(output.dtype)


def batch_norms(module: nn.Module) -> list[_BatchNorm]:
    return [layer for layer in module.modules() if isinstance(layer, _BatchNorm)]


def check_size(images: Tensor, size: tuple[int, int]) -> None:
    """Refuse images of another size than a net was built for."""
    if images.shape[-2:] != size:
        raise InputError(
            f"The images are {tuple(images.shape[-2:])} pixels, but the net is built for {size}. "
            "Give data.image_size and model.net.image_size one value."
        )


def conv3x3(inputs: int, outputs: int, stride: int = 1) -> nn.Conv2d:
    return nn.Conv2d(inputs, outputs, 3, stride, padding=1, bias=False)


def shortcut(inputs: int, outputs: int, stride: int) -> nn.Module:
    """A residual block's skip path: a 1x1 conv and BN if the shape changes."""
    if stride == 1 and inputs == outputs:
        return nn.Identity()
    conv = _NarrowShortcut if inputs < 16 else nn.Conv2d
    return nn.Sequential(conv(inputs, outputs, 1, stride, bias=False), nn.BatchNorm2d(outputs))


class _NarrowShortcut(nn.Conv2d):
    """Strides by slicing: with so few channels, torch 2.14's own CPU kernel corrupts memory."""

    def forward(self, input: Tensor) -> Tensor:
        return F.conv2d(input[..., :: self.stride[0], :: self.stride[1]], self.weight)


class Stage(nn.Sequential):
    """Blocks in sequence, which can recompute their activations in backward to save memory."""

    def __init__(self, *blocks: nn.Module, checkpoint_activations: bool = False) -> None:
        super().__init__(*blocks)
        self.checkpoint_activations = checkpoint_activations
        if checkpoint_activations:
            guard_statistics(self)

    def forward(self, features: Tensor) -> Tensor:
        if not (self.checkpoint_activations and torch.is_grad_enabled()):
            return super().forward(features)
        for block in self:
            features = checkpoint(block, features, use_reentrant=False)
        return features


class _SecondPassGuard:
    """Stops a batch norm that is recomputed in backward from counting its batch twice."""

    def __init__(self, norm: _BatchNorm) -> None:
        self.momentum = norm.momentum
        norm.register_forward_pre_hook(self.hold)
        norm.register_forward_hook(self.release, always_call=True)

    def hold(self, norm: _BatchNorm, *_: Any) -> None:
        if _recomputing():
            self.momentum, norm.momentum = norm.momentum, 0.0

    def release(self, norm: _BatchNorm, *_: Any) -> None:
        if _recomputing():
            norm.momentum = self.momentum


def _recomputing() -> bool:
    # The compiler recomputes without side effects.
    return not torch.compiler.is_compiling() and ModuleTracker().is_bw


def guard_statistics(module: nn.Module) -> None:
    for norm in batch_norms(module):
        _SecondPassGuard(norm)
