"""IResNet (Duta et al., 2020) as ArcFace uses it, with arcface_torch's names for its weights."""

import math
from typing import Literal

import torch
from torch import Tensor, nn

from lit_tasks.core.checkpoint.rebuild import Rebuildable
from lit_tasks.core.io.images import Size, height_and_width
from lit_tasks.core.nn.layers import Stage, check_size, conv3x3, shortcut

BLOCKS = {
    10: (1, 1, 1, 1),
    18: (2, 2, 2, 2),
    34: (3, 4, 6, 3),
    50: (3, 4, 14, 3),
    100: (3, 13, 30, 3),
    200: (6, 26, 60, 6),
}
LEAKY_SLOPE = 0.2
Activation = Literal["prelu", "leaky_relu"]


def _activation(kind: Activation, channels: int) -> nn.Module:
    return nn.PReLU(channels) if kind == "prelu" else nn.LeakyReLU(LEAKY_SLOPE, inplace=True)


class Block(nn.Module):
    """BN, conv, BN, PReLU, strided conv, BN, plus the shortcut."""

    def __init__(self, inputs: int, outputs: int, stride: int, activation: Activation) -> None:
        super().__init__()
        self.bn1 = nn.BatchNorm2d(inputs)
        self.conv1 = conv3x3(inputs, outputs)
        self.bn2 = nn.BatchNorm2d(outputs)
        self.prelu = _activation(activation, outputs)
        self.conv2 = conv3x3(outputs, outputs, stride)
        self.bn3 = nn.BatchNorm2d(outputs)
        self.downsample = shortcut(inputs, outputs, stride)

    def forward(self, features: Tensor) -> Tensor:
        residual = self.prelu(self.bn2(self.conv1(self.bn1(features))))
        return self.bn3(self.conv2(residual)) + self.downsample(features)


class IResNet(Rebuildable, nn.Module):
    """Faces ``[B, 3, H, W]`` to embeddings ``[B, embedding_size]``.

    Args:
        depth: The number of layers.
        width: The channels of the first stage; each later stage doubles them.
        image_size: Height and width of the faces, in pixels.
        embedding_size: The length of an embedding.
        dropout: The share of features dropped before the linear layer.
        checkpoint_activations: Recompute activations in backward, to save memory.
        activation: PReLU, or InsightFace-tensorflow's leaky ReLU of slope 0.2.
    """

    def __init__(
        self,
        depth: Literal[10, 18, 34, 50, 100, 200] = 50,
        width: int = 64,
        image_size: Size = 112,
        embedding_size: int = 512,
        dropout: float = 0.0,
        checkpoint_activations: bool = False,
        activation: Activation = "prelu",
    ) -> None:
        super().__init__()
        self.image_size = height_and_width(image_size)
        self.embedding_size = embedding_size

        def stage(number: int) -> Stage:
            outputs = width * 2**number
            first = Block(max(width, outputs // 2), outputs, 2, activation)
            rest = (
                Block(outputs, outputs, 1, activation) for _ in range(BLOCKS[depth][number] - 1)
            )
            return Stage(first, *rest, checkpoint_activations=checkpoint_activations)

        self.conv1 = conv3x3(3, width)
        self.bn1 = nn.BatchNorm2d(width)
        self.prelu = _activation(activation, width)
        self.layer1, self.layer2, self.layer3, self.layer4 = map(stage, range(4))
        self.bn2 = nn.BatchNorm2d(8 * width)
        self.dropout = nn.Dropout(dropout)
        cells = math.prod(math.ceil(side / 16) for side in self.image_size)
        self.fc = nn.Linear(8 * width * cells, embedding_size)
        self.features = nn.BatchNorm1d(embedding_size)
        self.features.weight.requires_grad_(False)
        for layer in self.modules():
            if isinstance(layer, nn.Conv2d):
                nn.init.normal_(layer.weight, std=0.1)

    def forward(self, faces: Tensor) -> Tensor:
        check_size(faces, self.image_size)
        maps = self.prelu(self.bn1(self.conv1(faces)))
        maps = self.bn2(self.layer4(self.layer3(self.layer2(self.layer1(maps)))))
        # A sum over tens of thousands of features can overflow fp16.
        with torch.autocast(faces.device.type, enabled=False):
            return self.features(self.fc(self.dropout(maps.flatten(1).to(self.fc.weight.dtype))))
