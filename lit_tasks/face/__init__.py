"""Face recognition."""

from lit_tasks.face.datamodule import FaceDataModule
from lit_tasks.face.losses import Margin, MarginSoftmax
from lit_tasks.face.metrics import PairVerification
from lit_tasks.face.module import FaceRecognition
from lit_tasks.face.nets.gridnet import GridNet
from lit_tasks.face.nets.iresnet import IResNet

__all__ = [
    "FaceDataModule",
    "FaceRecognition",
    "GridNet",
    "IResNet",
    "Margin",
    "MarginSoftmax",
    "PairVerification",
]
