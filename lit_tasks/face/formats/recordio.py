"""MXNet's RecordIO, in which insightface publishes its training sets.

A record is one or more parts, each ``magic, kind and length, data, padding``. The writer splits
the data wherever the magic word stands in it on a multiple of four, and leaves that word out.
The data is ``flag, label, id, id2``, then ``flag`` more labels, then the image.
"""

import json
import struct
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np

from lit_tasks.core.data import packs
from lit_tasks.core.data.index import LabelledImages
from lit_tasks.core.data.packs import DamagedRecord, damaged, read_exactly
from lit_tasks.core.errors import InputError
from lit_tasks.core.io.decoding import decode_image
from lit_tasks.core.io.files import atomic_write, read_json
from lit_tasks.core.io.folders import files_in
from lit_tasks.core.io.progress import tracked
from lit_tasks.face.formats.numbers import read_numbers

MAGIC = 0xCED7230A
MAGIC_BYTES = struct.pack("<I", MAGIC)
WHOLE, FIRST, MIDDLE, LAST = range(4)
LENGTH_BITS = 29
HEADER = struct.Struct("<IfQQ")
# Labels and the header's keys are float32.
MAX_EXACT = 2**24
NAMES_FILE = "identities.json"
RECORDS_AT_ONCE = 2**14


class Record(NamedTuple):
    labels: tuple[float, ...]
    payload: bytes


def read_record(file: BinaryIO) -> Record:
    """The record at the file's position."""
    parts: list[bytes] = []
    kind = FIRST
    while kind in (FIRST, MIDDLE):
        magic, word = struct.unpack("<II", read_exactly(file, 8))
        kind, length = divmod(word, 2**LENGTH_BITS)
        if magic != MAGIC or kind not in ((MIDDLE, LAST) if parts else (WHOLE, FIRST)):
            raise DamagedRecord("no record starts there")
        parts.append(read_exactly(file, length + -length % 4)[:length])
    data = MAGIC_BYTES.join(parts)
    try:
        flag, label, *_ = HEADER.unpack_from(data)
        labels = struct.unpack_from(f"<{flag}f", data, HEADER.size) or (label,)
    except struct.error:
        raise DamagedRecord("it is too short for its labels") from None
    return Record(labels, data[HEADER.size + 4 * flag :])


def _read_image(file: BinaryIO, source: str) -> np.ndarray:
    return decode_image(read_record(file).payload, source)


def open_recordio(path: Path) -> LabelledImages:
    """A ``.rec`` file, through the ``.idx`` beside it if there is one."""
    listed = [idx for idx in files_in(path.parent, "*.idx") if idx.stem == path.stem][:1]
    found = packs.open_pack([path], lambda: _index(path, *listed), _read_image, listed)
    names_file = path.with_name(f"{path.stem}.{NAMES_FILE}")
    if not names_file.exists():
        return found
    names = read_json(names_file)
    try:
        return replace(found, names=[str(names[int(label)]) for label in found.names])
    except (ValueError, LookupError, TypeError) as error:
        raise InputError(f"{names_file} does not name each label of {path}. Remove it.") from error


def _index(path: Path, idx: Path | None = None) -> np.ndarray:
    if idx is None:
        walk = packs.scan([path], lambda file: len(read_record(file).labels))
        records = np.fromiter(tracked(walk, f"Indexing {path.name}"), packs.RECORD)
    else:
        records = _read_idx(idx, path)
    labels, has_image = _read_labels(path, records, idx)
    if idx is not None:
        _check_complete(path, idx, records, has_image)
    records, labels = records[has_image], labels[has_image]
    whole = np.isfinite(labels) & (labels == labels.round()) & (np.abs(labels) < 2**62)
    if not whole.all():
        _, key, offset, _ = records[~whole][0]
        raise damaged(path, key, offset, f"its label, {labels[~whole][0]}, is no identity")
    records["label"] = labels
    return records


def _read_idx(idx: Path, path: Path) -> np.ndarray:
    """Its records in the order of the file, which is the quickest to read."""
    table = read_numbers(idx, "key offset", np.int64)
    records = np.zeros(len(table), packs.RECORD)
    records["key"], records["offset"] = table[table[:, 1].argsort(kind="stable")].T
    for column in ("key", "offset"):
        values = np.sort(records[column])
        if len(repeated := values[1:][values[1:] == values[:-1]]):
            raise _wrong_idx(path, idx, f"it lists the {column} {repeated[0]} twice")
    return records


