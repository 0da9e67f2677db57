"""Tables with an image and its five points in each row."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from lit_tasks.core.errors import InputError, some_of
from lit_tasks.core.io.folders import is_image_name
from lit_tasks.core.io.image_finder import ImageFinder, has_suffixes
from lit_tasks.core.io.image_table import read_image_table
from lit_tasks.face.alignment import template_misfit

EXAMPLE = "photo.jpg x1 y1 x2 y2 x3 y3 x4 y4 x5 y5"
# As a share of the template's own spread.
MAX_TYPICAL_MISFIT = 0.55


def read_landmarks(path: Path, *folders: Path) -> dict[Path, np.ndarray]:
    """Points ``[5, 2]`` by resolved path. Names are from the file, or else in a folder."""
    suffixes = has_suffixes(path)
    table = read_image_table(path, EXAMPLE, is_image_name if suffixes else _is_coordinate)
    names, points = {}, {}
    for line, row in table.rows.items():
        name = next(filter(is_image_name if suffixes else bool, row), "")
        try:
            points[line] = np.array(_coordinates(row, name, table.header), float).reshape(5, 2)
        except (ValueError, IndexError):
            points[line] = np.full((5, 2), np.nan)
        if not np.isfinite(points[line]).all() or "\0" in name:
            raise InputError(f"{path}, line {line}: expected `{EXAMPLE}`, with decimal points.")
        names[line] = name.replace("\\", "/")
    found = {}
    for line, image in _images(path, names, folders).items():
        if image in found:
            raise InputError(
                f"{path}, line {line}: {names[line]} has a row above. Keep one face a file."
            )
        found[image] = points[line]
    faces = [own for own in points.values() if np.ptp(own, axis=0).all()][:1000]
    if faces and np.median(list(map(template_misfit, faces))) > MAX_TYPICAL_MISFIT:
        raise InputError(
            f"The points of {path} do not form faces. Give them as `{EXAMPLE}`: the eyes, the nose "
            "and the mouth's corners, the image's left first. Or name the columns in a header."
        )
    return found


def _images(path: Path, names: dict[int, str], folders: Sequence[Path]) -> dict[int, Path]:
    """Each line's file. The table may also have rows for images that are not at hand."""
    places = {
        line: next(filter(os.path.isfile, (f / name for f in (path.parent, *folders))), None)
        for line, name in names.items()
    }
    finders = [] if any(places.values()) else list(map(ImageFinder, folders))
    for dropped in range(max(name.count("/") for name in names.values()) + 1):
        for line, name in names.items():
            tail = name.split("/", dropped)[-1]
            files = {f.root / one for f in finders for one in f.ending_in(tail)}
            if len(files) > 1:
                raise InputError(
                    f"{path}, line {line}: {name} may be {some_of(sorted(files), 2)}. "
                    "Write its path."
                )
            places[line] = places[line] or next(iter(files), None)
        if any(places.values()):
            break
    return {n: Path(os.path.realpath(places[n] or path.parent / names[n])) for n in names}


def _is_coordinate(field: str) -> bool:
    return re.fullmatch(r"-?\d{1,4}(\.\d*)?", field) is not None


def _coordinates(row: list[str], name: str, header: list[str]) -> list[str]:
    """x and y of each point in turn: by a header that names five of each, or else as they come."""
    # CelebA's header has no name for the image's column.
    first = int(len(header) == 10)
    by_number = sorted(enumerate(header), key=lambda column: re.findall(r"\d", column[1]))
    xs, ys = (
        [first + place for place, head in by_number if re.search(pattern, head.lower())]
        for pattern in (rf"(?<![a-z]){axis}(?![a-z])" for axis in "xy")
    )
    if len(xs) == len(ys) == 5:
        return [row[place] for pair in zip(xs, ys, strict=True) for place in pair]
    numbers = [field for field in row if field]
    numbers.remove(name)
    # A detector's score may follow.
    return numbers[: 10 if len(numbers) == 11 else None]
