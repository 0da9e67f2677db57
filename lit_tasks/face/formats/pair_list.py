"""Text files with a line ``first second 0|1`` for each verification pair."""

import csv
import re
from pathlib import Path

import numpy as np

from lit_tasks.core.errors import InputError
from lit_tasks.core.files import IMAGE_SUFFIXES, PathList, read_text

SAME = {"1": 1, "1.0": 1, "true": 1, "0": 0, "0.0": 0, "false": 0}
FIRST_SEPARATOR = re.compile(
    rf"(?:{'|'.join(map(re.escape, IMAGE_SUFFIXES))})\"?(?: *([,;|\t])|( ))", re.IGNORECASE
)


def read_pair_list(path: Path) -> tuple[PathList, np.ndarray]:
    """The distinct images, and rows ``(first, second, same)`` that index them.

    Paths are relative to the file. Fields are parted by spaces, tabs, commas or semicolons, and
    may be quoted. Headers, comments and empty rows are skipped.
    """
    ids: dict[str, int] = {}
    pairs: list[tuple[int, int, int]] = []
    for number, line in enumerate(read_text(path).splitlines(), start=1):
        where = f"{path}, line {number}"
        if line.lstrip().startswith("#") or not any(s in line.lower() for s in IMAGE_SUFFIXES):
            if pairs and line.strip(' \t,;|"')[:1] not in ("", "#"):
                raise InputError(f"{where}: no image is named. Expected `a.jpg b.jpg 1`.")
            continue
        fields = _fields(line)
        if len(fields) != 3 or fields[2].lower() not in SAME:
            raise InputError(
                f"{where}: expected two paths and then 1 (same person) or 0, found {line!r}. "
                "Put paths that have spaces in quotes."
            )
        names = [name.replace("\\", "/") for name in fields[:2]]
        for name in names:
            if name not in ids and not (path.parent / name).is_file():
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


def _fields(line: str) -> list[str]:
    """Split at whatever follows the first image's name."""
    match = FIRST_SEPARATOR.search(line)
    separator = (match[1] or match[2]) if match else " "
    row = next(csv.reader([line.strip()], delimiter=separator, skipinitialspace=True))
    return [field.strip() for field in row if field.strip()]
