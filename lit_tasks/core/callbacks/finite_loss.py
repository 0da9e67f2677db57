"""Stopping a run that has diverged, before it can replace a good checkpoint."""

from typing import Any

import torch
from lightning import Callback, LightningModule, Trainer
from torch import Tensor

from lit_tasks.core.errors import RunError

CHECK_EVERY_BATCHES = 25


class FiniteLoss(Callback):
    """Stop on a non-finite loss or weight.

    Losses wait on the device, and are read every 25 batches and before each validation and save.
    Under fp16 the scaler skips a step that overflows, so there a non-finite loss stops the run
    only if it has reached the weights or lasts for 25 batches.
    """

    def __init__(self) -> None:
        self._losses: list[Tensor] = []
        self._steps: list[int] = []
        self._bad_in_a_row: list[int] = []

    def on_before_backward(self, trainer: Trainer, module: LightningModule, loss: Tensor) -> None:
        self._losses.append(loss.detach())
        self._steps.append(trainer.global_step + 1)

    def on_train_batch_end(self, trainer: Trainer, module: LightningModule, *_: Any) -> None:
        if len(self._losses) >= CHECK_EVERY_BATCHES:
            self._check(trainer, module, weights_too=False)

    def on_validation_start(self, trainer: Trainer, module: LightningModule) -> None:
        if self._losses:
            self._check(trainer, module, weights_too=True)

    def on_save_checkpoint(self, trainer: Trainer, module: LightningModule, *_: Any) -> None:
        self._check(trainer, module, weights_too=True)

    def _check(self, trainer: Trainer, module: LightningModule, weights_too: bool) -> None:
        finite = torch.stack(self._losses).isfinite().tolist() if self._losses else []
        bad_steps = [step for step, good in zip(self._steps, finite, strict=True) if not good]
        for step, good in zip(self._steps, finite, strict=True):
            self._bad_in_a_row = [] if good else [*self._bad_in_a_row, step]
        self._losses, self._steps = [], []
        scaled = getattr(trainer.precision_plugin, "scaler", None) is not None
        diverged = len(self._bad_in_a_row) >= CHECK_EVERY_BATCHES if scaled else bool(bad_steps)
        if not diverged and (weights_too or bad_steps):
            diverged = not _weights_are_finite(module)
        if trainer.strategy.reduce_boolean_decision(diverged, all=False):
            what = (
                f"The loss became non-finite at step {min(bad_steps + self._bad_in_a_row)}"
                if bad_steps
                else f"The weights or another rank's loss became non-finite by step "
                f"{trainer.global_step}"
            )
            raise RunError(
                f"{what}. No checkpoint was written after that. Likely causes: too high an lr, "
                "too short a warm-up, no trainer.gradient_clip_val, fp16's narrow range (try "
                "bf16-mixed or 32-true), or non-finite labels."
            )


def _weights_are_finite(module: LightningModule) -> bool:
    # Other buffers may be infinite by design, as attention masks are.
    statistics = [tensor for name, tensor in module.named_buffers() if ".running_" in name]
    tensors = [tensor.detach() for tensor in (*module.parameters(), *statistics) if tensor.numel()]
    # isfinite on the tensors themselves would copy a face head of many gigabytes.
    extremes = [value.float() for tensor in tensors for value in tensor.aminmax()]
    return bool(torch.stack(extremes).isfinite().all())
