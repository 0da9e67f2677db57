"""The speed of a run."""

import time
from collections import deque
from typing import Any

import torch
from lightning import Callback, LightningModule, Trainer

WINDOW_BATCHES = 50


class Throughput(Callback):
    """Logs ``train/samples_per_second``. Lightning's own monitor waits for the device."""

    def __init__(self) -> None:
        self._times: deque[float] = deque(maxlen=WINDOW_BATCHES)

    def on_validation_start(self, *_: Any) -> None:
        self._times.clear()

    def on_train_batch_start(
        self, trainer: Trainer, module: LightningModule, batch: Any, batch_idx: int
    ) -> None:
        self._times.append(time.perf_counter())
        due = (trainer.global_step + 1) % max(1, trainer.log_every_n_steps) == 0  # type: ignore[attr-defined]
        if due and (samples := (len(self._times) - 1) * len(batch[0]) * trainer.world_size):
            # As a tensor on the host, which is read without waiting for the device.
            speed = torch.tensor(samples / (self._times[-1] - self._times[0]))
            module.log("train/samples_per_second", speed, batch_size=1)
