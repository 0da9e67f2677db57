"""Synthetic demo data: jointed 3-D walkers of different builds, seen from three sides."""

from pathlib import Path

import cv2
import numpy as np

from lit_tasks.core.io.images import write_image

NAME = "synthetic-walkers-1"
HEIGHT, WIDTH = 128, 96
SUBJECTS, WALKS, FRAMES = 80, 2, 10
VIEWS = (20, 55, 90)


def write_demo(root: Path) -> None:
    """Write ``root/<subject>/nm-0<walk>/<view>/<frame>.png``."""
    rng = np.random.default_rng(0)
    for subject in range(1, SUBJECTS + 1):
        build = rng.uniform(size=9)
        for walk, view in ((walk, view) for walk in range(1, WALKS + 1) for view in VIEWS):
            folder = root / f"{subject:03d}" / f"nm-{walk:02d}" / f"{view:03d}"
            today = build + rng.normal(0, 0.03, len(build))
            angle, size = np.radians(view + rng.uniform(-5, 5)), rng.uniform(85, 105)
            phases = rng.uniform(0, 2 * np.pi) + np.linspace(0, 2 * np.pi, FRAMES, endpoint=False)
            for number, phase in enumerate(phases, start=1):
                write_image(folder / f"{number:03d}.png", _frame(today, phase, angle, size, rng))


def _limbs(build: np.ndarray, phase: float) -> list[tuple[np.ndarray, np.ndarray, float]]:
    """Capsules (start, end, radius), with axes forward, sideways and down, about 1 tall."""
    legs, girth, head, neck, limbs, stride, swing, lean, arms = build
    hip = np.array([0, 0, 0.62 - 0.18 * legs])
    chest = np.array([0.1 * lean, 0, 0.22 + 0.08 * neck])
    crown = np.array([0.13 * lean, 0, 0.06 + 0.035 * head])
    trunk, limb = 0.05 + 0.05 * girth, 0.018 + 0.022 * limbs
    capsules = [(hip, chest, trunk), (chest, crown, 0.02), (crown, crown, 0.045 + 0.035 * head)]

    def reach(start: np.ndarray, angle: float, length: float) -> np.ndarray:
        return start + length * np.array([np.sin(angle), 0, np.cos(angle)])

    for side in (-1, 1):
        step, aside = side * np.sin(phase), np.array([0, side, 0])
        thigh, bone = (0.25 + 0.3 * stride) * step, (1 - hip[2]) / 2
        top = hip + aside * trunk * 0.6
        knee = reach(top, thigh, bone)
        foot = reach(knee, thigh - 0.5 * max(0, side * np.cos(phase)), bone)
        shoulder = chest + aside * (trunk + 0.03)
        hand = reach(shoulder, -(0.15 + 0.5 * swing) * step, 0.22 + 0.16 * arms)
        capsules += [(top, knee, 1.3 * limb), (knee, foot, limb), (shoulder, hand, 0.8 * limb)]
    return capsules


def _frame(
    build: np.ndarray, phase: float, view: float, size: float, rng: np.random.Generator
) -> np.ndarray:
    frame = np.zeros((HEIGHT, WIDTH), np.uint8)
    camera = size * np.array([[np.sin(view), np.cos(view), 0], [0, 0, 1]])
    offset = np.array([WIDTH / 2 + rng.uniform(-6, 6), 10])
    for start, end, radius in _limbs(build, phase):
        ends = [(camera @ point + offset).round().astype(int).tolist() for point in (start, end)]
        cv2.line(frame, ends[0], ends[1], (255,), max(1, round(2 * radius * size)))
    # Holes, as a real segmentation leaves.
    for centre in rng.integers((20, 25), (WIDTH - 20, 95), (3, 2)).tolist():
        cv2.circle(frame, centre, 3, (0,), -1)
    return frame
