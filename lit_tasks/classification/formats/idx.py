"""IDX files, as MNIST and Fashion-MNIST come in."""

import gzip
import math
import re
import struct
import zlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from lit_tasks.core.data.index import Images, LabelledImages
from lit_tasks.core.errors import InputError, some_of
from lit_tasks.core.io.decoding import Decoding

SPLIT_PREFIXES = {"train": "train", "val": "val", "test": "t10k|test"}
MAX_IDX_BYTES = 2**32
UINT8_MAGIC = b"\0\0\x08"


@dataclass(frozen=True)
class ArrayImages(Images):
    """``pixels [N, H, W, C]`` of one file."""

    pixels: np.ndarray
    path: Path

    def __len__(self) -> int:
        return len(self.pixels)

    def read(self, index: int, decoding: Decoding | None = None) -> np.ndarray:
        return self.pixels[index]

    def name_of(self, index: int) -> str:
        return f"{self.path}, image {index}"

    @property
    def identity(self) -> np.ndarray:
        return self.pixels


def find_idx(root: Path, split: str, content: str = "images") -> Path | None:
    """The file like ``train-images-idx3-ubyte[.gz]`` of a split, if ``root`` has one."""
    pattern = rf"([^.].*-)?({SPLIT_PREFIXES[split]})-{content}[-.]idx\d-ubyte(\.gz)?"
    found = sorted(p for p in root.iterdir() if re.fullmatch(pattern, p.name, re.IGNORECASE))
    found = [path for path in found if path.is_file()]
    if len({path.name.removesuffix(".gz") for path in found}) > 1:
        names = some_of(path.name for path in found)
        raise InputError(f"{root} has several IDX sets: {names}. Give each a folder of its own.")
    return found[0] if found else None


def read_idx_split(root: Path, split: str) -> LabelledImages | None:
    """A split's images and labels, in memory. Classes are named by their numbers."""
    images_path, labels_path = find_idx(root, split), find_idx(root, split, "labels")
    if images_path is None:
        return None
    if labels_path is None:
        raise InputError(f"{images_path} has no labels file beside it. Add it.")
    images, labels = read_idx(images_path), read_idx(labels_path)
    if images.ndim not in (3, 4) or labels.shape != images.shape[:1] or not labels.size:
        raise InputError(
            f"{images_path} holds {images.shape} and {labels_path.name} holds {labels.shape}. "
            "Expected N images and N labels of one data set."
        )
    values, labels = np.unique(labels, return_inverse=True)
    images = images.reshape(*images.shape[:3], -1)
    return LabelledImages(ArrayImages(images, images_path), labels, list(map(str, values)))


def read_idx(path: Path) -> np.ndarray:
    """One uint8 IDX array, gzipped or not."""
    damaged = f"{path} is cut short, or is not an IDX file of bytes. Download it again."
    try:
        with (gzip.open if path.suffix.lower() == ".gz" else open)(path, "rb") as file:
            magic, dimensions = struct.unpack(">3sB", file.read(4))
            shape = struct.unpack(f">{dimensions}I", file.read(4 * dimensions))
            if magic != UINT8_MAGIC or not 0 < dimensions <= 4 or 0 in shape:
                raise InputError(damaged)
            if math.prod(shape) > MAX_IDX_BYTES:
                raise InputError(f"{path} claims {shape} bytes, over 4 GiB. Replace or split it.")
            array = np.empty(shape, np.uint8)
            # Reading on to the end has gzip verify its checksum.
            if file.readinto(array.data.cast("B")) != array.size or file.read(1):  # type: ignore[union-attr]
                raise InputError(damaged)
    except (gzip.BadGzipFile, EOFError, zlib.error, struct.error, MemoryError) as error:
        raise InputError(damaged) from error
    return array
