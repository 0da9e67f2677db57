"""LFW's ``pairs.txt``: ``name i j`` for one person, and ``name i other j`` for two."""

import re
from pathlib import Path

import numpy as np

from lit_tasks.core.errors import InputError
from lit_tasks.core.io.files import read_text
from lit_tasks.core.io.folders import IMAGE_SUFFIXES, subfolders
from lit_tasks.core.io.paths import PathList

SEPARATORS = re.compile(r'[\s,;|"]+')


def _pair(line: str) -> tuple[str, int, str, int] | None:
    fields = SEPARATORS.sub(" ", line).split()
    if len(fields) == 3:
        fields.insert(2, fields[0])
    if len(fields) != 4 or not (fields[1].isdecimal() and fields[3].isdecimal()):
        return None
    return fields[0], int(fields[1]), fields[2], int(fields[3])


def is_lfw_list(path: Path) -> bool:
    text = read_text(path)
    names_images = any(suffix in text.lower() for suffix in IMAGE_SUFFIXES)
    return not names_images and any(map(_pair, text.splitlines()))


def read_lfw_pairs(path: Path, missing_ok: bool = False) -> tuple[PathList, np.ndarray]:
    """The distinct images, and rows ``(first, second, same)`` that index them.

    The people's folders lie beside the file, or in a folder that does.
    """
    ids: dict[tuple[str, int], int] = {}
    names: list[str] = []
    rows: list[tuple[int, int, bool]] = []
    for number, line in enumerate(read_text(path).splitlines(), start=1):
        where, pair = f"{path}, line {number}", _pair(line)
        if pair is None:
            if rows and SEPARATORS.sub("", line)[:1] not in ("", "#"):
                raise InputError(f"{where}: expected `name 1 2` or `name 1 other 2`: {line!r}.")
            continue
        if not rows:
            folder = _folder_with(pair[0], path)
        for image in (pair[:2], pair[2:]):
            if image not in ids:
                ids[image] = len(ids)
                names.append(_image_name(folder, *image, where, missing_ok))
        rows.append((ids[pair[:2]], ids[pair[2:]], pair[0] == pair[2]))
    if len({same for *_, same in rows}) < 2:
        raise InputError(f"{path} needs pairs of both kinds: `name 1 2` and `name 1 other 2`.")
    return PathList(folder, names), np.array(rows)


def _folder_with(person: str, path: Path) -> Path:
    if (path.parent / person).is_dir():
        return path.parent
    folders = [folder for folder in subfolders(path.parent) if (folder / person).is_dir()]
    if len(folders) > 1:
        raise InputError(
            f"Both {folders[0]} and {folders[1]} have {person}. Move {path} into the one to score."
        )
    return folders[0] if folders else path.parent


def _image_name(folder: Path, person: str, number: int, where: str, missing_ok: bool) -> str:
    stem = f"{person}/{person}_{number:04d}"
    for suffix in (*IMAGE_SUFFIXES, *map(str.upper, IMAGE_SUFFIXES)):
        if (folder / f"{stem}{suffix}").is_file():
            return f"{stem}{suffix}"
    if missing_ok:
        return f"{stem}.jpg"
    raise InputError(f"{where}: there is no image {folder / stem}.jpg. Put the images by the list.")
