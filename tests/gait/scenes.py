"""Drawn walkers, filmed before a drawn street."""

import cv2
import numpy as np

from lit_tasks.gait import demo
from tests.videos import write_video

ROWS, COLUMNS, STEPS = 96, 208, 36
THIN, STOUT = np.full(9, 0.15), np.full(9, 0.7)
PATCHES = np.random.default_rng(0).integers(110, 200, (24, 120, 3), np.uint8)
STREET = cv2.resize(PATCHES, (480, ROWS))


def walk(build=THIN, start=25, end=COLUMNS - 25, height=64, steps=STEPS):
    masks = np.zeros((steps, ROWS, COLUMNS), np.uint8)
    for step, (mask, x) in enumerate(zip(masks, np.linspace(start, end, steps), strict=True)):
        for *ends, radius in demo._limbs(build, step * 0.6):
            points = [(round(x + height * one[0]), round(12 + height * one[2])) for one in ends]
            cv2.line(mask, *points, 1, round(2 * radius * height))
    return masks.astype(bool)


def filmed(*walkers, pan=0):
    """Red walkers and their shadows, in noise and fading light."""
    rng = np.random.default_rng(0)
    for step, masks in enumerate(zip(*walkers, strict=True)):
        image, bodies = STREET[:, pan * step :][:, :COLUMNS].astype(np.float32), np.any(masks, 0)
        for mask in filter(np.any, masks):
            y, x = np.nonzero(mask)
            image[y.max() - 2 : y.max() + 3, int(x.mean()) : int(x.mean()) + 22] *= 0.65
        image[bodies] = 170, 20, 30
        image = image * (1 - 0.3 * step / len(walkers[0])) + rng.normal(0, 2, image.shape)
        yield image.clip(0, 255).astype(np.uint8)


def film(name, *walkers, pan=0):
    return write_video(name, filmed(*walkers, pan=pan), fps=20)
