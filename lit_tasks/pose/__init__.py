"""Top-down pose estimation."""

from lit_tasks.pose.answers import Pose
from lit_tasks.pose.codecs.base import Codec
from lit_tasks.pose.codecs.dark import DARKCodec
from lit_tasks.pose.codecs.hrnet import HRNetCodec
from lit_tasks.pose.codecs.udp import UDPCodec
from lit_tasks.pose.datamodule import PoseDataModule
from lit_tasks.pose.losses import HeatmapMSE, heatmap_mse
from lit_tasks.pose.metrics import KeypointScores
from lit_tasks.pose.module import PoseEstimation
from lit_tasks.pose.nets.deconv import DeconvNet
from lit_tasks.pose.nets.hrnet import HRNet
from lit_tasks.pose.nets.resnet import SimpleBaseline
from lit_tasks.pose.nets.transpose import TransPoseH, TransPoseR

__all__ = [
    "Codec",
    "DARKCodec",
    "DeconvNet",
    "HRNet",
    "HRNetCodec",
    "HeatmapMSE",
    "KeypointScores",
    "Pose",
    "PoseDataModule",
    "PoseEstimation",
    "SimpleBaseline",
    "TransPoseH",
    "TransPoseR",
    "UDPCodec",
    "heatmap_mse",
]
