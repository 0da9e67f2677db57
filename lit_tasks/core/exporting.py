"""A module's net as an ONNX model or as bare weights, with what is needed to use it."""

import json
import logging
import warnings
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save

from lit_tasks.core import checkpoints
from lit_tasks.core.errors import InputError, RunError
from lit_tasks.core.files import replacing
from lit_tasks.core.folding import agree
from lit_tasks.core.module import TaskModule


def metadata(module: TaskModule) -> dict[str, Any]:
    """The checkpoint's description, without the names of the people that were trained on."""
    return module.description | ({"names": None} if module.scores_unseen_labels else {})


def write_safetensors(module: TaskModule, path: Path) -> None:
    with replacing(path) as file:
        file.write(save(_bare_weights(module), {checkpoints.KEY: json.dumps(metadata(module))}))


def write_state_dict(module: TaskModule, path: Path) -> None:
    """A state dict has no room for metadata, so that goes in a file beside it."""
    with replacing(path) as file:
        torch.save(_bare_weights(module), file)
    with replacing(checkpoints.description_beside(path)) as file:
        file.write(json.dumps(metadata(module), indent=2).encode())


def _bare_weights(module: TaskModule) -> dict[str, torch.Tensor]:
    weights = module.net.state_dict().items()
    return {name: w.cpu().clone(memory_format=torch.contiguous_format) for name, w in weights}


@torch.no_grad()
def write_onnx(module: TaskModule, path: Path) -> None:
    """The net takes normalised float32 pixels. The file is written only if it agrees with torch."""
    try:
        import onnxruntime
        import onnxscript  # noqa: F401
    except ImportError as error:
        raise InputError('ONNX needs an extra: pip install "lit_tasks[onnx]".') from error
    model = _converted(module)
    model.metadata_props.add(key=checkpoints.KEY, value=json.dumps(metadata(module)))
    data = model.SerializeToString()
    session = onnxruntime.InferenceSession(data, providers=["CPUExecutionProvider"])
    # Other sizes than the one traced, which shows that the axes are free.
    for size in (1, 3):
        pixels = module.example_pixels(size)
        (found,) = session.run(None, {"input": module.net_input(pixels).numpy()})
        if not agree(torch.from_numpy(found), module(pixels)):
            raise RunError(
                f"The ONNX model's output differs from torch's, so {path} was not written. "
                "Export bare weights, as .safetensors."
            )
    with replacing(path) as file:
        file.write(data)


def _converted(module: TaskModule) -> Any:
    exporter_log = logging.getLogger("torch.onnx")
    level = exporter_log.level
    try:
        # The exporter warns of its own internals.
        exporter_log.setLevel(logging.ERROR)
        with warnings.catch_warnings(action="ignore"):
            program: Any = torch.onnx.export(
                module.net,
                (module.net_input(module.example_pixels(2)).contiguous(),),
                input_names=["input"],
                output_names=[module.output_name],
                dynamic_shapes=(dict(enumerate(module.free_axes)),),
                dynamo=True,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        cause = str(error.__cause__ or error).strip().splitlines()[0]
        raise RunError(
            f"torch cannot turn this net into ONNX: {cause}\nExport bare weights, as .safetensors."
        ) from error
    finally:
        exporter_log.setLevel(level)
    return program.model_proto


WRITERS = {
    ".onnx": write_onnx,
    ".safetensors": write_safetensors,
    ".pt": write_state_dict,
    ".pth": write_state_dict,
}
