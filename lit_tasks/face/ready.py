"""A published face model in an ONNX file, as a module to predict and score with."""

import logging
from pathlib import Path
from typing import Any

from lit_tasks.core.checkpoint.format import description_beside
from lit_tasks.core.data.provenance import NOT_THESE_FILES
from lit_tasks.core.errors import InputError
from lit_tasks.core.io.files import read_json
from lit_tasks.core.module import SMALLEST_COUNT
from lit_tasks.core.nn.onnx_net import Session
from lit_tasks.face.module import FaceRecognition
from lit_tasks.face.nets.ready_net import ReadyNet

log = logging.getLogger(__name__)

SETTINGS = {"mean": (int, float), "std": (int, float), "bgr": (bool,), "flip": (bool,)}


def ready_model(path: Path, session: Session) -> FaceRecognition:
    """An ArcFace-style model, whose faces are found and aligned."""
    given = _settings_beside(path)
    scaling = (
        (given.get("mean", 0), given.get("std", 1)) if given.keys() & {"mean", "std"} else None
    )
    net = ReadyNet(path, session, scaling, given.get("bgr", False))
    flip: Any = "sum" if given.get("flip") else "none"
    known: Any = {"preprocessing": {"size": (net.side, net.side), "align": True}}
    module = FaceRecognition(net, SMALLEST_COUNT, normalize=False, flip=flip)
    module.load_description(module.description | known | {"split": NOT_THESE_FILES}, "score")
    mean, deviation = net.scaling
    colours = "BGR" if net.bgr else "RGB"
    log.info(
        f"{path.name} is given {net.side}-pixel faces as ({colours} - {mean:g}) / {deviation:g}."
    )
    return module.eval()


def _settings_beside(path: Path) -> dict[str, Any]:
    file = description_beside(path)
    given = read_json(file) if file.exists() else {}
    is_valid = isinstance(given, dict) and all(
        type(value) in SETTINGS.get(key, ()) for key, value in given.items()
    )
    if not is_valid or given.get("std") == 0:
        raise InputError(
            f'{file} must be like {{"mean": 127.5, "std": 128, "bgr": true}}. Mend it.'
        )
    return given
