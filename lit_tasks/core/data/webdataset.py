"""WebDataset shards: tar files in which an image and its label share a name up to the first dot."""

import json
import logging
import os
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO, cast

import numpy as np

from lit_tasks.core.data.index import LabelledImages
from lit_tasks.core.data.packs import RECORD, REMEDY, PackedImages, open_pack, read_exactly
from lit_tasks.core.errors import InputError, some_of
from lit_tasks.core.io import tars
from lit_tasks.core.io.decoding import decode_image
from lit_tasks.core.io.files import read_text
from lit_tasks.core.io.folders import (
    IMAGE_SUFFIXES,
    SPLIT_NAMES,
    SPLIT_OF,
    contents,
    files_in,
    split_in,
    words_of,
)
from lit_tasks.core.io.progress import in_parallel

log = logging.getLogger(__name__)

SHARD_SUFFIXES = (".tar", ".tgz", ".tar.gz", ".tar.bz2", ".tar.xz", ".tar.zst")
# The words of a folder that is a part of a data set, and of one that may also be the whole.
PART_WORDS = {*SPLIT_OF, "shard", "shards", "tar", "tars"}
FOLDER_WORDS = {*PART_WORDS, "data", "wds", "webdataset"}
NAMES_FILES = ("classnames.txt", "class_names.txt", "classes.txt")
LABEL_KEYS = (
    *("label", "cls", "class", "category", "identity", "target"),
    *("label_id", "class_id", "class_idx", "category_id", "identity_id", "person_id"),
    *("label_name", "class_name", "labels"),
)
KINDS = {suffix[1:].encode(): "image" for suffix in IMAGE_SUFFIXES} | {
    b"cls": "cls",
    b"json": "json",
    b"txt": "txt",
}
MAX_LABEL_BYTES = 2**20
MAX_NAME_WORDS = 5
BUFFER_BYTES = 2**15
NEEDS_LABELS = "Each image needs a class in a .cls, .json or .txt member of the same name."

# By kind: the offset of the image's header, and the contents of the others.
Sample = dict[str, Any]


def split_shards(root: Path) -> dict[str, list[Path]]:
    """The shards of each split that has some, by the last word for a split in their paths.

    Those without such a word are for training. Only folders that are named for a split or for
    shards are searched, so that a tree of images is not listed for nothing.
    """
    splits: dict[str, list[Path]] = {}
    for path in _shards_below(root):
        splits.setdefault(split_in(path.relative_to(root).as_posix()) or "train", []).append(path)
    return {split: splits[split] for split in SPLIT_NAMES if split in splits}


def _shards_below(folder: Path) -> list[Path]:
    """A compressed tar file counts unless it was decompressed."""
    files, folders = contents(folder, SHARD_SUFFIXES)
    shards: dict[str, Path] = {}
    for path in files:
        # "0.tar" comes before "0.tar.gz".
        shards.setdefault(re.split(r"(?i)\.t(?:ar|gz)", path.name)[0], path)
    below = [sub for sub in folders if FOLDER_WORDS.intersection(words_of(sub.name))]
    return [*shards.values(), *(path for sub in below for path in _shards_below(sub))]


def read_shards(shards: Sequence[Path], label_key: str | None = None) -> LabelledImages:
    """The images of some shards, through an index that is built once.

    Args:
        shards: Uncompressed tar files.
        label_key: The label's key in the ``.json`` members. By default a ``.cls`` member gives
            the label, or else a usual key, or else a ``.txt`` member.
    """

    def index() -> np.ndarray:
        work = partial(_index, label_key=label_key)
        return np.concatenate(list(in_parallel(work, list(enumerate(shards)), "Indexing")))

    found = open_pack(shards, index, _read_image, settings=["webdataset", label_key or ""])
    if len(found.names) == len(found.labels) > 1 and all(" " in name for name in found.names):
        raise InputError(f"{shards[0]} has captions, such as {found.names[0]!r}. {NEEDS_LABELS}")
    found = _without_unlabelled(found, shards[0])
    return replace(found, names=_class_names(found.names, shards[0].absolute().parent))


def _read_image(file: BinaryIO, source: str) -> np.ndarray:
    size = tars.member_size(read_exactly(file, tars.BLOCK))
    return decode_image(read_exactly(file, size), source)


def _index(numbered: tuple[int, Path], label_key: str | None) -> np.ndarray:
    number, path = numbered
    try:
        with path.open("rb", BUFFER_BYTES) as file:
            samples = _samples(file, path)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Restore the file.") from error
    if not any(len(sample) > 1 for _, sample in samples):
        names = some_of((os.fsdecode(key) for key, _ in samples), 2) or "no images"
        raise InputError(
            f"{path} is no shard of labelled images: it holds {names}. {NEEDS_LABELS} "
            "If it is an archive of folders, unpack it and set data.root to them."
        )
    found = []
    for key, sample in samples:
        try:
            found.append(_label(sample, label_key))
        except (json.JSONDecodeError, UnicodeDecodeError) as error:
            raise InputError(
                f"{path}, sample {os.fsdecode(key)}: its label is damaged ({error}). {REMEDY}"
            ) from error
        except ValueError as problem:
            raise InputError(f"{path}, sample {os.fsdecode(key)}: {problem}") from None
    labels = np.array(found)
    records = np.empty(len(labels), [*RECORD.descr[:-1], ("label", labels.dtype)])
    records["file"], records["key"], records["label"] = number, np.arange(len(labels)), labels
    records["offset"] = [sample["image"] for _, sample in samples]
    return records


