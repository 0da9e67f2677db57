"""Telling from a path which format the faces or pairs in it have."""

from collections.abc import Callable, Collection, Sequence
from itertools import product
from pathlib import Path

import numpy as np

from lit_tasks.core.data.index import ImageFiles, LabelledImages
from lit_tasks.core.data.label_folders import NoLabels, read_label_folders
from lit_tasks.core.data.label_lists.search import MAX_FOLDERS
from lit_tasks.core.data.label_lists.settings import ListSettings
from lit_tasks.core.data.label_lists.splits import Listed, advice
from lit_tasks.core.data.sources import read_labelled
from lit_tasks.core.errors import InputError, some_of
from lit_tasks.core.io.folders import (
    SPLIT_NAMES,
    files_in,
    is_named_for,
    own_images,
    split_folder,
    subfolders,
)
from lit_tasks.core.io.image_finder import ImageFinder
from lit_tasks.core.io.paths import PathList
from lit_tasks.face.formats.ijb import is_ijb, read_ijb
from lit_tasks.face.formats.lfw_pairs import is_lfw_list, read_lfw_pairs
from lit_tasks.face.formats.ofrecord import open_ofrecords
from lit_tasks.face.formats.pair_bin import read_pair_bin
from lit_tasks.face.formats.pair_list import read_pair_list
from lit_tasks.face.formats.recordio import open_recordio
from lit_tasks.face.formats.tfrecord import open_tfrecords
from lit_tasks.face.pairs import draw_pairs
from lit_tasks.face.protocols import Pairs
from lit_tasks.face.samples import PairSet

DEFAULT_PAIR_LIST = "pairs.txt"
LISTS = ListSettings(("identity", "person", "subject", "label", "class"), multilabel=False)


def _open_one_recordio(paths: Sequence[Path]) -> LabelledImages:
    # insightface's shuffling script leaves its copy beside the original.
    paths = [path for path in paths if path.stem.lower() == "train"] or paths
    if len(paths) > 1:
        names = some_of(path.name for path in paths)
        raise InputError(f"{paths[0].parent} has {names}. Set data.root to one of these files.")
    return open_recordio(paths[0])


PACKS: dict[str, Callable[[Sequence[Path]], LabelledImages]] = {
    "*.rec": _open_one_recordio,
    "*.tfrecord*": open_tfrecords,
    "part-*[0-9]": open_ofrecords,
}


def open_identities(root: Path, listed: Listed | None = None) -> LabelledImages:
    """The training faces that ``read_listed`` gave, or else those of packs or identity folders."""
    splits, folder = listed or read_listed(root, LISTS)
    if "train" in splits:
        return splits["train"]
    if folder and (packs := _packs(folder)):
        return PACKS[packs[0]](packs[1] if folder.is_file() else _for_training(packs[1]))
    if folder is None or (splits and not split_folder(folder, "train")):
        raise InputError(
            f"{root} has faces for {some_of(splits)}, but none for training. Add some."
        )
    try:
        return read_label_folders(identity_folders(folder, "train"))
    except NoLabels as error:
        raise InputError(f"{error} {advice(root)}") from None


def read_listed(root: Path, lists: ListSettings, pair_sets: Collection[Path] = ()) -> Listed:
    """The splits that shards or lists of identities give."""
    if lists.format_1 or (not lists.labels and _packs(root)):
        return Listed({}, root)
    ijb = [path for path in subfolders(root)[:MAX_FOLDERS] if is_ijb(path)] if root.is_dir() else []
    return read_labelled(root, lists._replace(beside_pairs=True), [*pair_sets, *ijb])


def _packs(root: Path) -> tuple[str, list[Path]] | None:
    """The first kind of pack that ``root`` is or has, and its files."""
    folders = [root.parent] if root.is_file() else [split_folder(root, "train"), root]
    for folder, pattern in product(filter(None, folders), PACKS):
        if paths := [p for p in files_in(folder, pattern) if p == root or root.is_dir()]:
            return pattern, paths
    return None


def _for_training(paths: list[Path]) -> list[Path]:
    """Those named for training, or else all that are not named for scoring."""
    named = [path for path in paths if "train" in path.name.lower()]
    others = [path for path in paths if not any(is_named_for(path, s) for s in ("val", "test"))]
    if not (named or others):
        raise InputError(f"{some_of(paths)}: no pack is for training. Set data.root to one file.")
    return named or others


def identity_folders(root: Path, split: str) -> Path:
    """A split's folder, or ``root`` itself if it has no splits."""
    folder = split_folder(root, split)
    if folder is None and (
        other := next(filter(None, (split_folder(root, s) for s in SPLIT_NAMES)), None)
    ):
        raise InputError(
            f"{root} has {other.name}/ but no {split}/. Set data.root to the folder of the "
            f"identities, or if {other.name} is a person, rename that folder."
        )
    return folder or root


def default_pair_sets(root: Path, split: str) -> list[Path]:
    """What a folder offers to score for ``val`` or ``test``."""
    if split == "val" and (lists := files_in(root, DEFAULT_PAIR_LIST)):
        return lists[:1]
    if folder := split_folder(root, split):
        return [folder]
    return files_in(root, "*.bin") if split == "val" else []


def check_pair_set_exists(path: Path) -> None:
    if not path.exists():
        raise InputError(
            f"There is no pair set {path}. Add it, or change data.val_pairs or data.test_pairs."
        )


def open_pair_sets(
    paths: Sequence[Path], root: Path, missing_ok: bool = False
) -> dict[str, PairSet]:
    """Sets by the name of their file, and of its folder too where that is needed."""
    for path in paths:
        check_pair_set_exists(path)
    for names in ([p.stem for p in paths], [f"{p.parent.name}-{p.name}" for p in paths]):
        if len(set(names)) == len(paths):
            return {
                n: _open_pair_set(p, root, missing_ok) for n, p in zip(names, paths, strict=True)
            }
    raise InputError(f"Two pair sets have one name: {some_of(paths)}. Rename or remove one.")


def _open_pair_set(path: Path, root: Path, missing_ok: bool) -> PairSet:
    if path.is_dir():
        return read_ijb(path) if is_ijb(path) else drawn_from(open_identities(path))
    if path.suffix.lower() == ".bin":
        return read_pair_bin(path)
    paths, rows = read_any_pair_list(path, missing_ok, root)
    names, people = np.unique(
        [paths[row].parent.name for row in range(len(paths))], return_inverse=True
    )
    # Folders stand for people only if the pairs bear that out.
    by_person = ((people[rows[:, 0]] == people[rows[:, 1]]) == rows[:, 2]).all()
    pairs = Pairs(rows, len(paths), people=people if by_person else None)
    return PairSet(ImageFiles(paths), pairs, names.tolist())


def read_any_pair_list(
    path: Path, missing_ok: bool = False, root: Path | None = None
) -> tuple[PathList, np.ndarray]:
    """Its images lie below the list's folder, or if that has none, below ``root``."""
    finder = ImageFinder(path.parent, missing_ok)
    if root and not (subfolders(path.parent) or own_images(path.parent)):
        finder = ImageFinder(root, missing_ok)
    return (read_lfw_pairs if is_lfw_list(path) else read_pair_list)(path, finder)


def drawn_from(identities: LabelledImages) -> PairSet:
    pairs = Pairs(draw_pairs(identities.labels), len(identities.images), people=identities.labels)
    return PairSet(identities.images, pairs, identities.names)
