"""OneFlow's OFRecord: files ``part-*`` of an ``encoded`` image and a ``label`` per record."""

import struct
from collections.abc import Sequence
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from lit_tasks.core.data import packs
from lit_tasks.core.data.index import LabelledImages
from lit_tasks.core.data.packs import read_exactly
from lit_tasks.core.io.decoding import decode_image
from lit_tasks.face.formats.features import first_value, parse_features

KINDS = ("bytes", "float", "double", "int32", "int64")


def open_ofrecords(paths: Sequence[Path]) -> LabelledImages:
    return packs.open_scanned_pack(paths, _read_label, _read_image)


def _read_label(file: BinaryIO) -> int:
    return first_value(_read_features(file), "label", int)


def _read_features(file: BinaryIO) -> dict[str, Any]:
    (length,) = struct.unpack("<q", read_exactly(file, 8))
    return parse_features(read_exactly(file, length), KINDS, wrapped=False)


def _read_image(file: BinaryIO, source: str) -> np.ndarray:
    return decode_image(first_value(_read_features(file), "encoded", bytes), source)
