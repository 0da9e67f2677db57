"""Raw silhouettes in ``subject/type/view/*.png``, aligned into a store."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from lit_tasks.core.errors import InputError
from lit_tasks.core.io.cache import cache_root, digest, node_lock, path_digest
from lit_tasks.core.io.decoding import decode_pixels, image_bytes
from lit_tasks.core.io.folders import image_names, own_images
from lit_tasks.core.io.progress import tracked
from lit_tasks.gait.formats.pickles import pickle_in, read_frames
from lit_tasks.gait.formats.store import StoredSequences, update_store
from lit_tasks.gait.formats.tree import (
    LAYOUTS,
    Folders,
    check_length,
    sequence_folders,
    unknown_layout,
)
from lit_tasks.gait.preprocessing import align_silhouette, as_mask, centred, without_specks

# The version rises whenever the alignment changes.
CACHE_NAME = "silhouettes-4"
NEARLY_WHITE = 240


@dataclass(frozen=True)
class Conversion:
    """From a sequence's images, or its pickle, to frames ``[T, size, size]``."""

    size: int
    align: bool = True
    modality: int | None = None
    remove_specks: bool = False

    def survey(self, root: Path) -> tuple[Folders, list[str]]:
        """The sequences' folders, and for each a stamp of its files' names, sizes and times."""
        folders = sequence_folders(root)
        if not any(map(self._files, folders)):
            raise unknown_layout(root)
        return folders, [self._stamp(*named) for named in tracked(folders.items(), "Listing")]

    def frames_of(self, folder: Path) -> tuple[np.ndarray, list[str]]:
        """The frames that have a figure, and the faults of the files that were left out."""
        faults = []

        def readable() -> Iterator[tuple[Path, np.ndarray]]:
            for path in self._files(folder):
                try:
                    yield from ((path, picture) for picture in _read_pictures(path))
                except InputError as error:
                    faults.append(str(error))

        return self.convert(readable(), folder), faults

    def convert(self, pictures: Iterable[tuple[Path, np.ndarray]], folder: Path) -> np.ndarray:
        """The frames that have a figure, from a sequence's grey pictures, each with its file."""
        frames, photos, on_white = [], 0, 0
        for path, picture in pictures:
            mask = picture if path.suffix.lower() == ".pkl" else as_mask(picture)
            corners = (picture if mask is None else mask)[[0, 0, -1, -1], [0, -1, 0, -1]]
            on_white += corners.min() > NEARLY_WHITE
            photos += mask is None
            frames.append(None if mask is None else self._square(mask, path))
        if frames and on_white == len(frames):
            raise InputError(f"{folder} has a white background. Make the figures white on black.")
        if 2 * photos > len(frames):
            raise InputError(
                f"{folder} holds photos, not silhouettes. Segment the walker first, and give each "
                "frame as a white figure on black."
            )
        return np.array([frame for frame in frames if frame is not None], np.uint8)

    def _square(self, frame: np.ndarray, path: Path) -> np.ndarray | None:
        frame = without_specks(frame) if self.remove_specks else frame
        if self.align:
            return align_silhouette(frame, self.size)
        if len(frame) != self.size or frame.shape[1] > self.size:
            raise InputError(
                f"{path} is {frame.shape} pixels, so it is not aligned at {self.size}. Align it."
            )
        return centred(frame, self.size)

    def _files(self, folder: Path) -> list[Path]:
        if folder.is_file():
            return [folder]
        if pickled := pickle_in(folder, self.modality):
            return [pickled]
        paths = [folder / name for name in own_images(folder)]
        if not paths and (deeper := image_names(folder)):
            raise InputError(
                f"{folder / deeper[0]} lies too deep. Set data.root so that frames are in "
                f"{LAYOUTS}, such as to {(folder / deeper[0]).parents[3]}."
            )
        # Some data sets keep each sequence's mean image, or an animation, among its frames.
        paths = [p for p in paths if p.name.lower() != "gei.png" and p.suffix.lower() != ".gif"]
        check_length(len(paths), folder)
        return paths

    def _stamp(self, folder: Path, key: tuple[str, ...]) -> str:
        files = [
            (path.name, (s := path.stat()).st_size, s.st_mtime_ns) for path in self._files(folder)
        ]
        # Stores keep these stamps, so the option shows in them only when it is on.
        marks = key, self.align, files, *["specks"] * self.remove_specks
        return digest(np.array([ascii(marks)], np.bytes_))


def _read_pictures(path: Path) -> np.ndarray:
    """The frames ``[T, H, W]`` of a pickle or an image. Of a cut-out, its outline counts."""
    if path.suffix.lower() == ".pkl":
        return read_frames(path)
    pixels, alpha = decode_pixels(image_bytes(path), path, grey=True)
    return (pixels if alpha is None else alpha)[None, ..., 0]


def read_silhouettes(root: Path, conversion: Conversion) -> StoredSequences:
    """Align into the cache those sequences of ``root`` that it does not have as they now are."""
    size, folders_and_stamps = conversion.size, conversion.survey(root)
    name = f"{CACHE_NAME}-{size}-{conversion.remove_specks:d}-{path_digest(root)}"
    with node_lock(name):
        return update_store(cache_root() / name, size, *folders_and_stamps, conversion.frames_of)
