"""The splits that a data folder's lists give, checked against each other and the folders."""

import logging
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

from lit_tasks.core.data.index import LabelledImages, max_unreadable
from lit_tasks.core.data.label_folders import read_label_folders
from lit_tasks.core.data.label_lists.classes import has_labels, number_labels
from lit_tasks.core.data.label_lists.columns import one_to_one
from lit_tasks.core.data.label_lists.rows import (
    Rows,
    is_plain_folder,
    label_places,
    open_columns,
    read_list,
)
from lit_tasks.core.data.label_lists.search import (
    TABLES,
    ListSearch,
    add_splits,
    is_plainly_named,
    tables_in,
)
from lit_tasks.core.data.label_lists.settings import ListSettings
from lit_tasks.core.data.webdataset import SHARD_SUFFIXES, read_shards
from lit_tasks.core.errors import InputError, some_of
from lit_tasks.core.io.folders import (
    SPLIT_OF,
    contents,
    describe_folder,
    split_folder,
    split_in,
    subfolders,
    words_of,
)
from lit_tasks.core.io.image_finder import ImageFinder
from lit_tasks.core.io.paths import typed_path

log = logging.getLogger(__name__)


class Listed(NamedTuple):
    """The splits that lists gave, and the folder in which to look for class folders of others."""

    splits: dict[str, LabelledImages]
    folder: Path | None


def read_label_lists(root: Path, settings: ListSettings, ignored: Collection[Path] = ()) -> Listed:
    """Those that the settings name, or else those that lie in the data.

    Args:
        root: The data's folder, or one list.
        settings: How to read them.
        ignored: Files and folders that are known to be something else.
    """
    given = root.name if root.is_file() else settings.labels
    root = root.parent if root.is_file() else root
    if isinstance(given, str) and (folder := _existing(root, given, "labels")).is_dir():
        return Listed({}, folder)
    images = _existing(root, settings.image_folder or ".", "image_folder")
    finder = ImageFinder(images, settings.missing_ok, only_root=bool(settings.image_folder))
    if given:
        given = given if isinstance(given, dict) else {"": given}
        splits = _given(root, given, finder, settings)
        files, folders = contents(root, TABLES)
        near = [path for path in files + folders if split_in(path.stem) not in splits]
        _tell_of_unused(near, {root / typed_path(name) for name in given.values()})
        return Listed(splits, None)
    tables = list(tables_in(root, ignored))
    search = ListSearch(root, finder, settings)
    lists = search.choose(tables)
    if settings.label_column is not None and not lists:
        raise InputError(
            f"No list in {root} has the data.label_column {settings.label_column}. {advice(root)}"
        )
    if "train" in lists and "test" in lists and set(lists["test"].labels) == {"0"}:
        # Caffe's lists need a label, so unknown ones are 0.
        del lists["test"]
    lists = _named_as_the_folders(_checked(lists), root)
    if "train" in lists and not (settings.missing_ok or settings.image_folder):
        _check_coverage(lists, finder)
    _tell_of_unused(tables, search.dividers.union(*(rows.lists for rows in lists.values())))
    return Listed(number_labels(lists, settings), root)


def advice(root: Path) -> str:
    """For a folder whose labels were not found."""
    return (
        f"{describe_folder(root)} Set data.labels to the folder of the class folders, or to a "
        "table of labels, and then if need be data.image_column, data.label_column and "
        "data.image_folder."
    )


def _tell_of_unused(paths: Iterable[Path], used: Collection[Path]) -> None:
    """Of those whose names speak of splits."""
    telling = {*SPLIT_OF, "split", "splits", "partition"}
    if unused := [p.name for p in paths if p not in used and telling & set(words_of(p.stem))]:
        log.warning(
            f"Taking no labels or splits from {some_of(unused)}. "
            "data.labels can name a list or a folder for each split."
        )


def _named_as_the_folders(lists: dict[str, Rows], root: Path) -> dict[str, Rows]:
    """A lone training list may number the class folders, whose names the other splits have."""
    scored = filter(None, (split_folder(root, split) for split in ("val", "test")))
    names = {one.name for folder in scored for one in subfolders(folder)}
    if set(lists) != {"train"} or not names or not names.isdisjoint(lists["train"].labels):
        return lists
    train = lists["train"].by_folder()
    is_alike = names <= set(train.labels) and one_to_one(train.labels, lists["train"].labels)
    return {"train": train} if is_alike else lists


