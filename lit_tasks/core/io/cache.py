"""The per-user cache for what is derived from data. Nothing is written into a data folder."""

import hashlib
import os
import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock
from platformdirs import user_cache_path

from lit_tasks.core.errors import RunError


def cache_root() -> Path:
    """The folder that ``LIT_TASKS_CACHE`` names, or else the platform's cache folder."""
    return Path(os.environ.get("LIT_TASKS_CACHE") or user_cache_path("lit_tasks")).expanduser()


@contextmanager
def node_lock(name: str) -> Iterator[None]:
    """Make the processes of one machine take turns at writing to the cache."""
    root = cache_root()
    try:
        root.mkdir(parents=True, exist_ok=True)
        with FileLock(root / f".{name}.lock"):
            yield
    except OSError as error:
        # A write that fails names no file.
        failed = Path(error.filename or root)
        if not (error.errno and (failed.is_relative_to(root) or root.is_relative_to(failed))):
            raise
        raise RunError(
            f"Could not write to the cache {root}: {error.strerror}. "
            "Set LIT_TASKS_CACHE to a folder that you can write and that has room."
        ) from error


def cached_folder(name: str, build: Callable[[Path], None], version: str = "") -> Path:
    """The cache's folder ``name``, which ``build`` fills once, however many processes ask.

    A ``version`` stands for the state of its sources. A new one takes the place of the others.
    """
    folder = cache_root() / (f"{name}@{version}" if version else name)
    with node_lock(name):
        if not folder.exists():
            staged = folder.with_name(f".{name}.partial")
            for old in (staged, *cache_root().glob(f"{name}@*")):
                shutil.rmtree(old, ignore_errors=True)
            staged.mkdir()
            build(staged)
            staged.rename(folder)
    return folder


class _Mapped(np.ndarray):
    path: Path | None = None

    def __reduce_ex__(self, protocol: Any) -> Any:
        if self.path is None:
            return np.asarray(self).__reduce_ex__(protocol)
        return mapped_array, (self.path,)


def mapped_array(path: Path) -> np.ndarray:
    """A read-only ``.npy`` file that all workers share, even those started by spawning."""
    array = np.load(path, mmap_mode="r").view(_Mapped)
    array.path = path
    return array


def path_digest(path: Path) -> str:
    """A short name for a place on disk."""
    return digest(np.array([os.fsencode(path.resolve())]))


def files_digest(paths: Iterable[Path]) -> str:
    """A short name that changes when one of these files is moved or rewritten."""
    marks = [
        (str(path.resolve()), stat.st_size, stat.st_mtime_ns)
        for path in paths
        # A broken link is named when it is read.
        for stat in [path.stat(follow_symlinks=path.exists())]
    ]
    return digest(np.array([repr(marks).encode()]))


def digest(*arrays: np.ndarray) -> str:
    """A short name for the contents of some arrays."""
    hashed = hashlib.sha256()
    for array in arrays:
        hashed.update(np.ascontiguousarray(array).view(np.uint8).data)
    return hashed.hexdigest()[:16]
