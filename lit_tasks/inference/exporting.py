"""A module as an ONNX model or as bare weights, with what is needed to use it."""

import json
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save

from lit_tasks.core.checkpoint.format import KEY, description_beside
from lit_tasks.core.errors import InputError
from lit_tasks.core.io.files import atomic_write
from lit_tasks.core.io.paths import typed_path
from lit_tasks.core.module import TaskModule
from lit_tasks.core.nn.onnx_net import OnnxNet, is_onnx
from lit_tasks.inference.input_steps import input_steps
from lit_tasks.inference.loading import for_inference
from lit_tasks.inference.onnx_graph import onnx_model
from lit_tasks.inference.quantizing import MAX_CHANGED, Int8, quantized

log = logging.getLogger(__name__)


def metadata(module: TaskModule) -> dict[str, Any]:
    """The checkpoint's description, without the files and the people that were trained on."""
    return {**module.description, "split": None} | ({"names": None} if module.open_set else {})


def write_safetensors(module: TaskModule, path: Path) -> None:
    with atomic_write(path) as file:
        file.write(save(_bare_weights(module), {KEY: json.dumps(metadata(module))}))


def write_state_dict(module: TaskModule, path: Path) -> None:
    """A state dict has no room for metadata, so that goes in a file beside it."""
    with atomic_write(path) as file:
        torch.save(_bare_weights(module), file)
    with atomic_write(description_beside(path)) as file:
        file.write(json.dumps(metadata(module), indent=2).encode())


def _bare_weights(module: TaskModule) -> dict[str, torch.Tensor]:
    weights = module.net.state_dict().items()
    return {name: w.cpu().clone(memory_format=torch.contiguous_format) for name, w in weights}


def write_onnx(
    module: TaskModule, path: Path, bare: bool = False, int8: Int8 | None = None
) -> None:
    """The file is written only if it agrees with torch."""
    model = quantized(module, int8) if int8 else onnx_model(module, bare)
    about = metadata(module) | {"input": input_steps(module)}
    model.metadata_props.add(key=KEY, value=json.dumps(about))
    with atomic_write(path) as file:
        file.write(model.SerializeToString())


WEIGHT_WRITERS = {
    ".safetensors": write_safetensors,
    ".pt": write_state_dict,
    ".pth": write_state_dict,
}


def export(
    ckpt_path: str | Path | TaskModule,
    output: str | Path,
    config: str | Path | None = None,
    data_root: str | Path | None = None,
    trust: Sequence[Any] | str = (),
    bare: bool = False,
    int8: str | Path | None = None,
    max_changed: float = MAX_CHANGED,
    boxes: str | Path | None = None,
    detector: str | None = None,
    cropped: bool | None = None,
    align: bool | None = None,
) -> Path:
    """Write an ONNX model from pixels to answers, checked against torch, or bare weights.

    Args:
        ckpt_path: A checkpoint or exported .safetensors; in Python, also a module.
        output: The file to write: .onnx, .safetensors, or .pt for a plain state dict.
        config: A config that describes the net, for another program's weights.
        data_root: With config, the data that names the classes or keypoints.
        trust: Import paths of your own classes that the checkpoint may name.
        bare: ONNX: true for the net alone, from normalised floats, as insightface needs it.
        int8: ONNX: a folder of your images, or of gait sequences, to calibrate and check a model
            in 8 bits on.
        max_changed: With int8: the share of answers that may clearly change.
        boxes: With int8, pose: the subjects' boxes in those images, as for predict.
        detector: With int8, pose and face: what finds the subjects, as for predict.
        cropped: With int8, pose: true if each image is cut to its subject already.
        align: With int8, face: true to find the faces in those images, as for predict.
    """
    path = typed_path(output)
    options = {"boxes": boxes, "detector": detector, "cropped": cropped, "align": align}
    if int8 and (bare or not is_onnx(path)):
        raise InputError("--int8 is for an --output that ends in .onnx, without --bare.")
    if not int8 and (given := [name for name, value in options.items() if value is not None]):
        raise InputError(f"--{given[0]} is for the images of --int8. Leave it out.")
    if not is_onnx(path) and path.suffix.lower() not in WEIGHT_WRITERS:
        known = ", ".join([".onnx", *WEIGHT_WRITERS])
        raise InputError(f"{path} names no format. End it in one of {known}.")
    if not isinstance(ckpt_path, TaskModule) and typed_path(ckpt_path).resolve() == path.resolve():
        raise InputError(f"{path} is the file to be read. Choose another --output.")
    module = for_inference(ckpt_path, config, data_root, trust)
    if isinstance(module.net, OnnxNet):
        raise InputError("This is an ONNX model already. Export a checkpoint.")
    if is_onnx(path):
        write_onnx(
            module, path, bare, Int8(typed_path(int8), max_changed, options) if int8 else None
        )
    else:
        WEIGHT_WRITERS[path.suffix.lower()](module, path)
    log.info(
        f"Wrote {path}{', which gives the same output as torch' * (is_onnx(path) and not int8)}."
    )
    return path