def _existing(root: Path, name: str, setting: str) -> Path:
    if not (path := root / typed_path(name)).exists():
        raise InputError(f"There is no {path}. Give data.{setting} from data.root.")
    return path


def _given(
    root: Path, given: Mapping[str, str], finder: ImageFinder, settings: ListSettings
) -> dict[str, LabelledImages]:
    lists: dict[str, Rows] = {}
    folders = {}
    for key, name in given.items():
        if key and key not in SPLIT_OF:
            raise InputError(f"data.labels has the key {key}. Use train, val and test.")
        split, path = SPLIT_OF.get(key), _existing(root, name, "labels")
        if path.is_dir() or path.name.lower().endswith(SHARD_SUFFIXES):
            folders[split or "train"] = _folders_or_shards(path, settings)
            continue
        columns = open_columns(path, finder, settings)
        rows = read_list(columns, root, split, label_places(columns, root, split, is_meant=True))
        rows = rows if rows.labels else rows.by_folder()
        if not rows.labels:
            raise InputError(f"{path} has no labels. Add a column of them.")
        add_splits(lists, rows, split or "train")
    return folders | number_labels(_checked(lists), settings)


def _folders_or_shards(path: Path, settings: ListSettings) -> LabelledImages:
    shards, folders = contents(path, SHARD_SUFFIXES) if path.is_dir() else ([path], [])
    if shards and not folders:
        return read_shards(shards, settings.shard_key)
    return read_label_folders(path)


def _checked(lists: dict[str, Rows]) -> dict[str, Rows]:
    """Without a test list that has no labels, and with no image that two lists disagree on."""
    lists = {split: rows for split, rows in lists.items() if split != "test" or has_labels(rows)}
    for split, rows in lists.items():
        log.info(f"The {split} split is {len(rows.names):,} rows of {rows.path}.")
    if len(lists) > 1 and (train := lists.get("train")):
        trained = set(zip(train.paths, train.labels, strict=True))
        paths = set(train.paths)
        for rows in lists.values():
            for row, pair in enumerate(zip(rows.paths, rows.labels, strict=True)):
                if pair[0] in paths and pair not in trained:
                    raise InputError(
                        f"{rows.where(row)}: {pair[0]} has another label for training, in "
                        f"{train.path}. Correct the row, or restore this split's own images."
                    )
    return lists


def _check_coverage(lists: Mapping[str, Rows], finder: ImageFinder) -> None:
    """Refuse to drop class folders that the lists pass over, and tell of other such images."""
    train = lists["train"]
    listed = set().union(*(rows.paths for rows in lists.values()))
    if not (unlisted := Counter(map(_parent, sorted(set(finder.names) - listed)))):
        return
    seen, trained = set(map(_parent, listed)), set(map(_parent, train.paths))
    levels = {_parent(folder) for folder in trained if not _is_plain(folder)}
    in_classes = {f: n for f, n in unlisted.items() if _parent(f) in levels and not _is_plain(f)}
    dropped = [folder for folder in in_classes if folder not in seen]
    # train.csv is meant for training, whereas another list may be a few notes.
    if not is_plainly_named(train.path):
        many = sum(in_classes.values()) > max_unreadable(len(finder.names))
        dropped = dropped or list(in_classes) * many
    if dropped:
        raise InputError(
            f"{train.path} leaves out images of the folders {some_of(dropped)}. Set data.labels "
            f"to {train.path.relative_to(train.root)} for its images alone, or to "
            f"{_parent(dropped[0]) or '.'} for the folders' names, or complete the list."
        )
    # Those of a split without a list are read from its folders, or said to be left out.
    others = {f: n for f, n in unlisted.items() if split_in(f) in (None, *lists)}
    if others:
        folders = some_of(finder.root / folder for folder in others)
        log.warning(
            f"Leaving out {sum(others.values()):,} images that no list names, in {folders}."
        )


def _parent(path: str) -> str:
    return path.rpartition("/")[0]


def _is_plain(folder: str) -> bool:
    return is_plain_folder(folder.rpartition("/")[2])
