"""Reading and editing an ONNX graph, and measuring the values that pass through it."""

from collections.abc import Iterable
from itertools import count
from typing import Any, NamedTuple

import numpy as np
import onnx_ir as ir
from onnx.helper import make_node
from onnx.numpy_helper import from_array

from lit_tasks.core.nn.onnx_net import Session
from lit_tasks.inference.onnx_graph import NET

_numbers = count()


class Channels(NamedTuple):
    """Statistics ``[C]`` of each channel of a value."""

    low: np.ndarray
    high: np.ndarray
    mean: np.ndarray

    @property
    def reach(self) -> np.ndarray:
        return np.maximum(-self.low, self.high)


def array(value: ir.Value | None) -> Any:
    """A constant's numbers, or None for any other value."""
    tensor = None if value is None else ir.convenience.get_const_tensor(value)
    return None if tensor is None else tensor.numpy()


def rank(value: ir.Value) -> int:
    """Its number of axes, or 0 if that is not known."""
    return value.meta.get("rank") or len(value.shape or ())


def operands(node: ir.Node) -> list[Any]:
    return list(node.inputs)


def is_layer(node: ir.Node | None, *kinds: str) -> bool:
    """Whether it is a convolution or a linear layer of the net, with fixed float32 weights."""
    if node is None or node.op_type not in (kinds or ("Conv", "Gemm", "MatMul")):
        return False
    if not str(node.name).startswith(NET) or not rank(operands(node)[0]):
        return False
    weights, *bias = (array(one) for one in node.inputs[1:] if one is not None)
    if weights is None or weights.dtype != np.float32 or any(one is None for one in bias):
        return False
    usual = {"transA": 0, "alpha": 1, "beta": 1}
    is_usual = all(setting(node, name, value) == value for name, value in usual.items())
    return is_usual and (node.op_type == "Conv" or weights.ndim == 2)


def setting(node: ir.Node, name: str, default: Any) -> Any:
    return node.attributes[name].value if name in node.attributes else default


def is_turned(layer: ir.Node) -> bool:
    """Whether it stores its weights as ``[inputs, outputs]``."""
    return layer.op_type != "Conv" and not setting(layer, "transB", 0)


def set_weights(layer: ir.Node, weights: np.ndarray) -> None:
    layer.replace_input_with(1, constant(layer, weights.T if is_turned(layer) else weights))


def parameters(layer: ir.Node) -> tuple[np.ndarray, np.ndarray]:
    """The weights as ``[outputs, inputs of a group, ...]``, and the bias, which may be zeros."""
    weights = array(layer.inputs[1])
    weights = weights.T if is_turned(layer) else weights
    bias = array(layer.inputs[2]) if len(layer.inputs) > 2 else None
    return weights, np.zeros(len(weights), np.float32) + (0 if bias is None else bias.ravel())


def for_weights(layer: ir.Node, of_inputs: np.ndarray) -> np.ndarray:
    """A number for each input channel, in a shape that multiplies the layer's weights."""
    weights, groups = parameters(layer)[0], setting(layer, "group", 1)
    rows = of_inputs.reshape(groups, -1).repeat(len(weights) // groups, 0)
    return rows.reshape(*rows.shape, *[1] * (weights.ndim - 2))


def constant(node: ir.Node, numbers: Any, dtype: Any = np.float32) -> ir.Value:
    """A new initializer in the node's graph."""
    tensor = ir.tensor(np.array(numbers, dtype, order="C"), name=f"int8_{next(_numbers)}")
    shape, kind = ir.Shape(np.shape(numbers)), ir.TensorType(tensor.dtype)
    value = ir.Value(name=tensor.name, shape=shape, type=kind, const_value=tensor)
    node.graph.register_initializer(value)  # type: ignore[union-attr]
    return value


def before(node: ir.Node, kind: str, *inputs: Any, **settings: Any) -> ir.Value:
    """The output of a new node. An array among its inputs becomes an initializer."""
    given = [constant(node, x, x.dtype) if isinstance(x, np.ndarray) else x for x in inputs]
    new = ir.node(kind, given, settings, name=f"{NET}{kind}_int8_{next(_numbers)}")
    new.outputs[0].name = f"int8_{next(_numbers)}"
    # Only its number of axes is ever read, and that is the same.
    new.outputs[0].meta["rank"] = rank(given[0])
    node.prepend(new)
    return new.outputs[0]


def become(node: ir.Node, kind: str, *inputs: Any, **settings: Any) -> None:
    """Have a node compute its output in another way."""
    node.op_type = kind
    node.resize_inputs(len(inputs))
    for place, one in enumerate(inputs):
        node.replace_input_with(place, constant(node, one) if isinstance(one, np.ndarray) else one)
    node.attributes.clear()
    for attribute in ir.convenience.convert_attributes(settings):
        node.attributes.add(attribute)


def measured(
    model: ir.Model, axes: dict[ir.Value, int], batches: Iterable[np.ndarray]
) -> dict[ir.Value, Channels]:
    """The statistics of some values, whose channels lie along those axes, over all batches."""
    if not axes:
        return {}
    probe = ir.to_proto(model)
    del probe.graph.output[:]
    # Reducing in the graph, so that all activations need not be in memory at once.
    for value, axis in axes.items():
        others = from_array(np.delete(np.arange(rank(value)), axis), f"{value.name} axes")
        probe.graph.initializer.append(others)
        for kind in ("ReduceMin", "ReduceMax", "ReduceMean"):
            name = probe.graph.output.add(name=f"{value.name} {kind}").name
            given = [str(value.name), others.name]
            probe.graph.node.append(make_node(kind, given, [name], keepdims=0))
    runs = list(zip(*map(Session(probe.SerializeToString()), batches), strict=True))
    return {
        value: Channels(np.min(low, 0), np.max(high, 0), np.mean(mean, 0))
        for value, low, high, mean in zip(axes, runs[::3], runs[1::3], runs[2::3], strict=True)
    }
