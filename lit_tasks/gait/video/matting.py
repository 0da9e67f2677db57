"""A figure's outline to the pixel, from a rough mask and the empty scene.

A threshold on the contrast widens bright clothes, narrows pale skin and fills narrow gaps, and a
net takes that for another build. Here each pixel is a mixture of the figure's colour nearby and the
scene's, as in alpha matting, and belongs to the figure if that is the greater part.
"""

import cv2
import numpy as np

from lit_tasks.gait.video.figures import Figure

# How often the colours are estimated, and the pixels by which the outline may grow each time.
ROUNDS, GROWTH = 2, 2
# In pixels, across and down: how far colours are averaged. Clothes change most from row to row.
FIGURE_REACH, SHADE_REACH = (3, 0.8), (2.5, 2.5)
# In grey levels. Where figure and scene differ by less, the pixel's neighbours decide.
NOISE, NEIGHBOURS_WEIGHT = 14, 0.3
# The vote, of 1 at most, that a pixel needs. A codec lets a figure's colour bleed outwards.
MAJORITY = 0.1
# What a mixed pixel on the outline counts for a colour. Thin limbs have no others.
RIM_WEIGHT = np.float32(0.02)
SQUARE, REACH = (np.ones((n, n), np.uint8) for n in (3, 2 * GROWTH + 1))
SEAM, BELT = (np.ones((n, 1), np.uint8) for n in (3, 7))


def matted(figure: Figure, image: np.ndarray, scene: np.ndarray) -> Figure:
    """``figure`` with its outline found again. Both pictures are uint8 RGB ``[H, W, 3]``."""
    margin, (left, top, width, height) = 2 * ROUNDS * GROWTH, figure.box
    x, y = max(0, left - margin), max(0, top - margin)
    place = np.s_[y : top + height + margin, x : left + width + margin]
    seen, empty = (
        cv2.cvtColor(one[place], cv2.COLOR_RGB2YCrCb).astype(np.float32) for one in (image, scene)
    )
    mask = np.zeros(seen.shape[:2], np.uint8)
    mask[top - y :, left - x :][:height, :width] = figure.mask
    mask = _closed(mask, BELT)
    # The scene as it is now, with the shadow that lies round the figure.
    back = empty + _nearby(seen - empty, 1 - mask, SHADE_REACH)
    for _ in range(ROUNDS):
        front = _nearby(seen, mask, FIGURE_REACH)
        # From -1 at the scene's colour to 1 at the figure's.
        step = front - back
        vote = _dot(step, 2 * seen - front - back) / (_dot(step, step) + NOISE**2)
        neighbours = 2 * cv2.GaussianBlur(mask.astype(np.float32), (0, 0), 1) - 1
        mask = (vote + NEIGHBOURS_WEIGHT * neighbours > MAJORITY) & cv2.dilate(mask, REACH)
    # The row in which two garments meet has the colour of neither.
    mask = _closed(mask, SEAM)
    # The scene shows through a true gap. A face amid dark hair only looks more like it.
    _, gaps = cv2.connectedComponents(1 - mask, connectivity=4)
    is_gap = np.bincount(gaps.ravel(), _dot(seen - back, seen - back).ravel() < NOISE**2) > 0
    return Figure.of(mask.view(bool) | ~is_gap[gaps], x, y)


def _nearby(colours: np.ndarray, mask: np.ndarray, reach: tuple[float, float]) -> np.ndarray:
    """For each pixel, the mean colour of the mask's pixels around it."""
    weights = cv2.erode(mask, SQUARE) + RIM_WEIGHT * mask
    sums = cv2.merge([colours * weights[..., None], weights])
    sums = cv2.GaussianBlur(sums, (0, 0), reach[0], sigmaY=reach[1])
    return sums[..., :3] / (sums[..., 3:] + 1e-6)


def _dot(one: np.ndarray, other: np.ndarray) -> np.ndarray:
    return cv2.transform(one * other, np.ones((1, 3)))


def _closed(mask: np.ndarray, kernel: np.ndarray) -> np.ndarray:
    return cv2.morphologyEx(mask, cv2.MORPH_CLOSE, kernel)
