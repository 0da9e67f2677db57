"""Finding the peaks of heatmaps ``[B, K, h, w]``, and the cells round them."""

import torch
from torch import Tensor


def peaks_of(heatmaps: Tensor) -> tuple[Tensor, Tensor]:
    """Each map's highest cell as x, y ``[B, K, 2]``, and its value ``[B, K]``."""
    # On a CPU, a maximum is several times quicker without its index. So the row is found first.
    y = heatmaps.amax(3).argmax(2)
    values, x = _taken(heatmaps, y[..., None, None], 2).squeeze(2).max(2)
    return torch.stack([x, y], dim=-1), values


def _taken(maps: Tensor, places: Tensor, axis: int) -> Tensor:
    """``take_along_dim``, which would fix the batch size of an exported model."""
    shape = [-1 if n == axis else length for n, length in enumerate(maps.shape)]
    return maps.gather(axis, places.expand(shape))


def _around(centres: Tensor, reach: int, length: int) -> Tensor:
    steps = torch.arange(-reach, reach + 1, device=centres.device)
    return (centres[..., None] + steps).clamp(0, length - 1)


def patches(heatmaps: Tensor, cells: Tensor) -> Tensor:
    """The 3x3 cells round each peak, repeating the border."""
    rows = _around(cells[..., 1], 1, heatmaps.shape[2])[..., :, None]
    columns = _around(cells[..., 0], 1, heatmaps.shape[3])[..., None, :]
    return _taken(_taken(heatmaps, rows, 2), columns, 3)


def blurred_patches(
    heatmaps: Tensor, cells: Tensor, peaks: Tensor, reach: int, radius: int
) -> Tensor:
    """The cells within ``reach`` of each peak, after a Gaussian blur that keeps its height."""
    # The spread that OpenCV gives a kernel of that radius.
    spread = 0.3 * (radius - 1) + 0.8

    def weights(centres: Tensor, length: int) -> Tensor:
        places = torch.arange(length, device=centres.device)
        gaps = places - places[:, None]
        kernels = torch.exp(-gaps.square() / (2 * spread**2)) * (gaps.abs() <= radius)
        return kernels[_around(centres, reach, length)]

    # Only these few cells are needed, so the blur is two thin products and not a convolution.
    rows = weights(cells[..., 1], heatmaps.shape[2])
    patch = rows @ heatmaps @ weights(cells[..., 0], heatmaps.shape[3]).mT
    return patch * (peaks / patch.amax((2, 3)).clamp(min=1e-12))[..., None, None]


def newton_step(dx: Tensor, dy: Tensor, dxx: Tensor, dyy: Tensor, dxy: Tensor) -> Tensor:
    """To the top of the quadratic with these derivatives, as x, y; two cells at most."""
    determinant = dxx * dyy - dxy.square()
    step = torch.stack([dxy * dy - dyy * dx, dxy * dx - dxx * dy], -1) / determinant[..., None]
    # A flat or saddle-shaped patch, as at a border, has no top. Then each axis that has one steps.
    has_top = (determinant > 0) & (dxx < 0)
    gradient, curvatures = torch.stack([dx, dy], -1), torch.stack([dxx, dyy], -1)
    by_axis = torch.where(curvatures < 0, -gradient / curvatures, 0)
    return torch.where(has_top[..., None], step, by_axis).clamp(-2, 2)


def away_from_border(cells: Tensor, heatmaps: Tensor, far_margin: int) -> Tensor:
    """``[B, K, 1]``: which peaks are far enough from the border to be refined."""
    (x, y), (height, width) = cells.split(1, -1), heatmaps.shape[2:]
    return (x > 1) & (y > 1) & (x < width - far_margin) & (y < height - far_margin)
