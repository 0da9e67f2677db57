"""The DataModule for pose estimation."""

import logging
import re
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, cast

import numpy as np
from torch import nn

from lit_tasks.core.cache import digest
from lit_tasks.core.datamodule import TaskDataModule
from lit_tasks.core.errors import InputError, some_of
from lit_tasks.core.files import typed_path
from lit_tasks.core.images import Size, height_and_width
from lit_tasks.pose import demo
from lit_tasks.pose.annotations import Annotations
from lit_tasks.pose.formats import mpii
from lit_tasks.pose.formats.coco import read_detections
from lit_tasks.pose.formats.photos import Exif
from lit_tasks.pose.layout import find_annotations, read_annotations
from lit_tasks.pose.pictures import draw_skeleton
from lit_tasks.pose.samples import Crops
from lit_tasks.pose.skeleton import (
    COCO_EDGES,
    COCO_SIGMAS,
    describe_mirroring,
    mirror_order,
    upper_body_mask,
)
from lit_tasks.pose.transforms import Convention, Draws, Framing, Jitter

log = logging.getLogger(__name__)

# By name, since torchvision's and kornia's transforms have no common base that says so.
GEOMETRIC = re.compile("Affine|Augment|Crop|Elastic|Flip|Pad|Perspective|Resize|Rotat|Shift|Zoom")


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
        augmentations: Changes of colour, applied in turn to each training batch on the device.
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

    demo_name = demo.NAME
    label_kind = "keypoints"
    write_demo = staticmethod(demo.write_demo)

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
        for transform in self.augment.modules():
            if GEOMETRIC.search(type(transform).__name__):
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
        return self._skeleton.names

    @property
    def fingerprint(self) -> str:
        train = self._training_labels()
        return digest(train.photos.paths.names, train.poses.keypoints, train.poses.boxes.xywh)

    @property
    def preprocessing(self) -> dict[str, Any]:
        categories = {"category_ids": self._skeleton.category_ids}
        return self._preprocessing(self.names, self._skeleton.edges) | categories

    def assumed(self, count: int) -> tuple[list[str], dict[str, Any]]:
        known = {"COCO": (list(COCO_SIGMAS), COCO_EDGES), "MPII": (mpii.NAMES, mpii.EDGES)}
        for source, (names, edges) in known.items():
            if len(names) == count:
                log.info(f"Taking the {count} keypoints for {source}'s. --data_root names others.")
                return names, self._preprocessing(names, edges)
        raise InputError(f"The weights have {count} keypoints. Give --data_root, which names them.")

    def _preprocessing(self, names: list[str], edges: list[tuple[int, int]]) -> dict[str, Any]:
        return {
            "size": self.framing.size,
            "padding": self.framing.padding,
            "convention": self.framing.convention,
            "exif": self.exif,
            "edges": edges,
            "mirror_order": mirror_order(names, self.flip_pairs),
        }

    def setup(self, stage: str) -> None:
        super().setup(stage)
        split = "test" if stage == "test" and self.split("test") else "val"
        if crops := cast(Crops | None, self.split(split)):
            box_file, path = self.box_files[split], crops.labels.path
            source = f"detector boxes of {box_file}" if box_file else f"labelled boxes of {path}"
            share = ", the images of data.val_share" if self._path_of(split) is None else ""
            log.info(f"Scores are on {len(crops):,} {source}{share}.")
            if not crops.labels.tight_boxes and crops.labels.poses.head_sizes is None:
                log.warning(f"There is no gt_valid.mat beside {path}, so there will be no PCKh.")
        if stage == "fit" and self.flip:
            log.info(describe_mirroring(self.names, mirror_order(self.names, self.flip_pairs)))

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
        detections = (
            read_detections(self.folder / typed_path(box_file), labels) if box_file else None
        )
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
        return crops.with_cutouts() if self.cache_crops else crops

    def pictures(self, batch: Any) -> list[np.ndarray]:
        pictures = super().pictures(batch)
        for picture, points, visible in zip(pictures, batch[1].cpu(), batch[2].cpu(), strict=True):
            draw_skeleton(picture, points.numpy(), visible.numpy(), self._skeleton.edges)
        return pictures

    def captions(self, batch: Any) -> list[str]:
        return []

    def label_counts(self) -> np.ndarray:
        return self._training_labels().poses.visible.sum(0)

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