def _read_labels(
    path: Path, records: np.ndarray, idx: Path | None
) -> tuple[np.ndarray, np.ndarray]:
    """Each record's first label, and whether it has a payload."""
    size = path.stat().st_size
    words = np.memmap(path, "<u4", "r", shape=size // 4) if size >= 4 else np.zeros(1, "<u4")
    labels, has_image = np.empty(len(records), np.float32), np.empty(len(records), bool)
    for start in tracked(range(0, len(records), RECORDS_AT_ONCE), f"Indexing {path.name}"):
        chunk = slice(start, start + RECORDS_AT_ONCE)
        offsets = records["offset"][chunk]
        heads = np.asarray(
            words.take(offsets[:, None] // 4 + np.array([0, 1, 2, 3, 8]), mode="clip")
        )
        magic, length, flag = heads[:, :3].T.astype(np.int64)
        labels[chunk] = np.where(flag, heads[:, 4], heads[:, 3]).view(np.float32)
        payload = length - HEADER.size - 4 * flag
        has_image[chunk] = payload > 0
        plain = (magic == MAGIC) & (length < 2**LENGTH_BITS) & (payload >= 0)
        plain &= (offsets >= 0) & (offsets % 4 == 0) & (offsets + 8 + length <= size)
        # The rest are split into parts, or are wrong.
        for place in start + np.flatnonzero(~plain):
            record, _ = _read_listed(path, idx, records[place])
            labels[place], has_image[place] = record.labels[0], bool(record.payload)
    return labels, has_image


def _read_listed(path: Path, idx: Path | None, listed: np.void) -> tuple[Record, int]:
    """A record, and the offset of the next."""
    _, key, offset, _ = listed.item()
    with path.open("rb") as file:
        file.seek(max(0, offset))
        found = file.read(4)
        if idx is not None and len(found) == 4 and (found != MAGIC_BYTES or offset < 0):
            raise _wrong_idx(path, idx, f"no record starts at byte {offset:,}, where it puts {key}")
        file.seek(max(0, offset))
        try:
            return read_record(file), file.tell()
        except DamagedRecord as problem:
            raise damaged(path, key, offset, problem) from None


def _check_complete(path: Path, idx: Path, records: np.ndarray, has_image: np.ndarray) -> None:
    """Refuse an index that was cut short, and images that are missing or empty."""
    end = _read_listed(path, idx, records[-1])[1] if len(records) else 0
    if end < path.stat().st_size:
        raise _wrong_idx(path, idx, f"it lists nothing after byte {end:,}")
    keys, first_identity = records["key"], np.inf
    if (header := ~has_image & (keys == 0)).any():
        labels = _read_listed(path, idx, records[header][0])[0].labels
        # Images are the keys from 1 to just below its first label, which float32 may have rounded.
        first_identity = labels[0] - labels[0] // MAX_EXACT if len(labels) == 2 else np.inf
    if (
        empty := ~has_image & (keys < first_identity) & ((keys > 0) | np.isinf(first_identity))
    ).any():
        _, key, offset, _ = records[empty][0]
        raise damaged(path, key, offset, "it holds no image")


def _wrong_idx(path: Path, idx: Path, problem: str) -> InputError:
    return InputError(
        f"{idx} is not the index of {path}: {problem}. "
        "Use the .idx that was written with the pack, or remove it: the pack opens without one."
    )


def write_recordio(
    path: Path, images: Iterable[bytes], labels: np.ndarray, names: Sequence[str]
) -> None:
    """Write a ``.rec`` and its ``.idx`` as insightface does. ``labels`` rise from 0."""
    with atomic_write(path) as rec, atomic_write(path.with_suffix(".idx")) as idx:
        for key, record in _records(images, labels):
            idx.write(f"{key}\t{rec.tell()}\n".encode())
            write_record(rec, key, record)
        with atomic_write(path.with_name(f"{path.stem}.{NAMES_FILE}")) as file:
            file.write(json.dumps(list(names), indent=0).encode())


def _records(images: Iterable[bytes], labels: np.ndarray) -> Iterator[tuple[int, Record]]:
    ends = 1 + np.cumsum(np.bincount(labels))
    first_identity, total = len(labels) + 1, len(labels) + 1 + len(ends)
    # Where a header could not count exactly there is none, which arcface_torch reads as well.
    with_header = total <= MAX_EXACT
    for key, (label, image) in enumerate(zip(labels, images, strict=True), start=with_header):
        yield key, Record((label,), image)
    if with_header:
        yield 0, Record((first_identity, total), b"")
        for key, span in enumerate(zip([1, *ends], ends, strict=False), start=first_identity):
            yield key, Record(span, b"")


def write_record(file: BinaryIO, key: int, record: Record) -> None:
    flag, label = (len(record.labels), 0) if len(record.labels) > 1 else (0, record.labels[0])
    data = HEADER.pack(flag, label, key, 0) + np.array(record.labels[:flag], "<f4").tobytes()
    data += record.payload
    cuts = (4 * np.flatnonzero(np.frombuffer(data, "<u4", len(data) // 4) == MAGIC)).tolist()
    kinds = [FIRST, *[MIDDLE] * (len(cuts) - 1), LAST] if cuts else [WHOLE]
    for kind, cut, end in zip(kinds, [-4, *cuts], [*cuts, len(data)], strict=True):
        part = data[cut + 4 : end]
        file.write(struct.pack("<II", MAGIC, kind << LENGTH_BITS | len(part)))
        file.write(part + bytes(-len(part) % 4))
