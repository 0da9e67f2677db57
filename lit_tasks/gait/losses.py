"""The losses of GaitBase (Fan et al., 2023), each taken part by part."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from lit_tasks.core.errors import InputError


def part_distances(first: Tensor, second: Tensor) -> Tensor:
    """Euclidean distances ``[parts, N, M]`` between ``[N, parts, D]`` and ``[M, parts, D]``."""
    with torch.autocast(first.device.type, enabled=False):
        a, b = first.transpose(0, 1), second.transpose(0, 1)
        norms = a.square().sum(2)[:, :, None] + b.square().sum(2)[:, None, :]
        # The floor gives a zero distance a zero gradient, where the root's is infinite.
        return torch.baddbmm(norms, a, b.mT, alpha=-2).clamp(min=1e-12).sqrt()


def batch_all_triplet(embeddings: Tensor, labels: Tensor, margin: float = 0.2) -> Tensor:
    """The mean of the non-zero terms ``d(a, p) - d(a, n) + margin``, averaged over parts.

    As in OpenGait, an anchor is also its own positive. Subjects may have any number of clips.

    Args:
        embeddings: ``[N, parts, D]``.
        labels: ``[N]``.
        margin: In units of Euclidean distance.
    """
    same = labels[:, None] == labels
    itself = torch.eye(len(labels), dtype=torch.bool, device=labels.device)
    distances = part_distances(embeddings, embeddings).masked_fill(itself, 0)
    # With an anchor's negatives sorted, those nearer than d(a, p) + margin are a prefix. So a
    # running sum gives each pair's total in N^2 memory, where listing the triples takes N^3.
    negatives = distances.masked_fill(same, torch.inf).sort().values
    reach = distances + margin
    counts = torch.searchsorted(negatives.detach(), reach.detach()) * same
    nearer = F.pad(negatives.nan_to_num(posinf=0).cumsum(2), (1, 0)).gather(2, counts)
    totals = (counts * reach - nearer).sum((1, 2))
    return (totals / counts.sum((1, 2)).clamp(min=1)).mean()


class PartClassifier(nn.Module):
    """BNNeck: batch norm, then a cosine classifier and cross-entropy for each part.

    Args:
        parts: The number of parts.
        size: D, the length of a part's embedding.
        num_classes: The number of subjects.
        scale: Multiplies the cosines.
        label_smoothing: The share of each target that is spread over all subjects.
    """

    def __init__(
        self,
        parts: int,
        size: int,
        num_classes: int,
        scale: float = 16.0,
        label_smoothing: float = 0.1,
    ) -> None:
        super().__init__()
        self.norm = nn.BatchNorm1d(parts * size)
        self.centres = nn.Parameter(nn.init.xavier_uniform_(torch.empty(parts, size, num_classes)))
        self.scale, self.label_smoothing = scale, label_smoothing

    def forward(self, embeddings: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        """The loss and accuracy, over samples and parts, of ``[B, parts, D]`` and ``[B]``."""
        if embeddings.shape[1:] != self.centres.shape[:2]:
            raise InputError(
                f"The net gives embeddings of shape {tuple(embeddings.shape[1:])}, but "
                f"embedding_shape is {tuple(self.centres.shape[:2])}. Set it to match."
            )
        normed = F.normalize(self.norm(embeddings.flatten(1)).view(embeddings.shape), dim=2)
        cosines = torch.einsum("bpd,pdc->bpc", normed, F.normalize(self.centres, dim=1))
        logits = self.scale * cosines.flatten(0, 1).float()
        targets = labels.repeat_interleave(embeddings.shape[1])
        loss = F.cross_entropy(logits, targets, label_smoothing=self.label_smoothing)
        return loss, (logits.argmax(1) == targets).float().mean()
