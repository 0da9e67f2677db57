"""Timing two sides of one piece of work: in turn, each in a fresh process. Linux only."""

import multiprocessing
import re
import statistics
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path


class Meter:
    """Given to each side, which calls ``start`` after its imports and then ``time``."""

    def __init__(self, peers, scratch):
        self.peers, self.scratch = peers, scratch

    def start(self):
        """Count memory from here."""
        Path("/proc/self/clear_refs").write_text("5")
        self._base = _status("VmRSS")

    def time(self, work, repeats=3):
        """The median seconds of ``work`` after one warm-up, and the peak memory since ``start``."""
        seconds = []
        for _ in range(1 + repeats):
            began = time.perf_counter()
            work()
            seconds.append(time.perf_counter() - began)
        return statistics.median(seconds[1:]), _status("VmHWM") - self._base


def _status(field):
    return int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


@dataclass(frozen=True)
class Case:
    """Each side takes a ``Meter`` and returns its ``time``. ``prepare`` writes shared files."""

    name: str
    ours: Callable
    peer: Callable | None = None
    target: float | None = None
    prepare: Callable | None = None


def _fresh(function, argument):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, argument).result()


def measure(case, peers, scratch, rounds):
    """One row of results. Times are in seconds, and a ratio above 1 is in our favour."""
    if case.prepare:
        _fresh(case.prepare, scratch)
    sides = {"ours": case.ours} | ({"peer": case.peer} if peers and case.peer else {})
    runs = [{n: _fresh(f, Meter(peers, scratch)) for n, f in sides.items()} for _ in range(rounds)]
    row = {"name": case.name, "ours": None, "peer": None, "ratio": None, "target": case.target}
    for side in sides:
        seconds, megabytes = zip(*(run[side] for run in runs), strict=True)
        row[side] = statistics.median(seconds)
        row[f"{side}_spread"] = (max(seconds) - min(seconds)) / row[side]
        row[f"{side}_peak_mb"] = max(megabytes)
    if "peer" in sides:
        row["ratio"] = row["peer"] / row["ours"]
        row["memory_share"] = row["ours_peak_mb"] / max(1, row["peer_peak_mb"])
    return row
