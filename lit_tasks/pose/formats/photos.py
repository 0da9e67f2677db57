"""The photos that labels refer to: where they are, and which way up they were labelled."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path, PurePosixPath

import numpy as np

from lit_tasks.core.data.index import ImageFiles, max_unreadable
from lit_tasks.core.errors import InputError, some_of
from lit_tasks.core.io.decoding import (
    SIDEWAYS,
    Decoding,
    open_header,
    orientation,
    read_image,
)
from lit_tasks.core.io.paths import PathList
from lit_tasks.core.io.progress import tracked
from lit_tasks.pose.preprocessing import Exif


@dataclass(frozen=True)
class Photos(ImageFiles):
    """Image files.

    Attributes:
        sizes: ``[N, 2]`` height and width as they were labelled, or 0 until that is known.
        upright: ``[N]``, whether each is turned by its EXIF tag.
        as_stored: Whether the labels have shown that they take no notice of such tags.
    """

    sizes: np.ndarray
    upright: np.ndarray
    as_stored: bool = False

    def read(self, index: int, decoding: Decoding | None = None) -> np.ndarray:
        return self.reader(index, decoding)()

    def reader(self, index: int, decoding: Decoding | None) -> Callable[[], np.ndarray]:
        """What reads one photo, and is small enough for a worker to send."""
        return partial(read_image, self.paths[index], decoding, bool(self.upright[index]))

    def checked(
        self, numbers: np.ndarray, exif: Exif, source: Path, missing_ok: bool = False
    ) -> "Photos":
        """Read the headers of some, and settle which way up ``source`` labelled them."""
        numbers = np.unique(numbers)
        missing = [path for n in numbers if not (path := self.paths[n]).is_file()]
        if len(missing) > missing_ok * max_unreadable(len(numbers)):
            raise InputError(
                f"{source} names missing images: {some_of(missing, 3)}. Check data.images."
            )
        headers = np.array([self._header(n) for n in tracked(numbers, "Checking images")])
        stored, tags, stated = headers[:, :2], headers[:, 2], self.sizes[numbers]
        turned = np.where(np.isin(tags, SIDEWAYS)[:, None], stored[:, ::-1], stored)
        fits_stored, fits_turned = (
            (stated == size).all(1) | ~stated.all(1) for size in (stored, turned)
        )
        upright = np.full(len(numbers), exif != "stored")
        if exif == "auto":
            # Sizes tell only for a sideways photo. The others follow those, if those agree.
            told = fits_stored != fits_turned
            unclear, ways = (
                (tags != 1) & fits_stored & fits_turned,
                set(fits_turned[told]),
            )
            if unclear.any() and len(ways) != 1:
                photos = some_of((self.paths[n] for n in numbers[unclear]), 3)
                raise InputError(
                    f"{photos}: an EXIF tag turns the photo, and {source} does not show which way "
                    "up it was labelled. Set data.exif to upright if it was labelled as viewers "
                    "show it, or else to stored."
                )
            upright = np.where(told, fits_turned, True in ways)
        sizes, all_upright = self.sizes.copy(), self.upright.copy()
        sizes[numbers], all_upright[numbers] = np.where(upright[:, None], turned, stored), upright
        for n in numbers[~np.where(upright, fits_turned, fits_stored)]:
            raise InputError(
                f"{self.paths[n]} is {tuple(sizes[n].tolist())} pixels (height, width), but "
                f"{source} labels it at {tuple(self.sizes[n].tolist())}, so the labels would be "
                "misplaced. Restore the image that was labelled, with its size and EXIF rotation."
            )
        return replace(
            self, sizes=sizes, upright=all_upright, as_stored=bool((~upright & (tags != 1)).any())
        )

    def _header(self, number: int) -> tuple[int, ...]:
        try:
            return read_header(self.paths[number])
        except InputError:
            # It is named and counted when it is read, like any other damaged image.
            return *self.sizes[number].clip(min=1), 1


def read_header(path: Path) -> tuple[int, int, int]:
    """The stored height and width, and the EXIF orientation."""
    with open_header(path, path) as image:
        tag = orientation(image)
        # Pillow gives a TIFF's size as it is once turned.
        turned = image.format == "TIFF" and tag in SIDEWAYS
        return (image.width, image.height, tag) if turned else (image.height, image.width, tag)


def locate_photos(
    names: Sequence[str],
    sizes: np.ndarray,
    sample: Sequence[int],
    folders: Sequence[Path],
    fallback: Path,
) -> Photos:
    """The photos in the first of ``folders`` that has one of ``sample``, or else its last part.

    Labelling tools often export the paths of their own machine.
    """
    names = [name.replace("\\", "/") for name in names]
    paths = PathList(fallback, names)
    bare = [PurePosixPath(name).name for name in names]
    for tried in (names, bare) if len(set(bare)) == len(set(names)) else (names,):
        if folder := next((f for n in sample for f in folders if (f / tried[n]).is_file()), None):
            paths = PathList(folder, tried)
            break
    return Photos(paths, sizes, np.ones(len(names), bool))
