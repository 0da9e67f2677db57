"""GaitBase (Fan et al., 2023)."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from lit_tasks.core.blueprints import Rebuildable
from lit_tasks.core.errors import InputError
from lit_tasks.core.layers import Stage, conv3x3, shortcut

MAX_FRAMES_AT_ONCE = 256


class Block(nn.Module):
    """ResNet's basic block."""

    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        self.conv1 = conv3x3(inputs, outputs, stride)
        self.bn1 = nn.BatchNorm2d(outputs)
        self.conv2 = conv3x3(outputs, outputs)
        self.bn2 = nn.BatchNorm2d(outputs)
        self.downsample = shortcut(inputs, outputs, stride)

    def forward(self, maps: Tensor) -> Tensor:
        residual = self.bn2(self.conv2(F.relu(self.bn1(self.conv1(maps)), inplace=True)))
        return F.relu(residual + self.downsample(maps), inplace=True)


class GaitBase(Rebuildable, nn.Module):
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
        self.embedding_shape = (parts, embedding_size)
        widths: Sequence[int] = [width, width, 2 * width, 4 * width, 8 * width]
        stem = conv3x3(1, width, strides[0]), nn.BatchNorm2d(width), nn.ReLU(inplace=True)
        blocks = map(Block, widths, widths[1:], strides[1:])
        self.backbone = Stage(
            nn.Sequential(*stem), *blocks, checkpoint_activations=checkpoint_activations
        )
        self.dropout = nn.Dropout(dropout)
        self.part_weights = nn.Parameter(torch.empty(parts, widths[-1], embedding_size))
        for parameter in self.parameters():
            if parameter.ndim > 1:
                nn.init.xavier_uniform_(parameter)

    def forward(self, clips: Tensor, lengths: Tensor | None = None) -> Tensor:
        """Clips ``[B, T, H, W]`` to ``[B, parts, D]``. Frames past ``lengths [B]`` are padding."""
        if lengths is None:
            maps = self._maps(clips.flatten(0, 1)).unflatten(0, clips.shape[:2]).amax(1)
        else:
            real = torch.arange(clips.shape[1], device=clips.device) < lengths[:, None]
            sequences = self._maps(clips[real]).split(lengths.tolist())
            maps = torch.stack([frames.amax(0) for frames in sequences])
        parts = len(self.part_weights)
        if maps.shape[1] % parts:
            raise InputError(
                f"The feature map has {maps.shape[1]} rows, which {parts} parts do not divide. "
                "Change model.net.parts, model.net.strides or data.frame_size."
            )
        strips = maps.reshape(len(maps), parts, -1, maps.shape[3])
        pooled = self.dropout(strips.mean(2) + strips.amax(2))
        # The triplet margin is small beside the embeddings, and half precision would blur it.
        with torch.autocast(clips.device.type, enabled=False):
            return torch.einsum(
                "bpc,pcd->bpd", pooled.to(self.part_weights.dtype), self.part_weights
            )

    def _maps(self, frames: Tensor) -> Tensor:
        """Frames ``[N, H, W]`` to maps ``[N, h, w, C]``, the order they have in memory."""
        if self.training:
            return self.backbone(frames[:, None]).permute(0, 2, 3, 1)
        chunks = frames[:, None].split(MAX_FRAMES_AT_ONCE)
        return torch.cat([self.backbone(chunk).permute(0, 2, 3, 1) for chunk in chunks])
