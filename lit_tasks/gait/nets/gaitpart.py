"""GaitPart (Fan et al., 2020)."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from lit_tasks.core.errors import InputError
from lit_tasks.gait.nets.base import GaitNet, pool_strips
from lit_tasks.gait.nets.packing import Packing
from lit_tasks.gait.nets.plain import joined, plain_stages

SQUEEZE = 4


class MicroMotion(nn.Module):
    """Each part's mean plus maximum over a few frames, gated by two convolutions along time.

    The parts are the convolutions' groups, so features are ``[F, parts * C]``.
    """

    def __init__(self, parts: int, channels: int, second_kernel: int, window: int) -> None:
        super().__init__()
        wide, narrow = parts * channels, parts * (channels // SQUEEZE)
        self.squeeze = nn.Conv1d(wide, narrow, 3, padding=1, groups=parts, bias=False)
        self.expand = nn.Conv1d(
            narrow, wide, second_kernel, padding="same", groups=parts, bias=False
        )
        self.window = window

    def forward(self, features: Tensor, packing: Packing) -> Tensor:
        # As 2-D pools, since max_pool1d would fix the frames of an exported net.
        clips, pool = packing.pad(features).mT, ((1, self.window), 1, (0, self.window // 2))
        hidden = packing.pack(F.leaky_relu(self.squeeze(clips)).mT)
        gates = self.expand(packing.pad(hidden).mT).sigmoid()
        peaks = F.max_pool2d(packing.pad(features, -torch.inf).mT[:, :, None], *pool)
        return packing.pack(gates.mT) * packing.pack(
            (F.avg_pool2d(clips[:, :, None], *pool) + peaks)[:, :, 0].mT
        )


class GaitPart(GaitNet):
    """Convolutions within strips on each frame, then each part's short-range motion.

    Args:
        widths: The channels of each stage: 32, 64, 128, 256 for OU-MVLP and GREW.
        strips: The strips that each stage's convolutions keep apart: then 1, 1, 8, 8.
        parts: The number of parts. It must divide a quarter of the frame's height.
    """

    context = 2

    def __init__(
        self,
        widths: Sequence[int] = (32, 64, 128),
        strips: Sequence[int] = (1, 4, 8),
        parts: int = 16,
    ) -> None:
        super().__init__()
        if len(strips) != len(widths):
            raise InputError(f"There are {len(widths)} widths. Give as many strips.")
        self.backbone = joined(plain_stages(widths, strips))
        self.motions = nn.ModuleList(
            MicroMotion(parts, widths[-1], *sizes) for sizes in ((1, 3), (3, 5))
        )
        self.build_parts(parts, widths[-1], widths[-1])
        for weight in self.motions.parameters():
            for own in weight.detach().chunk(parts):
                nn.init.xavier_uniform_(own)

    def encode(self, frames: Tensor, packing: Packing) -> list[Tensor]:
        parts = pool_strips(self.backbone(frames), self.embedding_shape[:1]).flatten(1)
        short, long = (motion(parts, packing) for motion in self.motions)
        return [short + long]

    def to_parts(self, maxima: list[Tensor]) -> Tensor:
        return maxima[0].unflatten(1, self.embedding_shape)
