"""AdaFace's augmentations (Kim et al., 2022), on float batches ``[B, 3, H, W]`` in 0..1."""

import torch
from torch import Tensor, nn

from lit_tasks.core.checkpoint.rebuild import Rebuildable
from lit_tasks.core.data.augmentations import random_rectangles, sometimes, uniform


class RandomWindow(Rebuildable, nn.Module):
    """Black out all but a rectangle, which stays where it is.

    Args:
        probability: The share of samples that are changed.
        area: The rectangle's least and greatest area, as fractions of the image.
    """

    def __init__(self, probability: float = 0.2, area: tuple[float, float] = (0.2, 1.0)) -> None:
        super().__init__()
        self.probability, self.area = probability, area

    def forward(self, pixels: Tensor) -> Tensor:
        inside = random_rectangles(pixels, self.area, aspect=(3 / 4, 4 / 3))
        return pixels * (inside | (uniform(pixels, 0, 1) >= self.probability))


class RandomLowResolution(Rebuildable, nn.Module):
    """Shrink and enlarge again, each with nearest, linear, area or cubic interpolation.

    Args:
        probability: The share of samples that are changed.
        smallest: The least size, as a fraction of each side.
    """

    def __init__(self, probability: float = 0.2, smallest: float = 0.2) -> None:
        super().__init__()
        self.probability, self.smallest = probability, smallest

    def forward(self, pixels: Tensor) -> Tensor:
        share = uniform(pixels, self.smallest, 1)
        down, up = torch.randint(4, (2, *share.shape), device=pixels.device)

        def there_and_back(side: int) -> Tensor:
            small, whole = (share * side).floor().clamp(min=1), torch.full_like(share, side)
            return resampling(small, whole, up, side) @ resampling(whole, small, down, side)

        # As matrices, every sample can have its own size without a loop.
        rows, columns = map(there_and_back, pixels.shape[-2:])
        return sometimes(self.probability, (rows @ pixels @ columns.mT).clamp_(0, 1), pixels)


def resampling(inputs: Tensor, outputs: Tensor, kernel: Tensor, side: int) -> Tensor:
    """Matrices ``[B, 1, side, side]`` that resize the first ``inputs`` values to ``outputs``.

    The three tensors are ``[B, 1, 1, 1]``; kernels 0 to 3 are nearest, linear, area and cubic.
    """
    places, step = torch.arange(side, device=inputs.device), inputs / outputs
    centres = torch.minimum((places[:, None] + 0.5) * step, inputs - step / 2) - 0.5
    gap = (places - centres).abs()
    nearest = (places == (centres + 0.5).floor()).to(gap.dtype)
    linear = (1 - gap).relu()
    area = torch.minimum(((step + 1) / 2 - gap).relu(), step.clamp(max=1))
    # Keys' kernel with a = -0.75, as in OpenCV and torch.
    near, far = (1.25 * gap - 2.25) * gap**2 + 1, -0.75 * (gap - 1) * (gap - 2) ** 2
    cubic = near.where(gap < 1, far * (gap < 2))
    weights = nearest.where(kernel == 0, linear.where(kernel == 1, area.where(kernel == 2, cubic)))
    weights = weights * (places < inputs)
    return weights / weights.sum(-1, keepdim=True)
