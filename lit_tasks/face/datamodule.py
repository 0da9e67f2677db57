"""The DataModule for face recognition."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor, nn

from lit_tasks.core.cache import digest
from lit_tasks.core.datamodule import TaskDataModule
from lit_tasks.core.errors import InputError
from lit_tasks.core.files import LabelledImages, PathList, read_label_folders, split_folder
from lit_tasks.core.images import Size, channels_first, height_and_width, read_image, resize
from lit_tasks.core.sampling import Samples
from lit_tasks.core.transforms import RandomFlip
from lit_tasks.face import demo
from lit_tasks.face.formats.pair_list import read_pair_list
from lit_tasks.face.pairs import draw_pairs

DEFAULT_PAIR_LIST = "pairs.txt"


@dataclass(frozen=True, eq=False)
class Faces(Samples):
    """Face images at one size. With ``pairs``, an image's label is its id in them."""

    paths: PathList
    labels: np.ndarray
    size: tuple[int, int]
    pairs: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.paths)

    def load(self, index: int, rng: np.random.Generator | None) -> tuple[Tensor, int]:
        image = resize(read_image(self.paths[index]), self.size)
        return channels_first(image), int(self.labels[index])


class FaceDataModule(TaskDataModule):
    """Identity folders and a pair list, as ``(images [B, 3, H, W], labels [B])`` batches.

    Args:
        root: A folder with train/<identity>/, or with identity folders alone.
        val_pairs: A pair list, relative to root. By default pairs.txt, or else pairs drawn from
            val/<identity>/.
        test_pairs: Likewise. By default pairs drawn from test/<identity>/, if that exists.
        image_size: Height and width that the faces are stretched to.
        augmentations: Applied in turn to each training batch, on the device; by default a flip.
        batch_size: The global training batch, split over the ranks.
        eval_batch_size: The batch of each device when scoring.
        num_workers: Loader processes per device; by default none on a CPU, else up to 12.
    """

    demo_name = demo.NAME
    write_demo = staticmethod(demo.write_demo)

    def __init__(
        self,
        root: str | Path,
        val_pairs: str | None = None,
        test_pairs: str | None = None,
        image_size: Size = 112,
        augmentations: Sequence[nn.Module] | None = None,
        batch_size: int = 128,
        eval_batch_size: int = 128,
        num_workers: int | None = None,
    ) -> None:
        augmentations = [RandomFlip()] if augmentations is None else augmentations
        super().__init__(root, batch_size, eval_batch_size, augmentations, num_workers)
        self.pair_lists = {"val": val_pairs, "test": test_pairs}
        self.image_size = height_and_width(image_size)

    @property
    def num_classes(self) -> int:
        return len(self.names)

    @property
    def names(self) -> list[str]:
        return self._train.names

    @property
    def fingerprint(self) -> str:
        return digest(self._train.paths.names)

    @property
    def preprocessing(self) -> dict[str, Any]:
        return {"size": self.image_size}

    def read_split(self, split: str) -> Faces | None:
        if split == "train":
            return Faces(self._train.paths, self._train.labels, self.image_size)
        pair_list = self.pair_lists[split]
        if pair_list is None and split == "val" and (self.folder / DEFAULT_PAIR_LIST).exists():
            pair_list = DEFAULT_PAIR_LIST
        if pair_list is not None:
            paths, pairs = read_pair_list(self.folder / pair_list)
        elif folder := split_folder(self.folder, split):
            found = read_label_folders(folder)
            paths, pairs = found.paths, draw_pairs(found.labels)
        else:
            return None
        return Faces(paths, np.arange(len(paths)), self.image_size, pairs)

    @cached_property
    def _train(self) -> LabelledImages:
        folder = split_folder(self.folder, "train")
        if folder is None and (
            other := split_folder(self.folder, "val") or split_folder(self.folder, "test")
        ):
            raise InputError(
                f"{self.folder} has {other.name}/ but no train/. Move the identities to train/."
            )
        found = read_label_folders(folder or self.folder)
        if len(found.names) < 2:
            raise InputError(
                f"{found.paths.folder} has one identity, {found.names[0]}. "
                "Training needs a folder for each of two or more people."
            )
        return found
