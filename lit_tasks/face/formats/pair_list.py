"""Text files with a line ``first second 0|1`` for each verification pair, or two lines a pair."""

from collections.abc import Callable
from pathlib import Path

import numpy as np

from lit_tasks.core.errors import InputError
from lit_tasks.core.io.folders import is_image_name
from lit_tasks.core.io.image_finder import ImageFinder, has_suffixes
from lit_tasks.core.io.image_table import ImageTable
from lit_tasks.core.io.paths import PathList

SAME = {"1": 1, "1.0": 1, "true": 1, "0": 0, "0.0": 0, "false": 0, "-1": 0}
SAME_HEADS = ("label", "same", "issame", "is_same", "match", "target")
Pair = tuple[tuple[int, str], tuple[int, str], int]
"""The line and the name of each image, and whether they show one person."""


def read_pair_list(path: Path, finder: ImageFinder) -> tuple[PathList, np.ndarray]:
    """The distinct images, and rows ``(first, second, same)`` that index them."""
    table = finder.read_table(path, "a.jpg b.jpg 1")
    if sum(map(bool, next(iter(table.rows.values())))) == 2:
        pairs = _of_two_lines(table)
    else:
        pairs = _of_one_line(table, is_image_name if has_suffixes(path) else finder.knows)
    if len({same for *_, same in pairs}) < 2:
        raise InputError(
            f"{path} needs pairs of both kinds: lines like `a.jpg b.jpg 1` and `a.jpg c.jpg 0`."
        )
    lines: dict[str, int] = {}
    for line, name in (image for pair in pairs for image in pair[:2]):
        lines.setdefault(name, line)
    paths, ids = find_images(path, lines, finder)
    return paths, np.array([(ids[one[1]], ids[other[1]], same) for one, other, same in pairs])


def find_images(
    path: Path, lines: dict[str, int], finder: ImageFinder
) -> tuple[PathList, dict[str, int]]:
    """The distinct images of some names, each given with its line, and each name's place."""
    folder, found = finder.find(list(lines), path)
    places: dict[str, int] = {}
    ids = {}
    for (name, line), image in zip(lines.items(), found, strict=True):
        if not (image or finder.missing_ok):
            raise InputError(
                f"{path}, line {line}: there is no image {folder / name}. "
                "Put the images beside the list."
            )
        ids[name] = places.setdefault(image or name, len(places))
    return PathList(folder, places), ids


def _of_one_line(table: ImageTable, names_image: Callable[[str], bool]) -> list[Pair]:
    first = next(iter(table.rows.values()))
    flags = [n for n, field in enumerate(first) if field.lower() in SAME]
    if len(flags) > 1:
        flags = [n for n in flags if {cell.lower() for cell in table.column(n)} <= SAME.keys()]
    flags = [n for n, head in enumerate(table.header) if head.lower() in SAME_HEADS] or flags
    images = [n for n, field in enumerate(first) if n not in flags and names_image(field)]
    pairs = []
    for line, row in table.rows.items():
        fields = [row[n] for n in images + flags if n < len(row) and row[n]]
        is_clear = (len(images), len(flags), len(fields)) == (2, 1, 3)
        too_many = sum(map(bool, row)) > max(3, len(table.header))
        if not is_clear or too_many or fields[2].lower() not in SAME:
            raise InputError(
                f"{table.path}, line {line}: expected two paths and then 1 (same person) or 0, "
                f"found {row}. Put paths that have spaces in quotes, and name any more columns."
            )
        pairs.append(((line, fields[0]), (line, fields[1]), SAME[fields[2].lower()]))
    return pairs


def _of_two_lines(table: ImageTable) -> list[Pair]:
    """CALFW and CPLFW label both images 0 for two people, and else with a fold or with 1."""
    rows = [(line, list(filter(None, row))) for line, row in table.rows.items()]
    pairs = []
    for (line, one), (below, other) in zip(rows[::2], [*rows[1::2], (0, [])], strict=False):
        if not (len(one) == len(other) == 2 and one[1] == other[1] and one[1].isdecimal()):
            raise InputError(
                f"{table.path}, line {line}: expected `a.jpg b.jpg 1`, or two lines `image label` "
                f"with one label, which is 0 for two people. Found {one} and {other}."
            )
        pairs.append(((line, one[0]), (below, other[0]), int(int(one[1]) > 0)))
    return pairs
