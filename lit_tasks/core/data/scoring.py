"""One scoring pass over one loader or several."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain, count, islice
from typing import Any

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor
from torch.utils.data import DistributedSampler
from torchmetrics import Metric

from lit_tasks.core.data.loaders import Batches, TolerantLoader
from lit_tasks.core.data.samples import Samples


class Totals(Metric):
    """How many samples were scored, and their mean loss.

    torchmetrics' own mean either waits for the device to look for NaN, or drops its weights.
    """

    full_state_update = False
    total: Tensor
    count: Tensor
    samples: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.add_state("total", torch.tensor(0.0), dist_reduce_fx="sum")
        for name in ("count", "samples"):
            self.add_state(name, torch.tensor(0), dist_reduce_fx="sum")

    def update(self, loss: Tensor | None, batch_size: int) -> None:
        self.samples += batch_size
        if loss is not None:
            self.total += loss * batch_size
            self.count += batch_size

    def compute(self) -> dict[str, Tensor]:
        losses = {"loss": self.total / self.count} if self.count else {}
        return losses | {"samples": self.samples.float()}


@dataclass
class Scoring:
    """A loader with its name, its metric and its totals.

    Attributes:
        numbers: After ``gather_numbers``, each scored sample's number in the data set, in the
            order in which a metric joins the ranks' samples.
    """

    name: str
    loader: Any
    metric: Metric
    totals: Totals
    numbers: list[int] = field(default_factory=list)

    def gather_numbers(self) -> None:
        """Every rank must call it. The sampler says them, so that no batch need carry them."""
        sampler, loader = getattr(self.loader, "sampler", None), self.loader
        # Another kind of sampler may not give the same order twice.
        keys: Iterable[int] = sampler if isinstance(sampler, DistributedSampler) else count()
        left_out = loader.unreadable.left_out if isinstance(loader, TolerantLoader) else set()
        own = list(islice((key for key in keys if key not in left_out), int(self.totals.samples)))
        by_rank = [own]
        if dist.is_initialized():
            by_rank *= dist.get_world_size()
            dist.all_gather_object(by_rank, own)
        self.numbers = list(chain.from_iterable(by_rank))

    def files(self, places: np.ndarray) -> np.ndarray:
        """The files of the samples at some places in that order, or else their numbers."""
        dataset = dataset_of(self.loader)
        name_of = dataset.name_of if isinstance(dataset, Samples) else str
        return np.array([name_of(self.numbers[place]) for place in places.tolist()], object)


def named_loaders(loaders: Any) -> Iterator[tuple[str, Any]]:
    """A loader, or each in a list or a dict, with its name."""
    if not isinstance(loaders, Mapping):
        loaders = dict(enumerate(loaders if isinstance(loaders, list | tuple) else [loaders]))
    return ((str(name), loader) for name, loader in loaders.items())


def dataset_of(loader: Any) -> Any:
    dataset = getattr(loader, "dataset", None)
    return dataset.samples if isinstance(dataset, Batches) else dataset


def named_scores(scorings: Sequence[Scoring], split: str) -> dict[str, Tensor]:
    """The first loader's scores, and of several loaders each one's as ``val/<loader>/<score>``."""
    by_loader = {one.name: one.metric.compute() | one.totals.compute() for one in scorings}
    scores = {f"{split}/{key}": value for key, value in by_loader[scorings[0].name].items()}
    for name, own in by_loader.items() if len(scorings) > 1 else ():
        scores |= {f"{split}/{name}/{key}": value for key, value in own.items()}
    return scores
