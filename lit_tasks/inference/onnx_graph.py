"""A module as an ONNX model, traced from the code that ``predict`` runs and checked against it."""

import logging
import warnings
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn

from lit_tasks.core.errors import InputError, RunError
from lit_tasks.core.module import TaskModule
from lit_tasks.core.nn.folding import TOLERANCE, agree
from lit_tasks.core.nn.onnx_net import NEEDS_EXTRA, PIXELS, Session

if TYPE_CHECKING:
    from onnx import ModelProto

NET = "net/"
"""How the names of the net's own nodes start, unlike those of the nodes before and after it."""
BARE_OUTPUTS = {
    "classification": "logits",
    "face": "embeddings",
    "gait": "embeddings",
    "pose": "heatmaps",
}


@torch.no_grad()
def onnx_model(module: TaskModule, bare: bool = False) -> "ModelProto":
    """From uint8 pixels to what ``infer`` gives, or if ``bare`` the net alone. It has no metadata.

    The net is in it once, also with a flip test. The module must be in evaluation mode.
    """
    try:
        import onnxscript  # noqa: F401
    except ImportError as error:
        raise InputError(NEEDS_EXTRA) from error
    model = _bare(module) if bare else _whole(module)
    session = Session(model.SerializeToString())
    # Other sizes than the one traced, which shows that the axes are free.
    for pixels in map(module.example_pixels, (1, 3)):
        found = session((module.normalize(pixels) if bare else pixels).numpy())
        expected = [module(pixels)] if bare else _outputs(module, pixels)
        for output, values, wanted in zip(session.outputs, found, expected, strict=True):
            if not _agree(output.name, torch.from_numpy(values), wanted):
                raise RunError(
                    f"The ONNX model's output {output.name} differs from torch's, so it was not "
                    f"written. {_remedy(bare)}"
                )
    return model


def _outputs(module: TaskModule, pixels: Tensor) -> list[Any]:
    """The answer is ``predict_step``'s, which a subclass may have changed."""
    _, *others = module.infer(pixels, everything=True).values()
    return [module.predict_step(pixels), *others]


def _agree(name: str, found: Tensor, expected: Tensor) -> bool:
    if name != "keypoints" or found.shape != expected.shape:
        return agree(found, expected)
    # Noise gives flat heatmaps, on which rounding can move a few points to another peak.
    errors = (found - expected).abs().amax(-1)
    return bool(errors.median() <= TOLERANCE * expected.abs().max())


def _bare(module: TaskModule) -> "ModelProto":
    example = module.normalize(module.example_pixels(2)).contiguous()
    names = [BARE_OUTPUTS[module.task]]
    program = _traced(module.net, example, "input", names, module.dynamic_axes)
    return _finished(program, set(program.model.graph))


class _Inference(nn.Module):
    """``infer``'s outputs, and after them the input and the output of each call of the net."""

    def __init__(self, module: TaskModule) -> None:
        super().__init__()
        self.module = module

    def forward(self, pixels: Tensor) -> tuple[Tensor, ...]:
        ends: list[Tensor] = []

        def note(_: nn.Module, inputs: tuple[Tensor, ...], output: Any) -> None:
            if isinstance(output, Tensor):
                ends.extend([inputs[0], output])

        with self.module.net.register_forward_hook(note):
            outputs = self.module.infer(pixels, everything=True)
        return *outputs.values(), *ends


def _whole(module: TaskModule) -> "ModelProto":
    from onnxscript.optimizer import remove_unused_nodes

    example = module.example_pixels(2)
    names = list(module.infer(example, everything=True))
    program = _traced(_Inference(module).eval(), example, PIXELS, names, module.dynamic_axes)
    graph = program.model.graph
    ends = [graph.outputs.pop(len(names)) for _ in graph.outputs[len(names) :]]
    inside: set[Any] = set()
    for given, made in zip(ends[::2], ends[1::2], strict=True):
        inside |= _ancestors([made]) - _ancestors([given])
    remove_unused_nodes(program.model)
    return _finished(program, inside)


def _ancestors(values: Iterable[Any]) -> set[Any]:
    """The nodes that some values are computed by."""
    nodes, waiting = set(), list(values)
    while waiting:
        if (node := waiting.pop().producer()) is not None and node not in nodes:
            nodes.add(node)
            waiting += [value for value in node.inputs if value is not None]
    return nodes


def _finished(program: Any, net_nodes: set[Any]) -> "ModelProto":
    for node in program.model.graph:
        node.name = f"{NET * (node in net_nodes)}{node.name}"
        # The exporter's notes are stack traces, with the paths of this machine.
        node.metadata_props.clear()
    return program.model_proto


def _traced(
    layers: nn.Module, example: Tensor, input: str, outputs: list[str], axes: dict[int, str]
) -> Any:
    exporter_log = logging.getLogger("torch.onnx")
    level = exporter_log.level
    try:
        # The exporter warns of its own internals.
        exporter_log.setLevel(logging.ERROR)
        with warnings.catch_warnings(action="ignore"):
            return torch.onnx.export(
                layers,
                (example,),
                input_names=[input],
                output_names=outputs,
                dynamic_shapes=(axes,),
                dynamo=True,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        cause = str(error.__cause__ or error).strip().splitlines()[0]
        if "inferred a static shape" in str(error):
            raise RunError(
                "The net's code fixes the batch size or the frames, so it cannot be exported to "
                "ONNX. Write x.shape[0] in place of len(x), or export its weights as .safetensors."
            ) from error
        raise RunError(
            f"torch cannot turn this model into ONNX: {cause}\n{_remedy(bare=input != PIXELS)}"
        ) from error
    finally:
        exporter_log.setLevel(level)


def _remedy(bare: bool) -> str:
    return f"Export {'' if bare else 'the net with --bare true, or '}its weights as .safetensors."
