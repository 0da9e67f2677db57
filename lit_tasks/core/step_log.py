"""What every task logs while it trains."""

import time
from collections import deque

import torch
from lightning import Trainer
from torch import Tensor

SPEED_WINDOW_BATCHES = 50


class StepLog:
    """Gives each batch's values to the callbacks, and every ``log_every_n_steps`` to the loggers.

    It stands in for ``self.log``, whose bookkeeping takes over a millisecond a step.
    """

    def __init__(self) -> None:
        self._times: deque[float] = deque(maxlen=SPEED_WINDOW_BATCHES)
        self._logged_step = -1

    def pause(self) -> None:
        """Leave the time until the next batch out of the speed."""
        self._times.clear()

    def record(self, trainer: Trainer, values: dict[str, Tensor], batch_size: int) -> None:
        metrics = {f"train/{name}": value.detach() for name, value in values.items()}
        metrics["lr"] = torch.tensor(float(trainer.optimizers[0].param_groups[0]["lr"]))
        self._times.append(time.perf_counter())
        if (batches := len(self._times) - 1) > 0:
            speed = batches * batch_size * trainer.world_size / (self._times[-1] - self._times[0])
            metrics["train/samples_per_second"] = torch.tensor(speed)
        trainer.callback_metrics.update(metrics)
        trainer.logged_metrics.update(metrics)

        step, every = trainer.global_step, trainer.log_every_n_steps  # type: ignore[attr-defined]
        if trainer.loggers and every and (step + 1) % every == 0 and step != self._logged_step:
            self._logged_step = step
            numbers = {name: value.item() for name, value in metrics.items()}
            for logger in trainer.loggers:
                logger.log_metrics(numbers | {"epoch": trainer.current_epoch}, step)
                logger.save()
