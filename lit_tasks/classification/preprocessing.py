"""How an image becomes the net's pixels, for scoring and predict alike."""

import cv2
import numpy as np

from lit_tasks.core.io.decoding import Decoding
from lit_tasks.core.io.images import height_and_width, resize


class Preprocessing(Decoding):
    """``ClassificationDataModule`` explains the settings. ``size`` is height and width."""

    size: tuple[int, int]
    channels: int
    eval_crop: float
    multilabel: bool


def preprocess(image: np.ndarray, settings: Preprocessing) -> np.ndarray:
    """An image ``[H, W, C]`` as scoring sees it."""
    crop = centre_crop(image, height_and_width(settings["size"]), settings.get("eval_crop", 1.0))
    return with_channels(crop, settings["channels"])


def centre_crop(image: np.ndarray, size: tuple[int, int], fraction: float = 1.0) -> np.ndarray:
    """Cut ``fraction`` of the largest central window of ``size``'s shape, and resize it."""
    height, width = image.shape[:2]
    scale = fraction * min(height / size[0], width / size[1])
    rows, columns = (max(1, round(side * scale)) for side in size)
    top, left = (height - rows) // 2, (width - columns) // 2
    return resize(image[top : top + rows, left : left + columns], size)


def with_channels(image: np.ndarray, channels: int) -> np.ndarray:
    """The image in grey (1) or RGB (3)."""
    if image.shape[2] == channels:
        return image
    code = cv2.COLOR_RGB2GRAY if channels == 1 else cv2.COLOR_GRAY2RGB
    return np.atleast_3d(cv2.cvtColor(image, code))
