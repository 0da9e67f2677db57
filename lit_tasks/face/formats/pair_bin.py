"""insightface's ``.bin``: a pickle of 2N encoded images and N booleans."""

import pickle
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from lit_tasks.core.data.index import Images
from lit_tasks.core.errors import InputError
from lit_tasks.core.io.decoding import Decoding, decode_image
from lit_tasks.core.io.files import atomic_write
from lit_tasks.core.io.pickles import read_pickle
from lit_tasks.face.protocols import Pairs
from lit_tasks.face.samples import PairSet


@dataclass(frozen=True)
class EncodedImages(Images):
    """Image files end to end in one array, and where each first stood in ``path``."""

    path: Path
    data: np.ndarray
    bounds: np.ndarray
    places: np.ndarray

    def __len__(self) -> int:
        return len(self.places)

    def read(self, index: int, decoding: Decoding | None = None) -> np.ndarray:
        encoded = self.data[self.bounds[index] : self.bounds[index + 1]]
        return decode_image(encoded, f"{self.name_of(index)},", decoding)

    def name_of(self, index: int) -> str:
        return f"{self.path}, image {self.places[index]}"


def read_pair_bin(path: Path) -> PairSet:
    """The file's pairs. An image that is in several of them is kept, and embedded, once."""
    try:
        images, flags = read_pickle(path)
        same = np.asarray(flags).astype(bool).reshape(-1)
        ids: dict[bytes, int] = {}
        sides = np.array([ids.setdefault(_encoded(image), len(ids)) for image in images])
        rows = np.column_stack([sides.reshape(len(same), 2), same])
    except InputError:
        raise
    except (TypeError, ValueError) as error:
        raise InputError(
            f"{path} does not hold 2N encoded images and N booleans. "
            "Make it with `lit-tasks prepare bin`."
        ) from error
    if same.all() or not same.any():
        raise InputError(f"{path} needs pairs of both kinds: the same person, and two people.")
    data, bounds = np.frombuffer(b"".join(ids), np.uint8), np.cumsum([0, *map(len, ids)])
    places = np.unique(sides, return_index=True)[1]
    return PairSet(
        EncodedImages(path, data, bounds, places), Pairs(rows, len(ids)), is_aligned=True
    )


def _encoded(image: Any) -> bytes:
    if isinstance(image, np.ndarray) and (image.dtype != np.uint8 or image.squeeze().ndim > 1):
        raise TypeError("not an encoded image")
    return bytes(memoryview(image))  # type: ignore[arg-type]


def write_pair_bin(path: Path, images: Sequence[bytes], rows: np.ndarray) -> None:
    """Write the pairs ``(first, second, same)`` of some encoded images."""
    sides = [images[index] for index in rows[:, :2].ravel()]
    with atomic_write(path) as file:
        pickle.dump((sides, rows[:, 2].astype(bool).tolist()), file, protocol=4)
