"""Labelled copies of photos and videos, to check their answers by."""

from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

from lit_tasks.core.frames import Frame, Source
from lit_tasks.core.io.drawing import draw_caption
from lit_tasks.core.io.images import resize, write_image
from lit_tasks.core.io.paths import with_suffix_added
from lit_tasks.core.io.progress import prefetched
from lit_tasks.core.io.video import Video, video_writer

Draw = Callable[[np.ndarray, float, Frame], None]
SIDES = 320, 1280
"""The least and the greatest length of a picture's longer side."""


def write_overlay(
    source: Source,
    frames: Iterator[Frame],
    draw: Draw,
    folder: Path,
    stride: int,
    legend: Callable[[int], np.ndarray],
) -> None:
    """Write one source's labelled picture or video into ``folder``."""

    def drawn(image: np.ndarray, frame: Frame) -> np.ndarray:
        scale = float(np.clip(max(image.shape[:2]), *SIDES) / max(image.shape[:2]))
        rows, columns = (max(1, round(side * scale)) for side in image.shape[:2])
        draw(picture := resize(image, (rows, columns)).copy(), scale, frame)
        return np.hstack([picture, legend(rows)])

    def target(suffix: str) -> Path:
        # The whole name, so that 1.png and 1.jpg stay apart.
        path = folder / source.name
        return path.with_name(with_suffix_added(path.name, suffix))

    if not source.is_video:
        for frame in frames:
            write_image(target(".jpg"), drawn(frame.image, frame))
        return
    # Decoded a second time, so that no pixels wait for answers that come late.
    video = Video(source.content)
    again = prefetched(video.frames(stride))
    with video_writer(target(".mp4"), video.fps / stride) as write:
        for frame in frames:
            picture = drawn(next(one.image for one in again if one.number == frame.number), frame)
            draw_caption(picture, f"{frame.number}   {frame.time:.2f} s", (0, len(picture)))
            write(picture)
