"""The DataModule for image classification."""

import math
from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn

from lit_tasks.classification import demo
from lit_tasks.classification.formats.torch_dataset import DatasetFactory, read_dataset
from lit_tasks.classification.layout import held_out, open_sources
from lit_tasks.classification.samples import ClassSamples, ResidentSamples, Source
from lit_tasks.classification.sampling import BalancedSampler
from lit_tasks.classification.transforms import mix
from lit_tasks.core.cache import digest
from lit_tasks.core.datamodule import TaskDataModule
from lit_tasks.core.errors import InputError, check_fractions
from lit_tasks.core.files import typed_path
from lit_tasks.core.images import Size, height_and_width
from lit_tasks.core.sampling import Samples, TrainSampler

PHOTO_SIZE = 224


class ClassificationDataModule(TaskDataModule):
    """Class folders, label lists, IDX files or a data set class, as ``(images, labels)`` batches.

    A set with only train and test is validated on test.

    Args:
        root: A folder with train/<class>/ and val/ or test/, or with class folders alone, or with
            train.csv or IDX files; a CSV file of paths and labels; or the root of train_set.
        image_size: Height and width. By default IDX images keep theirs, and others get the
            checkpoint's or the pretrained net's, or else 224.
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
        val_share: Without a validation or test split, the share of each class that is held out.
        label_column: The header of a list's labels, if it is not label, class or category.
        balanced: Whether training draws every class equally often.
        sample_augmentations: Applied in turn to each training crop as a PIL image, in the
            workers; such as torchvision.transforms.v2.TrivialAugmentWide.
        mixup: MixUp's alpha. With it or cutmix, training labels are shares [B, classes].
        cutmix: CutMix's alpha.
        train_sizes: Training's sizes, each for an equal share of the run; by default image_size.
        cache_side: Shrink photos once to this shorter side, into JPEGs in the cache folder.
        resident_mb: A split that has no random crop or sample augmentation stays on the device,
            if it takes at most so many megabytes.
    """

    demo_name = demo.NAME
    write_demo = staticmethod(demo.write_demo)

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
        val_share: float = 0.1,
        label_column: str | None = None,
        balanced: bool = False,
        sample_augmentations: Sequence[Callable] = (),
        mixup: float = 0.0,
        cutmix: float = 0.0,
        train_sizes: Sequence[Size] = (),
        cache_side: int | None = None,
        resident_mb: float = 500.0,
    ) -> None:
        super().__init__(root, batch_size, eval_batch_size, augmentations, num_workers)
        check_fractions(min_crop_area=min_crop_area, eval_crop=eval_crop)
        if not 0 <= val_share < 1 or min(mixup, cutmix) < 0:
            raise InputError("Keep data.val_share in 0..1, and mixup and cutmix at 0 or more.")
        self.image_size, self.channels = image_size, channels
        self.min_crop_area, self.eval_crop = min_crop_area, eval_crop
        self.factories = {"train": train_set, "val": val_set, "test": test_set}
        self.val_share, self.label_column, self.balanced = val_share, label_column, balanced
        self.sample_augmentations, self.mixup, self.cutmix = sample_augmentations, mixup, cutmix
        self.train_sizes = [height_and_width(size) for size in train_sizes]
        self.cache_side, self.resident_mb = cache_side, resident_mb
        self._photo_size: Size = PHOTO_SIZE

    @property
    def num_classes(self) -> int:
        return len(self.names)

    @property
    def names(self) -> list[str]:
        return self._sources["train"].names

    @property
    def fingerprint(self) -> str:
        return digest(self._sources["train"].identity, self._sources["train"].labels)

    @property
    def preprocessing(self) -> dict[str, Any]:
        images = self._sources["train"].images
        if callable(images):
            return self._preprocessing(self._photo_size, 3)
        return self._preprocessing(images.shape[1:3], images.shape[3])

    def assumed(self, count: int) -> tuple[None, dict[str, Any]]:
        return None, self._preprocessing(self._photo_size, 3)

    def _preprocessing(self, size: Any, channels: int) -> dict[str, Any]:
        return {
            "size": height_and_width(self.image_size or size),
            "channels": self.channels or channels,
            "eval_crop": self.eval_crop,
        }

    @cached_property
    def folder(self) -> Path:
        root = typed_path(self.root)
        # A data set class can download itself into a folder that is missing.
        return root if root.is_file() or self.factories["train"] else super().folder

    def suit(self, module: Any) -> None:
        size = getattr(module, "image_size", None)
        if size and size != self._photo_size and self.image_size is None:
            self._photo_size = size
            self._splits.clear()

    def read_split(self, split: str) -> ClassSamples | None:
        sources = {"val": self._sources.get("test")} | self._sources
        source = sources.get(split)
        rows = np.arange(len(source.labels) if source else 0)
        if split != "test" and sources["val"] is None:
            source = self._sources["train"]
            rows = np.flatnonzero(held_out(source.labels, self.val_share) == (split == "val"))
        if source is None or not len(rows):
            return None
        if split != "train":
            return ClassSamples(source, rows, **self.preprocessing)
        settings: dict[str, Any] = self.preprocessing | (
            {"size": max(self.train_sizes)} if self.train_sizes else {}
        )
        return ClassSamples(
            source.shrunk(self.cache_side) if self.cache_side else source,
            rows,
            min_crop_area=self.min_crop_area,
            transforms=self.sample_augmentations,
            **settings,
        )

    def train_sampler(self, world_size: int, rank: int) -> TrainSampler:
        if not self.balanced:
            return super().train_sampler(world_size, rank)
        train: Any = self.split("train")
        return BalancedSampler(train.labels, self.batch_size, self.seed, world_size, rank)

    def resident(self, samples: Any, device: torch.device) -> Samples:
        megabytes = len(samples) * samples.channels * math.prod(samples.size) / 1e6
        fits = samples.is_fixed and megabytes <= self.resident_mb
        return ResidentSamples(samples, device) if fits else samples

    def augmented(self, batch: Any) -> Any:
        size, mixing = self._size_now() or batch[0].shape[2:], self.mixup or self.cutmix
        if size == batch[0].shape[2:] and not mixing:
            return super().augmented(batch)
        images, labels = batch[0] / 255, batch[1]
        if size != images.shape[2:]:
            images = F.interpolate(images, size, mode="bilinear", antialias=True)
        images = self.augment(images)
        if mixing:
            return mix(images, labels, self.num_classes, self.mixup, self.cutmix)
        return images, labels

    def _size_now(self) -> tuple[int, int] | None:
        if len(self.train_sizes) < 2 or self.trainer is None:
            return None
        total = self.trainer.estimated_stepping_batches
        if not 0 < total < math.inf:
            raise InputError("data.train_sizes needs trainer.max_steps or trainer.max_epochs.")
        stage = int(len(self.train_sizes) * self.trainer.global_step // total)
        return self.train_sizes[min(stage, len(self.train_sizes) - 1)]

    def captions(self, batch: Any) -> list[str]:
        if batch[1].ndim == 1:
            return super().captions(batch)
        return [
            "\n".join(f"{s:.0%} {self.names[n]}" for s, n in zip(*top, strict=True) if s)
            for top in zip(*(column.tolist() for column in batch[1].topk(2)), strict=True)
        ]

    @cached_property
    def _sources(self) -> dict[str, Source]:
        sources = {} if self.factories["train"] else open_sources(self.folder, self.label_column)
        sources |= {
            n: read_dataset(make, self.folder, n) for n, make in self.factories.items() if make
        }
        names = sources["train"].names
        if len(names) < 2:
            raise InputError(
                f"{self.folder} has one class, {names[0]}. Training needs two or more."
            )
        return {
            n: s if n == "train" else s.with_names(names, self.folder) for n, s in sources.items()
        }
