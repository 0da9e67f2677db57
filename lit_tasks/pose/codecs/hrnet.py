"""The codec of SimpleBaseline and HRNet."""

from collections.abc import Sequence

import torch
from torch import Tensor

from lit_tasks.pose.codecs.base import Axis, Codec
from lit_tasks.pose.codecs.peaks import away_from_border, patches


class HRNetCodec(Codec):
    """Targets on whole cells, decoded with a quarter step, as in SimpleBaseline and HRNet."""

    def axes(self, crop_size: Sequence[int], map_size: Sequence[int]) -> tuple[Axis, Axis]:
        return (map_size[0] / crop_size[0], 0), (map_size[1] / crop_size[1], 0)

    def gaussian_1d(self, centres: Tensor, cells: Tensor) -> tuple[Tensor, Tensor]:
        middle = (centres + 0.5).trunc()
        return self._gaussian(cells - middle) * ((cells - middle).abs() <= 3 * self.sigma), middle

    def refine(self, heatmaps: Tensor, cells: Tensor, peaks: Tensor) -> Tensor:
        _, up, _, left, _, right, _, down, _ = patches(heatmaps, cells).flatten(2).unbind(2)
        gradient = torch.stack([right - left, down - up], -1)
        return gradient.sign() / 4 * away_from_border(cells, heatmaps, far_margin=1)

    def flip_back(self, heatmaps: Tensor) -> Tensor:
        # The last cell lies short of the last pixel, so a mirror moves points most of a cell left.
        mirrored = heatmaps.flip(-1)
        return torch.cat([mirrored[..., :1], mirrored[..., :-1]], -1)
