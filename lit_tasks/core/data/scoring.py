"""One scoring pass over one loader or several."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torchmetrics import Metric

from lit_tasks.core.data.loaders import Batches


class MeanLoss(Metric):
    """torchmetrics' own mean either waits for the device to look for NaN, or drops its weights."""

    full_state_update = False
    total: Tensor
    count: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.add_state("total", torch.tensor(0.0), dist_reduce_fx="sum")
        self.add_state("count", torch.tensor(0), dist_reduce_fx="sum")

    def update(self, loss: Tensor | None, batch_size: int) -> None:
        if loss is not None:
            self.total += loss * batch_size
            self.count += batch_size

    def compute(self) -> dict[str, Tensor]:
        return {"loss": self.total / self.count} if self.count else {}


class Scoring(NamedTuple):
    """A loader's name, its metric, and the mean of its batches' losses."""

    name: str
    metric: Metric
    loss: MeanLoss


def datasets_of(loaders: Any) -> Iterator[tuple[str, Any]]:
    """The name and data set of a loader, or of each in a list or a dict."""
    if not isinstance(loaders, Mapping):
        loaders = dict(enumerate(loaders if isinstance(loaders, list | tuple) else [loaders]))
    for name, loader in loaders.items():
        dataset = getattr(loader, "dataset", None)
        yield str(name), dataset.samples if isinstance(dataset, Batches) else dataset


def named_scores(scorings: Sequence[Scoring], split: str) -> dict[str, Tensor]:
    """The first loader's scores, and of several loaders each one's as ``val/<loader>/<score>``."""
    by_loader = {name: metric.compute() | loss.compute() for name, metric, loss in scorings}
    scores = {f"{split}/{key}": value for key, value in by_loader[scorings[0].name].items()}
    for name, own in by_loader.items() if len(scorings) > 1 else ():
        scores |= {f"{split}/{name}/{key}": value for key, value in own.items()}
    return scores
