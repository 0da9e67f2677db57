"""Rows of tables, written and read by each rank on its own with ``torch.distributed.checkpoint``.

Its default planners would need DTensors, and copy a rank's whole part at once.
"""

import pickle
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PurePath
from typing import Any

import torch.distributed.checkpoint as dcp
from torch import Size, Tensor
from torch.distributed.checkpoint.metadata import (
    ChunkStorageMetadata,
    MetadataIndex,
    TensorProperties,
)
from torch.distributed.checkpoint.planner import TensorWriteData, WriteItemType
from torch.distributed.checkpoint.planner_helpers import create_read_items_for_chunk_list

from lit_tasks.core.errors import InputError
from lit_tasks.core.io.files import failed_writes_named

PIECE_NUMBERS = 2**22
"""How many are copied at a time, which bounds the memory that saving and loading add."""
INDEX_NAMES = {
    "pathlib": "Path PosixPath WindowsPath",
    "pathlib._local": "Path PosixPath WindowsPath",
    "torch": "Size bfloat16 float16 float32 float64",
    "torch.distributed.checkpoint.filesystem": "_StorageInfo",
    "torch.distributed.checkpoint.metadata": "ChunkStorageMetadata Metadata MetadataIndex "
    "StorageMeta TensorProperties TensorStorageMetadata _MEM_FORMAT_ENCODING",
    "torch.serialization": "_get_layout",
}
"""All that the pickled index of a folder may name, by module."""


def write_rows(folder: Path, parts: dict[str, Tensor], first_row: int, total: int) -> None:
    """Save each rank's rows of some tables of ``total`` rows. Every rank must call this."""
    with failed_writes_named(folder), _plain_errors():
        dcp.save(
            parts, storage_writer=dcp.FileSystemWriter(folder), planner=_Save(first_row, total)
        )


def read_rows(folder: Path, key: str, first_row: int, into: Tensor) -> None:
    """Fill a tensor with a table's rows from ``first_row`` on, whichever ranks wrote them."""
    try:
        with _plain_errors():
            dcp.load(
                {key: into}, storage_reader=_Reader(folder), planner=_Load(first_row), no_dist=True
            )
    # A damaged file can raise almost anything.
    except Exception as error:
        raise InputError(
            f"{folder} is damaged or incomplete. Copy it again, or use another checkpoint."
        ) from error


@contextmanager
def _plain_errors() -> Iterator[None]:
    """The first rank's own error, in place of a report on all ranks."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*in a single process")
        try:
            yield
        except dcp.CheckpointException as report:
            error = next(iter(report.failures.values()))[0]
        else:
            return
    raise error


class _Save(dcp.DefaultSavePlanner):
    def __init__(self, first_row: int, total: int) -> None:
        super().__init__(flatten_state_dict=False)
        self.first_row, self.total = first_row, total
        self.pieces: dict[MetadataIndex, Tensor] = {}

    def create_local_plan(self) -> dcp.SavePlan:
        items = []
        for key, part in self.state_dict.items():
            row, whole = self.first_row, Size((self.total, part.shape[1]))
            for piece in part.split(max(1, PIECE_NUMBERS // part.shape[1])) if len(part) else ():
                index = MetadataIndex(key, (row, 0))
                chunk = ChunkStorageMetadata(Size((row, 0)), piece.shape)
                data = TensorWriteData(chunk, TensorProperties(piece.dtype), whole)
                items.append(dcp.WriteItem(index, WriteItemType.SHARD, tensor_data=data))
                self.pieces[index], row = piece, row + len(piece)
        return dcp.SavePlan(items)

    def lookup_object(self, index: MetadataIndex) -> Tensor:
        return self.pieces[index]


class _Load(dcp.DefaultLoadPlanner):
    def __init__(self, first_row: int) -> None:
        super().__init__(flatten_state_dict=False)
        self.first_row = first_row

    def create_local_plan(self) -> dcp.LoadPlan:
        ((key, into),) = self.state_dict.items()
        saved: Any = self.metadata.state_dict_metadata[key]  # type: ignore[union-attr]
        wanted = ChunkStorageMetadata(Size((self.first_row, 0)), into.shape)
        items = create_read_items_for_chunk_list(key, saved, [wanted])
        if sum(item.lengths.numel() for item in items) != into.numel():
            raise ValueError(f"{key} lacks some rows")
        return dcp.LoadPlan(items)

    def lookup_tensor(self, index: MetadataIndex) -> Tensor:
        return self.state_dict[index.fqn]


class _Reader(dcp.FileSystemReader):
    """Torch's own unpickles the index in full, which would run any code in it."""

    def read_metadata(self, *_: Any, **__: Any) -> dcp.Metadata:
        with Path(self.path, ".metadata").open("rb") as file:
            return _IndexUnpickler(file).load()


class _IndexUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if name not in INDEX_NAMES.get(module, "").split():
            raise pickle.UnpicklingError(f"it names {module}.{name}, which is not run")
        # The index records where it was written, perhaps on another system.
        return PurePath if module.startswith("pathlib") else super().find_class(module, name)
