"""Keypoints to heatmaps and back, a batch at a time on the device."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from lit_tasks.core.blueprints import Rebuildable


def peaks_of(heatmaps: Tensor) -> tuple[Tensor, Tensor]:
    """Each map's highest cell as x, y ``[B, K, 2]``, and its value ``[B, K]``."""
    values, cells = heatmaps.flatten(2).max(2)
    return torch.stack([cells % heatmaps.shape[3], cells // heatmaps.shape[3]], dim=-1), values


class UDPCodec(Rebuildable):
    """Unbiased data processing (Huang et al., 2020), with DARK's decoding (Zhang et al., 2020).

    The corner pixels of a crop are the corner cells of its heatmap. Sizes are (height, width).

    Args:
        sigma: The spread of a target's Gaussian, in heatmap cells.
    """

    def __init__(self, sigma: float = 2.0) -> None:
        self.sigma = sigma

    def encode(
        self, keypoints: Tensor, visible: Tensor, crop_size: Sequence[int], map_size: Sequence[int]
    ) -> tuple[Tensor, Tensor]:
        """Targets ``[B, K, h, w]`` with peaks of 1, and weights ``[B, K]``.

        The weight is 0 where a point is unlabelled, or too far outside for its Gaussian to show.
        """
        labelled = visible > 0
        x, y = _rescaled(keypoints.float(), crop_size, map_size).unbind(-1)
        rows = self._bell(y, labelled, map_size[0])
        columns = self._bell(x, labelled, map_size[1])
        weights = (rows.amax(-1) > 0) & (columns.amax(-1) > 0)
        return rows[..., :, None] * columns[..., None, :], weights.float()

    def _bell(self, centres: Tensor, labelled: Tensor, length: int) -> Tensor:
        cells, centres = torch.arange(length, device=centres.device), centres[..., None]
        near = (cells - (centres + 0.5).floor()).abs() <= 3 * self.sigma
        bell = torch.exp(-(cells - centres).square() / (2 * self.sigma**2))
        return torch.where(near & labelled[..., None], bell, 0)

    def decode(self, heatmaps: Tensor, crop_size: Sequence[int]) -> tuple[Tensor, Tensor]:
        """Points ``[B, K, 2]`` in crop pixels, and the height of their peaks ``[B, K]``."""
        with torch.autocast(heatmaps.device.type, enabled=False):
            cells, peaks = peaks_of(heatmaps.float())
            points = cells + _newton_step(self._smooth_log(heatmaps.float(), cells, peaks))
        return _rescaled(points, heatmaps.shape[2:], crop_size), peaks

    def _smooth_log(self, heatmaps: Tensor, cells: Tensor, peaks: Tensor) -> Tensor:
        """The log of the blurred maps in the 3x3 cells round each peak, ``[B, K, 3, 3]``."""
        # DARK blurs with 11 taps at sigma 2 and 17 at 3, and OpenCV derives the spread from that.
        radius = max(1, round(3 * self.sigma) - 1)
        spread = 0.3 * (radius - 1) + 0.8

        def blur_weights(centres: Tensor, length: int) -> Tensor:
            around = torch.arange(-1, 2, device=centres.device)
            places = (centres[..., None] + around).clamp(0, length - 1)
            gaps = torch.arange(length, device=centres.device) - places[..., None]
            return torch.exp(-gaps.square() / (2 * spread**2)) * (gaps.abs() <= radius)

        # Only these nine cells are needed, so the blur is two thin products and not a convolution.
        rows = blur_weights(cells[..., 1], heatmaps.shape[2])
        columns = blur_weights(cells[..., 0], heatmaps.shape[3])
        patch = rows @ heatmaps @ columns.mT
        patch = patch * (peaks / patch.amax((2, 3)).clamp(min=1e-12))[..., None, None]
        return F.hardtanh(patch, 0.001, 50).log()


def _newton_step(patch: Tensor) -> Tensor:
    """From the middle of each 3x3 patch to the top of the quadratic through it, as x, y."""
    up_left, up, _, left, middle, right, _, down, down_right = patch.flatten(2).unbind(2)
    dx, dy = (right - left) / 2, (down - up) / 2
    dxx, dyy = right - 2 * middle + left, down - 2 * middle + up
    dxy = (down_right + up_left - dxx - dyy) / 2 - middle
    determinant = dxx * dyy - dxy.square()
    step = torch.stack([dxy * dy - dyy * dx, dxy * dx - dxx * dy], -1) / determinant[..., None]
    # A flat or saddle-shaped patch, as at a border, has no top. Then each axis that has one steps.
    has_top = (determinant > 0) & (dxx < 0)
    slopes, curvatures = torch.stack([dx, dy], -1), torch.stack([dxx, dyy], -1)
    by_axis = torch.where(curvatures < 0, -slopes / curvatures, 0)
    return torch.where(has_top[..., None], step, by_axis).clamp(-2, 2)


def _rescaled(points: Tensor, size: Sequence[int], new_size: Sequence[int]) -> Tensor:
    x, y = points.unbind(-1)
    x_scale, y_scale = (new_size[1] - 1) / (size[1] - 1), (new_size[0] - 1) / (size[0] - 1)
    return torch.stack([x * x_scale, y * y_scale], dim=-1)
