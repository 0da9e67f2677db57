"""Images by number, wherever they are stored, and their labels."""

import hashlib
import logging
import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import cast

import numpy as np

from lit_tasks.core.errors import InputError
from lit_tasks.core.io.cache import digest
from lit_tasks.core.io.decoding import Decoding, image_bytes, read_image, white_level_of
from lit_tasks.core.io.paths import PathList

log = logging.getLogger(__name__)


MAX_UNREADABLE_SHARE = 0.01
ALWAYS_TOLERATED = 5


class Images:
    """RGB or grey images ``[H, W, C]`` that are decoded on request."""

    def __len__(self) -> int:
        raise NotImplementedError

    def read(self, index: int, decoding: Decoding | None = None) -> np.ndarray:
        raise NotImplementedError

    def name_of(self, index: int) -> str:
        """The file or record that an image comes from."""
        raise NotImplementedError

    @property
    def names(self) -> np.ndarray | None:
        """Each file's name within the data set, as bytes; None where a place is all that it has."""
        return None

    @property
    def keys(self) -> np.ndarray:
        """A number for each image that stays the same in any subset."""
        return (
            np.arange(len(self), dtype=np.uint64) if self.names is None else name_keys(self.names)
        )

    def digest(self, index: int) -> str | None:
        """A short name for an image's content, or None if that is not the same each time."""
        return digest(self.read(index))

    @property
    def identity(self) -> np.ndarray:
        """An array that differs between two data sets, whatever folder they are in."""
        return cast(np.ndarray, self.names)

    def white_level(self) -> int | None:
        """The value of white in 16-bit files, judged once for all of them from a sample."""
        return None


@dataclass(frozen=True)
class ImageFiles(Images):
    paths: PathList

    def __len__(self) -> int:
        return len(self.paths)

    def read(self, index: int, decoding: Decoding | None = None) -> np.ndarray:
        return read_image(self.paths[index], decoding)

    def name_of(self, index: int) -> str:
        return str(self.paths[index])

    @property
    def names(self) -> np.ndarray:
        return self.paths.names

    def digest(self, index: int) -> str:
        # Of the bytes, since decoders differ between machines.
        return digest(np.frombuffer(image_bytes(self.paths[index]), np.uint8))

    def white_level(self) -> int | None:
        return white_level_of(self.paths[row] for row in evenly_spread(len(self), 64))

    def are_among(self, others: "ImageFiles") -> np.ndarray:
        """A mask over the files that ``others`` has too, under whatever path."""
        # Only a file with the same last part can be, and comparing those first is quick.
        if not (len(self) and len(others)):
            return np.zeros(len(self), bool)
        ours, theirs = (np.char.rpartition(files.names, b"/")[:, 2] for files in (self, others))
        alike = np.isin(ours, theirs)
        known = set(others._absolute(range(len(others)))) if alike.any() else set()
        alike[alike] = [path in known for path in self._absolute(np.flatnonzero(alike))]
        return alike

    def _absolute(self, rows: Iterable[int]) -> Iterator[str]:
        folder = self.paths.folder.resolve()
        # pathlib would take five times as long, and keep "..".
        return (os.path.normpath(os.path.join(folder, self.paths.name(row))) for row in rows)  # noqa: PTH118


@dataclass(frozen=True)
class Subset(Images):
    images: Images
    rows: np.ndarray

    def __len__(self) -> int:
        return len(self.rows)

    def read(self, index: int, decoding: Decoding | None = None) -> np.ndarray:
        return self.images.read(int(self.rows[index]), decoding)

    def name_of(self, index: int) -> str:
        return self.images.name_of(int(self.rows[index]))

    @property
    def names(self) -> np.ndarray | None:
        return None if self.images.names is None else self.images.names[self.rows]

    @property
    def keys(self) -> np.ndarray:
        return self.images.keys[self.rows]

    def digest(self, index: int) -> str | None:
        return self.images.digest(int(self.rows[index]))


@dataclass(frozen=True)
class LabelledImages:
    """Images of classes or identities. ``labels [N]`` index into ``names``.

    Where an image may have any number of classes, ``labels [N, classes]`` flag them.
    """

    images: Images
    labels: np.ndarray
    names: list[str]

    def only(self, chosen: np.ndarray) -> "LabelledImages":
        """The images of the names for which ``chosen`` is true, labelled from 0."""
        rows = np.flatnonzero(chosen[self.labels])
        labels = (np.cumsum(chosen) - 1)[self.labels[rows]]
        names = [self.names[place] for place in np.flatnonzero(chosen)]
        return LabelledImages(Subset(self.images, rows), labels, names)


def evenly_spread(length: int, most: int) -> list[int]:
    """Up to ``most`` indices, from the first to the last."""
    return np.linspace(0, length - 1, min(most, length)).round().astype(int).tolist()


def listed_twice(train: Images, scored: Iterable[Images]) -> np.ndarray:
    """A mask over the training files that are scored too, and so must not be trained on."""
    twice = np.zeros(len(train), bool)
    for images in scored:
        if isinstance(train, ImageFiles) and isinstance(images, ImageFiles):
            twice |= train.are_among(images)
    return twice


def check_some_are_left(scored: np.ndarray, what: str, where: Path) -> None:
    """Say how many of the training ``what`` are scored too, and refuse if that is nearly all."""
    if scored.any() and (~scored).sum() < 2:
        raise InputError(
            f"In {where}, the {what} for training are those that are scored, so a score would be "
            "of what was trained on. Score others, or remove the list to have some held out."
        )
    if scored.any():
        log.info(f"Keeping {scored.sum():,} {what} out of training, since they are scored.")


def max_unreadable(size: int) -> float:
    """How many of so many files may be unreadable: a few or a hundredth, and never half."""
    return min(max(ALWAYS_TOLERATED, MAX_UNREADABLE_SHARE * size), (size - 1) / 2)


def name_keys(names: np.ndarray | Sequence[str]) -> np.ndarray:
    """A 64-bit hash of each name."""
    if not isinstance(names, np.ndarray):
        names = np.array([os.fsencode(name) for name in names], np.bytes_)
    columns = np.ascontiguousarray(names).view(np.uint8).reshape(len(names), names.itemsize).T
    factors = np.frombuffer(hashlib.shake_128().digest(8 * len(columns)), "<u8")
    keys = np.zeros(len(names), np.uint64)
    for column, factor in zip(columns, factors, strict=True):
        keys += column * factor
    return keys
