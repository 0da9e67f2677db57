"""Raw silhouettes in ``subject/type/view/*.png``, aligned into a store."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from lit_tasks.core.cache import cache_root, digest, node_lock
from lit_tasks.core.errors import InputError
from lit_tasks.core.files import image_names
from lit_tasks.core.images import read_image
from lit_tasks.core.progress import tracked
from lit_tasks.gait.alignment import align_silhouette
from lit_tasks.gait.formats.pickles import pickle_in, read_frames
from lit_tasks.gait.formats.store import StoredSequences, open_store, write_store
from lit_tasks.gait.formats.tree import sequence_folders

# The version rises whenever the alignment changes.
CACHE_NAME = "silhouettes-2"


@dataclass(frozen=True)
class Conversion:
    """From a sequence's images, or its pickle, to frames ``[T, size, size]``."""

    size: int
    align: bool = True
    modality: int | None = None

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
        frames = []
        for path in self._files(folder):
            raw = (
                read_frames(path)
                if path.suffix.lower() == ".pkl"
                else [read_image(path, grey=True)[..., 0]]
            )
            frames += [self._square(frame, path) for frame in raw]
        return np.array([frame for frame in frames if frame is not None], np.uint8)

    def _square(self, frame: np.ndarray, path: Path) -> np.ndarray | None:
        frame = frame * 255 if frame.max() == 1 else frame
        if self.align:
            return align_silhouette(frame, self.size)
        if len(frame) != self.size or (spare := self.size - frame.shape[1]) < 0:
            raise InputError(
                f"{path} is {frame.shape} pixels, so it is not aligned at {self.size}. Align it."
            )
        return np.pad(frame, ((0, 0), (spare // 2, spare - spare // 2)))

    def _files(self, folder: Path) -> list[Path]:
        if pickled := pickle_in(folder, self.modality):
            return [pickled]
        # Some data sets keep each sequence's mean image among its frames.
        return [folder / name for name in image_names(folder) if name.lower() != "gei.png"]

    def _stamp(self, folder: Path) -> str:
        files = [
            (path.name, (s := path.stat()).st_size, s.st_mtime_ns) for path in self._files(folder)
        ]
        return digest(np.array([ascii((folder.parts[-3:], self.align, files))], np.bytes_))


def read_silhouettes(root: Path, size: int) -> StoredSequences:
    """Align ``root`` into the cache, unless that has these very files already."""
    conversion = Conversion(size)
    folders, stamps = conversion.survey(root)
    name = f"{CACHE_NAME}-{size}-{digest(np.array(stamps))}"
    with node_lock(name):
        write_store(cache_root() / name, size, folders, stamps, conversion.frames_of)
    return open_store(cache_root() / name, size)
