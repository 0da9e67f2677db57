"""The files of a run."""

import itertools
import json
import logging
import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock

from lit_tasks.core.callbacks import checkpointing
from lit_tasks.core.io.files import atomic_write, hold_lock
from lit_tasks.core.io.folders import picture_folder
from lit_tasks.core.io.paths import typed_path

# The loader workers of a killed run hold its lock for up to five seconds.
LOCK_WAIT_SECONDS = 7.0


class RunFolder:
    """The folder that ``trainer.default_root_dir`` names."""

    def __init__(self, path: str | Path) -> None:
        self.path = typed_path(path)
        self.config = self.path / "config.yaml"
        self.metrics = self.path / "metrics.json"
        self.log = self.path / "train.log"
        self.pictures = self.path / "pictures"
        self.unreadable = self.path / "unreadable.txt"
        self.checkpoints = self.path / checkpointing.FOLDER
        self.last = self.checkpoints / checkpointing.LAST
        self.best = self.checkpoints / checkpointing.BEST

    @property
    def is_run(self) -> bool:
        return self.log.exists() or self.last.exists()

    @property
    def new_run_hint(self) -> str:
        beside = unused_path(self.path.resolve(), itself=False)
        return f"To start a new run beside it, add --trainer.default_root_dir {beside}"

    def locked(self) -> AbstractContextManager[Any]:
        refusal = f"Another run is using {self.path}. {self.new_run_hint}"
        return hold_lock(self.path / ".lock", LOCK_WAIT_SECONDS, refusal)

    @contextmanager
    def logging(self) -> Iterator[None]:
        """Append the package's log to ``train.log``."""
        picture_folder(self.pictures)
        handler = logging.FileHandler(self.log, encoding="utf-8", errors="backslashreplace")
        handler.setFormatter(logging.Formatter("%(asctime)s %(message)s", "%Y-%m-%d %H:%M:%S"))
        logging.getLogger("lit_tasks").addHandler(handler)
        try:
            yield
        finally:
            logging.getLogger("lit_tasks").removeHandler(handler)
            handler.close()

    def read_metrics(self, prefix: str = "") -> dict[str, Any]:
        """``step``, and the scores whose names start with ``prefix``."""
        metrics = json.loads(self.metrics.read_bytes()) if self.metrics.exists() else {}
        return {k: v for k, v in metrics.items() if k == "step" or k.startswith(prefix)}

    def update_metrics(self, values: dict[str, Any]) -> None:
        # validate may write while fit does.
        with FileLock(self.path / ".metrics.lock"), atomic_write(self.metrics) as file:
            file.write(json.dumps(self.read_metrics() | values, indent=2).encode() + b"\n")

    def unreadable_samples(self) -> list[bytes]:
        return self.unreadable.read_bytes().splitlines() if self.unreadable.exists() else []

    def add_unreadable(self, faults: list[str]) -> int:
        """List faults that no rank or earlier launch has listed, and count them all."""
        with FileLock(self.path / ".metrics.lock"):
            known = self.unreadable_samples()
            lines = dict.fromkeys([*known, *map(os.fsencode, faults)])
            if len(lines) > len(known):
                self.unreadable.write_bytes(b"\n".join([*lines, b""]))
        return len(lines)

    def summary(self, metrics: dict[str, Any], best: str = "") -> str:
        """A table of some metrics, and of where the files are."""
        rows = {name: shown(name, value) for name, value in metrics.items()}
        files = {
            "config": self.config,
            "metrics": self.metrics,
            "last": self.last,
            "best": self.best,
            "pictures": self.pictures,
            "log": self.log,
        }
        rows |= {name: str(path) for name, path in files.items() if path.exists()}
        if best and "best" in rows:
            rows["best"] += f" ({best})"
        width = max(map(len, rows), default=0)
        return "\n".join(f"  {name:<{width}}  {value}" for name, value in rows.items())


def unused_path(path: Path, itself: bool = True) -> Path:
    """``path``, or the first of ``path-2``, ``path-3``, ... that does not exist."""
    numbered = (Path(f"{path}-{number}") for number in itertools.count(2))
    return next(one for one in itertools.chain([path] * itself, numbered) if not one.exists())


def shown(name: str, value: float) -> str:
    """A score to four decimals, and a count as it is."""
    is_count = name.endswith(("step", "samples", "probes"))
    return f"{value:.0f}" if is_count else f"{value:.4f}"
