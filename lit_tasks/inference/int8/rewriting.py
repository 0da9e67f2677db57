"""The same function in a form that ONNX Runtime runs fast, and accurately, in int8."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import chain
from typing import Any

import numpy as np
import onnx_ir as ir

from lit_tasks.inference.int8.graph import (
    array,
    become,
    before,
    constant,
    for_weights,
    is_layer,
    measured,
    operands,
    parameters,
    rank,
    set_weights,
    setting,
)

# Activations for which f(k x) = k f(x), so that a channel's scale can pass through them.
SCALABLE = ("Relu", "PRelu", "LeakyRelu")
# A channel that hardly stirs in calibration may do so later.
FAINTEST = 1 / 8
# In input channels. Beyond that width the zeros cost more than they save.
NARROW_GROUP, WIDEST_UNGROUPED = 4, 256


def rewrite(model: ir.Model, batches: Sequence[np.ndarray]) -> None:
    """Change a model in place. Its outputs stay the same, for any input."""
    for node in list(model.graph):
        if node.op_type == "BatchNormalization":
            _norm_as_convolution(node)
    _balance(model, batches)
    for node in list(model.graph):
        if node.op_type == "PRelu":
            _prelu_as_convolution(node)
        elif is_layer(node, "Conv"):
            _without_narrow_groups(node)
            _with_whole_quads(node)


def _depthwise(factors: np.ndarray, value: ir.Value) -> np.ndarray:
    """The weights of a convolution that multiplies each channel by its factor."""
    return factors.reshape(-1, *[1] * (rank(value) - 1)).astype(np.float32)


def _norm_as_convolution(norm: ir.Node) -> None:
    """One before a padded convolution cannot be folded into it, and has no int8 kernel."""
    maps, *rest = operands(norm)
    numbers = list(map(array, rest))
    if rank(maps) > 2 and all(one is not None for one in numbers):
        gain, bias, mean, variance = numbers
        gain = gain / np.sqrt(variance + setting(norm, "epsilon", 1e-5))
        become(norm, "Conv", maps, _depthwise(gain, maps), bias - mean * gain, group=len(gain))


def _slopes(prelu: ir.Node) -> np.ndarray | None:
    """One for each channel, if it follows a convolution."""
    maps, slopes = operands(prelu)[0], array(prelu.inputs[1])
    if slopes is None or not is_layer(maps.producer(), "Conv"):
        return None
    weights, _ = parameters(maps.producer())
    is_by_channel = slopes.shape[1 - weights.ndim :] == (slopes.size, *[1] * (weights.ndim - 2))
    return np.resize(slopes, len(weights)) if slopes.size == 1 or is_by_channel else None


def _prelu_as_convolution(prelu: ir.Node) -> None:
    """``x + relu((slope - 1) x)``, which is PReLU for slopes up to 1.

    ONNX Runtime has no int8 PReLU, and its float one takes longer than the convolutions.
    """
    maps, slopes = operands(prelu)[0], _slopes(prelu)
    if slopes is not None and (slopes.max() <= 1 or prelu.meta.get("mirrored")):
        weights = _depthwise(slopes - 1, maps)
        scaled = before(prelu, "Conv", maps, weights, group=len(slopes))
        rectified = before(prelu, "Relu", scaled)
        become(prelu, "Add", maps, rectified)


def _without_narrow_groups(conv: ir.Node) -> None:
    """ONNX Runtime takes one group at a time. One convolution, with zeros between, is faster."""
    weights, groups = parameters(conv)[0], setting(conv, "group", 1)
    if groups > 1 and 1 < weights.shape[1] <= min(NARROW_GROUP, WIDEST_UNGROUPED / groups):
        by_group = np.stack(np.split(weights, groups))
        blocks = np.einsum("goi...,gh->gohi...", by_group, np.eye(groups))
        set_weights(conv, blocks.reshape(len(weights), -1, *weights.shape[2:]))
        del conv.attributes["group"]


def _with_whole_quads(conv: ir.Node) -> None:
    """The fast kernel takes channels in fours, so an image gets more, which are zeros."""
    weights = parameters(conv)[0]
    if setting(conv, "group", 1) == 1 and (lacking := -weights.shape[1] % 4):
        pads = np.zeros((weights.ndim, 2), np.int64)
        pads[1, 1] = lacking
        conv.replace_input_with(0, before(conv, "Pad", conv.inputs[0], pads.T.ravel()))
        set_weights(conv, np.pad(weights, pads))


def _balance(model: ir.Model, batches: Sequence[np.ndarray]) -> None:
    """Even out a value's channels, which share its 256 steps, and undo that in the next weights.

    This is Nagel et al.'s equalisation (2019) between convolutions, and SmoothQuant (Xiao et al.,
    2023) before linear layers.
    """
    readers: dict[ir.Value, list[ir.Node]] = defaultdict(list)
    for layer in filter(is_layer, model.graph):
        readers[operands(layer)[0]].append(layer)
    linear = [value for value, own in readers.items() if all(n.op_type != "Conv" for n in own)]
    sources = {value: source for value in readers if (source := _scalable_source(value))}
    # What a ReLU cuts off is never stored, but a PReLU's input is.
    stored = {
        value: [value] if value.producer().op_type == "Relu" else [value, source.outputs[0]]  # type: ignore[union-attr]
        for value, source in sources.items()
    }
    axes = dict.fromkeys(linear, -1) | dict.fromkeys(chain(*stored.values()), 1)
    found = measured(model, axes, batches)
    for value in (*linear, *sources):
        own = readers[value]
        factors = _factors(np.max([found[one].reach for one in stored.get(value, [value])], 0), own)
        if value in sources:
            factors = _divide_outputs(sources[value], value.producer(), factors)
        else:
            divided = before(own[0], "Mul", value, 1 / factors)
            for reader in own:
                reader.replace_input_with(0, divided)
        for reader in own:
            set_weights(reader, parameters(reader)[0] * for_weights(reader, factors))


def _factors(reach: np.ndarray, readers: Sequence[ir.Node]) -> np.ndarray:
    """What to divide each channel by.

    A depthwise layer undoes any factor without loss. Another's weights would get as uneven as the
    channels were, so the two go halves.
    """
    reach = np.maximum(reach / (reach.max() or 1), FAINTEST)
    is_depthwise = all(parameters(reader)[0].shape[1] == 1 for reader in readers)
    return reach if is_depthwise else np.sqrt(reach)


def _scalable_source(value: ir.Value) -> ir.Node | None:
    """The convolution that a value comes from, if only convolutions would notice a scale."""
    source = value.producer()
    if value.is_graph_output() or not all(is_layer(n, "Conv") for n in value.consumers()):
        return None
    if source is not None and source.op_type in SCALABLE:
        inner = operands(source)[0]
        source = inner.producer() if len(inner.uses()) == 1 else None
    return source if is_layer(source, "Conv") else None


def _divide_outputs(conv: ir.Node, activation: Any, factors: np.ndarray) -> np.ndarray:
    """Divide by the factors, and return them with the signs that a PReLU needs.

    Above a slope of 1, PReLU's rewritten form gives ``-prelu(-x)``, so such a channel is negated.
    """
    if activation.op_type == "PRelu" and (slopes := _slopes(activation)) is not None:
        factors, activation.meta["mirrored"] = np.where(slopes > 1, -factors, factors), True
    weights, bias = parameters(conv)
    set_weights(conv, (weights.T / factors).T)
    conv.resize_inputs(3)
    conv.replace_input_with(2, constant(conv, bias / factors))
    return factors
