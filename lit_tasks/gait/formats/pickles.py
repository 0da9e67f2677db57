"""OpenGait's trees of ``subject/type/view/*.pkl``, read in place without running their code."""

import logging
import math
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from lit_tasks.core.errors import InputError, some_of
from lit_tasks.core.io.files import read_bytes
from lit_tasks.core.io.folders import files_in
from lit_tasks.core.io.listings import Arrays, Stamps, cached_listing, stamp
from lit_tasks.core.io.paths import PathList
from lit_tasks.core.io.pickles import read_pickle
from lit_tasks.core.io.progress import in_parallel
from lit_tasks.gait.formats.tree import check_length, map_frames, report_faults, sequence_folders

log = logging.getLogger(__name__)

MIN_CACHED_SEQUENCES = 500
NOT_VERBATIM = -1
MIN_CELLS_ALLOWED = 2**24


@dataclass(frozen=True)
class PickledSequences:
    """``layouts [N, 4]`` has each array's length, height and width, and its place in the file."""

    keys: np.ndarray
    paths: PathList
    layouts: np.ndarray
    damaged: np.ndarray

    @property
    def lengths(self) -> np.ndarray:
        return self.layouts[:, 0]

    def read(self, row: int, chosen: np.ndarray) -> np.ndarray:
        *shape, offset = self.layouts[row].tolist()
        if offset == NOT_VERBATIM:
            return read_frames(self.paths[row])[chosen]
        return map_frames(self.paths[row], tuple(shape), offset)[chosen]


def pickle_in(folder: Path, modality: int | None) -> Path | None:
    """A sequence's file. ``modality`` picks one of several, in name order from 0."""
    paths = sorted(files_in(folder, "*.pkl"))
    if paths and (len(paths) > 1 if modality is None else not 0 <= modality < len(paths)):
        raise InputError(
            f"{folder} has {some_of((path.name for path in paths), 12)}. "
            "Set modality to the number of the silhouettes among these, from 0."
        )
    return paths[modality or 0] if paths else None


def read_frames(path: Path) -> np.ndarray:
    """All of a file's frames, uint8 ``[T, H, W]``. Masks of 0 and 1 become 0 and 255."""
    content = read_pickle(path)
    check_length(len(content) if isinstance(content, list | tuple) or np.ndim(content) else 0, path)
    # A pickle can name one frame many times, and so stand for far more than it holds.
    if _cells(content) > max(MIN_CELLS_ALLOWED, 8 * path.stat().st_size):
        raise InputError(f"{path} repeats its frames to {_cells(content):,} pixels. Replace it.")
    try:
        frames = np.asarray(content)
    except ValueError:
        frames = np.zeros(1)
    if not frames.size:
        return np.zeros((0, 0, 0), np.uint8)
    if (
        frames.ndim != 3
        or frames.dtype.kind not in "biuf"
        or not 0 <= frames.min() <= frames.max() <= 255
    ):
        raise InputError(
            f"{path} does not hold silhouettes: frames of one size, as [T, H, W] in 0..255. "
            "Replace it, or choose another modality."
        )
    return (frames * np.uint8(255) if frames.max() <= 1 else frames).astype(np.uint8, copy=False)


def _cells(content: Any, depth: int = 0) -> float:
    """How many numbers an array of the content would have, judged by the first of each list."""
    if not isinstance(content, list | tuple):
        return np.size(content)
    if depth == 3:
        return math.inf
    return len(content) * _cells(content[0], depth + 1) if content else 0


def open_pickles(root: Path, size: int, modality: int | None) -> PickledSequences:
    """Index a tree, once. Its frames must be ``size`` rows high."""
    build = partial(_index, root, modality)
    arrays = cached_listing(f"pickles-2-{modality}", root, build, MIN_CACHED_SEQUENCES)
    paths, layouts = PathList(root, arrays["paths"]), arrays["layouts"]
    report_faults(arrays["faults"].tolist(), len(paths) + len(arrays["faults"]))
    for row in np.flatnonzero(layouts[:, 1] != size).tolist():
        raise InputError(
            f"{paths[row]} has frames {layouts[row, 1]} rows high, but data.frame_size is {size}. "
            "Change that, or align them with `lit-tasks prepare silhouettes`."
        )
    return PickledSequences(arrays["keys"], paths, layouts, arrays["damaged"])


def _index(root: Path, modality: int | None, stamps: Stamps) -> Arrays:
    keys = sequence_folders(root, stamps)
    found = {folder: pickle_in(folder, modality) for folder in keys}
    paths = [stamp(path, stamps) for path in found.values() if path]
    faults: dict[Path, str] = {}
    layouts = np.array(list(in_parallel(partial(_layout, faults), paths, "Indexing")))
    kept = [path for path, layout in zip(paths, layouts, strict=True) if layout[0]]
    if not kept:
        empty_tree = f"Every .pkl in {root} is empty. Convert the silhouettes again."
        raise InputError(next(iter(faults.values()), empty_tree))
    if empty := sorted(found.keys() - {path.parent for path in (*kept, *faults)}):
        log.warning(f"Leaving out {len(empty)} sequences with no frames: {some_of(empty, 3)}.")
    return {
        "keys": np.array([keys[path.parent] for path in kept]),
        "paths": PathList(root, (str(path.relative_to(root)) for path in kept)).names,
        "layouts": layouts[layouts[:, 0] > 0],
        "damaged": np.array([keys[path.parent] for path in faults], str).reshape(-1, 3),
        "faults": np.array(list(faults.values()), str),
    }


def _layout(faults: dict[Path, str], path: Path) -> tuple[int, ...]:
    try:
        frames = read_frames(path)
    except InputError as error:
        faults[path] = str(error)
        return 0, 0, 0, NOT_VERBATIM
    # Most pickles hold the array's bytes as they are, so a clip's frames can be read alone.
    return *frames.shape, read_bytes(path).find(frames.tobytes())
