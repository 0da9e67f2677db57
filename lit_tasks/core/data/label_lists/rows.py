"""One list's rows: each one's image, its label as it is written, and its split."""

import os
import posixpath
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from lit_tasks.core.data.label_lists.columns import Columns, one_to_one
from lit_tasks.core.data.label_lists.settings import ListSettings
from lit_tasks.core.errors import InputError
from lit_tasks.core.io.folders import split_in, words_of
from lit_tasks.core.io.image_finder import ImageFinder
from lit_tasks.core.io.image_table import ImageTable

EXAMPLE = "photos/1.jpg,cat"
# The words of folders that hold images of any class.
PLAIN_FOLDER = re.compile(r"(image|img|photo|picture|pic|file|face)s?|data(set)?|jpe?g|png|part")
# ImageNet's lists give each object's class with its box.
BOXED_CLASS = re.compile(r"(\S+)(?: \d+){4}(?: \1(?: \d+){4})*")
# Label Studio writes several choices as {"choices": ["a", "b"]}.
KEYED_LIST = re.compile(r'\{"\w+": ?(\[.*\])\}')


@dataclass(frozen=True)
class Rows:
    """Rows of one list or of several.

    Attributes:
        root: The data's folder.
        folder: Where ``names`` start from.
        lists: Each row's list.
        lines: Its line there.
        labels: Empty for a list that only assigns images to splits.
    """

    root: Path
    folder: Path
    names: list[str]
    lists: list[Path]
    lines: list[int]
    splits: list[str | None]
    labels: list[str]

    @property
    def path(self) -> Path:
        return self.lists[0]

    @cached_property
    def paths(self) -> list[str]:
        """The images from the root."""
        prefix = Path(os.path.relpath(self.folder, self.root)).as_posix()
        if re.search(r"/[./]", "/".join(["", *self.names])):
            root = self.root.absolute()
            return [posixpath.relpath(posixpath.join(root, prefix, n), root) for n in self.names]
        return self.names if prefix == "." else [f"{prefix}/{name}" for name in self.names]

    def where(self, row: int) -> str:
        return f"{self.lists[row]}, line {self.lines[row]}"

    def only(self, rows: Sequence[int]) -> Self:
        if len(rows) == len(self.names):
            return self
        columns: list[Any] = [self.names, self.lists, self.lines, self.splits, self.labels]
        kept = (column and [column[row] for row in rows] for column in columns)
        return type(self)(self.root, self.folder, *kept)

    def by_split(self, default: str | None) -> dict[str | None, Self]:
        if len(set(self.splits)) == 1:
            return {self.splits[0] or default: self}
        rows: dict[str | None, list[int]] = {}
        for row, split in enumerate(self.splits):
            rows.setdefault(split or default, []).append(row)
        return {split: self.only(own) for split, own in rows.items()}

    def by_folder(self) -> Self:
        """The rows with each image's class folder as its label, if they lie in such."""
        classes = (own for own in self._levels() if not all(map(is_plain_folder, set(own))))
        return replace(self, labels=next(classes, []))

    def in_split_folders(self) -> Self:
        """The rows with each image's split folder as its split, if they lie in such."""
        splits = list(map(split_in, next(self._levels(), [])))
        return replace(self, splits=splits) if all(splits) and "train" in splits else self

    def _levels(self) -> Iterator[list[str]]:
        """Each image's folder, at each depth at which the images' folders differ."""
        parents = [path.rpartition("/")[0] for path in self.paths]
        distinct = {parent: parent.split("/") for parent in set(parents)}
        for level in zip(*distinct.values(), strict=False):
            if len(set(level)) > 1:
                yield list(map(dict(zip(distinct, level, strict=True)).__getitem__, parents))


def is_plain_folder(name: str) -> bool:
    """Whether a folder's name is that of a split or of images in general, and so of no class."""
    return not name or bool(split_in(name)) or any(map(PLAIN_FOLDER.fullmatch, words_of(name)))


def joined(parts: Sequence[Rows]) -> Rows:
    if len(parts) == 1:
        return parts[0]

    def column(name: str) -> list:
        return [value for part in parts for value in getattr(part, name)]

    columns = map(column, ("paths", "lists", "lines", "splits", "labels"))
    return Rows(parts[0].root, parts[0].root, *columns)


def read_list(columns: Columns, root: Path, split: str | None, places: list[int]) -> Rows:
    """A table's rows, with the labels of the columns at ``places``.

    Without a column for it, a row's split is the list's, or else that of its image's folder.
    """
    table, settings = columns.table, columns.settings
    listed, lines = columns.cells[columns.image], list(table.rows)
    _check_widths(table, len(columns.cells))
    labels = _bare(columns.labels(places)) if places else []
    splits = [split] * len(listed) if columns.split is None else columns.splits(columns.split)
    hints = [own or "train" for own in splits]
    folder, names = columns.finder.find(listed, table.path, hints, labels)
    found = [row for row, name in enumerate(names) if name]
    if len(found) < len(names) and not (settings.missing_ok and found):
        row = names.index(None)
        raise InputError(
            f"{table.path}, line {lines[row]}: there is no image {listed[row]!r} in {folder}. "
            "Correct the row, or set data.image_folder."
        )
    images, lists = [name or "" for name in names], [table.path] * len(lines)
    rows = Rows(root, folder, images, lists, lines, splits, labels).only(found)
    return rows if any(splits) else rows.in_split_folders()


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


def _bare(labels: list[str]) -> list[str]:
    """The classes without what a tool wrote round them."""
    if all(map(BOXED_CLASS.fullmatch, labels)):
        return [label.partition(" ")[0] for label in labels]
    lists = {label: found[1] for label in set(labels) if (found := KEYED_LIST.fullmatch(label))}
    return [lists.get(label, label) for label in labels] if lists else labels
