"""Synthetic demo data: eight shapes in any colour, place and rotation, among clutter."""

from pathlib import Path

import cv2
import numpy as np

from lit_tasks.core.io.drawing import mottled, noisy, random_colour, rotation
from lit_tasks.core.io.images import write_image

NAME = "synthetic-shapes-1"
SIDE = 32
IMAGES_PER_CLASS = {"train": 400, "val": 60}
# Each shape is the radii of its corners, which are evenly spaced round the centre.
SHAPES = {
    "triangle": [1.0] * 3,
    "square": [1.0] * 4,
    "pentagon": [1.0] * 5,
    "disc": [0.9] * 24,
    "lozenge": [1.0, 0.45] * 2,
    "star3": [1.0, 0.25] * 3,
    "star4": [1.0, 0.35] * 4,
    "star6": [1.0, 0.45] * 6,
}


def write_demo(root: Path) -> None:
    """Write ``root/{train,val}/<class>/<number>.png``."""
    rng = np.random.default_rng(0)
    for split, count in IMAGES_PER_CLASS.items():
        for name, radii in SHAPES.items():
            for number in range(count):
                write_image(root / split / name / f"{number}.png", _picture(radii, rng))


def _picture(radii: list[float], rng: np.random.Generator) -> np.ndarray:
    image = mottled(SIDE, SIDE, rng)
    angles = np.linspace(0, 2 * np.pi, len(radii), endpoint=False)
    corners = np.stack([np.cos(angles), np.sin(angles)], axis=1) * np.array(radii)[:, None]
    corners = corners @ rotation(rng.uniform(0, 360)) * rng.uniform(6, 12) + rng.uniform(12, 20, 2)
    # shift=4 draws to a sixteenth of a pixel.
    cv2.fillPoly(image, [(corners * 16).astype(np.int32)], random_colour(rng, 80), cv2.LINE_AA, 4)
    for start, end in rng.integers(SIDE, size=(5, 2, 2)).tolist():
        cv2.line(image, start, end, random_colour(rng), 1, cv2.LINE_AA)
    return noisy(image, rng, spread=16)
