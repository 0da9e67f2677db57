"""Whom in a gallery some sequences show, by plain distance or re-ranked."""

from typing import NamedTuple

import torch
from torch import Tensor

from lit_tasks.core.gallery import Gallery
from lit_tasks.gait.evaluation.distances import Distance
from lit_tasks.gait.evaluation.reranking import Reranking


class Candidate(NamedTuple):
    """An identity of the gallery, and the distance and name of its nearest sequence."""

    identity: str
    distance: float
    match: str


def nearest(gallery: Gallery, probes: Tensor, count: int) -> list[list[Candidate]]:
    """Each probe's nearest ``count`` identities."""
    return [
        [Candidate(one.identity, -one.similarity, one.sample) for one in matches]
        for matches in gallery.search(probes, count)
    ]


def reranked(
    gallery: Gallery, probes: Tensor, count: int, reranking: Reranking, kind: Distance
) -> list[list[Candidate]]:
    """As ``nearest``, in the order that re-ranking all the probes together gives.

    The distances stay plain ones. A re-ranked one depends on the other probes, so no threshold
    for strangers could hold for it.
    """
    both = torch.cat([gallery.embeddings, probes])
    known, asked = torch.arange(len(both), device=both.device).tensor_split([-len(probes)])
    # In this gallery a sample is a column, and a probe is its row of distances.
    columns = Gallery(gallery.names, known, lambda distances, some: -distances[:, some])
    row_of, found = {name: row for row, name in enumerate(gallery.names)}, []
    for distances in reranking.distance_rows(both, asked, known, kind):
        found += columns.search(distances, count)
    candidates = []
    for probe, matches in zip(probes, found, strict=True):
        samples = both[[row_of[one.sample] for one in matches]]
        plain = (-gallery.similarity(probe[None], samples)[0]).tolist()
        pairs = zip(matches, plain, strict=True)
        candidates.append(
            [Candidate(one.identity, distance, one.sample) for one, distance in pairs]
        )
    return candidates
