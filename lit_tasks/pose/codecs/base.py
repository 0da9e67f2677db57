"""What all codecs share. Sizes are (height, width)."""

from collections.abc import Sequence

import torch
from torch import Tensor

from lit_tasks.core.checkpoint.rebuild import Rebuildable
from lit_tasks.core.errors import InputError
from lit_tasks.pose.codecs.peaks import peaks_of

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

    def gaussian_1d(self, centres: Tensor, cells: Tensor) -> tuple[Tensor, Tensor]:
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
        if keypoints.shape[2] != 2:
            raise InputError(
                f"The keypoints are {list(keypoints.shape)}. "
                "Give [B, K, 2], and visible [B, K] apart."
            )
        shown, gaussians, reach = visible[..., None] > 0, [], 3 * self.sigma
        places = keypoints.float().flip(-1).split(1, -1)
        for place, axis, length in zip(
            places, self.axes(crop_size, map_size), map_size, strict=True
        ):
            cells = torch.arange(length, device=place.device)
            gaussian, middle = self.gaussian_1d(place * axis[0] + axis[1], cells)
            shown = shown & (middle - reach < length) & ((middle + reach + 1).trunc() >= 0)
            gaussians.append(gaussian)
        rows, columns = (gaussian.where(shown, 0) for gaussian in gaussians)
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

    def flip_back(self, heatmaps: Tensor) -> Tensor:
        """A mirrored crop's heatmaps, laid over the crop itself."""
        return heatmaps.flip(-1)

    def _gaussian(self, gaps: Tensor) -> Tensor:
        return torch.exp(-gaps.square() / (2 * self.sigma**2))

    @property
    def _blur_radius(self) -> int:
        """DARK blurs with 11 taps at sigma 2, and with 17 at 3."""
        return max(1, round(3 * self.sigma) - 1)
