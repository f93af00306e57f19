"""Functions of each value alone."""

import math
from collections.abc import Callable

import numpy as np

from kimport.graph import FLOATS, INTEGERS, Builder, Operand, Tensor, ops
from kimport.layers.functions import conversion as to
from kimport.layers.functions.context import Context, DType, Untranslatable
from kimport.layers.functions.table import define, offer

Unary = Callable[[Builder, Tensor], Tensor]
Binary = Callable[[Builder, Tensor, Tensor], Tensor]


def _native(function: str) -> Callable[..., Tensor]:
    return lambda graph, *operands: graph.math(function, *operands)


def _rounding(function: str) -> Unary:
    return lambda graph, x: graph.math(function, x) if x.dtype in FLOATS else x


def _truncate(graph: Builder, x: Tensor) -> Tensor:
    return graph.math("sign", x) * graph.math("floor", graph.math("abs", x)) if x.dtype in FLOATS else x


def _is_finite(graph: Builder, x: Tensor) -> Tensor:
    return ~(graph.math("isnan", x) | graph.math("isinf", x))


def _truncated_division(graph: Builder, x: Tensor, y: Tensor) -> Tensor:
    if x.dtype in FLOATS:
        return x / y
    return graph.math("abs", x) // graph.math("abs", y) * graph.math("sign", x) * graph.math("sign", y)


def arctan2(graph: Builder, y: Tensor, x: Tensor) -> Tensor:
    slope = graph.math("arctan", graph.where(graph.math("equal", y, 0), 0.0, y / x))
    return graph.where(x < 0, graph.where(y < 0, slope - math.pi, slope + math.pi), slope)


def _unless_zero(graph: Builder, x: Tensor, value: Tensor) -> Tensor:
    return graph.where(graph.math("equal", x, 0), 0, value)


def _log_add_exp(graph: Builder, x: Tensor, y: Tensor) -> Tensor:
    return graph.math("maximum", x, y) + graph.math("log1p", graph.math("exp", -graph.math("abs", x - y)))


