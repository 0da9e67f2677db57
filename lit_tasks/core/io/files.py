"""Reading users' files, and writing ours whole or not at all."""

import json
import math
import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any, BinaryIO

from filelock import FileLock, Timeout

from lit_tasks.core.errors import InputError, RunError
from lit_tasks.core.io.paths import kind_of_file, with_suffix_added


def read_bytes(path: Path, limit: float = math.inf) -> bytes:
    """A whole file, unless it has more bytes than ``limit``."""
    try:
        with path.open("rb") as file:
            if os.fstat(file.fileno()).st_size > limit:
                raise InputError(f"{path} is over {limit / 2**30:g} GiB. Shrink or remove it.")
            return file.read()
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Restore the file.") from error


def read_text(path: Path) -> str:
    """A user's UTF-8 text file."""
    try:
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
    except UnicodeDecodeError as error:
        if (kind := kind_of_file(path)) in ("an image", "a video", "an archive"):
            raise InputError(f"{path} is {kind}, not a text file. Check the path.") from error
        raise InputError(f"{path} is not UTF-8 (byte {error.start}). Save it as UTF-8.") from error


def read_json(path: Path) -> Any:
    try:
        return json.loads(read_text(path))
    except json.JSONDecodeError as error:
        raise InputError(
            f"{path}, line {error.lineno}: {error.msg}. Mend or replace it."
        ) from error


@contextmanager
def atomic_write(path: Path) -> Iterator[BinaryIO]:
    """Open a file that takes the place of ``path`` only once it is whole and on disk."""
    # Staged beside the target, since a rename is atomic only within one file system.
    staged = path.with_name(with_suffix_added(f".{path.name}", ".partial"))
    try:
        with failed_writes_named(path):
            path.parent.mkdir(parents=True, exist_ok=True)
            with staged.open("wb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            staged.replace(path)
    finally:
        if staged.exists():
            staged.unlink()


@contextmanager
def failed_writes_named(path: Path) -> Iterator[None]:
    """Turn a full disk or a missing permission into a short error about ``path``."""
    try:
        yield
    except (OSError, RuntimeError) as error:
        # torch.save reports a failed write as a RuntimeError on top of the OSError.
        cause = error.__context__ if isinstance(error, RuntimeError) else error
        if isinstance(error, RunError) or not isinstance(cause, OSError):
            raise
        kept = " The previous file is whole." if path.is_file() else ""
        raise RunError(
            f"Could not write {path}: {cause.strerror}.{kept} "
            "Free some space or mend the permissions, then run the same command again."
        ) from cause


def hold_lock(path: Path, wait: float, refusal: str) -> AbstractContextManager[Any]:
    """Keep other processes out of a folder. The system frees the lock if this one is killed."""
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        return FileLock(path).acquire(timeout=wait)
    except Timeout:
        raise InputError(refusal) from None
