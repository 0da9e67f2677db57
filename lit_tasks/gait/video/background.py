"""Background subtraction for a fixed camera. Images are uint8 RGB ``[H, W, 3]``."""

from collections.abc import Sequence
from functools import reduce

import cv2
import numpy as np

from lit_tasks.gait.video.figures import Figure, figures_in, pieces_of
from lit_tasks.gait.video.matting import matted

# A pixel has changed above this many grey levels, and this many times the frame's noise.
MIN_CONTRAST, NOISE_FACTOR = 12, 4
# Brighter values may be clipped, and then do not follow the light.
HIGHLIGHT = 215
# The share of changed pixels in a still neighbourhood, and the fewest samples of a median.
STILL, FEWEST_SAMPLES = 0.001, 3
# The least share of light that a shadow leaves, and the grey levels by which its hue may differ.
SHADOW_DEPTH, SHADOW_TINT = 0.45, 6
# A soft shadow leaves more light, may be more tinted, and has a share of its figure's contrast.
SOFT_DEPTH, SOFT_TINT, FAINT = 0.7, 12, 0.25
# The least area of a walker's lowest quarter, over the squared height.
SHINS = 0.016
# The picture is compared in this many rows and columns of cells, to see if the camera moved.
CELLS = 8
SMALL, LARGE = (cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (n, n)) for n in (3, 5))


