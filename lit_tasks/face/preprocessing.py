"""How an aligned face becomes the net's pixels, for training and predict alike."""

from typing import NotRequired

import numpy as np
from torch import Tensor

from lit_tasks.core.io.decoding import Decoding
from lit_tasks.core.io.images import channels_first, height_and_width, resize
from lit_tasks.face.alignment import SIDE


class Preprocessing(Decoding):
    """What a data set settles about its faces.

    Attributes:
        size: The height and width that a face is stretched to.
        align: True if the detector finds and aligns the faces. False or absent if every image is
            taken as it is. None if the faces came cropped: crops are then taken as they are, and
            photos are aligned.
    """

    size: tuple[int, int]
    align: NotRequired[bool | None]


def aligned_side(settings: Preprocessing) -> int:
    """The side at which a face is cut from its photo."""
    return max(SIDE, *height_and_width(settings["size"]))


def preprocess(image: np.ndarray, settings: Preprocessing) -> Tensor:
    """``[H, W, 3]`` to uint8 ``[3, height, width]``."""
    return channels_first(resize(image, height_and_width(settings["size"])))
