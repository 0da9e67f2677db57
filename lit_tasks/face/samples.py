"""Faces as data sets, whatever files they come from."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from lit_tasks.core.data.index import Images
from lit_tasks.core.data.samples import ImageBatch, Samples
from lit_tasks.face.preprocessing import Preprocessing, preprocess
from lit_tasks.face.protocols import Pairs, TemplatePairs


@dataclass(frozen=True)
class PairSet:
    """Images, which of them to compare, and the people in them if those have names.

    ``is_aligned`` says that the format itself has aligned faces.
    """

    images: Images
    pairs: Pairs
    people: Sequence[str] = ()
    is_aligned: bool = False


@dataclass(frozen=True, eq=False)
class TrainingFaces(Samples):
    """``(image [3, H, W], identity)``."""

    images: Images
    labels: np.ndarray
    preprocessing: Preprocessing
    uses_draws = False

    def __len__(self) -> int:
        return len(self.labels)

    def name_of(self, index: int) -> str:
        return self.images.name_of(index)

    @property
    def files(self) -> Images:
        return self.images

    def load(self, index: int, rng: np.random.Generator | None) -> ImageBatch:
        return ImageBatch(
            preprocess(self.images.read(index, self.preprocessing), self.preprocessing),
            int(self.labels[index]),
        )


@dataclass(eq=False)
class ScoredFaces(Samples):
    """``(image [3, H, W], id)`` for the images of some pair sets, one set after another."""

    sets: dict[str, PairSet]
    preprocessing: Preprocessing
    _starts: np.ndarray = field(init=False)

    def __post_init__(self) -> None:
        self._starts = np.cumsum([0, *(len(one.images) for one in self.sets.values())])

    @property
    def pairs(self) -> dict[str, Pairs]:
        return {name: one.pairs for name, one in self.sets.items()}

    @property
    def subjects(self) -> list[str]:
        return [name for one in self.sets.values() for name in one.people]

    @property
    def files(self) -> Images:
        return next(iter(self.sets.values())).images

    @property
    def label_keys(self) -> np.ndarray | None:
        """How many pairs of one person each image is in."""
        pairs = next(iter(self.pairs.values()))
        if isinstance(pairs, TemplatePairs):
            return None
        mates = pairs.rows[pairs.rows[:, 2] > 0, :2]
        return np.bincount(mates.ravel(), minlength=pairs.num_images).astype(np.uint64)

    def __len__(self) -> int:
        return int(self._starts[-1])

    def load(self, index: int, rng: np.random.Generator | None) -> ImageBatch:
        images, row = self._locate(index)
        return ImageBatch(
            preprocess(images.read(row, self.preprocessing), self.preprocessing), index
        )

    def name_of(self, index: int) -> str:
        images, row = self._locate(index)
        return images.name_of(row)

    def _locate(self, index: int) -> tuple[Images, int]:
        place = int(self._starts.searchsorted(index, side="right")) - 1
        return list(self.sets.values())[place].images, index - int(self._starts[place])
