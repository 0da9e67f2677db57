"""LFW's ``pairs.txt``: ``name i j`` for one person, and ``name i other j`` for two."""

import re
from pathlib import Path

import numpy as np

from lit_tasks.core.errors import InputError
from lit_tasks.core.io.files import read_text
from lit_tasks.core.io.folders import subfolders
from lit_tasks.core.io.image_finder import ImageFinder, has_suffixes
from lit_tasks.core.io.paths import PathList
from lit_tasks.face.formats.pair_list import find_images

SEPARATORS = re.compile(r'[\s,;|"]+')


def _pair(line: str) -> tuple[str, int, str, int] | None:
    fields = SEPARATORS.sub(" ", line).split()
    if len(fields) == 3:
        fields.insert(2, fields[0])
    if len(fields) != 4 or not (fields[1].isdecimal() and fields[3].isdecimal()):
        return None
    return fields[0], int(fields[1]), fields[2], int(fields[3])


def is_lfw_list(path: Path) -> bool:
    pairs = [] if has_suffixes(path) else [*filter(None, map(_pair, read_text(path).splitlines()))]
    # In `12 15 0`, images are named by their numbers. LFW's start at 1.
    return bool(pairs) and any(pair[3] > 1 or pair[0] != pair[2] for pair in pairs)


def read_lfw_pairs(path: Path, finder: ImageFinder) -> tuple[PathList, np.ndarray]:
    """The distinct images, and rows ``(first, second, same)`` that index them."""
    lines: dict[str, int] = {}
    rows: list[tuple[str, str, bool]] = []
    for number, line in enumerate(read_text(path).splitlines(), start=1):
        if (pair := _pair(line)) is None:
            if rows and SEPARATORS.sub("", line)[:1] not in ("", "#"):
                raise InputError(
                    f"{path}, line {number}: expected `name 1 2` or `name 1 other 2`: {line!r}."
                )
            continue
        one, other = (f"{person}/{person}_{n:04d}" for person, n in (pair[:2], pair[2:]))
        lines |= {name: number for name in (one, other) if name not in lines}
        rows.append((one, other, pair[0] == pair[2]))
    if len({same for *_, same in rows}) < 2:
        raise InputError(f"{path} needs pairs of both kinds: `name 1 2` and `name 1 other 2`.")
    if folder := _folder_with(rows[0][0].partition("/")[0], path):
        finder = ImageFinder(folder, finder.missing_ok, only_root=True)
    paths, ids = find_images(path, lines, finder)
    return paths, np.array([(ids[one], ids[other], same) for one, other, same in rows])


def _folder_with(person: str, path: Path) -> Path | None:
    if (path.parent / person).is_dir():
        return path.parent
    folders = [folder for folder in subfolders(path.parent) if (folder / person).is_dir()]
    if len(folders) > 1:
        raise InputError(
            f"Both {folders[0]} and {folders[1]} have {person}. Move {path} into the one to score."
        )
    return folders[0] if folders else None
