"""The workers' one warp of a photo."""

import math

import numpy as np

from lit_tasks.core.images import resize

MAX_STRETCH = 4 / 3


def centre_crop(image: np.ndarray, size: tuple[int, int], fraction: float = 1.0) -> np.ndarray:
    """Cut ``fraction`` of the largest central window of ``size``'s shape, and resize it."""
    height, width = image.shape[:2]
    scale = fraction * min(height / size[0], width / size[1])
    rows, columns = (max(1, round(side * scale)) for side in size)
    top, left = (height - rows) // 2, (width - columns) // 2
    return resize(image[top : top + rows, left : left + columns], size)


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
    return resize(image[top : top + rows, left : left + columns], size)
