"""Drawing helpers for the tasks' synthetic demo data."""

import cv2
import numpy as np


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
