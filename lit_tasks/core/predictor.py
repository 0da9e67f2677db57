"""The way of an answer: inputs, frames, subjects, the net, answers, and then rows and pictures."""

import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import Any, Generic, NamedTuple, TypeVar, cast

import numpy as np
import torch
from lightning import Fabric
from PIL import Image
from torch import Tensor

from lit_tasks.core.data.index import evenly_spread
from lit_tasks.core.errors import InputError
from lit_tasks.core.frames import Frame, Source, as_rgb, by_source, chunks, read_frames
from lit_tasks.core.gallery import Gallery, Similarity
from lit_tasks.core.io.decoding import Decoding, read_image
from lit_tasks.core.io.files import failed_writes_named
from lit_tasks.core.io.folders import image_names, is_image_name
from lit_tasks.core.io.paths import PathList, kind_of_file, typed_path
from lit_tasks.core.io.progress import consume_in_thread, tracked
from lit_tasks.core.io.results import ResultFolder
from lit_tasks.core.io.tables import FORMULA, write_csv
from lit_tasks.core.io.video import claimed_length, is_video_name
from lit_tasks.core.module import TaskModule
from lit_tasks.core.nn.distributed import leave_group_at_exit
from lit_tasks.core.nn.folding import folded
from lit_tasks.core.nn.onnx_net import OnnxNet
from lit_tasks.core.overlays import write_overlay

log = logging.getLogger(__name__)

Module = TypeVar("Module", bound=TaskModule)
Input = str | Path | np.ndarray | Image.Image
FAULTS_LOGGED = 10


class Prediction(NamedTuple):
    """The answers for a photo or for a video's frame, one for each subject in it.

    ``path`` is None for an image in memory. ``frame``, from 0, and ``time``, in seconds, are None
    except in a video.
    """

    path: Path | None
    frame: int | None
    time: float | None
    answers: list[Any]


@dataclass(frozen=True)
class Predicted:
    """How many inputs gave results, how many could not be read in full, and the files written."""

    inputs: int
    unreadable: int
    files: list[Path]


class _Finished(NamedTuple):
    """Frames that wait to be written, with their rows."""

    frames: list[Frame]
    records: list[Any]
    embeddings: list[np.ndarray]


