"""An exported model in int8: calibrated on some of a user's images, and checked on others."""

import copy
import logging
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from lit_tasks.core.errors import InputError, RunError
from lit_tasks.core.module import TaskModule
from lit_tasks.core.nn.onnx_net import OnnxModel, Session
from lit_tasks.inference.onnx_graph import onnx_model
from lit_tasks.inference.predicting import load_predictor
from lit_tasks.pose.views import SURE_SHARE

if TYPE_CHECKING:
    from onnx import ModelProto

log = logging.getLogger(__name__)

MAX_CHANGED = 0.05
MOST_IMAGES, MOST_SEQUENCES, FEWEST = 192, 48, 12
# Every third input calibrates, and the other two check.
CALIBRATING = 3
TIMED = 5
# How far an answer may move and count as the same: as a share of the highest probability, of the
# usual distance between two inputs' embeddings, and of the crop's longer side.
NEAR_TIE, NEAR_EMBEDDING, NEAR_POINT = 0.1, 0.25, 1 / 32


class Int8(NamedTuple):
    """What ``export`` was told: the images, ``max_changed``, and the predictor's options."""

    images: Path
    max_changed: float
    options: dict[str, Any]


class Drift(NamedTuple):
    """The share of answers that have clearly changed, and in words how far they moved."""

    changed: float
    words: str


class _Recorder(OnnxModel):
    """Keeps the pixels that it is given, and its answers to them."""

    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self.calls: list[tuple[np.ndarray, np.ndarray]] = []

    def infer(self, pixels: Tensor) -> dict[str, Tensor]:
        outputs = super().infer(pixels)
        self.calls.append((pixels.numpy().copy(), next(iter(outputs.values())).numpy().copy()))
        return outputs


def quantized(module: TaskModule, settings: Int8) -> "ModelProto":
    """``onnx_model`` in int8. Too many changed answers are an error."""
    if not 0 <= settings.max_changed <= 1:
        raise InputError(f"max_changed is {settings.max_changed}. Give a share from 0 to 1.")
    if not settings.images.is_dir():
        raise InputError(f"There is no folder {settings.images}. Give --int8 a folder of images.")
    model = onnx_model(module)
    # That has shown that the extra is installed.
    import onnx_ir

    from lit_tasks.inference.int8.rounding import to_int8

    original = Session(model.SerializeToString())
    inputs = _recorded(module, original, settings)
    calibrating = [pixels for calls in inputs[::CALIBRATING] for pixels, _ in calls]
    del inputs[::CALIBRATING]
    graph = onnx_ir.from_proto(model)
    if not to_int8(graph, calibrating):
        raise InputError("The net has no convolution or linear layer to put in int8. Drop --int8.")
    result = onnx_ir.to_proto(graph)
    session = Session(result.SerializeToString())
    batches, expected = zip(*(call for calls in inputs for call in calls), strict=True)
    found = [session(pixels)[0] for pixels in batches]
    drift = DRIFTS[module.task](np.concatenate(found), np.concatenate(expected), module)
    report = (
        f"On {len(inputs):,} inputs that did not calibrate it, {drift.words}, "
        f"and {drift.changed:.1%} of the answers clearly changed."
    )
    if drift.changed > settings.max_changed:
        raise RunError(
            f"The int8 model is worse than the original, so it was not written. {report} Export "
            f"without --int8, or allow more than {settings.max_changed:g} with --max_changed."
        )
    speed_up = statistics.median(
        _seconds(original, pixels) / _seconds(session, pixels) for pixels in batches[:TIMED]
    )
    log.info(f"Here int8 is {speed_up:.1f} times as fast as fp32, on one input at a time. {report}")
    return result


def _recorded(
    module: TaskModule, session: Session, settings: Int8
) -> list[list[tuple[np.ndarray, np.ndarray]]]:
    """For each input, the pixels that ``predict`` gives the model, and what comes back."""
    module = copy.deepcopy(module)
    module.net = _Recorder(session)
    predictor = load_predictor(
        module, batch_size=1, accelerator="cpu", precision="32-true", **settings.options
    )
    calls, inputs = predictor.module.net.calls, []
    most = MOST_SEQUENCES if module.task == "gait" else MOST_IMAGES
    for _ in predictor.sample(settings.images, most):
        inputs += [calls.copy()] if calls else []
        calls.clear()
    if len(inputs) < FEWEST:
        raise InputError(
            f"{settings.images} gives {len(inputs)} inputs with a subject, videos aside. "
            f"int8 needs {FEWEST}, and takes up to {most}. Give a folder with more."
        )
    return inputs


def _seconds(session: Session, pixels: np.ndarray) -> float:
    began = time.perf_counter()
    session(pixels)
    return time.perf_counter() - began


def _of_classes(found: np.ndarray, expected: np.ndarray, module: Any) -> Drift:
    if module.multilabel:
        same = ((found >= module.thresholds) == (expected >= module.thresholds)).all(1)
    else:
        same = found.argmax(1) == expected.argmax(1)
    near = np.abs(found - expected).max(1) <= NEAR_TIE * expected.max(1)
    kept = same & np.isfinite(found).all(1) | near
    return Drift(1 - kept.mean(), f"the class is the same in {same.mean():.1%}")


def _of_embeddings(found: np.ndarray, expected: np.ndarray, _: Any) -> Drift:
    after, before = (torch.from_numpy(one).flatten(1) for one in (found, expected))
    near = (after - before).norm(dim=1) <= NEAR_EMBEDDING * torch.pdist(before).median()
    cosine = torch.cosine_similarity(after, before).mean()
    return Drift(1 - near.numpy().mean(), f"the mean cosine to the original is {cosine:.4f}")


def _of_keypoints(found: np.ndarray, expected: np.ndarray, module: Any) -> Drift:
    peaks = expected[..., 2]
    highest = peaks.max(1, keepdims=True)
    sure = peaks >= np.minimum(highest, highest * SURE_SHARE)
    moves = np.linalg.norm((found - expected)[..., :2], axis=-1)[sure]
    near = moves <= NEAR_POINT * np.max(module.preprocessing["size"])
    words = f"the median keypoint moved by {np.median(moves):.2f} pixels of the crop"
    return Drift(1 - near.mean(), words)


DRIFTS: dict[str, Callable[[np.ndarray, np.ndarray, Any], Drift]] = {
    "classification": _of_classes,
    "face": _of_embeddings,
    "gait": _of_embeddings,
    "pose": _of_keypoints,
}
