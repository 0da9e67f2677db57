"""Finding the images that a list names, though its names may lack the suffix or the folder."""

import os
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import NamedTuple, TypeVar

import numpy as np

from lit_tasks.core.errors import InputError
from lit_tasks.core.io.folders import (
    IMAGE_SUFFIXES,
    LIST_WORDS,
    image_names,
    is_image_name,
    split_in,
    words_of,
)
from lit_tasks.core.io.image_table import ImageTable, read_image_table
from lit_tasks.core.io.listings import Arrays, Stamps, cached_listing

MIN_CACHED_BYTES = 2**22
SAMPLED_NAMES, MAX_NAMESAKES = 20, 50
Item = TypeVar("Item")


class Found(NamedTuple):
    """The path within ``folder`` of each name's image, or None where there is none."""

    folder: Path
    names: list[str | None]


class ImageFinder:
    """The images under a root. They are listed only if a name is no path from its list.

    Args:
        root: The folder to search.
        missing_ok: Whether a path from its list counts though the file is gone.
        only_root: Whether all paths are from the root, wherever their list lies.
    """

    def __init__(self, root: Path, missing_ok: bool = False, only_root: bool = False) -> None:
        self.root, self.missing_ok, self.only_root = root, missing_ok, only_root
        self._tails: dict[int, dict[str, list[str]]] = {}
        self._listings: dict[tuple[Path, str], list[str]] = {}

    @cached_property
    def names(self) -> list[str]:
        """All of them, relative to the root and in no order."""

        def build(stamps: Stamps) -> Arrays:
            joined = "\0".join(image_names(self.root, stamps, ordered=False))
            return {"text": np.frombuffer(os.fsencode(joined), np.uint8)}

        text = cached_listing("names-1", self.root, build, MIN_CACHED_BYTES)["text"].tobytes()
        return os.fsdecode(text).split("\0") if text else []

    def knows(self, name: str) -> bool:
        """Whether an image has this name, in whatever folder and with whatever suffix."""
        return bool(name and self.ending_in(name.replace("\\", "/").rpartition("/")[2]))

    def read_table(self, path: Path, example: str) -> ImageTable:
        return read_image_table(path, example, is_image_name if has_suffixes(path) else self.knows)

    def find(
        self,
        names: Sequence[str],
        table: Path,
        splits: Sequence[str | None] = (),
        labels: Sequence[str] = (),
    ) -> Found:
        """All names are read by one rule, so that a namesake never stands in for a missing file.

        Args:
            names: As ``table`` has them.
            table: The list.
            splits: Each name's split, whose folder tells namesakes apart.
            labels: Likewise, each name's label.
        """
        names, here = [name.replace("\\", "/") for name in names], table.parent
        some = sample_of(names)
        near = here / table.stem, here, here / "images" / table.stem, here / "images"
        for folder in [self.root] if self.only_root else near:
            there = self._existing(folder, some)
            if _most([name in there for name in some]):
                return Found(folder, self._by_path(folder, names))
        options = self._by_tail(names, labels)
        inside = os.path.relpath(here, self.root) + "/"
        # The images of a folder such as annotations/ are masks.
        has_masks = any(map(LIST_WORDS.fullmatch, words_of(inside)))
        rules: list[Callable[[str, int], bool]] = [
            lambda path, row: f"/{path}".endswith("/" + names[row].rpartition("/")[2]),
            lambda path, row: path.startswith(inside) and not has_masks,
            lambda path, row: bool(splits) and split_in(path.rpartition("/")[0]) == splits[row],
            lambda path, row: split_in(path.rpartition("/")[0]) is None,
        ]
        for rule in rules:
            if 1 < max(map(len, options)) <= MAX_NAMESAKES:
                kept = [[path for path in own if rule(path, n)] for n, own in enumerate(options)]
                options = kept if _most(kept) else options
        for name, own in zip(names, options, strict=True):
            if len(own) > 1:
                raise InputError(
                    f"{table} names {name}, which may be {self.root / min(own)} or {max(own)}. "
                    "Remove copies, write the paths in full, or for labels set data.image_folder."
                )
        return Found(self.root, [own[0] if own else None for own in options])

    def _by_path(self, folder: Path, names: list[str]) -> list[str | None]:
        """Letter case and the suffix may differ, but not the folders."""
        below = ImageFinder(folder)

        def respelt(name: str) -> str | None:
            found = [one for one in below.ending_in(name) if one.count("/") == name.count("/")]
            return found[0] if len(found) == 1 else name if self.missing_ok else None

        there = self._existing(folder, names)
        return [name if name in there else respelt(name) for name in names]

    def _by_tail(self, names: list[str], labels: Sequence[str]) -> list[list[str]]:
        """The images that end as each name does, once folders that are not here are dropped."""

        def ending(name: str, dropped: int) -> list[str]:
            return self.ending_in(name.split("/", dropped)[-1])

        some = sample_of(names)
        depths = range(max(name.count("/") for name in some) + 1)
        dropped = next((n for n in depths if _most([ending(name, n) for name in some])), 0)
        options = [ending(name, dropped) for name in names]
        if labels and max(map(len, options)) > 1:
            files = (name.rpartition("/")[2] for name in names)
            by_label = [self.ending_in("/".join(path)) for path in zip(labels, files, strict=True)]
            return by_label if all(map(len, by_label)) else options
        return options

    def ending_in(self, name: str) -> list[str]:
        """The images whose paths end in a name, with whatever suffix."""
        parts = name.count("/") + 1
        if parts not in self._tails:
            tails: dict[str, list[str]] = defaultdict(list)
            for path in self.names:
                tails[_key("/".join(path.rsplit("/", parts)[-parts:]))].append(path)
            self._tails[parts] = tails
        return self._tails[parts].get(_key(name), [])

    def _existing(self, folder: Path, names: Sequence[str]) -> set[str]:
        """The images beside these. One listing of a folder is quicker than a look at each file."""
        prefixes = {name[: name.rfind("/") + 1] for name in names}
        for prefix in prefixes:
            if (folder, prefix) not in self._listings:
                self._listings[folder, prefix] = []
                with suppress(OSError, ValueError):
                    files = filter(is_image_name, os.listdir(folder / prefix))  # noqa: PTH208
                    self._listings[folder, prefix] += map(prefix.__add__, files)
        return set().union(*(self._listings[folder, prefix] for prefix in prefixes))


def has_suffixes(table: Path) -> bool:
    """Whether the start of a file has an image's suffix."""
    with suppress(OSError), table.open("rb") as file:
        # Without its zeros, UTF-16 is recognised too, and then refused by name.
        start = file.read(2**16).lower().replace(b"\0", b"")
        return any(suffix.encode() in start for suffix in IMAGE_SUFFIXES)
    return False


def sample_of(items: Sequence[Item]) -> Sequence[Item]:
    return items[:: max(1, len(items) // SAMPLED_NAMES)]


def _most(results: Sequence[object]) -> bool:
    return 2 * sum(map(bool, results)) >= len(results)


def _key(name: str) -> str:
    """A name without what systems and spreadsheets change: case, accents' form, leading zeros."""
    name = unicodedata.normalize("NFC", name).lower()
    stem = name.rpartition(".")[0] if name.endswith(IMAGE_SUFFIXES) else name
    return stem.lstrip("0") if stem.isdecimal() else stem
