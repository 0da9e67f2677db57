"""Face verification by LFW's 10-fold protocol."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from lit_tasks.core.metrics import CollectingMetric
from lit_tasks.face.pairs import draw_pairs

FOLDS = 10
THRESHOLDS = np.arange(0, 4, 0.01)


def fold_accuracies(distances: np.ndarray, same: np.ndarray) -> np.ndarray:
    """The accuracy on each contiguous tenth of the pairs, at the best threshold of the rest.

    Args:
        distances: ``[N]`` squared distances of unit embeddings. A pair below the threshold is
            taken to be one person.
        same: ``[N]`` booleans.
    """
    folds = np.array_split(np.arange(len(same)), min(FOLDS, len(same)))
    hits = np.stack(
        [((distances[fold, None] < THRESHOLDS) == same[fold, None]).sum(0) for fold in folds]
    )
    best = (hits.sum(0) - hits).argmax(1)
    return hits[np.arange(len(folds)), best] / [len(fold) for fold in folds]


class PairVerification(CollectingMetric):
    """10-fold verification accuracy and its standard deviation over the folds.

    Args:
        pairs: ``[N, 3]`` rows of (first id, second id, same). Each image is then embedded once
            and given with its id. Without pairs, the ids are identities, and pairs are drawn.
    """

    def __init__(self, pairs: np.ndarray | None = None) -> None:
        super().__init__("embeddings", "ids")
        self.pairs = pairs

    def update(self, embeddings: Tensor, ids: Tensor) -> None:
        """Add ``embeddings [B, D]`` and ``ids [B]``."""
        self.keep(embeddings, ids)

    def compute(self) -> dict[str, Tensor]:
        embeddings, ids = (column.cpu() for column in self.kept())
        pairs = self._pairs_of_rows(ids.numpy())
        if not len(pairs):
            return {}
        unit = F.normalize(embeddings.double()).numpy()
        distances = np.square(unit[pairs[:, 0]] - unit[pairs[:, 1]]).sum(1)
        accuracies = fold_accuracies(distances, pairs[:, 2].astype(bool))
        return {
            "accuracy": torch.tensor(accuracies.mean(), dtype=torch.float32),
            "accuracy_std": torch.tensor(accuracies.std(), dtype=torch.float32),
        }

    def _pairs_of_rows(self, ids: np.ndarray) -> np.ndarray:
        if self.pairs is None:
            return draw_pairs(ids)
        row_of = np.full(max(ids.max(), self.pairs.max()) + 1, -1)
        row_of[ids] = np.arange(len(ids))
        pairs = np.column_stack([row_of[self.pairs[:, :2]], self.pairs[:, 2]])
        # Under limit_val_batches, only some images have been embedded.
        return pairs[(pairs >= 0).all(1)]
