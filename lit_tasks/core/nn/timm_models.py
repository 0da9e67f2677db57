"""timm's models, with errors that a user can act on."""

from typing import Any

import timm
import torch
from timm.layers import Attention
from torch import Tensor, nn

from lit_tasks.core.errors import InputError
from lit_tasks.core.nn.layers import guard_statistics

# Plain attention takes memory by the square of the tokens.
MAX_PLAIN_TOKENS = 300


def timm_model(
    name: str, pretrained: bool, checkpoint_activations: bool, options: dict[str, Any]
) -> Any:
    try:
        model: Any = timm.create_model(name, pretrained=pretrained, **options)
    except (RuntimeError, OSError, TypeError) as error:
        raise InputError(
            f"timm cannot build {name!r}: {error}\nCheck the name against timm.list_models(); "
            "pretrained weights also need huggingface.co or a filled Hugging Face cache."
        ) from error
    if checkpoint_activations:
        # A transformer's features come through a wrapper that cannot pass this on.
        getattr(model, "model", model).set_grad_checkpointing(True)
        guard_statistics(model)
    for layer in model.modules():
        if isinstance(layer, Attention) and layer.fused_attn:
            layer.register_forward_pre_hook(_choose_attention)
    return model


def _choose_attention(layer: Any, inputs: tuple[Tensor, ...]) -> None:
    """In bf16 on a CPU, plain products are twice as fast as torch's fused kernel, or more."""
    short = inputs[0].is_cpu and inputs[0].shape[1] <= MAX_PLAIN_TOKENS
    layer.fused_attn = not (short and torch.is_autocast_enabled("cpu"))


def run_timm_model(model: nn.Module, images: Tensor) -> Any:
    try:
        return model(images)
    except AssertionError as error:
        # That is how timm's transformers refuse another size than the one they were built for.
        raise InputError(
            f"{error} Change data.image_size, or give the net options: {{img_size: ...}}."
        ) from error


class TimmFeatures(nn.Module):
    """Images to one feature map ``[B, channels, h, w]`` of a timm model."""

    def __init__(
        self,
        name: str,
        pretrained: bool,
        stage: int,
        checkpoint_activations: bool = False,
        options: dict[str, Any] | None = None,
    ) -> None:
        super().__init__()
        options = {**(options or {}), "features_only": True, "out_indices": (stage,)}
        self.model = timm_model(name, pretrained, checkpoint_activations, options)
        self.channels: int = self.model.feature_info.channels()[0]

    def forward(self, images: Tensor) -> Tensor:
        (features,) = run_timm_model(self.model, images)
        channels_come_last = getattr(self.model, "output_fmt", None) == "NHWC"
        return features.permute(0, 3, 1, 2) if channels_come_last else features
