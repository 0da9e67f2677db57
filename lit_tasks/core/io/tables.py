"""Tables in text files: users' lists of images, and our own CSV files."""

import codecs
import csv
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from lit_tasks.core.errors import InputError
from lit_tasks.core.io.files import atomic_write, read_text
from lit_tasks.core.io.folders import is_image_name

SEPARATORS = "\t;|, "
FORMULA = re.compile(r"(?![-+]?[\d.]+$)[-=+@\t\r]")


class ImageTable(NamedTuple):
    """The header's lower-case fields, if there is one, and each row's fields by line number."""

    header: list[str]
    rows: dict[int, list[str]]


def read_image_table(path: Path, example: str) -> ImageTable:
    """A table in which each row names an image file. ``example`` is a good row, for errors.

    Fields are parted by tabs, semicolons, bars, commas or spaces, and may be quoted. Titles above
    the header, comments and empty rows are skipped.
    """
    above: dict[int, str] = {}
    rows: dict[int, list[str]] = {}
    header: list[str] = []
    separators = SEPARATORS

    def refusal(number: int, line: str) -> InputError:
        return InputError(f"{path}, line {number}: expected a row like `{example}`: {line[:80]!r}.")

    for number, line in enumerate(read_text(path).split("\n"), start=1):
        if not line.strip(f'{SEPARATORS}"'):
            continue
        for separator in separators:
            fields = _fields(line, separator)
            if len(fields) > 1 and any(map(is_image_name, fields)):
                break
        else:
            fields = []
        if line.lstrip().startswith("#") and not (fields and (path.parent / fields[0]).is_file()):
            continue
        if fields:
            if not rows:
                separators = separator + SEPARATORS
                heads = (_fields(text.lower(), separator) for text in reversed(above.values()))
                header = next((head for head in heads if sum(map(bool, head)) > 1), [])
            rows[number] = fields
        elif rows or is_image_name(line.strip()):
            raise refusal(number, line)
        else:
            above[number] = line
    if not rows:
        raise InputError(f"{path} names no image file. Expected rows like `{example}`.")
    for number, line in above.items():
        if _is_mistyped_row(_fields(line, separators[0]), list(rows.values())):
            raise refusal(number, line)
    return ImageTable(header, rows)


def _is_mistyped_row(fields: list[str], rows: list[list[str]]) -> bool:
    """Unlike a title or a header, it has values that the rows below have too."""
    # pandas numbers the columns that have no names.
    if len(fields) != len(rows[0]) or fields == [str(place) for place in range(len(fields))]:
        return False
    places = [place for place, field in enumerate(rows[0]) if field and not is_image_name(field)]
    return bool(places) and all(any(r[p : p + 1] == [fields[p]] for r in rows) for p in places)


def _fields(line: str, separator: str) -> list[str]:
    text = line.strip() if separator == " " else line
    try:
        fields = next(csv.reader([text], delimiter=separator, skipinitialspace=True))
    except csv.Error:
        return []
    return [field.strip() for field in fields]


def write_csv(path: Path, rows: Iterable[Sequence[Any]]) -> Path:
    """Stream rows to a file. Text that a spreadsheet would run gets a leading quote."""
    with atomic_write(path) as file:
        csv.writer(
            codecs.getwriter("utf-8")(file, "backslashreplace"), lineterminator="\n"
        ).writerows(
            [f"'{cell}" if isinstance(cell, str) and FORMULA.match(cell) else cell for cell in row]
            for row in rows
        )
    return path
