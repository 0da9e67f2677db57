"""Raw silhouettes in ``subject/type/view/*.png``, aligned into a store."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from lit_tasks.core.errors import InputError
from lit_tasks.core.io.cache import cache_root, digest, node_lock
from lit_tasks.core.io.folders import image_names, own_images
from lit_tasks.core.io.images import read_image
from lit_tasks.core.io.progress import tracked
from lit_tasks.gait.formats.pickles import pickle_in, read_frames
from lit_tasks.gait.formats.store import StoredSequences, open_store, write_store
from lit_tasks.gait.formats.tree import check_length, sequence_folders
from lit_tasks.gait.preprocessing import align_silhouette, centred, without_specks

# The version rises whenever the alignment changes.
CACHE_NAME = "silhouettes-3"
NEARLY_WHITE = 240


@dataclass(frozen=True)
class Conversion:
    """From a sequence's images, or its pickle, to frames ``[T, size, size]``."""

    size: int
    align: bool = True
    modality: int | None = None
    remove_specks: bool = False

    def survey(self, root: Path) -> tuple[list[Path], list[str]]:
        """The sequences' folders, and for each a stamp of its files' names, sizes and times."""
        folders = list(sequence_folders(root))
        if not any(map(self._files, folders)):
            raise InputError(
                f"No silhouettes in {root}. "
                f"Expected files like {root}/<subject>/<type>/<view>/1.png."
            )
        return folders, [self._stamp(folder) for folder in tracked(folders, "Listing")]

    def frames_of(self, folder: Path) -> np.ndarray:
        frames, on_white = [], True
        for path in self._files(folder):
            for mask in _read_masks(path):
                on_white = on_white and mask[[0, 0, -1, -1], [0, -1, 0, -1]].min() > NEARLY_WHITE
                frames.append(self._square(mask, path))
        if frames and on_white:
            raise InputError(f"{folder} has a white background. Make the figures white on black.")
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
                f"{folder / deeper[0]} lies too deep. Set the root so that frames are in "
                "<subject>/<type>/<view>/."
            )
        # Some data sets keep each sequence's mean image, or an animation, among its frames.
        paths = [p for p in paths if p.name.lower() != "gei.png" and p.suffix.lower() != ".gif"]
        check_length(len(paths), folder)
        return paths

    def _stamp(self, folder: Path) -> str:
        files = [
            (path.name, (s := path.stat()).st_size, s.st_mtime_ns) for path in self._files(folder)
        ]
        # Stores keep these stamps, so the option shows in them only when it is on.
        marks = folder.parts[-3:], self.align, files, *["specks"] * self.remove_specks
        return digest(np.array([ascii(marks)], np.bytes_))


def _read_masks(path: Path) -> np.ndarray:
    """The frames ``[T, H, W]`` of a pickle or an image, with the figure 255."""
    if path.suffix.lower() == ".pkl":
        return read_frames(path)
    frame = read_image(path, grey=True)[None, ..., 0]
    # Segmenters write a figure as 1, or in any one colour.
    top = frame.max()
    if 0 < top < 255 and not (frame % top).any():
        return frame // top * np.uint8(255)
    return frame


def read_silhouettes(root: Path, conversion: Conversion) -> StoredSequences:
    """Align ``root`` into the cache, unless that has these very files already."""
    size = conversion.size
    folders, stamps = conversion.survey(root)
    name = f"{CACHE_NAME}-{size}-{digest(np.array(stamps))}"
    with node_lock(name):
        write_store(cache_root() / name, size, folders, stamps, conversion.frames_of)
    return open_store(cache_root() / name, size)
