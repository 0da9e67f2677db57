"""One list's rows: each one's image, its label as it is written, and its split."""

import os
import posixpath
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from lit_tasks.core.data.label_lists.columns import Columns, one_to_one
from lit_tasks.core.data.label_lists.settings import ListSettings
from lit_tasks.core.errors import InputError
from lit_tasks.core.io.folders import SPLIT_OF, split_in, words_of
from lit_tasks.core.io.image_finder import ImageFinder
from lit_tasks.core.io.image_table import ImageTable

EXAMPLE = "photos/1.jpg,cat"
# The words of folders that hold images of any class.
PLAIN_FOLDER = re.compile(r"(image|img|photo|picture|pic|file|face)s?|data(set)?|jpe?g|png|part")
# ImageNet's lists give each object's class with its box.
BOXED_CLASS = re.compile(r"(\S+)(?: \d+){4}(?: \1(?: \d+){4})*")


@dataclass(frozen=True)
class Rows:
    """Rows of one list or of several.

    Attributes:
        root: The data's folder.
        folder: Where ``names`` start from.
        places: Each row's list and line.
        labels: Empty for a list that only assigns images to splits.
    """

    root: Path
    folder: Path
    names: list[str]
    places: list[tuple[Path, int]]
    splits: list[str | None]
    labels: list[str]

    @property
    def path(self) -> Path:
        return self.places[0][0]

    @cached_property
    def paths(self) -> list[str]:
        """The images from the root."""
        prefix = Path(os.path.relpath(self.folder, self.root)).as_posix()
        if any(name[0] in "./" or "/." in name for name in self.names):
            root = self.root.absolute()
            return [posixpath.relpath(posixpath.join(root, prefix, n), root) for n in self.names]
        return self.names if prefix == "." else [f"{prefix}/{name}" for name in self.names]

    def where(self, row: int) -> str:
        return "{}, line {}".format(*self.places[row])

    def only(self, rows: Sequence[int]) -> Self:
        if len(rows) == len(self.names):
            return self
        columns: list[Any] = [self.names, self.places, self.splits, self.labels]
        kept = (column and [column[row] for row in rows] for column in columns)
        return type(self)(self.root, self.folder, *kept)

    def by_split(self, default: str | None) -> dict[str | None, Self]:
        rows: dict[str | None, list[int]] = {}
        for row, split in enumerate(self.splits):
            rows.setdefault(split or default, []).append(row)
        return {split: self.only(own) for split, own in rows.items()}

    def by_folder(self) -> Self:
        """The rows with each image's class folder as its label, if they lie in such."""
        parents = [path.rpartition("/")[0] for path in self.paths]
        distinct = {parent: parent.split("/") for parent in parents}
        for level in zip(*distinct.values(), strict=False):
            if len(set(level)) > 1 and not all(map(is_plain_folder, level)):
                class_of = dict(zip(distinct, level, strict=True))
                return replace(self, labels=[class_of[parent] for parent in parents])
        return replace(self, labels=[])


def is_plain_folder(name: str) -> bool:
    """Whether a folder's name is that of a split or of images in general, and so of no class."""
    return not name or bool(split_in(name)) or any(map(PLAIN_FOLDER.fullmatch, words_of(name)))


def joined(parts: Sequence[Rows]) -> Rows:
    if len(parts) == 1:
        return parts[0]

    def column(name: str) -> list:
        return [value for part in parts for value in getattr(part, name)]

    return Rows(parts[0].root, parts[0].root, *map(column, ("paths", "places", "splits", "labels")))


def read_list(columns: Columns, root: Path, split: str | None, places: list[int]) -> Rows:
    """A table's rows, with the labels of the columns at ``places``.

    Without a column for it, a row's split is the list's, or else that of its image's folder.
    """
    table, settings = columns.table, columns.settings
    _check_widths(table, len(columns.cells))
    listed, lines = columns.cells[columns.image], list(table.rows)
    labels = _without_boxes(columns.labels(places)) if places else []
    splits = _splits(columns) if columns.split is not None else [split] * len(listed)
    hints = [own or "train" for own in splits]
    folder, names = columns.finder.find(listed, table.path, hints, labels)
    found = [row for row, name in enumerate(names) if name]
    if len(found) < len(names) and not (settings.missing_ok and found):
        row = names.index(None)
        raise InputError(
            f"{table.path}, line {lines[row]}: there is no image {listed[row]!r} in {folder}. "
            "Correct the row, or set data.image_folder."
        )
    all_places = [(table.path, line) for line in lines]
    rows = Rows(root, folder, [name or "" for name in names], all_places, splits, labels).only(
        found
    )
    if not any(splits):
        tops = [split_in(path.partition("/")[0]) if "/" in path else None for path in rows.paths]
        rows = replace(rows, splits=tops) if all(tops) and "train" in tops else rows
    return rows


def label_places(columns: Columns, root: Path, split: str | None, is_meant: bool) -> list[int]:
    """The columns of the labels, or none if the table has other facts about the images.

    Args:
        columns: The table.
        root: The data's folder.
        split: The one that the table is named for.
        is_meant: Whether the settings or its name say that it has labels.
    """
    if named := columns.named_labels():
        return named
    places = columns.likely_labels()
    if not (is_meant or any(map(columns.repeats, places))):
        return []
    is_clear = len(places) < 2 or columns.are_flags(places)
    if is_clear and (is_meant or not places):
        return places
    folders = read_list(columns, root, split, []).by_folder().labels
    choices = [places] if is_clear else [[place] for place in places]
    for choice in choices if len(folders) == len(columns.table.rows) else ():
        if one_to_one(folders, columns.labels(choice)):
            return choice if is_meant else []
    if folders or not is_clear:
        raise columns.unclear("labels, if any does", places, "label_column")
    return places


def open_columns(path: Path, finder: ImageFinder, settings: ListSettings) -> Columns:
    return Columns(finder.read_table(path, EXAMPLE), finder, settings)


def _check_widths(table: ImageTable, width: int) -> None:
    for line, row in table.rows.items():
        if len(row) > width and any(row[width:]):
            raise InputError(
                f"{table.path}, line {line}: expected {width} fields, found {row}. "
                "Put text that holds the separator in quotes."
            )


def _splits(columns: Columns) -> list[str | None]:
    cells = columns.cells[columns.split or 0]
    for line, cell in zip(columns.table.rows, cells, strict=True):
        if cell.lower() not in SPLIT_OF:
            raise InputError(
                f"{columns.table.path}, line {line}: {cell!r} is not train, val or test. Mend it."
            )
    return [SPLIT_OF[cell.lower()] for cell in cells]


def _without_boxes(labels: Iterable[str]) -> list[str]:
    labels = list(labels)
    if all(map(BOXED_CLASS.fullmatch, labels)):
        return [label.partition(" ")[0] for label in labels]
    return labels
