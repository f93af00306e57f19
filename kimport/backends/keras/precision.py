"""Keras on JAX has 32 bits, whatever a file asks for. Keep the digits that matter, or refuse."""

from typing import Any

import numpy as np
from msgspec.structs import replace

from kimport.backends.exported import Exported
from kimport.backends.keras.nodes import Inexpressible
from kimport.graph import Array, Builder, Node, Params, Tensor, ops, scope_path
from kimport.layers.base import Layer, Path
from kimport.layers.network import Input, Network, transform_network

_HASHING = ("Hashing", "HashedCrossing", "IntegerLookup", "DenseFeatures", "SequenceFeatures")
_MOST_ROUNDING = 1e-4
FLOAT32_MAX = float(np.finfo(np.float32).max)
_LARGEST_BESIDE_INPUT = 100.0  # a larger mean, bias or factor tells of inputs whose last digits matter
_WEIGHTED_SUMS = (ops.Conv, ops.ConvTranspose, ops.Einsum, ops.Linear, ops.MatMul, ops.Recurrent)
_MOVES = (
    *(ops.BroadcastTo, ops.Concat, ops.ExpandDims, ops.Flip, ops.Gather, ops.Pad, ops.Pool, ops.Repeat),
    *(ops.Reshape, ops.Slice, ops.Squeeze, ops.Transpose),
)


def in_float32(exported: Exported) -> tuple[Network, Params]:
    """A float64 model, narrowed. Inside, that rounds as any float32 model does; its inputs need care."""
    _require_tolerant_inputs(exported)

    def narrowed(path: Path, layer: Layer) -> Layer:
        return replace(layer, dtype="float32") if _takes_float64(layer) else layer

    params = {
        path: {name: x.astype(np.float32) if x.dtype == np.float64 else x for name, x in own.items()}
        for path, own in exported.params.items()
    }
    return transform_network(exported.network, narrowed), params


def _takes_float64(layer: Layer) -> bool:
    """A scaler's input does not count: `in_32_bits` looks after that."""
    return isinstance(layer, Input) and layer.dtype == "float64" and not layer.raw_values


def _require_tolerant_inputs(exported: Exported) -> None:
    """Up to its first weights, nothing may cancel the leading digits of an input, or magnify the last."""
    pairs = zip(exported.graph.inputs, exported.network.input_layers, strict=True)
    raw = {x for x, layer in pairs if "float" in layer.dtype and not layer.raw_values}
    for node in exported.graph.nodes:
        op, count = node.op, sum(x in raw for x in node.operands)
        if not count or isinstance(op, ops.Size):
            continue
        keeps_apart = count == 1 and isinstance(op, (ops.Pointwise, ops.BatchNorm, *_WEIGHTED_SUMS))
        beside = [x.value for x in node.operands if x.value is not None and x.dtype == "float64"]
        beside += exported.params.get(scope_path(node.scope), {}).values()
        is_tame = all(np.abs(x).max(initial=0) <= _LARGEST_BESIDE_INPUT for x in beside)
        if not ((keeps_apart or isinstance(op, _MOVES)) and is_tame):
            raise Inexpressible(
                node.scope,
                "may need the float64 digits of an input, which Keras on JAX silently drops. If float32 is "
                'exact enough, ask for it with dtype="float32" (--dtype float32)',
            )
        if not isinstance(op, _WEIGHTED_SUMS):
            raw.update(y for y in node.outputs if y.dtype == "float64")


def in_32_bits(graph: Builder, node: Node, inputs: list[Any]) -> Tensor | None:
    """Keras's nodes compute in 32 bits, whatever they are given."""
    op = node.op
    known = node.value
    is_large = known is not None and known.dtype.kind in "iu" and (known != known.astype(np.int32)).any()
    is_product = getattr(op, "function", None) == "multiply" and node.types[0].dtype == "int64"
    if is_large or (is_product and any(frame.kind in _HASHING for frame in node.scope)):
        raise Inexpressible(node.scope, "computes with integers of 64 bits, and Keras's nodes have 32")
    if _with_constant(node, "multiply", "divide") and _with_constant(
        node.operands[0].node, "add", "subtract"
    ):
        raw, offset = node.operands[0].node.operands
        factor = inputs[1].value if _with_constant(node, "multiply") else 1 / inputs[1].value
        _require_digits(node, raw, np.asarray(offset.value), factor)
    if not _with_constant(node, "add", "subtract"):
        return None
    x, function = inputs[0], getattr(op, "function", "")
    if not (_with_constant(x.node, "multiply") and np.all(x.node.operands[1].value)):
        return _shifted(graph, function, x, inputs[1].value)
    raw, scale = x.node.operands  # the product of a raw value would be rounded before the offset cancels it
    _require_digits(node, raw, inputs[1].value / scale.value, np.asarray(scale.value))
    return graph.math("multiply", _shifted(graph, function, raw, inputs[1].value / scale.value), scale)


def _with_constant(node: Node, *functions: str) -> bool:
    """Whether it is such a function of a float64 tensor and a constant."""
    is_such = isinstance(node.op, ops.Elementwise) and node.op.function in functions
    return is_such and node.types[0].dtype == "float64" and node.operands[1].value is not None


def _shifted(graph: Builder, function: str, x: Tensor, offset: Array) -> Tensor:
    """A large mean comes off in two parts. The step between keeps compilers from joining them again."""
    coarse = offset.astype(np.float32).astype(np.float64)
    moved = graph.math(function, x, coarse)
    if (coarse == offset).all():
        return moved
    return graph.math(function, graph.math("maximum", moved, -FLOAT32_MAX), offset - coarse)


def _require_digits(node: Node, x: Tensor, offset: Array, factor: Array) -> None:
    """Keras on JAX rounds a model's input to float32, before anything can take a mean off."""
    while x.dtype == "float64" and x.node.operands:
        x = x.node.operands[-1 if getattr(x.node.op, "function", "") == "where" else 0]
    error = np.max(np.spacing(np.abs(offset).astype(np.float32)) / 2 * np.abs(factor))
    if x.dtype == "float64" and error > _MOST_ROUNDING:
        raise Inexpressible(
            node.scope,
            f"scales values that need float64: Keras on JAX would round them by {error:.2g} of their range. "
            "Export the model without it, and scale the inputs first",
        )
