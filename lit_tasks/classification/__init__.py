"""Image classification."""

from lit_tasks.classification.datamodule import ClassificationDataModule
from lit_tasks.classification.metrics import ClassScores, TopKAccuracy
from lit_tasks.classification.module import ImageClassification
from lit_tasks.classification.multilabel import TagScores
from lit_tasks.classification.nets.convnet import ConvNet
from lit_tasks.classification.nets.timm_net import TimmNet
from lit_tasks.classification.nets.torchvision_net import TorchvisionNet
from lit_tasks.classification.nets.whitened import WhitenedNet

__all__ = [
    "ClassScores",
    "ClassificationDataModule",
    "ConvNet",
    "ImageClassification",
    "TagScores",
    "TimmNet",
    "TopKAccuracy",
    "TorchvisionNet",
    "WhitenedNet",
]
