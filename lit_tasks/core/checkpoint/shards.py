"""Tables that are too large for a checkpoint's file, and lie in a folder beside it.

``last.ckpt`` names one folder in ``last.shards/``. That folder is whole before the file is
replaced, and the former one is deleted afterwards, so a kill at any moment leaves a matching pair.
"""

import os
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from torch import Tensor

from lit_tasks.core.errors import InputError
from lit_tasks.core.io.files import failed_writes_named

SHARDS = "shards"
"""The checkpoint's entry that names the folder."""
TABLE = "table_in_shards"
SUFFIX = ".shards"


def shard_folder(checkpoint: Path, name: str) -> Path:
    # The name is read back from a file, so it must not lead out of the folder.
    return checkpoint.with_suffix(SUFFIX) / name.replace("/", "").replace("\\", "").strip(".")


def stand_in(key: str, shape: tuple[int, int]) -> dict[str, Any]:
    """What a checkpoint's file holds in a table's place."""
    return {TABLE: key, "shape": shape}


@dataclass(frozen=True)
class SavedTable:
    """A table that has not been read. ``name`` is its folder's, and ``key`` its own in there."""

    checkpoint: Path
    name: str
    key: str
    size: tuple[int, int]

    @property
    def folder(self) -> Path | None:
        """None if the file has been moved without it. The file alone may have been renamed."""
        beside = sorted(self.checkpoint.parent.glob(f"*{SUFFIX}"))
        folders = (shard_folder(one, self.name) for one in (self.checkpoint, *beside))
        return next((folder for folder in folders if folder.is_dir()), None)

    def read(self, first_row: int, into: Tensor) -> Tensor:
        """Fill a tensor with the rows from ``first_row`` on, and return it."""
        # It takes a second to import, which most runs can save.
        from lit_tasks.core.checkpoint.table_io import read_rows

        if self.folder is None:
            raise InputError(
                f"{self.checkpoint} keeps its head in {shard_folder(self.checkpoint, self.name)}, "
                "which is missing. Put it there. The file alone serves validate, predict, export, "
                "fine_tune.weights and lit_tasks.inference.load."
            )
        read_rows(self.folder, self.key, first_row, into)
        return into


def locate_tables(content: dict[str, Any], path: str | Path) -> None:
    """Turn each stand-in of a checkpoint's content into a ``SavedTable``, in place."""

    def visit(state: Any) -> None:
        for key, value in state.items() if isinstance(state, dict) else enumerate(state):
            if isinstance(value, dict) and TABLE in value:
                size = tuple(value["shape"])
                state[key] = SavedTable(Path(path), content[SHARDS], value[TABLE], size)
            elif isinstance(value, dict) or key == "optimizer_states":
                visit(value)

    if SHARDS in content:
        visit(content)


def copy_shards(source: Path, target: Path, name: str) -> None:
    """Give another checkpoint's name the same shards. Safe to repeat after a kill."""
    with failed_writes_named(folder := shard_folder(target, name)):
        folder.mkdir(parents=True, exist_ok=True)
        for file in shard_folder(source, name).iterdir():
            copy = folder / file.name
            if copy.exists() and copy.stat().st_size == file.stat().st_size:
                continue
            try:
                # Shards never change, so they can share their room on the disk.
                os.link(file, copy)
            except OSError:
                shutil.copyfile(file, copy)


def prune_shards(checkpoint: Path, name: str | None) -> None:
    """Delete what earlier or unfinished writes of this checkpoint have left."""
    for folder in checkpoint.with_suffix(SUFFIX).glob("*"):
        if folder.name != name:
            shutil.rmtree(folder, ignore_errors=True)
