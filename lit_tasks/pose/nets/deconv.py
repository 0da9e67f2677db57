"""SimpleBaseline's head (Xiao et al., 2018) on a timm CNN or transformer."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor, nn

from lit_tasks.core.nn.timm_models import TimmFeatures
from lit_tasks.pose.nets.base import HeatmapNet, deconvolutions, load_imagenet


class DeconvNet(HeatmapNet):
    """Crops ``[B, 3, H, W]`` to heatmaps: a backbone, deconvolutions and a 1x1 convolution.

    With the defaults, heatmaps have a quarter of the crop's height and width.

    Args:
        backbone: The name of a timm model that gives feature maps.
        pretrained: true for timm's published weights, or a file of the backbone's.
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
        pretrained: bool | str = False,
        stage: int = -1,
        deconv_widths: Sequence[int] = (256, 256, 256),
        dropout: float = 0.0,
        num_keypoints: int = 17,
        checkpoint_activations: bool = False,
        options: dict[str, Any] | None = None,
    ) -> None:
        super().__init__()
        self.backbone = TimmFeatures(
            backbone, pretrained is True, stage, checkpoint_activations, options
        )
        if isinstance(pretrained, str):
            load_imagenet(
                getattr(self.backbone.model, "model", self.backbone.model), pretrained, backbone
            )
        self.pretrained_cfg = self.backbone.model.pretrained_cfg
        widths = [self.backbone.channels, *deconv_widths]
        self.deconv_layers = deconvolutions(widths)
        self.dropout = nn.Dropout2d(dropout)
        self.reset_classifier(num_keypoints, widths[-1])

    def forward(self, crops: Tensor) -> Tensor:
        return self.heatmaps(self.dropout(self.deconv_layers(self.backbone(crops))))
