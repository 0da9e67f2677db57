"""MPII in HRNet's form: ``annot/<set>.json``, and ``gt_<set>.mat`` with the head boxes."""

from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from lit_tasks.core.errors import InputError
from lit_tasks.core.io.folders import files_in
from lit_tasks.pose.annotations import AREA_PER_BOX, Annotations, Boxes, Poses
from lit_tasks.pose.formats.photos import locate_photos

NAMES = [
    *("right_ankle", "right_knee", "right_hip", "left_hip", "left_knee", "left_ankle"),
    *("pelvis", "thorax", "upper_neck", "head_top"),
    *("right_wrist", "right_elbow", "right_shoulder", "left_shoulder", "left_elbow", "left_wrist"),
]
CHAINS = [(0, 1, 2, 6, 3, 4, 5), (6, 7, 8, 9), (10, 11, 12, 7, 13, 14, 15)]
EDGES = [edge for chain in CHAINS for edge in pairwise(chain)]
PIXELS_PER_SCALE, DROP_PER_SCALE, USUAL_PADDING = 200, 15, 1.25
HEAD_SIZE_PER_DIAGONAL = 0.6


def parse_mpii(people: list[dict[str, Any]], path: Path, folders: Sequence[Path]) -> Annotations:
    """One file's content. Its images are in one of ``folders``; by default in the last."""
    keypoints = np.array([person["joints"] for person in people], np.float32) - 1
    visible = np.array([person["joints_vis"] for person in people]) > 0
    keypoints, visible = (
        keypoints.reshape(len(people), len(NAMES), 2),
        visible.reshape(len(people), len(NAMES)),
    )
    head_sizes = None
    # mmpose names it mpii_gt_val.mat.
    for truth in files_in(path.parent, f"*gt_{path.stem.lower().removeprefix('mpii_')}.mat"):
        keypoints, visible, head_sizes = _read_truth(truth, len(people))

    centres = np.array([person["center"] for person in people], np.float32)
    scales = np.array([person["scale"] for person in people], np.float32)
    # HRNet lowers each square so that it keeps the feet, and pads only those that have a centre.
    placed = centres[:, 0] != -1
    centres[:, 1] += DROP_PER_SCALE * scales * placed
    sides = PIXELS_PER_SCALE * np.where(placed, scales, scales / USUAL_PADDING)[:, None]
    xywh = np.hstack([centres - 1 - sides / 2, sides, sides])
    files, images = np.unique([person["image"] for person in people], return_inverse=True)
    boxes = Boxes(images, np.zeros_like(images), xywh, np.ones_like(scales))
    areas = AREA_PER_BOX * sides[:, 0] ** 2
    poses = Poses(boxes, np.where(visible[..., None], keypoints, 0), visible, areas, head_sizes)
    photos = locate_photos(
        files.tolist(), np.zeros((len(files), 2), int), [0], folders, folders[-1]
    )
    return Annotations(
        path,
        NAMES,
        EDGES,
        photos,
        poses[np.flatnonzero(visible.any(1))],
        files.tolist(),
        [1],
        tight_boxes=False,
    )


def _read_truth(path: Path, count: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    # Importing takes a while, and no other data needs it.
    from scipy.io import loadmat
    from scipy.io.matlab import MatReadError

    try:
        truth = loadmat(path)
        keypoints = truth["pos_gt_src"].reshape(len(NAMES), 2, count).transpose(2, 0, 1)
        visible = truth["jnt_missing"].reshape(len(NAMES), count).T == 0
        corners = truth["headboxes_src"].reshape(2, 2, count).astype(float)
    except (MatReadError, KeyError, ValueError, OSError, NotImplementedError) as error:
        raise InputError(
            f"{path} does not hold pos_gt_src, jnt_missing and headboxes_src for {count} people. "
            "Use the file that came with the JSON beside it."
        ) from error
    diagonals = np.linalg.norm(corners[1] - corners[0], axis=0)
    return keypoints.astype(np.float32) - 1, visible, HEAD_SIZE_PER_DIAGONAL * diagonals
