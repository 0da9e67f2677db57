"""Timing the sides of one piece of work: in turn, each in a fresh process. Linux only."""

import multiprocessing
import os
import re
import signal
import statistics
import sys
import tempfile
import time
import traceback
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path


class _Enough(BaseException):
    """Ends a training program, past its handlers of errors."""


class Meter:
    """Given to each side, which calls ``start`` after its imports and returns one of its timings.

    A timing has ``seconds``, ``warm_up`` in seconds too, and ``peak_mb`` since ``start``.
    ``size`` is a batch and a number of timed steps, in place of a training case's own.
    """

    def __init__(self, peers, scratch, round, size=None):
        self.peers, self.scratch, self.round, self.size = peers, scratch, round, size

    def start(self):
        Path("/proc/self/clear_refs").write_text("5")
        self._base = _status("VmRSS")

    def time(self, work, repeats=3, warm_up=True):
        """The median time of ``work``."""
        seconds = []
        for _ in range(warm_up + repeats):
            began = _now()
            work()
            seconds.append(_now() - began)
        return self.timing(statistics.median(seconds[warm_up:]), seconds[0] * warm_up)

    def time_steps(self, train, steps, warm_up_steps=4):
        """The mean time from one optimiser step to the next, in any program that ``train`` runs.

        The warm-up is all that comes before: opening the data, compiling, and the first steps.
        """
        from torch.optim.optimizer import register_optimizer_step_post_hook

        marks, done, began = [], 0, _now()

        def mark(*_):
            nonlocal done
            done += 1
            if done in (warm_up_steps, warm_up_steps + steps):
                marks.append(_now())
            if len(marks) == 2:
                raise _Enough

        register_optimizer_step_post_hook(mark)
        try:
            train()
        except _Enough:
            return self.timing((marks[1] - marks[0]) / steps, marks[0] - began)
        raise RuntimeError(f"The program ended after {done} steps.")

    def timing(self, seconds, warm_up=0.0):
        import torch

        on_device = torch.cuda.max_memory_allocated() / 2**20 if torch.cuda.is_initialized() else 0
        peak = on_device or _status("VmHWM") - self._base
        return {"seconds": seconds, "warm_up": warm_up, "peak_mb": peak}


def _now():
    import torch

    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return time.perf_counter()


def _status(field):
    return int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


def one_core():
    import cv2
    import torch

    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    torch.set_num_threads(1)
    cv2.setNumThreads(0)


@dataclass(frozen=True)
class Rival:
    """What our side is compared with, and the checkout that it needs, if any."""

    name: str
    run: Callable
    target: float | None = None
    checkout: str | None = None


@dataclass(frozen=True)
class Case:
    """``ours`` and each rival take a ``Meter``. ``prepare`` writes the files that they share."""

    name: str
    ours: Callable
    rivals: Sequence[Rival] = ()
    prepare: Callable | None = None


def fresh(function, argument, timeout=None):
    """The result of a call in a new process, with its own working folder and its output kept."""
    context = multiprocessing.get_context("spawn")
    results, sender = context.Pipe(duplex=False)
    with tempfile.TemporaryDirectory() as folder:
        process = context.Process(target=_quietly, args=(function, argument, folder, sender))
        process.start()
        sender.close()
        try:
            if not results.poll(timeout):
                raise TimeoutError
            return results.recv()
        except EOFError:
            raise RuntimeError(Path(folder, "printed.txt").read_text()[-3000:]) from None
        except (TimeoutError, KeyboardInterrupt):
            process.kill()
            # With its workers, if it has come so far as to lead a group.
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            raise
        finally:
            process.join()


def _quietly(function, argument, folder, sender):
    os.setsid()
    os.chdir(folder)
    # The peers' loaders count on workers that inherit their state.
    multiprocessing.set_start_method("fork", force=True)
    with Path("printed.txt").open("w") as output:
        for stream in (sys.stdout, sys.stderr):
            os.dup2(output.fileno(), stream.fileno())
    try:
        sender.send(function(argument))
    except BaseException:
        traceback.print_exc()
    finally:
        # A program that was stopped in mid-step leaves workers that would keep the process alive.
        for child in multiprocessing.active_children():
            child.kill()
        sys.stdout.flush()
        os._exit(0)


def measure(case, peers, scratch, rounds):
    """A row for each rival at hand. Times are in seconds, and a ratio above 1 is in our favour."""
    rivals = [r for r in case.rivals if not r.checkout or (peers and (peers / r.checkout).is_dir())]
    sides = [case.ours, *(rival.run for rival in rivals)]
    runs = ([fresh(side, Meter(peers, scratch, n)) for side in sides] for n in range(rounds))
    ours, *others = zip(*runs, strict=True)
    alone = {"name": case.name, "peer": None, "ratio": None, "target": None} | _summary(
        "ours", ours
    )
    rows = []
    for rival, timings in zip(rivals, others, strict=True):
        row = alone | _summary("peer", timings)
        ratio = row["peer"] / row["ours"]
        rows.append(
            row | {"name": f"{case.name}, {rival.name}", "ratio": ratio, "target": rival.target}
        )
    return rows or [alone]


def _summary(side, timings):
    columns = {key: [timing[key] for timing in timings] for key in timings[0]}
    seconds = columns.pop("seconds")
    middle = statistics.median(seconds)
    spread = (max(seconds) - min(seconds)) / middle if len(seconds) > 1 else None
    others = {f"{side}_{key}": statistics.median(values) for key, values in columns.items()}
    return {side: middle, f"{side}_spread": spread, **others}
