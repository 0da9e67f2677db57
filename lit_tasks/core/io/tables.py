"""Tables in text files: users', however they were saved, and our own CSV files."""

import codecs
import csv
import json
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from lit_tasks.core.errors import InputError
from lit_tasks.core.io.files import atomic_write, read_text

SEPARATORS = "\t;|, "
FORMULA = re.compile(r"(?![-+]?[\d.]+$)[-=+@\t\r]")
JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
ITEM_SEPARATOR = "\x1f"
"""Joins the items of a JSON array into one field."""
SNIFFED_LINES = 40


def read_rows(
    path: Path, is_key: Callable[[str], object] = bool
) -> Iterator[tuple[int, list[str]]]:
    """The line number and the stripped fields of each row that has any.

    Fields are parted by tabs, semicolons, bars, commas or spaces, and may be quoted. Of these, the
    one counts that sets apart the most fields for which ``is_key`` holds. JSON records become a
    header, on line 0, and rows.
    """
    lines = read_text(path).split("\n")
    if path.suffix.lower() in JSON_SUFFIXES:
        yield from _json_rows(lines, path)
        return
    filled = [line for line in lines if line.strip(f'{SEPARATORS}"')]
    sample = filled[:: max(1, len(filled) // SNIFFED_LINES)]
    separator = max(SEPARATORS, key=lambda one: _fit(sample, one, is_key))
    reader, number = _reader(lines, separator), 1
    try:
        for fields in reader:
            if reader.line_num > number:
                # A stray quote would swallow the rows below it.
                next(csv.reader(lines[number - 1 : reader.line_num], reader.dialect, strict=True))
            if any(fields := list(map(str.strip, fields))):
                yield number, fields
            number = reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"{path}, line {number}: {error}. Check its quotes.") from error


def _reader(lines: Iterable[str], separator: str) -> Any:
    lines = map(str.strip, lines) if separator == " " else lines
    return csv.reader(lines, delimiter=separator, skipinitialspace=True)


def _fit(lines: list[str], separator: str, is_key: Callable[[str], object]) -> tuple[int, int]:
    """How many lines have a key, and how many of those have the same number of several fields."""
    try:
        rows = [row for row in _reader(lines, separator) if any(is_key(f.strip()) for f in row)]
    except csv.Error:
        return 0, 0
    widths = Counter(len(row) for row in rows if len(row) > 1)
    # Spaces also lie within names and labels, so they count only where nothing else does.
    alike = max(widths.values(), default=0) * (1 if separator == " " else 2)
    return len(rows), alike


def _json_rows(lines: list[str], path: Path) -> Iterator[tuple[int, list[str]]]:
    """Of a record on each line, an array of records, or an object of single values."""
    number = 0
    try:
        if path.suffix.lower() == ".json":
            whole = json.loads("\n".join(lines))
            listed = [*map(list, whole.items())] if isinstance(whole, dict) else whole
            records = dict(enumerate(listed if isinstance(listed, list) else (), start=1))
        else:
            records = {}
            for number, line in enumerate(lines, start=1):
                if line.strip():
                    records[number] = json.loads(line)
    except json.JSONDecodeError as error:
        raise InputError(f"{path}, line {number or error.lineno}: {error.msg}. Mend it.") from error
    header = [*{key: 0 for one in records.values() if isinstance(one, dict) for key in one}]
    if header:
        yield 0, header
    for number, record in records.items():
        values = list(map(record.get, header)) if isinstance(record, dict) else record
        yield number, list(map(_text, values if isinstance(values, list) else [values]))


def _text(value: Any) -> str:
    if isinstance(value, list):
        return "".join(f"{_text(item)}{ITEM_SEPARATOR}" for item in value)
    return "" if value is None else str(value).strip()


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
