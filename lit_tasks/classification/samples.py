"""Labelled images from any format, and the batches that they make."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lit_tasks.classification.formats.idx import ArrayImages
from lit_tasks.classification.formats.torch_dataset import is_repeatable
from lit_tasks.classification.preprocessing import Preprocessing, preprocess, with_channels
from lit_tasks.classification.transforms import random_resized_crop, through_pillow
from lit_tasks.core.data.index import Images, LabelledImages, Subset, name_keys
from lit_tasks.core.data.samples import Draw, ImageBatch, Samples, seed_generators
from lit_tasks.core.io.images import channels_first
from lit_tasks.core.io.progress import in_parallel
from lit_tasks.core.nn.transfer import upload


@dataclass(frozen=True, eq=False)
class ClassSamples(Samples):
    """``(image [C, H, W], label)`` for some ``rows`` of a source."""

    source: LabelledImages
    rows: np.ndarray
    preprocessing: Preprocessing
    min_crop_area: float = 1.0
    transforms: Sequence[Callable[..., Any]] = ()

    @cached_property
    def labels(self) -> np.ndarray:  # type: ignore[override]
        return self.source.labels[self.rows]

    def __len__(self) -> int:
        return len(self.rows)

    def name_of(self, index: int) -> str:
        return self.source.images.name_of(self.rows[index])

    @property
    def files(self) -> Images:
        return Subset(self.source.images, self.rows)

    @property
    def label_keys(self) -> np.ndarray:
        keys = name_keys(self.source.names)
        return keys[self.labels] if self.labels.ndim == 1 else self.labels @ keys

    def label_counts(self) -> np.ndarray:
        return super().label_counts() if self.labels.ndim == 1 else self.labels.sum(0)

    def load(self, index: int, rng: np.random.Generator | None) -> ImageBatch:
        images, settings = self.source.images, self.preprocessing
        if rng is not None and (self.transforms or not is_repeatable(images)):
            seed_generators(int(rng.integers(2**32)))
        image = images.read(self.rows[index], settings)
        if rng is not None and self.min_crop_area < 1:
            image = random_resized_crop(image, settings["size"], self.min_crop_area, rng)
            image = with_channels(image, settings["channels"])
        else:
            image = preprocess(image, settings)
        if rng is not None and self.transforms:
            image = through_pillow(image, self.transforms)
        label = self.labels[index]
        return ImageBatch(
            channels_first(image), torch.tensor(label).float() if label.ndim else int(label)
        )


@dataclass(frozen=True, eq=False)
class ResidentSamples(ClassSamples):
    """Samples that never change, read once and held on a device as uint8. A batch is one gather."""

    device: Callable[[], torch.device] = field(kw_only=True)
    in_workers = False

    def batch(self, keys: Sequence[int | Draw]) -> ImageBatch:
        images, labels, is_read = self._held
        rows = np.array([key.sample if isinstance(key, Draw) else key for key in keys])
        # As they are needed, so that the first step does not wait for all of them.
        if unread := rows[~is_read[rows]].tolist():
            pixels = in_parallel(lambda row: self[row].images, unread, None)
            images[unread] = torch.stack(list(pixels)).to(images.device)
            is_read[unread] = True
        chosen = upload(torch.from_numpy(rows), images.device)
        labels = labels[chosen].float() if labels.ndim == 2 else labels[chosen]
        return ImageBatch(images.index_select(0, chosen), labels)

    @cached_property
    def _held(self) -> tuple[Tensor, Tensor, np.ndarray]:
        whole, settings = self.source.images, self.preprocessing
        images = np.zeros((len(self), settings["channels"], *settings["size"]), np.uint8)
        as_stored = (*settings["size"], settings["channels"]) if settings["eval_crop"] == 1 else ()
        is_read = np.zeros(len(self), bool)
        if isinstance(whole, ArrayImages) and whole.pixels.shape[1:] == as_stored:
            images[:], is_read[:] = whole.pixels[self.rows].transpose(0, 3, 1, 2), True
        # The first batch may be the sanity check's, and later ones must still be able to write.
        with torch.inference_mode(False):
            held = [torch.from_numpy(array).to(self.device()) for array in (images, self.labels)]
        return held[0], held[1], is_read
