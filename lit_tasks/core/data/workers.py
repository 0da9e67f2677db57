"""How many loader processes to start, and how to set them up."""

import multiprocessing
import os
import signal
import sys
import threading

import cv2
from lightning import Trainer
from lightning.pytorch.utilities import suggested_max_num_workers

MAX_DEFAULT_WORKERS = 12


def default_workers(trainer: Trainer | None) -> int:
    """A share of the cores for each device; none on a CPU, whose cores the net needs."""
    if trainer is None or trainer.strategy.root_device.type == "cpu":
        return 0
    share = suggested_max_num_workers(trainer.num_devices)
    if cores := os.environ.get("SLURM_CPUS_ON_NODE"):
        # SLURM may have bound this process to its share, which must not be divided again.
        share = min(suggested_max_num_workers(1), int(cores) // trainer.num_devices - 1)
    return min(MAX_DEFAULT_WORKERS, max(1, share))


def start_worker(worker_id: int) -> None:
    """Keep a worker to one thread, and alive while the trainer answers a signal.

    Ctrl-C and schedulers signal every process of a job. A worker that died of it would crash the
    trainer in mid-step, before it could save.
    """
    cv2.setNumThreads(0)
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    if sys.platform == "linux":
        signal.signal(signal.SIGUSR1, signal.SIG_IGN)
        signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTERM})
        threading.Thread(target=_obey_only_the_parent, daemon=True).start()


def _obey_only_the_parent() -> None:
    # SIGTERM cannot simply be ignored: it is how the parent ends its workers on exit.
    # Under a fork server, getppid() names that server, which outlives a trainer that is killed.
    if sys.platform == "linux" and (parent := multiprocessing.parent_process()):
        while parent.is_alive():
            received = signal.sigtimedwait({signal.SIGTERM}, 1)
            if received and received.si_pid == parent.pid:
                break
        os._exit(0)
