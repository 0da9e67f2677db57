"""Track ids for boxes, by their overlap with where each track is expected.

Boxes are ``[N, 4]``: left, top, width and height in pixels. Times are in seconds.
"""

import itertools
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import linear_sum_assignment

NO_TRACK = -1
# The seconds over which velocity is averaged, against the jitter of boxes.
VELOCITY_SPAN = 0.5


def box_iou(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The intersection over union ``[N, M]`` of each pair."""
    a, b = first[:, None], second[None]
    ends = np.minimum(a[..., :2] + a[..., 2:], b[..., :2] + b[..., 2:])
    shared = (ends - np.maximum(a[..., :2], b[..., :2])).clip(0).prod(2)
    return shared / (a[..., 2:].prod(2) + b[..., 2:].prod(2) - shared).clip(1e-9)


@dataclass
class Track:
    """A subject's latest box and its time, and its centre's velocity in pixels a second."""

    box: np.ndarray
    time: float
    first_time: float
    velocity: np.ndarray

    def expected(self, time: float) -> np.ndarray:
        return self.box + np.pad(self.velocity * (time - self.time), (0, 2))

    def move_to(self, box: np.ndarray, time: float) -> None:
        surprise = box - self.expected(time)
        span = max(time - self.time, min(time - self.first_time, VELOCITY_SPAN), 1e-6)
        self.velocity = self.velocity + (surprise[:2] + surprise[2:] / 2) / span
        self.box, self.time = box, time


class Tracker:
    """Follows the subjects of one video. Ids count from 1, and none is used again.

    As in ByteTrack (Zhang et al., 2022), a box with a low score may carry a track on, but
    cannot start one. Frames may be skipped, at any intervals.

    Args:
        min_iou: The least overlap of a box with the expected one, to be the same subject.
        patience: The seconds after which a track that gets no box ends.
        sure_score: The score from which a box may start a track.

    Attributes:
        tracks: Those that have not ended, by id.
    """

    def __init__(
        self, min_iou: float = 0.2, patience: float = 1.5, sure_score: float = 0.5
    ) -> None:
        self.min_iou, self.patience, self.sure_score = min_iou, patience, sure_score
        self.tracks: dict[int, Track] = {}
        self._new_ids = itertools.count(1)

    def update(self, time: float, boxes: ArrayLike, scores: ArrayLike = 1.0) -> list[int]:
        """Each box's id, or ``NO_TRACK`` for one of a low score that continues none."""
        boxes = np.array(boxes, float).reshape(-1, 4)
        sure = np.broadcast_to(scores, len(boxes)) >= self.sure_score
        ids, waiting = np.full(len(boxes), NO_TRACK), self.expected(time)
        for rows in (np.flatnonzero(sure), np.flatnonzero(~sure)):
            keys = list(waiting)
            overlaps = box_iou(boxes[rows], np.reshape(list(waiting.values()), (-1, 4)))
            overlaps[overlaps < self.min_iou] = 0
            for row, column in zip(*linear_sum_assignment(overlaps, maximize=True), strict=True):
                if overlaps[row, column]:
                    ids[rows[row]] = keys[column]
                    self.tracks[keys[column]].move_to(boxes[rows[row]], time)
                    del waiting[keys[column]]
        for key in waiting:
            if time - self.tracks[key].time > self.patience:
                del self.tracks[key]
        for row in np.flatnonzero(sure & (ids == NO_TRACK)):
            ids[row] = key = next(self._new_ids)
            self.tracks[key] = Track(boxes[row], time, time, np.zeros(2))
        return ids.tolist()

    def expected(self, time: float) -> dict[int, np.ndarray]:
        """Each track's box at a time, such as that of a frame that the detector skips."""
        return {key: track.expected(time) for key, track in self.tracks.items()}
