"""What trained weights record of their data, so that later runs and scores can follow it."""

import logging
from collections.abc import Mapping
from typing import Any, Literal, NamedTuple, Self, TypedDict

from lit_tasks.core.checkpoint.format import Description
from lit_tasks.core.checkpoint.rebuild import describe
from lit_tasks.core.data.file_records import FileRecord

log = logging.getLogger(__name__)

Purpose = Literal["resume", "fine_tune", "score"]
"""What the data is for, beside those weights."""


class SplitRecord(TypedDict):
    """How a run divided its data.

    Attributes:
        train: The files that were trained on; None if that is unknown.
        val: Those of validation.
        held_out: The keys of the files or people that were drawn for it, ``packed``.
        format_1: Whether the run began under checkpoint format 1, whose rules it keeps.
    """

    train: FileRecord | None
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


def warn_of_changes(trained: Mapping[str, Any], used: Mapping[str, Any]) -> None:
    for key, value in used.items():
        # An export's metadata has lists for tuples.
        if describe(trained.get(key, value)) != describe(value):
            log.warning(f"The checkpoint was trained with {key} {trained[key]}, not {value}.")


NOT_THESE_FILES: SplitRecord = {
    "train": {"count": 0, "keys": "", "labelled": None, "digests": {}},
    "val": None,
    "held_out": "",
    "format_1": False,
}
"""The record of weights that were trained on none of the files at hand."""
