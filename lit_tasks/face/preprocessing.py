"""How an aligned face becomes the net's pixels, for training and predict alike."""

import numpy as np
from torch import Tensor

from lit_tasks.core.io.decoding import Decoding
from lit_tasks.core.io.images import channels_first, height_and_width, resize


class Preprocessing(Decoding):
    """``size`` is the height and width that a face is stretched to."""

    size: tuple[int, int]


def preprocess(image: np.ndarray, settings: Preprocessing) -> Tensor:
    """``[H, W, 3]`` to uint8 ``[3, height, width]``."""
    return channels_first(resize(image, height_and_width(settings["size"])))
