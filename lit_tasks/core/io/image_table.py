"""Users' tables in which each row names an image."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from lit_tasks.core.errors import InputError
from lit_tasks.core.io.folders import is_image_name
from lit_tasks.core.io.tables import read_rows

MAX_LINES_ABOVE = 100


class NamesNoImage(InputError):
    """A table of something else."""


class ImageTable(NamedTuple):
    """The fields of the header, if there is one, and each row's fields by line number."""

    path: Path
    header: list[str]
    rows: dict[int, list[str]]

    def column(self, place: int) -> list[str]:
        return [row[place] if place < len(row) else "" for row in self.rows.values()]


def read_image_table(
    path: Path, example: str, names_image: Callable[[str], bool] = is_image_name
) -> ImageTable:
    """Titles above the header, comments and empty rows are skipped.

    Args:
        path: The file.
        example: A good row, for errors.
        names_image: Tells the first row from what stands above it.
    """
    above: dict[int, list[str]] = {}
    rows: dict[int, list[str]] = {}
    for number, fields in read_rows(path, names_image):
        if fields[0].startswith("#") and not (len(fields) > 1 and names_image(fields[0])):
            continue
        if rows or any(map(names_image, fields)):
            rows[number] = fields
        elif len(above) < MAX_LINES_ABOVE:
            above[number] = fields
        else:
            break
    if not rows:
        raise NamesNoImage(f"{path} names no image file. Expected rows like `{example}`.")
    first = next(iter(rows.values()))
    keys = [place for place, field in enumerate(first) if names_image(field)]
    for number, fields in above.items():
        if _is_mistyped_row(fields, list(rows.values()), keys):
            raise InputError(
                f"{path}, line {number}: expected a row like `{example}` that names an image of "
                f"the data, found {fields}."
            )
    least = min(2, sum(map(bool, first)))
    header = next((one for one in reversed(above.values()) if sum(map(bool, one)) >= least), [])
    # R and CelebA give the first column no head.
    unnamed = keys[0] == 0 and len(header) == len(first) - 1 > 1 and first[-1]
    return ImageTable(path, ["", *header] if unnamed else header, rows)


def _is_mistyped_row(fields: list[str], rows: list[list[str]], keys: list[int]) -> bool:
    """Unlike a title or a header, it has an image's suffix, or values that the rows have too."""
    if is_image_name(fields[0]):
        return True
    # pandas numbers the columns that have no names.
    if len(fields) != len(rows[0]) or fields == [str(place) for place in range(len(fields))]:
        return False
    places = [place for place, field in enumerate(rows[0]) if field and place not in keys[:1]]
    return bool(places) and all(any(r[p : p + 1] == [fields[p]] for r in rows) for p in places)