_UNARY: dict[str, Unary] = {
    "{ops,T}.abs ops.{absolute,fabs} T.abs_ math.fabs raw.Abs": _native("abs"),
    "{tf,ops}.negative tf1.neg T.neg raw.Neg": _native("negative"),
    "{K,tf,ops}.sign T.sgn raw.Sign": _native("sign"),
    "{tf,ops,T,math}.sqrt raw.Sqrt": _native("sqrt"),
    "K.sqrt": lambda graph, x: graph.math("sqrt", graph.math("maximum", x, 0)),
    "{tf,ops}.rsqrt raw.Rsqrt": lambda graph, x: 1 / graph.math("sqrt", x),
    "ops.cbrt": lambda graph, x: graph.math("sign", x) * graph.math("abs", x) ** (1 / 3),
    "{K,tf,ops,T}.square T.sqr raw.Square": lambda graph, x: x * x,
    "{tf,ops}.reciprocal T.inv raw.{Reciprocal,Inv}": lambda graph, x: 1 / x,
    "tf.reciprocal_no_nan": lambda graph, x: _unless_zero(graph, x, 1 / x),
    "{K,tf,ops,T,math}.exp raw.Exp": _native("exp"),
    "{ops,T}.exp2": lambda graph, x: 2.0**x,
    "{tf,ops,T,math}.expm1 raw.Expm1": _native("expm1"),
    "{K,tf,ops,T}.log raw.Log": _native("log"),
    "{tf,ops,T,math}.log1p raw.Log1p": _native("log1p"),
    "{ops,T,math}.log2": lambda graph, x: graph.math("log", x) / math.log(2),
    "{ops,T,math}.log10": lambda graph, x: graph.math("log", x) / math.log(10),
    "{tf,ops,T,math}.erf raw.Erf": _native("erf"),
    "{tf,ops,T,math}.erfc raw.Erfc": lambda graph, x: 1 - graph.math("erf", x),
    "{tf,ops,T}.floor raw.Floor": _rounding("floor"),
    "{tf,ops,T}.ceil raw.Ceil": _rounding("ceil"),
    "{K,tf,T}.round {tf,np}.rint raw.{Round,Rint}": _rounding("round"),
    "math.floor": lambda graph, x: graph.cast(graph.math("floor", x), "int64"),
    "math.ceil": lambda graph, x: graph.cast(graph.math("ceil", x), "int64"),
    "{ops,T}.trunc": _truncate,
    "{K,tf,ops,T,math}.sin raw.Sin": _native("sin"),
    "{K,tf,ops,T,math}.cos raw.Cos": _native("cos"),
    **{f"{{tf,ops,T,math}}.{f} raw.{f.title()}": _native(f) for f in ("tan", "sinh", "cosh")},
    **{
        f"{{tf,math}}.a{f} {{ops,T}}.arc{f} raw.A{f}": _native(f"arc{f}")
        for f in ("sin", "cos", "tan", "sinh", "cosh", "tanh")
    },
    "{ops,T}.deg2rad {np,math}.radians": lambda graph, x: x * (math.pi / 180),
    "{ops,T}.rad2deg {np,math}.degrees": lambda graph, x: x * (180 / math.pi),
    "tf.is_nan {ops,T,math}.isnan raw.IsNan": _native("isnan"),
    "tf.is_inf {ops,T,math}.isinf raw.IsInf": _native("isinf"),
    "tf.is_finite ops.isfinite raw.IsFinite": _is_finite,
    "{tf,ops}.logical_not raw.LogicalNot": _native("logical_not"),
    "tf1.to_float": lambda graph, x: graph.cast(x, max("float32", graph.float_dtype, key=FLOATS.index)),
    "tf1.to_double": lambda graph, x: graph.cast(x, "float64"),
    "tf1.to_int32": lambda graph, x: graph.cast(x, "int32"),
    "tf1.to_int64": lambda graph, x: graph.cast(x, "int64"),
    "K.cast_to_floatx": lambda graph, x: graph.cast(x, graph.float_dtype),
    "{K,tf}.identity {K,tf,ops}.stop_gradient {ops,Tensor}.copy ops.real K.{to_dense,eval,get_value}"
    " theano.gradient.{zero_grad,disconnected_grad} raw.{Identity,StopGradient,Snapshot}": lambda graph, x: x,
}

_BINARY: dict[str, Binary] = {
    "{tf,ops,T}.add tf.__operators__.add raw.{Add,AddV2}": _native("add"),
    "{tf,ops}.subtract {tf1,T}.sub raw.Sub": _native("subtract"),
    "{tf,ops}.multiply {tf1,T}.mul raw.Mul": _native("multiply"),
    "{tf,ops}.divide tf.{truediv,realdiv} ops.true_divide T.true_div raw.RealDiv": _native("divide"),
    "tf.{floordiv,floor_div} ops.floor_divide T.int_div raw.FloorDiv": _native("floor_divide"),
    "tf1.div": lambda graph, x, y: x / y if x.dtype in FLOATS else x // y,
    "tf.truncatediv raw.{Div,TruncateDiv}": _truncated_division,
    "{tf,ops}.divide_no_nan tf1.div_no_nan raw.DivNoNan": lambda graph, x, y: _unless_zero(graph, y, x / y),
    "tf.multiply_no_nan raw.MulNoNan": lambda graph, x, y: _unless_zero(graph, y, x * y),
    "tf.xdivy raw.Xdivy": lambda graph, x, y: _unless_zero(graph, x, x / y),
    "tf.xlogy raw.Xlogy": lambda graph, x, y: _unless_zero(graph, x, x * graph.math("log", y)),
    "{tf,ops,T}.mod tf.floormod np.remainder raw.FloorMod": _native("mod"),
    "{tf,T}.pow {ops,T}.power raw.Pow": _native("power"),
    "math.pow": lambda graph, x, y: (x * 1.0) ** y,
    "{K,tf,ops,T}.maximum raw.Maximum": _native("maximum"),
    "{K,tf,ops,T}.minimum raw.Minimum": _native("minimum"),
    "tf.squared_difference raw.SquaredDifference": lambda graph, x, y: (x - y) * (x - y),
    "math.atan2 {ops,T}.arctan2": arctan2,
    "{ops,math}.hypot": lambda graph, x, y: graph.math("sqrt", x * x + y * y),
    "ops.logaddexp": _log_add_exp,
    "ops.heaviside": lambda graph, x, y: graph.where(
        graph.math("equal", x, 0), y, graph.cast(x > 0, y.dtype)
    ),
    "{K,tf,ops}.equal T.eq": _native("equal"),
    "{K,tf,ops}.not_equal T.neq": _native("not_equal"),
    "{K,tf,ops}.less K.lesser T.lt raw.Less": _native("less"),
    "{K,tf,ops}.less_equal K.lesser_equal T.le raw.LessEqual": _native("less_equal"),
    "{K,tf,ops}.greater T.gt raw.Greater": _native("greater"),
    "{K,tf,ops}.greater_equal T.ge raw.GreaterEqual": _native("greater_equal"),
    "{tf,ops}.logical_and raw.LogicalAnd": _native("logical_and"),
    "{tf,ops}.logical_or raw.LogicalOr": _native("logical_or"),
    "{tf,ops}.logical_xor": _native("logical_xor"),
}


