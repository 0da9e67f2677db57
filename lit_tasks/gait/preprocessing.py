"""How a raw silhouette becomes the net's frame: cleaned, aligned as OpenGait does, and cut."""

from typing import TypedDict

import cv2
import numpy as np

MIN_PIXEL_SUM = 10_000
# The widest gaps within one figure, in rows and columns, for each row of the frame.
GAPS = (1 / 20, 1 / 60)
MAX_SPECK_SHARE = 0.1


class Preprocessing(TypedDict):
    """``GaitDataModule`` explains the settings."""

    frame_size: int
    max_frames: int | None
    modality: int | None
    remove_specks: bool


def without_specks(frame: np.ndarray) -> np.ndarray:
    """A mask ``[H, W]`` without the pieces that are both small and apart from the figure."""
    reach = [1 + 2 * round(gap * len(frame) / 2) for gap in GAPS]
    count, groups = cv2.connectedComponents(cv2.dilate(frame, np.ones(reach, np.uint8)))
    if count <= 2:
        return frame
    areas = np.bincount(groups[frame > 0], minlength=count)
    return frame * (areas > MAX_SPECK_SHARE * areas.max())[groups]


def centred(frames: np.ndarray, width: int) -> np.ndarray:
    """Frames ``[..., H, W]`` between black margins that bring them to ``width``."""
    spare = width - frames.shape[-1]
    return np.pad(frames, [(0, 0)] * (frames.ndim - 1) + [(spare // 2, spare - spare // 2)])


def align_silhouette(frame: np.ndarray, size: int = 64) -> np.ndarray | None:
    """Scale the figure to the full height and centre its mass in a square.

    Args:
        frame: ``[H, W]`` uint8, with the figure 255 on 0.
        size: The side of the result, in pixels.

    Returns:
        ``[size, size]`` uint8, or None for a frame that is all but empty.
    """
    row_sums = frame.sum(1, dtype=np.uint32)
    if row_sums.sum(dtype=np.int64) <= MIN_PIXEL_SUM:
        return None
    rows = np.flatnonzero(row_sums)
    figure = frame[rows[0] : rows[-1] + 1]
    width = max(1, int(size * (figure.shape[1] / figure.shape[0])))
    figure = cv2.resize(figure, (width, size), interpolation=cv2.INTER_CUBIC)
    mass = figure.sum(0).cumsum()
    centre = int((mass > mass[-1] / 2).argmax())
    if centre == 0:
        return None
    padded = cv2.copyMakeBorder(figure, 0, 0, size // 2, size, cv2.BORDER_CONSTANT, value=(0,))
    return padded[:, centre : centre + size]


def cut_width(height: int) -> int:
    return height - 2 * (height * 10 // 64)


def cut_sides(frames: np.ndarray) -> np.ndarray:
    """The middle of aligned frames ``[T, H, W]``, 44/64 of their height wide."""
    height, width = frames.shape[1:]
    kept = cut_width(height)
    if width < kept:
        return centred(frames, kept)
    return frames[:, :, (width - kept) // 2 :][:, :, :kept]
