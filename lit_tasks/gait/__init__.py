"""Gait recognition from silhouettes."""

from lit_tasks.gait.datamodule import GaitDataModule
from lit_tasks.gait.evaluation.protocols import Protocol
from lit_tasks.gait.evaluation.reranking import Reranking
from lit_tasks.gait.losses import PartClassifier, batch_all_triplet
from lit_tasks.gait.metrics import GaitRetrieval
from lit_tasks.gait.module import GaitRecognition
from lit_tasks.gait.nets.gaitgl import GaitGL
from lit_tasks.gait.nets.gaitpart import GaitPart
from lit_tasks.gait.nets.plain import GaitBaseline, GaitSet
from lit_tasks.gait.nets.resnets import DeepGaitV2, GaitBase
from lit_tasks.gait.prepare import pack_silhouettes
from lit_tasks.gait.transforms import RandomOutline, RandomPerspective

__all__ = [
    "DeepGaitV2",
    "GaitBase",
    "GaitBaseline",
    "GaitDataModule",
    "GaitGL",
    "GaitPart",
    "GaitRecognition",
    "GaitRetrieval",
    "GaitSet",
    "PartClassifier",
    "Protocol",
    "RandomOutline",
    "RandomPerspective",
    "Reranking",
    "batch_all_triplet",
    "pack_silhouettes",
]
