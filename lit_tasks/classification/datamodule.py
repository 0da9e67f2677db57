"""The DataModule for image classification."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, cast

import numpy as np
import torch.nn.functional as F
from torch import nn

from lit_tasks.classification import demo
from lit_tasks.classification.formats.idx import ArrayImages
from lit_tasks.classification.formats.layout import held_out, open_sources, strata, with_names
from lit_tasks.classification.formats.torch_dataset import (
    DatasetFactory,
    is_repeatable,
    read_dataset,
)
from lit_tasks.classification.preprocessing import Preprocessing
from lit_tasks.classification.resize_cache import cache_resized
from lit_tasks.classification.samples import ClassSamples, ResidentSamples
from lit_tasks.classification.sampling import BalancedSampler
from lit_tasks.classification.transforms import mix
from lit_tasks.core.data.index import Images, LabelledImages, check_some_are_left, listed_twice
from lit_tasks.core.data.label_lists.settings import Column, ListSettings
from lit_tasks.core.data.label_lists.splits import advice
from lit_tasks.core.data.samplers import TrainSampler
from lit_tasks.core.data.samples import ImageBatch
from lit_tasks.core.datamodule import NO_DATA, TaskDataModule, derived
from lit_tasks.core.errors import InputError, check_fractions, some_of
from lit_tasks.core.io.cache import digest
from lit_tasks.core.io.images import Size, height_and_width
from lit_tasks.core.io.paths import typed_path
from lit_tasks.core.io.pictures import displayable, write_grid

LABEL_HEADS = ("label", "class", "category", "target", "tag")
PHOTO_SIZE = 224


class ClassificationDataModule(TaskDataModule):
    """Class folders, label lists, IDX files or a data set class, as ``(images, labels)`` batches.

    Args:
        root: A folder with train/<class>/ and val/ or test/, or with class folders alone, or with
            lists of labels, tar shards or IDX files; one such list; or the root of train_set.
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
        eval_batch_size: The batch of each device when scoring; by default 128, or fewer on a CPU.
        num_workers: Loader processes per device; by default none on a CPU, else up to 12.
        val_share: Without a validation split, the share of each class that is held out as one.
            With 0, validation scores the test split, and chooses no checkpoint.
        label_column: The head or the number of a list's labels, or several for one-hot columns.
        balanced: Whether training draws every class equally often.
        sample_augmentations: Applied in turn to each training crop as a PIL image, in the
            workers; such as torchvision.transforms.v2.TrivialAugmentWide.
        mixup: MixUp's alpha. With it or cutmix, training labels are shares [B, classes].
        cutmix: CutMix's alpha.
        train_sizes: Training's sizes, each for an equal share of the run; by default image_size.
        cache_side: Shrink photos once to this shorter side, into JPEGs in the cache folder.
        resident_mb: A split that has no random crop or sample augmentation stays on the device,
            if it takes at most so many megabytes.
        white_level: The value of white in 16-bit files, such as 4095; by default judged from them.
        labels: A list or a folder of class folders, from root; or one for each split, as in
            {train: a.csv, val: b.csv}. By default the lists that lie in root, else its folders.
        image_folder: Where a list's images are, from root; by default they are searched for.
        image_column: The head or the number of a list's images.
        split_column: Likewise, for a column of train, val and test.
        multilabel: Whether an image may have any number of classes. A column of tags needs it.
        tag_separator: What parts those tags: "space" or any text. By default it is looked for.
    """

    demo = demo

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
        eval_batch_size: int | None = None,
        num_workers: int | None = None,
        val_share: float = 0.1,
        label_column: Column | list[Column] | None = None,
        balanced: bool = False,
        sample_augmentations: Sequence[Callable] = (),
        mixup: float = 0.0,
        cutmix: float = 0.0,
        train_sizes: Sequence[Size] = (),
        cache_side: int | None = None,
        resident_mb: float = 500.0,
        white_level: int | None = None,
        labels: str | dict[str, str] | None = None,
        image_folder: str | None = None,
        image_column: Column | None = None,
        split_column: Column | None = None,
        multilabel: bool | None = None,
        tag_separator: str | None = None,
    ) -> None:
        super().__init__(root, batch_size, eval_batch_size, augmentations, num_workers)
        self.white_level = white_level
        check_fractions(min_crop_area=min_crop_area, eval_crop=eval_crop)
        if not 0 <= val_share < 1 or min(mixup, cutmix) < 0:
            raise InputError("Keep data.val_share in 0..1, and mixup and cutmix at 0 or more.")
        self.image_size, self.channels = image_size, channels
        self.min_crop_area, self.eval_crop = min_crop_area, eval_crop
        self.factories = {"train": train_set, "val": val_set, "test": test_set}
        self.val_share, self.balanced = val_share, balanced
        columns = image_column, label_column, split_column
        multilabel = True if tag_separator else multilabel
        self._lists = ListSettings(
            LABEL_HEADS, labels, image_folder, *columns, multilabel, tag_separator
        )
        self.sample_augmentations, self.mixup, self.cutmix = sample_augmentations, mixup, cutmix
        self.train_sizes = [height_and_width(size) for size in train_sizes]
        self.cache_side, self.resident_mb = cache_side, resident_mb

    @property
    def num_classes(self) -> int:
        return len(self.names)

    @derived
    def names(self) -> list[str]:  # type: ignore[override]
        if self._keeper.purpose == "score" and self._keeper.trained_on.names:
            return self._keeper.trained_on.names
        source = self._sources.get("train") or next(iter(self._sources.values()))
        if len(source.names) < 2 or (
            "train" not in self._sources and self._keeper.purpose != "score"
        ):
            found = (
                f"one class, {some_of(source.names)}"
                if "train" in self._sources
                else "no train split"
            )
            raise InputError(
                f"{self.folder} has {found}. Training needs two classes or more. "
                + advice(self.folder.parent if self.folder.is_file() else self.folder)
            )
        return source.names

    @property
    def fingerprint(self) -> str:
        return digest(self._sources["train"].images.identity, self._sources["train"].labels)

    @derived
    def preprocessing(self) -> Preprocessing:  # type: ignore[override]
        size, channels = self._keeper.trained_on.preprocessing.get("size", PHOTO_SIZE), 3
        images = None if self.root == NO_DATA else next(iter(self._sources.values())).images
        if isinstance(images, ArrayImages):
            *size, channels = images.pixels.shape[1:]
        return {
            "size": height_and_width(self.image_size or size),
            "channels": self.channels or channels,
            "eval_crop": self.eval_crop,
            **self._decoding(self.white_level, lambda: cast(Images, images)),
            "multilabel": self._setting(
                "multilabel",
                self._lists.multilabel,
                False,
                lambda: any(source.labels.ndim == 2 for source in self._sources.values()),
            ),
        }

    @property
    def validates_on_test(self) -> bool:
        return "test" in self._sources and "val" not in self._sources and not self._held_out.any()

    @cached_property
    def folder(self) -> Path:
        root = typed_path(self.root)
        # A data set class can download itself into a folder that is missing.
        return root if root.is_file() or self.factories["train"] else super().folder

    def read_split(self, split: str) -> ClassSamples | None:
        names = self.names
        source = self._sources.get("test" if split == "val" and self.validates_on_test else split)
        rows = np.arange(len(source.labels) if source else 0)
        if split == "train" or (split == "val" and source is None):
            source, mask = self._sources.get("train"), self._held_out
            rows = np.flatnonzero(mask if split == "val" else ~mask & ~self._also_scored)
        if source is None or not len(rows):
            return None
        settings, training = self.preprocessing, split == "train"
        source = with_names(source, names, self.folder, settings["multilabel"])
        if training and self.train_sizes:
            settings = settings | {"size": max(self.train_sizes)}
        if training and self.cache_side:
            source = replace(source, images=cache_resized(source.images, self.cache_side, settings))
        if training and (self.min_crop_area < 1 or self.sample_augmentations):
            return ClassSamples(
                source, rows, settings, self.min_crop_area, self.sample_augmentations
            )
        megabytes = len(rows) * settings["channels"] * math.prod(settings["size"]) / 1e6
        if is_repeatable(source.images) and megabytes <= self.resident_mb:
            return ResidentSamples(source, rows, settings, device=self._device)
        return ClassSamples(source, rows, settings)

    def train_sampler(self, world_size: int, rank: int) -> TrainSampler:
        if not self.balanced:
            return super().train_sampler(world_size, rank)
        train: Any = self.split("train")
        return BalancedSampler(strata(train.labels), self.batch_size, self._seed, world_size, rank)

    def augment_batch(self, batch: Any) -> Any:
        size, mixing = self._size_now() or batch[0].shape[2:], self.mixup or self.cutmix
        if size == batch[0].shape[2:] and not mixing:
            return super().augment_batch(batch)
        images, labels = batch[0] / 255, batch[1]
        if size != images.shape[2:]:
            images = F.interpolate(images, size, mode="bilinear", antialias=True)
        images = self._augment(images)
        if mixing:
            images, labels = mix(images, labels, self.num_classes, self.mixup, self.cutmix)
        return ImageBatch(images, labels)

    def _size_now(self) -> tuple[int, int] | None:
        if len(self.train_sizes) < 2 or self.trainer is None:
            return None
        total = self.trainer.estimated_stepping_batches
        if not 0 < total < math.inf:
            raise InputError("data.train_sizes needs trainer.max_steps or trainer.max_epochs.")
        stage = int(len(self.train_sizes) * self.trainer.global_step // total)
        return self.train_sizes[min(stage, len(self.train_sizes) - 1)]

    def draw_batch(self, batch: Any, path: Path) -> None:
        if batch[1].ndim == 1:
            super().draw_batch(batch, path)
            return
        largest = batch[1].topk(min(3, self.num_classes))
        captions = [
            "\n".join(f"{s:.0%} {self.names[n]}" for s, n in zip(*top, strict=True) if s)
            for top in zip(*(column.tolist() for column in largest), strict=True)
        ]
        write_grid(path, displayable(batch[0]), captions=captions)

    def _training_files(self) -> Images | None:
        return self._sources["train"].images if "train" in self._sources else None

    @derived
    def _held_out(self) -> np.ndarray:
        """A mask over the training source."""
        train, has_test = self._sources.get("train"), "test" in self._sources
        by_test = has_test and (self._keeper.keeps_format_1 or self._keeper.scores_other_data)
        if train is None or "val" in self._sources or by_test:
            return np.zeros(len(train.labels) if train else 0, bool)
        keys = train.images.keys
        return self._keeper.hold_out(keys, lambda: held_out(strata(train.labels), self.val_share))

    @derived
    def _also_scored(self) -> np.ndarray:
        """A mask over the training files that the list of a scored split names too."""
        train = self._sources["train"].images
        scored = (
            []
            if self._keeper.keeps_format_1
            else [s.images for n, s in self._sources.items() if n != "train"]
        )
        twice = listed_twice(train, scored)
        check_some_are_left(twice, "images", self.folder)
        return twice

    @cached_property
    def _sources(self) -> dict[str, LabelledImages]:
        lists = self._lists.following(self._keeper)
        sources = {} if self.factories["train"] else open_sources(self.folder, lists)
        return sources | {
            n: read_dataset(make, self.folder, n) for n, make in self.factories.items() if make
        }
