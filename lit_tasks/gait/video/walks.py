"""Following figures through a video, and keeping the silhouettes that show one walker whole."""

import itertools
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.ndimage import median_filter

from lit_tasks.core.io.video import VideoFrame
from lit_tasks.core.tracking.tracker import NO_TRACK, Tracker, box_iou
from lit_tasks.gait.preprocessing import align_silhouette
from lit_tasks.gait.video.figures import Figure
from lit_tasks.gait.video.scene import Scene
from lit_tasks.gait.video.segmenters import Segmenter

# In seconds: how long a track outlives its figure, and a figure that it shares with another. After
# that, who is who would be a guess. The last bounds the memory.
MAX_UNSEEN, MAX_MERGED, MAX_TRACK = 1.0, 2.5, 60.0
# How far a silhouette's height and area may lie from those of its neighbours in time.
HEIGHT_LEEWAY, AREA_LEEWAY, NEIGHBOURS = 0.1, 0.3, 25
# How far an edge of a walker's box moves at least, over its height.
MIN_TRAVEL = 0.15
# A track that seldom looks like one person is none.
MIN_GOOD_SHARE = 0.3
SETTLED_FRAMES = 3


class Track(NamedTuple):
    """A walker's way through a video, with times in seconds.

    Attributes:
        id: Counts from 1 in each video, in the order in which the tracks end.
        silhouettes: How many of its frames showed the walker whole and alone.
        box: Left, top, width and height in the first frame, in the video's pixels.
    """

    id: int
    first_frame: int
    first_time: float
    last_frame: int
    last_time: float
    silhouettes: int
    box: tuple[int, ...]


class Walk(NamedTuple):
    """A track that has ended, and its aligned ``silhouettes [T, size, size]``.

    Attributes:
        frames: The number of each silhouette's frame.
        prominence: The sum of the silhouettes' heights in the video.
    """

    track: Track
    silhouettes: np.ndarray
    frames: list[int]
    prominence: int


class _Sighting(NamedTuple):
    number: int
    time: float
    box: tuple[int, int, int, int]
    area: int
    hidden: bool
    silhouette: np.ndarray | None


@dataclass
class _Trail:
    """A track so far. ``seen`` is the last time that it had a figure, if only a shared one."""

    is_group: bool
    seen: float = 0.0
    sightings: list[_Sighting] = field(default_factory=list)


