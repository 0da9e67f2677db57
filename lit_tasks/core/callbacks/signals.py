"""Holding back a request to stop until the run is at a step that can be saved."""

import os
import signal
import subprocess
import threading
from typing import Any, NoReturn

from lightning import Trainer
from lightning.pytorch.plugins.environments import SLURMEnvironment


class StopRequest:
    """Notes SIGTERM, Ctrl-C and SLURM's requeue signal.

    It stands in for Lightning's handlers, which stop or save in the middle of a step.
    """

    def __init__(self) -> None:
        self.received = 0
        self._requeue_signal: int | None = None
        self._previous: dict[int, Any] = {}

    def listen(self, trainer: Trainer) -> None:
        if threading.current_thread() is not threading.main_thread():
            return
        self.received = 0
        numbers: list[int] = [signal.SIGTERM, signal.SIGINT]
        cluster = getattr(trainer.strategy, "cluster_environment", None)
        if cluster is None and SLURMEnvironment.detect():
            cluster = SLURMEnvironment()
        if (
            isinstance(cluster, SLURMEnvironment)
            and cluster.auto_requeue
            and cluster.requeue_signal
        ):
            self._requeue_signal = cluster.requeue_signal
            numbers.append(cluster.requeue_signal)
        self._previous = {number: signal.signal(number, self._note) for number in numbers}

    def release(self) -> None:
        for number, handler in self._previous.items():
            signal.signal(number, handler or signal.SIG_DFL)
        self._previous = {}

    def _note(self, number: int, frame: object) -> None:
        if number == self.received == signal.SIGINT:
            raise KeyboardInterrupt
        self.received = number

    def exit(self, trainer: Trainer) -> NoReturn:
        """End the process with the shell's code for the signal, requeueing first if asked."""
        if self.received == self._requeue_signal and trainer.is_global_zero:
            # Each task of a job array has a job id of its own.
            subprocess.run(["scontrol", "requeue", os.environ["SLURM_JOB_ID"]], check=False)
        raise SystemExit(128 + (self.received or signal.SIGTERM))
