"""Finding images and splits in users' folders."""

import fnmatch
import functools
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from lit_tasks.core.errors import some_of

IMAGE_SUFFIXES = (
    ".jpg",
    ".jpeg",
    ".png",
    ".bmp",
    ".pgm",
    ".ppm",
    ".tif",
    ".tiff",
    ".webp",
    ".jfif",
    ".gif",
    ".avif",
    ".heic",
)
DIGITS = re.compile("([0-9]+)")
OWN_MARK = ".lit_tasks"
SPLIT_NAMES = {
    "train": ("train", "training"),
    "val": ("val", "valid", "validation"),
    "test": ("test", "testing"),
}
SPLIT_OF = {word: split for split, words in SPLIT_NAMES.items() for word in words}
LIST_WORDS = re.compile(r"(label|annotation|split|list|solution|truth)s?|anno|meta(data)?|gt")


def is_image_name(name: str) -> bool:
    return name.lower().endswith(IMAGE_SUFFIXES)


def natural_order(name: str) -> tuple[list[str | int], str]:
    """A sort key that puts ``2.png`` before ``10.png``."""
    pieces: list[Any] = DIGITS.split(name)
    pieces[1::2] = map(int, pieces[1::2])
    return pieces, name


def _visible_entries(
    folder: Path, wanted: Callable[[str], object] | None = None, ordered: bool = True
) -> list[os.DirEntry[str]]:
    """All folders, and the files that ``wanted`` chooses before a million names are sorted."""
    if (folder / OWN_MARK).exists():
        return []
    with os.scandir(folder) as entries:
        chosen = [e for e in entries if e.is_dir() or (wanted and wanted(e.name))]
    visible = [entry for entry in chosen if entry.name[0] != "." and entry.name != "__MACOSX"]
    return sorted(visible, key=lambda entry: natural_order(entry.name)) if ordered else visible


def contents(folder: Path, suffixes: tuple[str, ...]) -> tuple[list[Path], list[Path]]:
    """The files with some suffixes and the subfolders, from one look at a folder."""
    entries = _visible_entries(folder, lambda name: name.lower().endswith(suffixes))
    files = [Path(entry) for entry in entries if entry.is_file()]
    return files, [Path(entry) for entry in entries if _is_subfolder(entry)]


def picture_folder(folder: Path) -> Path:
    """Make a folder for our own pictures, which no listing takes for data.

    One that already holds the user's files stays theirs.
    """
    folder.mkdir(parents=True, exist_ok=True)
    if not any(folder.iterdir()):
        (folder / OWN_MARK).touch()
    return folder


def subfolders(folder: Path) -> list[Path]:
    """The folders in ``folder`` in natural order, without hidden ones."""
    return [folder / entry.name for entry in _visible_entries(folder) if _is_subfolder(entry)]


def _is_subfolder(entry: os.DirEntry[str]) -> bool:
    """A link to a folder above it is none: it would repeat every file without end."""
    if not (entry.is_dir() and entry.is_symlink()):
        return entry.is_dir()
    target = Path(entry).resolve()
    return not any(above.resolve() == target for above in Path(entry).absolute().parents)


def image_names(
    folder: Path,
    stamps: dict[Path, int] | None = None,
    wanted: Callable[[str], bool] = is_image_name,
    ordered: bool = True,
) -> list[str]:
    """The images in and below ``folder``, relative to it, by default in natural order.

    ``stamps`` is given the modification time of each folder, from before it was read.
    """
    if stamps is not None:
        stamps[folder] = folder.stat().st_mtime_ns
    names = []
    for entry in _visible_entries(folder, wanted, ordered):
        if not entry.is_dir():
            names.append(entry.name)
        elif _is_subfolder(entry):
            prefix = f"{entry.name}/"
            names += [prefix + name for name in image_names(Path(entry), stamps, wanted, ordered)]
    return names


def own_images(folder: Path) -> list[str]:
    """The images in ``folder`` itself, in natural order."""
    entries = _visible_entries(folder, is_image_name, ordered=False)
    return sorted((entry.name for entry in entries if not entry.is_dir()), key=natural_order)


def broken_links(folder: Path) -> list[str]:
    with os.scandir(folder) as entries:
        links = [entry for entry in entries if entry.is_symlink() and entry.name[0] != "."]
    return sorted(link.name for link in links if not Path(link).exists())


def split_folder(root: Path, split: str) -> Path | None:
    """The folder in ``root`` that holds ``train``, ``val`` or ``test``, in any letter case."""
    entries = _visible_entries(root, ordered=False)
    named = [Path(e) for e in entries if e.name.lower() in SPLIT_NAMES[split] and _is_subfolder(e)]
    return min(named, default=None)


def words_of(name: str) -> list[str]:
    """The lower-case words of a name such as ``trainLabels_v2``."""
    return [word.lower() for word in re.findall("[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)]


def is_named_for(path: Path, split: str) -> bool:
    """Whether a word of a file's name is one for ``train``, ``val`` or ``test``."""
    return not set(words_of(path.stem)).isdisjoint(SPLIT_NAMES[split])


@functools.lru_cache(maxsize=2**16)
def split_in(path: str) -> str | None:
    """The split that the last telling part of a relative path is named for."""
    for part in reversed(path.split("/")):
        words = ["train" if word == "trainval" else word for word in words_of(part)]
        if named := {SPLIT_OF[word] for word in words if word in SPLIT_OF}:
            return named.pop() if len(named) == 1 else None
    return None


def files_in(folder: Path, pattern: str) -> list[Path]:
    """The visible files in ``folder`` whose lower-case names match a glob, in natural order."""
    matches = re.compile(fnmatch.translate(pattern), re.IGNORECASE).match
    files = [e.name for e in _visible_entries(folder, matches, ordered=False) if e.is_file()]
    return [folder / name for name in sorted(files, key=natural_order)]


def describe_folder(folder: Path) -> str:
    """What a folder holds, for when no reader understands it."""
    entries = _visible_entries(folder, bool)
    folders = [f"{entry.name}/" for entry in entries if entry.is_dir()]
    files = [entry.name for entry in entries if not entry.is_dir()]
    others = [name for name in files if not is_image_name(name)]
    images = [f"{count:,} loose images"] if (count := len(files) - len(others)) else []
    seen = filter(None, [some_of(folders), some_of(others), *images])
    return f"It has {'; '.join(seen) or 'nothing'}."
