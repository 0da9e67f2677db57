"""A plain CNN for small images."""

from collections.abc import Sequence

from torch import Tensor, nn

from lit_tasks.core.blueprints import Rebuildable
from lit_tasks.core.layers import conv3x3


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
        layers: list[nn.Module] = []
        for width, depth in zip(widths, depths, strict=True):
            for place in range(depth):
                layers.append(conv3x3(in_channels, width))
                if place == 0:
                    # Pooling first leaves the norm and all later layers a quarter of the work.
                    layers.append(nn.MaxPool2d(2, ceil_mode=True))
                layers += [nn.BatchNorm2d(width), nn.ReLU(inplace=True)]
                in_channels = width
        self.features = nn.Sequential(*layers)
        self.classifier = nn.Linear(in_channels, num_classes)

    def forward(self, images: Tensor) -> Tensor:
        """Images ``[B, C, H, W]`` to logits ``[B, num_classes]``."""
        return self.classifier(self.features(images).mean((2, 3)))
