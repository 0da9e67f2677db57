"""Conversions to the files that insightface's tools read."""

import csv
import io
import logging
import os
from collections.abc import Iterator
from pathlib import Path
from typing import cast

import numpy as np

from lit_tasks.core.data.index import ImageFiles, LabelledImages, Subset
from lit_tasks.core.data.label_folders import read_label_folders
from lit_tasks.core.data.label_lists.splits import read_label_lists
from lit_tasks.core.errors import InputError
from lit_tasks.core.io.decoding import decode_image, decode_pixels, image_bytes
from lit_tasks.core.io.files import atomic_write
from lit_tasks.core.io.folders import split_folder
from lit_tasks.core.io.images import encode_image, resize
from lit_tasks.core.io.paths import PathList
from lit_tasks.core.io.progress import in_parallel
from lit_tasks.face.detector import FaceDetector
from lit_tasks.face.formats.layout import LISTS, identity_folders, read_any_pair_list
from lit_tasks.face.formats.pair_bin import write_pair_bin
from lit_tasks.face.formats.recordio import write_recordio
from lit_tasks.face.pairs import choose_held_out, draw_pairs
from lit_tasks.face.photos import Aligner
from lit_tasks.face.preprocessing import Preprocessing

log = logging.getLogger(__name__)

JPEG_START, PNG_START, EXIF_MARK = b"\xff\xd8", b"\x89PNG", b"Exif\0\0"


def pack_faces(
    input: Path,
    output: Path,
    image_size: int = 112,
    val_identities: float = 0,
    align: bool | None = None,
    detector: str | None = None,
) -> None:
    """Pack identity folders into RecordIO that insightface reads.

    Args:
        input: A folder of identity folders, or one that has them in train/.
        output: The folder for train.rec, train.idx and property.
        image_size: The side that faces are stretched to. A JPEG or PNG of that size is kept as is.
        val_identities: How many identities to leave out of the pack, for the pairs of val.bin.
            Below 1 it is a share of them, but at most 500.
        align: Whether to find and align each image's face; by default judged from a sample.
        detector: YuNet's file, or its name on the hub.
    """
    rec, val = output / "train.rec", output / "val.bin"
    _refuse_to_overwrite(rec, *([val] if val_identities else []))
    paths, found = _read_folders(input, "train")
    held_out = np.zeros(len(found.names), bool)
    if val_identities:
        held_out = choose_held_out(found.labels, val_identities)
    faces, for_val = _Faces(paths, image_size, align, detector), held_out[found.labels]
    rows = faces.to_train_on(np.flatnonzero(~for_val))
    kept, labels = np.unique(found.labels[rows], return_inverse=True)
    if val_identities:
        pairs = draw_pairs(found.labels[for_val])
        pairs[:, :2] = np.flatnonzero(for_val)[pairs[:, :2]]
        val_pairs = faces.encoded_pairs(pairs)
    write_recordio(rec, faces.encoded(rows), labels, [found.names[label] for label in kept])
    with atomic_write(output / "property") as file:
        file.write(f"{len(kept)},{image_size},{image_size}\n".encode())
    log.info(f"Wrote {len(rows):,} images of {len(kept):,} identities to {rec}.")
    if val_identities:
        write_pair_bin(val, *val_pairs)
        log.info(f"Wrote {len(val_pairs[1]):,} pairs of {held_out.sum():,} others to {val}.")


def make_pair_list(input: Path, output: Path) -> None:
    """Draw up to 3,000 pairs of each kind, and write them as a pair list.

    Args:
        input: A folder of identity folders that training never sees, or one that has them in val/.
        output: The list to write, such as pairs.txt. Its paths are relative to it.
    """
    _refuse_to_overwrite(output)
    paths, found = _read_folders(input, "val")
    rows, text = draw_pairs(found.labels), io.StringIO()
    folder = Path(os.path.relpath(paths.folder.resolve(), output.resolve().parent))
    paths = PathList(folder, paths.names)
    csv.writer(text, delimiter=" ", lineterminator="\n").writerows(
        (paths[first].as_posix(), paths[second].as_posix(), same) for first, second, same in rows
    )
    with atomic_write(output) as file:
        file.write(os.fsencode(text.getvalue()))
    log.info(f"Wrote {len(rows):,} pairs to {output}.")


