"""Another program's face net in an ONNX file, and the pixels that it expects."""

from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from lit_tasks.core.errors import InputError
from lit_tasks.core.nn.onnx_net import OnnxNet, Session

ELEMENT_TYPES = {"tensor(float)": np.float32, "tensor(float16)": np.float16}
FIRST_LAYERS = {"Conv", "ConvInteger", "FusedConv", "Gemm", "MatMul", "QLinearConv"}
USUAL_SIDE = 112
Scaling = tuple[float, float]
"""The mean that is taken from pixels in 0..255, and the deviation that then divides them."""
RAW, UNIT, CENTRED = (0.0, 1.0), (0.0, 255.0), (127.5, 127.5)


class ReadyNet(OnnxNet):
    """From aligned square RGB faces in 0..1 to embeddings. It cannot be trained.

    Args:
        path: A model with one input, ``[N, 3, H, W]`` or ``[N, H, W, 3]``, and one output.
        session: That file, opened.
        scaling: By default insightface's, or none if the model starts with its own, as SFace does.
        bgr: Whether it takes blue first.

    Attributes:
        side: That of the faces that it takes. A narrower model sees their middle.
    """

    def __init__(
        self, path: Path, session: Session, scaling: Scaling | None = None, bgr: bool = False
    ) -> None:
        super().__init__(session)
        inputs, self.bgr = session.inputs, bgr
        shape = [side if isinstance(side, int) and side > 0 else 0 for side in inputs[0].shape]
        self._channels_last = len(shape) == 4 and shape[1] != 3 and shape[3] == 3
        batch, channels, *size = (
            [shape[n] for n in (0, 3, 1, 2)] if self._channels_last else [*shape, 0]
        )
        if (
            len(inputs) > 1
            or len(shape) != 4
            or channels != 3
            or inputs[0].type not in ELEMENT_TYPES
        ):
            raise _is_no_face_model(path, session)
        self.side, self._width = (length or USUAL_SIDE for length in size[:2])
        self._batch, self._dtype = batch, ELEMENT_TYPES[inputs[0].type]
        blank = self._as_input(np.zeros((batch or 1, 3, self.side, self.side)))
        outputs = session(blank)
        if len(outputs) > 1 or self._width > self.side or np.ndim(np.squeeze(outputs[0][0])) != 1:
            raise _is_no_face_model(path, session)
        self.embedding_size = outputs[0][0].size
        self.scaling = scaling or _own_scaling(path, inputs[0].name, blank)

    def forward(self, faces: Tensor) -> Tensor:
        mean, deviation = self.scaling
        pixels = self._as_input((faces.float().cpu().numpy() * 255 - mean) / deviation)
        size = self._batch or len(pixels)
        # A model with a fixed batch gets its last one filled up with repeats.
        batches = np.resize(pixels, (-(-len(pixels) // size), size, *pixels.shape[1:]))
        embeddings = np.concatenate([self.session(one)[0] for one in batches])
        return torch.from_numpy(embeddings[: len(pixels)]).flatten(1).float().to(faces.device)

    def _as_input(self, pixels: np.ndarray) -> np.ndarray:
        left = max(0, self.side - self._width) // 2
        pixels = pixels[:, :: -1 if self.bgr else 1, :, left : left + self._width]
        return (pixels.transpose(0, 2, 3, 1) if self._channels_last else pixels).astype(self._dtype)


def _own_scaling(path: Path, name: str, blank: np.ndarray) -> Scaling:
    """What a model must be given, judged by what it does to pixels before its first layer."""
    import onnx

    model = onnx.load(path)
    graph, reached = model.graph, {name}
    for place, node in enumerate(graph.node):  # noqa: B007
        if node.op_type in FIRST_LAYERS and node.input[0] in reached:
            break
        reached.update(node.output if reached.intersection(node.input) else ())
    else:
        return CENTRED
    kind, taken = ("DequantizeLinear", 3) if node.op_type == "QLinearConv" else ("Identity", 1)
    last = onnx.helper.make_node(kind, node.input[:taken], ["scaled pixels"])
    del graph.node[place:], graph.output[:]
    graph.node.append(last)
    graph.output.add(name=last.output[0])
    start = Session(model.SerializeToString())
    black, one, white = (start(blank + value)[0].astype(float).mean() for value in (0, 1, 255))
    step, span = abs(one - black), abs(white - black)
    # A quantised model clips white to its range, so the span alone does not tell.
    if step < span / 10 < 1 or black < -10:
        return RAW
    return UNIT if step > 1.5 and black < 0 else CENTRED


def _is_no_face_model(path: Path, session: Session) -> InputError:
    takes, gives = ([one.shape for one in ends] for ends in (session.inputs, session.outputs))
    return InputError(
        f"{path} takes {takes} and gives {gives[:3]}, so it is no face recognition model. "
        "Give one from a face to an embedding, such as insightface's w600k_r50.onnx."
    )
