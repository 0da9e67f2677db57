"""Paths as users type them, and long lists of them."""

import mimetypes
import os
import re
import zlib
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from lit_tasks.core.errors import InputError

MAX_NAME_BYTES = 255
KINDS = {
    "image": "an image",
    "video": "a video",
    "audio": "a sound file",
    "text": "a text file",
    ".csv": "a table",
    ".mkv": "a video",
    ".json": "a JSON file",
    ".yaml": "a config",
    ".pdf": "a PDF document",
    ".zip": "an archive",
    ".onnx": "an ONNX model",
    ".ckpt": "a checkpoint",
}


def typed_path(text: str | Path) -> Path:
    """A path as a user typed it: perhaps with ``~``, or with Windows' separators."""
    # A Path has already lost one of the two slashes.
    if re.match(r"[a-z][a-z0-9+]+:/", str(text)):
        raise InputError(f"{text} is not on this machine. Use a local or a mounted folder.")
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


def with_suffix_added(name: str, suffix: str) -> str:
    """A file's name and a suffix, shortened round a digest where no file system would take it."""
    encoded = os.fsencode(name)
    if len(encoded) + len(suffix) > MAX_NAME_BYTES:
        name = f"{encoded[:200].decode(errors='ignore')}-{zlib.crc32(encoded):08x}"
    return name + suffix


def kind_of_file(path: Path) -> str | None:
    """What a file's suffix says that it is, for when it was given as something else."""
    family = (mimetypes.guess_type(path.name)[0] or "").partition("/")[0]
    return KINDS.get(path.suffix.lower()) or KINDS.get(family)
