"""A graph's layers in int8, in ONNX's standard form of QuantizeLinear and DequantizeLinear.

ONNX Runtime's own quantiser is not used: it has no statistics by channel to correct a bias with,
and it also rounds the outputs of linear layers and heatmaps.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import onnx_ir as ir
from onnx_ir.passes.common import RemoveUnusedNodesPass

from lit_tasks.inference.int8.graph import (
    Channels,
    before,
    for_weights,
    is_layer,
    is_turned,
    measured,
    operands,
    parameters,
    setting,
)
from lit_tasks.inference.int8.rewriting import rewrite

# Without VNNI, x86 adds two products in 16 bits, which weights of 8 bits would overflow.
LARGEST_WEIGHT, LARGEST_DEPTHWISE_WEIGHT, LARGEST_BIAS = 64, 127, 2**30
# These have int8 kernels too. The first kind only picks values, so it keeps their steps.
PICKING, COMPUTING = ("MaxPool", "Resize"), ("Add", "Concat", "LeakyRelu", "Relu")
# Of all the weights.
SMALL_HEAD = 0.1
SMALLEST_PATCH = 4


class Steps(NamedTuple):
    """A value is ``(its uint8 - zero) * size``."""

    size: np.ndarray
    zero: np.ndarray

    @staticmethod
    def over(channels: Channels) -> "Steps":
        low, high = min(0, channels.low.min()), max(0, channels.high.max())
        size = (high - low) / 255 or 1
        return Steps(np.array(size, np.float32), np.array(round(-low / size), np.uint8))


def to_int8(model: ir.Model, batches: Sequence[np.ndarray]) -> int:
    """Change a model in place, for inputs like those. Returns how many layers are in int8."""
    rewrite(model, batches)
    RemoveUnusedNodesPass()(model)
    layers = _layers(model.graph)
    made = _made_in_int8(model.graph, layers)
    axes = dict.fromkeys(made, 1)
    axes |= {operands(node)[0]: 1 if node.op_type == "Conv" else -1 for node in layers}
    found = measured(model, axes, batches)
    steps = {value: Steps.over(found[made.get(value, value)]) for value in axes}
    for layer in layers:
        given = operands(layer)[0]
        _round_parameters(layer, steps[given], found[given].mean)
    for value in axes:
        # Float values stay exact for their other readers, as a transformer's residuals do.
        _round_value(value, steps[value], None if value in made else layers)
    model.graph.sort()
    RemoveUnusedNodesPass()(model)
    return len(layers)


def _layers(graph: ir.Graph) -> dict[ir.Node, None]:
    """All but two kinds that are little work and need their precision.

    Small last layers give such outputs as heatmaps, which place a point within a pixel. A
    transformer's embedding of patches would cause as much error as all its other layers.
    """
    layers = [node for node in graph if is_layer(node) and not _embeds_patches(node)]
    sizes = {node: parameters(node)[0].size for node in layers}
    inner: set[ir.Node] = set()
    for node in reversed(graph):
        if node in inner or node in sizes:
            inner.update(node.predecessors())
    last = sum(size for node, size in sizes.items() if node not in inner)
    is_small = last < SMALL_HEAD * sum(sizes.values())
    return dict.fromkeys(node for node in layers if node in inner or not is_small)


def _embeds_patches(layer: ir.Node) -> bool:
    return min(setting(layer, "strides", [1])) >= SMALLEST_PATCH


def _made_in_int8(graph: ir.Graph, layers: dict[ir.Node, None]) -> dict[ir.Value, ir.Value]:
    """The 8-bit outputs, each with the value whose range it has. Linear layers give floats."""
    made: dict[ir.Value, ir.Value] = {}
    for node in graph:
        output, inputs = node.outputs[0], operands(node)
        picks = node.op_type in PICKING and setting(node, "mode", "nearest") == "nearest"
        if picks and inputs[0] in made:
            made[output] = made[inputs[0]]
        elif (node.op_type == "Conv" and node in layers) or (
            node.op_type in COMPUTING and all(one in made for one in inputs)
        ):
            made[output] = output
            # Rounding to a range from 0 is a ReLU already, so one kernel does both.
            if node.op_type == "Relu" and len(inputs[0].uses()) == 1:
                del made[inputs[0]]
    return made


def _round_parameters(layer: ir.Node, given: Steps, means: np.ndarray) -> None:
    """Each output has its own step, and its bias makes up for the mean error of the rounding."""
    weights, bias = parameters(layer)
    largest = LARGEST_DEPTHWISE_WEIGHT if weights.shape[1] == 1 else LARGEST_WEIGHT
    sizes = np.abs(weights).reshape(len(weights), -1).max(1) / largest
    sizes = np.maximum(sizes, np.abs(bias) / given.size / LARGEST_BIAS)
    sizes = np.where(sizes > 1e-20, sizes, 1).astype(np.float32)
    whole = _rounded((weights.T / sizes).T).clip(-largest, largest)
    errors = ((whole.T * sizes).T - weights) * for_weights(layer, means)
    bias = bias - errors.reshape(len(weights), -1).sum(1)

    def stored(numbers: np.ndarray, sizes: np.ndarray, axis: int = 0) -> ir.Value:
        zeros = np.zeros(len(sizes), numbers.dtype)
        return before(layer, "DequantizeLinear", numbers, sizes, zeros, axis=axis)

    whole, turned = whole.astype(np.int8), is_turned(layer)
    layer.replace_input_with(1, stored(whole.T if turned else whole, sizes, int(turned)))
    if layer.op_type != "MatMul":
        sizes = sizes * given.size
        layer.resize_inputs(3)
        layer.replace_input_with(2, stored((bias / sizes).round().astype(np.int32), sizes))


def _rounded(weights: np.ndarray) -> np.ndarray:
    """Whole numbers that keep each kernel's sum, since neighbouring pixels are much alike.

    This is the kernel step of SQuant (Guo et al., 2022).
    """
    kernels = weights.reshape(*weights.shape[:2], -1)
    whole = np.floor(kernels)
    rests = kernels - whole
    places = (-rests).argsort(2).argsort(2)
    return (whole + (places < rests.sum(2, keepdims=True).round())).reshape(weights.shape)


def _round_value(value: ir.Value, steps: Steps, readers: dict[ir.Node, None] | None) -> None:
    uses = [use for use in value.uses() if readers is None or use.node in readers]
    if uses:
        whole = before(uses[0].node, "QuantizeLinear", value, *steps)
        rounded = before(uses[0].node, "DequantizeLinear", whole, *steps)
        for node, place in uses:
            node.replace_input_with(place, rounded)
