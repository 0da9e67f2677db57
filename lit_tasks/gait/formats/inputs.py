"""What ``predict`` takes: videos, folders of frames, pickles, a store, and arrays."""

import logging
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np

from lit_tasks.core.errors import InputError
from lit_tasks.core.io.folders import files_in, image_names, natural_order, own_images, subfolders
from lit_tasks.core.io.paths import PathList
from lit_tasks.core.io.video import is_video_name
from lit_tasks.gait.formats.pickles import pickle_in, read_frames
from lit_tasks.gait.formats.silhouettes import Conversion
from lit_tasks.gait.formats.store import is_store, open_store, store_header
from lit_tasks.gait.formats.tree import Sequences
from lit_tasks.gait.preprocessing import FEWEST_FRAMES, Preprocessing

log = logging.getLogger(__name__)


class Inputs:
    """Finds sequences, and reads them as a checkpoint's training data was read."""

    def __init__(self, settings: Preprocessing) -> None:
        self.settings, self.min_frames = settings, settings.get("min_frames", FEWEST_FRAMES)
        self.conversion = Conversion(
            settings["frame_size"],
            True,
            settings.get("modality"),
            settings.get("remove_specks", True),
        )
        self._stored: dict[Path, tuple[Sequences, int]] = {}

    def find(self, path: Path) -> PathList:
        """The sequences and videos of a file or a folder. A store's are ``subject/type/view``."""
        if path.is_file():
            if path.suffix.lower() != ".pkl" and not is_video_name(path.name):
                raise InputError(
                    f"{path} is no sequence. Give a video, a folder of frames, or a .pkl file."
                )
            found = [path]
        elif is_store(path):
            found = self._open_store(path)
        else:
            found = self._with_videos(path, self._sequences_in(path))
        names = [one.relative_to(path) for one in found]
        if path in found:
            whole = path.resolve()
            return PathList(whole.parent, ((whole.name / name).as_posix() for name in names))
        return PathList(path, (name.as_posix() for name in names))

    def read(self, content: Any, name: str) -> np.ndarray:
        """The aligned frames ``[T, H, W]`` of a path that is no video, or of an array."""
        if not isinstance(content, Path):
            frames = self._of_array(content, name)
        elif content in self._stored:
            store, row = self._stored[content]
            frames = store.read(row, np.arange(store.lengths[row]))
        else:
            frames = self._of_files(content)
        where = content if isinstance(content, Path) else name
        if not len(frames):
            raise InputError(f"{where} has no frame with a figure. Figures must be white on black.")
        if len(frames) < self.min_frames:
            raise InputError(
                f"{where} has {len(frames)} frames with a figure, too few to show a walk. "
                f"Give {self.min_frames} or more."
            )
        return frames

    def _open_store(self, folder: Path) -> list[Path]:
        size = self.conversion.size
        if (side := store_header(folder)["size"]) != size:
            raise InputError(
                f"{folder} has frames {side} rows high, and the model takes {size}. Prepare it "
                f"with --frame_size {size}."
            )
        store = open_store(folder)
        paths = [folder.joinpath(*key) for key in store.keys.tolist()]
        self._stored |= {path: (store, row) for row, path in enumerate(paths)}
        return paths

    def _sequences_in(self, folder: Path) -> list[Path]:
        """The folders that hold frames. Stray pictures above or below them are no sequence."""
        below = [one for subfolder in subfolders(folder) for one in self._sequences_in(subfolder)]
        pickles = files_in(folder, "*.pkl")
        if self.conversion.modality is None and (len(pickles) > 1 or (pickles and below)):
            return [*pickles, *below]
        own = len(own_images(folder))
        if own and below and own > len(image_names(folder)) - own > 0:
            return [folder]
        return below or ([folder] if pickles or own else [])

    @staticmethod
    def _with_videos(root: Path, sequences: list[Path]) -> list[Path]:
        """Add the videos. A folder with no more pictures than videos has their thumbnails."""
        videos = [root / name for name in image_names(root, wanted=is_video_name)]
        if not videos:
            return sequences
        below = Counter(folder for video in videos for folder in video.parents)
        kept = [
            one
            for one in sequences
            if one not in below or files_in(one, "*.pkl") or len(own_images(one)) > below[one]
        ]
        return sorted(kept + videos, key=lambda path: list(map(natural_order, path.parts)))

    def _of_files(self, path: Path) -> np.ndarray:
        conversion = self.conversion
        pickled = path if path.is_file() else pickle_in(path, conversion.modality)
        frames = read_frames(pickled) if pickled else None
        # As in training, a pickle of the net's height is aligned already.
        cleaned = conversion.remove_specks and self.settings.get("cleans_pickles", True)
        if frames is None or frames.shape[1] != conversion.size or cleaned:
            frames, faults = conversion.frames_of(path)
            if faults and not len(frames):
                raise InputError(faults[0])
            for fault in faults:
                log.warning(f"Going on without a frame: {fault}")
        return frames

    def _of_array(self, array: Any, name: str) -> np.ndarray:
        # A last axis of up to four is a photo's channels.
        if not isinstance(array, np.ndarray) or array.ndim != 3 or array.shape[2] <= 4:
            raise InputError(
                f"{name} is no sequence. Give an array of silhouettes [T, H, W], or a path."
            )
        if (
            array.dtype.kind not in "buif"
            or not array.size
            or not 0 <= array.min() <= array.max() <= 255
        ):
            raise InputError(f"{name} is no silhouettes. Give values from 0 to 1, or to 255.")
        frames = np.round(array * (255.0 if array.max() <= 1 else 1.0)).astype(np.uint8)
        size = self.conversion.size
        is_aligned = frames.shape[2] <= frames.shape[1] == size and frames[:, [0, -1]].any(2).all()
        if is_aligned and not frames[:, 0, 0].all():
            return frames
        return self.conversion.convert(((Path(name), frame) for frame in frames), Path(name))
