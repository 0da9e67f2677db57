"""Image files as uint8 arrays ``[H, W, C]``, as a viewer would show them."""

import io
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO, Literal, TypedDict, cast

import cv2
import numpy as np
from PIL import ExifTags, Image
from PIL.TiffImagePlugin import TiffImageFile

from lit_tasks.core.errors import InputError
from lit_tasks.core.io.files import read_bytes
from lit_tasks.core.io.folders import is_image_name
from lit_tasks.core.io.paths import kind_of_file

# Pillow refuses more.
MAX_PIXELS = 178_956_970
MAX_FILE_BYTES = 2**30
JPEG_END = b"\xff\xd9"
FULL_16_BITS, FULL_12_BITS = 2**16 - 1, 2**12 - 1
LIGHT_INK = 230
# So many of a file's brightest values may be hot pixels.
HOT_VALUES = 16
SIDEWAYS = (5, 6, 7, 8)
# What each EXIF orientation asks for: whether to mirror, and then quarter turns anticlockwise.
ORIENTATIONS = {2: (1, 0), 3: (0, 2), 4: (1, 2), 5: (1, 1), 6: (0, 3), 7: (1, 3), 8: (0, 1)}


class Decoding(TypedDict, total=False):
    """What a whole data set settles about its files.

    Attributes:
        white_level: The value of white in its 16-bit files, or None if none was seen.
        transparency: Whether transparent pixels show a background, or the colour that they hide.
    """

    white_level: int | None
    transparency: Literal["background", "hidden"]


def read_image(path: Path, decoding: Decoding | None = None, upright: bool = True) -> np.ndarray:
    """An RGB image, by default turned upright by its EXIF tag."""
    return decode_image(image_bytes(path), path, decoding, upright)


def image_bytes(path: Path) -> bytes:
    if not is_image_name(path.name) and (kind := kind_of_file(path)) not in (None, "an image"):
        raise InputError(f"{path} is {kind}, not an image. Give image files, such as .jpg or .png.")
    return read_bytes(path, MAX_FILE_BYTES)


def decode_image(
    encoded: bytes | np.ndarray,
    source: object,
    decoding: Decoding | None = None,
    upright: bool = True,
) -> np.ndarray:
    """``read_image`` for a file's bytes. ``source`` says where they are from, for errors."""
    pixels, alpha = decode_pixels(encoded, source, upright=upright)
    decoding = decoding or {}
    if pixels.dtype != np.uint8:
        pixels = _to_8_bits(pixels, decoding.get("white_level"), source)
    if alpha is None or decoding.get("transparency") == "hidden":
        return pixels
    # White, as on a page, unless the ink is so light that it would vanish there.
    ink = (pixels.min(2, keepdims=True) * alpha.astype(np.float32)).sum() / max(1, alpha.sum())
    background = 0 if ink >= LIGHT_INK else 255
    return (background + (pixels - np.float32(background)) * alpha / 255).round().astype(np.uint8)


