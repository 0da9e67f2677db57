"""Videos in ``subject/sequence.mp4`` or ``subject/type/view.mp4``, each of one main walker."""

import logging
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch

from lit_tasks.core.errors import InputError
from lit_tasks.core.io.cache import digest
from lit_tasks.core.io.folders import image_names
from lit_tasks.core.io.video import Video, VideoFrame, is_video_name
from lit_tasks.gait.formats.tree import NO_VIEW, Folders
from lit_tasks.gait.preprocessing import ENOUGH_FRAMES
from lit_tasks.gait.video.segmenters import load_segmenter
from lit_tasks.gait.video.walks import Walks, main_walk, no_walker

log = logging.getLogger(__name__)

LAYOUTS = "<subject>/<sequence>.mp4, <subject>/<type>/<view>.mp4 or <subject>/<type>/<view>/*.mp4"


class VideoConversion:
    """From a video to its main walker's frames ``[T, size, size]``, as ``predict`` finds them."""

    def __init__(self, size: int, segmenter: str | None, weights: Path | None, stride: int) -> None:
        self.size, self.stride, self._settings = size, stride, (segmenter, str(weights), stride)
        device = torch.accelerator.current_accelerator(check_available=True) or torch.device("cpu")
        self.segmenter = load_segmenter(segmenter, weights, device)

    def survey(self, root: Path) -> tuple[Folders, list[str]]:
        """The videos, and for each a stamp of its file and the settings."""
        paths: dict[tuple[str, str, str], Path] = {}
        for name in image_names(root, wanted=is_video_name):
            parts = Path(name).with_suffix("").parts
            if not 2 <= len(parts) <= 4:
                raise InputError(f"{root / name} is out of place. Arrange videos as {LAYOUTS}.")
            key = parts[0], parts[1], (*parts, NO_VIEW)[2]
            if paths.setdefault(key, root / name) != root / name:
                raise InputError(
                    f"{paths[key]} and {root / name} would both be {'/'.join(key)}. Give each "
                    "video a type or a view of its own."
                )
        log.info(f"{root} has {len(paths):,} videos, read as sequences such as {'/'.join(key)}.")
        marks = [
            (key, path.name, (s := path.stat()).st_size, s.st_mtime_ns, self._settings)
            for key, path in paths.items()
        ]
        stamps = [digest(np.array([ascii(one)], np.bytes_)) for one in marks]
        return {path: key for key, path in paths.items()}, stamps

    def frames_of(self, path: Path) -> tuple[np.ndarray, list[str]]:
        """The frames, and the fault of a video that is damaged or shows no walker."""
        faults = []

        def readable() -> Iterator[VideoFrame]:
            try:
                yield from Video(path).frames(self.stride)
            except InputError as error:
                faults.append(str(error))

        walks = Walks(path, self.segmenter, self.size, ENOUGH_FRAMES)
        if walk := main_walk(walks.of(readable())):
            return walk.silhouettes, faults
        return np.zeros(0, np.uint8), faults or [no_walker(path, ENOUGH_FRAMES)]
