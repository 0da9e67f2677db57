"""The DataModule for gait recognition."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from torch import nn

from lit_tasks.core.cache import digest
from lit_tasks.core.datamodule import TaskDataModule
from lit_tasks.core.errors import InputError, some_of
from lit_tasks.core.files import natural_order
from lit_tasks.core.images import displayable
from lit_tasks.gait import demo
from lit_tasks.gait.formats.silhouettes import Sequences, read_silhouettes
from lit_tasks.gait.samples import Clips, pad_clips
from lit_tasks.gait.sampling import SubjectSampler

PICTURED_FRAMES = 4


class GaitDataModule(TaskDataModule):
    """Raw silhouettes, as P x K batches ``(clips [B, T, H, W], labels [B])``.

    Args:
        root: A folder of <subject>/<type>/<view>/*.png.
        val_subjects: The subjects kept out of training for validation: how many of the last in
            name order, or their names. By default the last quarter.
        gallery_types: The types that form the gallery; the others are probes. By default the
            first half in name order.
        frame_size: The height of an aligned frame. Its width is 44/64 of that.
        frames: The frames of a training clip, drawn in no order. Scoring uses all.
        sequences_per_subject: K. P is batch_size over K.
        augmentations: Applied in turn to each training batch on the device, one draw per clip.
        batch_size: The global training batch, split over the ranks.
        eval_batch_size: The batch of each device when scoring.
        num_workers: Loader processes per device; by default none on a CPU, else up to 12.
    """

    demo_name = demo.NAME
    write_demo = staticmethod(demo.write_demo)
    collate = staticmethod(pad_clips)

    def __init__(
        self,
        root: str | Path,
        val_subjects: int | list[str] | None = None,
        gallery_types: list[str] | None = None,
        frame_size: int = 64,
        frames: int = 30,
        sequences_per_subject: int = 4,
        augmentations: Sequence[nn.Module] = (),
        batch_size: int = 32,
        eval_batch_size: int = 8,
        num_workers: int | None = None,
    ) -> None:
        super().__init__(root, batch_size, eval_batch_size, augmentations, num_workers)
        if isinstance(val_subjects, int) and val_subjects < 0:
            raise InputError(f"data.val_subjects is {val_subjects}. Give a count from 0, or names.")
        self.val_subjects, self.gallery_types = val_subjects, gallery_types
        self.frame_size, self.frames = frame_size, frames
        self.sequences_per_subject = sequences_per_subject

    @property
    def num_classes(self) -> int:
        return len(self.names)

    @property
    def names(self) -> list[str]:
        if len(self._subjects["train"]) < 2:
            raise InputError(
                f"Training needs two subjects in {self.folder} beside the "
                f"{len(self._subjects['val'])} for validation. Lower data.val_subjects."
            )
        return self._subjects["train"]

    @property
    def fingerprint(self) -> str:
        keys = np.strings.encode(self._sequences.keys, errors="backslashreplace")
        return digest(keys, self._sequences.lengths)

    @property
    def preprocessing(self) -> dict[str, Any]:
        return {"frame_size": self.frame_size}

    def read_split(self, split: str) -> Clips | None:
        names = self.names if split == "train" else self._subjects.get(split)
        if not names:
            return None
        label_of = {name: label for label, name in enumerate(names)}
        rows = np.flatnonzero([name in label_of for name in self._sequences.keys[:, 0]])
        subjects, types, views = self._sequences.keys[rows].T
        labels = np.array([label_of[name] for name in subjects])
        in_gallery = self._in_gallery(types) if split == "val" else np.zeros(len(rows), bool)
        view_numbers = np.unique(views, return_inverse=True)[1]
        return Clips(self._sequences, rows, labels, view_numbers, in_gallery, self.frames)

    def train_sampler(self, world_size: int, rank: int) -> SubjectSampler:
        clips: Any = self.split("train")
        shape = self.sequences_per_subject, self.batch_size
        return SubjectSampler(clips.labels, *shape, self.seed, world_size, rank)

    def pictures(self, batch: Any) -> list[np.ndarray]:
        return [np.hstack(displayable(clip[:PICTURED_FRAMES, None])) for clip in batch[0]]

    @cached_property
    def _sequences(self) -> Sequences:
        return read_silhouettes(self.folder, self.frame_size)

    @cached_property
    def _subjects(self) -> dict[str, list[str]]:
        everyone = list(dict.fromkeys(self._sequences.keys[:, 0].tolist()))
        wanted = len(everyone) // 4 if self.val_subjects is None else self.val_subjects
        held = set(everyone[::-1][:wanted] if isinstance(wanted, int) else wanted)
        if unknown := sorted(held - set(everyone)):
            raise InputError(
                f"data.val_subjects names {some_of(unknown)}, not found in {self.folder}. "
                "Use the folders' names, in quotes if they are numbers."
            )
        return {
            "train": [name for name in everyone if name not in held],
            "val": [name for name in everyone if name in held],
        }

    def _in_gallery(self, types: np.ndarray) -> np.ndarray:
        present = sorted(set(types.tolist()), key=natural_order)
        gallery = self.gallery_types or present[: len(present) // 2]
        if not gallery or not set(gallery) < set(present):
            raise InputError(
                f"The validation subjects in {self.folder} have the types {some_of(present, 12)}. "
                f"data.gallery_types ({some_of(gallery)}) must be some of them, and leave probes."
            )
        return np.isin(types, gallery)