def unary(context: Context, x: Tensor, *, function: Unary) -> Tensor:
    return function(context.graph, x)


def binary(context: Context, x: Operand, y: Operand, *, function: Binary) -> Tensor:
    return function(context.graph, *context.graph.promote([x, y]))


for names, one in _UNARY.items():
    define(names, unary, "x|input|variable|variables|tensor", function=one)
for names, two in _BINARY.items():
    define(names, binary, "x|x1, y|x2", function=two)
define("tf.atan2 raw.Atan2", binary, "x:y, y:x", function=arctan2)
define("K.pow", binary, "x, a", function=_native("power"))
define("tf.scalar_mul", binary, "scalar, x", function=_native("multiply"))
for names, comparison in [("eq raw.Equal", "equal"), ("ne raw.NotEqual", "not_equal")]:
    signature = "self|x, other|y, ~incompatible_shape_error"
    define(f"tf.__operators__.{names}", binary, signature, function=_native(comparison))


@offer("math.log")
def logarithm(context: Context, x: Tensor, base: float = math.e) -> Tensor:
    return context.graph.math("log", x) / math.log(base)


@offer("{ops,Tensor}.round np.around", "x|a, decimals")
def round_to(context: Context, x: Tensor, decimals: int = 0) -> Tensor:
    if x.dtype not in FLOATS and decimals >= 0:
        return x
    return context.graph.math("round", x * 10.0**decimals) / 10.0**decimals


@offer("tf.{add_n,accumulate_n}")
def add_n(context: Context, inputs: list[Tensor]) -> Tensor:
    return sum(inputs[1:], inputs[0])


@offer("raw.AddN")
def add_each(context: Context, *inputs: object) -> Tensor:
    return add_n(context, to.tensors(context, inputs))


@offer("raw.IdentityN")
def identity_each(context: Context, *inputs: Tensor) -> list[Tensor]:
    return list(inputs)


@offer("{ops,T}.cast Tensor.astype", "x, dtype")
@offer("raw.Cast", "x, DstT, !Truncate=False")
def cast(context: Context, x: Tensor, dtype: DType) -> Tensor:
    return context.graph.cast(x, dtype)


@offer("{tf,ops}.saturate_cast", "value|x, dtype")
def saturate_cast(context: Context, x: Tensor, dtype: DType) -> Tensor:
    if dtype in INTEGERS:
        x = clip(context, x, *dtype_range(dtype))
    return context.graph.cast(x, dtype)


