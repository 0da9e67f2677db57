"""Augmentation of a whole batch on its device, with separate draws for each sample.

Each takes and gives float pixels ``[B, C, H, W]`` in 0..1. A gait clip ``[B, T, H, W]`` has the
same shape, so all of its frames get one draw.
"""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torchvision.transforms.v2.functional import rgb_to_grayscale

from lit_tasks.core.checkpoint.rebuild import Rebuildable


def uniform(pixels: Tensor, low: float, high: float) -> Tensor:
    """One draw per sample, shaped ``[B, 1, 1, 1]``."""
    return torch.empty(len(pixels), 1, 1, 1, device=pixels.device).uniform_(low, high)


def sometimes(probability: float, changed: Tensor, pixels: Tensor) -> Tensor:
    """``changed`` for a random share of the samples, and ``pixels`` for the rest."""
    if probability >= 1:
        return changed
    return torch.where(uniform(pixels, 0, 1) < probability, changed, pixels)


class RandomFlip(Rebuildable, nn.Module):
    """Mirror left to right.

    Args:
        probability: The share of samples that are mirrored.
    """

    def __init__(self, probability: float = 0.5) -> None:
        super().__init__()
        self.probability = probability

    def forward(self, pixels: Tensor) -> Tensor:
        return sometimes(self.probability, pixels.flip(-1), pixels)


class RandomShift(Rebuildable, nn.Module):
    """Pad and crop back to size.

    Args:
        padding: The greatest shift along each axis, in pixels.
        reflect: Whether the padding mirrors the image, and is not black.
    """

    def __init__(self, padding: int = 4, reflect: bool = False) -> None:
        super().__init__()
        self.padding, self.mode = padding, "reflect" if reflect else "constant"

    def forward(self, pixels: Tensor) -> Tensor:
        count, _, height, width = pixels.shape
        padded = F.pad(pixels, [self.padding] * 4, self.mode)
        windows = padded.unfold(2, height, 1).unfold(3, width, 1)
        top, left = torch.randint(2 * self.padding + 1, (2, count), device=pixels.device)
        return windows[torch.arange(count, device=pixels.device), :, top, left]


class RandomAffine(Rebuildable, nn.Module):
    """Rotate about the centre, zoom, shear and shift, in one bilinear warp.

    Args:
        degrees: The greatest rotation either way.
        zoom: The greatest change of size, as a fraction.
        shift: The greatest shift, as a fraction of each side.
        probability: The share of samples that are warped.
        shear: The greatest sideways slant, as a fraction of the height.
        black_border: Whether what comes in from outside is black, and not the border repeated.
    """

    def __init__(
        self,
        degrees: float = 10.0,
        zoom: float = 0.0,
        shift: float = 0.0,
        probability: float = 1.0,
        shear: float = 0.0,
        black_border: bool = False,
    ) -> None:
        super().__init__()
        self.degrees, self.zoom, self.shift, self.probability = degrees, zoom, shift, probability
        self.shear, self.padding_mode = shear, "zeros" if black_border else "border"

    def forward(self, pixels: Tensor) -> Tensor:
        aspect = pixels.shape[-2] / pixels.shape[-1]
        angle = uniform(pixels, -self.degrees, self.degrees).deg2rad()
        size = uniform(pixels, 1 - self.zoom, 1 + self.zoom)
        cos, sin = angle.cos() / size, angle.sin() / size
        # The grid spans -1..1 on both axes, so shifts double and rotation needs the aspect.
        x, y = (uniform(pixels, -2 * self.shift, 2 * self.shift) for _ in range(2))
        matrices = torch.cat([cos, -sin * aspect, x, sin / aspect, cos, y], dim=1).view(-1, 2, 3)
        if self.shear:
            matrices[:, 0, 1] += uniform(pixels, -self.shear, self.shear).flatten() * aspect
        grid = F.affine_grid(matrices, list(pixels.shape), align_corners=False)
        warped = F.grid_sample(pixels, grid, padding_mode=self.padding_mode, align_corners=False)
        return sometimes(self.probability, warped, pixels)


class RandomLighting(Rebuildable, nn.Module):
    """Change brightness, contrast and saturation.

    Args:
        brightness: The greatest change of brightness, as a fraction.
        contrast: The greatest change of contrast, as a fraction.
        saturation: The greatest change of saturation, as a fraction.
        probability: The share of samples that are changed.
    """

    def __init__(
        self,
        brightness: float = 0.2,
        contrast: float = 0.2,
        saturation: float = 0.0,
        probability: float = 1.0,
    ) -> None:
        super().__init__()
        self.brightness, self.contrast, self.saturation = brightness, contrast, saturation
        self.probability = probability

    def forward(self, pixels: Tensor) -> Tensor:
        mean = pixels.mean((1, 2, 3), keepdim=True)
        contrast = uniform(pixels, 1 - self.contrast, 1 + self.contrast)
        brightness = uniform(pixels, 1 - self.brightness, 1 + self.brightness)
        changed = torch.lerp(mean, pixels, contrast) * brightness
        if self.saturation:
            saturation = uniform(pixels, 1 - self.saturation, 1 + self.saturation)
            changed = torch.lerp(rgb_to_grayscale(changed), changed, saturation)
        return sometimes(self.probability, changed.clamp_(0, 1), pixels)


class RandomErase(Rebuildable, nn.Module):
    """Black out a rectangle.

    Args:
        probability: The share of samples that lose a rectangle.
        area: Its least and greatest area, as fractions of the image.
    """

    def __init__(self, probability: float = 0.25, area: tuple[float, float] = (0.05, 0.2)) -> None:
        super().__init__()
        self.probability, self.area = probability, area

    def forward(self, pixels: Tensor) -> Tensor:
        inside = random_rectangles(pixels, self.area, aspect=(0.3, 3.3))
        return pixels.masked_fill((uniform(pixels, 0, 1) < self.probability) & inside, 0)


def random_rectangles(
    pixels: Tensor, area: tuple[float, float], aspect: tuple[float, float]
) -> Tensor:
    """A mask ``[B, 1, H, W]`` of a rectangle per sample; both ranges are relative to the image."""
    share = uniform(pixels, *area)
    ratio = uniform(pixels, math.log(aspect[0]), math.log(aspect[1])).exp()
    rows = random_span(pixels, (share * ratio).sqrt(), pixels.shape[-2]).transpose(-1, -2)
    return rows & random_span(pixels, (share / ratio).sqrt(), pixels.shape[-1])


def random_span(pixels: Tensor, share: Tensor, length: int) -> Tensor:
    """A mask ``[B, 1, 1, length]`` over a randomly placed share of one axis."""
    start = uniform(pixels, 0, 1) * (1 - share)
    places = (torch.arange(length, device=pixels.device) + 0.5) / length
    return (places >= start) & (places < start + share)
