"""The DataModule for pose estimation."""

import logging
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Literal, cast

import numpy as np
from torch import nn
from torch.utils.data import DataLoader

from lit_tasks.core.data.index import Images, Subset, check_some_are_left, listed_twice, name_keys
from lit_tasks.core.datamodule import NO_DATA, TaskDataModule, derived
from lit_tasks.core.errors import InputError, some_of
from lit_tasks.core.io.cache import digest
from lit_tasks.core.io.images import Size, height_and_width
from lit_tasks.core.io.paths import typed_path
from lit_tasks.core.io.pictures import displayable, write_grid
from lit_tasks.pose import demo
from lit_tasks.pose.annotations import Annotations, Boxes
from lit_tasks.pose.augmentation_check import moves_pixels
from lit_tasks.pose.formats.boxes import BoxFile
from lit_tasks.pose.formats.layout import LabelFiles, folder_of
from lit_tasks.pose.pictures import draw_skeleton
from lit_tasks.pose.preprocessing import Convention, Exif, Framing, Preprocessing
from lit_tasks.pose.samples import Crops
from lit_tasks.pose.skeleton import (
    COCO_SIGMAS,
    describe_mirroring,
    mirror_order,
    upper_body_mask,
)
from lit_tasks.pose.transforms import Draws, Jitter

log = logging.getLogger(__name__)


