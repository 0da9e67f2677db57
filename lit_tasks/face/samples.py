"""Faces as data sets, whatever files they come from."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np
from torch import Tensor

from lit_tasks.core.files import PathList
from lit_tasks.core.images import channels_first, read_image, resize
from lit_tasks.core.sampling import Samples
from lit_tasks.face.protocols import Pairs


class Images(Protocol):
    """RGB images ``[H, W, 3]`` that are decoded on request."""

    def __len__(self) -> int: ...

    def __getitem__(self, index: int, /) -> np.ndarray: ...

    def name_of(self, index: int, /) -> str: ...


@dataclass(frozen=True)
class ImageFiles:
    paths: PathList

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int) -> np.ndarray:
        return read_image(self.paths[index])

    def name_of(self, index: int) -> str:
        return str(self.paths[index])


@dataclass(frozen=True)
class Subset:
    images: Images
    rows: np.ndarray

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: int) -> np.ndarray:
        return self.images[int(self.rows[index])]

    def name_of(self, index: int) -> str:
        return self.images.name_of(int(self.rows[index]))


@dataclass(frozen=True)
class Identities:
    """Images of known people.

    Attributes:
        labels: Each image's place in ``names``.
        fingerprint: A digest of the content, whatever folder it is in.
    """

    images: Images
    labels: np.ndarray
    names: list[str]
    fingerprint: str

    def only(self, chosen: np.ndarray) -> "Identities":
        """Those for which ``chosen [identities]`` is true, numbered from 0."""
        rows = np.flatnonzero(chosen[self.labels])
        labels = (np.cumsum(chosen) - 1)[self.labels[rows]]
        names = [self.names[place] for place in np.flatnonzero(chosen)]
        return Identities(Subset(self.images, rows), labels, names, self.fingerprint)


@dataclass(frozen=True)
class PairSet:
    """Images, which of them to compare, and the people in them if those have names."""

    images: Images
    pairs: Pairs
    people: Sequence[str] = ()


@dataclass(frozen=True, eq=False)
class TrainingFaces(Samples):
    """``(image [3, H, W], identity)``."""

    images: Images
    labels: np.ndarray
    size: tuple[int, int]
    uses_draws = False

    def __len__(self) -> int:
        return len(self.labels)

    def name_of(self, index: int) -> str:
        return self.images.name_of(index)

    def load(self, index: int, rng: np.random.Generator | None) -> tuple[Tensor, int]:
        return channels_first(resize(self.images[index], self.size)), int(self.labels[index])


@dataclass(eq=False)
class ScoredFaces(Samples):
    """``(image [3, H, W], id)`` for the images of some pair sets, one set after another."""

    sets: dict[str, PairSet]
    size: tuple[int, int]
    _starts: np.ndarray = field(init=False)

    def __post_init__(self) -> None:
        self._starts = np.cumsum([0, *(len(one.images) for one in self.sets.values())])

    @property
    def pairs(self) -> dict[str, Pairs]:
        return {name: one.pairs for name, one in self.sets.items()}

    def __len__(self) -> int:
        return int(self._starts[-1])

    def load(self, index: int, rng: np.random.Generator | None) -> tuple[Tensor, int]:
        images, row = self._locate(index)
        return channels_first(resize(images[row], self.size)), index

    def name_of(self, index: int) -> str:
        images, row = self._locate(index)
        return images.name_of(row)

    def _locate(self, index: int) -> tuple[Images, int]:
        place = int(self._starts.searchsorted(index, side="right")) - 1
        return list(self.sets.values())[place].images, index - int(self._starts[place])
