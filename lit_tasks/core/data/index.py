"""Images by number, wherever they are stored, and their labels."""

from dataclasses import dataclass

import numpy as np

from lit_tasks.core.io.images import read_image
from lit_tasks.core.io.paths import PathList


class Images:
    """RGB or grey images ``[H, W, C]`` that are decoded on request."""

    def __len__(self) -> int:
        raise NotImplementedError

    def read(self, index: int) -> np.ndarray:
        raise NotImplementedError

    def name_of(self, index: int) -> str:
        """The file or record that an image comes from."""
        raise NotImplementedError

    @property
    def identity(self) -> np.ndarray:
        """An array that differs between two data sets, whatever folder they are in."""
        raise NotImplementedError


@dataclass(frozen=True)
class ImageFiles(Images):
    paths: PathList

    def __len__(self) -> int:
        return len(self.paths)

    def read(self, index: int) -> np.ndarray:
        return read_image(self.paths[index])

    def name_of(self, index: int) -> str:
        return str(self.paths[index])

    @property
    def identity(self) -> np.ndarray:
        return self.paths.names


@dataclass(frozen=True)
class Subset(Images):
    images: Images
    rows: np.ndarray

    def __len__(self) -> int:
        return len(self.rows)

    def read(self, index: int) -> np.ndarray:
        return self.images.read(int(self.rows[index]))

    def name_of(self, index: int) -> str:
        return self.images.name_of(int(self.rows[index]))


@dataclass(frozen=True)
class LabelledImages:
    """Images of classes or identities. ``labels [N]`` index into ``names``."""

    images: Images
    labels: np.ndarray
    names: list[str]

    def only(self, chosen: np.ndarray) -> "LabelledImages":
        """The images of the names for which ``chosen`` is true, labelled from 0."""
        rows = np.flatnonzero(chosen[self.labels])
        labels = (np.cumsum(chosen) - 1)[self.labels[rows]]
        names = [self.names[place] for place in np.flatnonzero(chosen)]
        return LabelledImages(Subset(self.images, rows), labels, names)
