"""Tracked boxes for every frame of a video, from a detector that sees only some of them."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from lit_tasks.core.tracking.tracker import NO_TRACK, Tracker, box_iou

Boxes = dict[int, np.ndarray]
"""Left, top, width, height and score, by track id."""
# The overlap with a track's expected box, from which a detection confirms its course.
CONFIRMING_IOU = 0.4
# The seconds by which a track may start late or end early.
MAX_DELAY = 0.33


class Follower:
    """Follows the subjects of one video, through one stretch of frames after another.

    The detector sees a stretch's last frame. If it finds everyone where the tracks expected them,
    and nobody new, the boxes in between are interpolated. Otherwise each half is taken likewise.

    Args:
        detect: From an image to ``[N, 5]``: left, top, width, height and score.
        sure_score: The score from which a box may start a track.

    Attributes:
        detections: How many frames the detector has seen.
    """

    def __init__(self, detect: Callable[[np.ndarray], np.ndarray], sure_score: float) -> None:
        self.detect, self.tracker, self.detections = detect, Tracker(sure_score=sure_score), 0
        self._time = 0.0
        self._boxes: Boxes = {}

    def follow(self, times: Sequence[float], images: Sequence[np.ndarray]) -> Iterator[Boxes]:
        """The boxes of each frame of the next stretch. Times are in seconds."""
        self.detections += 1
        return self._up_to(self.detect(images[-1]), times, images)

    def _up_to(
        self, found: np.ndarray, times: Sequence[float], images: Sequence[np.ndarray]
    ) -> Iterator[Boxes]:
        end, half = times[-1], len(times) // 2
        if half and self._in_doubt(found, end):
            yield from self.follow(times[:half], images[:half])
            yield from self._up_to(found, times[half:], images[half:])
            return
        start, before = self._time, self._boxes
        ids = self.tracker.update(end, found[:, :4], found[:, 4])
        after = {id_: row for id_, row in zip(ids, found, strict=True) if id_ != NO_TRACK}
        self._time, self._boxes = end, after
        for time in times[:-1]:
            share = (time - start) / (end - start)
            yield {
                id_: before[id_] + share * (row - before[id_])
                for id_, row in after.items()
                if id_ in before
            }
        yield after

    def _in_doubt(self, found: np.ndarray, time: float) -> bool:
        """Whether a detection differs so from the tracks that an earlier one is needed."""
        expected = self.tracker.expected(time)
        boxes = np.reshape([expected[id_] for id_ in self._boxes], (-1, 4))
        close = box_iou(found[:, :4], boxes) >= CONFIRMING_IOU
        sure = found[:, 4] >= self.tracker.sure_score
        lost, new = not close.any(0).all(), not close[sure].any(1).all()
        # One who is lost may be the one who is new, and only closer frames can tell.
        return (lost and new) or ((lost or new) and time - self._time > MAX_DELAY)
