"""The data set that a DataModule gives for each split."""

import random
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import Dataset, default_collate

from lit_tasks.core.data.index import Images
from lit_tasks.core.errors import InputError


class Draw(NamedTuple):
    """A training sample, and the seed of its augmentation in the worker."""

    sample: int
    seed: int


class ImageBatch(NamedTuple):
    """Pixels, uint8 or float in 0..1, and their labels ``[B]``. One sample has this form too."""

    images: Tensor
    labels: Any


def unpack(batch: Any, form: str, *ndims: int | tuple[int, ...]) -> Sequence[Tensor]:
    """A batch's first tensors, which must have these numbers of axes. Further items are left."""
    items = batch[: len(ndims)] if isinstance(batch, list | tuple) else [batch]
    if len(items) < len(ndims) or not all(
        isinstance(item, Tensor) and item.ndim in (ndim if isinstance(ndim, tuple) else (ndim,))
        for item, ndim in zip(items, ndims, strict=True)
    ):
        found = ", ".join(
            str(list(item.shape)) if isinstance(item, Tensor) else type(item).__name__
            for item in items
        )
        raise InputError(
            f"A batch must be a tuple that starts with the tensors ({form}), but this one starts "
            f"with ({found}). Change what your data set or its collate_fn gives."
        )
    return items


def with_pixels(batch: Any, pixels: Tensor) -> Any:
    """The batch with another first item."""
    return getattr(batch, "_make", tuple)((pixels, *batch[1:]))


class Samples(Dataset[Any]):
    """A data set that augments when asked with a ``Draw``, and not when asked with an index."""

    labels: np.ndarray
    in_workers = True
    """Whether loading is work for other processes."""
    uses_draws = True
    """Whether ``load`` augments. If not, it is spared the making of a generator."""

    def __len__(self) -> int:
        raise NotImplementedError

    def load(self, index: int, rng: np.random.Generator | None) -> Any:
        """One sample, augmented with the draws of ``rng`` if there is one."""
        raise NotImplementedError

    def name_of(self, index: int) -> str:
        """The file or record that a sample comes from."""
        raise NotImplementedError

    @property
    def subjects(self) -> Sequence[str]:
        """The people who are known to be in a scored split, and should not be trained on."""
        return ()

    @property
    def files(self) -> Images | None:
        """What the samples are made from, by which a run recognises them later."""
        return None

    @property
    def label_keys(self) -> Any:
        """A uint64 of each file's labels, or 0 without any; None if its name says those."""
        return None

    def fault_of(self, key: int | Draw) -> str | None:
        """Why a sample cannot be read, if it cannot."""
        try:
            self[key]
        except InputError as error:
            return str(error)
        return None

    def label_counts(self) -> np.ndarray:
        """How many training samples have each label."""
        return np.bincount(self.labels)

    def collate(self, samples: list[Any]) -> Any:
        return default_collate(samples)

    def batch(self, keys: Sequence[int | Draw]) -> Any:
        return self.collate([self[key] for key in keys])

    def __getitem__(self, key: int | Draw) -> Any:
        if not isinstance(key, Draw):
            return self.load(key, None)
        return self.load(key.sample, np.random.default_rng(key.seed) if self.uses_draws else None)


def seed_generators(seed: int) -> None:
    """Seed the global generators of the CPU."""
    random.seed(seed)
    np.random.seed(seed)
    # torch.manual_seed would also queue a slow call for each backend that is not in use.
    torch.default_generator.manual_seed(seed)
