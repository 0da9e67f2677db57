"""Errors whose message says all that a user needs. The command prints them without a traceback."""

import site
import sysconfig
import traceback
from collections.abc import Iterable, Iterator
from pathlib import Path


class InputError(ValueError):
    """A file, folder or setting that the user can mend."""


class RunError(RuntimeError):
    """A run that cannot go on, such as one with a non-finite loss or a full disk."""


def some_of(names: Iterable[object], limit: int = 5) -> str:
    """The first few names, for a message."""
    texts = [str(name) for name in names]
    rest = f" and {len(texts) - limit} more" if len(texts) > limit else ""
    return ", ".join(texts[:limit]) + rest


def check_fractions(**values: float) -> None:
    """Refuse an argument that is not above 0 and at most 1."""
    for name, value in values.items():
        if not 0 < value <= 1:
            raise InputError(f"{name} is {value}. Give a fraction above 0 and at most 1.")


def causes(error: BaseException | None) -> Iterator[BaseException]:
    """An error, and those that it was raised from."""
    while error is not None:
        yield error
        error = error.__cause__


def frame_files(error: BaseException) -> list[Path]:
    """The source files that an error passed through, down to the one that raised it."""
    return [Path(frame.filename) for frame in traceback.extract_tb(error.__traceback__)]


def passed_through_users_code(error: BaseException) -> bool:
    """Whether a frame of its traceback is neither ours, nor a library's, nor Python's own."""
    libraries = [
        Path(__file__).parents[1],
        *map(
            Path,
            [sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages()],
        ),
    ]
    files = (file for file in frame_files(error) if not file.name.startswith("<frozen"))
    return not all(any(map(file.is_relative_to, libraries)) for file in files)
