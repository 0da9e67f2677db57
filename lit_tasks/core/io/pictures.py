"""Sheets of captioned pictures, to check a batch or an answer by."""

import textwrap
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont
from torch import Tensor
from torchvision.utils import make_grid

from lit_tasks.core.io.images import channels_first, write_image
from lit_tasks.core.io.paths import printable

CAPTION_HEIGHT, MIN_CAPTIONED_WIDTH = 15, 128
LETTERS_ACROSS = 18


def write_grid(
    path: Path, pictures: Sequence[np.ndarray], columns: int = 8, captions: Sequence[str] = ()
) -> None:
    """Save RGB images of one size as a sheet, each above its caption if there are any."""
    if captions:
        pictures = _captioned(pictures, captions)
    grid = make_grid([channels_first(picture) for picture in pictures], columns, pad_value=128)
    write_image(path, grid.permute(1, 2, 0).numpy())


def file_caption(name: str) -> str:
    """A file's folder and name, or their ends, in lines that fit under any picture."""
    path = Path(name)
    folder = [f"{path.parent.name}/"[-LETTERS_ACROSS:]] if path.parent.name else []
    return "\n".join(folder + textwrap.wrap(path.name[-2 * LETTERS_ACROSS :], LETTERS_ACROSS))


def _captioned(pictures: Sequence[np.ndarray], captions: Sequence[str]) -> list[np.ndarray]:
    # Pillow's own font lacks most accents. Only a run that draws should import matplotlib.
    from matplotlib import get_data_path

    font = ImageFont.truetype(Path(get_data_path(), "fonts/ttf/DejaVuSans.ttf"), 11)
    zoom = -(-MIN_CAPTIONED_WIDTH // pictures[0].shape[1])
    room = CAPTION_HEIGHT * max(caption.count("\n") + 1 for caption in captions)
    tiles = []
    for picture, caption in zip(pictures, captions, strict=True):
        enlarged = picture.repeat(zoom, 0).repeat(zoom, 1)
        tile = Image.fromarray(np.pad(enlarged, ((0, room), (0, 0), (0, 0)), constant_values=255))
        ImageDraw.Draw(tile).text((2, len(enlarged)), printable(caption), "black", font)
        tiles.append(np.array(tile))
    return tiles


def displayable(pixels: Tensor) -> list[np.ndarray]:
    """The RGB images of a batch ``[B, C, H, W]`` that is uint8 or float in 0..1."""
    if pixels.is_floating_point():
        pixels = (pixels.float() * 255).round().clamp(0, 255).byte()
    return [
        image.copy() for image in pixels.expand(-1, 3, -1, -1).permute(0, 2, 3, 1).cpu().numpy()
    ]
