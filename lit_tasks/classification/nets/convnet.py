"""A plain CNN for small images."""

from collections.abc import Sequence

from torch import Tensor, nn

from lit_tasks.core.blueprints import Rebuildable
from lit_tasks.core.errors import InputError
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
        self.in_channels = inputs = in_channels
        self.features = nn.Sequential()
        for width, depth in zip(widths, depths, strict=True):
            for place in range(depth):
                self.features.append(conv3x3(inputs, width))
                if place == 0:
                    # Pooling first leaves the norm and all later layers a quarter of the work.
                    self.features.append(nn.MaxPool2d(2, ceil_mode=True))
                self.features.extend([nn.BatchNorm2d(width), nn.ReLU(inplace=True)])
                inputs = width
        self.classifier = nn.Linear(widths[-1], num_classes)

    def forward(self, images: Tensor) -> Tensor:
        """Images ``[B, C, H, W]`` to logits ``[B, num_classes]``."""
        if images.shape[1] != self.in_channels:
            raise InputError(
                f"The images have {images.shape[1]} channels, but the net takes "
                f"{self.in_channels}. Give data.channels and model.net.in_channels one value."
            )
        return self.classifier(self.features(images).mean((2, 3)))
