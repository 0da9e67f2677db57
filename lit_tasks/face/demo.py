"""Synthetic demo data: cartoon faces, whose identity is in their features and not their light."""

from pathlib import Path

import cv2
import numpy as np

from lit_tasks.core.io.drawing import mottled, noisy, random_colour
from lit_tasks.core.io.images import resize, write_image
from lit_tasks.face.pairs import draw_pairs

NAME = "synthetic-faces-1"
SIDE, DRAWN_SIDE = 48, 96
IDENTITIES = {"train": 300, "val": 30}
IMAGES_PER_IDENTITY = 8


def write_demo(root: Path) -> None:
    """Write ``root/{train,val}/<identity>/<number>.png`` and ``root/pairs.txt``."""
    rng = np.random.default_rng(0)
    for split, count in IDENTITIES.items():
        for identity in range(count):
            traits = rng.uniform(size=12)
            for number in range(IMAGES_PER_IDENTITY):
                write_image(root / _name(split, identity, number), _photo(traits, rng))
    labels = np.repeat(np.arange(IDENTITIES["val"]), IMAGES_PER_IDENTITY)
    names = [_name("val", *divmod(index, IMAGES_PER_IDENTITY)) for index in range(len(labels))]
    lines = [
        f"{names[first]} {names[second]} {same}\n" for first, second, same in draw_pairs(labels)
    ]
    (root / "pairs.txt").write_text("".join(lines), encoding="utf-8")


def _name(split: str, identity: int, number: int) -> str:
    return f"{split}/{split}-{identity:03d}/{number}.png"


def _photo(traits: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """One face under a random background, expression, tilt, size and coloured light."""
    head, chin, fringe, eye_gap, eye_size, eye_height, nose, mouth, tone, *hair = traits
    image = mottled(DRAWN_SIDE, DRAWN_SIDE, rng)

    def oval(x: float, y: float, across: float, down: float, colour: object) -> None:
        shade = np.broadcast_to(np.asarray(colour, float), 3).tolist()
        cv2.ellipse(image, ((48 + x, y), (2 * across, 2 * down), 0), shade, -1, cv2.LINE_AA)

    skin = np.array([235, 195, 160]) * (0.55 + 0.45 * tone)
    oval(0, 38, 28 + 9 * head, 30, 30 + 170 * np.array(hair))
    oval(0, 50 + 4 * fringe + 3 * chin, 22 + 10 * head, 31 - 4 * fringe + 3 * chin, skin)
    for side in (-1, 1):
        x, y = side * (8 + 7 * eye_gap), 41 + 8 * eye_height
        oval(x, y, 3.5 + 3 * eye_size, (2 + 3 * eye_size) * rng.uniform(0.7, 1), 245)
        oval(x + rng.uniform(-1, 1), y, 2, 2, 20)
    oval(0, 57, 2 + 4 * nose, 3 + 3 * nose, skin * 0.7)
    oval(0, 70, 6 + 9 * mouth, rng.uniform(1, 4), (140, 40, 50))
    x, y, across, down = rng.uniform((-48, 0, 3, 3), (48, 96, 10, 10))
    oval(x, y, across, down, random_colour(rng))

    warp = cv2.getRotationMatrix2D((48, 48), rng.uniform(-12, 12), rng.uniform(0.9, 1.15))
    warp[:, 2] = warp[:, 2] + rng.uniform(-5, 5, 2)
    warped = cv2.warpAffine(image, warp, image.shape[:2], borderMode=cv2.BORDER_REPLICATE)
    light = rng.uniform(0.5, 1.1) * rng.uniform(0.8, 1.2, 3)
    return noisy(resize(warped, (SIDE, SIDE)) * light, rng)
