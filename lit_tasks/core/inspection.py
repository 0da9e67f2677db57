"""Reading a data set as training would, and saying what is in it."""

import statistics
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice, zip_longest
from pathlib import Path
from typing import Any

import numpy as np

from lit_tasks.core.data.samples import Samples
from lit_tasks.core.datamodule import TaskDataModule
from lit_tasks.core.errors import InputError
from lit_tasks.core.io.cache import digest
from lit_tasks.core.io.progress import in_parallel

PICTURED_SAMPLES = 32


def inspect_data(
    data: TaskDataModule, picture: str | Path | None = None, limit: int | None = None
) -> dict[str, Any]:
    """Counts, balance, unreadable samples, and what training shares with the scored splits.

    Args:
        data: Any of our DataModules.
        picture: Where to save an augmented training batch with its labels.
        limit: The most samples of a split to read, evenly spread; by default all.
    """
    found: dict[str, Any] = {}
    unreadable: list[str] = []
    shared: list[list[str]] = []
    train: Any = data.split("train")
    trained: dict[str, int] = {}
    scored: set[str] = set()
    for split in ("train", "val", "test"):
        try:
            samples = data.split(split)
            scored.update(samples.subjects if samples and split != "train" else ())
        except InputError as error:
            # Training does not read the test split.
            if split != "test":
                raise
            samples = None
            unreadable.append(str(error))
        found[f"{split}_samples"] = len(samples or ())
        for index, marks in _contents(samples, f"Reading {split}", limit) if samples else ():
            if isinstance(marks, InputError):
                unreadable.append(str(marks))
            elif samples is train:
                trained |= dict.fromkeys(marks, index)
            elif samples and (twins := [trained[mark] for mark in marks if mark in trained]):
                shared.append([train.name_of(twins[0]), samples.name_of(index)])
    counts = dict(zip_longest(data.names, train.label_counts().tolist(), fillvalue=0))
    ranked = sorted(counts, key=counts.__getitem__)
    found |= {
        "keypoints" if hasattr(data, "num_keypoints") else "classes": len(counts),
        "balance": {
            "fewest": [ranked[0], counts[ranked[0]]],
            "median": statistics.median(counts.values()),
            "most": [ranked[-1], counts[ranked[-1]]],
        },
        "unreadable": list(dict.fromkeys(unreadable)),
        # Without a validation split, the test split is scored as both.
        "shared_files": [list(pair) for pair in dict.fromkeys(map(tuple, shared))],
        "shared_identities": sorted(scored & counts.keys()),
    }
    if picture is not None and trained:
        _write_batch(data, Path(picture))
        found["picture"] = str(picture)
    return found


def _contents(
    samples: Samples, description: str, limit: int | None = None
) -> Iterator[tuple[int, list[str] | InputError]]:
    """Each sample's index, with its file and a digest of its pixels, or else its fault."""

    def read(index: int) -> tuple[int, list[str] | InputError]:
        try:
            return index, [samples.name_of(index), digest(np.asarray(samples[index][0]))]
        except InputError as error:
            return index, error

    step = -(-len(samples) // max(1, limit or len(samples)))
    return in_parallel(read, range(0, len(samples), step), description)


def _write_batch(data: TaskDataModule, path: Path) -> None:
    samples: Any = data.split("train")
    readable = []
    for draw in islice(data.train_sampler(1, 0), PICTURED_SAMPLES):
        with suppress(InputError):
            readable.append(samples[draw])
    if readable:
        data.draw_batch(data.augment_batch(samples.collate(readable)), path)
