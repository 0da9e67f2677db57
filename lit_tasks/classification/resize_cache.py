"""Large photos shrunk once into the cache, so that training decodes less."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from lit_tasks.core.data.index import ImageFiles, Images
from lit_tasks.core.errors import InputError
from lit_tasks.core.io.blobs import Blobs, write_blobs
from lit_tasks.core.io.cache import cached_folder, files_digest, path_digest
from lit_tasks.core.io.decoding import Decoding, decode_image, read_image
from lit_tasks.core.io.images import encode_image, resize
from lit_tasks.core.io.paths import PathList
from lit_tasks.core.io.progress import in_parallel


@dataclass(frozen=True)
class ResizedFiles(ImageFiles):
    blobs: Blobs

    def read(self, index: int, decoding: Decoding | None = None) -> np.ndarray:
        blob = self.blobs[index]
        return decode_image(blob, self.blobs.path) if blob else super().read(index, decoding)


def cache_resized(images: Images, side: int, decoding: Decoding) -> Images:
    """Read from JPEGs in the cache, whose shorter side is at most ``side``."""
    if not isinstance(images, ImageFiles):
        return images
    paths, rows = images.paths, range(len(images))

    def build(folder: Path) -> None:
        write_blobs(folder, in_parallel(partial(_shrink, paths, side, decoding), rows, "Resizing"))

    settings = f"{side}-{decoding.get('white_level')}-{decoding.get('transparency')}"
    name = f"resized-2-{settings}-{path_digest(paths.folder)}"
    folder = cached_folder(name, build, files_digest(paths[n] for n in rows))
    return ResizedFiles(paths, Blobs(folder))


def _shrink(paths: PathList, side: int, decoding: Decoding, index: int) -> bytes:
    """Nothing for a file that is small enough or unreadable: that is read in place."""
    try:
        image = read_image(paths[index], decoding)
    except InputError:
        return b""
    scale = side / min(image.shape[:2])
    rows, columns = (round(length * scale) for length in image.shape[:2])
    return encode_image(resize(image, (rows, columns)), ".jpg") if scale < 1 else b""
