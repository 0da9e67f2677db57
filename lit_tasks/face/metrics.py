"""Face verification on any number of pair sets."""

from collections.abc import Mapping
from pathlib import Path
from typing import Protocol, runtime_checkable

import numpy as np
import torch
from torch import Tensor

from lit_tasks.core.io.charts import chart
from lit_tasks.core.io.sample_table import Columns, joined
from lit_tasks.core.open_set import OpenSetMetric, summarize
from lit_tasks.face.pairs import draw_pairs
from lit_tasks.face.protocols import CURVE_FARS, Pairs, PairScores

ONLY_SET = "pairs"


@runtime_checkable
class HasPairs(Protocol):
    """A data set that says which of its images to compare."""

    pairs: np.ndarray | Mapping[str, Pairs]


class PairVerification(OpenSetMetric):
    """Verification accuracy, its spread and threshold, TAR at FAR, and the embeddings' norm.

    With several sets, each set's scores are named ``<set>/<score>``, and the plain names are means
    over the sets that have an accuracy.

    Args:
        pairs: ``[N, 3]`` rows of (first id, second id, same). Each image is then embedded once
            and given with its id. Or sets by name, where each set's ids follow the one's before.
            Without pairs, the ids are identities, and pairs are drawn.
        scale: If given, ``loss`` is the cross-entropy of picking each pair of one person from
            among all pairs of two people, by cosines times this.

    Attributes:
        samples: After ``compute``, a row for each pair of images.
    """

    def __init__(
        self, pairs: np.ndarray | Mapping[str, Pairs] | None = None, scale: float | None = None
    ) -> None:
        super().__init__("embeddings", "ids", "norms")
        if isinstance(pairs, np.ndarray):
            pairs = {ONLY_SET: Pairs(pairs, int(pairs[:, :2].max()) + 1)}
        self.sets, self.scale = pairs, scale
        self.results: dict[str, PairScores] = {}
        self.samples: Columns = {}

    def update(self, embeddings: Tensor, ids: Tensor, norms: Tensor | None = None) -> None:
        """Add ``embeddings [B, D]`` and ``ids [B]``, and their ``norms [B]`` before any fusing."""
        self.keep(embeddings, ids, embeddings.float().norm(dim=1) if norms is None else norms)

    def compute(self) -> dict[str, Tensor]:
        embeddings, ids, norms = (column.cpu() for column in self.kept())
        sets = self.sets
        if sets is None:
            sets = {ONLY_SET: Pairs(draw_pairs(ids.numpy()), len(ids), people=ids.numpy())}
            ids = torch.arange(len(ids))
        self.results, tables, start = {}, [], 0
        # Under limit_val_batches only some images were embedded. The rest get a negative norm.
        row_of = torch.full((int(ids.max()) + 1 + sum(s.num_images for s in sets.values()),), -1)
        row_of[ids] = torch.arange(len(ids))
        for name, pairs in sets.items():
            rows = row_of[start : start + pairs.num_images]
            # IJB-C's embeddings take a gigabyte, so they are not copied if they are in order.
            in_order = rows.equal(torch.arange(start, start + len(rows)))
            own = embeddings[start : start + len(rows)] if in_order else embeddings[rows]
            if result := pairs.evaluate(own, norms[rows].where(rows >= 0, -1), self.scale):
                self.results[name] = result
                if table := result.samples:
                    places = {head: rows.numpy()[table[head]] for head in ("file", "other_file")}
                    tables.append(table | places | {"set": np.full(len(table["file"]), name)})
            start += pairs.num_images
        self.samples = joined(tables)
        strangers = [result.impostor_scores for result in self.results.values()]
        self.impostors = summarize(torch.cat(strangers)) if strangers else None
        scores = self._named_scores(several=len(sets) > 1)
        return {name: torch.tensor(value, dtype=torch.float32) for name, value in scores.items()}

    def _named_scores(self, several: bool) -> dict[str, float]:
        by_set = {name: result.scores for name, result in self.results.items()}
        if not several:
            return next(iter(by_set.values()), {})
        folded = [scores for scores in by_set.values() if "accuracy" in scores]
        keys = [key for key in (folded[0] if folded else ()) if all(key in s for s in folded)]
        means = {key: float(np.mean([scores[key] for scores in folded])) for key in keys}
        return means | {
            f"{n}/{key}": v for n, scores in by_set.items() for key, v in scores.items()
        }

    def draw(self, path: Path) -> None:
        """Save the ROC curves of the last ``compute`` as a PNG."""
        if not self.results:
            return
        with chart(path) as figure:
            axes = figure.subplots()
            curves = [result.curve for result in self.results.values()]
            lines = [axes.semilogx(CURVE_FARS, curve)[0] for curve in curves]
            axes.xaxis.set_major_formatter("{x:g}")
            axes.minorticks_off()
            axes.set(xlabel="false accept rate", ylabel="true accept rate")
            axes.grid(alpha=0.3)
            axes.legend(lines, list(self.results), loc="lower right")
