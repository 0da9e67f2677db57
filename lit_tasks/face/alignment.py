"""Five-point alignment to the template that ArcFace models expect."""

import cv2
import numpy as np

from lit_tasks.core.io.images import resize

SIDE = 112
TEMPLATE = np.array(
    [
        [38.2946, 51.6963],
        [73.5318, 51.5014],
        [56.0252, 71.7366],
        [41.5493, 92.3655],
        [70.7299, 92.2041],
    ]
)
# In pixels of the template: about how far two detectors' points differ.
MAX_ALIGNED_ERROR = 4
MAX_OVERSAMPLING = 16


def align_face(image: np.ndarray, landmarks: np.ndarray) -> np.ndarray:
    """The face at 112 x 112, by the least-squares similarity transform, with a black border.

    Args:
        image: ``[H, W, 3]``.
        landmarks: ``[5, 2]`` in pixels: the eyes, the nose and the mouth's corners, where the one
            on the image's left comes first.
    """
    return cv2.warpAffine(image, face_matrix(landmarks), (SIDE, SIDE))


def cut_face(image: np.ndarray, landmarks: np.ndarray, side: int) -> np.ndarray:
    """``align_face`` at any side and without aliasing. An image that is aligned already is kept."""
    height, width = image.shape[:2]
    error = np.hypot(*(landmarks * SIDE / width - TEMPLATE).T).mean()
    if height == width and error < MAX_ALIGNED_ERROR:
        return resize(image, (side, side))
    return warp(image, face_matrix(landmarks) * side / SIDE, side)


def face_matrix(landmarks: np.ndarray) -> np.ndarray:
    """The similarity ``[2, 3]`` that takes points ``[5, 2]`` nearest to the template."""
    turn, shift = _similarity(landmarks)
    return np.array([[turn.real, -turn.imag, shift.real], [turn.imag, turn.real, shift.imag]])


def warp(image: np.ndarray, matrix: np.ndarray, side: int) -> np.ndarray:
    """A square under a similarity. To shrink, it is cut out larger and then averaged down."""
    times = max(1, round(1 / max(np.hypot(*matrix[0, :2]), 1 / MAX_OVERSAMPLING)))
    larger = matrix * times
    larger[:, 2] += (times - 1) / 2
    return resize(cv2.warpAffine(image, larger, (side * times,) * 2), (side, side))


def template_misfit(landmarks: np.ndarray) -> float:
    """How far aligned points ``[5, 2]`` stay from the template, as a share of its own spread."""
    turn, shift = _similarity(landmarks)
    target = _complex(TEMPLATE)
    return float(np.std(turn * _complex(landmarks) + shift - target) / np.std(target))


def _similarity(landmarks: np.ndarray) -> np.ndarray:
    # As complex numbers, a similarity is a straight-line fit.
    source = np.column_stack([_complex(landmarks), np.ones(5)])
    return np.linalg.lstsq(source, _complex(TEMPLATE))[0]


def _complex(points: np.ndarray) -> np.ndarray:
    return points @ np.array([1, 1j])
