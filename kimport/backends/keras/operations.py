"""The table from operation to Keras: nodes of `keras.ops`, and layers where no node will do."""

from __future__ import annotations

import string
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from kimport.backends.keras.nodes import FixedReshape, Inexpressible, LayerCall, Ones, Slot, Sorted, Unmasked
from kimport.backends.keras.wiring import Config, KerasCall, KerasLayer, Link, Wiring
from kimport.graph import Array, Graph, Node, Tensor, TensorType, ops
from kimport.layers.base import snake_case
from kimport.layers.nests import leaves, refill

Value = Link | Array

_LARGEST_IN_CONFIG = 1 << 12  # values of a constant; more go with the weights
_MOST_STEPS = 500  # Keras follows a model's calls by recursion
_MODULES = {"Cast": "core", "Erf": "math", "TopK": "math", "Sigmoid": "nn"}
_WHOLE = slice(None)

# For each activation: its node, and the setting that is its `alpha` or else fixed ones.
ACTIVATIONS: dict[str, tuple[str, str | Config]] = {
    **{name: (name.title(), {}) for name in ("relu", "relu6", "selu", "silu", "softplus", "softsign")},
    "leaky_relu": ("LeakyRelu", "negative_slope"),
    "elu": ("Elu", "alpha"),
    "gelu": ("Gelu", {"approximate": False}),
    "gelu_tanh": ("Gelu", {"approximate": True}),
}


def holder(name: str, array: Array, settings: Config) -> KerasLayer:
    """A layer that hands out an array of floats as its kernel, when it is given a one."""
    kernel = np.atleast_1d(array)
    axes = string.ascii_lowercase[1 : kernel.ndim + 1]
    config = {**settings, "equation": f"a,{axes}->a{axes}", "output_shape": kernel.shape}
    return KerasLayer("EinsumDense", config, name, {"vars/0": kernel}, is_added=True)


def input_link(name: str, kind: TensorType) -> Link:
    layer = KerasLayer("InputLayer", {"batch_shape": kind.shape, "dtype": kind.dtype}, name)
    return Link(KerasCall(layer, (), {}), 0, kind)


class Translation:
    """The calls in Keras that compute a prepared graph."""

    def __init__(self, graph: Graph, inputs: Sequence[Link], float_dtype: str) -> None:
        self.float_dtype = float_dtype
        self.values: dict[Tensor, Value] = dict(zip(graph.inputs, inputs, strict=True))
        self.source: Node  # the one at hand. Its type stands in for those between, which Keras infers
        self._one: Link | None = None
        for node in graph.nodes:
            self.source = node
            operands = [x if x is None else self.values[x] for x in node.inputs]
            made = OPERATIONS[type(node.op)](self, node.op, *operands)
            self.values.update(zip(node.outputs, made if isinstance(made, list) else [made], strict=True))
        self.outputs = [self.linked(self.values[y]) for y in graph.outputs]

    def node(self, class_name: str, *args: Any, module: str = "", **settings: Any) -> Link:
        """Add a node. `settings` go to its constructor."""
        if not leaves(args, Link):
            first, *others = leaves(args, np.ndarray)
            args = refill(args, np.ndarray, [self.linked(first), *others])
        module = f"keras.src.ops.{module or _MODULES.get(class_name, 'numpy')}"
        name = self.added_name(snake_case(class_name))
        return self.call(KerasLayer(class_name, settings, name, {}, module, is_added=True), *args)

    def layer(self, class_name: str, x: Value, **settings: Any) -> Link:
        config = {**settings, "dtype": self.float_dtype}
        layer = KerasLayer(class_name, config, self.added_name(snake_case(class_name)), is_added=True)
        return self.call(layer, self.linked(x))

    def call(self, layer: KerasLayer, *args: Any) -> Link:
        return Link(KerasCall(layer, args, {}), 0, self.source.types[0])

    def added_name(self, stem: str) -> str:
        owner = next((frame.name for frame in reversed(self.source.scope) if frame.name), "model")
        return f"{owner}_{stem}"

    def cast(self, x: Value, dtype: str) -> Link:
        narrower = {"int64": "int32", "uint64": "uint32", "float64": self.float_dtype}
        return self.node("Cast", x, dtype=narrower.get(dtype, dtype))

    def linked(self, value: Value) -> Link:
        """A constant as a tensor of the model, which Keras wants of a layer's input and of an output."""
        if isinstance(value, Link):
            return value
        kind = TensorType.of(value)
        product = self.node("Multiply", self.one(), value.astype(np.int32) if kind.dtype == "bool" else value)
        return Link(self.cast(product, kind.dtype).call, 0, kind)

    def one(self) -> Link:
        """The integer 1, derived from an input so that what follows from it belongs to the model."""
        if self._one is None:
            links = (x for x in self.values.items() if isinstance(x[1], Link) and x[0].dtype != "string")
            if (found := next(links, None)) is None:
                raise Inexpressible(
                    self.source.scope, "needs a constant or a weight, but has only strings to tie it to"
                )
            x, link = found
            first = self.node("GetItem", link, [0] * x.rank) if x.rank else link
            self._one = self.cast(self.node("OnesLike", first), "int32")
        return self._one

    def held(self, layer: KerasLayer) -> Link:
        one = self.cast(self.node("ExpandDims", self.one(), axis=0), self.float_dtype)
        return self.call(layer, one)


