"""The choice of how a video's frames become figures."""

from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from pathlib import Path

import numpy as np

from lit_tasks.core.errors import InputError
from lit_tasks.core.io.images import resize
from lit_tasks.core.io.video import Video, VideoFrame
from lit_tasks.gait.preprocessing import as_mask
from lit_tasks.gait.video.background import Background
from lit_tasks.gait.video.figures import Figure, figures_in
from lit_tasks.gait.video.segmenters import Segmenter

MAX_SIDE = 960
# A background is made of this many frames, at most so many seconds apart.
SAMPLES, SAMPLE_SECONDS = 32, 1.0
BLACK, FAINTEST_FIGURE = 32, 96


class Scene:
    """Finds the figures in a video's frames, which are to be given in order.

    It decodes the video for itself some seconds ahead, so that a background is known from the
    first frame on, and renews it as the video goes.

    Attributes:
        shape: The rows and columns of the picture in which the figures lie.
        shrunk_by: How many times larger the video's frames are.
        shows_silhouettes: Whether the video is white figures on black already.
    """

    def __init__(self, path: Path, segmenter: Segmenter | None = None) -> None:
        self.path, self.segmenter = path, segmenter
        self._coming = self._sampled(Video(path))
        self._samples = deque(islice(self._coming, SAMPLES), SAMPLES)
        self._background: Background | None = None
        self.shape, self.shrunk_by = self._samples[0].image.shape[:2], 1.0
        fullest = max((sample.image for sample in self._samples), key=np.sum).max(2)
        self._half_white = int(fullest.max()) // 2
        self.shows_silhouettes = bool(
            np.median(fullest) < BLACK
            and fullest.max() > FAINTEST_FIGURE
            and as_mask(fullest) is not None
        )

    def figures(self, frame: VideoFrame) -> list[Figure]:
        image = resize(frame.image, self.shape)
        self.shrunk_by = len(frame.image) / len(image)
        if self.shows_silhouettes:
            found = figures_in(np.maximum.reduce([*image.transpose(2, 0, 1)]) > self._half_white)
        elif self.segmenter:
            found = self.segmenter(image)
        else:
            found = self._background_at(frame).figures(image)
        return [replace(one, hidden=True) if self._is_cut(one) else one for one in found]

    def _is_cut(self, figure: Figure) -> bool:
        left, top, width, height = figure.box
        # Silhouettes are often cropped to the figure.
        if self.shows_silhouettes and height > 0.85 * self.shape[0]:
            return False
        return not (0 < top < self.shape[0] - height and 0 < left < self.shape[1] - width)

    def _background_at(self, frame: VideoFrame) -> Background:
        while frame.number > self._samples[len(self._samples) * 3 // 4].number and (
            more := list(islice(self._coming, SAMPLES // 2))
        ):
            self._samples.extend(more)
            self._background = None
        if self._background is None:
            self._background = Background([sample.image for sample in self._samples])
        if self._background.camera_moves:
            raise InputError(
                f"The camera of {self.path} moves between {self._samples[0].time:.1f} and "
                f"{self._samples[-1].time:.1f} s, so its background cannot be subtracted. Name a "
                "model that finds people, such as --segmenter maskrcnn_resnet50_fpn_v2."
            )
        return self._background

    @staticmethod
    def _sampled(video: Video) -> Iterator[VideoFrame]:
        step = min(video.fps * SAMPLE_SECONDS, (video.length or np.inf) / SAMPLES)
        # Any damage is reported by the caller's own reading, where it comes to it.
        with suppress(InputError):
            for frame in video.frames(int(np.ceil(step))):
                sides = np.array(frame.image.shape[:2])
                rows, columns = np.ceil(sides * min(1, MAX_SIDE / sides.max())).astype(int).tolist()
                yield frame._replace(image=resize(frame.image, (rows, columns)))
