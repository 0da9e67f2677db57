"""What the gait formats share: sequences named by subject, type and view."""

import logging
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Protocol

import numpy as np

from lit_tasks.core.data.index import Images, max_unreadable
from lit_tasks.core.errors import InputError, some_of
from lit_tasks.core.io.decoding import Decoding
from lit_tasks.core.io.folders import files_in, own_images, subfolders
from lit_tasks.core.io.listings import Stamps, stamp
from lit_tasks.core.io.paths import PathList

log = logging.getLogger(__name__)

MAX_FRAMES = 100_000


def check_length(frames: int, source: Path) -> None:
    if frames > MAX_FRAMES:
        raise InputError(
            f"{source} has {frames:,} frames, over {MAX_FRAMES:,}. Split the sequence."
        )


def report_faults(faults: list[str], files: int) -> None:
    """Name those of so many files that were left out, unless they are too many."""
    if len(faults) > max_unreadable(files):
        raise InputError(
            f"{faults[0]}\nUnreadable in all: {len(faults):,} files, which is too many."
        )
    for fault in faults:
        log.warning(f"Going on without a file: {fault}")


class Sequences(Protocol):
    """Aligned silhouettes.

    Attributes:
        keys: ``[N, 3]`` names of subject, type and view.
        lengths: ``[N]`` frame counts.
        damaged: ``[M, 3]`` keys of the sequences that lost a file, or all of them.
    """

    @property
    def keys(self) -> np.ndarray: ...

    @property
    def lengths(self) -> np.ndarray: ...

    @property
    def damaged(self) -> np.ndarray: ...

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


class SequenceFiles(Images):
    """Sequences as a run recognises them, by name and by their first frame. Damaged ones count."""

    def __init__(self, sequences: Sequences, subjects: Sequence[str] | None = None) -> None:
        self.sequences = sequences
        self._row_of = {"/".join(key): row for row, key in enumerate(sequences.keys.tolist())}
        self._damaged = set(map("/".join, sequences.damaged.tolist()))
        wanted = None if subjects is None else set(subjects)
        names = sorted(self._row_of.keys() | self._damaged)
        self._names = [n for n in names if wanted is None or n.partition("/")[0] in wanted]

    def __len__(self) -> int:
        return len(self._names)

    def read(self, index: int, decoding: Decoding | None = None) -> np.ndarray:
        if (name := self._names[index]) in self._damaged:
            raise InputError(f"{name} has a damaged file.")
        return self.sequences.read(self._row_of[name], np.zeros(1, int))

    def name_of(self, index: int) -> str:
        return self._names[index]

    @property
    def names(self) -> np.ndarray:
        return PathList(Path(), self._names).names
