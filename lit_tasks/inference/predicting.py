"""Running trained weights of any task on files, or on images in memory."""

import inspect
import logging
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal, get_args

from lightning import Fabric

from lit_tasks.classification.predictor import ClassPredictor, TagPredictor
from lit_tasks.core.errors import InputError
from lit_tasks.core.io.paths import typed_path
from lit_tasks.core.module import TaskModule
from lit_tasks.core.predictor import Predicted, Predictor, check_counts
from lit_tasks.face.predictor import FacePredictor
from lit_tasks.gait.predictor import GaitPredictor
from lit_tasks.inference.loading import for_inference
from lit_tasks.pose.predictor import PosePredictor
from lit_tasks.runs.hardware import device_type, fastest_precision

log = logging.getLogger(__name__)


PREDICTORS: dict[str, Any] = {
    "classification": ClassPredictor,
    "face": FacePredictor,
    "gait": GaitPredictor,
    "pose": PosePredictor,
}
Precision = Literal["32-true", "bf16-mixed", "16-mixed"]
SHARED_ARGUMENTS = {
    *("ckpt_path", "config", "data_root", "trust", "accelerator", "devices", "precision"),
    *("input", "output", "batch_size", "stride", "overlays"),
}
"""Every other argument of ``predict`` goes by its name to the task's predictor."""


def predict(
    ckpt_path: str | Path | TaskModule,
    input: str | Path,
    output: str | Path,
    top_k: int | None = None,
    gallery: str | Path | None = None,
    threshold: float | None = None,
    landmarks: str | Path | None = None,
    boxes: str | Path | None = None,
    detector: str | None = None,
    detector_weights: str | Path | None = None,
    overlays: bool | None = None,
    batch_size: int | None = None,
    accelerator: str = "auto",
    devices: int = 1,
    precision: Precision | None = None,
    config: str | Path | None = None,
    data_root: str | Path | None = None,
    trust: Sequence[Any] | str = (),
    stranger_rate: float | None = None,
    cropped: bool | None = None,
    stride: int = 1,
    embeddings: bool | None = None,
    segmenter: str | None = None,
    segmenter_weights: str | Path | None = None,
    align: bool | None = None,
    save_gallery: str | Path | None = None,
    detect_every: float | None = None,
    smooth: int | None = None,
    detector_threshold: float | None = None,
) -> Predicted:
    """Run trained weights on a file or a folder.

    Args:
        ckpt_path: A checkpoint, or an exported .onnx or .safetensors; in Python, also a module.
        input: A photo, a video, or a folder of them at any depth. For gait, videos, folders of
            frames, a .pkl or a store.
        output: The folder for the results.
        top_k: Classification and gait: how many classes or identities to list; 5 by default.
        gallery: Face and gait: a folder with a subfolder for each known identity.
        threshold: The cosine below which a face, or the distance above which a walker, is unknown.
            By default it follows from stranger_rate.
        landmarks: Face: a table of each image's five points, to align it by.
        boxes: Pose: COCO annotations or a detector's results.
        detector: Pose: what finds people. One of torchvision's detectors, or one of transformers'
            as owner/repository or a folder. A human model's default is fasterrcnn_resnet50_fpn_v2.
            Face: YuNet's file, or its name on the hub.
        detector_weights: Pose: a torchvision detector's weights, in place of the download.
        overlays: False to write no labelled videos or pictures.
        batch_size: The subjects of a batch; by default 64 images, 32 poses or 8 sequences.
        accelerator: cpu, cuda or mps; by default the best at hand.
        devices: How many to share the inputs among.
        precision: By default the fastest that the hardware has, as in validation. An ONNX
            model keeps its own.
        config: A config that describes the net, for another program's weights.
        data_root: With config, the data that names the classes or keypoints.
        trust: Import paths of your own classes that the checkpoint may name.
        stranger_rate: Face and gait: the share of strangers that may be named; 0.01 by default.
        cropped: Pose: true if each image is cut to its subject already.
        stride: Take every n-th frame of a video.
        embeddings: Classification: true to write the last layer's inputs to embeddings.npy.
        segmenter: Gait: a model that finds people, for videos from a camera that moves:
            maskrcnn_resnet50_fpn_v2, or a transformers segmentation model as owner/name.
        segmenter_weights: Gait: Mask R-CNN's weights as a file, in place of the download.
        align: Face: true to find the faces in photos, false to take each image as one aligned
            face. By default it follows the checkpoint.
        save_gallery: Face: an .npz file to keep the embedded gallery in, to give as gallery later.
        detect_every: Pose: the most seconds of a video between two detections; 0.5 by default,
            and 0 for every frame.
        smooth: Pose: smooth each track over this many frames, an odd number from 5.
        detector_threshold: Pose: the score from which a box is a person; 0.5, or 0.9 for DETR.
    """
    options = {name: value for name, value in locals().items() if name not in SHARED_ARGUMENTS}
    check_counts(batch_size=batch_size, devices=devices, stride=stride)
    predictor = _predictor(for_inference(ckpt_path, config, data_root, trust), options)
    launched = int(os.environ.get("WORLD_SIZE") or os.environ.get("SLURM_STEP_NUM_TASKS") or 1)
    if launched not in (1, devices):
        raise InputError(
            f"{launched} processes were launched. Use one node, and --devices {launched}."
        )
    fabric = _fabric(accelerator, devices, precision)
    done = predictor.run(
        typed_path(input), typed_path(output), fabric, batch_size, stride, overlays is not False
    )
    written = ", ".join(map(str, done.files))
    log.info(f"Predicted: {done.inputs:,}. Unreadable: {done.unreadable:,}. Wrote {written}.")
    return done


def load_predictor(
    ckpt_path: str | Path | TaskModule,
    *,
    batch_size: int | None = None,
    accelerator: str = "auto",
    precision: Precision | None = None,
    config: str | Path | None = None,
    data_root: str | Path | None = None,
    trust: Sequence[Any] | str = (),
    **options: Any,
) -> Predictor:
    """A model to call on arrays, PIL images or paths, which returns answers and writes no files.

    The arguments are those of ``predict``, and ``options`` are its task's, such as ``gallery``.
    """
    check_counts(batch_size=batch_size)
    predictor = _predictor(for_inference(ckpt_path, config, data_root, trust), options)
    predictor.setup(_fabric(accelerator, 1, precision), batch_size)
    return predictor


def _predictor(module: TaskModule, options: dict[str, Any]) -> Predictor:
    """The task's predictor. Options of None are left to it, and those typed Path become paths."""
    check_counts(top_k=options.get("top_k"))
    kind: Any = TagPredictor if module.preprocessing.get("multilabel") else PREDICTORS[module.task]
    parameters, given = inspect.signature(kind).parameters, {}
    for name, value in options.items():
        if value is None or value == "":
            continue
        if name not in parameters:
            raise InputError(f"--{name} is not for a {module.task} checkpoint. Leave it out.")
        given[name] = typed_path(value) if Path in get_args(parameters[name].annotation) else value
    return kind(module, **given)


def _fabric(accelerator: str, devices: int, precision: Precision | None) -> Fabric:
    try:
        fastest: Any = precision or fastest_precision(device_type(accelerator))
        return Fabric(accelerator=accelerator, devices=devices, precision=fastest)
    except (ValueError, RuntimeError) as error:
        raise InputError(str(error)) from error
