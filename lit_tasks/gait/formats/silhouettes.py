"""Raw silhouettes in ``subject/type/view/*.png``, aligned once into the cache."""

import logging
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
from rich.progress import track

from lit_tasks.core.cache import cached_folder, digest
from lit_tasks.core.errors import InputError, some_of
from lit_tasks.core.files import image_names, subfolders
from lit_tasks.core.images import read_image
from lit_tasks.gait.transforms import align_silhouette

log = logging.getLogger(__name__)

# The version rises whenever the alignment or the layout of the store changes.
STORE_NAME = "silhouettes-1"


@dataclass
class Sequences:
    """Aligned sequences, whose frames are read from one memory-mapped file.

    Attributes:
        keys: ``[N, 3]`` names of subject, type and view.
        starts: ``[N]`` first rows in ``frames``.
        lengths: ``[N]`` frame counts.
    """

    store: Path
    size: int
    keys: np.ndarray
    starts: np.ndarray
    lengths: np.ndarray

    @cached_property
    def frames(self) -> np.ndarray:
        """All frames, uint8 ``[total, size, size]``."""
        mapped = np.memmap(self.store / "frames.u8", np.uint8, "r")
        return np.asarray(mapped).reshape(-1, self.size, self.size)

    def __getstate__(self) -> dict[str, Any]:
        # A spawned worker maps the file again; pickling the map would copy every frame.
        return {name: value for name, value in vars(self).items() if name != "frames"}


def read_silhouettes(root: Path, size: int) -> Sequences:
    """Index ``root``, and align it unless the cache has these very files already."""
    folders = [
        view
        for subject in subfolders(root)
        for kind in subfolders(subject)
        for view in subfolders(kind)
    ]
    # Sizes and times are in the name, so a changed frame makes a new store.
    stamps = np.array([_stamp(folder, root) for folder in folders], dtype=np.bytes_)
    if not any(map(_frame_paths, folders)):
        raise InputError(
            f"No silhouettes in {root}. Expected files like {root}/<subject>/<type>/<view>/1.png."
        )
    store = cached_folder(f"{STORE_NAME}-{size}-{digest(stamps)}", partial(_align, folders, size))
    lengths = np.load(store / "lengths.npy")
    kept = lengths > 0
    if not kept.any():
        raise InputError(f"Every frame in {root} is empty. Figures must be white on black.")
    if not kept.all():
        empty = [folders[index] for index in np.flatnonzero(~kept)]
        log.warning(f"Leaving out {len(empty)} sequences with no figure: {some_of(empty, 3)}.")
    keys = np.array([folder.parts[-3:] for folder in folders])
    return Sequences(store, size, keys[kept], (lengths.cumsum() - lengths)[kept], lengths[kept])


def _frame_paths(folder: Path) -> list[Path]:
    # Some data sets keep each sequence's mean image among its frames.
    return [folder / name for name in image_names(folder) if name.lower() != "gei.png"]


def _stamp(folder: Path, root: Path) -> str:
    files = [
        (path.name, (s := path.stat()).st_size, s.st_mtime_ns) for path in _frame_paths(folder)
    ]
    return digest(np.array([ascii((folder.relative_to(root).as_posix(), files))], np.bytes_))


def _align(folders: list[Path], size: int, store: Path) -> None:
    log.info(f"Aligning {len(folders):,} sequences, once, into {store.parent}.")
    lengths = []
    pool = ThreadPoolExecutor()
    try:
        with (store / "frames.u8").open("wb") as file:
            aligned = pool.map(partial(_aligned_frames, size=size), folders)
            for frames in track(aligned, "aligning", len(folders), transient=True):
                file.write(frames.tobytes())
                lengths.append(len(frames))
    finally:
        pool.shutdown(cancel_futures=True)
    np.save(store / "lengths.npy", lengths)


def _aligned_frames(folder: Path, size: int) -> np.ndarray:
    raw = (read_image(path, grey=True)[..., 0] for path in _frame_paths(folder))
    aligned = (align_silhouette(frame, size) for frame in raw)
    return np.array([frame for frame in aligned if frame is not None], np.uint8)