class Walks:
    """The walks of one video, whose frames are given to ``update`` in order.

    Attributes:
        trails: The tracks that have not ended, by the tracker's key. Only walks get an id.
        dropped: How many tracks of some length had too few silhouettes, or did not move.
    """

    def __init__(self, path: Path, segmenter: Segmenter | None, size: int, min_frames: int) -> None:
        self.path, self.segmenter, self.size, self.min_frames = path, segmenter, size, min_frames
        self.trails: dict[int, _Trail] = {}
        self.dropped = 0
        self._tracker = Tracker(patience=math.inf)
        self._ids = itertools.count(1)
        self._ended: dict[int, Walk | None] = {}

    @cached_property
    def scene(self) -> Scene:
        """Opened with the first frame, since a damaged video may have none."""
        return Scene(self.path, self.segmenter)

    def update(self, frame: VideoFrame) -> tuple[dict[int, Figure], dict[int, Walk | None]]:
        """By their keys, this frame's figures, and the tracks that end here with any walk."""
        for key, trail in list(self.trails.items()):
            if (
                frame.time - trail.seen > MAX_UNSEEN
                or frame.time - trail.sightings[0].time > MAX_TRACK
            ):
                self._end(key)
        figures, groups = self._untangled(self.scene.figures(frame), frame.time)
        starts = [one.is_upright or one in groups for one in figures]
        keys = self._tracker.update(frame.time, [one.box for one in figures], starts)
        found = {key: one for key, one in zip(keys, figures, strict=True) if key != NO_TRACK}
        for key, figure in found.items():
            trail = self.trails.setdefault(key, _Trail(figure in groups))
            silhouette = None if trail.is_group else self._silhouette(figure)
            trail.seen = frame.time
            trail.sightings.append(
                _Sighting(*frame[:2], figure.box, figure.area, figure.hidden, silhouette)
            )
        ended, self._ended = self._ended, {}
        return found, ended

    def finish(self) -> dict[int, Walk | None]:
        """End all tracks."""
        for key in list(self.trails):
            self._end(key)
        return self._ended

    def of(self, frames: Iterable[VideoFrame]) -> Iterator[Walk]:
        """All walks of a whole video."""
        for frame in frames:
            yield from filter(None, self.update(frame)[1].values())
        yield from filter(None, self.finish().values())

    def _untangled(self, figures: list[Figure], time: float) -> tuple[list[Figure], list[Figure]]:
        """The figures to track, and those among them that are known to be several people.

        A figure that two tracks lead to is left out, and they go on at their speed. A piece within
        a track's box is joined to its figure, unless it is a person who has stepped out of it.
        """
        expected = self._tracker.expected(time)
        if not (figures and expected):
            return figures, []
        boxes, ahead = np.array([one.box for one in figures]), np.array([*expected.values()])
        areas, iou = (boxes[:, 2:].prod(1)[:, None], ahead[:, 2:].prod(1)), box_iou(boxes, ahead)
        shared = iou * (areas[0] + areas[1]) / (1 + iou)
        claims: dict[int, list[int]] = {}
        for column, (key, row) in enumerate(zip(expected, iou.argmax(0).tolist(), strict=True)):
            if shared[row, column] > 0.3 * min(areas[1][column], areas[0][row, 0]):
                claims.setdefault(row, []).append(key)
        kept, groups = dict(enumerate(figures)), []
        for row, keys in claims.items():
            settled = [key for key in keys if len(self.trails[key].sightings) >= SETTLED_FRAMES]
            if len(settled) > 1:
                if self._stay_merged(settled, time):
                    del kept[row]
                else:
                    groups.append(figures[row])
                continue
            key = (settled or keys)[0]
            within = shared[:, list(expected).index(key)] > 0.6 * areas[0][:, 0]
            height = expected[key][3]
            for other in [n for n in kept if within[n] and n not in claims]:
                if _is_person(figures[row], height) and _is_person(figures[other], height):
                    self._split(key, max(figures[row].area, figures[other].area))
                    break
                whole = kept[row].joined(kept.pop(other))
                fits = whole.height < (1 + HEIGHT_LEEWAY) * height
                if fits and figures[other].may_belong_to(figures[row]):
                    kept[row] = whole
        return list(kept.values()), groups

    def _stay_merged(self, keys: list[int], time: float) -> bool:
        """Keep some tracks waiting for their own figures, or end them if that takes too long."""
        waiting = all(time - self.trails[key].sightings[-1].time < MAX_MERGED for key in keys)
        for key in keys:
            self.trails[key].seen = time
            if not waiting:
                self._end(key)
        return waiting

    def _split(self, key: int, area: int) -> None:
        """End a track that has turned out to be two people, without the frames that held both."""
        trail = self.trails[key]
        count = len(trail.sightings)
        while trail.sightings and trail.sightings[-1].area > 1.15 * area:
            trail.sightings.pop()
        if trail.is_group or len(trail.sightings) < count:
            self._end(key)

    def _silhouette(self, figure: Figure) -> np.ndarray | None:
        if figure.hidden or not figure.is_upright or figure.has_two_heads:
            return None
        # At its place in the frame's width, it is resampled as a saved silhouette would be.
        left, _, width, _ = figure.box
        margins = (0, 0), (left, self.scene.shape[1] - left - width)
        aligned = align_silhouette(np.pad(figure.mask * np.uint8(255), margins), self.size)
        # A view would keep the whole width in memory.
        return None if aligned is None else aligned.copy()

    def _end(self, key: int) -> None:
        del self._tracker.tracks[key]
        sightings = self.trails.pop(key).sightings
        good = _regular([one for one in sightings if one.silhouette is not None])
        self._ended[key] = None
        enough = max(self.min_frames, MIN_GOOD_SHARE * sum(not one.hidden for one in sightings))
        if len(good) < enough or not (self.scene.shows_silhouettes or _travels(good)):
            self.dropped += len(sightings) >= self.min_frames
            return
        box = tuple(round(x * self.scene.shrunk_by) for x in sightings[0].box)
        self._ended[key] = Walk(
            Track(next(self._ids), *sightings[0][:2], *sightings[-1][:2], len(good), box),
            np.array([one.silhouette for one in good]),
            [one.number for one in good],
            sum(one.box[3] for one in good),
        )


def main_walk(walks: Iterable[Walk]) -> Walk | None:
    """The one that is seen for longest and from nearest."""
    return max(walks, key=lambda walk: walk.prominence, default=None)


def no_walker(path: Path, min_frames: int) -> str:
    return (
        f"{path} shows nobody who walks, whole and apart from others, for {min_frames} frames. "
        "Use a longer video or a lower --stride, or name a --segmenter."
    )


def _is_person(figure: Figure, height: float) -> bool:
    """Whether a figure in a box of that height is a person, and no part that a post has cut off."""
    return figure.is_upright and figure.height > 0.6 * height and 0.13 < figure.bulk < 0.33


def _regular(sightings: list[_Sighting]) -> list[_Sighting]:
    """Without those that have lost a part, or have taken in something else."""
    if not sightings:
        return []
    sizes = np.array([(one.box[3], one.area) for one in sightings], float)
    usual = median_filter(sizes, (min(NEIGHBOURS, len(sizes)), 1), mode="mirror")
    fits = (abs(sizes / usual - 1) < (HEIGHT_LEEWAY, AREA_LEEWAY)).all(1)
    return list(itertools.compress(sightings, fits))


def _travels(sightings: list[_Sighting]) -> bool:
    boxes = np.array([one.box for one in sightings])
    edges = np.hstack([boxes[:, :2], boxes[:, :2] + boxes[:, 2:]])
    return bool(np.ptp(edges, axis=0).max() > MIN_TRAVEL * np.median(boxes[:, 3]))
