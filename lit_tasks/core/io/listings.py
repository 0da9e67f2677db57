"""Listings of large folder trees, cached until something in them changes."""

import os
import shutil
from collections.abc import Callable
from pathlib import Path

import numpy as np

from lit_tasks.core.io.cache import cache_root, cached_folder, mapped_array, node_lock, path_digest

Arrays = dict[str, np.ndarray]
Stamps = dict[Path, int]
"""Modification times. A folder's changes when an entry is added, removed or renamed."""


def stamp(path: Path, stamps: Stamps) -> Path:
    """Note a path's time, before it is read."""
    stamps[path] = path.stat().st_mtime_ns
    return path


def cached_listing(kind: str, root: Path, build: Callable[[Stamps], Arrays], least: int) -> Arrays:
    """What ``build`` finds below ``root``. It must stamp all that it reads.

    A listing whose arrays are all shorter than ``least`` is quick to make, and is not kept.
    """
    entry = f"{kind}-{path_digest(root)}"
    cached = cache_root() / entry
    if not _is_fresh(cached, root):
        stamps: Stamps = {}
        arrays = build(stamps)
        if max(map(len, arrays.values())) < least:
            return arrays

        def save(staged: Path) -> None:
            for name, array in arrays.items():
                np.save(staged / name, array)
            paths = [os.fsencode(path.relative_to(root)) for path in stamps]
            np.savez(staged / "stamps", paths=paths, times=list(stamps.values()))

        with node_lock(entry):
            if cached.exists() and not _is_fresh(cached, root):
                shutil.rmtree(cached)
        cached_folder(entry, save)
    return {path.stem: mapped_array(path) for path in cached.glob("*.npy")}


def _is_fresh(cached: Path, root: Path) -> bool:
    folder = os.fsencode(root) + b"/"
    try:
        with np.load(cached / "stamps.npz") as stamps:
            pairs = zip(stamps["paths"].tolist(), stamps["times"].tolist(), strict=True)
        # pathlib would take three times as long over a million paths.
        return all(os.stat(folder + path).st_mtime_ns == time for path, time in pairs)  # noqa: PTH116
    except (FileNotFoundError, NotADirectoryError):
        return False