def dtype_range(dtype: str) -> tuple[float, float]:
    if dtype == "bfloat16":
        return -3.3895313892515355e38, 3.3895313892515355e38
    limits = np.finfo(dtype) if dtype in FLOATS else np.iinfo(dtype)
    return float(limits.min), float(limits.max)


@offer("tf.clip_by_value raw.ClipByValue", "t, clip_value_min, clip_value_max")
def clip(context: Context, x: Tensor, low: Operand | None = None, high: Operand | None = None) -> Tensor:
    """TensorFlow's order: where the bounds cross, the lower one holds."""
    graph = context.graph
    if isinstance(low, int | float) and isinstance(high, int | float) and low <= high and x.dtype in FLOATS:
        return (
            graph.apply(ops.Clip(low, high), x)
            if x.value is None
            else clip(context, clip(context, x, low), None, high)
        )
    x = x if high is None else graph.math("minimum", x, high)
    return x if low is None else graph.math("maximum", x, low)


define("K.clip", clip, "x, min_value, max_value")


@offer("{ops,T,Tensor}.clip", "x|a, x_min|a_min|min, x_max|a_max|max")
def numpy_clip(
    context: Context, x: Tensor, low: Operand | None = None, high: Operand | None = None
) -> Tensor:
    return clip(context, clip(context, x, low), None, high)


@offer("{tf,ops}.where T.where", "condition, x|x1, y|x2")
@offer("tf1.where_v2 raw.SelectV2 T.switch", "condition|cond, x|t|ift, y|e|iff")
def where(context: Context, condition: Tensor, x: Operand | None = None, y: Operand | None = None) -> Tensor:
    if x is None or y is None:
        raise Untranslatable("with one argument, the size of its result depends on the values")
    return context.graph.where(condition, x, y)


@offer("tf1.{where,select} raw.Select", "condition, x|t, y|e")
def where_rows(
    context: Context, condition: Tensor, x: Operand | None = None, y: Operand | None = None
) -> Tensor:
    """TensorFlow 1 does not broadcast, but lets a vector choose whole rows."""
    if condition.rank == 1 and x is not None:
        condition = context.graph.extend(condition, context.graph.tensor(x).rank)
    return where(context, condition, x, y)


@offer("ops.nan_to_num")
def nan_to_num(
    context: Context, x: Tensor, nan: float = 0.0, posinf: float | None = None, neginf: float | None = None
) -> Tensor:
    graph, (lowest, highest) = context.graph, dtype_range(x.dtype)
    finite = graph.where(graph.math("isnan", x), nan, x)
    finite = graph.where(graph.math("isinf", x) & (x > 0), highest if posinf is None else posinf, finite)
    return graph.where(graph.math("isinf", x) & (x < 0), lowest if neginf is None else neginf, finite)


@offer("ops.isclose", "x1|a, x2|b, rtol, atol, !equal_nan=False")
def is_close(context: Context, x: Tensor, y: Tensor, rtol: float = 1e-5, atol: float = 1e-8) -> Tensor:
    return context.graph.math("abs", x - y) <= atol + rtol * context.graph.math("abs", y)


@offer("tf.bias_add raw.BiasAdd K.bias_add", "value|x, bias, data_format")
def bias_add(context: Context, x: Tensor, bias: Tensor, data_format: str | None = None) -> Tensor:
    if data_format is None or not data_format.startswith(("NC", "channels_first")):
        return x + bias
    return x + context.graph.extend(context.graph.move_axis(bias, -1, 0), x.rank - 1)


@offer("tf.ensure_shape raw.EnsureShape", "x|input, ~shape")
@offer("tf.{debugging.check_numerics,check_numerics} K.print_tensor", "x|tensor, ~message, ~summarize")
@offer("tf1.Print", "input_, ~data, ~message, ~first_n, ~summarize")
@offer("T.patternbroadcast", "x, ~broadcastable")
def unchanged(context: Context, x: Tensor) -> Tensor:
    return x


@offer("T.{addbroadcast,unbroadcast}")
def rebroadcast(context: Context, x: Tensor, *axes: int) -> Tensor:
    return x
