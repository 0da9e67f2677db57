"""Fetching whole batches, and getting past samples that cannot be read."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, cast

import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset

from lit_tasks.core.data.index import max_unreadable
from lit_tasks.core.data.samples import Draw, Samples
from lit_tasks.core.data.workers import start_worker
from lit_tasks.core.errors import InputError

log = logging.getLogger(__name__)

# The share is of at least this many samples, so that one early fault is no large share.
MIN_SAMPLES_JUDGED = 10_000
MAX_REPLACEMENTS = 20
Faults = dict[int, str]
"""Why samples cannot be read, by their numbers."""


@dataclass(frozen=True)
class Batches(Dataset[Any]):
    """Has a ``DataLoader`` ask the samples for a batch at a time."""

    samples: Samples

    def __len__(self) -> int:
        return len(self.samples)

    def __getitem__(self, key: int | Draw) -> Any:
        return self.samples[key]

    def __getitems__(self, keys: Sequence[Any]) -> Any:
        return None if keys == [None] else self.samples.batch(keys)


class TrainingBatches(Batches):
    """Gives ``(batch, faults)``, where another sample stands in for each unreadable one."""

    def __getitems__(self, keys: Sequence[Draw]) -> tuple[Any, Faults]:
        faults: Faults = {}
        try:
            return self.samples.batch(keys), faults
        except InputError:
            return self.samples.batch([self._readable(key, faults) for key in keys]), faults

    def _readable(self, draw: Draw, faults: Faults) -> Draw:
        others = np.random.default_rng(draw.seed).integers(len(self), size=MAX_REPLACEMENTS)
        for sample in (draw.sample, *others.tolist()):
            if not (fault := self.samples.fault_of(Draw(sample, draw.seed))):
                return Draw(sample, draw.seed)
            faults[sample] = fault
        raise InputError(faults[sample])


class ScoringBatches(Batches):
    """Gives ``(batch, faults)``, where the unreadable samples are left out; None if all are."""

    def __getitems__(self, keys: Sequence[int]) -> tuple[Any, Faults]:
        try:
            return super().__getitems__(keys), {}
        except InputError:
            faults = {key: fault for key in keys if (fault := self.samples.fault_of(key))}
        readable = [key for key in keys if key not in faults]
        return self.samples.batch(readable) if readable else None, faults


@dataclass
class Unreadable:
    """The distinct faults that this process has met in a split of ``size`` samples.

    ``left_out`` are the samples that had one in the latest pass.
    """

    size: int
    drawn: int = 0
    faults: dict[str, None] = field(default_factory=dict)
    left_out: set[int] = field(default_factory=set)

    def note(self, batch: Any, faults: Faults) -> Any:
        self.left_out.update(faults)
        self.drawn += len(batch[0]) if batch else 0
        for fault in (fault for fault in faults.values() if fault not in self.faults):
            self.add(fault)
            log.warning(f"Going on without a sample ({len(self.faults):,} so far): {fault}")
        return batch

    def add(self, fault: str) -> None:
        """Count a fault, and stop if there are too many."""
        self.faults[fault] = None
        judged = min(self.size, max(self.drawn, MIN_SAMPLES_JUDGED))
        if len(self.faults) > max_unreadable(judged):
            raise InputError(
                f"{fault}\nUnreadable so far: {len(self.faults):,}, which is too many of "
                f"{judged:,} samples. `lit-tasks inspect` lists them all."
            )


class TolerantLoader(DataLoader[Any]):
    """Loads ``TrainingBatches`` or ``ScoringBatches``, and yields the plain batches."""

    @cached_property
    def unreadable(self) -> Unreadable:
        return Unreadable(len(cast(Batches, self.dataset)))

    def __iter__(self) -> Iterator[Any]:  # type: ignore[override]
        self.unreadable.left_out.clear()
        return (self.unreadable.note(*fetched) for fetched in super().__iter__())


def loader_arguments(
    batches: Batches, workers: int, device: torch.device, seed: int
) -> dict[str, Any]:
    """The ``DataLoader`` arguments that training and scoring share."""
    workers *= batches.samples.in_workers
    return {
        "dataset": batches,
        "collate_fn": _unchanged,
        "num_workers": workers,
        "persistent_workers": workers > 0,
        "worker_init_fn": start_worker,
        "pin_memory": batches.samples.in_workers and device.type not in ("cpu", "mps"),
        # Without its own generator, starting a loader draws from the global one.
        "generator": torch.Generator().manual_seed(seed),
    }


def _unchanged(batch: Any) -> Any:
    return batch
