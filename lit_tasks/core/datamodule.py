"""The DataModule that every task extends."""

import logging
import os
from collections.abc import Iterable, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import torch
from lightning import LightningDataModule
from torch import nn
from torch.utils.data import DataLoader, Sampler

from lit_tasks.core.cache import cached_folder
from lit_tasks.core.errors import InputError
from lit_tasks.core.files import typed_path
from lit_tasks.core.images import displayable
from lit_tasks.core.loaders import Batches, TrainingBatches, TrainingLoader, Unreadable
from lit_tasks.core.sampling import EvalSampler, Samples, TrainSampler, seed_generators
from lit_tasks.core.workers import default_workers, start_worker

log = logging.getLogger(__name__)

SYNTHETIC = ":synthetic:"
"""The ``root`` that stands for the task's generated demo data."""


class TaskDataModule(LightningDataModule):
    """Loaders whose order and draws depend only on the seed and the place in the run.

    The seed is the one given to ``lightning.seed_everything``, or else 0. A task supplies
    ``read_split``, ``names``, ``fingerprint``, ``preprocessing`` and its demo data.
    """

    demo_name: ClassVar[str]
    """The demo data's folder in the cache. Its version rises whenever ``write_demo`` changes."""
    label_kind: ClassVar[str] = "classes"
    validation_hint: ClassVar[str] = ""
    """How to get scores from data that has no validation split."""

    def __init__(
        self,
        root: str | Path,
        batch_size: int,
        eval_batch_size: int,
        augmentations: Sequence[nn.Module],
        num_workers: int | None,
    ) -> None:
        super().__init__()
        if eval_batch_size < 1:
            raise InputError(f"data.eval_batch_size is {eval_batch_size}. Give 1 or more.")
        self.root = root
        self.batch_size = batch_size
        self.eval_batch_size = eval_batch_size
        self.augment = nn.Sequential(*augmentations)
        self.num_workers = num_workers
        self.seed = 0
        self.unreadable = Unreadable()
        self._splits: dict[str, Samples | None] = {}
        self._epoch = self._batches_done = 0
        self._idle = False

    @staticmethod
    def write_demo(root: Path) -> None:
        """Generate the synthetic data set, in the layout of a real one."""
        raise NotImplementedError

    def read_split(self, split: str) -> Samples | None:
        """The samples of ``train``, ``val`` or ``test``, or None if the data has no such split."""
        raise NotImplementedError

    @property
    def names(self) -> list[str]:
        """The names of the classes or keypoints, in label order."""
        raise NotImplementedError

    @property
    def fingerprint(self) -> str:
        """A digest that stays the same when the training set moves, and not when it changes."""
        raise NotImplementedError

    @property
    def preprocessing(self) -> dict[str, Any]:
        """How files become pixels, as plain data for the checkpoint."""
        raise NotImplementedError

    def train_sampler(self, world_size: int, rank: int) -> TrainSampler:
        return TrainSampler(self.split("train"), self.batch_size, self.seed, world_size, rank)

    def pictures(self, batch: Any) -> list[np.ndarray]:
        """RGB images that show a training batch."""
        return displayable(batch[0])

    def captions(self, batch: Any) -> list[str]:
        """The words under those pictures."""
        return [self.names[label] for label in batch[1].tolist()]

    def label_counts(self) -> np.ndarray:
        """How many training samples have each label."""
        train: Any = self.split("train")
        return np.bincount(train.labels, minlength=len(self.names))

    def identities(self, split: str) -> Iterable[str]:
        """The people who are known to be in a scored split, and should not be trained on."""
        return ()

    def suit(self, module: Any) -> None:
        """Take the settings that were left open from the module that the data is for."""

    def assumed(self, count: int) -> tuple[list[str] | None, dict[str, Any]]:
        """``names`` and ``preprocessing`` for a net of ``count`` outputs, without the data."""
        return None, self.preprocessing

    def resident(self, samples: Samples, device: torch.device) -> Samples:
        """The same samples held on the device, where that is possible."""
        return samples

    def augmented(self, batch: Any) -> Any:
        """A training batch after the device's share of the augmentation."""
        pixels, *labels = batch
        return (self.augment(pixels / 255), *labels) if self.augment else batch

    @property
    def is_synthetic(self) -> bool:
        return self.root == SYNTHETIC

    @cached_property
    def folder(self) -> Path:
        """The data folder that ``root`` stands for."""
        if self.is_synthetic:
            return cached_folder(self.demo_name, self.write_demo)
        folder = typed_path(self.root)
        if not folder.is_dir():
            raise InputError(f"There is no folder {folder}. Set data.root to the data's folder.")
        return folder

    def split(self, split: str) -> Samples | None:
        """``read_split``, read once."""
        if split not in self._splits:
            self._splits[split] = self.read_split(split)
        return self._splits[split]

    def setup(self, stage: str) -> None:
        if self.trainer is not None:
            self.suit(self.trainer.lightning_module)
        if stage == "fit":
            self.split("train")
            if self.split("val") is None:
                message = f"{self.folder} has no validation split: training without scores."
                log.warning(f"{message} {self.validation_hint}".strip())
            return
        if stage == "test" and self.split("test") is not None:
            return
        if self.split("val") is None:
            raise InputError(f"{self.folder} has no validation split to score. Add one.")
        if stage == "test":
            log.warning(f"{self.folder} has no test split: scoring the validation split.")

    def train_dataloader(self) -> DataLoader[Any]:
        if self.trainer is None or self.trainer.ckpt_path is None:
            self.seed = int(os.environ.get("PL_GLOBAL_SEED", 0))
            self._epoch = self._batches_done = 0
        world_size, rank = self._ranks()
        sampler = self.train_sampler(world_size, rank)
        sampler.resume(self._epoch, self._batches_done)
        batches = TrainingBatches(self._placed(self.split("train")))
        loader = TrainingLoader(**self._loading(batches, sampler, self.batch_size // world_size))
        loader.unreadable = self.unreadable = Unreadable(len(batches))
        return loader

    def val_dataloader(self) -> DataLoader[Any] | list[Any]:
        return self._eval_loader(self.split("val"))

    def test_dataloader(self) -> DataLoader[Any] | list[Any]:
        return self._eval_loader(self.split("test") or self.split("val"))

    def on_after_batch_transfer(self, batch: Any, dataloader_idx: int) -> Any:
        if self.trainer is None or not self.trainer.training:
            return None if self._idle else batch
        if self.trainer.current_epoch != self._epoch:
            self._epoch, self._batches_done = self.trainer.current_epoch, 0
        self._batches_done += 1
        self._seed_step(batch[0].device)
        return self.augmented(batch)

    def state_dict(self) -> dict[str, Any]:
        if self.trainer is None or self.trainer.state.fn != "fit":
            return {}
        epoch, batches_done = self._epoch, self._batches_done
        epochs_done = self.trainer.fit_loop.epoch_progress.state_dict()["current"]["processed"]
        if batches_done >= self.trainer.num_training_batches:
            # Lightning resumes in the next epoch only if it has closed this one. If not, the
            # sampler must have nothing left, even when limit_train_batches ended the epoch.
            whole_epoch = len(self.trainer.train_dataloader or ())
            epoch, batches_done = (epochs_done, 0) if epochs_done > epoch else (epoch, whole_epoch)
        return {"seed": self.seed, "epoch": epoch, "batches_done": batches_done}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        if state_dict:
            self.seed = state_dict["seed"]
            self._epoch, self._batches_done = state_dict["epoch"], state_dict["batches_done"]

    @property
    def place_in_run(self) -> list[int]:
        """The seed, the epoch and the batch: what a step's draws follow from."""
        return [self.seed, self._epoch, self._batches_done]

    def _ranks(self) -> tuple[int, int]:
        return (self.trainer.world_size, self.trainer.global_rank) if self.trainer else (1, 0)

    def _seed_step(self, device: torch.device) -> None:
        """Seed augmentation and dropout by the step, so that there is no random state to save."""
        place = [*self.place_in_run, self._ranks()[1]]
        seed = int(np.random.SeedSequence(place).generate_state(1)[0])
        seed_generators(seed)
        if device.type != "cpu":
            torch.get_device_module(device).manual_seed(seed)

    def _eval_loader(self, samples: Samples | None) -> DataLoader[Any] | list[Any]:
        if samples is None:
            return []
        sampler = EvalSampler(samples, self.eval_batch_size, *self._ranks())
        self._idle = sampler.idle
        batches = Batches(self._placed(samples))
        return DataLoader(**self._loading(batches, sampler, self.eval_batch_size))

    @property
    def _device(self) -> torch.device:
        return self.trainer.strategy.root_device if self.trainer else torch.device("cpu")

    def _placed(self, samples: Any) -> Samples:
        return self.resident(samples, self._device)

    def _loading(self, batches: Batches, sampler: Sampler[Any], size: int) -> dict[str, Any]:
        workers = default_workers(self.trainer) if self.num_workers is None else self.num_workers
        workers *= batches.samples.in_workers
        return {
            "dataset": batches,
            "batch_size": size,
            "sampler": sampler,
            "collate_fn": tuple,
            "num_workers": workers,
            "persistent_workers": workers > 0,
            "worker_init_fn": start_worker,
            "pin_memory": batches.samples.in_workers and self._device.type not in ("cpu", "mps"),
            # Without its own generator, starting a loader draws from the global one.
            "generator": torch.Generator().manual_seed(self.seed),
        }
