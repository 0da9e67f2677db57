"""Top-down pose estimation."""

from lit_tasks.pose.codecs import UDPCodec
from lit_tasks.pose.datamodule import PoseDataModule
from lit_tasks.pose.losses import heatmap_mse
from lit_tasks.pose.metrics import KeypointScores
from lit_tasks.pose.module import PoseEstimation
from lit_tasks.pose.nets.deconv import DeconvNet

__all__ = [
    "DeconvNet",
    "KeypointScores",
    "PoseDataModule",
    "PoseEstimation",
    "UDPCodec",
    "heatmap_mse",
]
