"""Keypoints to heatmaps and back, a batch at a time on the device. Sizes are (height, width)."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from lit_tasks.core.blueprints import Rebuildable
from lit_tasks.pose.peaks import blurred_patches, newton_step, patches, peaks_of

Axis = tuple[float, float]
"""Cells per crop pixel, and the cell of pixel 0."""


class Codec(Rebuildable):
    """What codecs share. Weights give wrong points with any codec but the one they learned.

    Args:
        sigma: The spread of a target's Gaussian, in heatmap cells.
    """

    def __init__(self, sigma: float = 2.0) -> None:
        self.sigma = sigma

    def axes(self, crop_size: Sequence[int], map_size: Sequence[int]) -> tuple[Axis, Axis]:
        """Where a crop's rows and columns fall on its heatmap."""
        raise NotImplementedError

    def bell(self, centres: Tensor, cells: Tensor) -> tuple[Tensor, Tensor]:
        """A target along one axis, and the middle of the window that must reach the map."""
        raise NotImplementedError

    def refine(self, heatmaps: Tensor, cells: Tensor, peaks: Tensor) -> Tensor:
        """The step ``[B, K, 2]`` from each highest cell to the point."""
        raise NotImplementedError

    def encode(
        self, keypoints: Tensor, visible: Tensor, crop_size: Sequence[int], map_size: Sequence[int]
    ) -> tuple[Tensor, Tensor]:
        """Targets ``[B, K, h, w]`` with peaks of 1, and weights ``[B, K]``.

        The weight is 0 where a point is unlabelled, or too far outside for its Gaussian to show.
        """
        shown, bells, reach = visible[..., None] > 0, [], 3 * self.sigma
        places = keypoints.float().flip(-1).split(1, -1)
        for place, axis, length in zip(
            places, self.axes(crop_size, map_size), map_size, strict=True
        ):
            cells = torch.arange(length, device=place.device)
            bell, middle = self.bell(place * axis[0] + axis[1], cells)
            shown = shown & (middle - reach < length) & ((middle + reach + 1).trunc() >= 0)
            bells.append(bell)
        rows, columns = (bell.where(shown, 0) for bell in bells)
        return rows[..., :, None] * columns[..., None, :], shown[..., 0].float()

    def decode(self, heatmaps: Tensor, crop_size: Sequence[int]) -> tuple[Tensor, Tensor]:
        """Points ``[B, K, 2]`` in crop pixels, and the height of their peaks ``[B, K]``."""
        with torch.autocast(heatmaps.device.type, enabled=False):
            heatmaps = heatmaps.float().contiguous()
            cells, peaks = peaks_of(heatmaps)
            places = (cells + self.refine(heatmaps, cells, peaks)).unbind(-1)
        axes = self.axes(crop_size, heatmaps.shape[2:])[::-1]
        pixels = [(place - axis[1]) / axis[0] for place, axis in zip(places, axes, strict=True)]
        return torch.stack(pixels, -1), peaks

    def unmirror(self, heatmaps: Tensor) -> Tensor:
        """A mirrored crop's heatmaps, laid over the crop itself."""
        return heatmaps.flip(-1)

    def _gaussian(self, gaps: Tensor) -> Tensor:
        return torch.exp(-gaps.square() / (2 * self.sigma**2))

    @property
    def _blur_radius(self) -> int:
        """DARK blurs with 11 taps at sigma 2, and with 17 at 3."""
        return max(1, round(3 * self.sigma) - 1)


