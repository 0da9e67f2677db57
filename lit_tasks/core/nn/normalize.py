"""Raw pixels to the values that a net was trained on."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from lit_tasks.core.errors import InputError

IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)
# Bicubic resizing of a float image overshoots 0..1 a little.
OVERSHOOT = 0.25


class Normalize(nn.Module):
    """``(pixels - mean) / std`` on uint8 pixels, or on float ones in 0..1.

    Three means turn a grey batch ``[B, 1, H, W]`` into three channels.

    Args:
        mean: One value, or one per channel, on the scale 0..1.
        std: Likewise.
    """

    scale: Tensor
    shift: Tensor

    def __init__(self, mean: Sequence[float], std: Sequence[float]) -> None:
        super().__init__()
        if len({len(mean), len(std)} - {1}) > 1:
            raise InputError(f"mean is {mean} and std is {std}. Give each one value per channel.")
        self.statistics = {"mean": list(mean), "std": list(std)}
        scale = 1 / torch.tensor(std).view(-1, 1, 1)
        shift = -torch.tensor(mean).view(-1, 1, 1) * scale
        self.register_buffer("scale", scale, persistent=False)
        self.register_buffer("shift", shift, persistent=False)
        self._range_checked = False

    def forward(self, pixels: Tensor) -> Tensor:
        if len(self.scale) > 1 and pixels.shape[1] not in (1, len(self.scale)):
            raise InputError(
                f"The images have {pixels.shape[1]} channels, but mean and std have "
                f"{len(self.scale)}. Batches are [B, C, H, W]."
            )
        if not pixels.is_floating_point():
            return torch.addcmul(self.shift, pixels.to(self.scale.dtype), self.scale / 255)
        # Reading values back stalls an accelerator, so there only the first batch is checked.
        if (pixels.is_cpu or not self._range_checked) and not torch.compiler.is_exporting():
            _check_range(pixels)
            self._range_checked = True
        return torch.addcmul(self.shift, pixels.to(self.scale.dtype), self.scale)


class Unnormalized(nn.Module):
    """Leaves float pixels as they are, and scales uint8 ones to 0..1."""

    statistics = None

    def forward(self, pixels: Tensor) -> Tensor:
        return pixels if pixels.is_floating_point() else pixels / 255


def _check_range(pixels: Tensor) -> None:
    low, high = pixels.min().item(), pixels.max().item()
    if low < -OVERSHOOT or high > 1 + OVERSHOOT:
        raise InputError(
            f"Pixels run from {low:.3g} to {high:.3g}, but the module takes uint8, or float in "
            "0..1, and normalises them itself. Remove your normalisation, or pass normalize=False."
        )


def normalization_for(
    net: nn.Module, mean: Sequence[float] | None = None, std: Sequence[float] | None = None
) -> Normalize:
    """The given statistics, else a timm net's own, else ImageNet's for RGB nets, else 0.5."""
    convolutions = (layer for layer in net.modules() if isinstance(layer, nn.Conv2d))
    channels = getattr(next(convolutions, None), "in_channels", None)
    default = {"mean": IMAGENET_MEAN, "std": IMAGENET_STD} | getattr(net, "pretrained_cfg", {})
    if channels != len(default["mean"]):
        default = {"mean": (0.5,), "std": (0.5,)}
    return Normalize(mean or default["mean"], std or default["std"])
