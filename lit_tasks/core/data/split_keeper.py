"""Keeping to the split that some weights were trained with, however their data changes."""

import logging
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from lit_tasks.core.data.file_records import (
    FileRecord,
    compare_files,
    compare_split,
    packed,
    record_files,
    share_among,
    unpacked,
)
from lit_tasks.core.data.index import Images, name_keys
from lit_tasks.core.data.provenance import Provenance, Purpose, SplitRecord
from lit_tasks.core.data.samples import Samples
from lit_tasks.core.errors import InputError

log = logging.getLogger(__name__)

# A stray duplicate is no leak worth stopping for.
MIN_TWINS, MAX_TRAINED_SHARE = 3, 0.1


@dataclass
class SplitKeeper:
    """What follows for a DataModule from the weights that it is for.

    Attributes:
        read_files: Gives the files that training and a drawn hold-out would come from.
        held_out: The keys that ``hold_out`` last kept for scoring.
        by_name: Whether files are recognised without regard to their contents.
    """

    trained_on: Provenance
    purpose: Purpose
    read_files: Callable[[], Images | None]
    held_out: np.ndarray = field(default_factory=lambda: np.zeros(0, np.uint64))
    by_name: bool = False

    @cached_property
    def files(self) -> Images | None:
        # Data that is only scored needs none, and training will name their fault.
        with suppress(InputError):
            return self.read_files()
        return None

    @property
    def keeps_format_1(self) -> bool:
        record = self.trained_on.split
        return bool(record and record["format_1"] and self.purpose != "fine_tune")

    @property
    def may_miss_files(self) -> bool:
        """A list may name a damaged file that has been removed since its run began."""
        return self.purpose != "fine_tune" and self.trained_on.split is not None

    @cached_property
    def is_training_data(self) -> bool | None:
        """Whether the weights were trained on these files, or None if nothing tells."""
        record = self.trained_on.split
        if record is None or (train := record["train"]) is None:
            return None
        changes = compare_files(train, self.files)
        if train["digests"] and not self.by_name:
            return changes.same > changes.other
        return train["count"] > 2 * changes.removed

    @property
    def scores_other_data(self) -> bool:
        return self.purpose == "score" and self.is_training_data is False

    def hold_out(self, keys: np.ndarray, draw: Callable[[], np.ndarray]) -> np.ndarray:
        """A mask over the files or people with these keys: those that are kept for scoring.

        The weights' record outranks a new ``draw``, which one more file would change throughout.
        """
        if not self.is_training_data:
            chosen = np.ones(len(keys), bool) if self.scores_other_data else draw()
        else:
            chosen, new = self._recorded_and_new(keys)
            if self.purpose == "fine_tune":
                drawn = draw()
                chosen = (chosen | (new & drawn)) & drawn.any()
                log.info("Validation keeps to files that the weights have not been trained on.")
            elif self.purpose == "score" and new.sum() > chosen.sum():
                # With so many, it is the new ones that are meant.
                chosen |= new
        self.held_out = keys[chosen]
        return chosen

    def record(self, train: Samples | None, val: Samples | None) -> SplitRecord:
        trained = record_files(train)
        if val and not self.keeps_format_1:
            _check_not_trained_on(trained, val)
        return {
            "train": trained,
            "val": record_files(val),
            "held_out": packed(self.held_out),
            "format_1": self.keeps_format_1,
        }

    def check_unseen(self, samples: Samples) -> None:
        """Refuse to score files that the weights were trained on, under whatever names."""
        record, labels = self.trained_on.split, samples.label_keys
        gets_a_score = self.purpose == "score" and (labels is None or labels.any())
        if gets_a_score and record and compare_split(record["val"], samples):
            _check_not_trained_on(record["train"], samples)

    def _recorded_and_new(self, keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        record: Any = self.trained_on.split
        recorded, train = unpacked(record["held_out"]), record["train"]
        # Without names, the keys are places in the data.
        files = (
            unpacked(train["keys"])
            if train["keys"]
            else np.arange(train["count"] + len(recorded), dtype=np.uint64)
        )
        known = np.concatenate([recorded, files, name_keys(self.trained_on.names or [])])
        return np.isin(keys, recorded), ~np.isin(keys, known)


def _check_not_trained_on(train: FileRecord | None, scored: Samples) -> None:
    if train and (files := scored.files):
        share, twins = share_among(train, files)
        if len(twins) >= MIN_TWINS and share > MAX_TRAINED_SHARE:
            raise InputError(
                f"Many of the files to score are copies of training files, such as "
                f"{files.name_of(twins[0])}, so the score would be too good. Score only files "
                "that are not trained on."
            )
