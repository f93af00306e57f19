"""Compose what ONNX lacks, or what ONNX Runtime lacks in float64, at the precision of the operands."""

import math
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import numpy as np
from msgspec.structs import replace

from kimport.graph import FLOATS, Builder, Node, Tensor, ops, product
from kimport.graph.ops.spatial import window_pads, window_taps
from kimport.graph.passes.padding import pad_with_slices

_MOST_TERMS_AT_ONCE = 128 * 128  # so that the global pools of the usual networks stay one operator


def compose(builder: Builder, node: Node, inputs: list[Any]) -> Tensor | None:
    """A rule for a channels-first graph. What it makes needs no more composing."""
    op, is_double = node.op, node.types[0].dtype == "float64"
    if isinstance(op, ops.Elementwise):
        function = (_FOR_DOUBLES if is_double else _FOR_ALL).get(op.function)
        return function(builder, *inputs) if function else None
    if isinstance(op, ops.Pad) and op.mode == "symmetric":
        return pad_with_slices(builder, op, *inputs)
    if isinstance(op, ops.Reduce) and op.reduction in ("max", "min") and inputs[0].dtype in FLOATS:
        # ONNX Runtime passes over NaN here, and Keras does not.
        return builder.apply(op, *inputs) + nan_or_zero(builder, inputs[0], op.axes, keepdims=op.keepdims)
    if isinstance(op, ops.Reduce) and op.reduction in ("sum", "mean") and inputs[0].dtype == "float32":
        return _long_sum(builder, op, *inputs)
    if isinstance(op, ops.Conv):
        return _conv(builder, op, *inputs)
    if isinstance(op, ops.Pool):
        x: Tensor = inputs[0]
        for stage in op.stages():
            x = _pool(builder, stage, x)
        return x
    if isinstance(op, ops.ConvTranspose) and is_double:
        return _conv_transpose(builder, op, *inputs)
    return None


def nan_or_zero(builder: Builder, x: Tensor, axes: Sequence[int], *, keepdims: bool) -> Tensor:
    """NaN where x has one along the axes. A sum of sizes shows that sooner than a test of each value."""
    total = builder.reduce("sum", builder.math("abs", x), axes, keepdims=keepdims)
    return builder.where(builder.math("isnan", total), total, 0)


def _long_sum(builder: Builder, op: ops.Reduce, x: Tensor) -> Tensor | None:
    """ONNX Runtime adds values up in a row. Take one axis at a time, and a long one in blocks."""
    if math.prod(x.shape[axis] or 1 for axis in op.axes) <= _MOST_TERMS_AT_ONCE:
        return None
    for axis in reversed(op.axes):
        size, sizes = x.shape[axis] or 0, builder.sizes(x)
        if size > ops.MOST_TERMS_IN_A_ROW:
            side = math.isqrt(size) + 1
            x = builder.pad_axis(x, axis, (0, side * side - size))
            x = builder.reshape(x, [*sizes[:axis], side, side, *sizes[axis + 1 :]])
            x = builder.reduce("sum", x, axis + 1) * (side / size if op.reduction == "mean" else 1)
        x = builder.reduce(op.reduction, x, axis, keepdims=op.keepdims)
    return x


def _expm1(builder: Builder, x: Tensor) -> Tensor:
    return builder.math("tanh", x * 0.5) * (builder.math("exp", x) + 1)


def _log1p(builder: Builder, x: Tensor) -> Tensor:
    """The quotient makes up for what rounding took from 1 + x."""
    whole = 1 + x
    is_exact = builder.math("equal", whole, 1) | builder.math("equal", whole, math.inf)
    return builder.where(is_exact, x, builder.math("log", whole) * (x / (whole - 1)))


def _erf(builder: Builder, x: Tensor) -> Tensor:
    """Integrate exp(-t * t) by Gauss's rule. Past 6 the result is 1 to the last bit."""
    points, weights = (half[20:] for half in np.polynomial.legendre.leggauss(40))
    x = builder.apply(ops.Clip(-6, 6), x)
    heights = builder.math("exp", builder.expand_dims(x * x, -1) * -(points**2))
    return x * builder.reduce("sum", heights * (weights * 2 / math.sqrt(math.pi)), -1)


def _arctan(builder: Builder, x: Tensor) -> Tensor:
    """Add the small angle by which the float32 result is off."""
    x = builder.apply(ops.Clip(-1e30, 1e30), x)
    rough = builder.cast(builder.math("arctan", builder.cast(x, "float32")), "float64")
    sine, cosine = builder.math("sin", rough), builder.math("cos", rough)
    return rough + (x * cosine - sine) / (cosine + x * sine)


def _arcsinh(builder: Builder, x: Tensor) -> Tensor:
    size = builder.math("abs", x)
    inverse = 1 / size
    rest = size / (inverse + builder.math("sqrt", inverse * inverse + 1))
    return builder.math("sign", x) * _log1p(builder, size + rest)


