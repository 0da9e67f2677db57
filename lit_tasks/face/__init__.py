"""Face recognition."""

from lit_tasks.face.alignment import align_face
from lit_tasks.face.datamodule import FaceDataModule
from lit_tasks.face.losses import MarginSoftmax
from lit_tasks.face.margins import AdaFace, Margin, PlainSoftmax
from lit_tasks.face.metrics import PairVerification
from lit_tasks.face.module import FaceRecognition
from lit_tasks.face.nets.gridnet import GridNet
from lit_tasks.face.nets.iresnet import IResNet
from lit_tasks.face.nets.mobilefacenet import MobileFaceNet
from lit_tasks.face.nets.vit import FaceViT
from lit_tasks.face.partial_fc.optimizers import row_wise
from lit_tasks.face.prepare import make_pair_bin, make_pair_list, pack_faces
from lit_tasks.face.transforms import RandomLowResolution, RandomWindow

__all__ = [
    "AdaFace",
    "FaceDataModule",
    "FaceRecognition",
    "FaceViT",
    "GridNet",
    "IResNet",
    "Margin",
    "MarginSoftmax",
    "MobileFaceNet",
    "PairVerification",
    "PlainSoftmax",
    "RandomLowResolution",
    "RandomWindow",
    "align_face",
    "make_pair_bin",
    "make_pair_list",
    "pack_faces",
    "row_wise",
]
