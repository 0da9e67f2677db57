"""TransPose (Yang et al., 2021), with its authors' names for the weights."""

import math
from collections.abc import Callable, Iterable
from typing import Literal

import torch
from torch import Tensor, nn

from lit_tasks.core.io.images import Size, height_and_width
from lit_tasks.core.nn.layers import check_size
from lit_tasks.pose.nets.base import HeatmapNet, deconvolutions
from lit_tasks.pose.nets.encoder import EncoderLayer, sine_positions
from lit_tasks.pose.nets.hrnet import HRNetTrunk
from lit_tasks.pose.nets.resnet import ResNetTrunk

Positions = Literal["sine", "learned", "none"]


class TransPose(HeatmapNet):
    """A convolutional trunk, then a transformer over the cells of its feature map."""

    trunk: Callable[..., Tensor]
    pos_embedding: nn.Parameter | None

    def build_encoder(
        self,
        reduce: nn.Conv2d,
        layers: Iterable[EncoderLayer],
        positions: Positions,
        image_size: Size,
        stride: int,
    ) -> None:
        self.image_size, self.reduce = height_and_width(image_size), reduce
        self.global_encoder = nn.ModuleDict({"layers": nn.ModuleList(layers)})
        rows, columns = (math.ceil(side / stride) for side in self.image_size)
        table = sine_positions(rows, columns, reduce.out_channels)[:, None]
        self.pos_embedding = {
            "sine": nn.Parameter(table, requires_grad=False),
            "learned": nn.Parameter(torch.randn_like(table)),
            "none": None,
        }[positions]

    def encode(self, crops: Tensor, maps: list[Tensor] | None = None) -> Tensor:
        positions = None
        if self.pos_embedding is not None:
            check_size(crops, self.image_size)
            positions = self.pos_embedding.transpose(0, 1)
        features = self.reduce(self.trunk(crops))
        tokens = features.flatten(2).mT
        for layer in self.global_encoder["layers"].children():
            tokens = layer(tokens, positions, maps)
        return tokens.mT.unflatten(2, features.shape[2:])

    def attention_maps(self, crops: Tensor) -> Tensor:
        """``[B, layers, T, T]``: what each cell attends to, as the mean over the heads.

        Crops are normalised, as for ``forward``. The T cells are in reading order.
        """
        maps: list[Tensor] = []
        self.encode(crops, maps)
        return torch.stack(maps, 1)


class TransPoseR(ResNetTrunk, TransPose):
    """Crops ``[B, 3, H, W]`` to heatmaps ``[B, K, H / 4, W / 4]``, from half of a ResNet-50.

    Args:
        layers: The encoder's layers: 3 for A3, 4 for A4.
        width: The length of a token, a multiple of 4.
        heads: The attention heads.
        hidden: The width of the feed-forward layers.
        positions: The code that tells the encoder where each cell is.
        dropout: The share of the encoder's activations that training drops.
        attention_dropout: Likewise for the attention weights. 0 is much faster on a CPU.
        image_size: Height and width of the crops, in pixels.
        pretrained: true for torchvision's ImageNet weights; or a timm model's name, or a file.
        num_keypoints: K; PoseEstimation sets it from the data.
    """

    def __init__(
        self,
        layers: int = 3,
        width: int = 256,
        heads: int = 8,
        hidden: int = 1024,
        positions: Positions = "sine",
        dropout: float = 0.1,
        attention_dropout: float = 0.1,
        image_size: Size = (256, 192),
        pretrained: bool | str = False,
        num_keypoints: int = 17,
    ) -> None:
        super().__init__()
        reduce = nn.Conv2d(self.build_trunk(50, 2, pretrained), width, 1, bias=False)
        encoder = (
            EncoderLayer(width, heads, hidden, dropout, attention_dropout) for _ in range(layers)
        )
        self.build_encoder(reduce, encoder, positions, image_size, stride=8)
        self.deconv_layers = deconvolutions([width, width])
        self.reset_classifier(num_keypoints, width)

    def forward(self, crops: Tensor) -> Tensor:
        return self.heatmaps(self.deconv_layers(self.encode(crops)))


class TransPoseH(HRNetTrunk, TransPose):
    """Crops ``[B, 3, H, W]`` to heatmaps ``[B, K, H / 4, W / 4]``, from HRNet's first three stages.

    The defaults are H-A4's. H-A6 has 6 layers; H-S has trunk_width 32, width 64 and hidden 128.

    Args:
        layers: The encoder's layers.
        width: The length of a token, a multiple of 4.
        heads: The attention heads.
        hidden: The width of the feed-forward layers.
        trunk_width: The channels of HRNet's finest branch.
        positions: The code that tells the encoder where each cell is.
        dropout: The share of the encoder's activations that training drops.
        attention_dropout: Likewise for the attention weights. 0 is much faster on a CPU.
        image_size: Height and width of the crops, in pixels.
        pretrained: true for HRNet's ImageNet weights; or a timm model's name, or a file.
        num_keypoints: K; PoseEstimation sets it from the data.
    """

    def __init__(
        self,
        layers: int = 4,
        width: int = 96,
        heads: int = 1,
        hidden: int = 192,
        trunk_width: int = 48,
        positions: Positions = "sine",
        dropout: float = 0.1,
        attention_dropout: float = 0.1,
        image_size: Size = (256, 192),
        pretrained: bool | str = False,
        num_keypoints: int = 17,
    ) -> None:
        super().__init__()
        self.build_trunk(trunk_width, 3, pretrained)
        reduce = nn.Conv2d(trunk_width, width, 1, bias=False)
        encoder = (
            EncoderLayer(width, heads, hidden, dropout, attention_dropout) for _ in range(layers)
        )
        self.build_encoder(reduce, encoder, positions, image_size, stride=4)
        self.reset_classifier(num_keypoints, width)

    def forward(self, crops: Tensor) -> Tensor:
        return self.heatmaps(self.encode(crops))
