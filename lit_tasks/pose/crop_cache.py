"""A cache of each person cut from their photo, so that training decodes only what it can use."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

import numpy as np

from lit_tasks.core.errors import InputError
from lit_tasks.core.io.blobs import Blobs, write_blobs
from lit_tasks.core.io.cache import cached_folder, digest, files_digest, mapped_array, path_digest
from lit_tasks.core.io.decoding import Decoding, decode_image
from lit_tasks.core.io.images import encode_image, resize
from lit_tasks.core.io.progress import in_parallel
from lit_tasks.pose.formats.photos import Photos

# A region's blob, and the source x, y of its first pixel and of a step to the next.
REGION = np.dtype([("blob", "i8"), ("origin", "f8", 2), ("step", "f8", 2)])


@dataclass(frozen=True)
class CropCache:
    blobs: Blobs
    index: np.ndarray

    def read(self, row: int, matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
        """The region, and ``matrix`` changed to start from its pixels; None for a damaged photo."""
        number, origin, step = self.index[row]
        if not (blob := self.blobs[number]):
            return None
        image = decode_image(blob, self.blobs.path)
        return image, np.column_stack([matrix[:, :2] * step, matrix[:, :2] @ origin + matrix[:, 2]])


def cache_crops(
    photos: Photos,
    images: np.ndarray,
    decoding: Decoding,
    reach: Callable[[int], tuple[np.ndarray, float]],
    settings: str,
    labels: str,
) -> CropCache:
    """Build the cache, unless it is there.

    Args:
        photos: The image files.
        images: Each person's image number.
        decoding: How to read them.
        reach: The corners of what a person's crops can show, and their greatest scale.
        settings: Those that ``reach`` follows from. Each has a cache of its own.
        labels: A digest of the labels that it follows from. New ones replace that cache.
    """
    order = np.argsort(images, kind="stable")
    numbers, starts = np.unique(images[order], return_index=True)
    by_photo = np.split(order, starts[1:])

    index = np.zeros(len(images), REGION)
    index["blob"][order] = np.arange(len(order))

    def cut_photo(rows: np.ndarray) -> list[bytes]:
        try:
            photo = photos.read(images[rows[0]], decoding)
        except InputError:
            return [b""] * len(rows)
        blobs, index["origin"][rows], index["step"][rows] = zip(
            *(_cut(photo, *reach(row)) for row in rows), strict=True
        )
        return list(blobs)

    def build(folder: Path) -> None:
        write_blobs(folder, chain.from_iterable(in_parallel(cut_photo, by_photo, "Caching crops")))
        np.save(folder / "index", index)

    name = [
        settings,
        path_digest(photos.paths.folder),
        *(str(decoding.get(key)) for key in Decoding.__annotations__),
    ]
    sources = np.array([labels, files_digest(photos.paths[n] for n in numbers)])
    version = digest(sources, images, photos.upright)
    folder = cached_folder(f"crops-2-{digest(np.array(name))}", build, version)
    return CropCache(Blobs(folder), mapped_array(folder / "index.npy"))


def _cut(
    photo: np.ndarray, corners: np.ndarray, scale: float
) -> tuple[bytes, np.ndarray, np.ndarray]:
    sides = np.array(photo.shape[1::-1])
    first = np.floor(corners[0]).astype(int).clip(0, sides - 1)
    end = np.ceil(corners[1]).astype(int).clip(first + 1, sides)
    width, height = np.ceil((end - first) * min(1, scale)).astype(int).tolist()
    region = resize(photo[first[1] : end[1], first[0] : end[0]], (height, width))
    step = (end - first) / (width, height)
    return encode_image(region, ".jpg"), first + (step - 1) / 2, step
