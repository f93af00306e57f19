"""The table from operation to a PyTorch expression, for operations that need no module."""

import math
from collections.abc import Callable, Sequence

from kimport.backends.common.windows import nearest_is_unambiguous
from kimport.backends.torch.code import as_tuple, call
from kimport.backends.torch.writer import Writer, cast, dtype_argument, literal
from kimport.graph import FLOATS, Tensor, ops

_OPERATORS = {
    "add": "{} + {}",
    "subtract": "{} - {}",
    "multiply": "{} * {}",
    "divide": "{} / {}",
    "power": "{} ** {}",
    "floor_divide": "{} // {}",
    "mod": "{} % {}",
    "negative": "-{}",
    "equal": "{} == {}",
    "not_equal": "{} != {}",
    "less": "{} < {}",
    "less_equal": "{} <= {}",
    "greater": "{} > {}",
    "greater_equal": "{} >= {}",
    "logical_and": "{} & {}",
    "logical_or": "{} | {}",
    "logical_xor": "{} ^ {}",
    "logical_not": "~{}",
}
_MIRRORED = {
    "equal": "equal",
    "less": "greater",
    "less_equal": "greater_equal",
    "not_equal": "not_equal",
    "greater": "less",
    "greater_equal": "less_equal",
}
SIZE_ARITHMETIC = {
    **{name: _OPERATORS[name] for name in ("add", "subtract", "multiply", "floor_divide", "mod", "negative")},
    "maximum": "max({}, {})",
    "minimum": "min({}, {})",
}
ACTIVATIONS = {
    **{name: f"F.{name}" for name in ("relu", "relu6", "leaky_relu", "elu", "selu", "softplus", "softsign")},
    "silu": "F.silu",
    "mish": "F.mish",
    "gelu": "F.gelu",
    "gelu_tanh": "F.gelu",
    "hard_silu": "F.hardswish",
    "sigmoid": "torch.sigmoid",
    "tanh": "torch.tanh",
    "hard_sigmoid": "hard_sigmoid",
}
_REDUCTIONS = {"max": "amax", "min": "amin"}


def _broadcastable(out: Writer, x: Tensor, others: Sequence[Tensor]) -> tuple[str, bool]:
    """The source for x without the leading axes that broadcasting adds anyway, and whether it is a number."""
    if any(
        y.value is None and y.rank == x.rank and not isinstance(y.node.op, ops.ExpandDims) for y in others
    ):
        if x.value is not None and x.value.size == 1:
            return literal(x.value, x.dtype), True
        if isinstance(x.node.op, ops.ExpandDims) and x.node.op.axes[-1] == len(x.node.op.axes) - 1:
            x = x.node.operands[0]
    return out.operand(x), out.is_number(x)


def _elementwise(out: Writer, op: ops.Elementwise, *inputs: Tensor) -> str:
    pairs = [_broadcastable(out, x, inputs) for x in inputs]
    sources, numbers = [source for source, _ in pairs], [is_number for _, is_number in pairs]
    if op.function == "where" and numbers[0]:
        sources[0] = out.tensor(inputs[0])
    if all(numbers[-2:]):
        sources[-1], numbers[-1] = out.tensor(inputs[-1]), False
    if numbers[0] and op.function in _MIRRORED:
        return _OPERATORS[_MIRRORED[op.function]].format(*reversed(sources))
    if op.function in _OPERATORS:
        return _OPERATORS[op.function].format(*sources)
    if op.function in ("maximum", "minimum") and any(numbers):
        tensor, number = sources[::-1] if numbers[0] else sources
        return f"{tensor}.clamp({'min' if op.function == 'maximum' else 'max'}={number})"
    return call(f"torch.{op.function}", *sources)


def _activation(out: Writer, op: ops.Activation, x: Tensor) -> str:
    function = ACTIVATIONS[op.function]
    if op.function == "hard_sigmoid" and math.isclose(op.alpha, 1 / 6, rel_tol=1e-12):
        return call("F.hardsigmoid", out.tensor(x))
    if op.function in ("leaky_relu", "elu", "hard_sigmoid") and op not in (
        ops.Activation("elu", 1),
        ops.Activation("hard_sigmoid", 0.2),
    ):
        return call(function, out.tensor(x), _short(op.alpha, x))
    return call(function, out.tensor(x), approximate='"tanh"' if op.function == "gelu_tanh" else None)


def _short(value: float, like: Tensor) -> str:
    """Keras stores many settings as float32 widened, such as 0.30000001192092896."""
    return literal(value, "float64" if like.dtype == "float64" else "float32")


def _clip(out: Writer, op: ops.Clip, x: Tensor) -> str:
    if (op.low, op.high) == (0, 6):
        return call("F.relu6", out.tensor(x))
    return call(f"{out.tensor(x)}.clamp", literal(op.low, x.dtype), literal(op.high, x.dtype))


