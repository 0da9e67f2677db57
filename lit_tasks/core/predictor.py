"""Running a trained module over files, a batch at a time, into a folder of results."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import Any, ClassVar, Generic, NamedTuple, TypeVar

import torch
from lightning import Fabric

from lit_tasks.core.errors import InputError
from lit_tasks.core.gallery import Gallery, Similarity
from lit_tasks.core.io.files import failed_writes_named
from lit_tasks.core.io.folders import image_names
from lit_tasks.core.io.paths import PathList
from lit_tasks.core.io.progress import in_parallel
from lit_tasks.core.io.results import ResultFolder, Results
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

    def embed_gallery(self, gallery: PathList, similarity: Similarity) -> Gallery:
        """Every one of its samples must be readable."""

        def refuse(name: str, error: InputError) -> None:
            raise error

        names, embeddings = [], []
        for batch in self.batches(gallery, range(len(gallery)), self.batch_size, refuse, "Gallery"):
            names += [one.name for one in batch]
            embeddings.append(self.answers(batch))
        return Gallery(names, torch.cat(embeddings), similarity)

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
        folder, size = (
            ResultFolder(output, fabric.global_rank, fabric.world_size),
            batch_size or self.batch_size,
        )
        ends = (len(inputs) * (fabric.global_rank + n) // fabric.world_size for n in (0, 1))
        with failed_writes_named(output), folder.held() if fabric.is_global_zero else nullcontext():
            fabric.barrier()
            with torch.inference_mode(), fabric.autocast():
                self.start(inputs, output)
                for batch in self.batches(
                    inputs, range(*ends), size, folder.add_fault, "Predicting"
                ):
                    folder.add(self.predict(batch))
            fabric.barrier()
            outcome: Any = self._publish(folder, len(inputs)) if fabric.is_global_zero else None
        return fabric.broadcast(outcome)

    def _publish(self, folder: ResultFolder, count: int) -> Predicted:
        problems = [problem for _, problem in folder.lines("faults")]
        if len(problems) == count:
            raise InputError(f"No input could be read. {problems[0]}")
        table = self.write(folder.lines("records"), folder.staging)
        for problem in problems[:FAULTS_LOGGED]:
            log.warning(problem)
        return Predicted(
            count - len(problems), len(problems), folder.publish(table, count - len(problems))
        )
