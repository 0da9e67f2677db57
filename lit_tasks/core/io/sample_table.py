"""The table of a scoring's samples, the worst first."""

import math
from collections.abc import Mapping
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from lit_tasks.core.io.tables import write_csv

Columns = dict[str, np.ndarray]
"""By their heads. A metric gives each file as its sample's place among those that it was given."""


def write_sample_table(path: Path, columns: Mapping[str, Any]) -> None:
    """Rows by falling ``error``, with those that are not ``correct`` first. NaN is left blank."""
    path.unlink(missing_ok=True)
    if not columns:
        return
    arrays = {head: np.asarray(column) for head, column in columns.items()}
    order = np.lexsort([-arrays["error"], arrays.get("correct", np.zeros(len(arrays["error"])))])
    rows = zip(*(cells_of(column[order]) for column in arrays.values()), strict=True)
    write_csv(path, chain([list(arrays)], rows))


def cells_of(column: np.ndarray) -> list[Any]:
    if column.dtype.kind == "f":
        return ["" if math.isnan(x) else x for x in column.astype(float).round(4).tolist()]
    return (column.astype(int) if column.dtype == bool else column).tolist()


def joined(tables: list[Columns]) -> Columns:
    """The rows of several tables with the same heads."""
    heads = tables[0] if tables else ()
    return {head: np.concatenate([table[head] for table in tables]) for head in heads}
