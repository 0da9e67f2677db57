"""A CNN for small photos that learns in a few epochs, after airbench (Jordan, 2024)."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from lit_tasks.core.checkpoint.rebuild import Rebuildable
from lit_tasks.core.nn.layers import conv3x3

# Sums and differences: of two neighbours, and of red, green and blue.
HAAR = [[1.0, 1.0], [1.0, -1.0]]
OPPONENT_COLOURS = [[1.0, 1.0, 1.0], [1.0, 0.0, -1.0], [1.0, -2.0, 1.0]]
# The variance below which a filter's output is noise, and is not raised to 1.
NOISE_VARIANCE = 5e-4
# The last layer then learns well at the high rate that the biases need.
LOGIT_SCALE = 1 / 40


class WhitenedNet(Rebuildable, nn.Module):
    """RGB images ``[B, 3, H, W]`` to logits: whitened 2x2 patches, then stages of two convolutions.

    The patches' principal components are much the same in all photos, so they are fixed here, and
    only their variances come from the data. Each convolution starts near the identity.

    Args:
        widths: The channels of each stage. Each stage halves the image.
        num_classes: The number of logits; ImageClassification sets it from the data.
    """

    components: Tensor

    def __init__(self, widths: Sequence[int] = (64, 256, 256), num_classes: int = 10) -> None:
        super().__init__()
        haar, colours = (F.normalize(torch.tensor(rows)) for rows in (HAAR, OPPONENT_COLOURS))
        components = torch.einsum("ac,by,dx->abdcyx", colours, haar, haar).flatten(0, 2)
        self.register_buffer("components", components, persistent=False)
        self.whiten = nn.BatchNorm2d(len(components), NOISE_VARIANCE, affine=False)
        self.features, inputs = nn.Sequential(), 2 * len(components)
        for width in widths:
            self.features.extend([_near_identity(inputs, width), nn.MaxPool2d(2), *_norm(width)])
            self.features.extend([_near_identity(width, width), *_norm(width)])
            inputs = width
        self.classifier = nn.Linear(inputs, num_classes)

    def forward(self, images: Tensor) -> Tensor:
        patches = F.conv2d(images.contiguous(memory_format=torch.channels_last), self.components)
        white = self.whiten(patches)
        maps = self.features(F.gelu(torch.cat([white, -white], 1)))
        return self.classifier(maps.amax((2, 3))) * LOGIT_SCALE


def _near_identity(inputs: int, outputs: int) -> nn.Conv2d:
    conv = conv3x3(inputs, outputs)
    nn.init.dirac_(conv.weight[:inputs])
    return conv


def _norm(width: int) -> list[nn.Module]:
    # A short run ends before slower statistics would catch up.
    norm = nn.BatchNorm2d(width, momentum=0.4)
    norm.weight.requires_grad_(False)
    return [norm, nn.GELU()]