def _constant(keras: Translation, op: ops.Constant) -> Value:
    value = op.value
    if value.dtype.kind in "iu" and value.itemsize == 8:
        return value.astype(np.int32)
    if value.dtype.kind != "f":
        return value
    value = value.astype(keras.float_dtype)
    if value.size <= _LARGEST_IN_CONFIG:
        return value
    layer = holder(keras.added_name("constant"), value, {"trainable": False, "dtype": keras.float_dtype})
    return keras.node("Squeeze", keras.held(layer), axis=0)


def _layer_call(keras: Translation, op: LayerCall, *operands: Value) -> list[Link]:
    if not operands:
        return [keras.held(op.layer)]
    args, kwargs = refill(op.arguments, Slot, map(keras.linked, operands))
    return KerasCall(op.layer, args, kwargs).outputs(op.types)


def _elementwise(keras: Translation, op: ops.Elementwise, *operands: Value) -> Link:
    function = "absolute" if op.function == "abs" else op.function
    settings: Config = {"decimals": 0} if function == "round" else {}  # with settings it is given no name
    result = keras.node("".join(map(str.capitalize, function.split("_"))), *operands, **settings)
    is_loose = function == "where" and not leaves(operands[1:], Link)  # two numbers have no dtype
    return keras.cast(result, keras.source.types[0].dtype) if is_loose else result


def _activation(keras: Translation, op: ops.Activation, x: Value) -> Link:
    class_name, settings = ACTIVATIONS[op.function]
    return keras.node(
        class_name, x, module="nn", **({settings: op.alpha} if isinstance(settings, str) else settings)
    )


def _index(keras: Translation, x: Value, keys: dict[int, int | slice]) -> Link:
    return keras.node("GetItem", x, [keys.get(axis, _WHOLE) for axis in range(max(keys) + 1)])


def _slice(keras: Translation, op: ops.Slice, x: Value, *ends: Array | None) -> Link:
    start, stop = (end if end is None else int(end) for end in ends)
    return _index(keras, x, {op.axis: slice(start, stop, op.step)})


def _gather(keras: Translation, op: ops.Gather, x: Value, indices: Value) -> Link:
    if isinstance(indices, np.ndarray) and not indices.ndim:
        return _index(keras, x, {op.axis: int(indices)})
    return keras.node("Take", x, indices, axis=op.axis)


def _ones(keras: Translation, op: Ones | ops.Size, x: Value) -> Link:
    others = {axis: 0 for axis in range(keras.source.operands[0].rank) if axis != op.axis}
    return keras.cast(keras.node("OnesLike", _index(keras, x, dict(others)) if others else x), "int32")


