"""What a margin softmax does to the cosine between a face and its own identity's centre."""

import math

import torch
from torch import Tensor, nn

from lit_tasks.core.checkpoint.rebuild import Rebuildable

# The slope of acos is infinite at +-1.
MAX_COSINE = 1 - 1e-6


def _angles(cosines: Tensor) -> Tensor:
    return cosines.clamp(-MAX_COSINE, MAX_COSINE).acos()


class Margin(Rebuildable, nn.Module):
    """The target logit ``scale * (cos(m1 * angle + m2) - m3)``.

    The defaults are ArcFace's (Deng et al., 2019). CosFace (Wang et al., 2018) is m2=0, m3=0.4.

    Args:
        scale: Multiplies every cosine.
        m1: Multiplies the angle.
        m2: Added to the angle, in radians.
        m3: Taken from the cosine.
        straight_through: Give the target the gradient of a plain cosine, as arcface_torch does.
    """

    normalized = True
    """Whether logits are cosines, and not plain products."""

    def __init__(
        self,
        scale: float = 64.0,
        m1: float = 1.0,
        m2: float = 0.5,
        m3: float = 0.0,
        straight_through: bool = False,
    ) -> None:
        super().__init__()
        self.scale, self.m1, self.m2, self.m3 = scale, m1, m2, m3
        self.straight_through = straight_through

    def forward(self, cosines: Tensor, norms: Tensor) -> Tensor:
        """Target cosines ``[B]`` with the margins, before ``scale``; norms are the embeddings'."""
        if self.m1 == 1 and self.m2 == 0:
            return cosines - self.m3
        angles = self.m1 * _angles(cosines) + self.m2
        # Past pi the cosine would rise again and reward a worse match, so it is mirrored.
        targets = torch.where(angles > math.pi, -2 - angles.cos(), angles.cos()) - self.m3
        return cosines + (targets - cosines).detach() if self.straight_through else targets


class PlainSoftmax(Margin):
    """No margin and no normalisation: the head is a linear layer without a bias."""

    normalized = False

    def __init__(self) -> None:
        super().__init__(scale=1.0, m2=0.0)


class AdaFace(Margin):
    """A margin that follows the embedding's norm, a proxy for image quality (Kim et al., 2022).

    Args:
        scale: Multiplies every cosine.
        margin: The size of both the angular and the additive margin.
        concentration: Scales the standardised norm before it is clipped to +-1.
        momentum: The weight of each batch in the running mean and deviation of the norms.
    """

    MIN_ANGLE = 1e-3
    norm_statistics: Tensor

    def __init__(
        self,
        scale: float = 64.0,
        margin: float = 0.4,
        concentration: float = 0.333,
        momentum: float = 0.01,
    ) -> None:
        super().__init__(scale)
        self.margin, self.concentration, self.momentum = margin, concentration, momentum
        self.register_buffer("norm_statistics", torch.tensor([20.0, 100.0]))

    def forward(self, cosines: Tensor, norms: Tensor) -> Tensor:
        norms, running = norms.detach().clamp(1e-3, 100), self.norm_statistics
        if self.training and len(norms) > 1:
            seen = torch.stack([norms.mean(), norms.std()]).to(running.dtype)
            # A batch that overflows in fp16 is skipped, and must leave no trace.
            running.lerp_(torch.where(seen.isfinite(), seen, running), self.momentum)
        mean, deviation = running
        quality = (self.concentration * (norms - mean) / (deviation + 1e-3)).clamp(-1, 1)
        angles = _angles(cosines) - self.margin * quality
        angles = angles.clamp(self.MIN_ANGLE, math.pi - self.MIN_ANGLE)
        return angles.cos() - self.margin * (1 + quality)
