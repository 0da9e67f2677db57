"""Gait recognition from silhouettes."""

from lit_tasks.gait.datamodule import GaitDataModule
from lit_tasks.gait.losses import PartClassifier, batch_all_triplet
from lit_tasks.gait.metrics import GaitRank1
from lit_tasks.gait.module import GaitRecognition
from lit_tasks.gait.nets.gaitbase import GaitBase

__all__ = [
    "GaitBase",
    "GaitDataModule",
    "GaitRank1",
    "GaitRecognition",
    "PartClassifier",
    "batch_all_triplet",
]
