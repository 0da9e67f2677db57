"""TFRecord as InsightFace-tensorflow writes it: raw RGB ``img``, its ``shape`` and a ``label``."""

import math
import struct
from collections.abc import Sequence
from pathlib import Path
from typing import Any, BinaryIO

import google_crc32c
import numpy as np

from lit_tasks.core.data import packs
from lit_tasks.core.data.index import LabelledImages
from lit_tasks.core.data.packs import DamagedRecord, read_exactly
from lit_tasks.face.formats.features import first_value, parse_features

KINDS = ("bytes", "float", "int64")


def open_tfrecords(paths: Sequence[Path]) -> LabelledImages:
    return packs.open_scanned_pack(paths, _read_label, _read_image)


def _read_label(file: BinaryIO) -> int:
    return first_value(_read_features(file), "label", int)


def _read_checked(file: BinaryIO, size: int) -> bytes:
    data = read_exactly(file, size)
    crc = google_crc32c.value(data)
    masked = ((crc >> 15 | crc << 17) + 0xA282EAD8) % 2**32
    if read_exactly(file, 4) != struct.pack("<I", masked):
        raise DamagedRecord("its checksum is wrong, or the file is compressed")
    return data


def _read_features(file: BinaryIO) -> dict[str, Any]:
    (length,) = struct.unpack("<Q", _read_checked(file, 8))
    return parse_features(_read_checked(file, length), KINDS, wrapped=True)


def _read_image(file: BinaryIO, source: str) -> np.ndarray:
    features = _read_features(file)
    pixels, shape = first_value(features, "img", bytes), list(features.get("shape", ()))
    if shape[2:] != [3] or min(shape) < 1 or math.prod(shape) != len(pixels):
        raise DamagedRecord(f"its {len(pixels):,} bytes are no raw RGB image of shape {shape}")
    return np.frombuffer(pixels, np.uint8).reshape(shape).copy()
