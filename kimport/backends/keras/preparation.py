"""Rewrite a graph until each operation has a node or a layer in Keras."""

import math
from typing import Any

import numpy as np
from msgspec.structs import replace

from kimport.backends.keras.nodes import Inexpressible, call_layer
from kimport.backends.keras.operations import ACTIVATIONS, OPERATIONS
from kimport.backends.keras.precision import FLOAT32_MAX, in_32_bits
from kimport.backends.keras.sizes import without_open_sizes
from kimport.backends.keras.wiring import KerasLayer
from kimport.graph import Builder, Graph, Node, Tensor, ops, passes
from kimport.graph.passes.host import needs_host
from kimport.graph.passes.padding import pad_with_slices, with_other_crops


def prepared(graph: Graph) -> Graph:
    for rule in (_simpler, in_32_bits):
        graph = passes.rewrite(passes.expand(graph, _is_native), rule)
    return without_open_sizes(graph)


def _is_native(node: Node) -> bool:
    op = node.op
    if isinstance(op, ops.Activation):
        return op.function in ACTIVATIONS
    return type(op) in OPERATIONS or isinstance(op, ops.Dropout | ops.InRange)


def _simpler(graph: Builder, node: Node, inputs: list[Any]) -> Tensor | None:
    match op := node.op:
        case ops.Foreign():
            raise Inexpressible(node.scope, "runs your own JAX code")
        case ops.Conv():
            return _convolution(graph, op, *inputs)
        case ops.ConvTranspose():
            # Keras's `valid` result is at least a stride long for each cell.
            pairs = zip(op.spans(inputs[1]), op.strides, strict=True)
            crops = tuple((0, min(span - stride, 0)) for span, stride in pairs)
            return with_other_crops(graph, op, crops, *inputs)
        case ops.Pool() if op.padding != "same" and np.any(op.padding):
            return _padded_pooling(graph, op, op.padding, *inputs)
        case ops.Pad() if op.mode != "constant":
            return pad_with_slices(graph, op, *inputs)
        case ops.InRange():
            return op.from_start(graph, *inputs)
        case ops.Dropout():
            return _dropout(graph, op, *inputs)
        case ops.Random():
            return _noise(graph, op, inputs)
        case ops.Host() if node.scope[-1].kind == "Tokenizer":
            raise Inexpressible(
                node.scope,
                "splits, skips and pads words as TextVectorization cannot. Export the model without "
                "preprocess=, and number the texts with kimport.text",
            )
        case ops.Host() | ops.Constant() | ops.Pointwise() if needs_host(node):
            raise Inexpressible(node.scope, "works on strings or hashes in a way that no Keras layer does")
    return None


def _convolution(graph: Builder, op: ops.Conv, x: Tensor, kernel: Tensor, bias: Tensor | None) -> Tensor:
    """Keras pads as TensorFlow does or not at all, and has no stride beside a dilation."""
    none = ((0, 0),) * len(op.strides)
    is_depthwise = kernel.shape[1] == 1 and x.rank <= 4 and len(set(op.strides)) == 1
    if op.groups > 1 and not is_depthwise:  # only Keras's layer has groups
        axis = op.channel_axis(x)
        pairs = zip(graph.split(x, op.groups, axis), graph.split(kernel, op.groups, 0), strict=True)
        parts = [_convolution(graph, replace(op, groups=1), *pair, None) for pair in pairs]
        return op.biased(graph, graph.concat(parts, axis), bias)
    is_dilated = max(op.dilations) > 1
    if (op.padding != "same" or is_dilated) and (pads := op.pads(x, kernel)) is not None:
        x, op = op.padded(graph, x, pads), replace(op, padding=none)
    if not is_dilated or op.padding == "same":
        return op.biased(graph, graph.apply(op, x, kernel, None), bias)
    y = graph.apply(replace(op, strides=(1,) * len(none)), x, kernel, None)
    for axis, stride in zip(op.spatial_axes(y), op.strides, strict=True):
        y = graph.slice(y, axis, step=stride)
    return op.biased(graph, y, bias)


def _padded_pooling(graph: Builder, op: ops.Pool, pads: ops.Pads, x: Tensor) -> Tensor:
    unpadded = replace(op, padding=((0, 0),) * len(pads))
    if op.reduction == "max":
        return graph.apply(unpadded, op.padded(graph, x, pads, -FLOAT32_MAX))
    sizes = [graph.size(x, axis) if axis in op.spatial_axes(x) else 1 for axis in range(x.rank)]
    shares = graph.apply(unpadded, op.padded(graph, graph.full(sizes, 1, x.dtype), pads))
    return graph.apply(unpadded, op.padded(graph, x, pads)) / shares


def _dropout(graph: Builder, op: ops.Dropout, x: Tensor) -> Tensor:
    shape = [1 if axis in op.shared_axes else None for axis in range(x.rank)] if op.shared_axes else None
    class_name = "AlphaDropout" if op.kind == "alpha" else "Dropout"
    layer = KerasLayer(class_name, {"rate": op.rate, "noise_shape": shape}, "dropout", is_added=True)
    return call_layer(graph, layer, [x], {}, [x.type])[0]


def _noise(graph: Builder, op: ops.Random, sizes: list[Tensor]) -> Tensor:
    """Keras has no node that draws numbers, but a layer does."""
    zeros = graph.full(sizes, 0, op.dtype)
    layer = KerasLayer("GaussianNoise", {"stddev": 1.0}, "noise", is_added=True)
    (normal,) = call_layer(graph, layer, [zeros], {"training": True}, [zeros.type])
    return normal if op.distribution == "normal" else (graph.math("erf", normal * math.sqrt(0.5)) + 1) / 2
