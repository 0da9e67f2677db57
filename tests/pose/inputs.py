"""The inputs from which references.json was computed."""

import json

import numpy as np
from scipy.io import savemat

from lit_tasks.core.io.images import write_image
from tests.references import normal

PHOTO_SIZE = (300, 400)
# It sticks out of the photo on the right.
BOX = np.array([290.5, 40.25, 130, 200], np.float32)
JOINT_WEIGHTS = [1, 1, 1, 1, 1, 1, 1, 1.2, 1.2, 1.5, 1.5, 1, 1, 1.2, 1.2, 1.5, 1.5]


def labels():
    """Source points round the box, some of them outside its crop, and which are labelled."""
    draws = np.random.RandomState(0)
    return draws.uniform((210, -30), (480, 310), (6, 17, 2)), draws.rand(6, 17) > 0.15


def heatmaps():
    """Noisy, slanted peaks ``[6, 17, 64, 48]``."""
    x, y = (
        np.random.RandomState(1)
        .uniform((3, 3), (44, 60), (6, 17, 1, 1, 2))
        .transpose(4, 0, 1, 2, 3)
    )
    dx, dy = np.arange(48) - x, np.arange(64)[:, None] - y
    peaks = 0.8 * np.exp(-(dx**2 + 0.5 * dx * dy + 0.7 * dy**2) / 8)
    return peaks.astype(np.float32) + 0.01 * normal(2, 6, 17, 64, 48).numpy()


def repeated_poses():
    """Points, scores and areas of 30 poses of three people."""
    draws = np.random.RandomState(3)
    noise = draws.randn(30, 17, 2) * draws.uniform(0.5, 6, (30, 1, 1))
    return (
        100 * draws.rand(3, 17, 2)[np.arange(30) % 3] + noise,
        draws.rand(30),
        draws.uniform(5e3, 9e3, 30),
    )


def write_mpii(root, count=40):
    """A set in HRNet's form, and predictions for it in pixels from 0."""
    draws = np.random.RandomState(4)
    joints, seen = draws.uniform(10, 90, (count, 16, 2)), draws.rand(count, 16) > 0.2
    people = [
        {
            "image": f"{n // 2}.jpg",
            "center": [50, 45],
            "scale": 0.4,
            "joints": xy.tolist(),
            "joints_vis": (1 * v).tolist(),
        }
        for n, (xy, v) in enumerate(zip(joints, seen, strict=True))
    ]
    for person in people:
        write_image(root / "images" / person["image"], np.zeros((100, 100, 3), np.uint8))
    (root / "annot").mkdir()
    (root / "annot/valid.json").write_text(json.dumps(people))
    others = [person | {"image": f"other-{person['image']}"} for person in people]
    for person in others:
        write_image(root / "images" / person["image"], np.zeros((100, 100, 3), np.uint8))
    (root / "annot/train.json").write_text(json.dumps(others))
    (root / "annot/test.json").write_text('[{"image": "0.jpg", "center": [1, 1], "scale": 1}]')
    truth = {"pos_gt_src": joints.transpose(1, 2, 0), "jnt_missing": 1 - seen.T}
    savemat(
        root / "annot/gt_valid.mat", truth | {"headboxes_src": draws.uniform(0, 40, (2, 2, count))}
    )
    return joints - 1 + 3 * draws.randn(count, 16, 2)
