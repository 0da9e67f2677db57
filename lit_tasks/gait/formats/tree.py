"""What the gait formats share: sequences named by subject, type and view."""

import itertools
import logging
import os
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Protocol

import numpy as np

from lit_tasks.core.data.index import Images, max_unreadable
from lit_tasks.core.errors import InputError, some_of
from lit_tasks.core.io.decoding import Decoding
from lit_tasks.core.io.folders import SPLIT_NAMES, files_in, is_image_name, own_images, subfolders
from lit_tasks.core.io.listings import Stamps, stamp
from lit_tasks.core.io.paths import PathList

log = logging.getLogger(__name__)

MAX_FRAMES = 100_000
NO_VIEW = "default"
"""The view of sequences that have none, as OpenGait names it."""
SPLIT_WORDS = {*itertools.chain(*SPLIT_NAMES.values()), "gallery", "probe", "query"}
WITH_VIEWS, WITHOUT_VIEWS = "<subject>/<type>/<view>/", "<subject>/<sequence>/"
LAYOUTS = f"{WITH_VIEWS} or {WITHOUT_VIEWS}"
SAMPLED_SUBJECTS, SAMPLED_FILES = 20, 1000
Folders = dict[Path, tuple[str, str, str]]
"""Sequences' folders, each with its subject, type and view."""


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


def summary(sequences: Sequences) -> str:
    """How the folders were understood, in words."""
    keys = np.asarray(sequences.keys)
    viewless = (keys[:, 2] == NO_VIEW).all()
    return (
        f"{len(keys):,} sequences of {len(np.unique(keys[:, 0])):,} subjects, read as "
        f"{WITHOUT_VIEWS if viewless else WITH_VIEWS} such as {'/'.join(keys[0, : 3 - viewless])}"
    )


def sequence_folders(root: Path, stamps: Stamps | None = None) -> Folders:
    """Each ``<subject>/<type>/<view>`` in natural order, or each ``<subject>/<sequence>``."""
    stamps = {} if stamps is None else stamps
    subjects = subfolders(stamp(root, stamps))
    words = [set(re.split(r"[\W_]", subject.name.lower())) & SPLIT_WORDS for subject in subjects]
    if all(words) and len(set().union(*words)) > 1:
        raise InputError(
            f"{root} has {some_of(folder.name for folder in subjects)}, which look like splits. "
            "Set data.root to the folder of the subjects to train on, and data.test_root to one "
            "of others."
        )
    folders, layout, strays = _sequences_of(subjects, stamps)
    if strays:
        log.warning(f"Leaving out frames outside {layout}: {some_of(strays, 3)}.")
    return folders


def first_sequence(root: Path) -> Path | None:
    """A folder of frames, found without listing a large tree."""
    subjects = subfolders(root)
    for start in range(0, len(subjects), SAMPLED_SUBJECTS):
        folders, *_ = _sequences_of(subjects[start : start + SAMPLED_SUBJECTS], {})
        if first := next(filter(has_frames, folders), None):
            return first
    return None


def _sequences_of(subjects: list[Path], stamps: Stamps) -> tuple[Folders, str, list[Path]]:
    """The folders in the layout that most have, that layout, and the folders in another."""
    types = {subject: subfolders(stamp(subject, stamps)) for subject in subjects}
    views = {kind: subfolders(stamp(kind, stamps)) for kind in itertools.chain(*types.values())}
    loose = [subject for subject in subjects if not types[subject] and has_frames(subject)]
    deep = [kind for kind in views if views[kind]]
    shallow = [kind for kind in views if not views[kind] and has_frames(kind)]
    if len(shallow) > len(deep):
        folders = {
            kind: (kind.parent.name, kind.name, NO_VIEW) for kind in views if has_frames(kind)
        }
        return folders, WITHOUT_VIEWS, loose + [k for k in deep if k not in folders]
    folders = {
        stamp(view, stamps): (kind.parent.name, kind.name, view.name)
        for kind in deep
        for view in views[kind]
    }
    return folders, WITH_VIEWS, loose + shallow


def unknown_layout(root: Path) -> InputError:
    """What a folder without sequences has instead, and what to do about it."""
    walk = (Path(folder, name) for folder, _, names in os.walk(root) for name in sorted(names))
    seen = [path for path in itertools.islice(walk, SAMPLED_FILES) if path.name[0] != "."]
    frame = next((p for p in seen if is_image_name(p.name) or p.suffix.lower() == ".pkl"), None)
    if frame:
        found = f"It has files such as {frame.relative_to(root)}, in too few folders."
    elif seen:
        kinds = Counter(path.suffix.lower() for path in seen).most_common(3)
        examples = (next(p for p in seen if p.suffix.lower() == kind) for kind, _ in kinds)
        found = (
            f"It has files such as {some_of(path.relative_to(root) for path in examples)}. "
            "Unpack any archives, and segment any videos with `lit-tasks prepare silhouettes`."
        )
    else:
        found = "It has no files."
    return InputError(
        f"No silhouettes in {root}. {found} Set data.root to a folder that has images or a .pkl "
        f"file in each {LAYOUTS}."
    )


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