def make_pair_bin(
    input: Path,
    output: Path,
    image_size: int = 112,
    align: bool | None = None,
    detector: str | None = None,
) -> None:
    """Write a verification set as a .bin file that insightface reads.

    Args:
        input: A pair list, LFW's pairs.txt, or a folder of identity folders to draw pairs from.
        output: The file to write, such as val.bin.
        image_size: The side that faces are stretched to. A JPEG or PNG of that size is kept as is.
        align: Whether to find and align each image's face; by default judged from a sample.
        detector: YuNet's file, or its name on the hub.
    """
    _refuse_to_overwrite(output)
    if input.is_dir():
        paths, found = _read_folders(input, "val")
        rows = draw_pairs(found.labels)
    else:
        paths, rows = read_any_pair_list(input)
    write_pair_bin(output, *_Faces(paths, image_size, align, detector).encoded_pairs(rows))
    log.info(f"Wrote {len(rows):,} pairs to {output}.")


def _read_folders(root: Path, split: str) -> tuple[PathList, LabelledImages]:
    if not root.is_dir():
        raise InputError(f"There is no folder {root}. Set --input to the identities' folder.")
    listed = read_label_lists(root, LISTS).splits
    found = listed.get(split) or (None if split_folder(root, split) else listed.get("train"))
    found = found or read_label_folders(identity_folders(root, split))
    return cast(ImageFiles, found.images).paths, found


def _refuse_to_overwrite(*paths: Path) -> None:
    for path in paths:
        if path.exists():
            raise InputError(f"{path} exists. Remove it, or choose another --output.")


class _Faces:
    """Some files' faces, encoded at one side, and aligned first if they are in photos."""

    def __init__(
        self, paths: PathList, side: int, align: bool | None, detector: str | None
    ) -> None:
        self.files, self.side = ImageFiles(paths), side
        self.white_level = self.files.white_level()
        settings: Preprocessing = {"size": (side, side), "white_level": self.white_level}
        self.aligner = Aligner(FaceDetector(detector), settings)
        self.align = self.aligner.decide(self.files) if align is None else align

    def to_train_on(self, rows: np.ndarray) -> np.ndarray:
        if not self.align:
            return rows
        return rows[self.aligner.align(Subset(self.files, rows)).rows_to_train_on()]

    def encoded_pairs(self, pairs: np.ndarray) -> tuple[list[bytes], np.ndarray]:
        used, places = np.unique(pairs[:, :2], return_inverse=True)
        return list(self.encoded(used)), np.column_stack([places.reshape(-1, 2), pairs[:, 2]])

    def encoded(self, rows: np.ndarray) -> Iterator[bytes]:
        faces = self.aligner.align(Subset(self.files, rows)).to_score() if self.align else None

        def encode(place: int) -> bytes:
            if faces is None:
                return _encoded(self.files.paths[rows[place]], self.side, self.white_level)
            return encode_image(resize(faces.read(place), (self.side, self.side)), ".jpg")

        return in_parallel(encode, range(len(rows)), "Reading")


def _encoded(path: Path, side: int, white_level: int | None) -> bytes:
    data = image_bytes(path)
    image = decode_image(data, path, {"white_level": white_level})
    # Some of insightface's decoders would ignore an EXIF rotation, and all of them transparency.
    plain_png = data.startswith(PNG_START) and np.array_equal(image, decode_pixels(data, path)[0])
    portable = (plain_png or data.startswith(JPEG_START)) and EXIF_MARK not in data
    if portable and image.shape[:2] == (side, side):
        return data
    return encode_image(resize(image, (side, side)), ".jpg")
