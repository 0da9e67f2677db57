"""Telling which columns of a table hold its images, its splits and its labels."""

import re
from collections.abc import Collection, Iterable
from functools import cached_property
from itertools import compress

from lit_tasks.core.data.label_lists.settings import Column, ListSettings
from lit_tasks.core.errors import InputError, some_of
from lit_tasks.core.io.folders import SPLIT_OF, is_image_name, words_of
from lit_tasks.core.io.image_finder import ImageFinder, sample_of
from lit_tasks.core.io.image_table import ImageTable, NamesNoImage
from lit_tasks.core.io.tables import ITEM_SEPARATOR

IMAGE_WORDS = re.compile(r"((file|image|img|f)?(id|name|path)|file|image|img|photo|picture)s?")
SPLIT_HEADS = {"split", "set", "subset", "dataset", "partition", "phase"}
SPLIT_FLAG = re.compile(f"is({'|'.join(SPLIT_OF)})(set|image)?")
# What data sets keep beside their labels.
OTHER_HEADS = re.compile(
    r"unnamed\d*|(row)?index|k?fold\d*|(image|img)?(width|height|size)|[wh]"
    r"|.*(?<![a-z])[xy](min|max)?\d*|(roi|bbox|box)[xywh]\d*|.*(eye|nose|mouth)[xy]"
)
NUMBER, FRACTION = re.compile(r"-?[\d.]+"), re.compile(r"-?\d*\.\d*[1-9].*")
YES = {"1", "1.0", "true", "yes"}
NO = {"0", "0.0", "false", "no"}, {"-1", "-1.0"}, {""}
BOX_NUMBERS = 4
MIN_CAPTION_WORDS = 3


class NoSuchColumn(InputError):
    """A table lacks the column that a setting names."""


