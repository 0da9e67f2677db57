"""Heatmap losses."""

from collections.abc import Sequence
from typing import Literal

import torch
from torch import Tensor, nn

from lit_tasks.core.checkpoint.rebuild import Rebuildable
from lit_tasks.core.errors import InputError


def heatmap_mse(
    heatmaps: Tensor, targets: Tensor, weights: Tensor, hard_keypoints: int | None = None
) -> Tensor:
    """The mean of ``weight * (heatmap - target) ** 2`` over every cell, as mmpose has it.

    Args:
        heatmaps: ``[B, K, h, w]``.
        targets: The same shape.
        weights: ``[B, K]``; 0 for a keypoint that is not labelled.
        hard_keypoints: If set, only so many of each pose's worst keypoints count.
    """
    errors = (heatmaps - targets).square().mean((2, 3)) * weights
    return (errors if hard_keypoints is None else errors.topk(hard_keypoints).values).mean()


class HeatmapMSE(Rebuildable, nn.Module):
    """The squared error of heatmaps ``[B, K, h, w]``, with weights ``[B, K]``.

    Args:
        joint_weights: A further weight for each keypoint, in the order of the names.
        hard_keypoints: If set, only so many of each pose's worst keypoints count.
        form: mmpose's is the mean of w * error ** 2; HRNet's is half that of (w * error) ** 2.
    """

    joint_weights: Tensor

    def __init__(
        self,
        joint_weights: Sequence[float] | None = None,
        hard_keypoints: int | None = None,
        form: Literal["mmpose", "hrnet"] = "mmpose",
    ) -> None:
        super().__init__()
        weights = torch.tensor(1.0 if joint_weights is None else joint_weights)
        self.register_buffer("joint_weights", weights, persistent=False)
        self.hard_keypoints, self.form = hard_keypoints, form

    def check_count(self, count: int) -> None:
        """Refuse settings that are for another number of keypoints."""
        if self.joint_weights.shape not in ((), (count,)):
            raise InputError(f"There are {len(self.joint_weights)} joint_weights. Give {count}.")
        if self.hard_keypoints is not None and not 0 < self.hard_keypoints <= count:
            raise InputError(f"hard_keypoints is {self.hard_keypoints}. Give 1 to {count}.")

    def forward(self, heatmaps: Tensor, targets: Tensor, weights: Tensor) -> Tensor:
        weights = weights * self.joint_weights
        weights = weights.square() / 2 if self.form == "hrnet" else weights
        return heatmap_mse(heatmaps, targets, weights, self.hard_keypoints)
