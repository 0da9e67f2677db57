"""The DataModule for pose estimation."""

import logging
import re
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from torch import nn

from lit_tasks.core.cache import digest
from lit_tasks.core.datamodule import TaskDataModule
from lit_tasks.core.errors import InputError, some_of
from lit_tasks.core.images import Size, height_and_width
from lit_tasks.pose import demo
from lit_tasks.pose.formats.coco import Annotations, find_annotations, read_coco
from lit_tasks.pose.samples import Crops
from lit_tasks.pose.skeleton import mirror_order

log = logging.getLogger(__name__)

# By name, since torchvision's and kornia's transforms have no common base that says so.
GEOMETRIC = re.compile("Affine|Augment|Crop|Elastic|Flip|Pad|Perspective|Resize|Rotat|Shift|Zoom")


class PoseDataModule(TaskDataModule):
    """COCO keypoints with any skeleton, as batches of crops round the labelled boxes.

    Args:
        root: A folder with the annotations and the images.
        train_annotations: A JSON file, relative to root. By default the one with "train" in its
            name, in root or annotations/; or else the one in train/.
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
    """

    demo_name = demo.NAME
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
    ) -> None:
        super().__init__(root, batch_size, eval_batch_size, augmentations, num_workers)
        for transform in self.augment.modules():
            if GEOMETRIC.search(type(transform).__name__):
                raise InputError(
                    f"{type(transform).__name__} would move the pixels and not the keypoints. "
                    "Use data.degrees, zoom, shift and flip."
                )
        self.files = {"train": train_annotations, "val": val_annotations, "test": test_annotations}
        self.images = images
        self.image_size, self.padding = height_and_width(image_size), padding
        self.degrees, self.zoom, self.shift = degrees, zoom, shift
        self.flip, self.flip_pairs = flip, flip_pairs

    @property
    def num_keypoints(self) -> int:
        return len(self.names)

    @property
    def names(self) -> list[str]:
        return self._train.names

    @property
    def fingerprint(self) -> str:
        return digest(self._train.paths.names, self._train.keypoints, self._train.boxes)

    @property
    def preprocessing(self) -> dict[str, Any]:
        return {
            "size": self.image_size,
            "padding": self.padding,
            "edges": self._train.edges,
            "mirror_order": mirror_order(self.names, self.flip_pairs),
        }

    def read_split(self, split: str) -> Crops | None:
        labels = self._train if split == "train" else self._read(split)
        if labels is None:
            return None
        if labels.names != self.names:
            raise InputError(
                f"The {split} split has the keypoints {some_of(labels.names, 30)}, but train has "
                f"{some_of(self.names, 30)}. Export both with one skeleton."
            )
        order = mirror_order(self.names, self.flip_pairs) if self.flip else None
        if self.flip and order is None and split == "train":
            log.info("Not mirroring: the names do not show what swaps. Set data.flip_pairs.")
        jitter = self.degrees, self.zoom, self.shift
        return Crops(labels, self.image_size, self.padding, *jitter, order)

    def pictures(self, batch: Any) -> list[np.ndarray]:
        pictures = super().pictures(batch)
        hues = np.linspace(0, 255, self.num_keypoints).astype(np.uint8)
        colours = cv2.applyColorMap(hues, cv2.COLORMAP_RAINBOW).reshape(-1, 3).tolist()
        all_points = batch[1].round().int().tolist()
        for picture, points, visible in zip(pictures, all_points, batch[2].tolist(), strict=True):
            for a, b in self._train.edges:
                if visible[a] and visible[b]:
                    cv2.line(picture, points[a], points[b], (255, 255, 255), 1, cv2.LINE_AA)
            for index in np.flatnonzero(visible):
                cv2.circle(picture, points[index], 2, colours[index], -1, cv2.LINE_AA)
        return pictures

    @cached_property
    def _train(self) -> Annotations:
        labels = self._read("train")
        if labels is None:
            raise InputError(
                f"No training annotations in {self.folder}. Expected annotations/train.json; "
                "name another file with data.train_annotations."
            )
        return labels

    def _read(self, split: str) -> Annotations | None:
        name = self.files[split]
        path = self.folder / name if name else find_annotations(self.folder, split)
        return read_coco(path, self.folder, self.images) if path else None
