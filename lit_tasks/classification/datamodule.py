"""The DataModule for image classification."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import numpy as np
from torch import nn

from lit_tasks.classification import demo
from lit_tasks.classification.formats.folders import read_class_folders
from lit_tasks.classification.formats.idx import find_idx, read_idx_split
from lit_tasks.classification.formats.torch_dataset import DatasetFactory, read_dataset
from lit_tasks.classification.samples import ClassSamples, Source
from lit_tasks.core.cache import digest
from lit_tasks.core.datamodule import TaskDataModule
from lit_tasks.core.errors import check_fractions
from lit_tasks.core.files import split_folder
from lit_tasks.core.images import Size, height_and_width

PHOTO_SIZE = 224
HELD_OUT_SHARE = 0.1


class ClassificationDataModule(TaskDataModule):
    """Class folders, IDX files or any torchvision data set, as ``(images, labels)`` batches.

    A set with only train and test is validated on test. From a set with only train, a tenth of
    each class is held out, the same for every seed.

    Args:
        root: A folder with train/<class>/ and val/ or test/, or with class folders alone, or
            with IDX files; or the root of train_set.
        image_size: Height and width. By default IDX images keep theirs, and others get 224.
        channels: 1 for grey, 3 for RGB. By default IDX images keep theirs, and others get 3.
        min_crop_area: Below 1, training cuts a random window of at least this share of the image.
        eval_crop: Otherwise the central window is cut, with this share of each side.
        augmentations: Applied in turn to each training batch, on the device.
        train_set: A data set class, such as torchvision.datasets.CIFAR10; it is given root.
        val_set: Likewise, for validation.
        test_set: Likewise, for test.
        batch_size: The global training batch, split over the ranks.
        eval_batch_size: The batch of each device when scoring.
        num_workers: Loader processes per device; by default none on a CPU, else up to 12.
    """

    demo_name = demo.NAME
    write_demo = staticmethod(demo.write_demo)
    # ClassSamples fetches whole batches.
    collate = tuple

    def __init__(
        self,
        root: str | Path,
        image_size: Size | None = None,
        channels: Literal[1, 3] | None = None,
        min_crop_area: float = 1.0,
        eval_crop: float = 1.0,
        augmentations: Sequence[nn.Module] = (),
        train_set: DatasetFactory | None = None,
        val_set: DatasetFactory | None = None,
        test_set: DatasetFactory | None = None,
        batch_size: int = 128,
        eval_batch_size: int = 128,
        num_workers: int | None = None,
    ) -> None:
        super().__init__(root, batch_size, eval_batch_size, augmentations, num_workers)
        check_fractions(min_crop_area=min_crop_area, eval_crop=eval_crop)
        self.image_size, self.channels = image_size, channels
        self.min_crop_area, self.eval_crop = min_crop_area, eval_crop
        self.factories = {"train": train_set, "val": val_set, "test": test_set}

    @property
    def num_classes(self) -> int:
        return len(self.names)

    @property
    def names(self) -> list[str]:
        return self._train.names

    @property
    def fingerprint(self) -> str:
        return digest(self._train.identity, self._train.labels)

    @property
    def preprocessing(self) -> dict[str, Any]:
        images = self._train.images
        *size, channels = (PHOTO_SIZE, PHOTO_SIZE, 3) if callable(images) else images.shape[1:]
        return {
            "size": height_and_width(self.image_size or (size[0], size[1])),
            "channels": self.channels or channels,
            "eval_crop": self.eval_crop,
        }

    def read_split(self, split: str) -> ClassSamples | None:
        source = self._train if split == "train" else self._scored[split]
        if split == "test" or self._scored["val"] is not None:
            rows = np.arange(len(source.labels) if source else 0)
        else:
            source = self._train
            rows = np.flatnonzero(held_out(source.labels) == (split == "val"))
        if source is None or not len(rows):
            return None
        return ClassSamples(source, rows, min_crop_area=self.min_crop_area, **self.preprocessing)

    @cached_property
    def _train(self) -> Source:
        return self._read("train") or read_class_folders(self.folder)

    @cached_property
    def _scored(self) -> dict[str, Source | None]:
        val, test = (
            source and source.with_names(self.names, self.folder)
            for source in (self._read("val"), self._read("test"))
        )
        return {"val": val or test, "test": test}

    def _read(self, split: str) -> Source | None:
        factory = self.factories[split]
        if factory is not None:
            # The folder may be missing: a data set can download itself into it.
            return read_dataset(factory, Path(self.root).expanduser())
        if self.factories["train"] is not None:
            return None
        if find_idx(self.folder, "train"):
            return read_idx_split(self.folder, split)
        folder = split_folder(self.folder, split)
        # Without a train folder, one called test or val is a class.
        has_splits = split_folder(self.folder, "train") is not None
        return read_class_folders(folder) if folder and has_splits else None


def held_out(labels: np.ndarray) -> np.ndarray:
    """A mask over a tenth of each class, rounded up, that leaves each class a training sample."""
    order = np.lexsort((np.random.default_rng(0).permutation(len(labels)), labels))
    counts = np.bincount(labels)
    place_in_class = np.empty(len(labels), int)
    place_in_class[order] = np.arange(len(labels)) - (counts.cumsum() - counts)[labels[order]]
    return place_in_class < np.minimum(np.ceil(counts * HELD_OUT_SHARE), counts - 1)[labels]
