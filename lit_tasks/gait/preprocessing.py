"""How a raw silhouette becomes the net's frame: cleaned, aligned as OpenGait does, and cut."""

from typing import TypedDict

import cv2
import numpy as np

MIN_PIXEL_SUM = 10_000
# The widest gaps within one figure, in rows and columns, for each row of the frame.
GAPS = (1 / 20, 1 / 60)
MAX_SPECK_SHARE = 0.1
# A walk needs a few frames to show at all, and half a stride is enough for any data.
FEWEST_FRAMES, ENOUGH_FRAMES = 3, 15
STRAY_PIXELS = 16
# Of the step from background to figure: how far a codec's noise goes, and where the figure starts.
NOISE, SOLID = 0.125, 0.75
MAX_SHADED_SHARE, MIN_BACKGROUND_SHARE = 0.2, 0.25


class Preprocessing(TypedDict):
    """``GaitDataModule`` explains the first four.

    Attributes:
        cleans_pickles: Whether pickles too had their specks removed, and were aligned again.
        min_frames: The shortest sequence that an answer is given for.
    """

    frame_size: int
    max_frames: int | None
    modality: int | None
    remove_specks: bool
    cleans_pickles: bool
    min_frames: int


def as_mask(frame: np.ndarray) -> np.ndarray | None:
    """Grey values ``[H, W]`` as a figure of 255 on 0, or None if they are a photo and no mask.

    Segmenters write a figure as 1 or in any one colour, and video has a black of 16, with noise.
    """
    low, top = int(frame.min()), int(frame.max())
    if low == top or not ((frame > low) & (frame < top)).any():
        return (frame > low) * np.uint8(255)
    # Not the very highest, which may be a stray pixel.
    top = (
        int(np.partition(frame, -STRAY_PIXELS, axis=None)[-STRAY_PIXELS])
        if frame.size > STRAY_PIXELS
        else top
    )
    background = float(np.percentile(frame[::2, ::2], 100 * MIN_BACKGROUND_SHARE / 2))
    share = (frame - np.float32(background)) / max(1, top - background)
    # Edges may be soft, but a mask's inside is solid.
    inside = cv2.erode((share > NOISE).view(np.uint8), np.ones((5, 5), np.uint8)).view(bool)
    shaded = (share[inside] < SOLID).sum() > MAX_SHADED_SHARE * inside.sum()
    if shaded or (share <= NOISE).mean() < MIN_BACKGROUND_SHARE:
        return None
    # Faint pixels are a soft edge, unless some lie far from the figure too.
    near = cv2.dilate((share > NOISE).view(np.uint8), np.ones((5, 5), np.uint8)).view(bool)
    floor = NOISE if (share[~near] > 0).any() else 0
    return (share.clip(max=1) * (share > floor) * 255).round().astype(np.uint8)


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
