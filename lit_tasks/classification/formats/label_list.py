"""A CSV file of image paths and their labels, and perhaps their splits."""

import re
import unicodedata
from collections.abc import Collection
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np

from lit_tasks.core.data.index import ImageFiles, LabelledImages
from lit_tasks.core.errors import InputError
from lit_tasks.core.io.folders import SPLIT_NAMES, is_image_name, natural_order
from lit_tasks.core.io.image_table import ImageTable, read_image_table
from lit_tasks.core.io.paths import PathList

LABEL_HEADS = ("label", "labels", "class", "class_name", "category", "target")
SPLIT_HEADS = ("split", "set", "subset")
SPLIT_OF = {word: split for split, words in SPLIT_NAMES.items() for word in words}
# What R, pandas, spreadsheets and databases write for an empty cell.
NO_VALUE = re.compile(r"|\?|<?NA>?|NaT|None|(?i:#?n/a|-?nan|null|\\n|#[a-z/0]+[!?])")
EXAMPLE = "photos/1.jpg,cat"


class Lists(NamedTuple):
    """How to read lists: the labels' header, whether an image may be missing, known classes."""

    label_column: str | None = None
    missing_ok: bool = False
    classes: Collection[str] = ()


def read_label_list(path: Path, split: str, how: Lists) -> dict[str, LabelledImages]:
    """The file's samples by split. Without a column of splits, they are all ``split``'s."""
    table = read_image_table(path, EXAMPLE)
    first = next(iter(table.rows.values()))
    image_at, split_at, label_at = _columns(table, path, how.label_column)
    some = ("".join(row[image_at : image_at + 1]) for row in islice(table.rows.values(), 20))
    folder = _image_folder(path, [name.replace("\\", "/") for name in some])
    found: dict[str, tuple[str, str]] = {}
    # Single letters aside, labels that differ only in case or in a .0 are more likely one than two.
    spellings: dict[str, str] = {}
    for number, row in table.rows.items():
        where, fields = f"{path}, line {number}", row + [""] * len(first)
        name, label = fields[image_at].replace("\\", "/"), fields[label_at]
        own = split if split_at is None else SPLIT_OF.get(fields[split_at].lower())
        if NO_VALUE.fullmatch(label) and label not in how.classes:
            raise InputError(
                f"{where}: {name} has no label, only {label!r}. Give each image one label, and "
                "rename a class that is really called that."
            )
        label = unicodedata.normalize("NFC", label)
        plain = unicodedata.normalize("NFKC", label).casefold().removesuffix(".0")
        spelt = spellings.setdefault(plain, label)
        if max(len(label), len(spelt)) > 1 and label != spelt:
            raise InputError(
                f"{where}: is {label!r} the {spelt!r} above? Spell them alike, or apart."
            )
        if own is None or any(row[max(len(first), len(table.header)) :]):
            raise InputError(
                f"{where}: expected a row like {first}, found {row}. "
                "Put text that holds the separator in quotes."
            )
        if not (how.missing_ok or (folder / name).is_file()):
            raise InputError(f"{where}: there is no image {folder / name}. Correct the row.")
        if found.setdefault(name, (own, label)) != (own, label):
            raise InputError(f"{where}: {name} is listed above with another label or split.")
    splits = {own for own, _ in found.values()}
    return {
        split: _source(
            folder, {name: label for name, (own, label) in found.items() if own == split}
        )
        for split in splits
    }


def has_labels(path: Path, label_column: str | None) -> bool:
    """Competitions ship their test list without."""
    try:
        table = read_image_table(path, EXAMPLE)
        *_, label_at = _columns(table, path, label_column)
    except InputError:
        return False
    return any(any(row[label_at : label_at + 1]) for row in table.rows.values())


def _columns(table: ImageTable, path: Path, wanted: str | None) -> tuple[int, int | None, int]:
    """The places of the image, of the split if there is one, and of the label."""
    first = next(iter(table.rows.values()))
    image_at = next(place for place, field in enumerate(first) if is_image_name(field))
    split_at = _split_column(table, image_at)
    return image_at, split_at, _label_column(table, path, wanted, {image_at, split_at})


def _source(folder: Path, labels: dict[str, str]) -> LabelledImages:
    names = sorted(set(labels.values()), key=natural_order)
    number_of = {name: number for number, name in enumerate(names)}
    numbers = np.array([number_of[label] for label in labels.values()])
    return LabelledImages(ImageFiles(PathList(folder, labels)), numbers, names)


def _split_column(table: ImageTable, image_at: int) -> int | None:
    named = [place for place, head in enumerate(table.header) if head in SPLIT_HEADS]
    rows = list(table.rows.values())
    # In a table of two columns, train is a class.
    others = set(range(len(rows[0]))) - {image_at} if sum(map(bool, rows[0])) > 2 else ()
    unnamed = (p for p in others if all("".join(r[p : p + 1]).lower() in SPLIT_OF for r in rows))
    return named[0] if named else next(unnamed, None)


def _label_column(table: ImageTable, path: Path, wanted: str | None, taken: set[int | None]) -> int:
    heads = (wanted.lower(),) if wanted else LABEL_HEADS
    places = [place for place, head in enumerate(table.header) if head in heads]
    first = next(iter(table.rows.values()))
    if not places and not wanted:
        places = [place for place, field in enumerate(first) if field and place not in taken]
    if len(places) != 1:
        raise InputError(
            f"{path} does not show which column holds the labels: {table.header or first}. "
            "Call it `label` in a header, or name it with data.label_column."
        )
    return places[0]


def _image_folder(path: Path, names: list[str]) -> Path:
    here = path.parent
    folders = here, here / path.stem, here / "images", here / "images" / path.stem
    return next((folder for name in names for folder in folders if (folder / name).is_file()), here)
