"""SimpleBaseline (Xiao et al., 2018), with its authors' names for the weights."""

from collections.abc import Sequence
from typing import Literal

import torchvision
from torch import Tensor

from lit_tasks.pose.nets.base import HeatmapNet, deconvolutions, load_imagenet

Depth = Literal[18, 34, 50, 101, 152]


class ResNetTrunk(HeatmapNet):
    """The first stages of a torchvision ResNet, as this module's own layers."""

    def build_trunk(self, depth: Depth, stages: int, pretrained: bool | str) -> int:
        """Call it before adding other layers. It returns the channels of the last stage."""
        resnet = torchvision.models.get_model(f"resnet{depth}")
        self._trunk = ["conv1", "bn1", "relu", "maxpool", *(f"layer{n + 1}" for n in range(stages))]
        for name in self._trunk:
            self.add_module(name, resnet.get_submodule(name))
        load_imagenet(self, pretrained, f"resnet{depth}.tv_in1k")
        return resnet.fc.in_features // 2 ** (4 - stages)

    def trunk(self, features: Tensor) -> Tensor:
        for name in self._trunk:
            features = getattr(self, name)(features)
        return features


class SimpleBaseline(ResNetTrunk):
    """Crops ``[B, 3, H, W]`` to heatmaps ``[B, K, H / 4, W / 4]``: a ResNet and deconvolutions.

    Args:
        depth: The ResNet's layers.
        pretrained: true for torchvision's ImageNet weights; or a timm model's name, or a file.
        deconv_widths: The channels of each deconvolution. Each doubles the resolution.
        num_keypoints: K; PoseEstimation sets it from the data.
    """

    def __init__(
        self,
        depth: Depth = 50,
        pretrained: bool | str = False,
        deconv_widths: Sequence[int] = (256, 256, 256),
        num_keypoints: int = 17,
    ) -> None:
        super().__init__()
        widths = [self.build_trunk(depth, 4, pretrained), *deconv_widths]
        self.deconv_layers = deconvolutions(widths)
        self.reset_classifier(num_keypoints, widths[-1])

    def forward(self, crops: Tensor) -> Tensor:
        return self.heatmaps(self.deconv_layers(self.trunk(crops)))
