"""torchvision's data sets, and any other of ``(image, label)`` samples."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.utils.data import Dataset

from lit_tasks.core.data.index import Images, LabelledImages
from lit_tasks.core.errors import InputError, passed_through_users_code
from lit_tasks.core.io.cache import node_lock
from lit_tasks.core.io.decoding import Decoding

DatasetFactory = Callable[[str], Dataset]
"""Makes a data set from its root folder, as torchvision's classes do."""


@dataclass(frozen=True)
class DatasetImages(Images):
    dataset: Any
    split: str

    def __len__(self) -> int:
        return len(self.dataset)

    def read(self, index: int, decoding: Decoding | None = None) -> np.ndarray:
        return _image(self.dataset, index)

    def name_of(self, index: int) -> str:
        return f"{type(self.dataset).__name__}, {self.split}, image {index}"

    def digest(self, index: int) -> str | None:
        return super().digest(index) if is_repeatable(self) else None

    @cached_property
    def identity(self) -> np.ndarray:  # type: ignore[override]
        return self.read(0)


def is_repeatable(images: Images) -> bool:
    """Whether an image is the same each time. A user's data set may augment as it reads."""
    if not isinstance(images, DatasetImages):
        return True
    dataset = images.dataset
    return type(dataset).__module__.startswith("torchvision.") and dataset.transform is None


def read_dataset(factory: DatasetFactory, root: Path, split: str) -> LabelledImages:
    """Index a data set whose images are PIL's, arrays ``[H, W, C]`` or tensors ``[C, H, W]``."""
    try:
        with node_lock("download"):
            dataset: Any = factory(str(root))
    except (RuntimeError, OSError) as error:
        if passed_through_users_code(error):
            raise
        raise InputError(f"Cannot open the data set in {root}: {error}") from error
    if not len(dataset):
        raise InputError(f"The {type(dataset).__name__} in {root} is empty. Check data.root.")
    labels = _labels(dataset)
    classes = getattr(dataset, "classes", ())
    if len(classes) > labels.max():
        names = [str(name) for name in classes]
    else:
        names = [str(label) for label in range(labels.max() + 1)]
    if len(set(names)) < len(names):
        names = [f"{label} {name}" for label, name in enumerate(names)]
    return LabelledImages(DatasetImages(dataset, split), labels, names)


def _labels(dataset: Any) -> np.ndarray:
    """The labels from where torchvision's sets keep them, which saves decoding every image."""
    if getattr(dataset, "target_transform", None) is None:
        for name in ("targets", "labels", "_labels"):
            kept = getattr(dataset, name, None)
            if kept is not None and np.shape(kept) == (len(dataset),):
                return np.asarray(kept).astype(np.int64)
    return np.array([int(dataset[index][1]) for index in range(len(dataset))])


def _image(dataset: Any, index: int) -> np.ndarray:
    image = dataset[int(index)][0]
    if isinstance(image, torch.Tensor):
        image = (image.permute(1, 2, 0) if image.ndim == 3 else image).numpy()
    elif not isinstance(image, np.ndarray):
        image = np.array(image if image.mode == "L" else image.convert("RGB"))
    if image.dtype != np.uint8:
        if image.min() < 0 or image.max() > 1:
            raise InputError(
                f"Image {index} of {type(dataset).__name__} is neither uint8 nor in 0..1. "
                "Remove the normalisation from its transform: the module does that."
            )
        image = (image * 255).round().astype(np.uint8)
    return np.ascontiguousarray(np.atleast_3d(image))
