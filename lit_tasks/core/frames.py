"""Photos, videos and arrays as one stream of frames, read ahead in bounded memory."""

import io
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from itertools import chain, groupby, islice
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from PIL import Image, ImageOps

from lit_tasks.core.errors import InputError
from lit_tasks.core.io.decoding import Decoding, decode_image
from lit_tasks.core.io.progress import core_count, prefetched
from lit_tasks.core.io.video import Video, is_video_name

Item = TypeVar("Item")

FRAMES_AHEAD = 64
# Of frames that wait together: five of 4K, or 21 of full HD.
MAX_WAITING_BYTES = 2**27
MAX_KEPT_PHOTO_BYTES = 2**23


@dataclass(eq=False)
class Source:
    """One input: a photo, a video, or an image in memory.

    Attributes:
        number: Its place among the inputs.
        name: Its path within the input folder.
        content: Its path, or the array or PIL image.
        on_problem: Is told the source and what is wrong with it.
        has_problem: Whether one was reported.
    """

    number: int
    name: str
    content: Any
    on_problem: Callable[["Source", InputError], None]
    has_problem: bool = False

    @property
    def path(self) -> Path | None:
        return self.content if isinstance(self.content, Path) else None

    @property
    def is_video(self) -> bool:
        return self.path is not None and is_video_name(self.path.name)

    def report(self, problem: InputError) -> None:
        """Have it listed as unreadable, with its first problem. Its frames so far stand."""
        if not self.has_problem:
            self.has_problem = True
            self.on_problem(self, problem)


@dataclass(eq=False)
class Frame:
    """A photo or one frame of a video, and what has been found in it so far.

    Attributes:
        read: Reads a photo's pixels, when they are not held.
        number: Its place in the video, from 0. Like ``time``, it is None for a photo.
        time: In seconds.
        pixels: What is held of ``image``. A large photo is let go while it waits.
        subjects: What the net is to be given, one for each answer. They go once it has run.
        answers: One for each row of the results.
        notes: Anything small that a task hands from one of its steps to a later one.
    """

    source: Source
    read: Callable[[Source], np.ndarray]
    number: int | None = None
    time: float | None = None
    pixels: np.ndarray | None = None
    subjects: list[Any] = field(default_factory=list)
    answers: list[Any] = field(default_factory=list)
    notes: Any = None

    @property
    def image(self) -> np.ndarray:
        """uint8 RGB ``[H, W, 3]``. A video's frame has it only until the net has run."""
        return self.read(self.source) if self.pixels is None else self.pixels

    @property
    def nbytes(self) -> int:
        return 0 if self.pixels is None else self.pixels.nbytes


def read_frames(
    sources: Iterable[Source],
    stride: int,
    read: Callable[[Source], np.ndarray],
    subjects: Callable[[Frame], list[Any]],
) -> Iterator[Frame]:
    """All readable frames in order, with their subjects. Threads work ahead of the caller."""

    def prepare(frame: Frame) -> Frame:
        frame.pixels = frame.image
        frame.subjects = subjects(frame)
        if frame.number is None and frame.nbytes > MAX_KEPT_PHOTO_BYTES:
            frame.pixels = None
        return frame

    sources = iter(sources)
    first = list(islice(sources, 2))
    # One photo leaves threads nothing to do meanwhile.
    if len(first) == 1 and not first[0].is_video:
        try:
            yield prepare(Frame(first[0], read))
        except InputError as error:
            first[0].report(error)
        return

    def jobs(pool: ThreadPoolExecutor) -> Iterator[tuple[Source, Future[Frame], int]]:
        """Each frame's source, its outcome, and the bytes that were decoded for it here."""
        for source in chain(first, sources):
            if not source.is_video:
                yield source, pool.submit(prepare, Frame(source, read)), 0
                continue
            try:
                for number, time, image in Video(source.content).frames(stride):
                    frame = Frame(source, read, number, time, image)
                    yield source, pool.submit(prepare, frame), image.nbytes
            except InputError as error:
                failed: Future[Frame] = Future()
                failed.set_exception(error)
                yield source, failed, 0

    with ThreadPoolExecutor(core_count()) as pool:
        ahead = prefetched(chunks(jobs(pool), FRAMES_AHEAD, lambda job: (1, job[2])))
        try:
            for source, outcome, _ in chain.from_iterable(ahead):
                try:
                    yield outcome.result()
                except InputError as error:
                    source.report(error)
        finally:
            pool.shutdown(cancel_futures=True)


def chunks(
    items: Iterable[Item], size: int, cost: Callable[[Item], tuple[int, int]]
) -> Iterator[list[Item]]:
    """Runs of items whose ``cost``, a count and bytes, is within ``size`` and the memory limit."""
    chunk: list[Item] = []
    count = held = 0
    for item in items:
        more, nbytes = cost(item)
        if chunk and (count + more > size or held + nbytes > MAX_WAITING_BYTES):
            yield chunk
            chunk, count, held = [], 0, 0
        chunk.append(item)
        count, held = count + more, held + nbytes
    if chunk:
        yield chunk


def by_source(frames: Iterable[Frame]) -> Iterator[tuple[Source, Iterator[Frame]]]:
    return groupby(frames, lambda frame: frame.source)


def as_rgb(image: Any, name: str, decoding: Decoding | None) -> np.ndarray:
    """An array or a PIL image, as its file would be read."""
    if isinstance(image, np.ndarray):
        channels = image.shape[2:]
        if (
            image.dtype != np.uint8
            or image.ndim < 2
            or not image.size
            or channels not in ((), (1,), (3,), (4,))
        ):
            raise InputError(
                f"{name} is {image.dtype} of shape {image.shape}. Give uint8 RGB [H, W, 3]."
            )
        if channels == (3,):
            return np.ascontiguousarray(image)
        image = Image.fromarray(image[..., 0] if channels == (1,) else image)
    image = ImageOps.exif_transpose(image)
    if image.mode in ("RGB", "L", "CMYK", "YCbCr") and not image.has_transparency_data:
        return np.array(image.convert("RGB"))
    # Transparency and 16 bits have their rules in one place.
    image.save(file := io.BytesIO(), "TIFF" if image.mode in ("F", "I") else "PNG")
    return decode_image(file.getvalue(), name, decoding)
