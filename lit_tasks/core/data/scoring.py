"""One scoring pass over one loader or several."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torchmetrics import Metric

from lit_tasks.core.data.loaders import Batches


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


class Scoring(NamedTuple):
    """A loader's name, its metric, and its totals."""

    name: str
    metric: Metric
    totals: Totals


def datasets_of(loaders: Any) -> Iterator[tuple[str, Any]]:
    """The name and data set of a loader, or of each in a list or a dict."""
    if not isinstance(loaders, Mapping):
        loaders = dict(enumerate(loaders if isinstance(loaders, list | tuple) else [loaders]))
    for name, loader in loaders.items():
        dataset = getattr(loader, "dataset", None)
        yield str(name), dataset.samples if isinstance(dataset, Batches) else dataset


def named_scores(scorings: Sequence[Scoring], split: str) -> dict[str, Tensor]:
    """The first loader's scores, and of several loaders each one's as ``val/<loader>/<score>``."""
    by_loader = {name: metric.compute() | totals.compute() for name, metric, totals in scorings}
    scores = {f"{split}/{key}": value for key, value in by_loader[scorings[0].name].items()}
    for name, own in by_loader.items() if len(scorings) > 1 else ():
        scores |= {f"{split}/{name}/{key}": value for key, value in own.items()}
    return scores
