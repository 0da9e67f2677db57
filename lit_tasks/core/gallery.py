"""Known people's embeddings, and whom a probe shows."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from lit_tasks.core.data.index import evenly_spread
from lit_tasks.core.errors import InputError, check_fractions
from lit_tasks.core.open_set import Impostors, between_people, summarize, threshold_for

UNKNOWN = "unknown"
DEFAULT_STRANGER_RATE = 0.01
# Their similarities take 16 MB.
SAMPLES_COMPARED = 2048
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

    def threshold(self, stranger_rate: float, validated: Impostors | None) -> float:
        """The similarity above which that share of strangers would be named.

        Validation's impostor scores and the gallery's own each give one, and the stricter holds.
        """
        check_fractions(stranger_rate=stranger_rate)
        rows = evenly_spread(len(self.names), SAMPLES_COMPARED)
        some = self.embeddings[rows]
        own = summarize(between_people(self.similarity(some, some), self._people[rows]))
        found = [threshold_for(stranger_rate, len(self.names), one) for one in (validated, own)]
        if found == [None, None]:
            raise InputError(
                f"Neither the checkpoint's validation nor the gallery has enough people to tell "
                f"how {stranger_rate:.2%} of strangers would score. Add people to the gallery, "
                "raise --stranger_rate, or give --threshold."
            )
        return max(threshold for threshold in found if threshold is not None)
