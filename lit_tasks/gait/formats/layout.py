"""Telling from a folder which format its sequences have, and splitting their subjects."""

import logging
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lit_tasks.core.errors import InputError, some_of
from lit_tasks.core.io.files import read_json
from lit_tasks.core.io.folders import files_in
from lit_tasks.gait.formats.pickles import open_pickles
from lit_tasks.gait.formats.silhouettes import Conversion, read_silhouettes
from lit_tasks.gait.formats.store import is_store, open_store, store_header
from lit_tasks.gait.formats.tree import Sequences, first_sequence

log = logging.getLogger(__name__)


FRAME_SIZE = 64
PARTITION_LISTS = ("TRAIN_SET", "TEST_SET", "PROBE_SET", "GALLERY_SET")


def settings_of(root: Path) -> dict[str, Any]:
    """The ``frame_size`` and ``remove_specks`` that a store records, or that suit other data."""
    if not is_store(root):
        return {"frame_size": FRAME_SIZE, "remove_specks": True}
    header = store_header(root)
    return {"frame_size": header["size"], "remove_specks": header["remove_specks"]}


def open_sequences(
    root: Path,
    size: int,
    modality: int | None = None,
    remove_specks: bool = False,
    clean_pickles: bool = False,
) -> Sequences:
    """A prepared store, a tree of pickles, or raw silhouettes."""
    if not root.is_dir():
        raise InputError(f"There is no folder {root}. Check the path.")
    if is_store(root):
        if (side := store_header(root)["size"]) != size:
            raise InputError(f"{root} has frames {side} rows high. Set data.frame_size to {side}.")
        return open_store(root)
    first = first_sequence(root)
    if first and files_in(first, "*.pkl") and not clean_pickles:
        return open_pickles(root, size, modality)
    return read_silhouettes(root, Conversion(size, True, modality, remove_specks))


@dataclass(frozen=True)
class Partition:
    """The subjects to train on and to score, and any sequences listed as probes or gallery."""

    train: list[str]
    scored: list[str]
    probes: list[str] | None = None
    gallery: list[str] | None = None

    @staticmethod
    def read(path: Path, everyone: list[str]) -> "Partition":
        """OpenGait's JSON. Subjects that the data lacks are passed over, as they are there."""
        lists = _read_lists(path)
        train, scored = (sorted(set(lists[key]) & set(everyone)) for key in PARTITION_LISTS[:2])
        if not train + scored or (lists["TEST_SET"] and not scored):
            raise InputError(
                f"{path} does not name the data's subjects ({some_of(everyone, 3)}). "
                "Use the folders' names, in quotes if they are numbers."
            )
        if both := set(train) & set(scored):
            raise InputError(f"{path} has {some_of(sorted(both))} in both sets. Keep each in one.")
        if unused := sorted(set(everyone) - {*train, *scored}):
            log.warning(f"Leaving out the subjects that {path} does not name: {some_of(unused)}.")
        return Partition(train, scored, lists.get("PROBE_SET"), lists.get("GALLERY_SET"))

    @staticmethod
    def hold_out(wanted: int | list[str] | None, everyone: list[str]) -> "Partition":
        """The named subjects, or so many of the last ones; by default a quarter."""
        wanted = len(everyone) // 4 if wanted is None else wanted
        held = set(everyone[::-1][:wanted] if isinstance(wanted, int) else wanted)
        if unknown := sorted(held - set(everyone)):
            raise InputError(
                f"data.val_subjects names {some_of(unknown)}, which the data does not have. "
                "Use the folders' names, in quotes if they are numbers."
            )
        return Partition([n for n in everyone if n not in held], [n for n in everyone if n in held])


def _read_lists(path: Path) -> dict[str, list[str]]:
    document = read_json(path)
    entries = document.items() if isinstance(document, dict) else ()
    lists = {key.strip().upper(): names for key, names in entries if names is not None}
    if not all(isinstance(lists.get(key), list) for key in PARTITION_LISTS[:2]):
        raise InputError(f"{path} needs the lists TRAIN_SET and TEST_SET of subject folders.")
    if not all(isinstance(lists.get(key, []), list) for key in PARTITION_LISTS):
        raise InputError(f"In {path}, PROBE_SET and GALLERY_SET must list subject-type-view names.")
    if unknown := [k for k in lists if k not in PARTITION_LISTS and isinstance(lists[k], list)]:
        log.warning(f"Not using {some_of(unknown)} of {path}, only {some_of(PARTITION_LISTS)}.")
    return {k: [str(name).strip() for name in lists[k]] for k in PARTITION_LISTS if k in lists}
