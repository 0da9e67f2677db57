"""Reading a data set as training would, and saying what is in it."""

import json
import statistics
import sys
from collections.abc import Iterator
from contextlib import redirect_stdout
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from lit_tasks.core.cache import digest
from lit_tasks.core.configs import Config
from lit_tasks.core.datamodule import TaskDataModule
from lit_tasks.core.errors import InputError
from lit_tasks.core.files import picture_folder
from lit_tasks.core.images import write_grid
from lit_tasks.core.module import SMALLEST_COUNT
from lit_tasks.core.progress import in_parallel
from lit_tasks.core.sampling import Samples

PICTURED_SAMPLES, LISTED = 32, 10


def run(args: list[str]) -> None:
    """The ``inspect`` command."""
    parser = Config.new_parser("lit-tasks inspect")
    parser.add_argument("--json", action="store_true", help="Print one JSON object.")
    parser.add_argument("--limit", type=int | None, help="Read only so many samples of a split.")
    config = Config(parser, parser.parse_args(args))
    with redirect_stdout(sys.stderr if config.settings.json else sys.stdout):
        data = config.build_data()
        data.suit(config.build_module(SMALLEST_COUNT))
        data.split("train")
        picture = picture_folder(config.folder.pictures) / "inspect_batch.png"
        found = inspect_data(data, picture, config.settings.limit)
    print(json.dumps(found) if config.settings.json else "\n".join(_lines(found)))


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
            scored.update(data.identities(split) if split != "train" else ())
        except InputError as error:
            # Training does not read the test split.
            if split != "test":
                raise
            samples = None
            unreadable.append(str(error))
        found[f"{split}_samples"] = len(samples or ())
        for index, marks in contents(samples, f"Reading {split}", limit) if samples else ():
            if isinstance(marks, InputError):
                unreadable.append(str(marks))
            elif samples is train:
                trained |= dict.fromkeys(marks, index)
            elif samples and (twins := [trained[mark] for mark in marks if mark in trained]):
                shared.append([train.name_of(twins[0]), samples.name_of(index)])
    counts = dict(zip(data.names, data.label_counts().tolist(), strict=True))
    ranked = sorted(counts, key=counts.__getitem__)
    found |= {
        data.label_kind: len(counts),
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


def contents(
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
    draws = []
    for draw in islice(data.train_sampler(1, 0), PICTURED_SAMPLES):
        try:
            samples[draw]
        except InputError:
            continue
        draws.append(draw)
    if draws:
        batch = data.augmented(samples.batch(draws))
        write_grid(path, data.pictures(batch), captions=data.captions(batch))


def _lines(found: dict[str, Any]) -> Iterator[str]:
    for key, value in found.items():
        title = f"{key.replace('_', ' '):<19}"
        if key == "balance":
            fewest, most = ("{1:,} ({0})".format(*value[end]) for end in ("fewest", "most"))
            yield f"{title}from {fewest} to {most} samples each, median {value['median']:,g}"
        elif isinstance(value, list):
            yield f"{title}{len(value):,}"
            yield from (f"  {' = '.join(v) if isinstance(v, list) else v}" for v in value[:LISTED])
            yield from [f"  and {len(value) - LISTED:,} more; --json lists all"] * (
                len(value) > LISTED
            )
        else:
            yield f"{title}{value:,}" if isinstance(value, int) else f"{title}{value}"
