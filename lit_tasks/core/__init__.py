"""What two or more tasks share."""

from lit_tasks.core.callbacks.averaging import AverageWeights
from lit_tasks.core.callbacks.checkpointing import Checkpoints
from lit_tasks.core.callbacks.fine_tuning import FineTune
from lit_tasks.core.callbacks.finite_loss import FiniteLoss
from lit_tasks.core.checkpoint.rebuild import Rebuildable
from lit_tasks.core.data.augmentations import (
    RandomAffine,
    RandomErase,
    RandomFlip,
    RandomLighting,
    RandomShift,
)
from lit_tasks.core.datamodule import SYNTHETIC, TaskDataModule
from lit_tasks.core.errors import InputError, RunError
from lit_tasks.core.inspection import inspect_data
from lit_tasks.core.module import TaskModule
from lit_tasks.core.optim.muon import Muon
from lit_tasks.core.optim.schedules import Constant, Cosine, Polynomial, Schedule, Steps

__all__ = [
    "SYNTHETIC",
    "AverageWeights",
    "Checkpoints",
    "Constant",
    "Cosine",
    "FineTune",
    "FiniteLoss",
    "InputError",
    "Muon",
    "Polynomial",
    "RandomAffine",
    "RandomErase",
    "RandomFlip",
    "RandomLighting",
    "RandomShift",
    "Rebuildable",
    "RunError",
    "Schedule",
    "Steps",
    "TaskDataModule",
    "TaskModule",
    "inspect_data",
]