def _reshape(keras: Translation, op: FixedReshape, x: Value) -> Link:
    shape = [-1 if size is None else size for size in op.shape]
    if not op.keeps_rows:
        return keras.node("Reshape", x, newshape=shape)
    return keras.layer("Reshape", x, target_shape=shape[1:])


def _expand_dims(keras: Translation, op: ops.ExpandDims, x: Value) -> Value:
    for axis in op.axes:
        x = keras.node("ExpandDims", x, axis=axis)
    return x


def _repeat(keras: Translation, op: ops.Repeat, x: Value) -> Value:
    for axis, count in enumerate(op.counts):
        if count > 1:
            x = keras.node("Repeat", x, repeats=count, axis=axis)
    return x


def _pad(keras: Translation, op: ops.Pad, x: Value) -> Link:
    padded = keras.node("Pad", x, pad_width=op.pads)
    if op.value:
        padded.call.kwargs["constant_values"] = op.value
    return padded


def _reduce(keras: Translation, op: ops.Reduce, x: Value) -> Link:
    return keras.node(op.reduction.title(), x, axis=op.axes, keepdims=op.keepdims)


def _einsum(keras: Translation, op: ops.Einsum, *operands: Value) -> Link:
    letters = "".join(dict.fromkeys("".join(op.terms)))
    small = str.maketrans(letters, string.ascii_lowercase[: len(letters)])  # Keras trips over capitals
    return keras.node("Einsum", *operands, subscripts=op.equation.translate(small))


def _top_k(keras: Translation, op: ops.TopK, x: Value, count: Value) -> list[Link]:
    if isinstance(count, Link):
        raise Inexpressible(keras.source.scope, "sorts an axis of unknown size. Fix it with input_shapes=")
    return keras.node("TopK", x, k=int(count)).call.outputs(keras.source.types)


def _window_settings(op: Any) -> Config:
    return {
        "strides": op.strides,
        "padding": "same" if getattr(op, "padding", None) == "same" else "valid",
        "data_format": "channels_last" if op.channels_last else "channels_first",
    }


def _convolution(keras: Translation, op: Any, x: Value, kernel: Value, bias: None) -> Link:
    window = keras.source.operands[1].shape[2:]
    order = [*range(2, len(window) + 2), 1, 0]
    kernel = keras.node("Transpose", kernel, axes=order)
    settings = {**_window_settings(op), "dilation_rate": op.dilations}
    if getattr(op, "groups", 1) == 1:
        return keras.node(type(op).__name__, keras.linked(x), kernel, module="nn", **settings)
    kernel = keras.node("Reshape", kernel, newshape=[*window, op.groups, -1])
    return keras.node("DepthwiseConv", keras.linked(x), kernel, module="nn", **settings)


def _pooling(keras: Translation, op: ops.Pool, x: Value) -> Link:
    class_name = f"{op.reduction.title()}Pooling{len(op.window)}D"  # Keras's node cannot be loaded again
    return keras.layer(class_name, x, pool_size=op.window, **_window_settings(op))


