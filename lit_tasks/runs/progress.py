"""One progress bar over the whole run."""

import logging
import time
from datetime import timedelta
from typing import Any

from lightning import LightningModule, Trainer
from lightning.pytorch.callbacks import ProgressBar
from rich import get_console
from rich.progress import BarColumn, Progress, TextColumn

from lit_tasks.core.optim.optimization import steps_per_epoch

log = logging.getLogger(__name__)

REDRAW_SECONDS = 0.25
LOG_SECONDS = 20.0


class RunProgress(ProgressBar):
    """Step, loss, samples/s and time left: as a bar on a terminal, and as lines in the log.

    Args:
        bar: Whether to draw the bar.
    """

    def __init__(self, bar: bool = True) -> None:
        super().__init__()
        self._enabled = bar
        self._bar: Progress | None = None
        self._drawn_at = 0.0

    def enable(self) -> None:
        self._enabled = True

    def disable(self) -> None:
        self._enabled = False

    def print(self, *args: Any, **kwargs: Any) -> None:
        print(*args, **kwargs)

    def on_train_start(self, trainer: Trainer, module: LightningModule) -> None:
        self._total = trainer.estimated_stepping_batches
        self._logged_at = time.monotonic()
        self._first: tuple[float, int] | None = None
        self._first_epoch = trainer.current_epoch

    def on_train_epoch_end(self, trainer: Trainer, module: LightningModule) -> None:
        if self._fills_cache(trainer, module):
            self._first = None

    def _fills_cache(self, trainer: Trainer, module: LightningModule) -> bool:
        """A frozen backbone's first epoch says nothing of the others, which reuse its features."""
        is_first = trainer.current_epoch == self._first_epoch
        return is_first and getattr(module, "feature_cache", None) is not None

    def on_train_batch_end(self, trainer: Trainer, module: LightningModule, *_: Any) -> None:
        now, step = time.monotonic(), trainer.global_step
        # Timed from the end of the first step, which includes start-up and compilation.
        self._first = self._first or (now, step)
        if not trainer.is_global_zero:
            return
        metrics = trainer.callback_metrics
        # The module gives the bars this one on the host, so reading it does not wait.
        loss = f"  loss {metrics['loss']:.4g}" if "loss" in metrics else ""
        if now - self._drawn_at < REDRAW_SECONDS:
            return
        status = f"step {step}/{self._total}  epoch {trainer.current_epoch + 1}{loss}"
        if "train/samples_per_second" in metrics:
            status += f"  {metrics['train/samples_per_second']:,.0f} samples/s"
        started_at, first_step = self._first
        end, scope = self._total, ""
        if self._fills_cache(trainer, module):
            end = min(end, (trainer.current_epoch + 1) * steps_per_epoch(trainer))
            scope = " in this epoch"
        if first_step < step <= end < float("inf"):
            seconds = (now - started_at) * (end - step) / (step - first_step)
            status += f"  {timedelta(seconds=round(seconds))} left{scope}"
        self._draw(status, step / self._total)
        if now - self._logged_at >= LOG_SECONDS:
            self._logged_at = now
            log.info(status, extra={"on_bar": self._bar is not None})

    def on_validation_batch_end(
        self, trainer: Trainer, module: Any, outputs: Any, batch: Any, batch_idx: int, *_: Any
    ) -> None:
        if trainer.is_global_zero and time.monotonic() - self._drawn_at >= REDRAW_SECONDS:
            total = sum(trainer.num_test_batches if trainer.testing else trainer.num_val_batches)
            self._draw(f"scoring batch {batch_idx + 1}/{total}", (batch_idx + 1) / max(1, total))

    on_test_batch_end = on_validation_batch_end  # type: ignore[assignment]

    def teardown(self, *_: Any, **__: Any) -> None:
        if self._bar is not None:
            self._bar.stop()
            self._bar = None

    on_exception = teardown

    def _draw(self, status: str, fraction: float) -> None:
        self._drawn_at = time.monotonic()
        if not (self._enabled and (get_console().is_terminal or get_console().is_jupyter)):
            return
        if self._bar is None:
            # No refresh thread: loader workers are forked while the bar is up.
            columns = BarColumn(bar_width=16), TextColumn("{task.description}")
            self._bar = Progress(*columns, auto_refresh=False, transient=True)
            self._task = self._bar.add_task(status, total=1)
            self._bar.start()
        self._bar.update(self._task, description=status, completed=fraction, refresh=True)
