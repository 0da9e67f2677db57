"""Our packed store: all frames in one file, and a line of JSON for each sequence.

``frames.u8`` holds square uint8 frames end to end. ``sequences.jsonl`` starts with the format's
version and the frames' side, and then has ``[subject, type, view, frames, stamp]`` for each
sequence, where the stamp stands for its source files; the faults of any that were left out follow.
Until the store is whole, that list is named ``unfinished.jsonl``.
"""

import itertools
import json
import logging
import os
import shutil
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from lit_tasks.core.errors import InputError, some_of
from lit_tasks.core.io.files import atomic_write, failed_writes_named, read_text
from lit_tasks.core.io.progress import in_parallel
from lit_tasks.gait.formats.tree import Folders, map_frames, report_faults

log = logging.getLogger(__name__)

FORMAT_VERSION = 1
FRAMES, INDEX, UNFINISHED = "frames.u8", "sequences.jsonl", "unfinished.jsonl"
REMEDY = "Remove the folder, and prepare it again."
FramesOf = Callable[[Path], tuple[np.ndarray, list[str]]]


@dataclass(frozen=True)
class StoredSequences:
    path: Path
    size: int
    keys: np.ndarray
    starts: np.ndarray
    lengths: np.ndarray
    damaged: np.ndarray

    def read(self, row: int, chosen: np.ndarray) -> np.ndarray:
        shape = int(self.lengths[row]), self.size, self.size
        return map_frames(self.path, shape, int(self.starts[row]) * self.size**2)[chosen]


def is_store(folder: Path) -> bool:
    return (folder / INDEX).exists() or (folder / UNFINISHED).exists()


def store_header(folder: Path) -> dict[str, Any]:
    """The ``size`` and ``remove_specks`` that a store was begun with."""
    path = folder / INDEX if (folder / INDEX).exists() else folder / UNFINISHED
    with _damage_named(path), path.open(encoding="utf-8-sig") as file:
        header = {"remove_specks": False} | json.loads(file.readline())
        if header["format"] > FORMAT_VERSION:
            raise InputError(f"{folder} has format {header['format']}. Upgrade lit_tasks.")
        return header


def open_store(folder: Path) -> StoredSequences:
    if not (folder / INDEX).exists():
        raise InputError(f"{folder} is unfinished. Run the same `lit-tasks prepare` again.")
    with _damage_named(folder / INDEX):
        size = store_header(folder)["size"]
        _, *entries = json.loads(f"[{','.join(read_text(folder / INDEX).splitlines())}]")
        frames = folder / FRAMES
        if not frames.exists() or frames.stat().st_size != sum(e[3] for e in entries) * size**2:
            raise InputError(f"{frames} does not have the frames that {INDEX} lists. {REMEDY}")
        return _sequences(folder, size, entries, range(len(entries)))


def _sequences(folder: Path, size: int, entries: list[Any], rows: Iterable[int]) -> StoredSequences:
    """Some of the entries, but for those without frames."""
    starts = np.cumsum([0, *(entry[3] for entry in entries)])[rows := list(rows)]
    entries = [entries[row] for row in rows]
    keys, lengths = np.array([e[:3] for e in entries]), np.array([e[3] for e in entries], int)
    damaged = np.array([len(entry) > 5 for entry in entries])
    faults = [fault for entry in entries for fault in entry[5:]]
    report_faults(faults, int(lengths.sum()) + len(faults))
    kept = lengths > 0
    if not kept.any():
        raise InputError("Every frame is empty. Figures must be white on black.")
    if empty := list(map("/".join, keys[~kept & ~damaged])):
        log.warning(f"Leaving out {len(empty)} sequences with no figure: {some_of(empty, 3)}.")
    return StoredSequences(
        folder / FRAMES, size, keys[kept], starts[kept], lengths[kept], keys[damaged]
    )


