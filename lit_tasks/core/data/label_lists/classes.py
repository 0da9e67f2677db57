"""From labels as they are written to numbered classes: one an image, or any number of tags."""

import re
import unicodedata
from collections.abc import Collection, Mapping

import numpy as np

from lit_tasks.core.data.index import ImageFiles, LabelledImages
from lit_tasks.core.data.label_lists.rows import Rows
from lit_tasks.core.data.label_lists.settings import ListSettings
from lit_tasks.core.errors import InputError
from lit_tasks.core.io.folders import natural_order
from lit_tasks.core.io.paths import PathList
from lit_tasks.core.io.tables import ITEM_SEPARATOR

# What R, pandas, spreadsheets and databases write for an empty cell.
NO_VALUE = re.compile(r"|\?|<?NA>?|NaT|None|(?i:#?n/a|-?nan|null|\\n|#[a-z/0]+[!?])")
TAG_SEPARATORS = "|;, "
WORD = re.compile(rf"""[^]['"{TAG_SEPARATORS}]+""")
MAX_LABELS_COMPARED = 2000
Tags = tuple[str, ...]


def has_labels(rows: Rows) -> bool:
    """Competitions ship their test list without."""
    return not all(map(NO_VALUE.fullmatch, set(rows.labels)))


def number_labels(lists: Mapping[str, Rows], settings: ListSettings) -> dict[str, LabelledImages]:
    """Each split's images. Their labels are ``[N]``, or flags ``[N, classes]`` if multi-label."""
    multilabel = settings.multilabel
    written = {label for rows in lists.values() for label in rows.labels}
    separator = _tag_separator(lists, written, settings) if multilabel else None
    tags = {label: _tags(label, separator, settings.classes) for label in written}
    if multilabel is None:
        multilabel = any(ITEM_SEPARATOR in text and len(own) > 1 for text, own in tags.items())
        if not multilabel:
            _check_are_no_tags(lists, written)
    _check_spellings(lists, tags)
    return {split: _numbered(rows, tags, multilabel) for split, rows in lists.items()}


def _tags(label: str, separator: str | None, known: Collection[str]) -> Tags:
    if ITEM_SEPARATOR in label or not separator:
        items = label.split(ITEM_SEPARATOR)
    elif label.startswith("[") and label.endswith("]"):
        # A list as pandas saves it.
        items = [item.strip(" '\"") for item in label[1:-1].split(separator)]
    else:
        items = [item.strip() for item in label.split(separator)]
    kept = (item for item in items if item in known or not NO_VALUE.fullmatch(item))
    return tuple(unicodedata.normalize("NFC", item) for item in kept)


def _tag_separator(
    lists: Mapping[str, Rows], written: Collection[str], settings: ListSettings
) -> str | None:
    if settings.tag_separator:
        return " " if settings.tag_separator == "space" else settings.tag_separator
    # With a row for each tag, or with known tags, a label's spaces may be its own.
    whole = any(" " in name for name in settings.classes) or any(
        len(set(rows.names)) < len(rows.names) for rows in lists.values()
    )
    separators = TAG_SEPARATORS.strip() if whole else TAG_SEPARATORS
    return next((one for one in separators if any(one in label for label in written)), None)


def _check_are_no_tags(lists: Mapping[str, Rows], written: Collection[str]) -> None:
    """Refuse a label that is made of other labels."""
    shortest = sorted(written, key=lambda label: (len(label), label))[:MAX_LABELS_COMPARED]
    words = {label: frozenset(WORD.findall(label)) for label in shortest}
    for label, own in words.items():
        parts = [other for other, theirs in words.items() if theirs < own] if len(own) > 1 else []
        if parts and own == frozenset().union(*map(words.__getitem__, parts)):
            raise InputError(
                f"{_where(lists, label)}: {label!r} consists of other labels, such as "
                f"{parts[-1]!r}. Set data.multilabel to true if an image may have several, or to "
                "false if it is a class of its own."
            )


def _check_spellings(lists: Mapping[str, Rows], tags: Mapping[str, Tags]) -> None:
    """Single letters aside, labels that differ only in case or in a .0 are more likely one."""
    spellings: dict[str, str] = {}
    for label in dict.fromkeys(label for rows in lists.values() for label in rows.labels):
        if len(tags[label]) > len(set(tags[label])) and set(tags[label]) <= {"0", "1"}:
            raise InputError(
                f"{_where(lists, label)}: the label is a row of flags without their classes. "
                "Give each class a column, or list each image's classes."
            )
        for tag in tags[label]:
            plain = unicodedata.normalize("NFKC", tag).casefold().removesuffix(".0")
            spelt = spellings.setdefault(plain, tag)
            if max(len(tag), len(spelt)) > 1 and tag != spelt:
                raise InputError(
                    f"{_where(lists, label)}: is {tag!r} the {spelt!r} above? "
                    "Spell them alike, or apart."
                )


def _where(lists: Mapping[str, Rows], label: str) -> str:
    return next(
        rows.where(rows.labels.index(label)) for rows in lists.values() if label in rows.labels
    )


def _numbered(rows: Rows, tags: Mapping[str, Tags], multilabel: bool) -> LabelledImages:
    written = {label: number for number, label in enumerate(dict.fromkeys(rows.labels))}
    names = sorted({tag for label in written for tag in tags[label]}, key=natural_order)
    number_of = {name: number for number, name in enumerate(names)}
    images = {name: number for number, name in enumerate(dict.fromkeys(rows.names))}
    image_of, label_of = (
        np.fromiter(map(numbers.__getitem__, cells), int, len(cells))
        for numbers, cells in ((images, rows.names), (written, rows.labels))
    )
    if multilabel:
        flags = np.zeros((len(written), len(names)), bool)
        for label, number in written.items():
            flags[number, [number_of[tag] for tag in tags[label]]] = True
        labels = np.zeros((len(images), len(names)), bool)
        np.logical_or.at(labels, image_of, flags[label_of])
    else:
        for label in (label for label in written if len(tags[label]) != 1):
            raise _not_one_label(rows, rows.labels.index(label), tags[label])
        classes = np.array([number_of[tags[label][0]] for label in written])[label_of]
        labels = classes[np.unique(image_of, return_index=True)[1]]
        for row in np.flatnonzero(labels[image_of] != classes)[:1]:
            raise InputError(
                f"{rows.where(row)}: {rows.names[row]} is listed above with another label. Keep "
                "one row, or for classes set data.multilabel to true."
            )
    return LabelledImages(ImageFiles(PathList(rows.folder, images)), labels, names)


def _not_one_label(rows: Rows, row: int, tags: Tags) -> InputError:
    found = f"the labels {', '.join(tags)}" if tags else f"no label, only {rows.labels[row]!r}"
    return InputError(
        f"{rows.where(row)}: {rows.names[row]} has {found}. Give each image one label, and rename "
        "a class that is called like an empty cell. For any number of classes, set data.multilabel."
    )
