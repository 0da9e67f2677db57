"""Known people's embeddings, and whom a probe shows."""

import math
import statistics
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from lit_tasks.core.errors import InputError
from lit_tasks.core.open_set import (
    Impostors,
    impostor_scores,
    subsample_per_identity,
    summarize,
    threshold_for,
)

UNKNOWN = "unknown"
DEFAULT_STRANGER_RATE = 0.01
# Their similarities take 16 MB.
SAMPLES_COMPARED = 2048
# A search holds 32 MB of them at once.
MAX_SIMILARITIES = 2**23
MIN_OWN_SCORES = 100
# A gallery of this many people counts as much as validation.
VALIDATION_WEIGHT = 20
# By the gallery's own scores, no more than this many times the rate may be named.
OWN_LEEWAY = 3
Similarity = Callable[[Tensor, Tensor], Tensor]
"""From the embeddings of N and M samples to ``[N, M]``, higher for those more alike."""


class Match(NamedTuple):
    """An identity, and the name and similarity of its nearest sample."""

    identity: str
    sample: str
    similarity: float


class Gallery:
    """Samples by their paths. An identity is the first folder of a path, or a lone file's stem."""

    def __init__(self, names: Sequence[str], embeddings: Tensor, similarity: Similarity) -> None:
        self.names, self.embeddings, self.similarity = names, embeddings, similarity
        self.identities = [
            path.parts[0] if len(path.parts) > 1 else path.stem for path in map(Path, names)
        ]
        numbers = np.unique(self.identities, return_inverse=True)[1]
        self._people = torch.from_numpy(numbers).to(embeddings.device)
        self.size = int(numbers.max()) + 1

    def search(self, probes: Tensor, count: int = 1) -> list[list[Match]]:
        """Each probe's nearest ``count`` identities."""
        parts = probes.split(max(1, MAX_SIMILARITIES // len(self.names)))
        return [matches for part in parts for matches in self._nearest(part, count)]

    def _nearest(self, probes: Tensor, count: int) -> list[list[Match]]:
        similarities, columns = self.similarity(probes, self.embeddings), []
        for _ in range(min(count, self.size)):
            values, rows = similarities.max(1)
            columns.append(zip(rows.tolist(), values.tolist(), strict=True))
            similarities = similarities.masked_fill(
                self._people == self._people[rows, None], -torch.inf
            )
        return [
            [Match(self.identities[row], self.names[row], value) for row, value in ranked]
            for ranked in zip(*columns, strict=True)
        ]

    def threshold(
        self, stranger_rate: float, validated: Impostors | None, trained: Iterable[str] = ()
    ) -> float:
        """The similarity above which that share of strangers would be named.

        Validation's impostor scores and the gallery's own each give one. The more people the
        gallery has, the more its own counts.

        Training pushes its people further apart than any stranger is, so the scores between two of
        ``trained`` are left out. The rest are then likely to include validation's, and only the
        larger of the two sets counts.
        """
        if not 0 < stranger_rate < 1:
            raise InputError(f"stranger_rate is {stranger_rate}. Give a share such as 0.01.")
        learnt = set(self.identities).intersection(trained)
        own, unbiased = self._impostors(learnt)
        plenty = unbiased if unbiased and unbiased["ranks"][-1] >= MIN_OWN_SCORES else None
        ask = partial(threshold_for, comparisons=len(self.names))
        found = [
            (one["ranks"][-1], threshold, weight)
            for one, weight in ((validated, VALIDATION_WEIGHT), (plenty, self.size))
            if one and (threshold := ask(stranger_rate, impostors=one)) is not None
        ]
        if not found:
            raise InputError(
                f"Neither the checkpoint's validation nor the gallery has enough people to tell "
                f"how {stranger_rate:.2%} of strangers would score. Add people who were not "
                "trained on to the gallery, raise --stranger_rate, or give --threshold."
            )
        _, thresholds, weights = zip(*([max(found)] if learnt else found), strict=True)
        least = ask(1 - (1 - stranger_rate) ** OWN_LEEWAY, impostors=own)
        return max(statistics.fmean(thresholds, weights), -math.inf if least is None else least)

    def _impostors(self, learnt: set[str]) -> tuple[Impostors | None, Impostors | None]:
        """The gallery's own scores, and those of them that are not between two of ``learnt``."""
        rows = subsample_per_identity(self._people.cpu().numpy(), SAMPLES_COMPARED)
        some, people = self.embeddings[rows], self._people[rows]
        alike = self.similarity(some, some)
        own = summarize(impostor_scores(alike, people))
        if not learnt:
            return own, own
        seen = torch.tensor([self.identities[row] in learnt for row in rows], device=alike.device)
        unbiased = alike.masked_fill(seen[:, None] & seen, torch.nan)
        return own, summarize(impostor_scores(unbiased, people))
