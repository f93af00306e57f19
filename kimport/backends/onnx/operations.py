"""The table from operation to ONNX operators, for a channels-first graph."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from kimport.backends.onnx import recurrence
from kimport.backends.onnx.program import Emitter, Value
from kimport.graph import FLOATS, Node, Tensor, ops
from kimport.graph.ops.elementwise import PREDICATES

_END = np.iinfo(np.int64).max
# Every other function is the operator of its own name.
_FUNCTIONS = {
    **{f"arc{name}": f"A{name}" for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")},
    **{f"logical_{name}": name.capitalize() for name in ("and", "or", "xor", "not")},
    "subtract": "Sub",
    "multiply": "Mul",
    "divide": "Div",
    "power": "Pow",
    "negative": "Neg",
    "maximum": "Max",
    "minimum": "Min",
    "isnan": "IsNaN",
    "isinf": "IsInf",
    "less_equal": "LessOrEqual",
    "greater_equal": "GreaterOrEqual",
}
_ACTIVATIONS = {
    **{name: name.capitalize() for name in ("relu", "elu", "selu", "softplus", "softsign", "mish", "gelu")},
    "leaky_relu": "LeakyRelu",
    "hard_sigmoid": "HardSigmoid",
    "hard_silu": "HardSwish",
    "gelu_tanh": "Gelu",
}
_REDUCTIONS = {"any": "ReduceMax", "all": "ReduceMin"}


def is_native(node: Node) -> bool:
    """Whether an operation that can be composed has an operator. Their float attributes are 32 bits wide."""
    op, x = node.op, node.operands[0]
    if isinstance(op, ops.Linear):
        return x.rank == 2 and node.inputs[2] is not None and x.dtype in FLOATS
    if isinstance(op, ops.Clip):
        return x.dtype in FLOATS
    if x.dtype not in FLOATS or x.dtype == "float64":
        return False
    if isinstance(op, ops.Activation):
        return op.function in _ACTIVATIONS
    if isinstance(op, ops.LayerNorm):
        return None not in x.shape[op.first_axis :]
    if isinstance(op, ops.GroupNorm):
        return x.shape[op.channel_axis(x)] is not None
    if isinstance(op, ops.Resize):
        return op.method == "linear" or op.nearest_is_unambiguous(x, node.operands[1:])
    return isinstance(op, ops.BatchNorm | ops.PRelu | ops.Repeat)


def _elementwise(out: Emitter, op: ops.Elementwise, *inputs: Tensor) -> Value:
    if op.function == "not_equal":
        return out.add("Not", out.add("Equal", *inputs, dtype="bool"))
    if op.function in ("mod", "floor_divide"):
        return (_mod if op.function == "mod" else _floor_divide)(out, *inputs)
    kind = _FUNCTIONS.get(op.function, op.function.capitalize())
    return out.add(kind, *inputs, dtype="bool" if op.function in PREDICATES else None)


def _mod(out: Emitter, a: Tensor, b: Tensor) -> Value:
    if a.dtype not in FLOATS:
        return out.add("Mod", a, b)
    rest = out.add("Mod", a, b, fmod=1)  # this has the sign of a
    agreement = out.add("Mul", rest, out.add("Sign", b))
    disagrees = out.add("Less", agreement, out.constant(0, a.dtype), dtype="bool")
    return out.add("Where", disagrees, out.add("Add", rest, b), rest)


def _floor_divide(out: Emitter, a: Tensor, b: Tensor) -> Value:
    if a.dtype in FLOATS:
        return out.add("Floor", out.add("Div", a, b))
    return out.add("Div", out.add("Sub", a, out.add("Mod", a, b)), b)


def _activation(out: Emitter, op: ops.Activation, x: Tensor) -> Value:
    attributes: dict[str, Any] = {"approximate": "tanh"} if op.function == "gelu_tanh" else {}
    if op.function in ("leaky_relu", "elu", "hard_sigmoid"):
        attributes["alpha"] = float(op.alpha)
    return out.add(_ACTIVATIONS[op.function], x, **attributes)


def _clip(out: Emitter, op: ops.Clip, x: Tensor) -> Value:
    return out.add("Clip", x, out.constant(op.low, x.dtype, "low"), out.constant(op.high, x.dtype, "high"))


def _affine(out: Emitter, shape: Sequence[Any], dtype: str, *weights: Tensor | None) -> list[Tensor | Value]:
    """A scale and perhaps a shift. One that is left out gets the value that does nothing."""
    pairs = zip(weights, (1, 0), strict=False)
    return [out.constant(np.full(shape, fill), dtype) if w is None else w for w, fill in pairs]


def _batch_norm(
    out: Emitter, op: ops.BatchNorm, x: Tensor, mean: Tensor, variance: Tensor, *weights: Tensor | None
) -> Value:
    scale, shift = _affine(out, mean.shape, x.dtype, *weights)
    return out.add("BatchNormalization", x, scale, shift, mean, variance, epsilon=float(op.epsilon))


def _layer_norm(
    out: Emitter, op: ops.LayerNorm, x: Tensor, gamma: Tensor | None, beta: Tensor | None
) -> Value:
    (scale,) = _affine(out, x.shape[op.first_axis :], x.dtype, gamma)
    return out.add("LayerNormalization", x, scale, beta, axis=op.first_axis, epsilon=float(op.epsilon))


def _group_norm(
    out: Emitter, op: ops.GroupNorm, x: Tensor, gamma: Tensor | None, beta: Tensor | None
) -> Value:
    def normalize(values: Tensor | Value, *weights: Tensor | None) -> Value:
        filled = _affine(out, [op.groups], x.dtype, *weights)
        return out.add("InstanceNormalization", values, *filled, epsilon=float(op.epsilon))

    if op.groups == x.shape[1] and x.rank > 2:
        return normalize(x, gamma, beta)
    y = normalize(out.add("Reshape", x, out.vector([0, op.groups, -1])), None, None)
    y = out.add("Reshape", y, out.add("Shape", x, dtype="int64"))
    for kind, weight in (("Mul", gamma), ("Add", beta)):
        if weight is not None:
            y = out.add(kind, y, out.add("Reshape", weight, out.vector([-1, *[1] * (x.rank - 2)])))
    return y


def _ends(pads: ops.Pads) -> list[int]:
    return [before for before, _ in pads] + [after for _, after in pads]


def _padding(pads: ops.Pads | None) -> dict[str, Any]:
    return {"auto_pad": "SAME_UPPER"} if pads is None else {"pads": _ends(pads)}


def _window(op: ops.Conv | ops.ConvTranspose, kernel: Tensor) -> dict[str, Any]:
    return {"kernel_shape": kernel.shape[2:], "strides": op.strides, "dilations": op.dilations}


def _conv(out: Emitter, op: ops.Conv, x: Tensor, kernel: Tensor, bias: Tensor | None) -> Value:
    return out.add(
        "Conv", x, kernel, bias, group=op.groups, **_window(op, kernel), **_padding(op.pads(x, kernel))
    )


def _conv_transpose(
    out: Emitter, op: ops.ConvTranspose, x: Tensor, kernel: Tensor, bias: Tensor | None
) -> Value:
    return out.add(
        "ConvTranspose",
        *(x, kernel, bias),
        **_window(op, kernel),
        pads=[max(crop, 0) for crop in _ends(op.crops)],
        output_padding=[max(-after, 0) for _, after in op.crops],
    )


def _pool(out: Emitter, op: ops.Pool, x: Tensor) -> Value:
    kind = f"{op.reduction.capitalize()}Pool"
    return out.add(kind, x, kernel_shape=op.window, strides=op.strides, **_padding(op.pads(x)))


def _resize(out: Emitter, op: ops.Resize, x: Tensor, *sizes: Tensor) -> Value:
    kept = out.add("Shape", x, dtype="int64", end=2)
    shape = out.add("Concat", kept, out.vector(sizes), axis=0)
    mode: dict[str, Any] = {"mode": op.method, "coordinate_transformation_mode": op.grid}
    if op.method == "nearest":
        mode["nearest_mode"] = "round_prefer_ceil" if op.grid == "half_pixel" else "floor"
    return out.add("Resize", x, None, None, shape, **mode)


def _repeat(out: Emitter, op: ops.Repeat, x: Tensor) -> Value:
    scales = out.constant(op.counts, "float32", "scales")
    mode = {"mode": "nearest", "coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    return out.add("Resize", x, None, scales, **mode)


def _reduce(out: Emitter, op: ops.Reduce, x: Tensor) -> Value:
    is_pooling = x.rank > 3 and op.axes == tuple(range(2, x.rank)) and x.dtype in ("float16", "float32")
    if is_pooling and op.reduction in ("mean", "max"):
        y = out.add("GlobalAveragePool" if op.reduction == "mean" else "GlobalMaxPool", x)
        return y if op.keepdims else out.add("Flatten", y)
    kind = _REDUCTIONS.get(op.reduction, f"Reduce{op.reduction.capitalize()}")
    return out.add(kind, x, out.vector(op.axes), keepdims=int(op.keepdims))


def _reshape(out: Emitter, op: ops.Reshape, x: Tensor, *sizes: Tensor) -> Value:
    """A size of 0 copies that of x, which keeps most shapes constant."""
    shape = op.infer(x, *sizes).shape
    wanted: list[Tensor | int] = [
        size if known is None else known for size, known in zip(sizes, shape, strict=True)
    ]
    copied = list(wanted)
    for axis, size in enumerate(sizes[: x.rank]):
        if out.origins.of_size(size) == out.origins.of_axis(x, axis):
            copied[axis] = 0
    if 0 not in shape and all(isinstance(size, int) or size.static is not None for size in copied):
        return out.add("Reshape", x, out.vector(copied))
    return out.add("Reshape", x, out.vector(wanted), allowzero=1)


def _slice(out: Emitter, op: ops.Slice, x: Tensor, start: Tensor | None, stop: Tensor | None) -> Value:
    bounds = (0 if start is None else start, _END if stop is None else stop, op.axis, op.step)
    return out.add("Slice", x, *(out.vector([bound]) for bound in bounds))


def _pad(out: Emitter, op: ops.Pad, x: Tensor) -> Value:
    is_default = op.mode != "constant" or not (op.value or np.signbit(op.value))
    fill = None if is_default else out.constant(op.value, x.dtype)
    return out.add("Pad", x, out.vector(_ends(op.pads)), fill, mode=op.mode)


def _random(out: Emitter, op: ops.Random, *sizes: Tensor) -> Value:
    dtype = "float64" if op.dtype == "float64" else "float32"
    like = out.add("Expand", out.constant(0, dtype), out.vector(sizes))
    # The attribute is a float32, and equal seeds would give two layers the same noise.
    seed: dict[str, Any] = (
        {} if out.seed is None else {"seed": float((out.seed * 7919 + len(out.operators)) % (1 << 24))}
    )
    return out.cast(out.add(f"Random{op.distribution.capitalize()}Like", like, **seed), op.dtype)


RULES: dict[type[ops.Op], Callable[..., Value | list[Value]]] = {
    ops.Activation: _activation,
    ops.ArgExtreme: lambda out, op, x: out.add(
        "ArgMax" if op.largest else "ArgMin", x, dtype="int64", axis=op.axis
    ),
    ops.BatchNorm: _batch_norm,
    ops.BroadcastTo: lambda out, op, x, *sizes: out.add("Expand", x, out.vector(sizes)),
    ops.Cast: lambda out, op, x: out.cast(out.values[x], op.dtype),
    ops.Clip: _clip,
    ops.Concat: lambda out, op, *parts: out.add("Concat", *parts, axis=op.axis),
    ops.Conv: _conv,
    ops.ConvTranspose: _conv_transpose,
    ops.CumSum: lambda out, op, x: out.add("CumSum", x, out.constant(op.axis)),
    ops.Einsum: lambda out, op, *inputs: out.add("Einsum", *inputs, equation=op.equation),
    ops.Elementwise: _elementwise,
    ops.ExpandDims: lambda out, op, x: out.add("Unsqueeze", x, out.vector(op.axes)),
    ops.Flip: lambda out, op, x: out.add("Slice", x, *(out.vector([n]) for n in (-1, -_END, op.axis, -1))),
    ops.Gather: lambda out, op, x, indices: out.add("Gather", x, indices, axis=op.axis),
    ops.GroupNorm: _group_norm,
    ops.LayerNorm: _layer_norm,
    ops.Linear: lambda out, op, *inputs: out.add("Gemm", *inputs),
    ops.MatMul: lambda out, op, a, b: out.add("MatMul", a, b),
    ops.Pad: _pad,
    ops.Pool: _pool,
    ops.PRelu: lambda out, op, x, slope: out.add("PRelu", x, slope),
    ops.Random: _random,
    ops.Range: lambda out, op, size: out.add("Range", out.constant(0), size, out.constant(1)),
    ops.Reduce: _reduce,
    ops.Repeat: _repeat,
    ops.Reshape: _reshape,
    ops.Resize: _resize,
    ops.Size: lambda out, op, x: out.add("Gather", out.add("Shape", x, dtype="int64"), out.constant(op.axis)),
    ops.Slice: _slice,
    ops.Softmax: lambda out, op, x: out.add("LogSoftmax" if op.log else "Softmax", x, axis=op.axis),
    ops.Squeeze: lambda out, op, x: out.add("Squeeze", x, out.vector(op.axes)),
    ops.TakeAlong: lambda out, op, x, indices: out.add("GatherElements", x, indices, axis=op.axis),
    ops.TopK: lambda out, op, x, k: out.add_many("TopK", [x, out.vector([k])], [None, "int64"]),
    ops.Transpose: lambda out, op, x: out.add("Transpose", x, perm=op.order),
    recurrence.TimeMajor: recurrence.emit_layer,
}
