"""Telling from a path which format its labelled images have, and holding some out."""

import logging
from pathlib import Path

import numpy as np

from lit_tasks.classification.formats.folders import read_class_folders
from lit_tasks.classification.formats.idx import find_idx, read_idx_split
from lit_tasks.classification.formats.label_list import read_label_list
from lit_tasks.classification.samples import Source
from lit_tasks.core.errors import InputError
from lit_tasks.core.files import IMAGE_SUFFIXES, SPLIT_NAMES, files_in, split_folder, subfolders

log = logging.getLogger(__name__)


def open_sources(root: Path, label_column: str | None) -> dict[str, Source]:
    """The splits that a label list or a folder has. There is always ``train``."""
    if root.is_file():
        return _from_lists({"train": root}, label_column)
    if find_idx(root, "train"):
        return {split: found for split in SPLIT_NAMES if (found := read_idx_split(root, split))}
    folders = {split: folder for split in SPLIT_NAMES if (folder := split_folder(root, split))}
    lists = _label_lists(root)
    sources = _from_lists(lists, label_column) if "train" in lists else {}
    if sources:
        log.info(f"The labels are those of {lists['train']}.")
    elif "train" not in folders:
        # Without a train folder, one called test or val is a class.
        folders = {"train": root}
    for split, folder in folders.items():
        # Competitions ship images without labels.
        optional = split == "test" or "train" in lists
        if split not in sources and (subfolders(folder) or not optional):
            sources[split] = read_class_folders(folder)
    return sources


def _label_lists(root: Path) -> dict[str, Path]:
    """The tables that are named for a split, and name images."""
    tables = {path.stem.lower(): path for path in files_in(root, "*.[ct]sv")}
    words = {**SPLIT_NAMES, "train": ("labels", "train")}
    named = ((split, tables[word]) for split in words for word in words[split] if word in tables)
    return {split: path for split, path in named if _names_images(path)}


def _names_images(path: Path) -> bool:
    with path.open("rb") as file:
        # Without its zeros, UTF-16 is recognised too, and then refused by name.
        start = file.read(2**16).lower().replace(b"\0", b"")
    return any(suffix.encode() in start for suffix in IMAGE_SUFFIXES)


def _from_lists(lists: dict[str, Path], label_column: str | None) -> dict[str, Source]:
    sources: dict[str, Source] = {}
    for split, path in lists.items():
        try:
            found = read_label_list(path, split, label_column)
        except InputError as error:
            if split != "test":
                raise
            log.warning(f"Leaving out the test list, which may have no labels. {error}")
            continue
        if twice := found.keys() & sources.keys():
            raise InputError(f"{path} and another list both have {min(twice)} rows. Keep one.")
        sources |= found
    if "train" not in sources:
        raise InputError(f"{lists['train']} has no row of the train split. Add some.")
    return sources


def held_out(labels: np.ndarray, share: float) -> np.ndarray:
    """A mask over a share of each class, rounded up, that leaves each class a training sample."""
    order = np.lexsort((np.random.default_rng(0).permutation(len(labels)), labels))
    counts = np.bincount(labels)
    place_in_class = np.empty(len(labels), int)
    place_in_class[order] = np.arange(len(labels)) - (counts.cumsum() - counts)[labels[order]]
    return place_in_class < np.minimum(np.ceil(counts * share), counts - 1)[labels]
