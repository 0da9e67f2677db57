"""A folder of results that several ranks stream to, and that changes all at once or not at all."""

import json
import shutil
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from lit_tasks.core.errors import InputError
from lit_tasks.core.io.files import atomic_write, hold_lock
from lit_tasks.core.io.tables import write_csv

STAGING, EMBEDDINGS, UNREADABLE = ".predicting", "embeddings.npy", "unreadable.csv"


class Results(NamedTuple):
    """A batch's records, as plain data, and a row of ``embeddings`` for each input."""

    records: Sequence[Any]
    embeddings: Tensor | None = None


@dataclass(frozen=True)
class ResultFolder:
    """Each rank adds to files of its own in a hidden folder, which one rank then joins."""

    path: Path
    rank: int
    world_size: int

    @property
    def staging(self) -> Path:
        return self.path / STAGING

    @contextmanager
    def held(self) -> Iterator[None]:
        """Keep other predictions out, and clear up afterwards. One rank must call it."""
        lock = self.path / f"{STAGING}.lock"
        with hold_lock(
            lock, 0, f"Another predict is writing to {self.path}. Choose another --output."
        ):
            try:
                shutil.rmtree(self.staging, ignore_errors=True)
                self.staging.mkdir()
                yield
            finally:
                shutil.rmtree(self.staging, ignore_errors=True)
                with suppress(OSError):
                    lock.unlink()

    def add(self, results: Results) -> None:
        self._append("records", results.records)
        if results.embeddings is not None:
            (self.staging / f"shape-{self.rank}").write_text(
                json.dumps(results.embeddings.shape[1:])
            )
            with (self.staging / f"embeddings-{self.rank}").open("ab") as file:
                file.write(results.embeddings.float().cpu().numpy().tobytes())

    def add_fault(self, name: str, error: InputError) -> None:
        self._append("faults", [(name, str(error))])

    def lines(self, kind: str) -> Iterator[Any]:
        """All ranks' ``records`` or ``faults``, in order."""
        for part in self._parts(kind):
            with part.open() as file:
                yield from map(json.loads, file)

    def publish(self, table: Path, count: int) -> list[Path]:
        """Move a staged table into the folder, with the ``count`` embeddings and the faults."""
        staged = [table]
        if shape := next(self.lines("shape"), None):
            staged.append(self._join_embeddings((count, *shape)))
        if faults := list(self.lines("faults")):
            staged.append(write_csv(self.staging / UNREADABLE, [("path", "problem"), *faults]))
        # Only now that all is on disk. The table goes first and comes last, so that even a kill
        # leaves none beside another run's rows.
        companions = [UNREADABLE, *[EMBEDDINGS] * (table.suffix == ".csv")]
        for name in (table.name, *companions):
            (self.path / name).unlink(missing_ok=True)
        return [file.replace(self.path / file.name) for file in reversed(staged)][::-1]

    def _append(self, kind: str, values: Iterable[Any]) -> None:
        with (self.staging / f"{kind}-{self.rank}").open("a") as file:
            file.writelines(f"{json.dumps(value)}\n" for value in values)

    def _parts(self, kind: str) -> Iterator[Path]:
        return filter(Path.exists, (self.staging / f"{kind}-{n}" for n in range(self.world_size)))

    def _join_embeddings(self, shape: tuple[int, ...]) -> Path:
        header = {"descr": np.dtype(np.float32).str, "fortran_order": False, "shape": shape}
        with atomic_write(self.staging / EMBEDDINGS) as file:
            np.lib.format.write_array_header_1_0(file, header)
            for part in self._parts("embeddings"):
                with part.open("rb") as rows:
                    shutil.copyfileobj(rows, file)
        return self.staging / EMBEDDINGS
