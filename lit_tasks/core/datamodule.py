"""The DataModule that every task extends."""

import functools
import logging
import math
import os
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from types import ModuleType
from typing import Any, TypeVar, cast

import numpy as np
import torch
from lightning import LightningDataModule
from torch import nn
from torch.utils.data import DataLoader

from lit_tasks.core.checkpoint.rebuild import Rebuildable, describe
from lit_tasks.core.data.index import Images
from lit_tasks.core.data.loaders import (
    Batches,
    ScoringBatches,
    TolerantLoader,
    TrainingBatches,
    loader_arguments,
)
from lit_tasks.core.data.provenance import Provenance, Purpose, SplitRecord
from lit_tasks.core.data.samplers import EvalSampler, TrainSampler
from lit_tasks.core.data.samples import Samples, seed_generators, with_pixels
from lit_tasks.core.data.split_keeper import SplitKeeper
from lit_tasks.core.data.workers import default_workers
from lit_tasks.core.errors import InputError
from lit_tasks.core.io.cache import cached_folder
from lit_tasks.core.io.decoding import FULL_16_BITS, Decoding
from lit_tasks.core.io.paths import typed_path
from lit_tasks.core.io.pictures import displayable, write_grid

log = logging.getLogger(__name__)

# On a CPU, a scoring batch with more pixels takes more memory and is no faster.
CPU_BATCH_PIXELS, MAX_EVAL_BATCH = 32 * 112**2, 128
SIZED = ("preprocessing", "train", "val", "test")
Value = TypeVar("Value")
SYNTHETIC = ":synthetic:"
"""The ``root`` that stands for the task's generated demo data."""
NO_DATA = ":none:"
"""The ``root`` of data whose settings are all that is wanted."""


def derived(read: Callable[[Any], Value]) -> Value:
    """Like ``cached_property``, but found again when the data comes to follow other weights."""

    @functools.wraps(read)
    def cached(data: "TaskDataModule") -> Value:
        if read.__name__ not in data._derived:
            data._derived[read.__name__] = read(data)
        return data._derived[read.__name__]

    return cast(Value, property(cached))


