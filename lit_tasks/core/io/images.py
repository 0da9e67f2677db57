"""Resizing and writing images, which are uint8 arrays ``[H, W, C]``, RGB or grey."""

from pathlib import Path

import cv2
import numpy as np
import torch
from torch import Tensor

Size = int | tuple[int, int]
"""Height and width in pixels, or one number for both."""


def height_and_width(size: Size) -> tuple[int, int]:
    return (size, size) if isinstance(size, int) else (size[0], size[1])


def encode_image(image: np.ndarray, suffix: str) -> bytes:
    """The bytes of a file with that suffix. JPEG has quality 95."""
    return cv2.imencode(suffix, np.atleast_3d(image)[..., ::-1])[1].tobytes()


def write_image(path: Path, image: np.ndarray) -> None:
    """Encode an image in the format of the path's suffix."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(encode_image(image, path.suffix))


def resize(image: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """Stretch to ``(height, width)``, without aliasing when it shrinks."""
    if image.shape[:2] == size:
        return image
    method = cv2.INTER_AREA if image.shape[0] > size[0] else cv2.INTER_LINEAR
    return np.atleast_3d(cv2.resize(image, size[::-1], interpolation=method))


def channels_first(image: np.ndarray) -> Tensor:
    """The image as ``[C, H, W]``. OpenCV parts the channels several times as fast as torch."""
    planes = np.empty((image.shape[2], *image.shape[:2]), image.dtype)
    cv2.split(image, list(planes))
    return torch.from_numpy(planes)
