"""Labelled images from any format, and the batches that they make."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np
import torch
from torch import Tensor

from lit_tasks.classification.transforms import centre_crop, random_resized_crop
from lit_tasks.core.errors import InputError, some_of
from lit_tasks.core.images import channels_first, with_channels
from lit_tasks.core.sampling import Draw, Samples


@dataclass(frozen=True)
class Source:
    """What a format's reader gives.

    Attributes:
        images: All images, uint8 ``[N, H, W, C]``, or a function from an index to one.
        labels: ``[N]``, indices into ``names``.
        names: The class names.
        identity: An array that differs between two data sets, such as their file names.
    """

    images: np.ndarray | Callable[[int], np.ndarray]
    labels: np.ndarray
    names: list[str]
    identity: np.ndarray

    def image(self, index: int) -> np.ndarray:
        return self.images(index) if callable(self.images) else self.images[index]

    def with_names(self, names: list[str], where: Path) -> Self:
        """The same samples, labelled by the place of each class in ``names``."""
        places = {name: place for place, name in enumerate(names)}
        if unknown := [name for name in self.names if name not in places]:
            raise InputError(
                f"{where} has classes that the training split lacks: {some_of(unknown)}. "
                "Rename or remove them."
            )
        labels = np.array([places[name] for name in self.names])[self.labels]
        return replace(self, labels=labels, names=names)


@dataclass(frozen=True, eq=False)
class ClassSamples(Samples):
    """Some ``rows`` of a source, at one size. It is fetched a whole batch at a time."""

    source: Source
    rows: np.ndarray
    size: tuple[int, int]
    channels: int
    min_crop_area: float
    eval_crop: float

    def __len__(self) -> int:
        return len(self.rows)

    def load(self, index: int, rng: np.random.Generator | None) -> tuple[Tensor, int]:
        row = self.rows[index]
        image = self.source.image(row)
        if rng is not None and self.min_crop_area < 1:
            image = random_resized_crop(image, self.size, self.min_crop_area, rng)
        else:
            image = centre_crop(image, self.size, self.eval_crop)
        return channels_first(with_channels(image, self.channels)), int(self.source.labels[row])

    def __getitems__(self, keys: Sequence[int | Draw]) -> tuple[Tensor, Tensor]:
        rows = self.rows[[key.sample if isinstance(key, Draw) else key for key in keys]]
        images = self.source.images
        uncropped = self.min_crop_area == self.eval_crop == 1
        if uncropped and not callable(images) and images.shape[1:] == (*self.size, self.channels):
            pixels = torch.from_numpy(images[rows]).permute(0, 3, 1, 2)
        else:
            pixels = torch.stack([self[key][0] for key in keys])
        return pixels, torch.from_numpy(self.source.labels[rows])
