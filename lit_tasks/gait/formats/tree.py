"""What the gait formats share: sequences named by subject, type and view."""

import logging
from collections.abc import Iterator
from pathlib import Path
from typing import Protocol

import numpy as np

from lit_tasks.core.errors import InputError, some_of
from lit_tasks.core.io.folders import files_in, own_images, subfolders
from lit_tasks.core.io.listings import Stamps, stamp

log = logging.getLogger(__name__)

MAX_FRAMES = 100_000


def check_length(frames: int, source: Path) -> None:
    if frames > MAX_FRAMES:
        raise InputError(
            f"{source} has {frames:,} frames, over {MAX_FRAMES:,}. Split the sequence."
        )


class Sequences(Protocol):
    """Aligned silhouettes.

    Attributes:
        keys: ``[N, 3]`` names of subject, type and view.
        lengths: ``[N]`` frame counts.
    """

    @property
    def keys(self) -> np.ndarray: ...

    @property
    def lengths(self) -> np.ndarray: ...

    def read(self, row: int, chosen: np.ndarray) -> np.ndarray:
        """Some frames of a sequence, uint8 ``[T, H, W]`` with the figure 255 on 0."""
        ...


def sequence_folders(root: Path, stamps: Stamps | None = None) -> Iterator[Path]:
    """Each ``root/<subject>/<type>/<view>``, in natural order."""
    stamps = {} if stamps is None else stamps
    shallow: list[Path] = []
    for subject in subfolders(stamp(root, stamps)):
        for kind in subfolders(stamp(subject, stamps)) or [subject]:
            views = subfolders(stamp(kind, stamps))
            yield from (stamp(view, stamps) for view in views)
            if not views and has_frames(kind):
                shallow.append(kind)
    if shallow:
        log.warning(f"Leaving out frames outside <subject>/<type>/<view>/: {some_of(shallow, 3)}.")


def has_frames(folder: Path) -> bool:
    return bool(files_in(folder, "*.pkl") or own_images(folder))


def map_frames(path: Path, shape: tuple[int, ...], offset: int = 0) -> np.ndarray:
    """Frames in a file. Only those that are indexed are read."""
    # Given a Path, NumPy would spend longer resolving it than a clip takes to read.
    return np.asarray(np.memmap(str(path), np.uint8, "r", offset, shape))
