"""Nets of plain convolutions: OpenGait's Baseline, and GaitSet (Chao et al., 2019)."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from lit_tasks.gait.nets.base import GaitNet, check_rows, pool_strips
from lit_tasks.gait.nets.packing import Packing

POOLED_STAGES = 2


class StripConv(nn.Conv2d):
    """A convolution that sees nothing across the borders between horizontal strips."""

    def __init__(self, inputs: int, outputs: int, kernel: int, strips: int) -> None:
        super().__init__(inputs, outputs, kernel, padding=kernel // 2, bias=False)
        self.strips = strips

    def forward(self, input: Tensor) -> Tensor:
        count, channels, rows, columns = input.shape
        check_rows(rows, self.strips)
        # In channels-last, strips become samples without a copy.
        cut = input.permute(0, 2, 3, 1).reshape(count * self.strips, -1, columns, channels)
        output = super().forward(cut.permute(0, 3, 1, 2)).permute(0, 2, 3, 1)
        return output.reshape(count, rows, columns, -1).permute(0, 3, 1, 2)


def plain_stages(widths: Sequence[int], strips: Sequence[int] | None = None) -> list[nn.Sequential]:
    """Two convolutions with leaky ReLUs for each width. The first two stages end in a pool."""
    stages = []
    for stage, outputs in enumerate(widths):
        inputs, kernel = (widths[stage - 1], 3) if stage else (1, 5)
        cuts = strips[stage] if strips else 1
        convs = StripConv(inputs, outputs, kernel, cuts), StripConv(outputs, outputs, 3, cuts)
        layers = [layer for conv in convs for layer in (conv, nn.LeakyReLU(inplace=True))]
        stages.append(nn.Sequential(*layers, *([nn.MaxPool2d(2)] if stage < POOLED_STAGES else [])))
    return stages


def joined(stages: Sequence[nn.Sequential]) -> nn.Sequential:
    return nn.Sequential(*(layer for stage in stages for layer in stage))


class GaitBaseline(GaitNet):
    """Plain convolutions on each frame, a maximum over time, and a pyramid of strips.

    Args:
        widths: The channels of each stage: 32, 64, 128, 256 for OU-MVLP and GREW.
        pyramid: The strips of each level; each must divide a quarter of the frame's height.
        embedding_size: D, the length of a strip's embedding.
    """

    def __init__(
        self,
        widths: Sequence[int] = (64, 128, 256),
        pyramid: Sequence[int] = (16, 8, 4, 2, 1),
        embedding_size: int = 256,
    ) -> None:
        super().__init__()
        self.backbone, self.pyramid = joined(plain_stages(widths)), pyramid
        self.build_parts(sum(pyramid), widths[-1], embedding_size)

    def encode(self, frames: Tensor, packing: Packing) -> list[Tensor]:
        return [self.backbone(frames)]

    def to_parts(self, maxima: list[Tensor]) -> Tensor:
        return pool_strips(maxima[0], self.pyramid)


class GaitSet(GaitNet):
    """A branch on the frames, and a second one that takes up each stage's maximum over time.

    Args:
        widths: The channels of the three stages: 64, 128, 256 for OU-MVLP and GREW.
        pyramid: The strips of each level; each must divide a quarter of the frame's height.
        embedding_size: D, the length of a strip's embedding.
    """

    def __init__(
        self,
        widths: Sequence[int] = (32, 64, 128),
        pyramid: Sequence[int] = (16, 8, 4, 2, 1),
        embedding_size: int = 256,
    ) -> None:
        super().__init__()
        self.frame_stages = nn.ModuleList(plain_stages(widths))
        self.set_stages = nn.ModuleList(plain_stages(widths)[1:])
        self.pyramid = pyramid
        self.build_parts(2 * sum(pyramid), widths[-1], embedding_size)

    def encode(self, frames: Tensor, packing: Packing) -> list[Tensor]:
        features = [frames]
        for stage in self.frame_stages:
            features.append(stage(features[-1]))
        return features[1:]

    def to_parts(self, maxima: list[Tensor]) -> Tensor:
        merged = maxima[0]
        for stage, maximum in zip(self.set_stages, maxima[1:], strict=True):
            merged = stage(merged) + maximum
        return torch.cat([pool_strips(maps, self.pyramid) for maps in (maxima[-1], merged)], 1)
