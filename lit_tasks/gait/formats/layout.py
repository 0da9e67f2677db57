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
from lit_tasks.gait.formats.tree import Sequences, has_frames, sequence_folders

log = logging.getLogger(__name__)


FRAME_SIZE = 64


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
    first = next(filter(has_frames, sequence_folders(root)), None)
    if first and files_in(first, "*.pkl") and not clean_pickles:
        return open_pickles(root, size, modality)
    return read_silhouettes(root, Conversion(size, True, modality, remove_specks))


@dataclass(frozen=True)
class Partition:
    """The subjects to train on and to score, and any probes listed as ``subject-type-view``."""

    train: list[str]
    scored: list[str]
    probes: list[str] | None = None

    @staticmethod
    def read(path: Path, everyone: list[str]) -> "Partition":
        """OpenGait's JSON. Subjects that the data lacks are passed over, as they are there."""
        document = read_json(path)
        lists = (
            [document.get(key) for key in ("TRAIN_SET", "TEST_SET")]
            if isinstance(document, dict)
            else [None]
        )
        if not all(isinstance(names, list) for names in lists):
            raise InputError(f"{path} needs the lists TRAIN_SET and TEST_SET of subject folders.")
        train, scored = (sorted(set(map(str, names or ())) & set(everyone)) for names in lists)
        if not train + scored or (lists[1] and not scored):
            raise InputError(
                f"{path} does not name the data's subjects ({some_of(everyone, 3)}). "
                "Use the folders' names, in quotes if they are numbers."
            )
        if both := set(train) & set(scored):
            raise InputError(f"{path} has {some_of(sorted(both))} in both sets. Keep each in one.")
        if unused := sorted(set(everyone) - {*train, *scored}):
            log.warning(f"Leaving out the subjects that {path} does not name: {some_of(unused)}.")
        return Partition(train, scored, document.get("PROBE_SET"))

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
