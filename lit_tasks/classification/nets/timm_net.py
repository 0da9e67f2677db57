"""Any timm model."""

from typing import Any

from torch import Tensor, nn

from lit_tasks.core.checkpoint.rebuild import Rebuildable
from lit_tasks.core.io.images import height_and_width
from lit_tasks.core.nn.timm_models import run_timm_model, timm_model


class TimmNet(Rebuildable, nn.Module):
    """A timm model by name, with its own pixel statistics and input size.

    Args:
        name: Such as resnet50 or vit_small_patch16_224.
        pretrained: Whether to start from timm's published weights.
        checkpoint_activations: Recompute activations in backward, to save memory.
        options: Further arguments of timm.create_model, such as drop_path_rate.
    """

    def __init__(
        self,
        name: str,
        pretrained: bool = False,
        checkpoint_activations: bool = False,
        options: dict[str, Any] | None = None,
    ) -> None:
        super().__init__()
        self.model = timm_model(name, pretrained, checkpoint_activations, options or {})
        self.pretrained_cfg = self.model.pretrained_cfg
        if size := (options or {}).get("img_size"):
            self.pretrained_cfg = self.pretrained_cfg | {"input_size": (3, *height_and_width(size))}

    @property
    def num_classes(self) -> int:
        return self.model.num_classes

    def get_classifier(self) -> nn.Module:
        return self.model.get_classifier()

    def reset_classifier(self, num_classes: int) -> None:
        self.model.reset_classifier(num_classes)

    def forward(self, images: Tensor) -> Tensor:
        return run_timm_model(self.model, images)
