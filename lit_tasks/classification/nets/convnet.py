"""A plain CNN for small images."""

from collections.abc import Sequence

from torch import Tensor, nn

from lit_tasks.core.blueprints import Rebuildable
from lit_tasks.core.layers import conv_stages


class ConvNet(Rebuildable, nn.Module):
    """Stages of 3x3 conv-BN-ReLU, each halving the image; then a mean and a linear layer.

    Args:
        in_channels: 1 for grey images, 3 for RGB.
        widths: The channels of each stage.
        depths: The convolutions in each stage.
        num_classes: The number of logits; ImageClassification sets it from the data.
    """

    def __init__(
        self,
        in_channels: int = 3,
        widths: Sequence[int] = (32, 64, 128),
        depths: Sequence[int] = (1, 2, 2),
        num_classes: int = 10,
    ) -> None:
        super().__init__()
        self.features = conv_stages(in_channels, widths, depths)
        self.classifier = nn.Linear(widths[-1], num_classes)

    def forward(self, images: Tensor) -> Tensor:
        """Images ``[B, C, H, W]`` to logits ``[B, num_classes]``."""
        return self.classifier(self.features(images).mean((2, 3)))