class Background:
    """The empty scene, from frames spread over some seconds.

    A pixel is the median of the frames in which nothing near it moves, after LaBGen (Laugraud et
    al., 2017). A plain median would take in a walker who comes towards the camera.

    Attributes:
        camera_moves: Whether the frames show no one scene.
    """

    def __init__(self, samples: Sequence[np.ndarray]) -> None:
        usual = sorted(samples, key=lambda sample: sample[::8, ::8].mean())[len(samples) // 2]
        lit = np.stack([_lit_as(sample, usual) for sample in samples])
        self.image = _median(lit, _still(lit))
        self._detail = _detail(self.image)
        self.camera_moves = np.mean(list(map(self._is_other_view, samples))) > 0.25

    def figures(self, image: np.ndarray) -> list[Figure]:
        """What stands before the scene, without its shadows."""
        if self._is_other_view(image):
            return []
        scene = _lit_as(self.image, image)
        contrast = _contrast(image, scene)
        changed = cv2.morphologyEx(_changed(contrast), cv2.MORPH_CLOSE, SMALL)
        # Blur and compression spread a strong edge. The true one is at half its contrast.
        rim = changed > cv2.erode(changed, LARGE)
        changed[rim & (contrast < cv2.dilate(contrast, LARGE) // 5 * 2)] = 0
        bodies = np.zeros(changed.shape, np.uint8)
        for piece in pieces_of(cv2.morphologyEx(changed, cv2.MORPH_OPEN, SMALL)):
            place = piece.place
            bodies[place] |= _without_shadow(
                piece.mask, image[place], scene[place], contrast[place]
            )
        outlined = np.zeros_like(bodies)
        for rough in figures_in(bodies):
            # What is faint all over is a shadow alone, or the trace of someone who stood there.
            if contrast[rough.place][rough.mask].mean() > 2 * MIN_CONTRAST:
                figure = matted(rough, image, scene)
                outlined[figure.place] |= figure.mask
        return figures_in(outlined)

    def _is_other_view(self, image: np.ndarray) -> bool:
        """Whether the fine detail differs in most of the cells that have any."""
        ours, theirs = self._detail, _detail(image)
        products = ours * theirs, (ours**2 + theirs**2) / 2
        shared, energy = (
            cv2.resize(x, (CELLS,) * 2, interpolation=cv2.INTER_AREA) for x in products
        )
        detailed = energy > 4
        differing = detailed & (shared < 0.6 * energy)
        return bool(differing.sum() > max(0.7 * detailed.sum(), CELLS**2 / 4))


def _detail(image: np.ndarray) -> np.ndarray:
    grey = cv2.pyrDown(cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)).astype(np.float32)
    return grey - cv2.blur(grey, (5, 5))


def _lit_as(image: np.ndarray, other: np.ndarray) -> np.ndarray:
    """``image`` with the brightness and white balance of another of the same scene."""
    gains = np.median((other[::8, ::8] + 1.0) / (image[::8, ::8] + 1.0), (0, 1))
    return cv2.transform(image, np.diag(gains))


def _contrast(image: np.ndarray, other: np.ndarray) -> np.ndarray:
    smooth = [cv2.GaussianBlur(one, (3, 3), 0) for one in (image, other)]
    unclipped = cv2.threshold(cv2.min(*smooth), HIGHLIGHT, 255, cv2.THRESH_BINARY_INV)[1]
    return reduce(cv2.max, cv2.split(cv2.min(cv2.absdiff(*smooth), unclipped)))


def _changed(contrast: np.ndarray) -> np.ndarray:
    least = max(MIN_CONTRAST, NOISE_FACTOR * int(np.median(contrast[::8, ::8])))
    return (contrast > least).view(np.uint8)


def _still(samples: np.ndarray) -> np.ndarray:
    """``[N, H, W]``: where each sample's neighbourhood is as in those before and after it."""
    height, width = samples.shape[1:3]
    small = [cv2.pyrDown(sample) for sample in samples]
    reach = (1 + len(small[0]) // 5,) * 2
    motion = np.zeros((len(small), *small[0].shape[:2]), np.float32)
    for n in range(len(small) - 1):
        change = cv2.boxFilter(_changed(_contrast(*small[n : n + 2])), cv2.CV_32F, reach)
        motion[n : n + 2] = np.maximum(motion[n : n + 2], change)
    still = motion <= np.sort(motion, 0)[:FEWEST_SAMPLES][-1] + STILL
    return still.repeat(2, 1).repeat(2, 2)[:, :height, :width]


def _median(samples: np.ndarray, counted: np.ndarray) -> np.ndarray:
    """Of each pixel's counted samples. Finding it bit by bit spares sorting them."""
    samples = samples | (~counted * np.uint8(255))[..., None]
    middle = ((counted.sum(0, np.uint8) - 1) // 2)[..., None]
    median = np.zeros_like(samples[0])
    for bit in np.uint8(128) >> np.arange(8, dtype=np.uint8):
        trial = median | bit
        median |= bit * (sum((sample < trial).view(np.uint8) for sample in samples) <= middle)
    return median


def _without_shadow(
    mask: np.ndarray, image: np.ndarray, scene: np.ndarray, contrast: np.ndarray
) -> np.ndarray:
    """A shadow darkens the scene and keeps its hue. So may clothes, but they stand upright."""
    seen, lit = (cv2.blur(one + np.float32(1), (3, 3)) for one in (image, scene))
    share = seen.sum(2) / lit.sum(2)
    tint = abs(seen - share[..., None] * lit).max(2)
    hard = (share > SHADOW_DEPTH) & (tint < SHADOW_TINT)
    faint = contrast < FAINT * np.percentile(contrast[mask], 90)
    soft = faint & (share > SOFT_DEPTH) & (tint < SOFT_TINT)
    shaded = (share < 1) & (hard | soft)
    sure = cv2.morphologyEx((mask & ~shaded).view(np.uint8), cv2.MORPH_OPEN, SMALL)
    body = Figure.of(sure)
    column = np.ones((max(body.height, len(mask) // 2) // 8 | 1, 1), np.uint8)
    upright = cv2.morphologyEx(mask.view(np.uint8), cv2.MORPH_OPEN, column, borderValue=(0,))
    hips, knees = (body.top + round(part * body.height) for part in (0.5, 0.75))
    upright[hips:][(shaded & soft)[hips:]] = 0
    if body.is_upright and body.bulk < 0.3:
        # More than a trunk is sure, so the ground is known. Sure shins need nothing added.
        has_shins = sure[knees:].sum() > SHINS * body.height**2
        upright[knees if has_shins else body.top + body.height :] = 0
    return cv2.morphologyEx(cv2.max(sure, upright), cv2.MORPH_CLOSE, LARGE) & mask
