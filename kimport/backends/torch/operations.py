"""The table from operation to a PyTorch expression, for operations that compute without a module."""

import math
from collections.abc import Callable, Sequence

from kimport.backends.torch.code import as_tuple, call
from kimport.backends.torch.writer import Writer, dtype_argument, literal
from kimport.graph import FLOATS, Tensor, ops
from kimport.graph.ops.elementwise import COMPARISONS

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
_MIRRORED = str.maketrans("<>", "><")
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
    if numbers[0] and op.function in COMPARISONS:
        return _OPERATORS[op.function].translate(_MIRRORED).format(*reversed(sources))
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


def _squeeze(out: Writer, op: ops.Squeeze, x: Tensor) -> str:
    source = x.node.op
    if isinstance(source, ops.ArgExtreme) and op.axes == (source.axis,):
        return _arg_extreme(out, source, x.node.operands[0], keepdim=None)
    return f"{out.tensor(x)}.squeeze({_dims(op.axes)})"


def _arg_extreme(out: Writer, op: ops.ArgExtreme, x: Tensor, keepdim: bool | None = True) -> str:
    values = out.tensor(x, "int32" if x.dtype == "bool" else None)
    return call(f"{values}.{'argmax' if op.largest else 'argmin'}", dim=op.axis, keepdim=keepdim)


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


# A rule returns an expression, or the variables that it has assigned itself.
RULES: dict[type[ops.Op], Callable[..., str | list[str]]] = {
    ops.Activation: _activation,
    ops.ArgExtreme: _arg_extreme,
    ops.Cast: lambda out, op, x: out.tensor(x, op.dtype),
    ops.Clip: _clip,
    ops.CumSum: lambda out, op, x: call(f"{out.tensor(x)}.cumsum", dim=op.axis, dtype=_accumulator(x)),
    ops.Einsum: lambda out, op, *inputs: call("torch.einsum", repr(op.equation), *map(out.tensor, inputs)),
    ops.Elementwise: _elementwise,
    ops.MatMul: lambda out, op, a, b: f"{out.tensor(a)} @ {out.tensor(b)}",
    ops.Random: _random,
    ops.Range: lambda out, op, size: call("torch.arange", out.size(size), device=out.device([size])),
    ops.Reduce: _reduce,
    ops.Softmax: lambda out, op, x: call(
        "F.log_softmax" if op.log else "F.softmax",
        out.tensor(x),
        dim=-1 if op.axis == x.rank - 1 else op.axis,
    ),
    ops.Squeeze: _squeeze,
    ops.TopK: _top_k,
}
