"""Using trained weights of any task: loading them, predicting on files, and exporting."""

import inspect
import logging
import os
import pkgutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

from lightning import Fabric

from lit_tasks.classification.predictor import ClassPredictor
from lit_tasks.core import trained
from lit_tasks.core.configs import Config
from lit_tasks.core.errors import InputError
from lit_tasks.core.exporting import WRITERS
from lit_tasks.core.files import typed_path
from lit_tasks.core.hardware import device_type, fastest_precision
from lit_tasks.core.module import TaskModule
from lit_tasks.core.predictor import Predicted
from lit_tasks.face.predictor import FacePredictor
from lit_tasks.gait.predictor import GaitPredictor
from lit_tasks.pose.predictor import PosePredictor

log = logging.getLogger(__name__)

__all__ = ["Predicted", "export", "load", "predict"]

PREDICTORS: dict[str, Any] = {
    "classification": ClassPredictor,
    "face": FacePredictor,
    "gait": GaitPredictor,
    "pose": PosePredictor,
}


def load(
    ckpt_path: str | Path,
    config: str | Path | None = None,
    data_root: str | Path | None = None,
    trust: Sequence[Any] | str = (),
) -> TaskModule:
    """A module for inference, on the CPU and in evaluation mode. It has no training head or loss.

    Args:
        ckpt_path: A checkpoint, or exported .safetensors; with config, also another program's.
        config: A config that describes the net, for weights that do not describe themselves.
        data_root: With config, the data that names the classes or keypoints.
        trust: Your own classes that the checkpoint may name, or their import paths.
    """
    if config is not None:
        root = typed_path(data_root) if data_root else None
        return trained.from_config(typed_path(ckpt_path), Config.of_file(typed_path(config), root))
    named = [trust] if isinstance(trust, str) else trust
    try:
        classes = [pkgutil.resolve_name(one) if isinstance(one, str) else one for one in named]
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(f"Cannot import {trust}: {error}. Put it on PYTHONPATH.") from error
    return trained.from_checkpoint(typed_path(ckpt_path), classes)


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
    precision: Literal["32-true", "bf16-mixed", "16-mixed"] | None = None,
    config: str | Path | None = None,
    data_root: str | Path | None = None,
    trust: Sequence[Any] | str = (),
) -> Predicted:
    """Run trained weights on a file or a folder.

    Args:
        ckpt_path: A checkpoint or exported .safetensors; in Python, also a module.
        input: An image, or a folder of them at any depth. For gait, folders of frames or a .pkl.
        output: The folder for the results.
        top_k: Classification and gait: how many classes or matches to list; 5 by default.
        gallery: Face and gait: a folder with a subfolder for each known identity.
        threshold: Face: the cosine below which a face is unknown; by default validation's.
        landmarks: Face: a table of each image's five points, to align it by.
        boxes: Pose: COCO annotations or a detector's results. By default each image is one box.
        detector: Pose: a torchvision detector of people, such as fasterrcnn_resnet50_fpn_v2.
        detector_weights: Pose: its weights as a file, in place of the download.
        overlays: Pose: false to write no pictures.
        batch_size: The inputs of a batch; by default 64 images, 16 photos or 8 sequences.
        accelerator: cpu, cuda or mps; by default the best at hand.
        devices: How many to share the inputs among.
        precision: By default the fastest that the hardware has, as in validation.
        config: A config that describes the net, for another program's weights.
        data_root: With config, the data that names the classes or keypoints.
        trust: Import paths of your own classes that the checkpoint may name.
    """
    module = _module(ckpt_path, config, data_root, trust)
    files = {"gallery": gallery, "landmarks": landmarks, "boxes": boxes}
    files["detector_weights"] = detector_weights
    given = {"top_k": top_k, "threshold": threshold, "detector": detector, "overlays": overlays}
    options: dict[str, Any] = {name: value for name, value in given.items() if value is not None}
    options |= {name: typed_path(path) for name, path in files.items() if path}
    predictor = PREDICTORS[module.task]
    for name in options.keys() - inspect.signature(predictor).parameters.keys():
        raise InputError(f"--{name} is not for a {module.task} checkpoint. Leave it out.")
    if min(n for n in (top_k, batch_size, devices) if n is not None) < 1:
        raise InputError("top_k, batch_size and devices must each be 1 or more.")
    launched = int(os.environ.get("WORLD_SIZE") or os.environ.get("SLURM_STEP_NUM_TASKS") or 1)
    if launched not in (1, devices):
        raise InputError(
            f"{launched} processes were launched. Use one node, and --devices {launched}."
        )
    try:
        fastest: Any = precision or fastest_precision(device_type(accelerator))
        fabric = Fabric(accelerator=accelerator, devices=devices, precision=fastest)
    except (ValueError, RuntimeError) as error:
        raise InputError(str(error)) from error
    done = predictor(module, **options).run(
        typed_path(input), typed_path(output), fabric, batch_size
    )
    written = ", ".join(map(str, done.files))
    log.info(f"Predicted: {done.inputs:,}. Unreadable: {done.unreadable:,}. Wrote {written}.")
    return done


def export(
    ckpt_path: str | Path | TaskModule,
    output: str | Path,
    config: str | Path | None = None,
    data_root: str | Path | None = None,
    trust: Sequence[Any] | str = (),
) -> Path:
    """Write the net as ONNX, checked against torch, or as bare weights.

    Args:
        ckpt_path: A checkpoint or exported .safetensors; in Python, also a module.
        output: The file to write: .onnx, .safetensors, or .pt for a plain state dict.
        config: A config that describes the net, for another program's weights.
        data_root: With config, the data that names the classes or keypoints.
        trust: Import paths of your own classes that the checkpoint may name.
    """
    path = typed_path(output)
    if path.suffix.lower() not in WRITERS:
        raise InputError(f"{path} names no format. End it in one of {', '.join(WRITERS)}.")
    if not isinstance(ckpt_path, TaskModule) and typed_path(ckpt_path).resolve() == path.resolve():
        raise InputError(f"{path} is the file to be read. Choose another --output.")
    WRITERS[path.suffix.lower()](_module(ckpt_path, config, data_root, trust), path)
    checked = ", which gives the same output as torch" * (path.suffix.lower() == ".onnx")
    log.info(f"Wrote {path}{checked}.")
    return path


def _module(source: str | Path | TaskModule, *how: Any) -> TaskModule:
    return source.for_inference() if isinstance(source, TaskModule) else load(source, *how)
