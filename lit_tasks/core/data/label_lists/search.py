"""Finding the lists that lie in a data folder, and choosing among them."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from itertools import groupby
from pathlib import Path

from lit_tasks.core.data.label_lists.columns import Columns, NoSuchColumn
from lit_tasks.core.data.label_lists.rows import Rows, joined, label_places, open_columns, read_list
from lit_tasks.core.data.label_lists.settings import ListSettings
from lit_tasks.core.errors import InputError, some_of
from lit_tasks.core.io.folders import (
    LIST_WORDS,
    SPLIT_NAMES,
    SPLIT_OF,
    contents,
    split_in,
    words_of,
)
from lit_tasks.core.io.image_finder import ImageFinder, has_suffixes
from lit_tasks.core.io.image_table import NamesNoImage

SHEETS = (".csv", ".tsv")
TABLES = (*SHEETS, ".txt", ".lst", ".json", ".jsonl", ".ndjson")
OTHER_WORDS = re.compile(
    r"(licen[cs]e|readme|credit|attribution|submission|prediction|unreadable|pair|landmark"
    r"|run|log|checkpoint)s?|b?box(es)?"
)
MAX_DEPTH = 3
# More folders than this are classes, and more tables than this are one for each image.
MAX_FOLDERS, MAX_TABLES = 50, 20
MAX_JSON_BYTES = 2**26


def tables_in(folder: Path, ignored: Collection[Path] = (), depth: int = 0) -> Iterator[Path]:
    """The files in and near a folder that may be lists."""
    files, folders = contents(folder, TABLES)
    folders = folders if depth < MAX_DEPTH else []
    if len(files) > MAX_TABLES:
        files = [path for path in files if _is_telling(path.stem) or path.suffix.lower() in SHEETS]
        files = [path for path in files if not re.search(r"\d{3}", path.stem)][:MAX_TABLES]
    if len(folders) > MAX_FOLDERS:
        folders = [path for path in folders if _is_telling(path.name)][:MAX_FOLDERS]
    for path in files + folders:
        if path in ignored or any(map(OTHER_WORDS.fullmatch, words_of(path.stem))):
            continue
        if path in folders:
            yield from tables_in(path, ignored, depth + 1)
        elif path.suffix.lower() != ".json" or path.stat().st_size < MAX_JSON_BYTES:
            yield path


def is_plainly_named(path: Path) -> bool:
    """As train.csv and labels.txt are."""
    return path.stem.lower() in (*SPLIT_OF, "labels")


def _is_telling(name: str) -> bool:
    return any(word in SPLIT_OF or LIST_WORDS.fullmatch(word) for word in words_of(name))


@dataclass
class ListSearch:
    """Chooses a list for each split, by the files' names and then by what they hold.

    Attributes:
        unlabelled: The lists that were read and only assign images to splits.
        dividers: Those of them that gave a split its images.
        heads: Those of the training list's labels.
    """

    root: Path
    finder: ImageFinder
    settings: ListSettings
    unlabelled: list[Rows] = field(default_factory=list)
    dividers: set[Path] = field(default_factory=set)
    heads: list[str] = field(default_factory=list)

    def choose(self, tables: list[Path]) -> dict[str, Rows]:
        named: dict[str | None, list[Path]] = defaultdict(list)
        for path in tables:
            if not self.settings.format_1 or self._format_1_read(path):
                named[self._split_of(path)].append(path)
        chosen: dict[str, Rows] = {}
        everything = None
        for split in (*SPLIT_NAMES, None):
            if (split or "train" not in chosen) and (rows := self._best(named[split])):
                everything = None if split else rows
                add_splits(chosen, rows, split or "train")
        members: dict[str, Rows] = {}
        for rows in self.unlabelled:
            members = {s: own for s, own in rows.by_split(None).items() if s} | members
        for split, rows in members.items():
            is_open = split not in chosen or (everything and chosen[split] is everything)
            if is_open and (labelled := self._labelled(rows, everything, split)):
                chosen[split] = labelled
                self.dividers.add(rows.path)
        return chosen

    def _best(self, paths: list[Path]) -> Rows | None:
        for _, group in groupby(sorted(paths, key=self._rank), self._rank):
            found = [rows for path in group if (rows := self._read(path))]
            self.unlabelled += [rows for rows in found if not rows.labels]
            lists = [rows for rows in found if rows.labels]
            paths_named = [set(rows.paths) for rows in lists] if len(lists) > 1 else []
            if sum(map(len, paths_named)) > len(set().union(*paths_named)):
                raise InputError(
                    f"{some_of(rows.path for rows in lists)} each label the same images. "
                    "Choose one with data.labels."
                )
            if lists:
                return joined(lists)
        return None

    def _read(self, path: Path) -> Rows | None:
        """None for a file that is about something else."""
        split, is_sheet = self._split_of(path), path.suffix.lower() in SHEETS
        is_meant = self._rank(path) < 2 or split is not None
        try:
            columns = open_columns(path, self.finder, self.settings)
        except InputError as error:
            looks_like_one = is_sheet or (is_meant and has_suffixes(path))
            if isinstance(error, NamesNoImage) or not looks_like_one:
                return None
            raise
        places = []
        try:
            if not self._may_be_a_list(columns, split, is_meant):
                return None
            places = self._label_places(columns, split, is_meant)
            if not (places or columns.split is not None or (split and len(columns.cells) == 1)):
                return None
            rows = read_list(columns, self.root, split, places)
        except InputError as error:
            is_other = isinstance(error, NoSuchColumn) and not is_meant
            # A test list without labels is not worth stopping for.
            if isinstance(error, NamesNoImage) or is_other or (split == "test" and not places):
                return None
            raise
        if places and not is_meant:
            _check_agrees_with_folders(rows)
        return rows

    def _may_be_a_list(self, columns: Columns, split: str | None, is_meant: bool) -> bool:
        """Licences, logs, pairs and a run's scores by class may seem to name images too."""
        table, is_sheet = columns.table, columns.table.path.suffix.lower() in SHEETS
        if not (is_meant or is_sheet) and len(set(map(len, table.rows.values()))) > 1:
            return False
        may_be_pairs = self.settings.beside_pairs and self.settings.image_column is None
        if may_be_pairs and columns.are_pairs():
            return False
        if has_suffixes(table.path):
            return True
        if not (split or any(map(columns.repeats, range(len(columns.cells))))):
            return False
        is_plain_list = not table.header and (is_sheet or _is_telling(table.path.stem))
        return is_plain_list or is_plainly_named(table.path) or not columns.only_counts()

    def _label_places(self, columns: Columns, split: str | None, is_meant: bool) -> list[int]:
        """Other lists follow the training list: a test list's other columns are no labels."""
        if len(columns.cells) == 1:
            return []
        if split in ("val", "test") and self.heads and columns.table.header:
            places = columns.headed(self.heads)
            if places or split == "test":
                return places or columns.named_labels()
        places = label_places(columns, self.root, split, is_meant)
        if split == "train" and places and all(heads := [columns.heads[n] for n in places]):
            self.heads = heads
        return places

    def _labelled(self, rows: Rows, everything: Rows | None, split: str) -> Rows | None:
        """A split's images, with the labels of the list of all images or of their folders."""
        if everything is None:
            rows = rows.by_folder()
            return rows if rows.labels else None
        wanted = set(rows.paths)
        found = everything.only([n for n, path in enumerate(everything.paths) if path in wanted])
        if (found.names or split != "test") and (lacking := wanted - set(found.paths)):
            raise InputError(f"{rows.path} names {min(lacking)}, but {everything.path} does not.")
        return found if found.names else None

    def _split_of(self, path: Path) -> str | None:
        return split_in(path.relative_to(self.root).with_suffix("").as_posix())

    def _rank(self, path: Path) -> int:
        """0 for train.csv, 1 for a name that speaks of labels, and 2 for any other."""
        if path.stem.lower() in SPLIT_OF:
            return 0 if path.suffix.lower() in SHEETS else 1
        telling = "|".join([*self.settings.label_heads, "truth", "solution", "split"])
        return 1 if any(re.fullmatch(f"({telling})(e?s)?", w) for w in words_of(path.stem)) else 2

    def _format_1_read(self, path: Path) -> bool:
        named = is_plainly_named(path) and path.suffix.lower() in SHEETS
        return named and path.parent == self.root and has_suffixes(path)


def _check_agrees_with_folders(rows: Rows) -> None:
    """A table that has the folders' classes, but for other images, may hold a model's answers."""
    folders = rows.by_folder().labels
    if folders and folders != rows.labels and set(rows.labels) <= set(folders):
        row = next(n for n, label in enumerate(rows.labels) if label != folders[n])
        raise InputError(
            f"{rows.where(row)} labels {rows.paths[row]} {rows.labels[row]!r}, unlike its folder. "
            f"Set data.labels to {rows.path.relative_to(rows.root)} if it is right, or to the "
            "folder of the class folders if they are."
        )


def add_splits(chosen: dict[str, Rows], rows: Rows, default: str) -> None:
    for split, own in rows.by_split(default).items():
        if split in chosen:
            raise InputError(
                f"{own.path} and {chosen[split].path} both have {split} rows. Keep one, or "
                "choose with data.labels."
            )
        chosen[split or default] = own
