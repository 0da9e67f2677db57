"""Whether a command's data is that of the run which wrote its checkpoint."""

from typing import Any

import numpy as np

from lit_tasks.core.checkpoint.format import CheckpointFile
from lit_tasks.core.datamodule import TaskDataModule
from lit_tasks.core.errors import InputError
from lit_tasks.core.io.cache import digest
from lit_tasks.gait.samples import Clips
from lit_tasks.runs.report import Report


def origin_of(checkpoint: CheckpointFile) -> dict[str, Any]:
    """What ``Report`` kept of a run's start; nothing if a stock Trainer wrote the file."""
    return checkpoint.content.get("callbacks", {}).get(Report.__name__, {})


def data_summary(data: TaskDataModule) -> list[Any]:
    return [data.fingerprint, *(len(data.split(split) or ()) for split in ("train", "val"))]


def removed_files(checkpoint: CheckpointFile, data: TaskDataModule, unreadable: int) -> int | None:
    """How many files the run's data has lost, or None if it is other data.

    A damaged file may have been replaced or removed. Those that were damaged from the start are
    in no sample of contents, and the run has met ``unreadable`` in all.
    """
    if checkpoint.description["split"]["pool"] is None:
        return 0 if has_summary(checkpoint, data) else None
    pool, val = data.changes("pool"), data.changes("val")
    if pool.added or val.added or max(pool.altered, val.altered) > unreadable:
        return None
    if not pool.removed and data.fingerprint != origin_of(checkpoint)["data"][0]:
        return None
    return max(pool.removed, val.removed)


def has_summary(checkpoint: CheckpointFile, data: TaskDataModule) -> bool:
    """For a checkpoint that records no files, as format 1's do not."""
    try:
        summary = data_summary(data)
    except InputError:
        return False
    train = data.split("train")
    if isinstance(train, Clips):
        # Format 1 counted the frames too.
        keys = np.strings.encode(np.asarray(train.sequences.keys), errors="backslashreplace")
        summary[0] = digest(keys, train.sequences.lengths)
    return summary == origin_of(checkpoint)["data"]
