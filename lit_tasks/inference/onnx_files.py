"""An ONNX file as a module to predict and score with: one of our exports, or a ready face model."""

import json
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from lit_tasks import classification, face, gait, pose
from lit_tasks.core.checkpoint.format import KEY, CheckpointFile, Description
from lit_tasks.core.checkpoint.rebuild import rebuild
from lit_tasks.core.datamodule import TaskDataModule
from lit_tasks.core.errors import InputError
from lit_tasks.core.module import SMALLEST_COUNT, TaskModule
from lit_tasks.core.nn.normalize import Normalize
from lit_tasks.core.nn.onnx_net import PIXELS, OnnxModel, OnnxNet, Session
from lit_tasks.face.ready import ready_model


class Task(NamedTuple):
    """A task's classes, and those of its module's arguments that an exported model still uses.

    Attributes:
        answering: Those that answers and scores depend on.
        extras: Those of ``val/loss`` and of further scores, which may be a user's own classes.
    """

    module: Any
    data: type[TaskDataModule]
    answering: Sequence[str]
    extras: Sequence[str]


TASKS = {
    "classification": Task(
        classification.ImageClassification,
        classification.ClassificationDataModule,
        ("num_classes", "flip_test", "multilabel"),
        ("loss", "label_smoothing", "class_weights", "metrics"),
    ),
    "face": Task(face.FaceRecognition, face.FaceDataModule, ("flip",), ("margin",)),
    "gait": Task(
        gait.GaitRecognition, gait.GaitDataModule, ("distance", "reranking"), ("triplet_margin",)
    ),
    "pose": Task(
        pose.PoseEstimation,
        pose.PoseDataModule,
        ("num_keypoints", "codec", "sigmas", "flip_test", "nms", "nms_threshold", "bgr"),
        ("loss",),
    ),
}


def load_onnx(path: Path, trust: Sequence[Any] = ()) -> TaskModule:
    """The task's own module round the file, whatever classes the net and its module were of."""
    if not path.is_file():
        raise InputError(f"There is no model {path}. Check the path.")
    session = Session(path)
    if KEY not in session.metadata:
        return ready_model(path, session)
    saved = _description(path, session)
    task, described = TASKS[saved["task"]], saved["model"]["init_args"]
    arguments = {"num_classes": SMALLEST_COUNT} if task.module.open_set else {}
    for name in described.keys() & task.answering:
        arguments[name] = rebuild(described[name], name, trust)
    for name in described.keys() & task.extras:
        with suppress(InputError):
            arguments[name] = rebuild(described[name], name, trust)
    if session.inputs[0].name == PIXELS:
        net: OnnxNet = OnnxModel(session)
    else:
        net = OnnxNet(session, saved["normalization"] and Normalize(**saved["normalization"]))  # type: ignore[arg-type]
    module = task.module(net, normalize=False, **arguments)
    module.load_description(saved, "score")
    return module.eval()


def _description(path: Path, session: Session) -> Description:
    try:
        saved = CheckpointFile(path, {KEY: json.loads(session.metadata[KEY])}).description
        if saved["task"] in TASKS and Description.__required_keys__ <= saved.keys():
            return saved
    except (LookupError, TypeError, json.JSONDecodeError):
        pass
    raise InputError(f"{path} has damaged {KEY} metadata. Export it again.")
