"""The losses of GaitBase (Fan et al., 2023), each taken part by part."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.autograd.function import once_differentiable

from lit_tasks.core.errors import InputError

# Parts go through in groups whose distances stay in a CPU's cache, or keep an accelerator busy.
DISTANCES_AT_ONCE = {"cpu": 2**19, "other": 2**25}


def batch_all_triplet(embeddings: Tensor, labels: Tensor, margin: float = 0.2) -> Tensor:
    """The mean of the non-zero terms ``d(a, p) - d(a, n) + margin``, averaged over parts.

    As in OpenGait, an anchor is also its own positive. Subjects may have any number of clips.

    Args:
        embeddings: ``[N, parts, D]``.
        labels: ``[N]``.
        margin: In units of Euclidean distance.
    """
    return _BatchAllTriplet.apply(embeddings, labels[:, None] == labels, margin)


class _BatchAllTriplet(torch.autograd.Function):
    """The loss is linear in the distances, with counts of triples as their factors.

    So forward has the gradient at hand, and nothing of size N x N need be kept.
    """

    @staticmethod
    def forward(ctx: Any, embeddings: Tensor, same: Tensor, margin: float) -> Tensor:
        parts = embeddings.transpose(0, 1).to(torch.promote_types(embeddings.dtype, torch.float32))
        at_once = DISTANCES_AT_ONCE["cpu" if same.is_cpu else "other"] // same.numel()
        # The most clips of a subject. An accelerator would have to be waited for to learn it.
        most = int(same.sum(1).max()) if same.is_cpu else len(same)
        with torch.autocast(embeddings.device.type, enabled=False):
            results = [
                _triplet_terms(some, same, most, margin) for some in parts.split(max(1, at_once))
            ]
        losses, gradients = (torch.cat(column) for column in zip(*results, strict=True))
        ctx.save_for_backward(gradients.transpose(0, 1))
        return losses.mean()

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, loss_grad: Tensor) -> tuple[Tensor, None, None]:
        (gradients,) = ctx.saved_tensors
        return gradients * (loss_grad / gradients.shape[1]), None, None


def _triplet_terms(points: Tensor, same: Tensor, most: int, margin: float) -> tuple[Tensor, Tensor]:
    """The loss ``[parts]`` of points ``[parts, N, D]``, and its gradient."""
    # Centring spares the squares below from cancelling.
    points = points - points.mean(1, keepdim=True)
    squares = points.square().sum(2, keepdim=True)
    distances = (squares + squares.mT).baddbmm_(points, points.mT, alpha=-2).clamp_(min=0).sqrt_()
    distances.diagonal(dim1=1, dim2=2).zero_()
    reach, positives = (distances + margin).masked_fill_(~same, -torch.inf).topk(most)
    # With an anchor's reaches in falling order, those beyond a negative are the first so many.
    beyond = torch.searchsorted(-reach, -distances).masked_fill_(same, 0)
    tally = (
        torch.zeros_like(reach[..., :1])
        .repeat(1, 1, most + 1)
        .scatter_add_(2, beyond, torch.ones_like(distances))
    )
    within = tally.flip(2).cumsum(2).flip(2)[..., 1:]
    triples = within.sum((1, 2), keepdim=True)
    factors = (
        beyond.to(points.dtype).neg_().scatter_add_(2, positives, within).div_(triples.clamp(min=1))
    )
    losses = (factors * distances).sum((1, 2)) + margin * (triples.flatten() > 0)
    # A zero distance has no direction, and gets no gradient.
    grad_squares = factors.div_(distances).masked_fill_(distances < 1e-6, 0)
    grad_squares = grad_squares + grad_squares.mT
    return losses, (grad_squares.sum(2, keepdim=True) * points).baddbmm_(
        grad_squares, points, alpha=-1
    )


@torch.no_grad()
def nearest_neighbour_accuracy(embeddings: Tensor, labels: Tensor) -> Tensor:
    """The share of clips whose nearest other clip, over all parts at once, is of their subject."""
    flat = embeddings.flatten(1).float()
    with torch.autocast(flat.device.type, enabled=False):
        distances = flat.square().sum(1) - 2 * flat @ flat.T
    return (labels[distances.fill_diagonal_(torch.inf).argmin(1)] == labels).float().mean()


class PartClassifier(nn.Module):
    """BNNeck: batch norm, then a cosine classifier and cross-entropy for each part.

    Args:
        parts: The number of parts.
        size: D, the length of a part's embedding.
        num_classes: The number of subjects.
        scale: Multiplies the cosines.
        label_smoothing: The share of each target that is spread over all subjects.
        neck: If false, there is no norm, and the logits are plain products, as in GaitGL.
    """

    def __init__(
        self,
        parts: int,
        size: int,
        num_classes: int,
        scale: float = 16.0,
        label_smoothing: float = 0.1,
        neck: bool = True,
    ) -> None:
        super().__init__()
        self.norm = nn.BatchNorm1d(parts * size) if neck else None
        self.centres = nn.Parameter(nn.init.xavier_uniform_(torch.empty(parts, size, num_classes)))
        self.scale, self.label_smoothing = scale, label_smoothing

    def forward(self, embeddings: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        """The loss and accuracy, over samples and parts, of ``[B, parts, D]`` and ``[B]``."""
        if embeddings.shape[1:] != self.centres.shape[:2]:
            raise InputError(
                f"The net gives embeddings of shape {tuple(embeddings.shape[1:])}, but "
                f"embedding_shape is {tuple(self.centres.shape[:2])}. Set it to match."
            )
        centres: Tensor = self.centres
        if self.norm is not None:
            normed = self.norm(embeddings.flatten(1)).view(embeddings.shape)
            embeddings, centres = (
                self.scale * F.normalize(normed, dim=2),
                F.normalize(centres, dim=1),
            )
        logits = torch.einsum("bpd,pdc->bpc", embeddings, centres).flatten(0, 1).float()
        targets = labels.repeat_interleave(embeddings.shape[1])
        loss = F.cross_entropy(logits, targets, label_smoothing=self.label_smoothing)
        return loss, (logits.argmax(1) == targets).float().mean()
