"""SimpleBaseline's head (Xiao et al., 2018) on a timm CNN."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn

from lit_tasks.core.blueprints import Rebuildable
from lit_tasks.core.timm_models import TimmFeatures


class DeconvNet(Rebuildable, nn.Module):
    """Crops ``[B, 3, H, W]`` to heatmaps: a backbone, deconvolutions and a 1x1 convolution.

    With the defaults, heatmaps have a quarter of the crop's height and width.

    Args:
        backbone: The name of a timm model that gives feature maps.
        pretrained: Whether to start from timm's published weights.
        stage: Which of the backbone's feature maps to use; -1 is the last and coarsest.
        deconv_widths: The channels of each deconvolution. Each doubles the resolution.
        dropout: The share of channels dropped before the last layer.
        num_keypoints: The number of heatmaps; PoseEstimation sets it from the data.
        checkpoint_activations: Recompute the backbone's activations in backward, to save memory.
        options: Further arguments of timm.create_model, such as img_size.
    """

    def __init__(
        self,
        backbone: str = "resnet50",
        pretrained: bool = False,
        stage: int = -1,
        deconv_widths: Sequence[int] = (256, 256, 256),
        dropout: float = 0.0,
        num_keypoints: int = 17,
        checkpoint_activations: bool = False,
        options: dict[str, Any] | None = None,
    ) -> None:
        super().__init__()
        self.backbone = TimmFeatures(backbone, pretrained, stage, checkpoint_activations, options)
        self.pretrained_cfg = self.backbone.model.pretrained_cfg
        widths = [self.backbone.channels, *deconv_widths]
        self.deconv_layers = nn.Sequential()
        for inputs, outputs in pairwise(widths):
            deconv = nn.ConvTranspose2d(inputs, outputs, 4, stride=2, padding=1, bias=False)
            nn.init.normal_(deconv.weight, std=0.001)
            self.deconv_layers.extend([deconv, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True)])
        self.dropout = nn.Dropout2d(dropout)
        self.final_layer = nn.Conv2d(widths[-1], num_keypoints, 1)
        self.reset_classifier(num_keypoints)

    @property
    def num_classes(self) -> int:
        return self.final_layer.out_channels

    def get_classifier(self) -> nn.Module:
        return self.final_layer

    def reset_classifier(self, num_classes: int) -> None:
        """A new last layer, which starts near the empty heatmap. The name is timm's."""
        self.final_layer = nn.Conv2d(self.final_layer.in_channels, num_classes, 1)
        for parameter in self.final_layer.parameters():
            nn.init.normal_(parameter, std=0.001)

    def forward(self, crops: Tensor) -> Tensor:
        features = self.dropout(self.deconv_layers(self.backbone(crops)))
        if self.training:
            return self.final_layer(features)
        # Half precision flattens a peak into ties, which spoils sub-pixel decoding.
        with torch.autocast(crops.device.type, enabled=False):
            return self.final_layer(features.to(self.final_layer.weight.dtype))
