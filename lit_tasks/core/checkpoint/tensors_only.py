"""The tensors of a ``torch.save`` file that also holds objects, which ``weights_only`` refuses.

Nothing that the file names is imported or called. This unpickler cannot be handed to
``torch.load``, which would then also open TorchScript.
"""

import io
import mmap
import pickle
import struct
import zipfile
from collections import OrderedDict
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from lit_tasks.core.io.pickles import check_sizes

LEGACY_MAGIC = 0x1950A86A20F9469CFC6C
ZIP_HEADER = struct.Struct("<26xHH")
DTYPES = {
    "DoubleStorage": torch.float64,
    "FloatStorage": torch.float32,
    "HalfStorage": torch.float16,
    "BFloat16Storage": torch.bfloat16,
    "LongStorage": torch.int64,
    "IntStorage": torch.int32,
    "ShortStorage": torch.int16,
    "CharStorage": torch.int8,
    "ByteStorage": torch.uint8,
    "BoolStorage": torch.bool,
}
# From a storage's key, type and length to its flat tensor.
Storages = Callable[[str, torch.dtype, int], Tensor]


class Inert(dict[Any, Any]):
    """Stands in for any class, function or object. It keeps a mapping's items, and its state."""

    state: Any = None
    __hash__ = object.__hash__  # type: ignore[assignment]

    def __init__(self, *_: Any, **__: Any) -> None:
        pass

    def __call__(self, *_: Any) -> "Inert":
        return Inert()

    def __setstate__(self, state: Any) -> None:
        self.state = state

    append = extend = add = __call__


class _Unpickler(pickle.Unpickler):
    def __init__(self, file: Any, storages: Storages) -> None:
        # Python 2's strings may hold any bytes.
        super().__init__(file, encoding="latin1")
        self.storages = storages

    def find_class(self, module: str, name: str) -> Any:
        if module in ("torch", "torch.cuda") and name in DTYPES:
            return DTYPES[name]
        return {
            "collections.OrderedDict": OrderedDict,
            "builtins.set": set,
            "torch._utils._rebuild_tensor": self.tensor,
            "torch._utils._rebuild_tensor_v2": self.tensor,
            "torch._utils._rebuild_parameter": self.parameter,
            "torch._utils._rebuild_parameter_with_state": self.parameter,
        }.get(f"{module.replace('__builtin__', 'builtins')}.{name}", Inert)

    def persistent_load(self, saved: Any) -> Any:
        if saved[0] == "module":
            return Inert
        _, dtype, key, _, length, *view = saved
        if any(view):
            raise pickle.UnpicklingError("it has views of storages, as before torch 0.4")
        return self.storages(key, dtype, length) if isinstance(dtype, torch.dtype) else Inert()

    def tensor(self, flat: Any, offset: int, shape: Any, strides: Any, *_: Any) -> Any:
        # This checks that the view lies inside the storage.
        return torch.as_strided(flat, shape, strides, offset) if isinstance(flat, Tensor) else flat

    def parameter(self, tensor: Any, *_: Any) -> Any:
        return tensor


def read_tensors_only(path: Path) -> Any:
    """Tensors and plain data as they were saved, with an ``Inert`` in place of anything else."""
    with path.open("rb") as file:
        data = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY)
    return _read_archive(path, data) if data[:2] == b"PK" else _read_legacy(data)


def _read_archive(path: Path, data: mmap.mmap) -> Any:
    with zipfile.ZipFile(path) as archive:
        members = {info.filename.partition("/")[2]: info for info in archive.infolist()}

    def content(name: str) -> memoryview:
        info = members[name]
        if info.compress_type != zipfile.ZIP_STORED:
            raise pickle.UnpicklingError(f"its {name} is compressed")
        start = info.header_offset + ZIP_HEADER.size
        start += sum(ZIP_HEADER.unpack_from(data, info.header_offset))
        return memoryview(data)[start : start + info.file_size]

    def storage(key: str, dtype: torch.dtype, length: int) -> Tensor:
        if not length:
            return torch.empty(0, dtype=dtype)
        return torch.frombuffer(content(f"data/{key}"), dtype=dtype, count=length)

    if "byteorder" in members and content("byteorder") != b"little":
        raise pickle.UnpicklingError("it is big-endian")
    check_sizes(pickled := bytes(content("data.pkl")))
    return _Unpickler(io.BytesIO(pickled), storage).load()


def _read_legacy(data: mmap.mmap) -> Any:
    """Before torch 1.6: five pickles, and then each storage's length and bytes."""
    storages: dict[str, Tensor] = {}
    room = len(data)

    def storage(key: str, dtype: torch.dtype, length: int) -> Tensor:
        nonlocal room
        if key not in storages:
            if (room := room - length * dtype.itemsize) < 0:
                raise pickle.UnpicklingError("it is cut short")
            storages[key] = torch.empty(length, dtype=dtype)
        return storages[key]

    def load() -> Any:
        start = data.tell()
        check_sizes(data)
        data.seek(start)
        return _Unpickler(data, storage).load()

    if load() != LEGACY_MAGIC:
        raise pickle.UnpicklingError("torch did not save it")
    _version, _system, content, keys = (load() for _ in range(4))
    if set(keys) != storages.keys():
        raise pickle.UnpicklingError("it has storages of an unknown type")
    for key in keys:
        data.read(8)
        target = storages[key].view(torch.uint8).numpy()
        target.data[:] = data.read(len(target))
    return content
