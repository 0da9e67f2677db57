"""Any torchvision classifier."""

from typing import Any

from torch import Tensor, nn
from torchvision import models

from lit_tasks.core.checkpoint.rebuild import Rebuildable
from lit_tasks.core.errors import InputError


class TorchvisionNet(Rebuildable, nn.Module):
    """A torchvision model by name, with its weights' pixel statistics and input size.

    Auxiliary classifiers are not trained.

    Args:
        name: Such as resnet50 or mobilenet_v3_small.
        pretrained: Whether to start from torchvision's default weights.
        options: Further arguments of torchvision.models.get_model, such as dropout.
    """

    def __init__(
        self, name: str, pretrained: bool = False, options: dict[str, Any] | None = None
    ) -> None:
        super().__init__()
        if name not in models.list_models(models):
            raise InputError(f"torchvision has no classifier {name!r}. See its list_models().")
        weights = "DEFAULT" if pretrained else None
        try:
            self.model = models.get_model(name, weights=weights, **(options or {}))
        except (TypeError, OSError) as error:
            raise InputError(f"torchvision cannot build {name!r}: {error}") from error
        preset = models.get_model_weights(name).DEFAULT.transforms()
        size = (options or {}).get("image_size", preset.crop_size[0])
        self.pretrained_cfg = {
            "mean": preset.mean,
            "std": preset.std,
            "input_size": (3, size, size),
        }
        if isinstance(self.model, models.GoogLeNet | models.Inception3):
            # Their builders set these by whether weights are loaded; a checkpoint needs one net.
            self.model.transform_input, self.model.aux_logits = True, False
            self.model.aux1 = self.model.aux2 = self.model.AuxLogits = None

    def forward(self, images: Tensor) -> Tensor:
        return self.model(images)
