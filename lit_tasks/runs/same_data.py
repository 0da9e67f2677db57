"""Whether a command's data is that of the run which wrote its checkpoint."""

from typing import Any

import numpy as np

from lit_tasks.core.checkpoint.format import CheckpointFile, Description
from lit_tasks.core.data.file_records import compare_split
from lit_tasks.core.data.provenance import NOT_THESE_FILES, Provenance
from lit_tasks.core.datamodule import TaskDataModule
from lit_tasks.core.errors import InputError
from lit_tasks.core.io.cache import digest
from lit_tasks.core.io.paths import typed_path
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
    record = checkpoint.description["split"]
    if record["train"] is None:
        return 0 if has_summary(checkpoint, data) else None
    train, val = (compare_split(record[split], data.split(split)) for split in ("train", "val"))
    if any(c.added or c.relabelled or c.other + c.gone > unreadable for c in (train, val)):
        return None
    removed = train.removed + val.removed
    return removed if removed or data.fingerprint == origin_of(checkpoint)["data"][0] else None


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


def root_of(config: dict[str, Any]) -> str | None:
    return config["data"].get("init_args", {}).get("root")


def infer_format_1_split(checkpoint: CheckpointFile, data: TaskDataModule) -> Description:
    """Format 1 records no files, so only the run's own data can tell what it held out."""
    saved, origin = checkpoint.description, origin_of(checkpoint)
    if not origin or saved["split"]["train"]:
        return saved
    # As that run would have divided it, whatever its labels are.
    data.follow(Provenance(None, saved["preprocessing"], saved["split"]), "resume")
    if has_summary(checkpoint, data):
        return saved | {"split": data.split_record}
    if _is_changed_draw(origin, data):
        raise InputError(
            f"{data.root} has changed since {checkpoint.path} was written, and that file is too "
            "old to record what was held out. Restore the data, or give it a validation split of "
            "new files."
        )
    return saved | {"split": NOT_THESE_FILES}


def _is_changed_draw(origin: dict[str, Any], data: TaskDataModule) -> bool:
    """Whether a hold-out would be drawn from data in the run's place, or of nearly its size."""
    try:
        growth = abs(sum(data_summary(data)[1:]) / sum(origin["data"][1:]) - 1)
        drawn = bool(data.split_record["held_out"])
    except InputError:
        return False
    same_place = root_of(origin["config"]) == str(typed_path(data.root).absolute())
    return drawn and (same_place or 0 < growth < 0.05)
