"""Drawing on RGB images: labelled boxes and captions, and the parts of synthetic demo data."""

import zlib
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

import cv2
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from lit_tasks.core.io.paths import printable

Colour = tuple[int, int, int]
BLACK, WHITE = (0, 0, 0), (255, 255, 255)
PALETTE: list[Colour] = [
    *((235, 45, 45), (40, 200, 70), (30, 110, 255), (255, 225, 25)),
    *((240, 60, 230), (50, 230, 240), (255, 140, 20), (130, 50, 190)),
    *((190, 255, 140), (255, 185, 200), (0, 128, 128), (140, 85, 30)),
]


def colour_of(key: int | str) -> Colour:
    """A colour for a track, a keypoint or a name. Any twelve numbers in a row differ plainly."""
    number = zlib.crc32(printable(key).encode()) if isinstance(key, str) else key
    return PALETTE[number % len(PALETTE)]


def draw_box(
    picture: np.ndarray, box: Sequence[float] | np.ndarray, colour: Colour, label: str = ""
) -> None:
    """Outline a box of left, top, width and height, with its label above it."""
    left, top, width, height = np.nan_to_num(box).clip(-1e5, 1e5).round().astype(int).tolist()
    thickness = max(1, round(max(picture.shape) / 500))
    cv2.rectangle(picture, (left, top), (left + width, top + height), colour, thickness)
    if label:
        draw_caption(picture, label, (left, top), colour)


def draw_caption(
    picture: np.ndarray, text: str, corner: tuple[int, int] = (0, 0), colour: Colour = BLACK
) -> None:
    """Write on a plate whose lower left is at ``corner``, or as near as the picture allows."""
    height, width = picture.shape[:2]
    plate = _plate(printable(text), max(12, max(height, width) // 55), colour)[:height, :width]
    rows, columns = plate.shape[:2]
    left, top = np.clip((corner[0], corner[1] - rows), 0, (width - columns, height - rows))
    picture[top : top + rows, left : left + columns] = plate


@lru_cache(256)
def _plate(text: str, size: int, colour: Colour) -> np.ndarray:
    font = ImageFont.truetype(_font_with(frozenset(c for c in text if not c.isascii())), size)
    *_, right, bottom = ImageDraw.Draw(Image.new("1", (0, 0))).textbbox((3, 1), text, font)
    plate = Image.new("RGB", (int(right) + 3, int(bottom) + 3), colour)
    is_light = np.dot(colour, (0.3, 0.59, 0.11)) > 135
    ImageDraw.Draw(plate).text((3, 1), text, BLACK if is_light else WHITE, font)
    return np.asarray(plate)


@lru_cache(4096)
def _font_with(letters: frozenset[str]) -> str:
    """Matplotlib's own font, or for a script that it lacks, such as Chinese, an installed one."""
    # Only a run that draws should import matplotlib.
    from matplotlib import font_manager, get_data_path

    own = str(Path(get_data_path(), "fonts/ttf/DejaVuSans.ttf"))
    installed = (font.fname for font in font_manager.fontManager.ttflist)
    for path in (own, *sorted(p for p in installed if not p.startswith(get_data_path()))):
        with suppress(OSError):
            if all(map(font_manager.get_font(path).get_char_index, map(ord, letters))):
                return path
    return own


def random_colour(rng: np.random.Generator, low: int = 0, high: int = 256) -> list[int]:
    return rng.integers(low, high, 3).tolist()


def mottled(height: int, width: int, rng: np.random.Generator) -> np.ndarray:
    """A dark RGB background of soft patches."""
    patches = rng.integers(130, size=(4, 4, 3), dtype=np.uint8)
    return cv2.resize(patches, (width, height), interpolation=cv2.INTER_CUBIC)


def noisy(image: np.ndarray, rng: np.random.Generator, spread: float = 8.0) -> np.ndarray:
    return (image + rng.normal(0, spread, image.shape)).clip(0, 255).astype(np.uint8)


def rotation(degrees: float) -> np.ndarray:
    """The matrix ``[2, 2]`` that turns points."""
    return cv2.getRotationMatrix2D((0, 0), degrees, 1)[:, :2]
