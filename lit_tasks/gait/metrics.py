"""Gait retrieval scores."""

import torch
from torch import Tensor

from lit_tasks.core.metrics import CollectingMetric
from lit_tasks.gait.losses import part_distances

MAX_DISTANCES_AT_ONCE = 2**24


class GaitRank1(CollectingMetric):
    """The share of probes whose nearest gallery sequence is of the same subject.

    Distance is the mean over parts of the Euclidean distance. With several views, each probe view
    is matched against each gallery view alone: ``rank1`` is the mean over pairs of different
    views, and ``rank1_same_view`` that over the rest. A probe with no mate is a miss.
    """

    def __init__(self) -> None:
        super().__init__("embeddings", "labels", "views", "in_gallery")

    def update(
        self,
        embeddings: Tensor,
        labels: Tensor,
        views: Tensor | None = None,
        in_gallery: Tensor | None = None,
    ) -> None:
        """Add a batch of sequences.

        Args:
            embeddings: ``[B, parts, D]``.
            labels: ``[B]`` subjects.
            views: ``[B]`` view numbers; by default all are one view.
            in_gallery: ``[B]`` booleans; the rest are probes. By default each sequence is a probe
                against all the others.
        """
        views = torch.zeros_like(labels) if views is None else views
        in_gallery = torch.full_like(labels, -1) if in_gallery is None else in_gallery.long()
        self.keep(embeddings, labels, views, in_gallery)

    def compute(self) -> dict[str, Tensor]:
        embeddings, labels, views, in_gallery = self.kept()
        probes = (in_gallery != 1).nonzero()[:, 0]
        same_view: list[Tensor] = []
        cross_view: list[Tensor] = []
        for gallery_view in views[in_gallery != 0].unique() if len(probes) else ():
            gallery = ((in_gallery != 0) & (views == gallery_view)).nonzero()[:, 0]
            nearest = _nearest(embeddings, probes, gallery)
            hits = ((labels[nearest] == labels[probes]) & (nearest != probes)).float()
            for view in views[probes].unique():
                cells = same_view if view == gallery_view else cross_view
                cells.append(hits[views[probes] == view].mean())
        groups = [cells for cells in (cross_view, same_view) if cells]
        names = ("rank1", "rank1_same_view")
        return {name: torch.stack(cells).mean() for name, cells in zip(names, groups, strict=False)}


def _nearest(embeddings: Tensor, probes: Tensor, gallery: Tensor) -> Tensor:
    """For each probe, the nearest gallery row other than itself."""
    candidates = embeddings[gallery]
    rows_at_once = max(1, MAX_DISTANCES_AT_ONCE // (len(gallery) * embeddings.shape[1]))
    nearest = []
    for rows in probes.split(rows_at_once):
        distances = part_distances(embeddings[rows], candidates).mean(0)
        nearest.append(distances.masked_fill(rows[:, None] == gallery, torch.inf).argmin(1))
    return gallery[torch.cat(nearest)]
