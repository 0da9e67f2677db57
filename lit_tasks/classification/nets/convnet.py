"""A plain CNN for small images."""

import math
from collections.abc import Sequence

from torch import Tensor, nn

from lit_tasks.core.checkpoint.rebuild import Rebuildable
from lit_tasks.core.errors import InputError
from lit_tasks.core.io.images import Size, height_and_width
from lit_tasks.core.nn.layers import check_size, conv3x3


class ConvNet(Rebuildable, nn.Module):
    """Stages of 3x3 conv-BN-ReLU, each halving the image; then a mean and a linear layer.

    Args:
        in_channels: 1 for grey images, 3 for RGB.
        widths: The channels of each stage.
        depths: The convolutions in each stage.
        num_classes: The number of logits; ImageClassification sets it from the data.
        hidden: If set, a layer of so many units over the whole last map takes the mean's place.
        image_size: Then, the height and width of the images.
    """

    def __init__(
        self,
        in_channels: int = 3,
        widths: Sequence[int] = (32, 64, 128),
        depths: Sequence[int] = (1, 2, 2),
        num_classes: int = 10,
        hidden: int | None = None,
        image_size: Size = 32,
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
        self.image_size, self.hidden = height_and_width(image_size), None
        if hidden:
            cells = math.prod(math.ceil(side / 2 ** len(widths)) for side in self.image_size)
            layer = nn.Linear(inputs * cells, hidden, bias=False)
            self.hidden = nn.Sequential(layer, nn.BatchNorm1d(hidden), nn.ReLU(inplace=True))
        self.classifier = nn.Linear(hidden or inputs, num_classes)

    def forward(self, images: Tensor) -> Tensor:
        """Images ``[B, C, H, W]`` to logits ``[B, num_classes]``."""
        if images.shape[1] != self.in_channels:
            raise InputError(
                f"The images have {images.shape[1]} channels, but the net takes "
                f"{self.in_channels}. Give data.channels and model.net.in_channels one value."
            )
        if self.hidden is None:
            return self.classifier(self.features(images).mean((2, 3)))
        check_size(images, self.image_size)
        # In channels-last this copies nothing.
        return self.classifier(self.hidden(self.features(images).movedim(1, -1).flatten(1)))
