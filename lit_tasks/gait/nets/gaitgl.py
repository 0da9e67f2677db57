"""GaitGL (Lin et al., 2021)."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from lit_tasks.gait.nets.base import GaitNet, check_rows
from lit_tasks.gait.nets.base import strips as cut_strips
from lit_tasks.gait.nets.packing import Packing


def _conv(inputs: int, outputs: int) -> nn.Conv3d:
    return nn.Conv3d(inputs, outputs, 3, padding=1, bias=False)


class GlobalLocal(nn.Module):
    """A 3D convolution of the whole map and one of each strip alone, added or stacked."""

    def __init__(self, inputs: int, outputs: int, strips: int, stacked: bool) -> None:
        super().__init__()
        self.whole, self.local = _conv(inputs, outputs), _conv(inputs, outputs)
        self.strips, self.stacked = strips, stacked

    def forward(self, clips: Tensor) -> Tensor:
        check_rows(clips.shape[3], self.strips)
        # The strips go through together, as samples: [B * strips, T, h, W, C] in memory.
        cut = clips.permute(0, 2, 3, 4, 1).unflatten(2, (self.strips, -1)).transpose(1, 2)
        local = self.local(cut.flatten(0, 1).permute(0, 4, 1, 2, 3)).permute(0, 2, 3, 4, 1)
        local = local.unflatten(0, (-1, self.strips)).transpose(1, 2).flatten(2, 3)
        both = F.leaky_relu(self.whole(clips)), F.leaky_relu(local.permute(0, 4, 1, 2, 3))
        return torch.cat(both, 3) if self.stacked else both[0] + both[1]


class GaitGL(GaitNet):
    """3D convolutions of whole maps and of strips, a generalised mean of each row, and a norm.

    It has a part for each row of a frame. Train it with a linear classifier. The variant for
    OU-MVLP and GREW has widths 32, 64, 128, 256, and 2 strips and 2 layers.

    Args:
        widths: The channels of the stem and of the three stages.
        strips: The strips that the local convolutions keep apart.
        layers: The convolutions of the stem and of each stage.
        parts: The number of parts. It must divide the frame's height.
    """

    time_stride = 3

    def __init__(
        self,
        widths: tuple[int, int, int, int] = (32, 64, 128, 128),
        strips: int = 8,
        layers: int = 1,
        parts: int = 64,
    ) -> None:
        super().__init__()
        self.context = self.time_stride * 4 * layers
        self.stem = nn.ModuleList(_conv(widths[0] if n else 1, widths[0]) for n in range(layers))
        in_time = (self.time_stride, 1, 1)
        self.shorten = nn.Conv3d(widths[0], widths[0], in_time, in_time, bias=False)
        self.stages = nn.ModuleList(
            nn.ModuleList(
                GlobalLocal(
                    widths[stage + (n > 0)],
                    widths[stage + 1],
                    strips,
                    (stage, n) == (2, layers - 1),
                )
                for n in range(layers)
            )
            for stage in range(3)
        )
        self.power = nn.Parameter(torch.tensor([6.5]))
        self.norm = nn.BatchNorm1d(widths[-1])
        self.build_parts(parts, widths[-1], widths[-1])

    def encode(self, frames: Tensor, packing: Packing) -> list[Tensor]:
        for conv in self.stem:
            frames = F.leaky_relu(packing.along_time(conv, frames))
        shorter = packing.strided(self.time_stride, frames.device)
        maps = F.leaky_relu(packing.along_time(self.shorten, frames, shorter))
        for number, stage in enumerate(self.stages):
            for layer in stage.children():
                maps = shorter.along_time(layer, maps)
            maps = F.max_pool2d(maps, 2) if number == 0 else maps
        return [maps]

    def to_parts(self, maxima: list[Tensor]) -> Tensor:
        cells = cut_strips(maxima[0].to(self.power.dtype), self.embedding_shape[0]).clamp(min=1e-6)
        # Relative to the peak, since the powers of small cells underflow and give a NaN gradient.
        peaks = cells.detach().amax(2)
        return peaks * (cells / peaks[:, :, None]).pow(self.power).mean(2).pow(1 / self.power)

    def forward(self, clips: Tensor, lengths: Tensor | None = None) -> Tensor:
        return self.norm(super().forward(clips, lengths).mT).mT
