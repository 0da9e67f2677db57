"""The workers' crops and policies, and the device's mixing of samples."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor

from lit_tasks.core.data.augmentations import random_span
from lit_tasks.core.errors import InputError
from lit_tasks.core.nn.transfer import upload

MAX_STRETCH = 4 / 3


def random_resized_crop(
    image: np.ndarray, size: tuple[int, int], min_area: float, rng: np.random.Generator
) -> np.ndarray:
    """Cut at least ``min_area`` of the image, stretched by up to 4:3, and resize it."""
    height, width = image.shape[:2]
    area = height * width * rng.uniform(min_area, 1)
    aspect = size[1] / size[0] * MAX_STRETCH ** rng.uniform(-1, 1)
    rows = min(height, math.ceil(math.sqrt(area / aspect)))
    columns = min(width, math.ceil(math.sqrt(area * aspect)))
    top, left = rng.integers(height - rows + 1), rng.integers(width - columns + 1)
    window = torch.from_numpy(image[None, top : top + rows, left : left + columns].copy())
    # Pillow's filter, in a quarter of the time of OpenCV's area resize.
    resized = F.interpolate(window.permute(0, 3, 1, 2), size, mode="bilinear", antialias=True)
    return resized[0].permute(1, 2, 0).numpy()


def through_pillow(image: np.ndarray, transforms: Sequence[Callable[..., Any]]) -> np.ndarray:
    """Apply transforms of PIL images, on which the automatic policies are fastest."""
    picture = Image.fromarray(image[..., 0] if image.shape[2] == 1 else image)
    for transform in transforms:
        picture = transform(picture)
    changed = np.atleast_3d(np.array(picture))
    if changed.shape != image.shape or changed.dtype != np.uint8:
        raise InputError(
            "data.sample_augmentations must give a PIL image of the size and mode that they are "
            "given. Remove any that crop, make a tensor or normalise."
        )
    return changed


def mix(
    images: Tensor, labels: Tensor, num_classes: int, mixup: float, cutmix: float
) -> tuple[Tensor, Tensor]:
    """MixUp (Zhang et al., 2018) or CutMix (Yun et al., 2019) of each image with the one before.

    Args:
        images: ``[B, C, H, W]`` in 0..1.
        labels: ``[B]``, or flags ``[B, num_classes]``.
        num_classes: The length of a target.
        mixup: The alpha of its Beta distribution, or 0 for none.
        cutmix: Likewise. With both, each sample gets one of the two.

    Returns:
        The images, and targets ``[B, num_classes]`` that follow each label's share of the pixels.
    """
    cut = np.random.random(len(images)) < (0.5 if mixup and cutmix else bool(cutmix))
    alphas = np.where(cut, cutmix, mixup)
    draws = torch.tensor(np.stack([np.random.beta(alphas, alphas), cut]), dtype=images.dtype)
    shares, cuts = upload(draws, images.device)[..., None, None, None]
    rows, columns = (random_span(images, shares.sqrt(), side) for side in images.shape[2:])
    weights = torch.where(cuts > 0, (rows.mT & columns).to(images.dtype), shares)
    if labels.ndim == 1:
        labels = labels[:, None] == torch.arange(num_classes, device=labels.device)
    targets = labels.to(images.dtype)
    return (
        torch.lerp(images, images.roll(1, 0), weights),
        torch.lerp(targets, targets.roll(1, 0), weights.mean((2, 3))),
    )