def subscript(source: str, rank: int, axis: int, index: str) -> str:
    before = ["..."] if axis == rank - 1 > 1 else [":"] * axis
    return f"{source}[{', '.join([*before, index])}]"


def _slice(out: Writer, op: ops.Slice, x: Tensor, *ends: Tensor | None) -> str:
    bounds = ["" if end is None else out.size(end) for end in ends]
    return subscript(out.tensor(x), x.rank, op.axis, ":".join(bounds + [str(op.step)] * (op.step > 1)))


def _expand_dims(out: Writer, op: ops.ExpandDims, x: Tensor) -> str:
    if len(op.axes) == 1:
        return f"{out.tensor(x)}.unsqueeze({op.axes[0]})"
    return (
        f"{out.tensor(x)}[{', '.join('None' if axis in op.axes else ':' for axis in range(op.axes[-1] + 1))}]"
    )


def _squeeze(out: Writer, op: ops.Squeeze, x: Tensor) -> str:
    source = x.node.op
    if isinstance(source, ops.ArgExtreme) and op.axes == (source.axis,):
        return _arg_extreme(out, source, x.node.operands[0], keepdim=None)
    return f"{out.tensor(x)}.squeeze({_dims(op.axes)})"


def _arg_extreme(out: Writer, op: ops.ArgExtreme, x: Tensor, keepdim: bool | None = True) -> str:
    values = cast(out.tensor(x), "int32") if x.dtype == "bool" else out.tensor(x)
    return call(f"{values}.{'argmax' if op.largest else 'argmin'}", dim=op.axis, keepdim=keepdim)


def _transpose(out: Writer, op: ops.Transpose, x: Tensor) -> str:
    moved = [axis for axis, source in enumerate(op.order) if axis != source]
    return (
        call(f"{out.tensor(x)}.transpose", *moved)
        if len(moved) == 2
        else call(f"{out.tensor(x)}.permute", *op.order)
    )


def _reshape(out: Writer, op: ops.Reshape, x: Tensor, *sizes: Tensor) -> str:
    old = out.origins.of_shape(x)
    new = [
        out.origins.of_size(size) if known is None else known
        for size, known in zip(sizes, op.infer(x, *sizes).shape, strict=True)
    ]
    shared = min(len(old), len(new)) - 1
    if shared >= 0 and len(old) != len(new):
        for axis in range(shared + 1):
            after = shared - axis
            if old[:axis] == new[:axis] and old[len(old) - after :] == new[len(new) - after :]:
                if len(old) > len(new):
                    return call(f"{out.tensor(x)}.flatten", axis, *[x.rank - 1 - after] * bool(after))
                return call(
                    f"{out.tensor(x)}.unflatten",
                    axis,
                    as_tuple(map(out.size, sizes[axis : len(new) - after])),
                )
    return call(f"{out.tensor(x)}.reshape", *map(out.size, sizes) if sizes else ["()"])


def _broadcast_to(out: Writer, op: ops.BroadcastTo, x: Tensor, *sizes: Tensor) -> str:
    shape = as_tuple(map(out.size, sizes))
    if not out.is_number(x):
        return call(f"{out.tensor(x)}.expand", *map(out.size, sizes) if sizes else [shape])
    if x.value is not None and x.value in (0, 1):
        return call(
            "torch.ones" if x.value else "torch.zeros",
            shape,
            dtype=dtype_argument(x.dtype),
            device=out.device(sizes),
        )
    return call("torch.full", shape, out.operand(x), dtype=f"torch.{x.dtype}", device=out.device(sizes))


def _concat(out: Writer, op: ops.Concat, *parts: Tensor) -> str:
    function = "torch.cat"
    if all(x.node.op == ops.ExpandDims((op.axis,)) for x in parts):
        function, parts = "torch.stack", tuple(x.node.operands[0] for x in parts)
    return call(function, f"[{', '.join(map(out.tensor, parts))}]", dim=op.axis)


def pad_argument(pads: ops.Pads) -> str:
    """As F.pad takes them: the last axis first."""
    return as_tuple(size for pair in reversed(pads) for size in pair)


def _pad(out: Writer, op: ops.Pad, x: Tensor) -> str:
    if op.mode != "constant":
        mode = '"replicate"' if op.mode == "edge" else '"reflect"'
        return call("F.pad", out.tensor(x), pad_argument(op.pads[2:]), mode=mode)
    first = next((axis for axis, pair in enumerate(op.pads) if any(pair)), 0)
    return call(
        "F.pad",
        out.tensor(x),
        pad_argument(op.pads[first:]),
        value=literal(op.value, x.dtype) if op.value else None,
    )


def _repeat(out: Writer, op: ops.Repeat, x: Tensor) -> str:
    source, factors = out.tensor(x), op.counts[2:]
    # With other factors, rounding in F.interpolate can pick the wrong cell.
    if (
        x.dtype in FLOATS
        and 3 <= x.rank <= 5
        and op.counts[:2] == (1, 1)
        and all(n.bit_count() == 1 for n in factors)
    ):
        return call("F.interpolate", source, scale_factor=per_axis(factors))
    return source + "".join(
        f".repeat_interleave({n}, dim={axis})" for axis, n in enumerate(op.counts) if n > 1
    )


