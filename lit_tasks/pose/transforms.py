"""The one warp from a photo to a crop. Sizes are (height, width)."""

import cv2
import numpy as np

from lit_tasks.core.drawing import rotation

ROTATED_SHARE = 0.6


def crop_matrix(box: np.ndarray, size: tuple[int, int], padding: float) -> np.ndarray:
    """The matrix ``[2, 3]`` from source to crop pixels that centres a box x, y, width, height.

    The box grows to the crop's shape and by ``padding``, and its edges fall on the outer pixels.
    """
    sides = np.array(size[::-1], float)
    scale = (sides - 1) / (sides * (box[2:] / sides).max() * padding)
    return np.column_stack([np.diag(scale), (sides - 1) / 2 - scale * (box[:2] + box[2:] / 2)])


def jittered(
    matrix: np.ndarray,
    size: tuple[int, int],
    rng: np.random.Generator,
    degrees: float,
    zoom: float,
    shift: float,
    mirror: bool,
) -> np.ndarray:
    """``matrix``, then a random rotation, zoom and shift about the crop's centre."""
    centre = (np.array(size[::-1]) - 1) / 2
    angle = rng.uniform(-degrees, degrees) * (rng.random() < ROTATED_SHARE)
    linear = rotation(angle) / rng.uniform(1 - zoom, 1 + zoom) * [-1 if mirror else 1, 1]
    moved = linear @ matrix
    moved[:, 2] += centre - linear @ centre + 2 * centre * rng.uniform(-shift, shift, 2)
    return moved


def warp(
    image: np.ndarray, keypoints: np.ndarray, matrix: np.ndarray, size: tuple[int, int]
) -> tuple[np.ndarray, np.ndarray]:
    """The crop, black outside the photo, and the keypoints ``[K, 2]`` in its pixels."""
    crop = cv2.warpAffine(image, matrix, size[::-1], flags=cv2.INTER_LINEAR)
    return crop, (keypoints @ matrix[:, :2].T + matrix[:, 2]).astype(np.float32)
