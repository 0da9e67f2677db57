"""Re-ranking by k-reciprocal neighbours (Zhong et al., 2017), with sparse neighbourhoods."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lit_tasks.core.checkpoint.rebuild import Rebuildable
from lit_tasks.core.errors import InputError
from lit_tasks.gait.evaluation.distances import Distance, distance_rows


class Reranking(Rebuildable):
    """Mixes each distance with how little the two sequences' neighbourhoods overlap.

    A probe's result then depends on the other probes. The defaults are OpenGait's.

    Args:
        neighbours: k1, the size of a neighbourhood.
        averaged: k2, how many of the nearest sequences' neighbourhoods are averaged.
        original_share: lambda, the weight of the plain distance.
    """

    def __init__(self, neighbours: int = 6, averaged: int = 6, original_share: float = 0.3) -> None:
        if min(neighbours, averaged) < 1:
            raise InputError("Reranking needs neighbours and averaged of 1 or more.")
        self.neighbours, self.averaged, self.original_share = neighbours, averaged, original_share

    def distance_rows(
        self, embeddings: Tensor, probes: Tensor, gallery: Tensor, kind: Distance
    ) -> Iterator[Tensor]:
        """Chunks of the distances from some rows of ``embeddings`` to others."""
        rows, places = torch.cat([probes, gallery]).unique(return_inverse=True)
        own, others = (part.cpu().numpy() for part in places.split([len(probes), len(gallery)]))
        farthest, weights = self._neighbourhoods(embeddings[rows], kind)
        of_gallery, done = weights[others].tocsc(), 0
        for plain in distance_rows(embeddings[probes], embeddings[gallery], kind):
            some, shared = own[done : done + len(plain)], np.zeros(plain.shape, np.float32)
            for overlap, probe in zip(shared, some, strict=True):
                mine = weights[[probe]]
                theirs = of_gallery[:, mine.indices].tocoo()
                np.add.at(overlap, theirs.row, np.minimum(theirs.data, mine.data[theirs.col]))
            jaccard = torch.from_numpy(1 - shared / (2 - shared)).to(plain)
            yield jaccard.lerp(plain / farthest[some, None], self.original_share)
            done += len(plain)

    def _neighbourhoods(self, embeddings: Tensor, kind: Distance) -> tuple[Tensor, Any]:
        """Each row's greatest distance, and its neighbours' weights as a sparse matrix."""
        # Importing takes a while, and nothing else in a gait run needs it.
        from scipy.sparse import csr_array

        count = len(embeddings)
        depth = min(count, max(self.neighbours + 1, self.averaged))
        chunks = [
            (d.amax(1), d.topk(depth, largest=False).indices)
            for d in distance_rows(embeddings, embeddings, kind)
        ]
        farthest, ranked = (torch.cat(column) for column in zip(*chunks, strict=True))
        farthest, nearest = farthest.clamp(min=1e-12), ranked.cpu().numpy()
        whole, half = (
            _reciprocal(nearest[:, : k + 1]) for k in (self.neighbours, round(self.neighbours / 2))
        )
        members, values = [], []
        for row, near in enumerate(whole):
            alike = (half[n] for n in near if 3 * len(half[n] & near) > 2 * len(half[n]))
            members.append(sorted(near.union([row], *alike)))
            (distances,) = distance_rows(embeddings[[row]], embeddings[members[-1]], kind)
            values.append((-distances[0] / farthest[row]).softmax(0))
        starts = np.cumsum([0, *map(len, members)])
        weights = csr_array(
            (torch.cat(values).cpu().numpy(), np.concatenate(members), starts), (count, count)
        )
        averaged = nearest[:, : self.averaged]
        return farthest, sum(weights[column] for column in averaged.T) / averaged.shape[1]


def _reciprocal(nearest: np.ndarray) -> list[set[int]]:
    """Those of each row's nearest rows that have it among their own."""
    mutual = (nearest[nearest] == np.arange(len(nearest))[:, None, None]).any(2)
    return [set(row[kept].tolist()) for row, kept in zip(nearest, mutual, strict=True)]
