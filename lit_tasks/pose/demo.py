"""Synthetic demo data: stick figures in any pose and colour, among stray sticks."""

import json
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from lit_tasks.core.io.drawing import mottled, noisy, random_colour, rotation
from lit_tasks.core.io.images import write_image

NAME = "synthetic-figures-1"
SIDE = 96
IMAGES = {"train": 1200, "val": 150}
# Each joint's parent, its distance from it, and its usual direction and range in degrees.
JOINTS = {
    "hip": ("hip", 0, 0, 0),
    "neck": ("hip", 18, 180, 15),
    "head": ("neck", 8, 180, 30),
    "left_elbow": ("neck", 12, 80, 45),
    "right_elbow": ("neck", 12, -80, 45),
    "left_hand": ("left_elbow", 11, 90, 80),
    "right_hand": ("right_elbow", 11, -90, 80),
    "left_foot": ("hip", 22, 30, 22),
    "right_foot": ("hip", 22, -30, 22),
}
NAMES = list(JOINTS)
EDGES = [(NAMES.index(parent), NAMES.index(name)) for name, (parent, *_) in JOINTS.items()][1:]


def write_demo(root: Path) -> None:
    """Write ``root/images/*.jpg`` and ``root/annotations/{train,val}.json``."""
    rng = np.random.default_rng(0)
    (root / "annotations").mkdir(parents=True)
    skeleton = [[a + 1, b + 1] for a, b in EDGES]
    category = {"id": 1, "name": "synthetic figure", "keypoints": NAMES, "skeleton": skeleton}
    for split, count in IMAGES.items():
        images, annotations = [], []
        for number in range(1, count + 1):
            name, points = f"{split}-{number:04d}.jpg", _pose(rng)
            write_image(root / "images" / name, _picture(points, rng))
            images.append({"id": number, "file_name": name, "width": SIDE, "height": SIDE})
            annotations.append({"id": number, "image_id": number, **_labels(points)})
        document = {"images": images, "annotations": annotations, "categories": [category]}
        (root / "annotations" / f"{split}.json").write_text(json.dumps(document), encoding="utf-8")


def _pose(rng: np.random.Generator) -> np.ndarray:
    points = {"hip": np.zeros(2)}
    for name, (parent, length, direction, spread) in JOINTS.items():
        turn = rotation(direction + rng.uniform(-spread, spread))
        points[name] = points[parent] + turn @ [0, length * rng.uniform(0.85, 1.15)]
    placed = np.array(list(points.values())) @ rotation(rng.uniform(-30, 30))
    return (placed * rng.uniform(0.9, 1.3) + rng.uniform(42, 54, 2)).round()


def _picture(points: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    image = mottled(SIDE, SIDE, rng)
    for start, end in rng.integers(SIDE, size=(4, 2, 2)).tolist():
        cv2.line(image, start, end, random_colour(rng), 2, cv2.LINE_AA)
    joints, colour = points.astype(int).tolist(), random_colour(rng, 130)
    for a, b in EDGES:
        cv2.line(image, joints[a], joints[b], colour, 2, cv2.LINE_AA)
    cv2.circle(image, joints[NAMES.index("head")], 4, colour, -1, cv2.LINE_AA)
    return noisy(image, rng)


def _labels(points: np.ndarray) -> dict[str, Any]:
    low, extent = points.min(0) - 4, np.ptp(points, axis=0) + 8
    return {
        "category_id": 1,
        "keypoints": np.column_stack([points, np.full(len(points), 2)]).ravel().tolist(),
        "num_keypoints": len(points),
        "bbox": [*low.tolist(), *extent.tolist()],
        "area": float(extent.prod()) / 2,
        "iscrowd": 0,
    }
