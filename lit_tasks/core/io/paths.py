"""Paths as users type them, and long lists of them."""

import os
from collections.abc import Iterable
from pathlib import Path

import numpy as np


def typed_path(text: str | Path) -> Path:
    """A path as a user typed it: perhaps with ``~``, or with Windows' separators."""
    path = Path(text).expanduser()
    return path if path.exists() else Path(str(text).replace("\\", "/")).expanduser()


def printable(name: str) -> str:
    """A file's name may hold bytes that are no text."""
    return name.encode(errors="replace").decode()


class PathList:
    """Paths below one folder, in one array: workers that read a list would each copy it."""

    def __init__(self, folder: Path, names: Iterable[str] | np.ndarray) -> None:
        self.folder = folder
        if not isinstance(names, np.ndarray):
            names = np.array([os.fsencode(name) for name in names], dtype=np.bytes_)
        self.names = names

    def __len__(self) -> int:
        return len(self.names)

    def __getitem__(self, index: int) -> Path:
        return self.folder / self.name(index)

    def name(self, index: int) -> str:
        return os.fsdecode(self.names[index])
