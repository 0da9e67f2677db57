"""Image files as uint8 arrays ``[H, W, C]``, RGB or grey."""

import io
from pathlib import Path
from typing import BinaryIO

import cv2
import numpy as np
import torch
from PIL import Image
from torch import Tensor

from lit_tasks.core.errors import InputError
from lit_tasks.core.io.files import read_bytes

Size = int | tuple[int, int]
"""Height and width in pixels, or one number for both."""
# Pillow refuses more.
MAX_PIXELS = 178_956_970
JPEG_END = b"\xff\xd9"


def height_and_width(size: Size) -> tuple[int, int]:
    return (size, size) if isinstance(size, int) else (size[0], size[1])


def read_image(path: Path, grey: bool = False) -> np.ndarray:
    """Decode a file, turned upright by its EXIF tag."""
    return decode_image(read_bytes(path), path, grey)


def decode_image(
    encoded: bytes | np.ndarray, source: object, grey: bool = False, upright: bool = True
) -> np.ndarray:
    """Decode an image file's bytes. ``source`` says where they are from, for errors."""
    mode = cv2.IMREAD_GRAYSCALE if grey else cv2.IMREAD_COLOR_RGB
    mode |= 0 if upright else cv2.IMREAD_IGNORE_ORIENTATION
    file = io.BytesIO(encoded)  # type: ignore[arg-type]
    # OpenCV would make room for whatever size a header claims.
    header = open_header(file, source)
    # A download that was cut short can end in zeros, which would decode.
    if header.format in ("JPEG", "MPO") and file.getvalue().rfind(JPEG_END, file.tell()) < 0:
        raise _damaged(source)
    try:
        if header.format == "PPM":
            # OpenCV takes no notice of the file's value for white. Pillow rescales to it.
            header.save(file := io.BytesIO(), "PPM")
        image = cv2.imdecode(np.frombuffer(file.getvalue(), np.uint8), mode)
    except (cv2.error, OSError, ValueError) as error:
        raise _damaged(source) from error
    if image is None:
        raise _damaged(source)
    return np.atleast_3d(image)


def open_header(file: Path | BinaryIO, source: object) -> Image.Image:
    """An image of which only the header has been read, and whose size is within the limit."""
    try:
        return Image.open(file)
    except Image.DecompressionBombError as error:
        raise InputError(
            f"{source} has over {MAX_PIXELS:,} pixels. Shrink or remove it."
        ) from error
    # A damaged header can raise almost anything.
    except Exception as error:
        raise _damaged(source) from error


def _damaged(source: object) -> InputError:
    return InputError(
        f"{source} is damaged or is not an image that we can decode. Replace or remove it."
    )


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
