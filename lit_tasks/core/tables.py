"""Tables in text files: users' lists of images, and our own CSV files."""

import codecs
import csv
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from lit_tasks.core.errors import InputError
from lit_tasks.core.files import is_image_name, read_text, replacing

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
    above: list[str] = []
    rows: dict[int, list[str]] = {}
    header: list[str] = []
    separators = SEPARATORS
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
                heads = (_fields(text.lower(), separator) for text in reversed(above))
                header = next((head for head in heads if sum(map(bool, head)) > 1), [])
            rows[number] = fields
        elif rows or is_image_name(line.strip()):
            raise InputError(
                f"{path}, line {number}: expected a row like `{example}`: {line[:80]!r}."
            )
        else:
            above.append(line)
    if not rows:
        raise InputError(f"{path} names no image file. Expected rows like `{example}`.")
    return ImageTable(header, rows)


def _fields(line: str, separator: str) -> list[str]:
    text = line.strip() if separator == " " else line
    try:
        fields = next(csv.reader([text], delimiter=separator, skipinitialspace=True))
    except csv.Error:
        return []
    return [field.strip() for field in fields]


def write_csv(path: Path, rows: Iterable[Sequence[Any]]) -> Path:
    """Stream rows to a file. Text that a spreadsheet would run gets a leading quote."""
    with replacing(path) as file:
        csv.writer(
            codecs.getwriter("utf-8")(file, "backslashreplace"), lineterminator="\n"
        ).writerows(
            [f"'{cell}" if isinstance(cell, str) and FORMULA.match(cell) else cell for cell in row]
            for row in rows
        )
    return path
