"""Running a trained module over files, a batch at a time, into a folder of results."""

import json
import logging
import shutil
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import Any, ClassVar, Generic, NamedTuple, TypeVar

import numpy as np
import torch
from lightning import Fabric

from lit_tasks.core.errors import InputError
from lit_tasks.core.io.files import atomic_write
from lit_tasks.core.io.folders import image_names
from lit_tasks.core.io.paths import PathList
from lit_tasks.core.io.progress import in_parallel
from lit_tasks.core.io.tables import FORMULA, write_csv
from lit_tasks.core.module import TaskModule
from lit_tasks.core.nn.distributed import leave_group_at_exit
from lit_tasks.core.nn.folding import folded

log = logging.getLogger(__name__)

Module = TypeVar("Module", bound=TaskModule)
FAULTS_LOGGED = 10


class Input(NamedTuple):
    """One input's place in the listing, its path within the input folder, and what was read."""

    number: int
    name: str
    content: Any


class Results(NamedTuple):
    """A batch's records, as plain data, and a row of ``embeddings`` for each input."""

    records: Sequence[Any]
    embeddings: torch.Tensor | None = None


@dataclass(frozen=True)
class Predicted:
    """How many inputs gave results, how many could not be read, and the files written."""

    inputs: int
    unreadable: int
    files: list[Path]


