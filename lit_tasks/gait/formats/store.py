"""Our packed store: all frames in one file, and a line of JSON for each sequence.

``frames.u8`` holds square uint8 frames end to end. ``sequences.jsonl`` starts with the format's
version and the frames' side, and then has ``[subject, type, view, frames, stamp]`` for each
sequence, where the stamp stands for its source files. Until the store is whole, that list is named
``unfinished.jsonl``.
"""

import json
import logging
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from lit_tasks.core.errors import InputError, RunError, some_of
from lit_tasks.core.io.files import atomic_write, read_text
from lit_tasks.core.io.progress import in_parallel
from lit_tasks.gait.formats.tree import map_frames

log = logging.getLogger(__name__)

FORMAT_VERSION = 1
FRAMES, INDEX, UNFINISHED = "frames.u8", "sequences.jsonl", "unfinished.jsonl"


@dataclass(frozen=True)
class StoredSequences:
    path: Path
    size: int
    keys: np.ndarray
    starts: np.ndarray
    lengths: np.ndarray

    def read(self, row: int, chosen: np.ndarray) -> np.ndarray:
        shape = int(self.lengths[row]), self.size, self.size
        return map_frames(self.path, shape, int(self.starts[row]) * self.size**2)[chosen]


def is_store(folder: Path) -> bool:
    return (folder / INDEX).exists() or (folder / UNFINISHED).exists()


def open_store(folder: Path, size: int, remove_specks: bool = False) -> StoredSequences:
    """A whole store, whose frames must be ``size`` rows high."""
    if not (folder / INDEX).exists():
        raise InputError(f"{folder} is unfinished. Run the same `lit-tasks prepare` again.")
    remedy = "Remove the folder, and prepare it again."
    try:
        header, *entries = json.loads(f"[{','.join(read_text(folder / INDEX).splitlines())}]")
        if header["format"] > FORMAT_VERSION:
            raise InputError(f"{folder} has format {header['format']}. Upgrade lit_tasks.")
        keys, lengths = np.array([e[:3] for e in entries]), np.array([e[3] for e in entries], int)
        side = header["size"]
    except (json.JSONDecodeError, LookupError, TypeError) as error:
        raise InputError(f"{folder / INDEX} is damaged. {remedy}") from error
    if side != size:
        raise InputError(f"{folder} has frames {side} rows high. Set data.frame_size to {side}.")
    if header.get("remove_specks", False) != remove_specks:
        raise InputError(
            f"{folder} was prepared with another remove_specks. "
            f"Set data.remove_specks to {str(not remove_specks).lower()}."
        )
    if (
        not (folder / FRAMES).exists()
        or (folder / FRAMES).stat().st_size != lengths.sum() * size**2
    ):
        raise InputError(f"{folder / FRAMES} does not have the frames that {INDEX} lists. {remedy}")
    kept = lengths > 0
    if not kept.any():
        raise InputError("Every frame is empty. Figures must be white on black.")
    if not kept.all():
        empty = some_of(map("/".join, keys[~kept]), 3)
        log.warning(f"Leaving out {(~kept).sum()} sequences with no figure: {empty}.")
    starts = lengths.cumsum() - lengths
    return StoredSequences(folder / FRAMES, size, keys[kept], starts[kept], lengths[kept])


def write_store(
    folder: Path,
    size: int,
    sources: Sequence[Path],
    stamps: Sequence[str],
    frames_of: Callable[[Path], np.ndarray],
    remove_specks: bool = False,
) -> None:
    """Fill a store from sequence folders, going on from where an earlier call was stopped."""
    header = {"format": FORMAT_VERSION, "size": size}
    header |= {"remove_specks": True} if remove_specks else {}
    wanted = [[*source.parts[-3:], stamp] for source, stamp in zip(sources, stamps, strict=True)]
    other_data = InputError(f"{folder} holds other data. Remove it, or choose another --output.")
    if (folder / INDEX).exists():
        listed = _read_list(folder / INDEX)
        if not len(listed[1:]) == len(_reusable(folder, listed, header, wanted)) == len(wanted):
            raise other_data
        return
    listed = _read_list(folder / UNFINISHED) if (folder / UNFINISHED).exists() else []
    begun_alike = listed[:1] == [header] and all(
        _is(*pair) for pair in zip(listed[1:2], wanted, strict=False)
    )
    if (folder / FRAMES).exists() and not begun_alike:
        raise other_data
    done = _reusable(folder, listed, header, wanted)
    with atomic_write(folder / UNFINISHED) as file:
        file.writelines(f"{json.dumps(line)}\n".encode() for line in (header, *done))
    rest = sources[len(done) :]
    log.info(f"Aligning {len(rest):,} sequences into {folder}.")
    with (
        _failing_clearly(folder / FRAMES),
        (folder / FRAMES).open("ab") as data,
        (folder / UNFINISHED).open("a") as index,
    ):
        data.truncate(sum(entry[3] for entry in done) * size**2)
        for entry, frames in zip(
            wanted[len(done) :], in_parallel(frames_of, rest, "Aligning"), strict=True
        ):
            data.write(frames.tobytes())
            index.write(json.dumps([*entry[:3], len(frames), entry[3]]) + "\n")
        for written in (data, index):
            written.flush()
            os.fsync(written.fileno())
    (folder / UNFINISHED).rename(folder / INDEX)


@contextmanager
def _failing_clearly(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise RunError(
            f"Could not write {path}: {error.strerror}. "
            "Free some space, then run the same command again."
        ) from error


def _read_list(path: Path) -> list[Any]:
    # A kill may have cut the last line short.
    return [json.loads(line) for line in read_text(path).split("\n")[:-1]]


def _is(entry: list[Any], wanted: list[str]) -> bool:
    return [*entry[:3], entry[4]] == wanted


def _reusable(
    folder: Path, listed: list[Any], header: dict[str, int], wanted: list[list[str]]
) -> list[Any]:
    """The first listed entries that have their frames, and are the ones wanted."""
    if listed[:1] != [header] or not (folder / FRAMES).exists():
        return []
    room, done = (folder / FRAMES).stat().st_size // header["size"] ** 2, []
    for entry, expected in zip(listed[1:], wanted, strict=False):
        room -= entry[3]
        if room < 0 or not _is(entry, expected):
            break
        done.append(entry)
    return done
