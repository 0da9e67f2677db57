"""Margin softmax: ArcFace (Deng et al., 2019), CosFace (Wang et al., 2018) and their mix."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from lit_tasks.core.blueprints import Rebuildable
from lit_tasks.core.errors import InputError

# The slope of acos is infinite at +-1.
MAX_COSINE = 1 - 1e-6


class Margin(Rebuildable):
    """The target logit ``scale * (cos(m1 * angle + m2) - m3)``. The defaults are ArcFace's.

    Args:
        scale: Multiplies every cosine.
        m1: Multiplies the angle.
        m2: Added to the angle, in radians.
        m3: Taken from the cosine. CosFace is m2=0, m3=0.4.
    """

    def __init__(
        self, scale: float = 64.0, m1: float = 1.0, m2: float = 0.5, m3: float = 0.0
    ) -> None:
        self.scale, self.m1, self.m2, self.m3 = scale, m1, m2, m3

    def apply(self, cosines: Tensor) -> Tensor:
        """Target cosines with the margins, before ``scale``."""
        if self.m1 == 1 and self.m2 == 0:
            return cosines - self.m3
        angles = self.m1 * cosines.clamp(-MAX_COSINE, MAX_COSINE).acos() + self.m2
        # Past pi the cosine would rise again and reward a worse match, so it is mirrored.
        return torch.where(angles > math.pi, -2 - angles.cos(), angles.cos()) - self.m3


class MarginSoftmax(nn.Module):
    """Cross-entropy over cosines to one learned centre per identity.

    Args:
        embedding_size: D.
        num_classes: The number of identities.
        margin: The scale and margins; ArcFace's by default.
    """

    def __init__(self, embedding_size: int, num_classes: int, margin: Margin | None = None) -> None:
        super().__init__()
        self.centres = nn.Parameter(torch.randn(num_classes, embedding_size) * 0.01)
        self.margin = margin or Margin()

    def forward(self, embeddings: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        """The mean loss, and the accuracy without margin, of ``[B, D]`` and ``[B]``."""
        if embeddings.shape[1:] != self.centres.shape[1:]:
            raise InputError(
                f"The net gives embeddings of shape {tuple(embeddings.shape[1:])}, but "
                f"embedding_size is {self.centres.shape[1]}. Set embedding_size to match."
            )
        embeddings, centres = F.normalize(embeddings.float()), F.normalize(self.centres.float())
        cosines = F.linear(embeddings, centres).float()
        # Taken apart from the product, which autocast rounds too coarsely for acos.
        targets = self.margin.apply((embeddings * centres[labels]).sum(1, keepdim=True))
        logits = cosines.scatter(1, labels[:, None], targets) * self.margin.scale
        return F.cross_entropy(logits, labels), (cosines.argmax(1) == labels).float().mean()