class PoseDataModule(TaskDataModule):
    """COCO, YOLO, DeepLabCut or MPII keypoints with any skeleton, as batches of crops.

    Args:
        root: A folder with the annotations and the images, or the training annotations in it.
        train_annotations: COCO's or MPII's JSON, YOLO's data.yaml, or DeepLabCut's CSV or folder of
            videos, relative to root. By default the one with "train" in its name, in root or
            annotations/; else the one in train/; else the only one.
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
            follow from YOLO's flip_idx, or from left and right in the names.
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
        white_level: The value of white in 16-bit files, such as 4095; by default judged from them.
        whole_frames: Whether the net learns to find the one subject of a frame by itself, so that
            scoring and predict need no boxes. auto does so if no image has several. By default a
            checkpoint's way is kept, and a new model needs boxes if the labels have any.
        body_only: Whether to take only the body's 17 of COCO-WholeBody's 133 points.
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
        white_level: int | None = None,
        whole_frames: bool | Literal["auto"] | None = None,
        body_only: bool = False,
    ) -> None:
        super().__init__(root, batch_size, eval_batch_size, augmentations, num_workers)
        self.white_level, self.whole_frames = white_level, whole_frames
        for transform in (
            t for t in augmentations if moves_pixels(t, height_and_width(image_size))
        ):
            raise InputError(
                f"{type(transform).__name__} would move the pixels and not the keypoints. "
                "Use data.degrees, zoom, shift and flip."
            )
        if not (0 <= val_share < 1 and 0 <= zoom < 1):
            raise InputError(f"val_share is {val_share} and zoom is {zoom}. Keep both in 0..1.")
        self.files = {"train": train_annotations, "val": val_annotations, "test": test_annotations}
        self.box_files = {"train": None, "val": val_boxes, "test": test_boxes}
        self.images, self.exif, self.val_share = images, exif, val_share
        self.image_size, self._framing = (
            image_size,
            Framing(height_and_width(image_size), padding, convention),
        )
        self.jitter = Jitter(degrees, zoom, shift, shift_probability, draws, half_body)
        self.flip, self.flip_pairs, self.upper_body = flip, flip_pairs, upper_body
        self.cache_crops, self.body_only = cache_crops, body_only
        self._label_files: dict[tuple[bool, bool], LabelFiles] = {}

    @cached_property
    def folder(self) -> Path:
        root = typed_path(self.root)
        return folder_of(root) if root.is_file() else super().folder

    @property
    def _labels(self) -> LabelFiles:
        """A run goes on reading its files as it began to, though they now say more."""
        keeper, root = self._keeper, typed_path(self.root)
        has_body = keeper.purpose != "fine_tune" and keeper.trained_on.names == list(COCO_SIGMAS)
        how = self.body_only or has_body, keeper.keeps_format_1
        if how not in self._label_files:
            root = root if root.is_file() else self.folder
            self._label_files[how] = LabelFiles(root, self.files, self.images, *how)
        return self._label_files[how]

    @property
    def framing(self) -> Framing:
        return replace(self._framing, size=height_and_width(self.image_size))

    @property
    def num_keypoints(self) -> int:
        return len(self.names)

    @property
    def names(self) -> list[str]:
        return self._keeper.trained_on.names or [] if self.root == NO_DATA else self._skeleton.names

    @property
    def fingerprint(self) -> str:
        train = self._training_labels()
        return digest(train.photos.paths.names, train.poses.keypoints, train.poses.boxes.xywh)

    @derived
    def preprocessing(self) -> Preprocessing:  # type: ignore[override]
        skeleton = (
            self._keeper.trained_on.preprocessing if self.root == NO_DATA else vars(self._skeleton)
        )
        order = mirror_order(self.names, self.flip_pairs)
        if self.flip_pairs is None:
            order = self._setting("mirror_order", None, skeleton.get("mirror_order") or order)
        exif = None if self.exif == "auto" else self.exif
        auto = self.whole_frames == "auto"
        whole = self._setting(
            "whole_frames",
            None if auto else self.whole_frames,
            False,
            lambda: (auto or self._learns_without_boxes()) and self._has_lone_subjects(),
        )
        return {
            "size": self.framing.size,
            "padding": self.framing.padding,
            "convention": self.framing.convention,
            "exif": self._setting(
                "exif",
                exif,
                "auto",
                lambda: "stored" if self._examples.photos.as_stored else "auto",
            ),
            "edges": skeleton["edges"],
            "mirror_order": order,
            "category_ids": skeleton["category_ids"],
            "category_names": skeleton.get("category_names", []),
            "whole_frames": whole,
            "smallest_subject": self._setting("smallest_subject", None, 0.0, self._smallest_subject)
            if whole
            else 0.0,
            **self._decoding(self.white_level, lambda: self._examples.photos),
        }

    def setup(self, stage: str) -> None:
        super().setup(stage)
        if stage == "fit" and self.flip:
            log.info(describe_mirroring(self.names, self.preprocessing["mirror_order"]))

    def _eval_loader(self, split: str, tolerant: bool = True) -> DataLoader[Any]:
        loader, crops = super()._eval_loader(split, tolerant), cast(Crops, self.split(split))
        box_file, labels = self.box_files[split], crops.annotations
        source = f"detector boxes of {box_file}" if box_file else f"labelled boxes of {labels.path}"
        if self.preprocessing["whole_frames"] and not box_file:
            source = f"whole frames of {labels.path}, without their boxes"
        elif not (labels.has_boxes or box_file):
            source = f"boxes round the points of {labels.path}. A detector's boxes will score lower"
        log.info(f"Scores are on {len(crops):,} {source}.")
        train = self._derived.get("checked train")
        if train and labels.from_videos and np.isin(labels.videos, train[0].videos).any():
            log.info("Other frames of their videos are trained on, so new videos may score lower.")
        if not labels.tight_boxes and labels.poses.head_sizes is None:
            log.warning(f"There is no gt_valid.mat beside {labels.path}, so there will be no PCKh.")
        return loader

    def read_split(self, split: str) -> Crops | None:
        if (checked := self._checked(split)) is None:
            return None
        (labels, detections), settings = checked, self.preprocessing
        if settings["whole_frames"] and detections is None and not labels.has_lone_subjects:
            raise InputError(
                f"{labels.path} has several subjects in one image, and a whole frame gives one "
                "pose. Set data.whole_frames to false."
            )
        if split != "train":
            return Crops(labels, settings, self.jitter, detections)
        upper = upper_body_mask(self.names, self.upper_body) if self.jitter.half_body else []
        order = settings["mirror_order"] if self.flip else None
        crops = Crops(labels, settings, replace(self.jitter, mirror_order=order, upper_body=upper))
        return crops.with_crop_cache() if self.cache_crops else crops

    def _checked(self, split: str) -> tuple[Annotations, Boxes | None] | None:
        """A split's labels with the headers of their photos read, and any detector's boxes."""
        if (key := f"checked {split}") in self._derived:
            return self._derived[key]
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
        if detections is not None and self._labels.path_of(split) is None:
            # The file's other images are trained on.
            detections = detections[np.isin(detections.images, labels.poses.boxes.images)]
        boxes = labels.poses.boxes if detections is None else detections
        if not len(boxes):
            raise InputError(
                f"{labels.path} has no annotation with a labelled keypoint. "
                + ("Label some." if split == "train" else f"Label some, or set data.{split}_boxes.")
            )
        shown, exif = boxes.images, self.exif
        if labels.in_shares:
            # Each pose needs its photo's size, which YOLO's trainer takes upright.
            shown = np.union1d(shown, labels.poses.boxes.images)
            exif = "upright" if exif == "auto" else exif
        photos = labels.photos.checked(shown, exif, labels.path, self._keeper.may_miss_files)
        self._derived[key] = labels.on(photos), detections
        return self._derived[key]

    @property
    def _examples(self) -> Annotations:
        """The labels that open settings are judged from. Scoring need not read training's."""
        scoring = self._keeper.purpose == "score"
        alone = not self._labels.path_of("train") or (scoring and not self.whole_frames)
        splits = ("val", "test", "train") if alone else ("train", "val")
        return next(checked for split in splits if (checked := self._checked(split)))[0]

    def _learns_without_boxes(self) -> bool:
        """A box that is made from the points would give them away, and predict would have none."""
        return self._keeper.purpose != "score" and not self._examples.has_boxes

    def _has_lone_subjects(self) -> bool:
        splits = filter(None, (self._examples, self._labels_of("val")))
        return not any(self.box_files.values()) and all(one.has_lone_subjects for one in splits)

    def _smallest_subject(self) -> float:
        labels = self._examples
        boxes, sizes = labels.poses.boxes, labels.photos.sizes
        return 0.8 * float(
            np.percentile(boxes.xywh[:, 2:].max(1) / sizes[boxes.images].max(1).clip(min=1), 10)
        )

    def draw_batch(self, batch: Any, path: Path) -> None:
        pictures = displayable(batch[0])
        for picture, points, visible in zip(pictures, batch[1].cpu(), batch[2].cpu(), strict=True):
            draw_skeleton(picture, points.numpy(), visible.numpy(), self._skeleton.edges)
        write_grid(path, pictures)

    @derived
    def _skeleton(self) -> Annotations:
        """The labels that name the keypoints. Scoring alone need not read the training file."""
        files = map(self._labels.read, ("val", "train", "test"))
        return next((one for one in files if one and one.names), None) or self._training_labels()

    def _training_labels(self) -> Annotations:
        labels = self._labels_of("train")
        if labels is None or not labels.names:
            raise self._labels.nothing_to_train_on()
        return labels

    def _training_files(self) -> Images | None:
        labels = self._labels.read("train")
        return Subset(labels.photos, np.unique(labels.poses.boxes.images)) if labels else None

    def _labels_of(self, split: str) -> Annotations | None:
        """A split's file, or its share of the training file."""
        if split == "test" or (split == "val" and self._labels.path_of("val")):
            return self._labels.read(split)
        labels = self._labels.read("train")
        if labels is None or (
            split == "val" and self._keeper.scores_other_data and self._labels.path_of("test")
        ):
            return None
        held_out = np.zeros(len(labels.poses.boxes), bool)
        if self._labels.path_of("val") is None:
            keys = name_keys(labels.posed_photos.names)
            held_out = self._keeper.hold_out(keys, partial(labels.drawn, self.val_share))
        if split == "val":
            return labels.only(held_out) if held_out.any() else None
        left_out = held_out | self._also_scored
        return labels.only(~left_out) if left_out.any() else labels

    @derived
    def _also_scored(self) -> np.ndarray:
        """A mask over the training poses whose photos are in the file of a scored split too."""
        train, scored = cast(Annotations, self._labels.read("train")), []
        for split in () if self._keeper.keeps_format_1 else ("val", "test"):
            # A fault in that file is told when it is scored.
            with suppress(InputError):
                scored += [labels.posed_photos] if (labels := self._labels.read(split)) else []
        twice = listed_twice(train.posed_photos, scored)
        check_some_are_left(twice, "poses", self.folder)
        return twice