def _resize(out: Writer, op: ops.Resize, x: Tensor, *sizes: Tensor) -> str:
    size = as_tuple(map(out.size, sizes))
    if not (nearest_is_unambiguous(op, x, sizes) if op.method == "nearest" else op.grid != "asymmetric"):
        return call("resize", out.tensor(x), size, repr(op.method), repr(op.grid))
    mode = ("linear", "bilinear", "trilinear")[len(sizes) - 1]
    if op.method == "nearest":
        mode = "nearest-exact" if op.grid == "half_pixel" else "nearest"
    corners = op.grid == "align_corners" or None
    return call(
        "F.interpolate",
        out.tensor(x),
        size=size,
        mode=f'"{mode}"',
        align_corners=corners,
    )


def per_axis(values: Sequence[int]) -> str:
    """One number where it holds for every axis."""
    return str(values[0]) if len(set(values)) == 1 else as_tuple(values)


def _dims(axes: Sequence[int]) -> str:
    return as_tuple(axes) if len(axes) > 1 else str(axes[0])


def _accumulator(x: Tensor) -> str | None:
    """PyTorch sums smaller integers into int64 unless told otherwise."""
    return None if x.dtype in (*FLOATS, "int64") else f"torch.{x.dtype}"


def _reduce(out: Writer, op: ops.Reduce, x: Tensor) -> str:
    method, source = _REDUCTIONS.get(op.reduction, op.reduction), out.tensor(x)
    dtype = _accumulator(x) if op.reduction in ("sum", "prod") else None
    for axes in [(axis,) for axis in reversed(op.axes)] if op.reduction == "prod" else [op.axes]:
        source = call(f"{source}.{method}", dim=_dims(axes), keepdim=op.keepdims or None, dtype=dtype)
    return source


def _top_k(out: Writer, op: ops.TopK, x: Tensor, k: Tensor) -> list[str]:
    """torch.topk orders ties as it likes."""
    ranked = out.assign(f"{out.tensor(x)}.sort(dim=-1, descending=True, stable=True)", "ranked")
    return [out.assign(f"{ranked}.{part}[..., :{out.size(k)}]", part) for part in ("values", "indices")]


def _random(out: Writer, op: ops.Random, *sizes: Tensor) -> str:
    function = "torch.randn" if op.distribution == "normal" else "torch.rand"
    return call(
        function, as_tuple(map(out.size, sizes)), dtype=dtype_argument(op.dtype), device=out.device(sizes)
    )


def _cast(out: Writer, op: ops.Cast, x: Tensor) -> str:
    if out.is_number(x):
        return call("torch.tensor", out.operand(x), dtype=f"torch.{op.dtype}", device=out.device([x]))
    return cast(out.tensor(x), op.dtype)


# A rule returns an expression, or the variables that it has assigned itself.
RULES: dict[type[ops.Op], Callable[..., str | list[str]]] = {
    ops.Activation: _activation,
    ops.ArgExtreme: _arg_extreme,
    ops.BroadcastTo: _broadcast_to,
    ops.Cast: _cast,
    ops.Clip: _clip,
    ops.Concat: _concat,
    ops.CumSum: lambda out, op, x: call(f"{out.tensor(x)}.cumsum", dim=op.axis, dtype=_accumulator(x)),
    ops.Einsum: lambda out, op, *inputs: call("torch.einsum", repr(op.equation), *map(out.tensor, inputs)),
    ops.Elementwise: _elementwise,
    ops.ExpandDims: _expand_dims,
    ops.Flip: lambda out, op, x: f"{out.tensor(x)}.flip({op.axis})",
    ops.Gather: lambda out, op, x, indices: subscript(out.tensor(x), x.rank, op.axis, out.operand(indices)),
    ops.MatMul: lambda out, op, a, b: f"{out.tensor(a)} @ {out.tensor(b)}",
    ops.Pad: _pad,
    ops.Random: _random,
    ops.Range: lambda out, op, size: call("torch.arange", out.size(size), device=out.device([size])),
    ops.Reduce: _reduce,
    ops.Repeat: _repeat,
    ops.Reshape: _reshape,
    ops.Resize: _resize,
    ops.Slice: _slice,
    ops.Softmax: lambda out, op, x: call(
        "F.log_softmax" if op.log else "F.softmax",
        out.tensor(x),
        dim=-1 if op.axis == x.rank - 1 else op.axis,
    ),
    ops.Squeeze: _squeeze,
    ops.TakeAlong: lambda out, op, x, indices: call(f"{out.tensor(x)}.gather", op.axis, out.tensor(indices)),
    ops.TopK: _top_k,
    ops.Transpose: _transpose,
}
