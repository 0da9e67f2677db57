"""What trained weights record of their data, so that later runs and scores can follow it."""

import base64
import hashlib
import logging
import os
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, Literal, NamedTuple, Self, TypedDict

import numpy as np

from lit_tasks.core.checkpoint.format import Description
from lit_tasks.core.data.index import Images, evenly_spread
from lit_tasks.core.errors import InputError
from lit_tasks.core.io.decoding import FULL_16_BITS, Decoding
from lit_tasks.core.io.progress import in_parallel

log = logging.getLogger(__name__)

Purpose = Literal["resume", "fine_tune", "score"]
"""What the data is for, beside those weights."""
SAMPLED_FILES = 128
ANY_16_BITS: Decoding = {"white_level": FULL_16_BITS}


class FileRecord(TypedDict):
    """Enough to recognise some files wherever they lie, and in memory that any run can spare.

    Attributes:
        count: How many there were.
        keys: Their ``name_keys``, ``packed``; None for a pack, whose records cannot be removed.
        digests: The contents of a few that were readable, by key.
    """

    count: int
    keys: str | None
    digests: dict[str, str]


class SplitRecord(TypedDict):
    """How a run divided its data.

    Attributes:
        pool: The files that training and a drawn hold-out came from; None if that is unknown.
        val: Those of validation.
        held_out: The keys of the files or people that were drawn for it, ``packed``.
        format_1: Whether the run began under checkpoint format 1, whose rules it keeps.
    """

    pool: FileRecord | None
    val: FileRecord | None
    held_out: str
    format_1: bool


class Provenance(NamedTuple):
    """The classes or keypoints, how files became pixels, and which were trained on."""

    names: list[str] | None
    preprocessing: Mapping[str, Any]
    split: SplitRecord | None = None

    @classmethod
    def of(cls, saved: Description) -> Self:
        return cls(saved["names"], saved["preprocessing"], saved["split"])


class Changes(NamedTuple):
    """How files differ from their record. ``same`` and ``altered`` are of the sampled ones."""

    added: int
    removed: int
    same: int
    altered: int

    def __bool__(self) -> bool:
        return bool(self.added or self.removed or self.altered)


def name_keys(names: np.ndarray | Sequence[str]) -> np.ndarray:
    """A 64-bit hash of each name."""
    if not isinstance(names, np.ndarray):
        names = np.array([os.fsencode(name) for name in names], np.bytes_)
    columns = np.ascontiguousarray(names).view(np.uint8).reshape(len(names), names.itemsize).T
    factors = np.frombuffer(hashlib.shake_128().digest(8 * len(columns)), "<u8")
    keys = np.zeros(len(names), np.uint64)
    for column, factor in zip(columns, factors, strict=True):
        keys += column * factor
    return keys


def keys_of_files(files: Images) -> np.ndarray:
    return np.arange(len(files), dtype=np.uint64) if files.names is None else name_keys(files.names)


def packed(keys: np.ndarray) -> str:
    return base64.b64encode(keys.astype("<u8").tobytes()).decode()


def unpacked(text: str | None) -> np.ndarray:
    return np.frombuffer(base64.b64decode(text or ""), "<u8")


def record_files(files: Images) -> FileRecord:
    keys, rows = keys_of_files(files), evenly_spread(len(files), SAMPLED_FILES)
    found = in_parallel(partial(_digest_if_readable, files), rows, "Sampling")
    digests = {str(keys[row]): one for row, one in zip(rows, found, strict=True) if one}
    named = None if files.names is None else packed(keys)
    return {"count": len(files), "keys": named, "digests": digests}


def compare_files(record: FileRecord | None, files: Images | None) -> Changes:
    """A sampled file that can no longer be read is damaged, and not altered."""
    if record is None or files is None:
        lost = (record["count"], 0, len(record["digests"])) if record else (0, 0, 0)
        return Changes(len(files or ()), *lost)
    keys, digests = keys_of_files(files), record["digests"]
    kept = min(len(keys), record["count"])
    if record["keys"] is not None:
        kept = int(np.isin(keys, unpacked(record["keys"])).sum())
    same = damaged = 0
    for row in np.flatnonzero(np.isin(keys, np.array(list(map(int, digests)), np.uint64))).tolist():
        try:
            if files.digest(row) == digests[str(keys[row])]:
                same += 1
            else:
                files.read(row, ANY_16_BITS)
        except InputError:
            damaged += 1
    return Changes(len(keys) - kept, record["count"] - kept, same, len(digests) - same - damaged)


def _digest_if_readable(files: Images, row: int) -> str | None:
    try:
        files.read(row, ANY_16_BITS)
        return files.digest(row)
    except InputError:
        return None


def warn_of_changes(trained: Mapping[str, Any], used: Mapping[str, Any]) -> None:
    for key, value in used.items():
        if trained.get(key, value) != value:
            log.warning(f"The checkpoint was trained with {key} {trained[key]}, not {value}.")