def write_store(
    folder: Path,
    size: int,
    sources: Folders,
    stamps: Sequence[str],
    frames_of: FramesOf,
    remove_specks: bool = False,
) -> None:
    """Fill a store from sequence folders, going on from where an earlier call was stopped."""
    header = {"format": FORMAT_VERSION, "size": size}
    header |= {"remove_specks": True} if remove_specks else {}
    wanted = [[*key, stamp] for key, stamp in zip(sources.values(), stamps, strict=True)]
    other_data = InputError(f"{folder} holds other data. Remove it, or choose another --output.")
    if (folder / INDEX).exists():
        listed = _read_list(folder / INDEX)
        if not len(listed[1:]) == len(_reusable(folder, listed, header, wanted)) == len(wanted):
            raise other_data
        return
    listed = _read_list(folder / UNFINISHED)
    begun_alike = listed[:1] == [header] and all(
        _matches(*pair) for pair in zip(listed[1:2], wanted, strict=False)
    )
    if (folder / FRAMES).exists() and not begun_alike:
        raise other_data
    done = _reusable(folder, listed, header, wanted)
    with failed_writes_named(folder):
        _append(folder, header, done, sources, stamps, range(len(done), len(stamps)), frames_of)
    (folder / UNFINISHED).rename(folder / INDEX)


def update_store(
    folder: Path, size: int, sources: Folders, stamps: Sequence[str], frames_of: FramesOf
) -> StoredSequences:
    """Add what is new or changed to a store in the cache, which is never finished.

    Old frames stay where they are, for the runs that are reading them. Once they are the most, the
    store starts again under a new name, so that such a run stops and does not read others.
    """
    header, wanted = {"format": FORMAT_VERSION, "size": size}, set(stamps)
    folder = next(folder.glob("[0-9]*"), folder / "0")
    done = _complete_entries(folder, _read_list(folder / UNFINISHED), header)
    if 2 * sum(entry[3] for entry in done if entry[4] in wanted) < sum(entry[3] for entry in done):
        shutil.rmtree(folder)
        done, folder = [], folder.with_name(str(int(folder.name) + 1))
    known = {entry[4] for entry in done}
    if new := [row for row, stamp in enumerate(stamps) if stamp not in known]:
        _append(folder, header, done, sources, stamps, new, frames_of)
        done = _read_list(folder / UNFINISHED)[1:]
    row_of = {entry[4]: row for row, entry in enumerate(done)}
    return _sequences(folder, size, done, map(row_of.__getitem__, stamps))


def _append(
    folder: Path,
    header: dict[str, Any],
    done: list[Any],
    sources: Folders,
    stamps: Sequence[str],
    rows: Sequence[int],
    frames_of: FramesOf,
) -> None:
    """Keep the entries that are ``done``, and add some ``rows`` of the sources after them."""
    paths, keys = list(sources), list(sources.values())
    with atomic_write(folder / UNFINISHED) as file:
        file.writelines(f"{json.dumps(line)}\n".encode() for line in (header, *done))
    log.info(f"Aligning {len(rows):,} sequences into {folder}.")
    with (folder / FRAMES).open("ab") as data, (folder / UNFINISHED).open("a") as index:
        data.truncate(sum(entry[3] for entry in done) * header["size"] ** 2)
        converted = in_parallel(frames_of, [paths[row] for row in rows], "Aligning")
        for row, (frames, faults) in zip(rows, converted, strict=True):
            data.write(frames.tobytes())
            index.write(json.dumps([*keys[row], len(frames), stamps[row], *faults]) + "\n")
        for written in (data, index):
            written.flush()
            os.fsync(written.fileno())


@contextmanager
def _damage_named(path: Path) -> Iterator[None]:
    try:
        yield
    except (json.JSONDecodeError, UnicodeDecodeError, LookupError, TypeError) as error:
        raise InputError(f"{path} is damaged. {REMEDY}") from error


def _read_list(path: Path) -> list[Any]:
    # A kill may have cut the last line short.
    return [json.loads(line) for line in read_text(path).split("\n")[:-1]] if path.exists() else []


def _matches(entry: list[Any], wanted: list[str]) -> bool:
    return [*entry[:3], entry[4]] == wanted


def _complete_entries(folder: Path, listed: list[Any], header: dict[str, int]) -> list[Any]:
    """The first listed entries, as far as they have their frames."""
    if listed[:1] != [header] or not (folder / FRAMES).exists():
        return []
    room = (folder / FRAMES).stat().st_size // header["size"] ** 2
    return listed[1 : 1 + np.cumsum([e[3] for e in listed[1:]]).searchsorted(room, "right")]


def _reusable(
    folder: Path, listed: list[Any], header: dict[str, int], wanted: list[list[str]]
) -> list[Any]:
    """The first of those that are the ones wanted."""
    pairs = zip(_complete_entries(folder, listed, header), wanted, strict=False)
    return [entry for entry, _ in itertools.takewhile(lambda pair: _matches(*pair), pairs)]