class UDPCodec(Codec):
    """Unbiased data processing (Huang et al., 2020), with DARK's decoding, as in mmpose.

    The corner pixels of a crop are the corner cells of its heatmap.
    """

    def axes(self, crop_size: Sequence[int], map_size: Sequence[int]) -> tuple[Axis, Axis]:
        rows, columns = ((m - 1) / (c - 1) for c, m in zip(crop_size, map_size, strict=True))
        return (rows, 0), (columns, 0)

    def bell(self, centres: Tensor, cells: Tensor) -> tuple[Tensor, Tensor]:
        middle = (centres + 0.5).trunc()
        return self._gaussian(cells - centres) * ((cells - middle).abs() <= 3 * self.sigma), middle

    def refine(self, heatmaps: Tensor, cells: Tensor, peaks: Tensor) -> Tensor:
        patch = blurred_patches(heatmaps, cells, peaks, reach=1, radius=self._blur_radius)
        logs = F.hardtanh(patch, 0.001, 50).log()
        up_left, up, _, left, middle, right, _, down, down_right = logs.flatten(2).unbind(2)
        dxx, dyy = right - 2 * middle + left, down - 2 * middle + up
        dxy = (down_right + up_left - dxx - dyy) / 2 - middle
        return newton_step((right - left) / 2, (down - up) / 2, dxx, dyy, dxy)


class DARKCodec(Codec):
    """Distribution-aware coordinates (Zhang et al., 2020), as in TransPose.

    The centres of a crop and its heatmap coincide, and both axes take the scale of the width.
    """

    def axes(self, crop_size: Sequence[int], map_size: Sequence[int]) -> tuple[Axis, Axis]:
        scale = (map_size[1] - 1) / (crop_size[1] - 1)
        return (scale, (map_size[0] - 1 - scale * (crop_size[0] - 1)) / 2), (scale, 0)

    def bell(self, centres: Tensor, cells: Tensor) -> tuple[Tensor, Tensor]:
        return self._gaussian(cells - centres), centres

    def refine(self, heatmaps: Tensor, cells: Tensor, peaks: Tensor) -> Tensor:
        patch = blurred_patches(heatmaps, cells, peaks, reach=2, radius=self._blur_radius)
        logs = patch.clamp(min=1e-10).log()
        row, column = logs[..., 2, :], logs[..., :, 2]
        dx, dy = ((line[..., 3] - line[..., 1]) / 2 for line in (row, column))
        dxx, dyy = ((line[..., 4] - 2 * line[..., 2] + line[..., 0]) / 4 for line in (row, column))
        dxy = (logs[..., 3, 3] - logs[..., 1, 3] - logs[..., 3, 1] + logs[..., 1, 1]) / 4
        return newton_step(dx, dy, dxx, dyy, dxy) * _inside(cells, heatmaps, far_margin=2)


class HRNetCodec(Codec):
    """Targets on whole cells, decoded with a quarter step, as in SimpleBaseline and HRNet."""

    def axes(self, crop_size: Sequence[int], map_size: Sequence[int]) -> tuple[Axis, Axis]:
        return (map_size[0] / crop_size[0], 0), (map_size[1] / crop_size[1], 0)

    def bell(self, centres: Tensor, cells: Tensor) -> tuple[Tensor, Tensor]:
        middle = (centres + 0.5).trunc()
        return self._gaussian(cells - middle) * ((cells - middle).abs() <= 3 * self.sigma), middle

    def refine(self, heatmaps: Tensor, cells: Tensor, peaks: Tensor) -> Tensor:
        _, up, _, left, _, right, _, down, _ = patches(heatmaps, cells).flatten(2).unbind(2)
        slopes = torch.stack([right - left, down - up], -1)
        return slopes.sign() / 4 * _inside(cells, heatmaps, far_margin=1)

    def unmirror(self, heatmaps: Tensor) -> Tensor:
        # The last cell lies short of the last pixel, so a mirror moves points most of a cell left.
        mirrored = heatmaps.flip(-1)
        return torch.cat([mirrored[..., :1], mirrored[..., :-1]], -1)


def _inside(cells: Tensor, heatmaps: Tensor, far_margin: int) -> Tensor:
    """``[B, K, 1]``: which peaks are far enough from the border to be refined."""
    (x, y), (height, width) = cells.split(1, -1), heatmaps.shape[2:]
    return (x > 1) & (y > 1) & (x < width - far_margin) & (y < height - far_margin)
