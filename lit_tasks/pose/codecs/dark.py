"""The codec of TransPose."""

from collections.abc import Sequence

from torch import Tensor

from lit_tasks.pose.codecs.base import Axis, Codec
from lit_tasks.pose.codecs.peaks import away_from_border, blurred_patches, newton_step


class DARKCodec(Codec):
    """Distribution-aware coordinates (Zhang et al., 2020), as in TransPose.

    The centres of a crop and its heatmap coincide, and both axes take the scale of the width.
    """

    def axes(self, crop_size: Sequence[int], map_size: Sequence[int]) -> tuple[Axis, Axis]:
        scale = (map_size[1] - 1) / (crop_size[1] - 1)
        return (scale, (map_size[0] - 1 - scale * (crop_size[0] - 1)) / 2), (scale, 0)

    def gaussian_1d(self, centres: Tensor, cells: Tensor) -> tuple[Tensor, Tensor]:
        return self._gaussian(cells - centres), centres

    def refine(self, heatmaps: Tensor, cells: Tensor, peaks: Tensor) -> Tensor:
        patch = blurred_patches(heatmaps, cells, peaks, reach=2, radius=self._blur_radius)
        logs = patch.clamp(min=1e-10).log()
        row, column = logs[..., 2, :], logs[..., :, 2]
        dx, dy = ((line[..., 3] - line[..., 1]) / 2 for line in (row, column))
        dxx, dyy = ((line[..., 4] - 2 * line[..., 2] + line[..., 0]) / 4 for line in (row, column))
        dxy = (logs[..., 3, 3] - logs[..., 1, 3] - logs[..., 3, 1] + logs[..., 1, 1]) / 4
        return newton_step(dx, dy, dxx, dyy, dxy) * away_from_border(cells, heatmaps, far_margin=2)
