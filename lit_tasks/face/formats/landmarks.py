"""Tables with an image and its five points in each row."""

import os
from pathlib import Path

import numpy as np

from lit_tasks.core.errors import InputError
from lit_tasks.core.io.tables import read_image_table

EXAMPLE = "photo.jpg x1 y1 x2 y2 x3 y3 x4 y4 x5 y5"


def read_landmarks(path: Path, *folders: Path) -> dict[Path, np.ndarray]:
    """Points ``[5, 2]`` by resolved path. Names are relative to the file, or else to a folder."""
    found = {}
    for number, row in read_image_table(path, EXAMPLE).rows.items():
        name, *numbers = filter(None, row)
        try:
            # A detector's score may follow.
            points = np.array(numbers[: 10 if len(numbers) == 11 else None], float).reshape(5, 2)
        except ValueError:
            points = np.full((5, 2), np.nan)
        if not np.isfinite(points).all() or "\0" in name:
            raise InputError(f"{path}, line {number}: expected `{EXAMPLE}`, with decimal points.")
        name = name.replace("\\", "/")
        places = [folder / name for folder in (path.parent, *folders)]
        image = Path(os.path.realpath(next(filter(os.path.exists, places), places[0])))
        if image in found:
            raise InputError(
                f"{path}, line {number}: {name} has a row above. Keep one face a file."
            )
        found[image] = points
    return found
