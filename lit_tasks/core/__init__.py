"""What two or more tasks share."""

from lit_tasks.core.blueprints import Rebuildable
from lit_tasks.core.callbacks.averaging import AverageWeights
from lit_tasks.core.callbacks.checkpointing import Checkpoints
from lit_tasks.core.callbacks.fine_tuning import FineTune
from lit_tasks.core.callbacks.finite_loss import FiniteLoss
from lit_tasks.core.datamodule import SYNTHETIC, TaskDataModule
from lit_tasks.core.errors import InputError, RunError
from lit_tasks.core.inspection import inspect_data
from lit_tasks.core.module import TaskModule
from lit_tasks.core.schedules import Constant, Cosine, Polynomial, Schedule, Steps
from lit_tasks.core.transforms import (
    RandomAffine,
    RandomErase,
    RandomFlip,
    RandomLighting,
    RandomShift,
)

__all__ = [
    "SYNTHETIC",
    "AverageWeights",
    "Checkpoints",
    "Constant",
    "Cosine",
    "FineTune",
    "FiniteLoss",
    "InputError",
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
