"""Telling from a path which format its labelled images have, and holding some out."""

import logging
import unicodedata
from pathlib import Path
from typing import cast

import numpy as np

from lit_tasks.classification.formats.idx import find_idx, read_idx_split
from lit_tasks.core.data.index import ImageFiles, LabelledImages
from lit_tasks.core.data.label_folders import NoLabels, read_label_folders
from lit_tasks.core.data.label_lists.settings import ListSettings
from lit_tasks.core.data.label_lists.splits import advice
from lit_tasks.core.data.sources import read_labelled
from lit_tasks.core.errors import InputError, some_of
from lit_tasks.core.io.folders import (
    SPLIT_NAMES,
    SPLIT_OF,
    own_images,
    split_folder,
    subfolders,
)

log = logging.getLogger(__name__)


def open_sources(root: Path, settings: ListSettings) -> dict[str, LabelledImages]:
    """The splits that a label list or a folder has. Data that is only scored may lack ``train``."""
    if root.is_dir() and not settings.labels and find_idx(root, "train"):
        return {split: found for split in SPLIT_NAMES if (found := read_idx_split(root, split))}
    sources, folder = read_labelled(root, settings)
    try:
        sources = sources if folder is None else _with_class_folders(folder, sources)
    except NoLabels as error:
        raise InputError(f"{error} {advice(root)}") from None
    train, test = sources.get("train"), sources.get("test")
    if (
        train
        and test
        and folder
        and {*map(_plain, train.names)}.isdisjoint(map(_plain, test.names))
    ):
        log.warning(f"Leaving out the test split, whose labels are others: {some_of(test.names)}.")
        del sources["test"]
    return sources


def _with_class_folders(root: Path, listed: dict[str, LabelledImages]) -> dict[str, LabelledImages]:
    """Add the splits that no list gave."""
    folders = {
        split: folder
        for split in SPLIT_NAMES
        if split not in listed and (folder := split_folder(root, split))
    }
    nested = [folder for folder in folders.values() if subfolders(folder)]
    others = set(subfolders(root)) - set(nested)
    if "train" in listed:
        sources = listed | _from_folders(folders, listed["train"].names)
    elif "train" in folders and not _is_a_class(folders["train"], root):
        sources = {"train": read_label_folders(folders.pop("train"))}
        sources |= _from_folders(folders, sources["train"].names)
        _check_are_not_trained_on(listed, sources["train"], root)
        sources = listed | sources
        if "val" in folders and "val" not in sources:
            raise InputError(
                f"{folders['val']} has no class folders. Sort it, or give its list in data.labels, "
                "as in {train: train, val: val.csv}."
            )
    elif len(others) < 2 if listed else nested and not others:
        # As in a folder with nothing but test/<class>/, or with test.csv and its images.
        sources = listed | {s: read_label_folders(f) for s, f in folders.items() if f in nested}
    else:
        # Here a folder called train, test or val is a class.
        sources = {"train": read_label_folders(root)}
        _check_are_not_trained_on(listed, sources["train"], root)
        sources = listed | sources
    classes = sources["train"].names if "train" in sources else ()
    if unused := [f.name for s, f in folders.items() if s not in sources and f.name not in classes]:
        log.warning(f"Leaving out {some_of(unused)} in {root}: no class folders, and no list.")
    return sources


def _is_a_class(folder: Path, root: Path) -> bool:
    """As in bus/, car/ and train/."""
    others = (one for one in subfolders(root) if one.name.lower() not in SPLIT_OF)
    return not subfolders(folder) and any(map(own_images, others))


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


def strata(labels: np.ndarray) -> np.ndarray:
    """Each sample's class, or of flags ``[N, classes]`` its rarest; those with none come last."""
    if labels.ndim == 1:
        return labels
    by_rarity = np.argsort(labels.sum(0), kind="stable")
    return np.where(labels.any(1), by_rarity[labels[:, by_rarity].argmax(1)], labels.shape[1])


def held_out(labels: np.ndarray, share: float) -> np.ndarray:
    """A mask over a share of each class, rounded up, that leaves each class a training sample."""
    order = np.lexsort((np.random.default_rng(0).permutation(len(labels)), labels))
    counts = np.bincount(labels)
    place_in_class = np.empty(len(labels), int)
    place_in_class[order] = np.arange(len(labels)) - (counts.cumsum() - counts)[labels[order]]
    return place_in_class < np.minimum(np.ceil(counts * share), counts - 1)[labels]


def _plain(name: str) -> str:
    """macOS stores an accent apart from its letter, and the folder 007 is a list's class 7."""
    return name.lstrip("0") if name.isdecimal() else unicodedata.normalize("NFC", name)


def with_names(
    source: LabelledImages, names: list[str], where: Path, multilabel: bool = False
) -> LabelledImages:
    """The same samples, labelled by the place of each class in ``names``, or by a flag for each."""
    if source.labels.ndim == 2 and not multilabel:
        raise InputError(f"{where} gives an image several classes, but the model gives it one.")
    places = {_plain(name): place for place, name in enumerate(names)}
    exact = {name: place for place, name in enumerate(names)}
    if unknown := [name for name in source.names if _plain(name) not in places]:
        raise InputError(
            f"{where} has classes that training lacks: {some_of(unknown)}. Rename or remove them."
        )
    moved = np.array([exact.get(name, places[_plain(name)]) for name in source.names], int)
    if not multilabel:
        return LabelledImages(source.images, moved[source.labels], names)
    labels = np.zeros((len(source.labels), len(names)), bool)
    if source.labels.ndim == 2:
        labels[:, moved] = source.labels
    else:
        labels[np.arange(len(labels)), moved[source.labels]] = True
    return LabelledImages(source.images, labels, names)
