"""A folder of results that several ranks stream to, and that changes all at once or not at all."""

import json
import shutil
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from lit_tasks.core.errors import InputError
from lit_tasks.core.io.files import atomic_write, hold_lock
from lit_tasks.core.io.folders import OWN_MARK, files_in, subfolders
from lit_tasks.core.io.tables import write_csv

STAGING, EMBEDDINGS, UNREADABLE = ".predicting", "embeddings.npy", "unreadable.csv"
OVERLAYS = "overlays"


@dataclass(frozen=True)
class _JsonLines:
    files: list[Path]

    def __iter__(self) -> Iterator[Any]:
        for path in self.files:
            with path.open() as file:
                yield from map(json.loads, file)


@dataclass(frozen=True)
class ResultFolder:
    """Each rank adds to files of its own in a hidden folder, which one rank then joins."""

    path: Path
    rank: int
    world_size: int

    @property
    def staging(self) -> Path:
        return self.path / STAGING

    def overlay_folder(self) -> Path:
        """Where to stage pictures. They may not join a folder of the user's own."""
        self.check_folders([f"{OVERLAYS}/"], ", or --overlays false")
        return self.staging / OVERLAYS

    def check_folders(self, names: Sequence[str], other_remedy: str = "") -> None:
        """Refuse if a name that ends in a slash is taken by anything but a folder of results."""
        for final in (self.path / name for name in names if name.endswith("/")):
            if final.is_file() or (final.exists() and (files_in(final, "*") or subfolders(final))):
                raise InputError(f"{final} has files of yours. Use another --output{other_remedy}.")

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

    def add(self, records: Sequence[Any], embeddings: Sequence[np.ndarray] = ()) -> None:
        """Records as plain data, and either no embeddings or one for each."""
        self._append("records", records)
        if embeddings:
            if not (self.staging / f"shape-{self.rank}").exists():
                self._append("shape", [embeddings[0].shape])
            with (self.staging / f"embeddings-{self.rank}").open("ab") as file:
                file.write(np.asarray(embeddings, np.float32).tobytes())

    def add_count(self, inputs: int) -> None:
        """Note how many inputs gave this rank results."""
        self._append("counts", [inputs])

    def add_fault(self, name: str, error: InputError) -> None:
        self._append("faults", [(name, str(error))])

    def lines(self, kind: str) -> Iterable[Any]:
        """All ranks' ``records``, ``counts`` or ``faults``, in order, read anew for each pass."""
        return _JsonLines(list(self._parts(kind)))

    def publish(self, table: Path, extras: Sequence[str] = ()) -> list[Path]:
        """Move a staged table into the folder, with its extras, embeddings, faults and overlays."""
        staged = [table, *(self.staging / name for name in extras)]
        if shape := next(iter(self.lines("shape")), None):
            staged.append(self._join_embeddings(shape))
        if faults := list(self.lines("faults")):
            staged.append(write_csv(self.staging / UNREADABLE, [("path", "problem"), *faults]))
        overlays = [self._move(one) for one in [self.staging / OVERLAYS] if one.exists()]
        # Only now that all is on disk. The table goes first and comes last, so that even a kill
        # leaves none beside another run's rows.
        companions = [UNREADABLE, *[EMBEDDINGS] * (table.suffix == ".csv")]
        for name in (table.name, *companions, *(one.name for one in staged if one.is_file())):
            (self.path / name).unlink(missing_ok=True)
        return [self._move(one) for one in reversed(staged)][::-1] + overlays

    def _move(self, staged: Path) -> Path:
        """A folder's files join those of earlier runs, and no listing takes them for data."""
        final = self.path / staged.name
        if staged.is_file():
            return staged.replace(final)
        final.mkdir(exist_ok=True)
        (final / OWN_MARK).touch()
        shutil.copytree(staged, final, copy_function=shutil.move, dirs_exist_ok=True)
        return final

    def _append(self, kind: str, values: Iterable[Any]) -> None:
        with (self.staging / f"{kind}-{self.rank}").open("a") as file:
            file.writelines(f"{json.dumps(value)}\n" for value in values)

    def _parts(self, kind: str) -> Iterator[Path]:
        return filter(Path.exists, (self.staging / f"{kind}-{n}" for n in range(self.world_size)))

    def _join_embeddings(self, row: Sequence[int]) -> Path:
        size = sum(part.stat().st_size for part in self._parts("embeddings"))
        shape = (size // np.empty(row, np.float32).nbytes, *row)
        header = {"descr": np.dtype(np.float32).str, "fortran_order": False, "shape": shape}
        with atomic_write(self.staging / EMBEDDINGS) as file:
            np.lib.format.write_array_header_1_0(file, header)
            for part in self._parts("embeddings"):
                with part.open("rb") as rows:
                    shutil.copyfileobj(rows, file)
        return self.staging / EMBEDDINGS
