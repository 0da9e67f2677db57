"""MobileFaceNet (Chen et al., 2018), with arcface_torch's widths and names for its weights."""

import math

import torch
from torch import Tensor, nn

from lit_tasks.core.checkpoint.rebuild import Rebuildable
from lit_tasks.core.io.images import Size, height_and_width
from lit_tasks.core.nn.layers import check_size

FINAL_CHANNELS = 512


class Layers(nn.Module):
    """Layers in sequence, to which the input may be added."""

    def __init__(self, *layers: nn.Module, residual: bool = False) -> None:
        super().__init__()
        self.layers = nn.Sequential(*layers)
        self.residual = residual

    def forward(self, features: Tensor) -> Tensor:
        return features + self.layers(features) if self.residual else self.layers(features)


def _linear_unit(conv: nn.Conv2d) -> Layers:
    return Layers(conv, nn.BatchNorm2d(conv.out_channels))


def _unit(inputs: int, outputs: int, kernel: int, stride: int = 1, groups: int = 1) -> Layers:
    conv = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, groups=groups, bias=False)
    return Layers(conv, nn.BatchNorm2d(outputs), nn.PReLU(outputs))


def _bottleneck(inputs: int, inner: int, outputs: int, stride: int) -> Layers:
    return Layers(
        _unit(inputs, inner, 1),
        _unit(inner, inner, 3, stride, groups=inner),
        _linear_unit(nn.Conv2d(inner, outputs, 1, bias=False)),
        residual=stride == 1,
    )


def _stage(channels: int, inner: int, blocks: int) -> Layers:
    return Layers(*(_bottleneck(channels, inner, channels, stride=1) for _ in range(blocks)))


class MobileFaceNet(Rebuildable, nn.Module):
    """Faces ``[B, 3, H, W]`` to embeddings ``[B, embedding_size]``.

    The defaults are arcface_torch's ``mbf``. Its ``mbf_large`` has blocks (2, 8, 12, 4) and
    width 256.

    Args:
        blocks: The residual blocks of each stage. A first stage of one is a grouped convolution.
        width: The channels of the first two stages, a multiple of 64; the others have twice that.
        image_size: Height and width of the faces, in pixels.
        embedding_size: The length of an embedding.
    """

    def __init__(
        self,
        blocks: tuple[int, int, int, int] = (1, 4, 6, 2),
        width: int = 128,
        image_size: Size = 112,
        embedding_size: int = 512,
    ) -> None:
        super().__init__()
        self.image_size = height_and_width(image_size)
        self.embedding_size = embedding_size
        self.layers = nn.Sequential(
            _unit(3, width, 3, stride=2),
            _unit(width, width, 3, groups=64) if blocks[0] == 1 else _stage(width, 128, blocks[0]),
            _bottleneck(width, 128, width, stride=2),
            _stage(width, 128, blocks[1]),
            _bottleneck(width, 256, 2 * width, stride=2),
            _stage(2 * width, 256, blocks[2]),
            _bottleneck(2 * width, 512, 2 * width, stride=2),
            _stage(2 * width, 256, blocks[3]),
        )
        self.conv_sep = _unit(2 * width, FINAL_CHANNELS, 1)
        rows, columns = (math.ceil(side / 16) for side in self.image_size)
        whole_map = nn.Conv2d(
            FINAL_CHANNELS, FINAL_CHANNELS, (rows, columns), groups=FINAL_CHANNELS, bias=False
        )
        self.features = Layers(
            _linear_unit(whole_map),
            nn.Flatten(),
            nn.Linear(FINAL_CHANNELS, embedding_size, bias=False),
            nn.BatchNorm1d(embedding_size),
        )
        for layer in self.modules():
            if isinstance(layer, nn.Conv2d | nn.Linear):
                nn.init.kaiming_normal_(layer.weight, mode="fan_out")

    def forward(self, faces: Tensor) -> Tensor:
        check_size(faces, self.image_size)
        maps = self.conv_sep(self.layers(faces))
        # Little work, and the embedding keeps its precision.
        with torch.autocast(faces.device.type, enabled=False):
            return self.features(maps.to(next(self.features.parameters()).dtype))
