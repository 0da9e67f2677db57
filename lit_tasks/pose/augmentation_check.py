"""Telling an augmentation that moves pixels, and so would part them from their keypoints."""

import copy

import torch
from lightning.pytorch.utilities.seed import isolate_rng
from torch import nn

from lit_tasks.core.data.samples import seed_generators

TRIALS = 100
NOTICEABLE = 0.1


@torch.no_grad()
def moves_pixels(augmentation: nn.Module, size: tuple[int, int]) -> bool:
    """Whether lighting one pixel changes the result elsewhere far more than there.

    Each trial runs the same draws on a picture with that pixel, and on one without.
    """
    plain = 0.2 + 0.05 * torch.rand(1, 3, *size, generator=torch.Generator().manual_seed(0))
    # With black and white present, a stretch of the contrast does not hang on that pixel.
    plain[..., -1, 0], plain[..., -1, 1] = 0, 1
    # Far from the centre and off its axes, so that every turn, zoom and mirror moves it.
    lit, row, column = plain.clone(), size[0] // 7, size[1] * 3 // 4
    lit[..., row, column] = 0.95
    # Two copies, since it may have a generator of its own.
    twins = copy.deepcopy(augmentation), copy.deepcopy(augmentation)
    with isolate_rng(include_cuda=False):
        for trial in range(TRIALS):
            results = []
            for twin, pixels in zip(twins, (plain, lit), strict=True):
                seed_generators(trial)
                results.append(twin(pixels.clone()))
            if results[0].shape != plain.shape:
                return True
            change = (results[1] - results[0]).abs().amax(1)
            if (change.amax((1, 2)) > (2 * change[:, row, column]).clamp(min=NOTICEABLE)).any():
                return True
    return False
