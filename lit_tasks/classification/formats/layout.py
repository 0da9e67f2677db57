"""Telling from a path which format its labelled images have, and holding some out."""

import logging
import unicodedata
from functools import partial
from pathlib import Path
from typing import cast

import numpy as np

from lit_tasks.classification.formats.idx import find_idx, read_idx_split
from lit_tasks.classification.formats.label_list import Lists, has_labels, read_label_list
from lit_tasks.core.data.index import ImageFiles, LabelledImages
from lit_tasks.core.data.label_folders import read_label_folders
from lit_tasks.core.errors import InputError, some_of
from lit_tasks.core.io.folders import (
    IMAGE_SUFFIXES,
    SPLIT_NAMES,
    files_in,
    own_images,
    split_folder,
    subfolders,
)

log = logging.getLogger(__name__)


def open_sources(root: Path, how: Lists) -> dict[str, LabelledImages]:
    """The splits that a label list or a folder has. Data that is only scored may lack ``train``."""
    if root.is_file():
        return _from_lists({"train": root}, how)
    if find_idx(root, "train"):
        return {split: found for split in SPLIT_NAMES if (found := read_idx_split(root, split))}
    tables = _split_tables(root)
    lists = {split: path for split, path in tables.items() if _names_images(path)}
    folders = {split: folder for split in SPLIT_NAMES if (folder := split_folder(root, split))}
    if "train" in lists:
        log.info(f"The labels are those of {lists['train']}.")
        sources = _from_lists(lists, how)
        unlisted = {split: folder for split, folder in folders.items() if split not in sources}
        sources |= _from_folders(unlisted, sources["train"].names)
    elif "train" in folders and not _is_a_class(folders["train"], set(folders.values())):
        sources = {"train": read_label_folders(folders.pop("train"))}
        sources |= _from_folders(folders, sources["train"].names)
        listed = _from_lists({s: p for s, p in lists.items() if s not in sources}, how)
        _check_are_not_trained_on(listed, sources["train"], root)
        sources = listed | sources
        if "val" in folders and "val" not in sources:
            raise InputError(f"{folders['val']} has no class folders. Sort it, or add val.csv.")
    elif _has_only_splits(root, folders, lists):
        sources = _from_lists(lists, how)
        sources |= {s: read_label_folders(f) for s, f in folders.items() if s not in sources}
        return sources
    else:
        # Here a folder called train, test or val is a class.
        sources = {"train": read_label_folders(root)}
    unused = [path.name for split, path in (folders | tables).items() if split not in sources]
    if unused := [name for name in unused if name not in sources["train"].names]:
        log.warning(
            f"Leaving out {some_of(unused)} in {root}. A split needs class folders, or a list of "
            "image files and labels, beside train/ or train.csv."
        )
    return sources


def _is_a_class(folder: Path, splits: set[Path]) -> bool:
    """As in bus/, car/ and train/."""
    others = (one for one in subfolders(folder.parent) if one not in splits)
    return not subfolders(folder) and any(map(own_images, others))


def _has_only_splits(root: Path, folders: dict[str, Path], lists: dict[str, Path]) -> bool:
    """As in a folder with nothing but test/<class>/, or with test.csv and its images."""
    nested = [folder for folder in folders.values() if subfolders(folder)]
    others = set(subfolders(root)) - set(nested)
    return len(others) < 2 if lists else bool(nested) and not others


def _from_folders(folders: dict[str, Path], names: list[str]) -> dict[str, LabelledImages]:
    """Those with class folders. Competitions ship test images loose, or all in one folder."""
    sources = {}
    for split, folder in folders.items():
        classes = [one.name for one in subfolders(folder)]
        unlabelled = split == "test" and len(classes) == 1 and classes[0] not in names
        if classes and not unlabelled:
            sources[split] = read_label_folders(folder)
    return sources


def _check_are_not_trained_on(
    listed: dict[str, LabelledImages], train: LabelledImages, root: Path
) -> None:
    folder = cast(ImageFiles, train.images).paths.folder
    for split, source in listed.items():
        paths = cast(ImageFiles, source.images).paths
        for path in (p for n in range(len(paths)) if (p := paths[n]).is_relative_to(folder)):
            raise InputError(
                f"The {split} list of {root} names {path}, which is trained on. "
                "List the training images in train.csv."
            )


def _split_tables(root: Path) -> dict[str, Path]:
    """The tables that are named for a split. Of several, one that names images."""
    tables = {path.stem.lower(): path for path in files_in(root, "*.[ct]sv")}
    words = {**SPLIT_NAMES, "train": (*SPLIT_NAMES["train"], "labels")}
    named = {split: [tables[word] for word in words[split] if word in tables] for split in words}
    return {split: max(paths, key=_names_images) for split, paths in named.items() if paths}


def _names_images(path: Path) -> bool:
    with path.open("rb") as file:
        # Without its zeros, UTF-16 is recognised too, and then refused by name.
        start = file.read(2**16).lower().replace(b"\0", b"")
    return any(suffix.encode() in start for suffix in IMAGE_SUFFIXES)


def _from_lists(lists: dict[str, Path], how: Lists) -> dict[str, LabelledImages]:
    sources: dict[str, LabelledImages] = {}
    for split, path in lists.items():
        if split == "test" and not has_labels(path, how.label_column):
            continue
        found = read_label_list(path, split, how)
        if twice := found.keys() & sources.keys():
            raise InputError(f"{path} and another list both have {min(twice)} rows. Keep one.")
        sources |= found
    if "train" in lists and "train" not in sources:
        raise InputError(f"{lists['train']} has no row of the train split. Add some.")
    return sources


def held_out(labels: np.ndarray, share: float) -> np.ndarray:
    """A mask over a share of each class, rounded up, that leaves each class a training sample."""
    order = np.lexsort((np.random.default_rng(0).permutation(len(labels)), labels))
    counts = np.bincount(labels)
    place_in_class = np.empty(len(labels), int)
    place_in_class[order] = np.arange(len(labels)) - (counts.cumsum() - counts)[labels[order]]
    return place_in_class < np.minimum(np.ceil(counts * share), counts - 1)[labels]


def with_names(source: LabelledImages, names: list[str], where: Path) -> LabelledImages:
    """The same samples, labelled by the place of each class in ``names``."""
    # macOS stores an accent apart from its letter.
    composed = partial(unicodedata.normalize, "NFC")
    places = {composed(name): place for place, name in enumerate(names)}
    if unknown := [name for name in source.names if composed(name) not in places]:
        raise InputError(
            f"{where} has classes that training lacks: {some_of(unknown)}. Rename or remove them."
        )
    labels = np.array([places[composed(name)] for name in source.names])[source.labels]
    return LabelledImages(source.images, labels, names)