class Predictor(Generic[Module]):
    """A trained module that answers for photos, videos and arrays.

    Every frame passes these steps, of which a task overrides those that it needs:

    1. ``subjects``, in threads: one frame to the net's inputs.
    2. ``follow``, on one source's frames in order: detectors and tracks.
    3. ``answer``, on a batch that runs across frames and sources: the net.
    4. ``refine``, on one source's frames in order: suppression and smoothing.
    5. ``conclude``, on all sources' frames: answers that depend on each other.
    6. ``cells`` for the table, and in the thread that writes, ``draw`` for the overlay.

    Steps 2, 4 and 5 may hold frames back or leave some out, but yield none twice.

    Attributes:
        batch_size: The most subjects that ``answer`` is given.
        columns: The names of ``cells``.
        embeds: Whether each answer has an ``embedding``, for ``embeddings.npy``.
        draws_photos: Whether photos get an overlay, as videos do.
        extras: The files and folders that ``write`` makes beside the one that it returns.
            A folder's name ends in a slash.
    """

    batch_size = 64
    columns: Sequence[str] = ()
    embeds = False
    draws_photos = False
    extras: Sequence[str] = ()

    def __init__(self, module: Module) -> None:
        exported = isinstance(module.net, OnnxNet)
        self.module = module if exported else folded(module, module.example_pixels(1))
        self._has_videos = False

    # What a task supplies.

    def find(self, path: Path) -> PathList:
        """The inputs that a file or a folder stands for."""
        if path.is_dir():
            return PathList(path, image_names(path, wanted=_is_photo_or_video))
        if not _is_photo_or_video(path.name) and (kind := kind_of_file(path)) not in (
            None,
            "an image",
        ):
            raise InputError(f"{path} is {kind}. Give photos or videos, such as .jpg or .mp4.")
        return PathList(path.parent, [path.name])

    def start(self) -> None:
        """Prepare once, with the module on its device, as by embedding a gallery."""

    def read(self, source: Source) -> np.ndarray:
        """The pixels of an input that is no video. It runs in several threads."""
        decoding = cast(Decoding, self.module.preprocessing)
        if source.path:
            return read_image(source.path, decoding)
        return as_rgb(source.content, source.name, decoding)

    def subjects(self, frame: Frame) -> list[Any]:
        """What ``answer`` needs of each subject. It runs in several threads, in any order."""
        raise NotImplementedError

    def follow(self, frames: Iterator[Frame]) -> Iterator[Frame]:
        """Yield one source's frames in order, with any changes to their ``subjects``."""
        return frames

    def answer(self, subjects: Sequence[Any]) -> Sequence[Any]:
        """A typed answer for each subject of a batch."""
        raise NotImplementedError

    def refine(self, frames: Iterator[Frame]) -> Iterator[Frame]:
        """Yield one source's frames in order, with any changes to their ``answers``."""
        return frames

    def conclude(self, frames: Iterator[Frame]) -> Iterator[Frame]:
        """Yield all of this rank's frames in order, with any changes to their ``answers``."""
        return frames

    def cells(self, answer: Any) -> Sequence[Any]:
        """An answer's part of its row, as plain data."""
        raise NotImplementedError

    def draw(self, picture: np.ndarray, scale: float, frame: Frame) -> None:
        """Draw a frame's answers on a copy of it that is ``scale`` times its size."""

    def legend(self, height: int) -> np.ndarray:
        """A panel to join to the right of a picture of that height."""
        return np.zeros((height, 0, 3), np.uint8)

    def rows(self, frame: Frame) -> list[Any]:
        """The answers that get a row. A task may add one for a frame that has none."""
        return frame.answers

    def record(self, frame: Frame, answer: Any) -> Any:
        """What ``write`` is given for an answer, as plain data."""
        return [*self.place(frame).values(), *self.cells(answer)]

    def write(self, records: Iterable[Any], output: Path) -> Path:
        header = ["path", *["frame", "time"] * self._has_videos, *self.columns]
        return write_csv(output / "predictions.csv", chain([header], records))

    # What a task may use.

    def place(self, frame: Frame) -> dict[str, Any]:
        """A row's ``path``, and in a run with videos its ``frame`` and ``time``."""
        when = {"frame": frame.number, "time": frame.time} if self._has_videos else {}
        return {"path": frame.source.name} | when

    @staticmethod
    def ranked_columns(count: int, *kinds: str) -> list[str]:
        return [f"{kind}_{rank}" for rank in range(1, count + 1) for kind in kinds]

    def outputs(self, pixels: Sequence[Tensor]) -> Tensor:
        """What the module's ``predict_step`` makes of some subjects' pixels."""
        return self.module.predict_step(torch.stack(list(pixels)).to(self.module.device))

    def listed(self, path: Path) -> PathList:
        """``find``, for which nothing to find is an error."""
        if not path.exists():
            raise InputError(f"There is no file or folder {path}. Check the path.")
        found = self.find(path)
        if not len(found):
            raise InputError(f"{path} holds no images or videos. Check the path.")
        return found

    def embed_gallery(self, gallery: PathList, similarity: Similarity) -> Gallery:
        """Each answer for its files is a sample. Every file must be readable."""

        def refuse(source: Source, problem: InputError) -> None:
            raise problem

        names, embeddings = [], []
        frames = self._frames(_sources(gallery, range(len(gallery)), refuse), 1)
        for frame in tracked(frames, "Gallery", int(_lengths(gallery, 1).sum())):
            names += [frame.source.name] * len(frame.answers)
            embeddings += [answer.embedding for answer in frame.answers]
        if not names:
            raise InputError(f"Nobody was found in {gallery.folder}. Use another gallery.")
        stacked = torch.from_numpy(np.stack(embeddings)).to(self.module.device)
        return Gallery(names, stacked, similarity)

    # The ways in.

    def setup(self, fabric: Fabric, batch_size: int | None = None) -> None:
        """Move to the fabric's device and precision, before any prediction."""
        self.fabric, self.batch_size = fabric, batch_size or self.batch_size
        self.module.to(fabric.device)
        with torch.inference_mode(), fabric.autocast():
            self.start()

    def __call__(self, inputs: Input | Iterable[Input], stride: int = 1) -> list[Prediction]:
        """A prediction for each photo and each frame, in order. No file is written.

        Args:
            inputs: A uint8 RGB array ``[H, W, 3]``, a PIL image, or the path of a photo, a video
                or a folder; or several of them, as a list or an array ``[N, H, W, 3]``.
            stride: Take every n-th frame of a video.
        """
        return list(self.stream(inputs, stride))

    def stream(self, inputs: Input | Iterable[Input], stride: int = 1) -> Iterator[Prediction]:
        """As a call, but lazily. An unreadable input raises after all the other predictions."""
        check_counts(stride=stride)
        problems: list[InputError] = []
        is_image = isinstance(inputs, np.ndarray) and inputs.ndim < 4
        sources = (
            Source(number, f"Input {number}", content, lambda _, error: problems.append(error))
            for number, content in enumerate([inputs] if is_image else self._contents(inputs))
        )
        yield from self._predictions(sources, stride)
        if problems:
            raise problems[0]

    def sample(self, path: Path, most: int) -> Iterator[Prediction]:
        """Predictions for inputs from all over a folder, but for videos and unreadable ones."""
        inputs = self.listed(path)
        stills = [row for row in range(len(inputs)) if not is_video_name(inputs.name(row))]
        rows = [stills[place] for place in evenly_spread(len(stills), most)]
        return self._predictions(_sources(inputs, rows, lambda _, error: log.warning(error)), 1)

    def run(
        self,
        input: Path,
        output: Path,
        fabric: Fabric,
        batch_size: int | None = None,
        stride: int = 1,
        overlays: bool = True,
    ) -> Predicted:
        """Each rank streams its share of the inputs to files, which the first then joins."""
        inputs = self.listed(input)
        videos = sum(is_video_name(inputs.name(row)) for row in range(len(inputs)))
        self._has_videos = videos > 0
        folder = ResultFolder(output, 0, 1)
        pictures = folder.overlay_folder() if overlays and (videos or self.draws_photos) else None
        folder.check_folders(self.extras)
        leave_group_at_exit()
        fabric.launch()
        folder = ResultFolder(output, fabric.global_rank, fabric.world_size)
        if videos:
            log.info(f"Videos: {videos:,}, at stride {stride}. Others: {len(inputs) - videos:,}.")
        with failed_writes_named(output), folder.held() if fabric.is_global_zero else nullcontext():
            fabric.barrier()
            self.setup(fabric, batch_size)
            with torch.inference_mode(), fabric.autocast():
                self._predict_share(inputs, folder, pictures, stride)
            fabric.barrier()
            outcome: Any = self._publish(folder) if fabric.is_global_zero else None
        return fabric.broadcast(outcome)

    def _contents(self, inputs: Any) -> Iterator[Any]:
        if isinstance(inputs, str | Path):
            found = self.listed(typed_path(inputs))
            yield from (found[row] for row in range(len(found)))
        elif isinstance(inputs, Image.Image):
            # Pillow loads lazily, which two threads cannot do at once.
            yield inputs.copy()
        elif isinstance(inputs, np.ndarray) and inputs.ndim < 4:
            # A camera's reader may fill the same array again for the next input.
            yield inputs.copy()
        elif isinstance(inputs, Iterable) and not isinstance(inputs, Tensor | bytes):
            for one in inputs:
                yield from self._contents(one)
        else:
            raise InputError(f"Give arrays, PIL images or paths, not {type(inputs).__name__}.")

    def _predictions(self, sources: Iterable[Source], stride: int) -> Iterator[Prediction]:
        frames = self._frames(sources, stride)
        while True:
            # The caller's own code, between two frames, must not run in these modes.
            with torch.inference_mode(), self.fabric.autocast():
                frame = next(frames, None)
            if frame is None:
                return
            yield Prediction(frame.source.path, frame.number, frame.time, frame.answers)

    def _frames(self, sources: Iterable[Source], stride: int) -> Iterator[Frame]:
        """The one stream behind every way in."""
        frames = read_frames(sources, stride, self.read, self.subjects)
        frames = chain.from_iterable(self.follow(own) for _, own in by_source(frames))
        frames = self._answered(frames)
        return self.conclude(chain.from_iterable(self.refine(own) for _, own in by_source(frames)))

    def _answered(self, frames: Iterator[Frame]) -> Iterator[Frame]:
        size = self.batch_size
        for waiting in chunks(frames, size, lambda f: (len(f.subjects) or 1, f.nbytes)):
            subjects = [subject for frame in waiting for subject in frame.subjects]
            batches = (subjects[first : first + size] for first in range(0, len(subjects), size))
            answers = chain.from_iterable(map(self.answer, batches))
            for frame in waiting:
                frame.answers, frame.subjects = list(islice(answers, len(frame.subjects))), []
                if frame.number is not None:
                    frame.pixels = None
            yield from waiting

    def _predict_share(
        self, inputs: PathList, folder: ResultFolder, pictures: Path | None, stride: int
    ) -> None:
        """A rank takes a run of whole inputs, with about as many frames as the others."""
        lengths = _lengths(inputs, stride)
        ranks = (lengths.cumsum() - lengths / 2) * folder.world_size // lengths.sum()
        rows = range(*np.searchsorted(ranks, [folder.rank, folder.rank + 1]))
        sources = _sources(inputs, rows, lambda source, error: folder.add_fault(source.name, error))

        def with_rows(frames: list[Frame]) -> _Finished:
            pairs = [(frame, answer) for frame in frames for answer in self.rows(frame)]
            embeddings = [answer.embedding for _, answer in pairs if self.embeds]
            return _Finished(frames, [self.record(*pair) for pair in pairs], embeddings)

        def added(finished: _Finished) -> list[Frame]:
            folder.add(finished.records, finished.embeddings)
            return finished.frames

        def write(batches: Iterator[_Finished]) -> None:
            count = 0
            for source, own in by_source(chain.from_iterable(map(added, batches))):
                if pictures and (source.is_video or self.draws_photos):
                    write_overlay(source, own, self.draw, pictures, stride, self.legend)
                count += 1
            folder.add_count(count)

        total = int(lengths[rows.start : rows.stop].sum())
        frames = tracked(self._frames(sources, stride), "Predicting", total)
        batches = chunks(frames, self.batch_size, lambda frame: (1, frame.nbytes))
        consume_in_thread(map(with_rows, batches), write)

    def _publish(self, folder: ResultFolder) -> Predicted:
        count = sum(folder.lines("counts"))
        problems = [problem for _, problem in folder.lines("faults")]
        if problems and not count:
            raise InputError(f"No input could be read. {problems[0]}")
        table = self.write(folder.lines("records"), folder.staging)
        for problem in problems[:FAULTS_LOGGED]:
            log.warning(problem)
        return Predicted(count, len(problems), folder.publish(table, self.extras))


def check_counts(**counts: int | None) -> None:
    for name, count in counts.items():
        if count is not None and count < 1:
            raise InputError(f"{name} is {count}. Give 1 or more.")


def _is_photo_or_video(name: str) -> bool:
    return is_image_name(name) or is_video_name(name)


def _sources(
    inputs: PathList, rows: Iterable[int], on_problem: Callable[[Source, InputError], None]
) -> Iterator[Source]:
    for row in rows:
        name = inputs.name(row)
        # Still the same file, but no formula to a spreadsheet.
        yield Source(row, f"./{name}" if FORMULA.match(name) else name, inputs[row], on_problem)


def _lengths(inputs: PathList, stride: int) -> np.ndarray:
    """About how many frames each input gives."""
    rows = range(len(inputs))
    claimed = [is_video_name(inputs.name(row)) and claimed_length(inputs[row]) for row in rows]
    return np.ceil(np.divide(claimed, stride)).clip(1)
