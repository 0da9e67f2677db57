"""Pickles of plain data and numeric arrays, read without running any code from them."""

import io
import pickle
import pickletools
from contextlib import suppress
from mmap import mmap
from pathlib import Path
from typing import Any

import numpy as np

from lit_tasks.core.errors import InputError
from lit_tasks.core.io.files import read_bytes

MAX_PICKLE_BYTES = 2**31


class _Dtype:
    """Stands in for NumPy's, whose pickled state could turn raw bytes into object pointers."""

    def __init__(self, code: str | bytes, *_: Any) -> None:
        self.dtype = np.dtype(_text(code))
        if self.dtype.kind not in "biuf":
            raise pickle.UnpicklingError(f"it holds an array of type {self.dtype}")

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.dtype = self.dtype.newbyteorder(_text(state[1]))


class _Array(np.ndarray):
    def __setstate__(self, state: Any) -> None:
        version, shape, stand_in, fortran, data = state
        super().__setstate__((version, shape, stand_in.dtype, fortran, data))


def _text(value: Any) -> Any:
    return value.decode() if isinstance(value, bytes) else value


def _from_buffer(data: bytes, stand_in: _Dtype, shape: Any, order: Any, axes: Any = None) -> Any:
    flat = np.frombuffer(data, stand_in.dtype)
    return flat.reshape(shape).transpose(axes) if axes else flat.reshape(shape, order=order)


_STAND_INS: dict[str, Any] = {
    "_codecs.encode": lambda text, _: text.encode("latin1"),
    "builtins.bytearray": lambda data=b"": bytes(memoryview(data)),
    "builtins.bytes": lambda: b"",
    "numpy.dtype": lambda *args: _Dtype(*args),
    "numpy.ndarray": None,
    "numpy._core.multiarray._reconstruct": lambda *_: _Array(0),
    "numpy._core.multiarray.scalar": lambda stand_in, data: np.frombuffer(data, stand_in.dtype)[0],
    "numpy._core.numeric._frombuffer": lambda *args: _from_buffer(*args),
}


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        path = f"{module}.{name}".replace("numpy.core.", "numpy._core.")
        path = path.replace("__builtin__.", "builtins.")
        if path not in _STAND_INS:
            raise pickle.UnpicklingError(f"it names {module}.{name}, which is not run")
        return _STAND_INS[path]


def check_sizes(data: bytes | mmap) -> None:
    """The unpickler makes room for any length or slot that a file claims, before it reads on."""
    # The scan cannot decode the bytes that Python 2 wrote as text, in protocol 0.
    with suppress(UnicodeDecodeError):
        for opcode, slot, _ in pickletools.genops(data):  # type: ignore[arg-type]
            if opcode.name.endswith("PUT") and int(slot or 0) > len(data):
                raise pickle.UnpicklingError(f"it claims {slot:,} objects")


def read_pickle(path: Path) -> Any:
    """What Python 2 or 3 pickled, with NumPy 1 or 2. Python 2's strings come back as bytes."""
    data = read_bytes(path, MAX_PICKLE_BYTES)
    try:
        check_sizes(data)
        return _Unpickler(io.BytesIO(data), encoding="bytes").load()
    # A damaged pickle can raise almost anything.
    except Exception as error:
        raise InputError(
            f"{path} is damaged, or is no pickle of plain data and arrays: {error}. Replace it."
        ) from error