def _scan(keras: Translation, op: ops.Scan, *operands: Value) -> list[Link]:
    """Keras saves no loop, so the body becomes a model that is called once a step."""
    node, (carries, sequences, captured) = keras.source, op.split(operands)
    count = max(x.shape[1] or 0 for x in op.split(node.operands)[1])
    is_map = op.body.inputs[:-1] == op.body.outputs[:-1] and op.carries + 1 == len(op.body.inputs)
    if is_map and not any(x in op.body.consumers() for x in op.body.inputs[:-1]):
        alone = Graph(op.body.inputs[-1:], op.body.outputs[-1:], op.body.nodes)
        mapped = keras.layer("TimeDistributed", operands[-1], layer=(model := _step_model(keras, alone)))
        mapped.call.layer.arrays = model.arrays_under("layer")
        return [*map(keras.linked, operands[:-1]), Link(mapped.call, 0, node.types[-1])]
    if not 0 < count <= _MOST_STEPS:
        raise Inexpressible(
            node.scope,
            f"is a loop that no Keras layer has. It is written out step by step, which needs a known length "
            f"of at most {_MOST_STEPS}: give one with input_shapes= (--input-shapes)",
        )
    body = _step_model(keras, op.body)
    results = []
    for step in reversed(range(count)) if op.reverse else range(count):
        now = [_index(keras, x, {1: step}) for x in sequences]
        given = zip([*carries, *now, *captured], op.body.inputs, strict=True)
        links = [keras.linked(x) if slot.rank else keras.node("ExpandDims", x, axis=0) for x, slot in given]
        made = KerasCall(body, [links], {}).outputs([y.type for y in op.body.outputs])
        carries = made[: op.carries]
        results.append(made[op.carries :])
    stacks = zip(*(results[::-1] if op.reverse else results), strict=True)
    return [*map(keras.linked, carries), *(keras.node("Stack", list(steps), axis=1) for steps in stacks)]


def _step_model(keras: Translation, body: Graph) -> KerasLayer:
    inputs = [
        input_link(f"input_{i}", TensorType(x.shape or (1,), x.dtype)) for i, x in enumerate(body.inputs)
    ]
    given = [
        link if x.rank else _index(keras, link, {0: 0}) for link, x in zip(inputs, body.inputs, strict=True)
    ]
    outputs = Translation(body, given, keras.float_dtype).outputs
    ends = (links[0] if len(links) == 1 else links for links in (inputs, outputs))
    model = Wiring(*ends).as_functional(keras.added_name("step"), {"trainable": True})
    model.is_added = True
    return model


OPERATIONS: dict[type[ops.Op], Callable[..., Any]] = {
    ops.Activation: _activation,
    ops.ArgExtreme: lambda keras, op, x: keras.node(
        "ExpandDims", keras.node("Argmax" if op.largest else "Argmin", x, axis=op.axis), axis=op.axis
    ),
    ops.Cast: lambda keras, op, x: keras.cast(x, op.dtype),
    ops.Clip: lambda keras, op, x: keras.node("Clip", x, x_min=op.low, x_max=op.high),
    ops.Concat: lambda keras, op, *parts: keras.node(
        "Concatenate", list(map(keras.linked, parts)), axis=op.axis
    ),
    ops.Constant: _constant,
    ops.Conv: _convolution,
    ops.ConvTranspose: _convolution,
    ops.CumSum: lambda keras, op, x: keras.node("Cumsum", x, axis=op.axis),
    ops.Einsum: _einsum,
    ops.Elementwise: _elementwise,
    ops.ExpandDims: _expand_dims,
    ops.Flip: lambda keras, op, x: keras.node("Flip", x, axis=op.axis),
    ops.Gather: _gather,
    ops.MatMul: lambda keras, op, a, b: keras.node("Matmul", a, b),
    ops.Pad: _pad,
    ops.Pool: _pooling,
    ops.Reduce: _reduce,
    ops.Repeat: _repeat,
    ops.Scan: _scan,
    ops.Size: lambda keras, op, x: keras.node("Sum", _ones(keras, op, x), axis=0),
    ops.Slice: _slice,
    ops.Softmax: lambda keras, op, x: keras.node(
        "LogSoftmax" if op.log else "Softmax", x, module="nn", axis=op.axis
    ),
    ops.Squeeze: lambda keras, op, x: _index(keras, x, dict.fromkeys(op.axes, 0)),
    ops.TakeAlong: lambda keras, op, x, indices: keras.node("TakeAlongAxis", x, indices, axis=op.axis),
    ops.TopK: _top_k,
    ops.Transpose: lambda keras, op, x: keras.node("Transpose", x, axes=op.order),
    FixedReshape: _reshape,
    LayerCall: _layer_call,
    Ones: _ones,
    Sorted: lambda keras, op, x: keras.node("Sort", x, axis=-1),
    Unmasked: lambda keras, op, x: keras.node("Copy", x),
}
