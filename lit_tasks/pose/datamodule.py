"""The DataModule for pose estimation."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, cast

import numpy as np
from torch import nn
from torch.utils.data import DataLoader

from lit_tasks.core.datamodule import NO_DATA, TaskDataModule, derived
from lit_tasks.core.errors import InputError, some_of
from lit_tasks.core.io.cache import digest
from lit_tasks.core.io.images import Size, height_and_width
from lit_tasks.core.io.paths import typed_path
from lit_tasks.core.io.pictures import displayable, write_grid
from lit_tasks.pose import demo
from lit_tasks.pose.annotations import Annotations
from lit_tasks.pose.augmentation_check import moves_pixels
from lit_tasks.pose.formats.boxes import BoxFile
from lit_tasks.pose.formats.layout import find_annotations, read_annotations
from lit_tasks.pose.pictures import draw_skeleton
from lit_tasks.pose.preprocessing import Convention, Exif, Framing, Preprocessing
from lit_tasks.pose.samples import Crops
from lit_tasks.pose.skeleton import (
    describe_mirroring,
    mirror_order,
    upper_body_mask,
)
from lit_tasks.pose.transforms import Draws, Jitter

log = logging.getLogger(__name__)


class PoseDataModule(TaskDataModule):
    """COCO keypoints with any skeleton, or MPII, as batches of crops round boxes.

    Args:
        root: A folder with the annotations and the images.
        train_annotations: A JSON file, relative to root. By default the one with "train" in its
            name, in root or annotations/; else the one in train/; else the only one.
        val_annotations: Likewise, for validation.
        test_annotations: Likewise, for test.
        images: The images' folder, relative to root. By default the usual places are tried.
        image_size: Height and width of the crops.
        padding: How much larger than its box a crop is.
        degrees: The greatest rotation either way, for 60% of the training crops.
        zoom: The greatest change of the crop's extent, as a fraction.
        shift: The greatest shift, as a fraction of each side.
        flip: Whether to mirror half of the training crops, if the flip pairs are known.
        flip_pairs: The keypoint names that swap in a mirror; [] if none do. By default they
            follow from left and right in the names.
        augmentations: Applied in turn to each training batch, on the device. They must leave the
            pixels in place.
        batch_size: The global training batch, split over the ranks.
        eval_batch_size: The batch of each device when scoring.
        num_workers: Loader processes per device; by default none on a CPU, else up to 12.
        val_share: Without a validation file, the share of the images that is held out as one.
        val_boxes: A detector's results in COCO's format, relative to root, to score in place of
            the labelled boxes.
        test_boxes: Likewise, for test.
        exif: Whether photos with an EXIF rotation were labelled upright or as stored. By default
            that is told from the sizes in the file.
        convention: Whose rounding turns a box into a crop, to match their figures exactly.
        draws: How rotation, zoom and shift are drawn within their limits. HRNet clips a normal
            whose deviation is zoom, or half of degrees; mmpose truncates one at one deviation.
        shift_probability: The share of the training crops that is shifted.
        half_body: The share of the training crops that shows only the upper or the lower half.
        upper_body: The names of the upper half; by default all but hips, legs and feet.
        cache_crops: Cut each person out once, into JPEGs in the cache folder, and train on those.
    """

    demo = demo

    def __init__(
        self,
        root: str | Path,
        train_annotations: str | None = None,
        val_annotations: str | None = None,
        test_annotations: str | None = None,
        images: str | None = None,
        image_size: Size = (256, 192),
        padding: float = 1.25,
        degrees: float = 60.0,
        zoom: float = 0.25,
        shift: float = 0.05,
        flip: bool = True,
        flip_pairs: list[tuple[str, str]] | None = None,
        augmentations: Sequence[nn.Module] = (),
        batch_size: int = 32,
        eval_batch_size: int = 32,
        num_workers: int | None = None,
        val_share: float = 0.2,
        val_boxes: str | None = None,
        test_boxes: str | None = None,
        exif: Exif = "auto",
        convention: Convention = "udp",
        draws: Draws = "uniform",
        shift_probability: float = 1.0,
        half_body: float = 0.0,
        upper_body: list[str] | None = None,
        cache_crops: bool = False,
    ) -> None:
        super().__init__(root, batch_size, eval_batch_size, augmentations, num_workers)
        for transform in filter(moves_pixels, augmentations):
            raise InputError(
                f"{type(transform).__name__} would move the pixels and not the keypoints. "
                "Use data.degrees, zoom, shift and flip."
            )
        if not (0 <= val_share < 1 and 0 <= zoom < 1):
            raise InputError(f"val_share is {val_share} and zoom is {zoom}. Keep both in 0..1.")
        self.files = {"train": train_annotations, "val": val_annotations, "test": test_annotations}
        self.box_files = {"train": None, "val": val_boxes, "test": test_boxes}
        self.images, self.exif, self.val_share = images, exif, val_share
        self.framing = Framing(height_and_width(image_size), padding, convention)
        self.jitter = Jitter(degrees, zoom, shift, shift_probability, draws, half_body)
        self.flip, self.flip_pairs, self.upper_body = flip, flip_pairs, upper_body
        self.cache_crops = cache_crops
        self._labels: dict[str, Annotations | None] = {}

    @property
    def num_keypoints(self) -> int:
        return len(self.names)

    @property
    def names(self) -> list[str]:
        return self._trained_on.names or [] if self.root == NO_DATA else self._skeleton.names

    @property
    def fingerprint(self) -> str:
        train = self._training_labels()
        return digest(train.photos.paths.names, train.poses.keypoints, train.poses.boxes.xywh)

    @derived
    def preprocessing(self) -> Preprocessing:  # type: ignore[override]
        skeleton = self._trained_on.preprocessing if self.root == NO_DATA else vars(self._skeleton)
        return {
            "size": self.framing.size,
            "padding": self.framing.padding,
            "convention": self.framing.convention,
            "exif": self.exif,
            "edges": skeleton["edges"],
            "mirror_order": mirror_order(self.names, self.flip_pairs),
            "category_ids": skeleton["category_ids"],
        }

    def setup(self, stage: str) -> None:
        super().setup(stage)
        if stage == "fit" and self.flip:
            log.info(describe_mirroring(self.names, self.preprocessing["mirror_order"]))

    def _eval_loader(self, split: str) -> DataLoader[Any]:
        loader, crops = super()._eval_loader(split), cast(Crops, self.split(split))
        box_file, labels = self.box_files[split], crops.annotations
        source = f"detector boxes of {box_file}" if box_file else f"labelled boxes of {labels.path}"
        log.info(f"Scores are on {len(crops):,} {source}.")
        if not labels.tight_boxes and labels.poses.head_sizes is None:
            log.warning(f"There is no gt_valid.mat beside {labels.path}, so there will be no PCKh.")
        return loader

    def read_split(self, split: str) -> Crops | None:
        labels = self._training_labels() if split == "train" else self._labels_of(split)
        if labels is None:
            return None
        if labels.names and labels.names != self.names:
            raise InputError(
                f"{labels.path} has the keypoints {some_of(labels.names, 30)}, but "
                f"{self._skeleton.path} has {some_of(self.names, 30)}. "
                "Export both with one skeleton."
            )
        # COCO's list of test images names no skeleton.
        labels = replace(
            labels,
            names=self.names,
            category_ids=labels.category_ids or self._skeleton.category_ids,
        )
        box_file = self.box_files[split]
        detections = None
        if box_file:
            boxed = BoxFile(self.folder / typed_path(box_file), labels.category_ids)
            detections = boxed.for_split(labels)
        if detections is not None and self._path_of(split) is None:
            # The file's other images are trained on.
            detections = detections[np.isin(detections.images, labels.poses.boxes.images)]
        boxes = labels.poses.boxes if detections is None else detections
        if not len(boxes):
            raise InputError(
                f"{labels.path} has no annotation with a labelled keypoint. "
                + ("Label some." if split == "train" else f"Label some, or set data.{split}_boxes.")
            )
        labels = replace(labels, photos=labels.photos.checked(boxes.images, self.exif, labels.path))
        if split != "train":
            return Crops(labels, self.framing, self.jitter, detections)
        crops = Crops(labels, self.framing, self._jitter_for_skeleton())
        return crops.with_crop_cache() if self.cache_crops else crops

    def draw_batch(self, batch: Any, path: Path) -> None:
        pictures = displayable(batch[0])
        for picture, points, visible in zip(pictures, batch[1].cpu(), batch[2].cpu(), strict=True):
            draw_skeleton(picture, points.numpy(), visible.numpy(), self._skeleton.edges)
        write_grid(path, pictures)

    def _jitter_for_skeleton(self) -> Jitter:
        order = mirror_order(self.names, self.flip_pairs) if self.flip else None
        upper = upper_body_mask(self.names, self.upper_body) if self.jitter.half_body else []
        return replace(self.jitter, mirror_order=order, upper_body=upper)

    @cached_property
    def _skeleton(self) -> Annotations:
        """The labels that name the keypoints. Scoring alone need not read the training file."""
        val = self._labels_of("val")
        return val if val and val.names else self._training_labels()

    def _training_labels(self) -> Annotations:
        labels = self._labels_of("train")
        if labels is None or not labels.names:
            raise InputError(
                f"No training annotations in {self.folder}. Expected annotations/train.json; "
                "name another file with data.train_annotations."
            )
        return labels

    def _path_of(self, split: str) -> Path | None:
        name = self.files[split]
        return self.folder / typed_path(name) if name else find_annotations(self.folder, split)

    def _labels_of(self, split: str) -> Annotations | None:
        if split in self._labels:
            return self._labels[split]
        lone = split != "test" and self._path_of("val") is None
        path = self._path_of("train" if lone else split)
        self._labels[split] = labels = (
            read_annotations(path, self.folder, self.images) if path else None
        )
        if lone and labels:
            self._labels["train"], self._labels["val"] = labels.split_by_image(self.val_share)
        return self._labels[split]