_FOR_ALL: dict[str, Callable[[Builder, Tensor], Tensor]] = {"expm1": _expm1, "log1p": _log1p}
_FOR_DOUBLES: dict[str, Callable[[Builder, Tensor], Tensor]] = {
    **_FOR_ALL,
    "erf": _erf,
    "tan": lambda b, x: b.math("sin", x) / b.math("cos", x),
    "sinh": lambda b, x: (_expm1(b, x) - _expm1(b, -x)) * 0.5,
    "cosh": lambda b, x: (b.math("exp", x) + b.math("exp", -x)) * 0.5,
    "arctan": _arctan,
    "arcsin": lambda b, x: _arctan(b, x / b.math("sqrt", (1 - x) * (1 + x))),
    "arccos": lambda b, x: 2 * _arctan(b, b.math("sqrt", (1 - x) / (1 + x))),
    "arcsinh": _arcsinh,
    "arccosh": lambda b, x: _log1p(b, x - 1 + b.math("sqrt", x - 1) * b.math("sqrt", x + 1)),
    "arctanh": lambda b, x: (_log1p(b, x) - _log1p(b, -x)) * 0.5,
}


def _has_auto_pad(window: Sequence[int], strides: Sequence[int]) -> bool:
    """ONNX Runtime's SAME_UPPER crops the input where a window is shorter than its stride."""
    return all(size >= stride for size, stride in zip(window, strides, strict=True))


def _pad(builder: Builder, op: ops.Conv | ops.Pool, x: Tensor, spans: Sequence[int], fill: float) -> Tensor:
    """Apply its padding. Where that depends on the size, pad by the most and drop the excess at the start."""
    pads = window_pads(op.padding, op.space(x), spans, op.strides)
    widest = tuple(((span - 1) // 2, span // 2) for span in spans)
    padded = op.padded(builder, x, pads or widest, fill)
    if pads is None:
        for axis, (span, stride) in enumerate(zip(spans, op.strides, strict=True), 2):
            total = builder.math("maximum", span - 1 - (builder.size(x, axis) - 1) % stride, 0)
            padded = builder.slice(padded, axis, (span - 1) // 2 - total // 2)
    return padded


def _conv(builder: Builder, op: ops.Conv, x: Tensor, kernel: Tensor, bias: Tensor | None) -> Tensor | None:
    window = list(kernel.known_shape[2:])
    pads, spans = op.pads(x, kernel), op.spans(kernel)
    if x.dtype != "float64" and (pads or (spans == window and _has_auto_pad(window, op.strides))):
        return None
    x = _pad(builder, op, x, spans, 0)
    if x.dtype != "float64":
        return builder.apply(replace(op, padding=((0, 0),) * len(window)), x, kernel, bias)
    patches = builder.stack(window_taps(builder, x, 2, window, op.strides, op.dilations), 2)
    batch, _, _, *space = builder.sizes(patches)
    filters, depth, *_ = builder.sizes(kernel)
    inner = depth * math.prod(window)
    y = builder.matmul(
        builder.reshape(kernel, [op.groups, filters // op.groups, inner]),
        builder.reshape(patches, [batch, op.groups, inner, product(space)]),
    )
    return op.biased(builder, builder.reshape(y, [batch, filters, *space]), bias)


def _conv_transpose(
    builder: Builder, op: ops.ConvTranspose, x: Tensor, kernel: Tensor, bias: Tensor | None
) -> Tensor | None:
    """Convolve the input, spread out with zeros, with the mirrored kernel."""
    spans = op.spans(kernel)
    for axis, (stride, span, (before, after)) in enumerate(zip(op.strides, spans, op.crops, strict=True), 2):
        sizes = builder.sizes(x)
        x = builder.pad_axis(builder.expand_dims(x, axis + 1), axis + 1, (0, stride - 1))
        x = builder.reshape(x, [*sizes[:axis], sizes[axis] * stride, *sizes[axis + 1 :]])
        x = builder.pad_axis(x, axis, (span - 1, span))
        x = builder.slice(x, axis, before, -stride - after)
        kernel = builder.flip(kernel, axis)
    conv = ops.Conv((1,) * len(spans), op.dilations, ((0, 0),) * len(spans), channels_last=False)
    return _conv(builder, conv, x, builder.move_axis(kernel, 0, 1), bias)


def _pool(builder: Builder, op: ops.Pool, x: Tensor) -> Tensor:
    pads, by_taps = op.pads(x), x.dtype == "float64" and op.reduction == "average"
    if not by_taps and (pads or _has_auto_pad(op.window, op.strides)):
        return builder.apply(op, x)

    def pool(values: Tensor, fill: float) -> Tensor:
        values = _pad(builder, op, values, op.window, fill)
        if by_taps:
            return reduce(Tensor.__add__, window_taps(builder, values, 2, op.window, op.strides))
        return builder.apply(replace(op, padding=((0, 0),) * len(op.window)), values)

    if op.reduction == "max":
        return pool(x, -math.inf)
    return pool(x, 0) / pool(builder.full([1, 1, *builder.sizes(x)[2:]], 1, x.dtype), 0)
