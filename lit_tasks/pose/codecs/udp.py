"""The codec of mmpose."""

from collections.abc import Sequence

import torch.nn.functional as F
from torch import Tensor

from lit_tasks.pose.codecs.base import Axis, Codec
from lit_tasks.pose.codecs.peaks import blurred_patches, newton_step


class UDPCodec(Codec):
    """Unbiased data processing (Huang et al., 2020), with DARK's decoding, as in mmpose.

    The corner pixels of a crop are the corner cells of its heatmap.
    """

    def axes(self, crop_size: Sequence[int], map_size: Sequence[int]) -> tuple[Axis, Axis]:
        rows, columns = ((m - 1) / (c - 1) for c, m in zip(crop_size, map_size, strict=True))
        return (rows, 0), (columns, 0)

    def gaussian_1d(self, centres: Tensor, cells: Tensor) -> tuple[Tensor, Tensor]:
        middle = (centres + 0.5).trunc()
        return self._gaussian(cells - centres) * ((cells - middle).abs() <= 3 * self.sigma), middle

    def refine(self, heatmaps: Tensor, cells: Tensor, peaks: Tensor) -> Tensor:
        patch = blurred_patches(heatmaps, cells, peaks, reach=1, radius=self._blur_radius)
        logs = F.hardtanh(patch, 0.001, 50).log()
        up_left, up, _, left, middle, right, _, down, down_right = logs.flatten(2).unbind(2)
        dxx, dyy = right - 2 * middle + left, down - 2 * middle + up
        dxy = (down_right + up_left - dxx - dyy) / 2 - middle
        return newton_step((right - left) / 2, (down - up) / 2, dxx, dyy, dxy)
