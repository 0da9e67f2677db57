"""Telling from a path which format the faces or pairs in it have."""

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from lit_tasks.core.errors import InputError, some_of
from lit_tasks.core.files import PathList, files_in, split_folder
from lit_tasks.face.formats.folders import open_folders
from lit_tasks.face.formats.ijb import is_ijb, read_ijb
from lit_tasks.face.formats.lfw_pairs import is_lfw_list, read_lfw_pairs
from lit_tasks.face.formats.ofrecord import open_ofrecords
from lit_tasks.face.formats.pair_bin import read_pair_bin
from lit_tasks.face.formats.pair_list import read_pair_list
from lit_tasks.face.formats.recordio import open_recordio
from lit_tasks.face.formats.tfrecord import open_tfrecords
from lit_tasks.face.pairs import draw_pairs
from lit_tasks.face.protocols import Pairs
from lit_tasks.face.samples import Identities, ImageFiles, PairSet

DEFAULT_PAIR_LIST = "pairs.txt"


def _open_one_recordio(paths: Sequence[Path]) -> Identities:
    if len(paths) > 1:
        names = some_of(path.name for path in paths)
        raise InputError(f"{paths[0].parent} has {names}. Set data.root to one of these files.")
    return open_recordio(paths[0])


PACKS: dict[str, Callable[[Sequence[Path]], Identities]] = {
    "*.rec": _open_one_recordio,
    "*.tfrecord*": open_tfrecords,
    "part-*[0-9]": open_ofrecords,
}


def open_identities(root: Path) -> Identities:
    """The training faces of a pack, or of a folder that has packs or identity folders."""
    if root.is_file():
        for pattern, open_pack in PACKS.items():
            if root in files_in(root.parent, pattern):
                return open_pack([root])
        raise InputError(f"{root} is no .rec, .tfrecord or part-* file. Set data.root to a folder.")
    train = split_folder(root, "train")
    for folder in filter(None, (train, root)):
        for pattern, open_pack in PACKS.items():
            if paths := files_in(folder, pattern):
                return open_pack(_for_training(paths))
    if train is None and (other := split_folder(root, "val") or split_folder(root, "test")):
        raise InputError(f"{root} has {other.name}/ but no train/. Move the identities to train/.")
    return open_folders(train or root)


def _for_training(paths: list[Path]) -> list[Path]:
    named = [path for path in paths if "train" in path.name.lower()]
    return [path for path in named if path.stem.lower() == "train"] or named or paths


def default_pair_sets(root: Path, split: str) -> list[Path]:
    """What a folder offers to score for ``val`` or ``test``."""
    if split == "val" and (root / DEFAULT_PAIR_LIST).exists():
        return [root / DEFAULT_PAIR_LIST]
    if folder := split_folder(root, split):
        return [folder]
    return files_in(root, "*.bin") if split == "val" else []


def check_pair_set_exists(path: Path) -> None:
    if not path.exists():
        raise InputError(
            f"There is no pair set {path}. Add it, or change data.val_pairs or data.test_pairs."
        )


def open_pair_sets(paths: Sequence[Path]) -> dict[str, PairSet]:
    """Sets by the name of their file, and of its folder too where that is needed."""
    for path in paths:
        check_pair_set_exists(path)
    for names in ([p.stem for p in paths], [f"{p.parent.name}-{p.name}" for p in paths]):
        if len(set(names)) == len(paths):
            return dict(zip(names, map(_open_pair_set, paths), strict=True))
    raise InputError(f"Two pair sets have one name: {some_of(paths)}. Rename or remove one.")


def _open_pair_set(path: Path) -> PairSet:
    if path.is_dir():
        return read_ijb(path) if is_ijb(path) else drawn_from(open_identities(path))
    if path.suffix.lower() == ".bin":
        return read_pair_bin(path)
    paths, rows = read_any_pair_list(path)
    return PairSet(ImageFiles(paths), Pairs(rows, len(paths)))


def read_any_pair_list(path: Path) -> tuple[PathList, np.ndarray]:
    return read_lfw_pairs(path) if is_lfw_list(path) else read_pair_list(path)


def drawn_from(identities: Identities) -> PairSet:
    return PairSet(identities.images, Pairs(draw_pairs(identities.labels), len(identities.images)))
