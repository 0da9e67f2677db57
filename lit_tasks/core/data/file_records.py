"""Recognising a split's files later, wherever they lie, from a small record of them."""

import base64
from functools import partial
from typing import Any, NamedTuple, TypedDict

import numpy as np

from lit_tasks.core.data.index import Images, evenly_spread
from lit_tasks.core.data.samples import Samples
from lit_tasks.core.errors import InputError
from lit_tasks.core.io.decoding import FULL_16_BITS, Decoding
from lit_tasks.core.io.progress import in_parallel

SAMPLED_FILES, SEARCHED_FILES = 128, 4096
ANY_16_BITS: Decoding = {"white_level": FULL_16_BITS}


class FileRecord(TypedDict):
    """Plain data for a checkpoint.

    Attributes:
        count: How many files there were.
        keys: Theirs, ``packed``; None for a pack, whose records cannot be removed.
        labelled: Likewise, mixed with each one's labels; None where its name says those.
        digests: The contents of a few that were readable, by key.
    """

    count: int
    keys: str | None
    labelled: str | None
    digests: dict[str, str]


class Changes(NamedTuple):
    """How files differ from their record.

    Of the sampled ones, some are the ``same``, some have ``other`` contents and some are ``gone``.
    One that can no longer be read is none of these.
    """

    added: int = 0
    removed: int = 0
    relabelled: int = 0
    same: int = 0
    other: int = 0
    gone: int = 0

    def __bool__(self) -> bool:
        return any((self.added, self.removed, self.relabelled, self.other))


def packed(keys: np.ndarray) -> str:
    return base64.b64encode(keys.astype("<u8").tobytes()).decode()


def unpacked(text: str | None) -> np.ndarray:
    return np.frombuffer(base64.b64decode(text or ""), "<u8")


def record_files(samples: Samples | None) -> FileRecord | None:
    if samples is None or (files := samples.files) is None:
        return None
    keys, rows = files.keys, evenly_spread(len(files), SAMPLED_FILES)
    found = in_parallel(partial(_digest, files, only_readable=True), rows, "Sampling")
    labels, named = samples.label_keys, files.names is not None
    return {
        "count": len(files),
        "keys": packed(keys) if named else None,
        "labelled": packed(keys + labels) if named and labels is not None else None,
        "digests": {str(keys[row]): one for row, one in zip(rows, found, strict=True) if one},
    }


def compare_split(record: FileRecord | None, samples: Samples | None) -> Changes:
    changes = compare_files(record, samples.files if samples else None)
    if record and record["labelled"] and samples and samples.files:
        now = samples.files.keys + samples.label_keys
        unknown = int((~np.isin(now, unpacked(record["labelled"]))).sum())
        return changes._replace(relabelled=unknown - changes.added)
    return changes


def compare_files(record: FileRecord | None, files: Images | None) -> Changes:
    if record is None:
        return Changes(added=len(files or ()))
    digests, keys = record["digests"], files.keys if files else np.zeros(0, np.uint64)
    kept = min(len(keys), record["count"])
    if record["keys"] is not None:
        kept = int(np.isin(keys, unpacked(record["keys"])).sum())
    rows = np.flatnonzero(np.isin(keys, np.array(list(map(int, digests)), np.uint64))).tolist()
    differing = [row for row in rows if _digest(files, row) != digests[str(keys[row])]]
    other = sum(_digest(files, row, only_readable=True) is not None for row in differing)
    same, gone = len(rows) - len(differing), len(digests) - len(rows)
    return Changes(len(keys) - kept, record["count"] - kept, 0, same, other, gone)


def share_among(record: FileRecord, files: Images) -> tuple[float, list[int]]:
    """About what share of some files has a recorded one's contents, and the rows that show it."""
    rows, known = evenly_spread(len(files), SEARCHED_FILES), set(record["digests"].values())
    found = in_parallel(partial(_digest, files), rows, "Comparing")
    twins = {one: row for row, one in zip(rows, found, strict=True) if one in known}
    return len(twins) / len(rows) * record["count"] / max(1, len(known)), list(twins.values())


def _digest(files: Any, row: int, only_readable: bool = False) -> str | None:
    try:
        if only_readable:
            files.read(row, ANY_16_BITS)
        return files.digest(row)
    except InputError:
        return None
