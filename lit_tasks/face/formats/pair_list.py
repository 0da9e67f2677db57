"""Text files with a line ``first second 0|1`` for each verification pair."""

from pathlib import Path

import numpy as np

from lit_tasks.core.errors import InputError
from lit_tasks.core.io.image_table import read_image_table
from lit_tasks.core.io.paths import PathList

SAME = {"1": 1, "1.0": 1, "true": 1, "0": 0, "0.0": 0, "false": 0}


def read_pair_list(path: Path, missing_ok: bool = False) -> tuple[PathList, np.ndarray]:
    """The distinct images, and rows ``(first, second, same)`` that index them.

    Paths are relative to the file.
    """
    ids: dict[str, int] = {}
    pairs: list[tuple[int, int, int]] = []
    for number, row in read_image_table(path, "a.jpg b.jpg 1").rows.items():
        where, fields = f"{path}, line {number}", list(filter(None, row))
        if len(fields) != 3 or fields[2].lower() not in SAME:
            raise InputError(
                f"{where}: expected two paths and then 1 (same person) or 0, found {fields}. "
                "Put paths that have spaces in quotes."
            )
        names = [name.replace("\\", "/") for name in fields[:2]]
        for name in names:
            if name not in ids and not (missing_ok or (path.parent / name).is_file()):
                raise InputError(
                    f"{where}: there is no image {path.parent / name}. "
                    "Paths are relative to the pair list."
                )
            ids.setdefault(name, len(ids))
        pairs.append((ids[names[0]], ids[names[1]], SAME[fields[2].lower()]))
    if len({same for *_, same in pairs}) < 2:
        raise InputError(
            f"{path} needs pairs of both kinds: lines like `a.jpg b.jpg 1` and `a.jpg c.jpg 0`."
        )
    return PathList(path.parent, ids), np.array(pairs)