class Predictor(Generic[Module]):
    """A task supplies ``read`` and ``predict``, and ``header`` or its own ``write``."""

    batch_size: ClassVar[int] = 64
    header: Sequence[str]

    def __init__(self, module: Module) -> None:
        self.module = folded(module, module.example_pixels(1))

    def find(self, path: Path) -> PathList:
        """The inputs that a file or a folder stands for."""
        if path.is_file():
            return PathList(path.parent, [path.name])
        return PathList(path, image_names(path))

    def read(self, path: Path) -> Any:
        """One input, ready for a batch. It runs in several threads."""
        raise NotImplementedError

    def start(self, inputs: PathList, output: Path) -> None:
        """Prepare for a run, with the module on its device."""

    def predict(self, batch: Sequence[Input]) -> Results:
        raise NotImplementedError

    def write(self, records: Iterable[Any], output: Path) -> Path:
        return write_csv(output / "predictions.csv", chain([self.header], records))

    @staticmethod
    def ranked_columns(count: int, *kinds: str) -> list[str]:
        return [f"{kind}_{rank}" for rank in range(1, count + 1) for kind in kinds]

    def answers(self, batch: Sequence[Input]) -> torch.Tensor:
        """What the module's ``predict_step`` makes of inputs that were read as its pixels."""
        pixels = torch.stack([one.content for one in batch]).to(self.module.device)
        return self.module.predict_step(pixels)

    def batches(
        self, inputs: PathList, rows: range, size: int, faults: Any, description: str
    ) -> Iterator[list[Input]]:
        """Read some inputs. ``faults`` is called with the name and error of each that fails."""

        def attempt(row: int) -> Input:
            name = inputs.name(row)
            # Still the same file, but no formula to a spreadsheet.
            name = f"./{name}" if FORMULA.match(name) else name
            try:
                return Input(row, name, self.read(inputs[row]))
            except InputError as error:
                return Input(row, name, error)

        def readable() -> Iterator[Input]:
            for one in in_parallel(attempt, rows, description):
                if isinstance(one.content, InputError):
                    faults(one.name, one.content)
                else:
                    yield one

        stream = readable()
        return iter(lambda: list(islice(stream, size)), [])

    def embed_gallery(self, gallery: PathList) -> tuple[list[str], torch.Tensor]:
        """The names and embeddings of a gallery, which must be whole."""

        def refuse(name: str, error: InputError) -> None:
            raise error

        names, embeddings = [], []
        for batch in self.batches(gallery, range(len(gallery)), self.batch_size, refuse, "Gallery"):
            names += [one.name for one in batch]
            embeddings.append(self.answers(batch))
        return names, torch.cat(embeddings)

    def listed(self, path: Path) -> PathList:
        """``find``, for which nothing to find is an error."""
        if not path.exists():
            raise InputError(f"There is no file or folder {path}. Check the path.")
        found = self.find(path)
        if not len(found):
            raise InputError(f"{path} holds no images. Check the path.")
        return found

    def run(self, input: Path, output: Path, fabric: Fabric, batch_size: int | None) -> Predicted:
        """Each rank streams its share of the inputs to files, which the first then joins."""
        inputs = self.listed(input)
        leave_group_at_exit()
        fabric.launch()
        self.module.to(fabric.device)
        parts = [_Part(output / f".part-{rank}") for rank in range(fabric.world_size)]
        ends = (len(inputs) * (fabric.global_rank + n) // fabric.world_size for n in (0, 1))
        own, size = parts[fabric.global_rank], batch_size or self.batch_size
        with torch.inference_mode(), fabric.autocast():
            self.start(inputs, output)
            own.clear()
            for batch in self.batches(inputs, range(*ends), size, own.add_fault, "Predicting"):
                own.add(self.predict(batch))
        fabric.barrier()
        outcome: Any = self._join(parts, len(inputs), output) if fabric.is_global_zero else None
        return fabric.broadcast(outcome)

    def _join(self, parts: list["_Part"], count: int, output: Path) -> Predicted:
        faults = [fault for part in parts for fault in part.lines("faults")]
        files = []
        if len(faults) < count:
            files.append(self.write((r for part in parts for r in part.lines("records")), output))
            files += _join_embeddings(parts, count - len(faults), output / "embeddings.npy")
        for part in parts:
            shutil.rmtree(part.folder)
        if not files:
            raise InputError(f"No input could be read. {faults[0][1]}")
        (output / "unreadable.csv").unlink(missing_ok=True)
        if faults:
            files.append(write_csv(output / "unreadable.csv", [("path", "problem"), *faults]))
        for _, problem in faults[:FAULTS_LOGGED]:
            log.warning(problem)
        return Predicted(count - len(faults), len(faults), files)


@dataclass(frozen=True)
class _Part:
    """One rank's results so far."""

    folder: Path

    def clear(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)
        self.folder.mkdir(parents=True)

    def add(self, results: Results) -> None:
        self._append("records", results.records)
        if results.embeddings is not None:
            (self.folder / "shape").write_text(json.dumps(results.embeddings.shape[1:]))
            with (self.folder / "embeddings").open("ab") as file:
                file.write(results.embeddings.float().cpu().numpy().tobytes())

    def add_fault(self, name: str, error: InputError) -> None:
        self._append("faults", [(name, str(error))])

    def _append(self, name: str, values: Iterable[Any]) -> None:
        with (self.folder / name).open("a") as file:
            file.writelines(f"{json.dumps(value)}\n" for value in values)

    def lines(self, name: str) -> Iterator[Any]:
        if (self.folder / name).exists():
            with (self.folder / name).open() as file:
                yield from map(json.loads, file)


def _join_embeddings(parts: list[_Part], count: int, path: Path) -> list[Path]:
    shape = next((shape for part in parts for shape in part.lines("shape")), None)
    if shape is None:
        return []
    header = {"descr": np.dtype(np.float32).str, "fortran_order": False, "shape": (count, *shape)}
    with atomic_write(path) as file:
        np.lib.format.write_array_header_1_0(file, header)
        for source in (source for part in parts for source in part.folder.glob("embeddings")):
            with source.open("rb") as rows:
                shutil.copyfileobj(rows, file)
    return [path]


def identity_of(name: str) -> str:
    """Whose a gallery's input is: the first folder of its path, or a lone file's stem."""
    first, *rest = Path(name).parts
    return first if rest else Path(first).stem
