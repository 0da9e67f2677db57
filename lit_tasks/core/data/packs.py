"""What the record formats share: an index built once, and random access through it."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import numpy as np

from lit_tasks.core.data.index import Images, LabelledImages
from lit_tasks.core.errors import InputError
from lit_tasks.core.io.cache import cached_folder, digest, files_digest, mapped_array, path_digest
from lit_tasks.core.io.decoding import Decoding
from lit_tasks.core.io.progress import tracked

RECORD = np.dtype([("file", "i4"), ("key", "i8"), ("offset", "i8"), ("label", "i8")])
MAX_RECORD_BYTES = 2**28
REMEDY = "Copy or build the pack again."


class DamagedRecord(Exception):
    """What is wrong with a record. The caller knows where it is."""


def read_exactly(file: BinaryIO, size: int) -> bytes:
    if not 0 <= size <= MAX_RECORD_BYTES:
        raise DamagedRecord(f"its length, {size:,} bytes, is not one of a record")
    data = file.read(size)
    if len(data) < size:
        raise DamagedRecord("the file ends inside it")
    return data


def damaged(path: Path, key: int, offset: int, problem: object) -> InputError:
    return InputError(f"{path}, record {key} at byte {offset:,}: {problem}. {REMEDY}")


def scan(
    paths: Sequence[Path], read_label: Callable[[BinaryIO], int]
) -> Iterator[tuple[int, int, int, int]]:
    """The ``RECORD`` of everything in some files, by reading them from start to end."""
    for number, path in enumerate(paths):
        key, size = 0, path.stat().st_size
        with path.open("rb") as file:
            while (offset := file.tell()) < size:
                try:
                    yield number, key, offset, read_label(file)
                except DamagedRecord as problem:
                    raise damaged(path, key, offset, problem) from None
                key += 1


@dataclass(frozen=True)
class PackedImages(Images):
    """Images in record files. ``read_image`` takes the file at a record, and the place's name."""

    paths: Sequence[Path]
    records: np.ndarray
    read_image: Callable[[BinaryIO, str], np.ndarray]

    def __len__(self) -> int:
        return len(self.records)

    def read(self, index: int, decoding: Decoding | None = None) -> np.ndarray:
        number, key, offset, _ = self.records.item(index)
        path = self.paths[number]
        # Opened for each record, so that workers share no file position.
        try:
            with path.open("rb") as file:
                file.seek(offset)
                return self.read_image(file, f"{path}, record {key},")
        except (DamagedRecord, OSError) as problem:
            raise damaged(path, key, offset, problem) from None

    def name_of(self, index: int) -> str:
        number, key, *_ = self.records.item(index)
        return f"{self.paths[number]}, record {key}"

    @property
    def identity(self) -> np.ndarray:
        return self.records


def open_scanned_pack(
    paths: Sequence[Path],
    read_label: Callable[[BinaryIO], int],
    read_image: Callable[[BinaryIO, str], np.ndarray],
) -> LabelledImages:
    """``open_pack`` for a format that has no index of its own."""
    walk = scan(paths, read_label)
    return open_pack(paths, lambda: np.fromiter(tracked(walk, "Indexing"), RECORD), read_image)


def open_pack(
    paths: Sequence[Path],
    index: Callable[[], np.ndarray],
    read_image: Callable[[BinaryIO, str], np.ndarray],
    other_sources: Iterable[Path] = (),
    settings: Sequence[str] = (),
) -> LabelledImages:
    """A pack's classes or identities, named by their labels, which may also be text.

    ``index`` lists its ``RECORD``s, once for each of the ``settings`` that it depends on.
    """

    def build(folder: Path) -> None:
        records = index()
        if not len(records):
            raise InputError(f"{paths[0]} holds no images. {REMEDY}")
        names, labels = np.unique(records["label"], return_inverse=True)
        for name, array in {"records": records, "names": names, "labels": labels}.items():
            np.save(folder / name, array)

    folder = cached_folder(
        f"pack-1-{digest(np.array([*map(path_digest, paths), *settings]))}",
        build,
        files_digest([*paths, *other_sources]),
    )
    return LabelledImages(
        PackedImages(paths, mapped_array(folder / "records.npy"), read_image),
        mapped_array(folder / "labels.npy"),
        [str(label) for label in np.load(folder / "names.npy").tolist()],
    )
