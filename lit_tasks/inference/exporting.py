"""A module's net as an ONNX model or as bare weights, with what is needed to use it."""

import json
import logging
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save

from lit_tasks.core.checkpoint.format import KEY, description_beside
from lit_tasks.core.errors import InputError, RunError
from lit_tasks.core.io.files import atomic_write
from lit_tasks.core.io.paths import typed_path
from lit_tasks.core.module import TaskModule
from lit_tasks.core.nn.folding import agree
from lit_tasks.face.ready import is_onnx
from lit_tasks.inference.loading import for_inference

log = logging.getLogger(__name__)


OUTPUT_NAMES = {
    "classification": "logits",
    "face": "embeddings",
    "gait": "embeddings",
    "pose": "heatmaps",
}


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


@torch.no_grad()
def write_onnx(module: TaskModule, path: Path) -> None:
    """The net takes normalised float32 pixels. The file is written only if it agrees with torch."""
    try:
        import onnxruntime
        import onnxscript  # noqa: F401
    except ImportError as error:
        raise InputError('ONNX needs an extra: pip install "lit_tasks[onnx]".') from error
    model = _converted(module)
    model.metadata_props.add(key=KEY, value=json.dumps(metadata(module)))
    data = model.SerializeToString()
    session = onnxruntime.InferenceSession(data, providers=["CPUExecutionProvider"])
    # Other sizes than the one traced, which shows that the axes are free.
    for size in (1, 3):
        pixels = module.example_pixels(size)
        (found,) = session.run(None, {"input": module.normalize(pixels).numpy()})
        if not agree(torch.from_numpy(found), module(pixels)):
            raise RunError(
                f"The ONNX model's output differs from torch's, so {path} was not written. "
                "Export bare weights, as .safetensors."
            )
    with atomic_write(path) as file:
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
                (module.normalize(module.example_pixels(2)).contiguous(),),
                input_names=["input"],
                output_names=[OUTPUT_NAMES[module.task]],
                dynamic_shapes=(module.dynamic_axes,),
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
    if not isinstance(ckpt_path, TaskModule) and is_onnx(ckpt_path):
        raise InputError(f"{ckpt_path} is an ONNX model already. Export a checkpoint.")
    if not isinstance(ckpt_path, TaskModule) and typed_path(ckpt_path).resolve() == path.resolve():
        raise InputError(f"{path} is the file to be read. Choose another --output.")
    WRITERS[path.suffix.lower()](for_inference(ckpt_path, config, data_root, trust), path)
    checked = ", which gives the same output as torch" * (path.suffix.lower() == ".onnx")
    log.info(f"Wrote {path}{checked}.")
    return path
