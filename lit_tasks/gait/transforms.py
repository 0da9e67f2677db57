"""Choosing and cutting a clip's frames, and the augmentation that only gait uses."""

from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from lit_tasks.core.checkpoint.rebuild import Rebuildable
from lit_tasks.core.data.augmentations import sometimes, uniform
from lit_tasks.core.errors import InputError


@dataclass(frozen=True)
class FrameChoice:
    """Which frames of a sequence make a clip. ``GaitDataModule`` explains the settings."""

    frames: int | tuple[int, int] | None
    ordered: bool = False
    skip: int = 0
    limit: int | None = None

    def __post_init__(self) -> None:
        counts = np.ravel(1 if self.frames is None else self.frames)
        if (
            not 0 < counts[0] <= counts[-1]
            or self.skip < 0
            or (self.limit is not None and self.limit < 1)
        ):
            raise InputError(
                "data.frames and max_frames must be 1 or more, and skipped_frames 0 or more."
            )

    def choose(self, length: int, rng: np.random.Generator | None) -> np.ndarray:
        """Frame numbers, drawn for training if there is an ``rng``."""
        if rng is None or self.frames is None:
            return np.arange(length)[: self.limit]
        count = (
            self.frames
            if isinstance(self.frames, int)
            else int(rng.integers(*self.frames, endpoint=True))
        )
        if not self.ordered:
            return rng.choice(length, count, replace=length < count)
        # A short sequence is played again until the window fits.
        window = count + self.skip
        start = rng.integers(length * -(-window // length) - window, endpoint=True)
        return (start + np.sort(rng.choice(window, count, replace=False))) % length


class RandomPerspective(Rebuildable, nn.Module):
    """Stretch a trapezoid to the frame, as if the camera were tilted. One draw per clip.

    Args:
        probability: The share of clips that are warped.
        inward: How far each corner of the uncut, square frame moves at most, over its side.
    """

    def __init__(self, probability: float = 0.2, inward: float = 0.14) -> None:
        super().__init__()
        self.probability, self.inward = probability, inward

    def forward(self, clips: Tensor) -> Tensor:
        height, width = clips.shape[-2:]
        # Both in units of the square's side, with x from its middle.
        y = (torch.arange(height, device=clips.device)[:, None] + 0.5) / height
        x = (torch.arange(width, device=clips.device) + 0.5 - width / 2) / height
        left, right = (
            torch.cat([uniform(clips, 0, self.inward) for _ in range(2)], 1) for _ in range(2)
        )
        # How much the top and the bottom edge count at each row.
        shares = torch.stack([1 - y, y]) / (1 - left - right)
        total = shares.sum(1)
        source_x = (x + (shares * (left - right) / 2).sum(1)) / total
        source_y = (shares[:, 1] / total).expand_as(source_x)
        grid = torch.stack([2 * source_x * height / width, 2 * source_y - 1], -1)
        return sometimes(self.probability, F.grid_sample(clips, grid, align_corners=False), clips)


class RandomOutline(Rebuildable, nn.Module):
    """Move a figure's outline and open holes in it, as an imperfect segmentation does.

    Args:
        probability: The share of clips that are changed.
        shift: How far the outline moves in or out at most, in about pixels.
        holes: The share of a frame that is lost, in patches.
    """

    def __init__(self, probability: float = 0.5, shift: float = 1.0, holes: float = 0.03) -> None:
        super().__init__()
        self.probability, self.shift, self.holes = probability, shift, holes

    def forward(self, clips: Tensor) -> Tensor:
        def smooth_noise(frames: int, rows: int) -> Tensor:
            knots = torch.rand(len(clips), frames, rows, rows * 2 // 3, device=clips.device)
            return F.interpolate(knots, clips.shape[-2:], mode="bilinear")

        # A blurred edge rises by a third each pixel, so another level cuts it elsewhere. Clothes
        # err alike in all of a clip's frames, whereas the scene behind them changes.
        level = 0.5 + self.shift * (smooth_noise(1, 6) + smooth_noise(clips.shape[1], 12) - 1) / 2
        moved = (4 * (F.avg_pool2d(clips, 3, 1, 1) - level) + 0.5).clamp(0, 1)
        lost = smooth_noise(clips.shape[1], 16) < self.holes ** (1 / 3) / 2
        return sometimes(self.probability, moved * ~lost, clips)


def reshaped(clips: Tensor, lifts: Tensor, widths: Tensor) -> Tensor:
    """Give the figures of clips ``[B, T, H, W]`` other proportions.

    Args:
        clips: Float pixels.
        lifts: ``[B, N]``, how far N evenly spaced heights move up, in half frames.
        widths: ``[B, M]``, how much narrower M evenly spaced heights become, as fractions.
    """
    count, _, height, width = clips.shape
    # The top and the bottom stay where alignment put them.
    lifts, widths = (
        F.interpolate(knots[:, None], height, mode="linear", align_corners=True).mT
        for knots in (F.pad(lifts, (1, 1)), widths)
    )
    y, x = ((torch.arange(n, device=clips.device) + 0.5) * 2 / n - 1 for n in (height, width))
    grid = torch.stack([x * (1 + widths), (y[:, None] + lifts).expand(count, -1, width)], -1)
    return F.grid_sample(clips, grid, align_corners=False)
