"""Tables with an image and its five points in each row."""

import os
import re
from pathlib import Path

import numpy as np

from lit_tasks.core.errors import InputError
from lit_tasks.core.io.folders import is_image_name
from lit_tasks.core.io.image_table import read_image_table
from lit_tasks.face.alignment import template_misfit

EXAMPLE = "photo.jpg x1 y1 x2 y2 x3 y3 x4 y4 x5 y5"
# As a share of the template's own spread.
MAX_TYPICAL_MISFIT = 0.55


def read_landmarks(path: Path, *folders: Path) -> dict[Path, np.ndarray]:
    """Points ``[5, 2]`` by resolved path. Names are relative to the file, or else to a folder."""
    table, found = read_image_table(path, EXAMPLE), {}
    for number, row in table.rows.items():
        name = next(filter(is_image_name, row)).replace("\\", "/")
        try:
            points = np.array(_coordinates(row, table.header), float).reshape(5, 2)
        except (ValueError, IndexError):
            points = np.full((5, 2), np.nan)
        if not np.isfinite(points).all() or "\0" in name:
            raise InputError(f"{path}, line {number}: expected `{EXAMPLE}`, with decimal points.")
        places = [folder / name for folder in (path.parent, *folders)]
        image = Path(os.path.realpath(next(filter(os.path.exists, places), places[0])))
        if image in found:
            raise InputError(
                f"{path}, line {number}: {name} has a row above. Keep one face a file."
            )
        found[image] = points
    faces = [points for points in found.values() if np.ptp(points, axis=0).all()][:1000]
    if faces and np.median(list(map(template_misfit, faces))) > MAX_TYPICAL_MISFIT:
        raise InputError(
            f"The points of {path} do not form faces. Give them as `{EXAMPLE}`: the eyes, the nose "
            "and the mouth's corners, the image's left first. Or name the columns in a header."
        )
    return found


def _coordinates(row: list[str], header: list[str]) -> list[str]:
    """x and y of each point in turn: by a header that names five of each, or else as they come."""
    # CelebA's header has no name for the image's column.
    first = int(len(header) == 10)
    by_number = sorted(enumerate(header), key=lambda column: re.findall(r"\d", column[1]))
    xs, ys = (
        [first + place for place, head in by_number if re.search(pattern, head)]
        for pattern in (rf"(?<![a-z]){axis}(?![a-z])" for axis in "xy")
    )
    if len(xs) == len(ys) == 5:
        return [row[place] for pair in zip(xs, ys, strict=True) for place in pair]
    numbers = [field for field in row if field and not is_image_name(field)]
    # A detector's score may follow.
    return numbers[: 10 if len(numbers) == 11 else None]
