"""Five-point alignment to the template that ArcFace models expect."""

import cv2
import numpy as np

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


def align_face(image: np.ndarray, landmarks: np.ndarray) -> np.ndarray:
    """The face at 112 x 112, by the least-squares similarity transform, with a black border.

    Args:
        image: ``[H, W, 3]``.
        landmarks: ``[5, 2]`` in pixels: the eyes, the nose and the mouth's corners, where the one
            on the image's left comes first.
    """
    turn, shift = _similarity(landmarks)
    matrix = np.array([[turn.real, -turn.imag, shift.real], [turn.imag, turn.real, shift.imag]])
    return cv2.warpAffine(image, matrix, (SIDE, SIDE))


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
