"""Encoded images end to end in one file of the cache."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np

from lit_tasks.core.io.cache import mapped_array

DATA, BOUNDS = "blobs", "bounds.npy"


def write_blobs(folder: Path, blobs: Iterable[bytes]) -> None:
    with (folder / DATA).open("wb") as file:
        np.save(folder / BOUNDS, np.cumsum([0, *map(file.write, blobs)]))


class Blobs:
    """What ``write_blobs`` wrote, by index."""

    def __init__(self, folder: Path) -> None:
        self.path, self._bounds = folder / DATA, mapped_array(folder / BOUNDS)

    def __getitem__(self, index: int) -> bytes:
        start, end = self._bounds[index : index + 2].tolist()
        # Opened each time, so that workers share no file position.
        with self.path.open("rb") as file:
            file.seek(start)
            return file.read(end - start)
