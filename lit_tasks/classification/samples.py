"""Labelled images from any format, and the batches that they make."""

import unicodedata
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from lit_tasks.classification.transforms import (
    centre_crop,
    random_resized_crop,
    through_pillow,
    with_channels,
)
from lit_tasks.core.blobs import Blobs, write_blobs
from lit_tasks.core.cache import cached_folder, files_digest
from lit_tasks.core.errors import InputError, some_of
from lit_tasks.core.files import PathList
from lit_tasks.core.images import (
    channels_first,
    decode_image,
    encode_image,
    read_image,
    resize,
)
from lit_tasks.core.progress import in_parallel
from lit_tasks.core.sampling import Draw, Samples, seed_generators


@dataclass(frozen=True)
class Source:
    """What a format's reader gives.

    Attributes:
        images: All images, uint8 ``[N, H, W, C]``, or a function from an index to one.
        labels: ``[N]``, indices into ``names``.
        names: The class names.
        identity: An array that differs between two data sets, such as their file names.
        origin: Each image's file, or else the name of the whole.
        repeatable: Whether an image is known to be the same each time it is read.
    """

    images: np.ndarray | Callable[[int], np.ndarray]
    labels: np.ndarray
    names: list[str]
    identity: np.ndarray
    origin: PathList | str
    repeatable: bool = True

    @classmethod
    def of_files(cls, paths: PathList, labels: np.ndarray, names: list[str]) -> Self:
        return cls(partial(_read_file, paths), labels, names, paths.names, paths)

    def image(self, index: int) -> np.ndarray:
        return self.images(index) if callable(self.images) else self.images[index]

    def with_names(self, names: list[str], where: Path) -> Self:
        """The same samples, labelled by the place of each class in ``names``."""
        # macOS stores an accent apart from its letter.
        composed = partial(unicodedata.normalize, "NFC")
        places = {composed(name): place for place, name in enumerate(names)}
        if unknown := [name for name in self.names if composed(name) not in places]:
            raise InputError(
                f"{where} has classes that the training split lacks: {some_of(unknown)}. "
                "Rename or remove them."
            )
        labels = np.array([places[composed(name)] for name in self.names])[self.labels]
        return replace(self, labels=labels, names=names)

    def shrunk(self, side: int) -> Self:
        """Read from JPEGs in the cache, whose shorter side is at most ``side``."""
        paths = self.origin
        if not isinstance(paths, PathList):
            return self
        rows = range(len(paths))

        def build(folder: Path) -> None:
            write_blobs(folder, in_parallel(partial(_shrink, paths, side), rows, "Resizing"))

        folder = cached_folder(f"resized-1-{side}-{files_digest(paths[n] for n in rows)}", build)
        return replace(self, images=partial(_read_shrunk, paths, Blobs(folder)))


def _read_file(paths: PathList, index: int) -> np.ndarray:
    return read_image(paths[index])


def _shrink(paths: PathList, side: int, index: int) -> bytes:
    """Nothing for a file that is small enough or unreadable: that is read in place."""
    try:
        image = read_image(paths[index])
    except InputError:
        return b""
    scale = side / min(image.shape[:2])
    rows, columns = (round(length * scale) for length in image.shape[:2])
    return encode_image(resize(image, (rows, columns)), ".jpg") if scale < 1 else b""


def _read_shrunk(paths: PathList, blobs: Blobs, index: int) -> np.ndarray:
    return decode_image(blob, blobs.path) if (blob := blobs[index]) else read_image(paths[index])


@dataclass(frozen=True, eq=False)
class ClassSamples(Samples):
    """``(image [C, H, W], label)`` for some ``rows`` of a source."""

    source: Source
    rows: np.ndarray
    size: tuple[int, int]
    channels: int
    eval_crop: float
    min_crop_area: float = 1.0
    transforms: Sequence[Callable[..., Any]] = ()

    @cached_property
    def labels(self) -> np.ndarray:
        return self.source.labels[self.rows]

    @property
    def is_fixed(self) -> bool:
        """Whether a sample is the same each time."""
        return self.source.repeatable and self.min_crop_area == 1 and not self.transforms

    def __len__(self) -> int:
        return len(self.rows)

    def name_of(self, index: int) -> str:
        origin, row = self.source.origin, self.rows[index]
        return f"{origin}, image {row}" if isinstance(origin, str) else str(origin[row])

    def load(self, index: int, rng: np.random.Generator | None) -> tuple[Tensor, int]:
        if rng is not None and (self.transforms or not self.source.repeatable):
            seed_generators(int(rng.integers(2**32)))
        image = self.source.image(self.rows[index])
        if rng is not None and self.min_crop_area < 1:
            image = random_resized_crop(image, self.size, self.min_crop_area, rng)
        else:
            image = centre_crop(image, self.size, self.eval_crop)
        image = with_channels(image, self.channels)
        if rng is not None and self.transforms:
            image = through_pillow(image, self.transforms)
        return channels_first(image), int(self.labels[index])


class ResidentSamples(Samples):
    """Fixed samples, read once and held on a device as uint8. A batch is one gather."""

    in_workers = False

    def __init__(self, samples: ClassSamples, device: torch.device) -> None:
        self.name_of = samples.name_of  # type: ignore[method-assign]
        self._faults: dict[int, str] = {}
        self._images = self._read(samples).contiguous().to(device)
        self._labels = torch.from_numpy(samples.labels).to(device)

    def _read(self, samples: ClassSamples) -> Tensor:
        whole, shape = samples.source.images, (*samples.size, samples.channels)
        if not callable(whole) and whole.shape[1:] == shape and samples.eval_crop == 1:
            return torch.from_numpy(whole[samples.rows]).permute(0, 3, 1, 2)
        images = np.zeros((len(samples), samples.channels, *samples.size), np.uint8)

        def read(index: int) -> None:
            try:
                images[index] = samples[index][0].numpy()
            except InputError as error:
                self._faults[index] = str(error)

        list(in_parallel(read, range(len(samples)), "Reading"))
        return torch.from_numpy(images)

    def __len__(self) -> int:
        return len(self._labels)

    def load(self, index: int, rng: np.random.Generator | None) -> tuple[Tensor, Tensor]:
        images, labels = self.batch([index])
        return images[0], labels[0]

    def batch(self, keys: Sequence[int | Draw]) -> tuple[Tensor, Tensor]:
        rows = [key.sample if isinstance(key, Draw) else key for key in keys]
        for row in self._faults.keys() & rows:
            raise InputError(self._faults[row])
        chosen = torch.from_numpy(np.array(rows)).to(self._images.device, non_blocking=True)
        return self._images.index_select(0, chosen), self._labels[chosen]
