"""GaitBase (Fan et al., 2023) and DeepGaitV2 (Fan et al., 2023), which adds depth and time."""

from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from lit_tasks.core.nn.layers import Stage, conv3x3, guard_statistics, shortcut
from lit_tasks.gait.nets.base import GaitNet, pool_strips
from lit_tasks.gait.nets.packing import Packing


def _stem(width: int, stride: int = 1) -> nn.Sequential:
    return nn.Sequential(conv3x3(1, width, stride), nn.BatchNorm2d(width), nn.ReLU(inplace=True))


class Block(nn.Module):
    """ResNet's basic block, on each frame alone."""

    context = 0

    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        self.conv1 = self.make_conv(inputs, outputs, stride)
        self.bn1 = nn.BatchNorm2d(outputs)
        self.conv2 = self.make_conv(outputs, outputs, 1)
        self.bn2 = nn.BatchNorm2d(outputs)
        self.downsample = shortcut(inputs, outputs, stride)

    def make_conv(self, inputs: int, outputs: int, stride: int) -> nn.Module:
        return conv3x3(inputs, outputs, stride)

    def residual(self, maps: Tensor, packing: Packing) -> Tensor:
        return self.conv2(F.relu(self.bn1(self.conv1(maps)), inplace=True))

    def forward(self, maps: Tensor, packing: Packing | None = None) -> Tensor:
        residual = self.bn2(self.residual(maps, packing or Packing(maps.shape[0], 1)))
        return F.relu(residual + self.downsample(maps), inplace=True)


class Block3D(Block):
    """With 3x3x3 convolutions."""

    context = 2

    def make_conv(self, inputs: int, outputs: int, stride: int) -> nn.Module:
        return nn.Conv3d(inputs, outputs, 3, (1, stride, stride), padding=1, bias=False)

    def residual(self, maps: Tensor, packing: Packing) -> Tensor:
        maps = F.relu(self.bn1(packing.along_time(self.conv1, maps)), inplace=True)
        return packing.along_time(self.conv2, maps)


class BlockP3D(Block):
    """With a residual convolution along time between the two in space."""

    context = 1

    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__(inputs, outputs, stride)
        self.temporal = nn.Conv2d(outputs, outputs, (3, 1), padding=(1, 0), bias=False)
        self.temporal_bn = nn.BatchNorm2d(outputs)

    def residual(self, maps: Tensor, packing: Packing) -> Tensor:
        maps = F.relu(self.bn1(self.conv1(maps)), inplace=True)
        motion = packing.along_time(
            lambda x: self.temporal(x.flatten(3)).unflatten(3, x.shape[3:]), maps
        )
        return self.conv2(F.relu(maps + self.temporal_bn(motion), inplace=True))


class GaitBase(GaitNet):
    """A ResNet on each frame, a maximum over time, and a linear layer for each horizontal strip.

    Args:
        width: The channels of the first block; each of the next three doubles them.
        strides: The stride of the stem and of each of the four blocks.
        parts: The number of strips. It must divide the frame's height over the strides' product.
        embedding_size: D, the length of a strip's embedding.
        dropout: The share of each strip's features that is dropped.
        checkpoint_activations: Recompute activations in backward, to save memory.
    """

    def __init__(
        self,
        width: int = 64,
        strides: tuple[int, int, int, int, int] = (1, 1, 2, 2, 1),
        parts: int = 16,
        embedding_size: int = 256,
        dropout: float = 0.0,
        checkpoint_activations: bool = False,
    ) -> None:
        super().__init__()
        widths = [width, width, 2 * width, 4 * width, 8 * width]
        blocks = _stem(width, strides[0]), *map(Block, widths, widths[1:], strides[1:])
        self.backbone = Stage(*blocks, checkpoint_activations=checkpoint_activations)
        self.dropout = nn.Dropout(dropout)
        self.build_parts(parts, widths[-1], embedding_size)

    def encode(self, frames: Tensor, packing: Packing) -> list[Tensor]:
        return [self.backbone(frames)]

    def to_parts(self, maxima: list[Tensor]) -> Tensor:
        return self.dropout(pool_strips(maxima[0], self.embedding_shape[:1]))


class DeepGaitV2(GaitNet):
    """GaitBase with more blocks, which from the second stage on also look along time.

    Args:
        mode: Those stages' convolutions: in space alone, in space and time, or in each in turn.
        depths: The blocks of each stage: 1, 4, 4, 1 for Gait3D and GREW.
        width: The channels of the first stage; each of the next three doubles them.
        parts: The number of strips. It must divide a quarter of the frame's height.
        checkpoint_activations: Recompute activations in backward, to save memory.
    """

    def __init__(
        self,
        mode: Literal["2d", "3d", "p3d"] = "p3d",
        depths: tuple[int, int, int, int] = (1, 1, 1, 1),
        width: int = 64,
        parts: int = 16,
        checkpoint_activations: bool = False,
    ) -> None:
        super().__init__()
        self.stem, self.stages = _stem(width), nn.ModuleList()
        for stage, (depth, stride) in enumerate(zip(depths, (1, 2, 2, 1), strict=True)):
            kind = {"2d": Block, "3d": Block3D, "p3d": BlockP3D}[mode if stage else "2d"]
            outputs = width * 2**stage
            first = kind(max(width, outputs // 2), outputs, stride)
            self.stages.append(
                nn.ModuleList([first, *(kind(outputs, outputs, 1) for _ in range(depth - 1))])
            )
            self.context += depth * kind.context
        self.checkpoint_activations = checkpoint_activations
        if checkpoint_activations:
            guard_statistics(self.stages)
        self.build_parts(parts, 8 * width, 4 * width)

    def encode(self, frames: Tensor, packing: Packing) -> list[Tensor]:
        maps, recompute = self.stem(frames), self.checkpoint_activations and torch.is_grad_enabled()
        for block in (block for stage in self.stages for block in stage.children()):
            maps = (
                checkpoint(block, maps, packing, use_reentrant=False)
                if recompute
                else block(maps, packing)
            )
        return [maps]

    def to_parts(self, maxima: list[Tensor]) -> Tensor:
        return pool_strips(maxima[0], self.embedding_shape[:1])
