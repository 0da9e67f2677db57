"""Random pixels with random labels, to time training at any number of identities."""

import re
from dataclasses import dataclass

import numpy as np

from lit_tasks.core.data.index import Images, LabelledImages
from lit_tasks.core.io.decoding import Decoding

ROOT = re.compile(r":noise:([1-9][0-9]*)")
MIN_IMAGES, DISTINCT_IMAGES = 1_000_000, 64


@dataclass(frozen=True)
class NoiseImages(Images):
    pixels: np.ndarray
    count: int

    def __len__(self) -> int:
        return self.count

    def read(self, index: int, decoding: Decoding | None = None) -> np.ndarray:
        return self.pixels[index % len(self.pixels)]

    def name_of(self, index: int) -> str:
        return f"noise image {index}"


def make_noise(root: str, size: tuple[int, int]) -> LabelledImages:
    identities = int(root.rpartition(":")[2])
    count = max(MIN_IMAGES, identities)
    pixels = np.random.default_rng(0).integers(
        256, size=(DISTINCT_IMAGES, *size, 3), dtype=np.uint8
    )
    labels, names = np.arange(count) % identities, list(map(str, range(identities)))
    return LabelledImages(NoiseImages(pixels, count), labels, names)