class Columns:
    """A table by its columns, which are numbered from 0."""

    def __init__(self, table: ImageTable, finder: ImageFinder, settings: ListSettings) -> None:
        self.table, self.finder, self.settings = table, finder, settings
        self.first = next(iter(table.rows.values()))
        self.cells = list(map(table.column, range(max(len(self.first), len(table.header)))))
        self.titles = table.header + [""] * (len(self.cells) - len(table.header))
        self.heads = [re.sub(r"[\W_]", "", title.lower()) for title in self.titles]
        self._values: dict[int, set[str]] = {}

    @cached_property
    def image(self) -> int:
        if self.settings.image_column is not None:
            return self._place(self.settings.image_column, "image_column")
        if not (places := self._image_places):
            raise NamesNoImage(f"{self.table.path} names no images of {self.finder.root}.")
        if len(places) == 1:
            return places[0]
        # A column of labels or of row numbers may happen to name images too.
        marks = {
            n: (len(self.values(n)), self._is_headed_image(n))
            for n in places
            if not self._is_row_number(n)
        }
        best = [n for n, mark in marks.items() if mark == max(marks.values())]
        if len(best) != 1:
            raise self.unclear("images", places, "image_column")
        return best[0]

    @cached_property
    def _image_places(self) -> list[int]:
        some = {place: sample_of(cells) for place, cells in enumerate(self.cells)}
        places = [n for n, cells in some.items() if any(map(_is_local_image, cells))]
        if len(places) == 1:
            return places
        return [
            n for n in places or some if 2 * sum(map(self.finder.knows, some[n])) >= len(some[n])
        ]

    def are_pairs(self) -> bool:
        """Whether each row has two images and a flag."""
        flags = {n for n in range(len(self.cells)) if self._is_flag(n)}
        named = [n for n in self._image_places if not NUMBER.fullmatch(self.cells[n][0])]
        return bool(flags) and len(named) == 2

    def only_counts(self) -> bool:
        """Whether the images are bare numbers, like epochs or counts, and no head says more."""
        return self.settings.image_column is None and all(
            all(map(str.isdecimal, sample_of(self.cells[n]))) and not self._is_headed_image(n)
            for n in self._image_places
        )

    @cached_property
    def split(self) -> int | None:
        if self.settings.split_column is not None:
            return self._place(self.settings.split_column, "split_column")
        # In a table of two columns, train is a class.
        wide = sum(map(bool, self.first)) > 2
        for place, head in enumerate(self.heads):
            named = (value.lower() in SPLIT_OF for value in self.values(place))
            if head == "split" or (any(named) if head in SPLIT_HEADS else wide and all(named)):
                return place
        flags = (n for n, head in enumerate(self.heads) if SPLIT_FLAG.fullmatch(head))
        return None if self.settings.format_1 else next(filter(self._is_flag, flags), None)

    def splits(self, place: int) -> list[str | None]:
        """Each row's, from a column of their names or from flags such as ``is_valid``."""
        split_of = SPLIT_OF
        if flag := SPLIT_FLAG.fullmatch(self.heads[place]):
            flagged = SPLIT_OF[flag[1]]
            rest = "test" if flagged == "train" else "train"
            split_of = dict.fromkeys(YES, flagged) | dict.fromkeys(NO[0], rest)
        self._check_values(place, split_of, "0 or 1" if flag else "train, val or test")
        return [split_of[cell.lower()] for cell in self.cells[place]]

    @cached_property
    def others(self) -> list[int]:
        """Those that are no images, splits, boxes, measurements or captions."""
        places = [
            n
            for n, cells in enumerate(self.cells)
            if n not in (self.image, self.split)
            and any(cells)
            and not self._is_row_number(n)
            and not OTHER_HEADS.fullmatch(self.heads[n])
            and (self.repeats(n) or not any(map(self._is_description, sample_of(cells))))
        ]
        numbers = [n for n in places if NUMBER.fullmatch(self.cells[n][0]) and not self._is_flag(n)]
        boxed = not self.table.header and len(numbers) >= BOX_NUMBERS
        return [n for n in places if not (boxed and n in numbers)]

    def named_labels(self) -> list[int]:
        """The columns that the settings or the header say are the labels."""
        if (given := self.settings.label_column) is not None:
            wanted = given if isinstance(given, list) else [given]
            return [self._place(one, "label_column") for one in wanted]
        words = "|".join(self.settings.label_heads)
        places = [
            n
            for n, head in enumerate(self.heads)
            if n != self.image and re.fullmatch(f"({words})(e?s|name|id|index|idx)?", head)
        ]
        if len(places) > 1 and all(
            one_to_one(self.cells[places[0]], self.cells[n]) for n in places
        ):
            # As with a class's number and its name.
            return [min(places, key=lambda n: bool(NUMBER.fullmatch(self.cells[n][0])))]
        if len(places) > 1 and not self.are_flags(places):
            raise self.unclear("labels", places, "label_column")
        return places

    def likely_labels(self) -> list[int]:
        """The columns that could be the labels: one, a one-hot set, or some to choose from."""
        flags = [n for n in self.others if self._is_flag(n)]
        repeating = [n for n in self.others if self.repeats(n) and n not in flags]
        if len(flags) > 1 and (not repeating or self._has_one_flag_a_row(flags)):
            return flags
        varying = [n for n in self.others if self.repeats(n) and len(self.values(n)) > 1]
        return varying or self.others

    def headed(self, heads: Collection[str]) -> list[int]:
        """The columns with these heads, or none unless all are there."""
        return list(map(self.heads.index, heads)) if set(heads) <= set(self.heads) else []

    def values(self, place: int) -> set[str]:
        if place not in self._values:
            self._values[place] = set(self.cells[place])
        return self._values[place]

    def repeats(self, place: int) -> bool:
        """Whether a column's values recur as classes do."""
        return len(self.values(place)) <= 0.8 * len(self.cells[place])

    def are_flags(self, places: Collection[int]) -> bool:
        return len(places) > 1 and all(map(self._is_flag, places))

    def labels(self, places: list[int]) -> list[str]:
        """One column's text, or the heads of each row's flags as a JSON array's items would be."""
        if len(places) == 1:
            return self.cells[places[0]]
        for place in (n for n in places if not self._is_flag(n)):
            self._check_values(place, YES | NO[0] | {""}, "0 or 1")
        names = [f"{self.titles[n] or number}{ITEM_SEPARATOR}" for number, n in enumerate(places)]
        if len(set(names)) < len(names):
            raise InputError(
                f"{self.table.path} has the heads {some_of(self.table.header, 8)}. "
                "Give each class its own, in the row above the first image."
            )
        return ["".join(compress(names, flags)) for flags in self._flags(places)]

    def unclear(self, what: str, places: Iterable[int], setting: str) -> InputError:
        titles = (self.titles[n] or f"number {n + 1}" for n in places)
        several = ", one-hot columns as in [a,b,c]" if setting == "label_column" else ""
        return InputError(
            f"{self.table.path} does not show which column holds the {what}: {some_of(titles, 8)}. "
            f"Name it with data.{setting}{several}, or set data.labels to another list or to a "
            "folder of class folders."
        )

    def _place(self, column: Column, setting: str) -> int:
        titles = [title.lower() for title in self.titles]
        if (wanted := str(column).lower()) in titles:
            return titles.index(wanted)
        if wanted.isdecimal() and 0 < int(wanted) <= len(titles):
            return int(wanted) - 1
        raise NoSuchColumn(
            f"{self.table.path} has no column {column}. Set data.{setting} to one of "
            f"{some_of(self.table.header or range(1, len(titles) + 1), 8)}."
        )

    def _check_values(self, place: int, allowed: Collection[str], expected: str) -> None:
        if odd := {value for value in self.values(place) if value.lower() not in allowed}:
            cells = zip(self.table.rows, self.cells[place], strict=True)
            line, cell = next(one for one in cells if one[1] in odd)
            raise InputError(
                f"{self.table.path}, line {line}: {cell!r} is not {expected}. "
                f"Mend the column {self.titles[place] or place + 1}."
            )

    def _is_headed_image(self, place: int) -> bool:
        return any(map(IMAGE_WORDS.fullmatch, words_of(self.titles[place])))

    def _is_description(self, cell: str) -> bool:
        """A measurement or a caption, if its column's values do not repeat."""
        is_caption = len(cell.split()) >= MIN_CAPTION_WORDS and not re.search(r"\d \d", cell)
        return bool(FRACTION.fullmatch(cell)) or (is_caption and not self.settings.multilabel)

    def _is_row_number(self, place: int) -> bool:
        """As pandas writes one, without a head."""
        cells = self.cells[place]
        unnamed = not self.heads[place] or self.heads[place].startswith("unnamed")
        counts = cells[0].isdecimal() and len(self.values(place)) == len(cells)
        return place == 0 and unnamed and counts and len(self.cells) > 2

    def _is_flag(self, place: int) -> bool:
        values = self.values(place)
        return any(all(one.lower() in flags for one in values) for flags in (YES | no for no in NO))

    def _flags(self, places: list[int]) -> Iterable[tuple[bool, ...]]:
        return zip(*([cell.lower() in YES for cell in self.cells[n]] for n in places), strict=True)

    def _has_one_flag_a_row(self, places: list[int]) -> bool:
        return all(sum(flags) == 1 for flags in self._flags(places))


def one_to_one(first: list[str], second: list[str]) -> bool:
    """Whether two columns divide the rows alike."""
    return len(set(first)) == len(set(second)) == len(set(zip(first, second, strict=True)))


def _is_local_image(cell: str) -> bool:
    return is_image_name(cell) and "://" not in cell