def _samples(file: BinaryIO, path: Path) -> list[tuple[bytes, Sample]]:
    """A sample's members need not be neighbours, since ``tar`` does not sort them by default."""
    samples = []
    latest: dict[bytes, tuple[Sample, dict[str, bytes]]] = {}
    for name, offset, size in tars.members(file, path):
        folder, slash, base = name.rpartition(b"/")
        stem, _, suffix = base.partition(b".")
        kind = KINDS.get(suffix.rpartition(b".")[2].lower())
        if not (stem and kind):
            continue
        key = folder + slash + stem
        # A name that comes again starts another sample.
        if key not in latest or latest[key][1].get(kind) == suffix:
            latest[key] = {}, {}
            samples.append((key, latest[key][0]))
        sample, suffixes = latest[key]
        if kind == "image" and kind in sample:
            raise InputError(
                f"{path}, sample {os.fsdecode(key)}: it has several images, since a sample's name "
                "ends at the first dot. Write one image to a sample, or unpack the archive."
            )
        sample[kind] = offset if kind == "image" else file.read(min(size, MAX_LABEL_BYTES))
        suffixes[kind] = suffix
    # A text without an image, such as a licence, is no sample.
    return [(key, sample) for key, sample in samples if "image" in sample or "cls" in sample]


def _label(sample: Sample, label_key: str | None) -> int | str:
    if "image" not in sample:
        raise ValueError(f"it has no image. Give it one of {some_of(IMAGE_SUFFIXES, 3)}.")
    if "cls" in sample and not label_key:
        plain = sample["cls"].isdigit() and len(sample["cls"]) < 19
        return int(sample["cls"]) if plain else _class(sample["cls"].decode("utf-8-sig"))
    fields = json.loads(sample.get("json", "{}"))
    if not isinstance(fields, dict):
        return _class(fields)
    by_key = {key.lower(): value for key, value in fields.items()}
    for key in [label_key.lower()] if label_key else LABEL_KEYS:
        if key in by_key:
            return _class(by_key[key])
    if "txt" in sample and not label_key:
        text = sample["txt"].decode("utf-8-sig")
        if any(len(synonym.split()) > MAX_NAME_WORDS for synonym in text.split(",")):
            raise ValueError(f"it has a caption, {text[:60]!r}. {NEEDS_LABELS}")
        return _class(text)
    seen = f", and its .json has only {some_of(fields, 10)}" if fields else ""
    raise ValueError(f"it has no {label_key or 'label'}{seen}. {NEEDS_LABELS}")


def _class(value: Any) -> int | str:
    """A class's number or name, and -1 for none."""
    if isinstance(value, list) and len(value) == 1:
        value = value[0]
    text = "-1" if value is None else str(value).strip()
    if number := re.fullmatch(r"(-?\d{1,18})(\.0*)?", text):
        return int(number[1])
    if not isinstance(value, str | bool) or re.fullmatch(r"[-\d\s,.]*|[\[{].*|.*\n.*", text, re.S):
        raise ValueError(f"its label, {text[:60]!r}, is not one class. {NEEDS_LABELS}")
    return text


def _without_unlabelled(found: LabelledImages, path: Path) -> LabelledImages:
    """The hub's sets give the label -1 to an image that has none."""
    if "-1" not in found.names:
        return found
    if len(found.names) == 1:
        raise InputError(f"{path} has no labels: all are -1 or null. Move such shards away.")
    known = np.array(found.names) != "-1"
    images, rows = cast(PackedImages, found.images), known[found.labels]
    log.warning(f"Leaving out {(~rows).sum():,} images of the shards that are labelled -1 or null.")
    return replace(found.only(known), images=replace(images, records=images.records[rows]))


def _class_names(labels: list[str], folder: Path) -> list[str]:
    """The labels, or their lines in a list of names beside the shards or their split's folder."""
    path = next(iter(_names_files(folder)), None)
    if path is None or not all(label.isdecimal() for label in labels):
        return labels
    names = [line.strip() for line in read_text(path).strip().splitlines()]
    if max(map(int, labels)) >= len(names) or not all(names):
        raise InputError(
            f"{path} does not name the labels 0 to {max(map(int, labels))}, one to a line. "
            "Mend or remove it."
        )
    # ImageNet has two classes called "crane", which must stay two.
    counts = Counter(names)
    names = [name if counts[name] == 1 else f"{name} ({row})" for row, name in enumerate(names)]
    return [names[int(label)] for label in labels]


def _names_files(folder: Path) -> Iterable[Path]:
    yield from (path for name in NAMES_FILES for path in files_in(folder, name))
    if PART_WORDS.intersection(words_of(folder.name)):
        yield from _names_files(folder.parent)
