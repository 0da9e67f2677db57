"""What the pose nets share: the last layers, and a start from ImageNet weights."""

from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path

import torch
from torch import Tensor, nn

from lit_tasks.core.checkpoint.format import read_checkpoint
from lit_tasks.core.checkpoint.rebuild import Rebuildable
from lit_tasks.core.checkpoint.weights import load_weights
from lit_tasks.core.nn.timm_models import timm_model

WEIGHT_SUFFIXES = (".pth", ".pt", ".ckpt", ".bin", ".safetensors", ".tar")


class HeatmapNet(Rebuildable, nn.Module):
    """A net that ends in a 1x1 ``final_layer``, which it can replace as timm's models do."""

    final_layer: nn.Conv2d

    @property
    def num_classes(self) -> int:
        return self.final_layer.out_channels

    def get_classifier(self) -> nn.Module:
        return self.final_layer

    def reset_classifier(self, num_classes: int, channels: int | None = None) -> None:
        self.final_layer = nn.Conv2d(channels or self.final_layer.in_channels, num_classes, 1)
        for parameter in self.final_layer.parameters():
            nn.init.normal_(parameter, std=0.001)

    def heatmaps(self, features: Tensor) -> Tensor:
        if self.training:
            return self.final_layer(features)
        # Half precision flattens a peak into ties, which spoils sub-pixel decoding.
        with torch.autocast(features.device.type, enabled=False):
            return self.final_layer(features.to(self.final_layer.weight.dtype))


def deconvolutions(widths: Sequence[int]) -> nn.Sequential:
    """From the first width through the others, doubling the resolution each time."""
    layers = nn.Sequential()
    for inputs, outputs in pairwise(widths):
        deconv = nn.ConvTranspose2d(inputs, outputs, 4, stride=2, padding=1, bias=False)
        nn.init.normal_(deconv.weight, std=0.001)
        layers.extend([deconv, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True)])
    return layers


def load_imagenet(trunk: nn.Module, pretrained: bool | str, default: str) -> None:
    """Fill every weight of ``trunk`` from a timm model or a file, or say which are missing."""
    if not pretrained:
        return
    source = default if pretrained is True else pretrained
    if source.lower().endswith(WEIGHT_SUFFIXES) or Path(source).expanduser().exists():
        weights = read_checkpoint(source).weights
    else:
        weights = timm_model(source, True, False, {}).state_dict()
    load_weights(trunk, weights, source, skip=weights.keys() - trunk.state_dict().keys())
