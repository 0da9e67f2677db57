"""Heatmap losses."""

from torch import Tensor


def heatmap_mse(heatmaps: Tensor, targets: Tensor, weights: Tensor) -> Tensor:
    """The mean of ``weight * (heatmap - target) ** 2`` over every cell, as mmpose has it.

    Args:
        heatmaps: ``[B, K, h, w]``.
        targets: The same shape.
        weights: ``[B, K]``; 0 for a keypoint that is not labelled.
    """
    return ((heatmaps - targets).square().mean((2, 3)) * weights).mean()
