"""An exponential moving average of the weights."""

from collections.abc import Iterable
from typing import Any

import torch
from lightning import Callback, LightningModule, Trainer
from torch import Tensor

from lit_tasks.core.errors import InputError


def _float_state(module: LightningModule) -> dict[str, Tensor]:
    """Weights and running statistics by name, a tied one only once."""
    saved = module.state_dict().keys()
    tensors = (*module.named_parameters(), *module.named_buffers())
    return {name: t.detach() for name, t in tensors if name in saved and t.is_floating_point()}


class AverageWeights(Callback):
    """Score and save a moving average of the weights, updated at each optimiser step.

    A checkpoint's ``state_dict`` holds the average, and the callback's state the live weights.

    Args:
        decay: The share of the average that a step keeps, such as 0.999; null turns averaging
            off. Early steps keep less, so that the random start is soon forgotten.
    """

    def __init__(self, decay: float | None = None) -> None:
        if decay is not None and not 0 <= decay < 1:
            raise InputError(f"average.decay is {decay}. Use a value below 1, such as 0.999.")
        self.decay = decay
        self._live: dict[str, Tensor] = {}
        self._average: dict[str, Tensor] = {}
        self._set_aside: list[Tensor] = []
        self._resumed: dict[str, dict[str, Tensor]] = {}
        self._step = 0

    def on_train_start(self, trainer: Trainer, module: LightningModule) -> None:
        if self.decay is None:
            return
        self._live = _float_state(module)
        self._average = {name: _widened(tensor).clone() for name, tensor in self._live.items()}
        for kind, tensors in (("average", self._average), ("live", self._live)):
            for name, tensor in self._resumed.get(kind, {}).items():
                tensors[name].copy_(tensor)
        self._resumed = {}
        self._step = trainer.global_step

    def on_train_batch_end(self, trainer: Trainer, *_: Any) -> None:
        if self.decay is not None and trainer.global_step > self._step:
            self._step = trainer.global_step
            decay = min(self.decay, self._step / (self._step + 9))
            live = [_widened(tensor) for tensor in self._live.values()]
            torch._foreach_lerp_(list(self._average.values()), live, 1 - decay)

    def on_validation_start(self, trainer: Trainer, module: LightningModule) -> None:
        self._set_aside = [tensor.clone() for tensor in self._live.values()]
        self._fill_module(self._average.values())

    def on_validation_end(self, trainer: Trainer, module: LightningModule) -> None:
        self._fill_module(self._set_aside)
        self._set_aside = []

    def on_train_end(self, trainer: Trainer, module: LightningModule) -> None:
        self._fill_module(self._average.values())
        self._live, self._average = {}, {}

    def _fill_module(self, tensors: Iterable[Tensor]) -> None:
        for live, tensor in zip(self._live.values(), tensors, strict=True):
            live.copy_(tensor)

    def on_save_checkpoint(
        self, trainer: Trainer, module: LightningModule, checkpoint: dict[str, Any]
    ) -> None:
        # By address, so that each name of a tied weight gets the average.
        averages = {self._live[name].data_ptr(): mean for name, mean in self._average.items()}
        weights = checkpoint["state_dict"]
        weights.update({name: averages.get(t.data_ptr(), t) for name, t in weights.items()})

    def state_dict(self) -> dict[str, Any]:
        # The average shares its storage with the checkpoint's state_dict, so it takes no room.
        return {"live": self._live, "average": self._average} if self._live else {}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._resumed = state_dict


def _widened(tensor: Tensor) -> Tensor:
    """At least fp32: in half precision, an average's small updates round away."""
    return tensor.to(torch.promote_types(tensor.dtype, torch.float32))
