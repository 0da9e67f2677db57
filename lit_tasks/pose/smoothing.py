"""Smoothing each track's keypoints over time."""

from collections import deque
from collections.abc import Iterator
from itertools import chain

import numpy as np

from lit_tasks.core.frames import Frame
from lit_tasks.pose.answers import Pose

# A parabola passes through any three points, so a shorter window would change nothing.
MIN_WINDOW = 5
MIN_WEIGHT = 1e-4


def smoothed(frames: Iterator[Frame], window: int) -> Iterator[Frame]:
    """One video's frames, each point on a parabola through the ``window`` frames round it.

    This is Savitzky and Golay's filter, which does not lag, with unsure points counting less.
    """
    reach = window // 2
    waiting: deque[Frame] = deque()
    near: deque[tuple[float | None, list[Pose]]] = deque(maxlen=window)
    for count, frame in enumerate(chain(frames, [None] * reach)):
        near.append((frame.time, frame.answers) if frame else (None, []))
        if frame:
            waiting.append(frame)
        if count >= reach:
            middle = waiting.popleft()
            seen = [(time, pose) for time, poses in near for pose in poses]
            middle.answers = [_fitted(pose, middle.time, seen) for pose in middle.answers]
            yield middle


def _fitted(pose: Pose, now: float | None, seen: list[tuple[float | None, Pose]]) -> Pose:
    times, own = zip(*((time, one) for time, one in seen if one.track == pose.track), strict=True)
    if len(own) <= 3:
        return pose
    offsets = np.array(times) - now
    terms = np.vander(offsets / np.ptp(offsets), 3, increasing=True)
    points = np.stack([one.keypoints for one in own], 1)
    weighted = terms.T * np.square(points[:, None, :, 2].clip(0, 1)).clip(MIN_WEIGHT)
    places = np.linalg.solve(weighted @ terms, weighted @ points[..., :2])[:, 0]
    return pose._replace(keypoints=np.column_stack([places, pose.keypoints[:, 2]]))