class TaskDataModule(Rebuildable, LightningDataModule):
    """Loaders whose order and draws depend only on the seed and the place in the run.

    The seed is the one given to ``lightning.seed_everything``, or else 0. A task supplies
    ``read_split``, ``names``, ``fingerprint``, ``preprocessing`` and its ``demo`` data.
    """

    demo: ModuleType
    """Has ``write_demo(root)``, and a ``NAME`` in the cache whose version rises as that changes."""

    def __init__(
        self,
        root: str | Path,
        batch_size: int,
        eval_batch_size: int | None,
        augmentations: Sequence[nn.Module],
        num_workers: int | None,
    ) -> None:
        super().__init__()
        if eval_batch_size is not None and eval_batch_size < 1:
            raise InputError(f"data.eval_batch_size is {eval_batch_size}. Give 1 or more.")
        self.root = root
        self.batch_size = batch_size
        self.eval_batch_size = eval_batch_size
        self._augment = nn.Sequential(*augmentations)
        self.num_workers = num_workers
        self._seed = 0
        self._keeper = SplitKeeper(Provenance(None, {}), "fine_tune", self._training_files)
        self._derived: dict[str, Any] = {}
        self._epoch = self._batches_done = 0
        # Under one key, since Lightning refuses a name that the module has with another value.
        self.save_hyperparameters({"data": describe(self.init_args)})
        # Loggers have their copy. In a checkpoint, these would be taken for arguments.
        self.hparams.clear()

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
    def preprocessing(self) -> Mapping[str, Any]:
        """How files become pixels, as plain data for the checkpoint."""
        raise NotImplementedError

    @property
    def validates_on_test(self) -> bool:
        """Whether validation scores the test set, by which no checkpoint may be chosen."""
        return False

    def _training_files(self) -> Images | None:
        """The files that training and a drawn hold-out come from."""
        return None

    def train_sampler(self, world_size: int, rank: int) -> TrainSampler:
        return TrainSampler(self.split("train"), self.batch_size, self._seed, world_size, rank)

    def draw_batch(self, batch: Any, path: Path) -> None:
        """Save a picture of a training batch with its labels."""
        write_grid(path, displayable(batch[0]), captions=[self.names[n] for n in batch[1].tolist()])

    def follow(self, trained_on: Provenance, purpose: Purpose) -> None:
        """Take the settings that were left open from the weights that this data is for.

        Our modules call it, so that settings flow from the weights to the data and only then back.
        """
        # A module cannot know yet that it is about to be resumed.
        purposes = (purpose, "resume") if purpose == "fine_tune" else (purpose,)
        if trained_on != self._keeper.trained_on or self._keeper.purpose not in purposes:
            self._keeper, self._derived = SplitKeeper(trained_on, purpose, self._training_files), {}

    def change(self, **arguments: Any) -> None:
        """Replace arguments that depend on the size of the data, without reading it again."""
        vars(self).update(arguments)
        self.init_args |= arguments
        self._derived = {k: v for k, v in self._derived.items() if k not in SIZED}

    @derived
    def split_record(self) -> SplitRecord:
        """How the data is divided, for a checkpoint."""
        return self._keeper.record(self.split("train"), self.split("val"))

    def _setting(
        self, name: str, given: Any, default: Any, decide: Callable[[], Any] | None = None
    ) -> Any:
        """The given value, else that of the weights to resume or score, else the data's."""
        trained = self._keeper.trained_on.preprocessing
        if given is not None:
            return given
        if self._keeper.purpose != "fine_tune" and name in trained:
            return trained[name]
        return decide() if decide and self.root != NO_DATA else default

    def _decoding(self, white_level: int | None, files: Callable[[], Images]) -> Decoding:
        if white_level is not None and not 0 < white_level <= FULL_16_BITS:
            raise InputError(f"data.white_level is {white_level}. Give one like 4095, for 12 bits.")
        return {
            "white_level": self._setting(
                "white_level", white_level, None, lambda: files().white_level()
            ),
            "transparency": self._setting("transparency", None, "background"),
        }

    def augment_batch(self, batch: Any) -> Any:
        """A training batch after the device's share of the augmentation."""
        return with_pixels(batch, self._augment(batch[0] / 255)) if self._augment else batch

    def compile_augmentations(self) -> None:
        """Their draws still follow from the step's seed, but are other ones than without this."""
        if self._augment:
            self._augment.compile()

    @cached_property
    def folder(self) -> Path:
        """The data folder that ``root`` stands for."""
        if self.root == SYNTHETIC:
            return cached_folder(self.demo.NAME, self.demo.write_demo)
        folder = typed_path(self.root)
        if not folder.is_dir():
            raise InputError(f"There is no folder {folder}. Set data.root to the data's folder.")
        return folder

    def split(self, split: str) -> Samples | None:
        """``read_split``, read once."""
        if split not in self._derived:
            self._derived[split] = self.read_split(split)
        return self._derived[split]

    def setup(self, stage: str) -> None:
        # Scoring reads its split later, since a checkpoint may yet say which that is.
        if stage == "fit" and self.split("train") and self.split("val") is None:
            log.warning(f"{self.folder} has no validation split: training without scores.")

    def train_dataloader(self) -> DataLoader[Any]:
        if self.trainer is None or self.trainer.ckpt_path is None:
            self._seed = int(os.environ.get("PL_GLOBAL_SEED", 0))
            self._epoch = self._batches_done = 0
        world_size, rank = self._ranks()
        sampler = self.train_sampler(world_size, rank)
        sampler.resume(self._epoch, self._batches_done)
        arguments = self._loader_arguments(TrainingBatches(cast(Samples, self.split("train"))))
        return TolerantLoader(
            batch_size=self.batch_size // world_size, sampler=sampler, **arguments
        )

    def val_dataloader(self) -> DataLoader[Any] | list[Any]:
        needed = self.trainer is not None and self.trainer.state.fn != "fit"
        if needed and self.split("val") is None and self.split("test") is not None:
            return self._eval_loader("test")
        return self._eval_loader("val") if needed or self.split("val") else []

    def test_dataloader(self) -> DataLoader[Any]:
        if self.split("test") is not None:
            return self._eval_loader("test")
        loader = self._eval_loader("val")
        log.warning(f"{self.folder} has no test split: scoring the validation split.")
        return loader

    def predict_dataloader(self) -> DataLoader[Any]:
        """The test split, or else the validation split, in order."""
        # A sample that was left out would shift every answer after it.
        return self._eval_loader("test" if self.split("test") else "val", tolerant=False)

    def on_after_batch_transfer(self, batch: Any, dataloader_idx: int) -> Any:
        if self.trainer is None or not self.trainer.training:
            return batch
        if self.trainer.current_epoch != self._epoch:
            self._epoch, self._batches_done = self.trainer.current_epoch, 0
        self._batches_done += 1
        self._seed_step(batch[0].device)
        return self.augment_batch(batch)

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
        return {"seed": self._seed, "epoch": epoch, "batches_done": batches_done}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        if state_dict:
            self._seed = state_dict["seed"]
            self._epoch, self._batches_done = state_dict["epoch"], state_dict["batches_done"]

    def _ranks(self) -> tuple[int, int]:
        return (self.trainer.world_size, self.trainer.global_rank) if self.trainer else (1, 0)

    def _seed_step(self, device: torch.device) -> None:
        """Seed augmentation and dropout by the step, so that there is no random state to save."""
        place = [self._seed, self._epoch, self._batches_done, self._ranks()[1]]
        seed = int(np.random.SeedSequence(place).generate_state(1)[0])
        seed_generators(seed)
        if device.type != "cpu":
            torch.get_device_module(device).manual_seed(seed)

    def _eval_loader(self, split: str, tolerant: bool = True) -> DataLoader[Any]:
        if (samples := self.split(split)) is None:
            if self._keeper.is_training_data:
                raise InputError(f"{self.folder} was trained on whole. Score other data.")
            raise InputError(f"{self.folder} has no validation split to score. Add one.")
        if tolerant:
            self._keeper.check_unseen(samples)
        size = self.eval_batch_size or MAX_EVAL_BATCH
        if self.eval_batch_size is None and self._device().type == "cpu":
            size = min(size, max(8, CPU_BATCH_PIXELS // math.prod(self.preprocessing["size"])))
        sampler = EvalSampler(samples, size, *self._ranks())
        loader, batches = (TolerantLoader, ScoringBatches) if tolerant else (DataLoader, Batches)
        return loader(batch_size=size, sampler=sampler, **self._loader_arguments(batches(samples)))

    def _loader_arguments(self, batches: Batches) -> dict[str, Any]:
        workers = default_workers(self.trainer) if self.num_workers is None else self.num_workers
        return loader_arguments(batches, workers, self._device(), self._seed)

    def _device(self) -> torch.device:
        return self.trainer.strategy.root_device if self.trainer else torch.device("cpu")
