"""Gait retrieval scores."""

import typing
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from lit_tasks.core.errors import InputError
from lit_tasks.core.io.sample_table import Columns, joined
from lit_tasks.core.open_set import (
    OpenSetMetric,
    impostor_scores,
    subsample_per_identity,
    summarize,
)
from lit_tasks.gait.evaluation.distances import Distance, distance_rows, similarities
from lit_tasks.gait.evaluation.protocols import ProbeGallerySplit, Protocol
from lit_tasks.gait.evaluation.ranking import NO_MATE, first_mate_ranks, nearest_matches, precisions
from lit_tasks.gait.evaluation.reranking import Reranking
from lit_tasks.gait.losses import batch_all_triplet

FAR = 1e30
# All against all, so these bound the work on a large split.
LOSS_SEQUENCES, COMPARED_SEQUENCES = 512, 1024
Scores = dict[str, float]
Chunks = Iterator[tuple[Tensor, Tensor]]


@typing.runtime_checkable
class HasProbeGallery(typing.Protocol):
    """A data set that says which of its sequences are probes, and which the gallery."""

    probe_gallery: ProbeGallerySplit | None


class GaitRetrieval(OpenSetMetric):
    """Rank-k, mAP and mINP under a protocol.

    With several conditions, each one's scores are named ``<condition>/<score>``.

    Args:
        split: The protocol and the sequences' roles. Without it, each sequence is a probe against
            all the others.
        distance: Between two embeddings, the mean over their parts of this.
        reranking: How to re-rank, if at all.
        triplet_margin: If given, ``loss`` is the triplet loss of the first 512 sequences.

    Attributes:
        matrices: After ``compute``, rank-1 ``[probe view, gallery view]`` by condition.
        submission: And for a submission, each probe's row and its nearest gallery rows.
        samples: And a row for each probe of each condition.
    """

    def __init__(
        self,
        split: ProbeGallerySplit | None = None,
        distance: Distance = "euclidean",
        reranking: Reranking | None = None,
        triplet_margin: float | None = None,
    ) -> None:
        super().__init__("embeddings", "labels", "rows")
        self.split, self.distance, self.reranking = split, distance, reranking
        self.triplet_margin = triplet_margin
        self.protocol = split.protocol if split else Protocol({}, gallery="one")
        self.matrices: dict[str, np.ndarray] = {}
        self.submission: list[list[int]] = []
        self.samples: Columns = {}

    def update(self, embeddings: Tensor, labels: Tensor, rows: Tensor | None = None) -> None:
        """Add ``embeddings [B, parts, D]``, subjects ``[B]``, and ``rows [B]`` in the split."""
        if rows is None and self.split:
            raise InputError("A split's sequences need their rows in it. Keep a batch's last item.")
        self.keep(embeddings, labels, torch.zeros_like(labels) if rows is None else rows)

    def compute(self) -> dict[str, Tensor]:
        embeddings, labels, rows = self.kept()
        everyone, seen = np.ones(len(rows), bool), rows.cpu().numpy()
        views, roles = np.zeros(len(rows), int), {"all": (everyone, everyone)}
        if self.split:
            views = self.split.views[seen]
            roles = {name: (p[seen], g[seen]) for name, (p, g) in self.split.roles.items()}
        self.matrices, self.submission, by_condition = {}, [], {}
        tables: list[Columns] = []
        for name, masks in roles.items():
            probes, gallery = map(np.flatnonzero, masks)
            # Under limit_val_batches, a condition may be without either.
            if not (len(probes) and len(gallery)):
                continue
            gallery = gallery[views[gallery].argsort(kind="stable")]
            chunks = self._chunks(embeddings, labels, views, probes, gallery)
            chunks = self._tabled(chunks, tables, name, labels, views, probes, gallery)
            if self.protocol.gallery == "submission":
                count = min(len(gallery), max(self.protocol.ranks))
                nearest = (
                    torch.cat([d.topk(count, largest=False).indices for d, _ in chunks])
                    .cpu()
                    .numpy()
                )
                self.submission += np.column_stack([seen[probes], seen[gallery[nearest]]]).tolist()
            elif self.protocol.gallery == "one":
                by_condition[name] = self._one_gallery(chunks, views[probes])
            else:
                by_condition[name] = self._per_view(name, chunks, views[probes], views[gallery])
        subjects = self.split.keys[seen, 0] if self.split else labels.cpu().numpy()
        self.samples = joined(tables)
        for head in ("truth", "answer") if tables else ():
            self.samples[head] = subjects[self.samples[head]]
        scores = self._named(by_condition, several=len(roles) > 1)
        some = subsample_per_identity(labels.cpu().numpy(), COMPARED_SEQUENCES)
        alike = similarities(embeddings[some], embeddings[some], self.distance)
        self.impostors = summarize(impostor_scores(alike, labels[some]))
        if self.triplet_margin is not None and by_condition:
            first = embeddings[:LOSS_SEQUENCES], labels[:LOSS_SEQUENCES]
            scores["loss"] = batch_all_triplet(*first, self.triplet_margin).item()
        return {
            name: torch.tensor(x, dtype=torch.float32)
            for name, x in scores.items()
            if not np.isnan(x)
        }

    def _chunks(
        self, embeddings: Tensor, labels: Tensor, views: np.ndarray, *rows: np.ndarray
    ) -> Chunks:
        """The distances and mates of a few probes at a time."""
        probes, gallery, view_of = (torch.from_numpy(x).to(labels.device) for x in (*rows, views))
        if self.reranking:
            chunks = self.reranking.distance_rows(embeddings, probes, gallery, self.distance)
        else:
            chunks = distance_rows(embeddings[probes], embeddings[gallery], self.distance)
        for distances in chunks:
            some, probes = probes[: len(distances), None], probes[len(distances) :]
            mates, left_out = labels[some] == labels[gallery], some == gallery
            if self.protocol.skip_own_view:
                left_out |= mates & (view_of[some] == view_of[gallery])
            # An embedding that overflowed is far from all others, and so a miss.
            yield distances.nan_to_num_(FAR, FAR).masked_fill_(left_out, torch.inf), mates

    def _tabled(
        self,
        chunks: Chunks,
        tables: list[Columns],
        condition: str,
        labels: Tensor,
        views: np.ndarray,
        probes: np.ndarray,
        gallery: np.ndarray,
    ) -> Chunks:
        """The same chunks, whose probes are added to ``tables`` as they pass."""
        subjects = labels[gallery]
        for distances, mates in chunks:
            some, probes, counted = probes[: len(distances)], probes[len(distances) :], distances
            if self.protocol.gallery == "per_view":
                # As in the scores, a probe's own view counts only if there is no other.
                own = torch.from_numpy(views[some, None] == views[gallery]).to(labels.device)
                counted = distances.masked_fill(own & ~own.all(1, keepdim=True), torch.inf)
            found = {
                k: x.cpu().numpy() for k, x in nearest_matches(counted, mates, subjects).items()
            }
            nearest = gallery[found["nearest_file"]]
            first = {"file": some, "truth": some, "answer": nearest}
            last = {"nearest_file": nearest, "condition": np.full(len(some), condition)}
            tables.append(first | found | last)
            yield distances, mates

    def _hits(self, ranks: np.ndarray) -> dict[str, np.ndarray]:
        """For each k, 1 for a hit, 0 for a miss, and NaN for what does not count."""
        mateless = np.nan if self.protocol.skip_mateless else 0.0
        return {
            f"rank{k}": np.where(ranks == NO_MATE, mateless, ranks <= k)
            for k in sorted({1, *self.protocol.ranks})
        }

    def _one_gallery(self, chunks: Chunks, views: np.ndarray) -> Scores:
        columns = zip(
            *((first_mate_ranks(*chunk), *precisions(*chunk)) for chunk in chunks), strict=True
        )
        ranks, average, last = (torch.cat(column).cpu().numpy() for column in columns)
        groups = (
            [views == v for v in np.unique(views)]
            if self.protocol.mean_over_views
            else [slice(None)]
        )
        values = self._hits(ranks) | {"map": average, "minp": last}
        scores = {
            name: float(_mean(np.array([_mean(x[g]) for g in groups])))
            for name, x in values.items()
        }
        return scores | {"mateless_probes": (ranks == NO_MATE).sum()}

    def _per_view(
        self, name: str, chunks: Chunks, views: np.ndarray, gallery_views: np.ndarray
    ) -> Scores:
        present, sizes = np.unique(gallery_views, return_counts=True)
        count = 1 + max(views.max(), present.max())

        def by_view(*chunk: Tensor) -> Tensor:
            pieces = (matrix.split(sizes.tolist(), 1) for matrix in chunk)
            return torch.stack(list(map(first_mate_ranks, *pieces)), 1)

        def matrix_of(values: np.ndarray) -> np.ndarray:
            matrix = np.full((count, count), np.nan)
            for view in np.unique(views):
                matrix[view, present] = _mean(values[views == view])
            return matrix

        ranks = torch.cat([by_view(*chunk) for chunk in chunks]).cpu().numpy()
        matrices = {
            key: matrix_of(x)
            for key, x in (self._hits(ranks) | {"mateless_share": ranks == NO_MATE}).items()
        }
        self.matrices[name], across = matrices["rank1"], ~np.eye(count, dtype=bool)
        one_view = np.isnan(matrices["mateless_share"][across]).all()
        scores = {key: float(_mean(matrix[across ^ one_view])) for key, matrix in matrices.items()}
        same_view = (
            {} if one_view else {"rank1_same_view": float(_mean(matrices["rank1"].diagonal()))}
        )
        return scores | same_view | {"mateless_probes": (ranks == NO_MATE).all(1).sum()}

    def _named(self, by_condition: dict[str, Scores], several: bool) -> Scores:
        chosen = [s for name, s in by_condition.items() if self.protocol.headline in (None, name)]
        plain = {
            key: np.array([s.get(key, np.nan) for s in chosen])
            for key in (chosen[0] if chosen else ())
        }
        scores = {
            k: x.sum() if k == "mateless_probes" else float(_mean(x)) for k, x in plain.items()
        }
        named = {f"{name}/{key}": x for name, s in by_condition.items() for key, x in s.items()}
        return scores | named if several else scores


def _mean(values: np.ndarray) -> np.ndarray:
    """Along the first axis, of all but NaN; and NaN, without a warning, if that is nothing."""
    with np.errstate(invalid="ignore"):
        return np.nansum(values, 0) / (~np.isnan(values)).sum(0)
