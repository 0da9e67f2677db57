"""Crops for scoring and predicting, with the way back to their photos.

A model that was trained on whole frames first sees all of a photo, and then zooms in on the
points that it found.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor
from torch.utils.data import default_collate

from lit_tasks.pose.annotations import hulls
from lit_tasks.pose.preprocessing import Framing, Preprocessing

ZOOMS = 2
# The box of a body, over that of its keypoints.
BODY_PER_HULL = 1.5
# Of the highest peak. A point that is hidden has a low one anywhere in the crop.
SURE_SHARE = 0.25
Reader = Callable[[], np.ndarray]


class ScoredCrops(NamedTuple):
    """A batch for scoring. A detector's boxes have no visible keypoints.

    ``scale`` and ``offset``, each ``[B, 2]``, take crop pixels back to the source's. ``rows [B]``
    are the samples' places in the split.
    """

    crops: Tensor
    keypoints: Any
    visible: Any
    scale: Any
    offset: Any
    rows: Any


class ScoredFrames(NamedTuple):
    """``ScoredCrops``, with what reads each one's photo again for a closer look."""

    crops: Tensor
    keypoints: Any
    visible: Any
    scale: Any
    offset: Any
    rows: Any
    photos: Any


Views = ScoredCrops | ScoredFrames


def view(
    photo: np.ndarray, box: np.ndarray, framing: Framing
) -> tuple[Tensor, np.ndarray, np.ndarray]:
    """A box's crop, and the scale and offset that take its pixels back to the photo's."""
    matrix = framing.matrix(box)
    scale, offset = np.array([1 / matrix.diagonal(), -matrix[:, 2] / matrix.diagonal()], np.float32)
    return framing.crop(photo, matrix), scale, offset


def to_source_pixels(points: Tensor, batch: Any) -> Tensor:
    """Points ``[B, K, 2]`` of a batch's crops, in the pixels of their photos if it has any."""
    if not isinstance(batch, Views):
        return points
    return points * batch.scale[:, None] + batch.offset[:, None]


def subject_boxes(points: np.ndarray, shown: np.ndarray, least: np.ndarray | float) -> np.ndarray:
    """Boxes ``[..., 4]`` round the shown ones of ``[..., K, 2]``, with no side under ``least``."""
    hull = hulls(points, shown)
    sides = np.maximum(BODY_PER_HULL * hull[..., 2:], np.asarray(least)[..., None])
    return np.concatenate([hull[..., :2] + (hull[..., 2:] - sides) / 2, sides], -1)


def zoomed(
    batch: ScoredFrames, points: Tensor, peaks: Tensor, settings: Preprocessing
) -> ScoredFrames:
    """The batch again, cut round the ``points`` of its crops."""
    found, framing = (
        to_source_pixels(points, batch).nan_to_num().cpu().numpy(),
        Framing.of(settings),
    )
    highest = peaks.amax(1, keepdim=True)
    sure = ~(peaks < highest.minimum(highest * SURE_SHARE))
    views = []
    for read, own, shown in zip(batch.photos, found, sure.cpu().numpy(), strict=True):
        photo = read()
        least = settings["smallest_subject"] * max(photo.shape[:2])
        views.append(view(photo, subject_boxes(own, shown, least), framing))
    crops, scale, offset = (column.to(points.device) for column in default_collate(views))
    keypoints = (to_source_pixels(batch.keypoints, batch) - offset[:, None]) / scale[:, None]
    return batch._replace(crops=crops, keypoints=keypoints, scale=scale, offset=offset)
