"""Text files with columns of numbers, which may have millions of lines."""

import re
import warnings
from pathlib import Path

import numpy as np
from numpy.typing import DTypeLike

from lit_tasks.core.errors import InputError
from lit_tasks.core.io.files import read_text


def read_numbers(path: Path, columns: str, dtype: DTypeLike, skip: int = 0) -> np.ndarray:
    """A table whose fields are parted by spaces or tabs.

    Args:
        path: The file.
        columns: The columns' names, parted by spaces, for errors.
        dtype: The type of the numbers.
        skip: How many of the first columns are text, and are left out.
    """
    wanted = range(skip, len(columns.split()))
    try:
        # It warns of an empty file, which the caller can name better.
        with warnings.catch_warnings(action="ignore"):
            table = np.loadtxt(path, dtype, usecols=wanted, ndmin=2, encoding="utf-8-sig")
    except (OSError, ValueError) as error:
        number = r"[-+]?\d+" if np.issubdtype(dtype, np.integer) else r"[-+.\deE]+"
        good = re.compile(rf"\s*(#.*|(\S+\s+){{{skip}}}({number}(\s+|$)){{{len(wanted)}}}.*)?")
        lines = enumerate(read_text(path).splitlines(), start=1)
        bad = next((f", line {n}" for n, line in lines if not good.fullmatch(line)), "")
        raise InputError(f"{path}{bad}: expected `{columns}`. Mend or replace it.") from error
    return table.reshape(-1, len(wanted))