def decode_pixels(
    encoded: bytes | np.ndarray, source: object, grey: bool = False, upright: bool = True
) -> tuple[np.ndarray, np.ndarray | None]:
    """A file's own values, uint8 or uint16, and its opacity ``[H, W, 1]`` if any is missing."""
    file = io.BytesIO(encoded)  # type: ignore[arg-type]
    # OpenCV would make room for whatever size a header claims.
    header = open_header(file, source)
    is_jpeg, kind = header.format in ("JPEG", "MPO"), header.format or ""
    # A download that was cut short can end in zeros, which would decode.
    if is_jpeg and file.getvalue().rfind(JPEG_END, file.tell()) < 0:
        raise _damaged(source)
    # OpenCV's RGB mode swaps the colours of an AVIF that has alpha.
    colours = cv2.IMREAD_COLOR_RGB if is_jpeg else cv2.IMREAD_COLOR_BGR
    mode = cv2.IMREAD_ANYDEPTH | (cv2.IMREAD_GRAYSCALE if grey else colours)
    # OpenCV always turns a TIFF and never an AVIF, and the opacity must be turned alike.
    by_hand = kind in ("AVIF", "TIFF") or header.has_transparency_data
    mode |= cv2.IMREAD_IGNORE_ORIENTATION if by_hand or not upright else 0
    tag = orientation(header) if by_hand else 1
    try:
        if kind == "PPM":
            # OpenCV takes no notice of the file's value for white. Pillow rescales to it.
            header.save(file := io.BytesIO(), "PPM")
        floats = header.mode == "F"
        pixels = None if floats else cv2.imdecode(np.frombuffer(file.getvalue(), np.uint8), mode)
        opacity = header.convert("RGBA").getchannel("A") if header.has_transparency_data else None
    except (cv2.error, OSError, ValueError, SyntaxError) as error:
        raise _damaged(source) from error
    if floats or (pixels is not None and pixels.dtype not in (np.uint8, np.uint16)):
        raise _without_white(source)
    if pixels is None:
        raise _damaged(source)
    pixels = pixels if is_jpeg or grey else cv2.cvtColor(pixels, cv2.COLOR_BGR2RGB)
    alpha = np.asarray(opacity) if opacity and opacity.getextrema() != (255, 255) else None
    layers = [None if layer is None else np.atleast_3d(layer) for layer in (pixels, alpha)]
    if tag != 1 and upright != (kind == "TIFF"):
        layers = [None if layer is None else _turned(layer, tag, upright) for layer in layers]
    return cast(np.ndarray, layers[0]), layers[1]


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
        if _is_tiff_of_other_numbers(file):
            raise _without_white(source) from error
        raise _damaged(source) from error


def orientation(header: Image.Image) -> int:
    """The EXIF tag, where 1 leaves the image as it is stored."""
    # The base method, since a PNG's own decodes the whole image to look for a late tag.
    tag = Image.Image.getexif(header).get(ExifTags.Base.Orientation)
    return tag if tag in ORIENTATIONS else 1


def white_level_of(paths: Iterable[Path]) -> int | None:
    """The top of the fewest bits that hold these files' 16-bit values, or None if none has any."""
    tops = []
    for path in (path for path in paths if path.suffix.lower() not in (".jpg", ".jpeg")):
        with suppress(InputError):
            pixels, _ = decode_pixels(image_bytes(path), path)
            if pixels.dtype == np.uint16:
                place = -min(HOT_VALUES, pixels.size)
                tops.append(int(np.partition(pixels, place, axis=None)[place]))
    return 2 ** max(8, max(tops).bit_length()) - 1 if tops else None


def _to_8_bits(pixels: np.ndarray, white_level: int | None, source: object) -> np.ndarray:
    white = white_level or FULL_16_BITS
    too_dark = white_level is None and 0 < pixels.max() <= FULL_12_BITS
    if too_dark or (pixels > white).mean() > 0.5:
        raise InputError(
            f"{source} has 16-bit values up to {pixels.max()}, but white is {white} in the data "
            "that is trained on. Save it on that scale, or train with its data.white_level."
        )
    return (pixels.astype(np.uint32) * 256 // (white + 1)).clip(max=255).astype(np.uint8)


def _turned(image: np.ndarray, tag: int, forwards: bool) -> np.ndarray:
    """From stored to upright, or back. A mirrored turn is its own way back."""
    mirror, turns = ORIENTATIONS[tag]
    turned = np.rot90(image[:, ::-1] if mirror else image, turns if forwards or mirror else -turns)
    return np.ascontiguousarray(turned)


def _damaged(source: object) -> InputError:
    if str(source).lower().endswith(".heic"):
        return InputError(f"{source} is a HEIC photo, which we cannot decode. Save it as JPEG.")
    return InputError(
        f"{source} is damaged or is not an image that we can decode. Replace or remove it."
    )


def _is_tiff_of_other_numbers(file: Path | BinaryIO) -> bool:
    """Pillow knows no mode for floats in colour, and only its TIFF reader says so."""
    try:
        TiffImageFile(file if isinstance(file, Path) else io.BytesIO(file.getvalue())).close()  # type: ignore[attr-defined]
    except Exception as error:
        return "unknown pixel mode" in str(error)
    return False


def _without_white(source: object) -> InputError:
    return InputError(
        f"{source} holds floating-point or signed numbers, which have no value for white. "
        "Save it with 8 or 16 unsigned bits."
    )
