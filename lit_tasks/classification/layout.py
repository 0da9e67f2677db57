"""Telling from a path which format its labelled images have, and holding some out."""

from pathlib import Path

import numpy as np

from lit_tasks.classification.formats.folders import read_class_folders
from lit_tasks.classification.formats.idx import find_idx, read_idx_split
from lit_tasks.classification.formats.label_list import read_label_list
from lit_tasks.classification.samples import Source
from lit_tasks.core.errors import InputError
from lit_tasks.core.files import SPLIT_NAMES, files_in, split_folder, subfolders


def open_sources(root: Path, label_column: str | None) -> dict[str, Source]:
    """The splits that a label list or a folder has. There is always ``train``."""
    if root.is_file():
        return _from_lists({"train": root}, label_column)
    if find_idx(root, "train"):
        return {split: found for split in SPLIT_NAMES if (found := read_idx_split(root, split))}
    folders = {split: folder for split in SPLIT_NAMES if (folder := split_folder(root, split))}
    lists = _label_lists(root)
    if "train" in lists and not ("train" in folders and subfolders(folders["train"])):
        return _from_lists(lists, label_column)
    # Without a train folder, one called test or val is a class.
    folders = folders if "train" in folders else {"train": root}
    # Competitions ship their test images without labels.
    return {
        split: read_class_folders(folder)
        for split, folder in folders.items()
        if split != "test" or subfolders(folder)
    }


def _label_lists(root: Path) -> dict[str, Path]:
    tables = {path.stem.lower(): path for path in files_in(root, "*.[ct]sv")}
    words = {**SPLIT_NAMES, "train": ("labels", "train")}
    return {split: tables[word] for split in words for word in words[split] if word in tables}


def _from_lists(lists: dict[str, Path], label_column: str | None) -> dict[str, Source]:
    sources: dict[str, Source] = {}
    for split, path in lists.items():
        found = read_label_list(path, split, label_column)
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
