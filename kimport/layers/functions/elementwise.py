"""Functions of each value alone."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from kimport.graph import FLOATS, Builder, Operand, Tensor
from kimport.layers.functions import conversion as to
from kimport.layers.functions.context import Context
from kimport.layers.functions.table import Table

TABLE = Table()
offer = TABLE.offer

Unary = Callable[[Builder, Tensor], Tensor]
Binary = Callable[[Builder, Tensor, Tensor], Tensor]


def arithmetic(function: str) -> Callable[..., Tensor]:
    """A function by its NumPy name, with NumPy's results where the graph's own are not pinned down."""

    def compute(graph: Builder, *operands: Operand) -> Tensor:
        result = graph.math(function, *operands)
        if function in ("add", "multiply", "maximum", "minimum"):
            return graph.cast(result, "bool") if _are_booleans(operands) else result
        if function == "floor_divide" and result.dtype in FLOATS:  # 1.0 // 0.1 is 9
            x, y = graph.promote(operands)
            return graph.where(graph.math("equal", y, 0), x / y, graph.math("round", (x - x % y) / y))
        return result

    return compute


def _are_booleans(operands: Sequence[Operand]) -> bool:
    return all((x.dtype if isinstance(x, Tensor) else np.asarray(x).dtype) == "bool" for x in operands)


def floor_of_quotient(graph: Builder, x: Tensor, y: Tensor) -> Tensor:
    """TensorFlow's `//`, for which 1.0 // 0.1 is 10."""
    return graph.math("floor", x / y) if x.dtype in FLOATS else x // y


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
    slope = graph.math("arctan", graph.where(graph.math("equal", y, 0), 0.0, graph.math("abs", y / x)))
    angle = graph.where(_sign_bit(graph, x), math.pi - slope, slope)
    return graph.where(_sign_bit(graph, y), -angle, angle)


def _sign_bit(graph: Builder, x: Tensor) -> Tensor:
    """Also set for -0.0."""
    return (x < 0) | (1 / x < 0)


def _remainder(graph: Builder, x: Tensor, y: Tensor) -> Tensor:
    """With the dividend's sign."""
    return graph.math("abs", x) % graph.math("abs", y) * graph.math("sign", x)


def _ignoring_nan(function: str) -> Binary:
    return lambda graph, x, y: graph.where(
        graph.math("isnan", x), y, graph.where(graph.math("isnan", y), x, graph.math(function, x, y))
    )


def _unless_zero(graph: Builder, x: Tensor, value: Tensor) -> Tensor:
    return graph.where(graph.math("equal", x, 0), 0, value)


def log_add_exp(graph: Builder, x: Tensor, y: Tensor) -> Tensor:
    return graph.math("maximum", x, y) + graph.math("log1p", graph.math("exp", -graph.math("abs", x - y)))


_UNARY: dict[str, Unary] = {
    "{ops,T}.abs ops.absolute T.abs_ raw.Abs": arithmetic("abs"),
    "{ops,math}.fabs": lambda graph, x: graph.math("abs", x * 1.0),
    "ops.signbit": _sign_bit,
    "ops.sinc": lambda graph, x: graph.where(
        graph.math("equal", x, 0), 1.0, graph.math("sin", math.pi * x) / (math.pi * x)
    ),
    "ops.isposinf": lambda graph, x: graph.math("equal", x, math.inf),
    "ops.isneginf": lambda graph, x: graph.math("equal", x, -math.inf),
    "{tf,ops}.negative tf1.neg T.neg raw.Neg": arithmetic("negative"),
    "{tf,ops,T,math}.sqrt raw.Sqrt": arithmetic("sqrt"),
    "K.sqrt": lambda graph, x: graph.math("sqrt", graph.math("maximum", x, 0)),
    "{tf,ops}.rsqrt raw.Rsqrt": lambda graph, x: 1 / graph.math("sqrt", x),
    "ops.cbrt": lambda graph, x: graph.math("sign", x) * graph.math("abs", x) ** (1 / 3),
    "{K,tf,ops,T}.square T.sqr raw.Square": lambda graph, x: x * x,
    "{tf,ops}.reciprocal T.inv raw.{Reciprocal,Inv}": lambda graph, x: 1 / x,
    "tf.reciprocal_no_nan": lambda graph, x: _unless_zero(graph, x, 1 / x),
    "{K,tf,ops,T,math}.exp raw.Exp": arithmetic("exp"),
    "{ops,T}.exp2": lambda graph, x: 2.0**x,
    "{tf,ops,T,math}.expm1 raw.Expm1": arithmetic("expm1"),
    "{K,tf,ops,T}.log raw.Log": arithmetic("log"),
    "{tf,ops,T,math}.log1p raw.Log1p": arithmetic("log1p"),
    "{ops,T,math}.log2": lambda graph, x: graph.math("log", x) / math.log(2),
    "{ops,T,math}.log10": lambda graph, x: graph.math("log", x) / math.log(10),
    "{tf,ops,T,math}.erf raw.Erf": arithmetic("erf"),
    "{tf,ops,T,math}.erfc raw.Erfc": lambda graph, x: 1 - graph.math("erf", x),
    "{tf,ops,T}.floor raw.Floor": arithmetic("floor"),
    "{tf,ops,T}.ceil raw.Ceil": arithmetic("ceil"),
    "{K,tf,T}.round {tf,np}.rint raw.{Round,Rint}": _rounding("round"),
    "math.floor": lambda graph, x: graph.cast(graph.math("floor", x), "int64"),
    "math.ceil": lambda graph, x: graph.cast(graph.math("ceil", x), "int64"),
    "{ops,T}.trunc": _truncate,
    "{K,tf,ops,T,math}.sin raw.Sin": arithmetic("sin"),
    "{K,tf,ops,T,math}.cos raw.Cos": arithmetic("cos"),
    **{f"{{tf,ops,T,math}}.{f} raw.{f.title()}": arithmetic(f) for f in ("tan", "sinh", "cosh")},
    **{
        f"{{tf,math}}.a{f} {{ops,T}}.arc{f} raw.A{f}": arithmetic(f"arc{f}")
        for f in ("sin", "cos", "tan", "sinh", "cosh", "tanh")
    },
    "{ops,T}.deg2rad {np,math}.radians": lambda graph, x: x * (math.pi / 180),
    "{ops,T}.rad2deg {np,math}.degrees": lambda graph, x: x * (180 / math.pi),
    "tf.is_nan {ops,T,math}.isnan raw.IsNan": arithmetic("isnan"),
    "tf.is_inf {ops,T,math}.isinf raw.IsInf": arithmetic("isinf"),
    "tf.is_finite ops.isfinite raw.IsFinite": _is_finite,
    "{tf,ops}.logical_not raw.LogicalNot": arithmetic("logical_not"),
    "tf1.to_float": lambda graph, x: graph.cast(x, max("float32", graph.float_dtype, key=FLOATS.index)),
    "tf1.to_double": lambda graph, x: graph.cast(x, "float64"),
    "tf1.to_int32": lambda graph, x: graph.cast(x, "int32"),
    "tf1.to_int64": lambda graph, x: graph.cast(x, "int64"),
    "K.cast_to_floatx": lambda graph, x: graph.cast(x, graph.float_dtype),
    "{K,tf}.identity {K,tf,ops}.stop_gradient {ops,Tensor}.copy ops.{real,conj,conjugate}"
    " K.{to_dense,eval,get_value} theano.gradient.{zero_grad,disconnected_grad}"
    " raw.{Identity,StopGradient,Snapshot}": lambda graph, x: x,
}

_BINARY: dict[str, Binary] = {
    "{tf,ops,T}.add tf.__operators__.add raw.{Add,AddV2}": arithmetic("add"),
    "{tf,ops}.subtract {tf1,T}.sub raw.Sub": arithmetic("subtract"),
    "{tf,ops}.multiply {tf1,T}.mul raw.Mul": arithmetic("multiply"),
    "{tf,ops}.divide tf.{truediv,realdiv} ops.true_divide T.true_div raw.RealDiv": arithmetic("divide"),
    "tf.{floordiv,floor_div} raw.FloorDiv": floor_of_quotient,
    "tf.truncatemod {ops,math}.fmod raw.TruncateMod": _remainder,
    "ops.fmax": _ignoring_nan("maximum"),
    "ops.fmin": _ignoring_nan("minimum"),
    "{ops,math}.copysign": lambda graph, x, y: (
        graph.math("abs", x) * graph.where(_sign_bit(graph, y), -1.0, 1.0)
    ),
    "tf.xlog1py": lambda graph, x, y: _unless_zero(graph, x, x * graph.math("log1p", y)),
    "tf1.div": lambda graph, x, y: x / y if x.dtype in FLOATS else x // y,
    "tf.truncatediv raw.{Div,TruncateDiv}": _truncated_division,
    "{tf,ops}.divide_no_nan tf1.div_no_nan raw.DivNoNan": lambda graph, x, y: _unless_zero(graph, y, x / y),
    "tf.multiply_no_nan raw.MulNoNan": lambda graph, x, y: _unless_zero(graph, y, x * y),
    "tf.xdivy raw.Xdivy": lambda graph, x, y: _unless_zero(graph, x, x / y),
    "tf.xlogy raw.Xlogy": lambda graph, x, y: _unless_zero(graph, x, x * graph.math("log", y)),
    "{tf,ops,T}.mod tf.floormod np.remainder raw.FloorMod": arithmetic("mod"),
    "{tf,T}.pow {ops,T}.power raw.Pow": arithmetic("power"),
    "math.pow ops.float_power": lambda graph, x, y: (x * 1.0) ** y,
    "{K,tf,ops,T}.maximum raw.Maximum": arithmetic("maximum"),
    "{K,tf,ops,T}.minimum raw.Minimum": arithmetic("minimum"),
    "tf.squared_difference raw.SquaredDifference": lambda graph, x, y: (x - y) * (x - y),
    "math.atan2 {ops,T}.arctan2": arctan2,
    "{ops,math}.hypot": lambda graph, x, y: graph.math("sqrt", x * x + y * y),
    "ops.logaddexp": log_add_exp,
    "ops.heaviside": lambda graph, x, y: graph.where(
        graph.math("equal", x, 0), y, graph.cast(x > 0, y.dtype)
    ),
    "{K,tf,ops}.equal T.eq": arithmetic("equal"),
    "{K,tf,ops}.not_equal T.neq": arithmetic("not_equal"),
    "{K,tf,ops}.less K.lesser T.lt raw.Less": arithmetic("less"),
    "{K,tf,ops}.less_equal K.lesser_equal T.le raw.LessEqual": arithmetic("less_equal"),
    "{K,tf,ops}.greater T.gt raw.Greater": arithmetic("greater"),
    "{K,tf,ops}.greater_equal T.ge raw.GreaterEqual": arithmetic("greater_equal"),
    "{tf,ops}.logical_and raw.LogicalAnd": arithmetic("logical_and"),
    "{tf,ops}.logical_or raw.LogicalOr": arithmetic("logical_or"),
    "{tf,ops}.logical_xor": arithmetic("logical_xor"),
}


def unary(graph: Builder, x: Tensor, *, function: Unary) -> Tensor:
    return function(graph, x)


def binary(graph: Builder, x: Operand, y: Operand, *, function: Binary) -> Tensor:
    return function(graph, *graph.promote([x, y]))


for names, one in _UNARY.items():
    TABLE.define(names, unary, "x|input|variable|variables|tensor", function=one)
for names, two in _BINARY.items():
    TABLE.define(names, binary, "x|x1, y|x2", function=two)
TABLE.define("tf.atan2 raw.Atan2", binary, "x:y, y:x", function=arctan2)
TABLE.define("K.pow", binary, "x, a", function=arithmetic("power"))
TABLE.define("tf.scalar_mul", binary, "scalar, x", function=arithmetic("multiply"))
for names, comparison in [("eq raw.Equal", "equal"), ("ne raw.NotEqual", "not_equal")]:
    signature = "self|x, other|y, ~incompatible_shape_error"
    TABLE.define(f"tf.__operators__.{names}", binary, signature, function=arithmetic(comparison))


@offer("ops.floor_divide T.int_div", "x|x1, y|x2")
def floor_divide(context: Context, x: Operand, y: Operand) -> Tensor:
    graph = context.graph
    dividend, divisor = graph.promote([x, y])
    if divisor.dtype in FLOATS and (divisor.value is None or not divisor.value.all()):
        context.depend_on("floor_by_zero")
    return arithmetic("floor_divide")(graph, dividend, divisor)


@offer("{K,tf,ops}.sign T.sgn raw.Sign", "x|input|variable|variables|tensor")
def sign(context: Context, x: Tensor) -> Tensor:
    graph = context.graph
    if context.conventions.sign_of_nan_is_zero and x.dtype in FLOATS:
        x = graph.where(graph.math("isnan", x), 0, x)
    return graph.math("sign", x)


@offer("math.log")
def logarithm(graph: Builder, x: Tensor, base: float = math.e) -> Tensor:
    return graph.math("log", x) / math.log(base)


@offer("{ops,Tensor}.round np.around", "x|a, decimals")
def round_to(graph: Builder, x: Tensor, decimals: int = 0) -> Tensor:
    if x.dtype not in FLOATS and decimals >= 0:
        return x
    return graph.math("round", x * 10.0**decimals) / 10.0**decimals


@offer("tf.{add_n,accumulate_n}")
def add_n(graph: Builder, inputs: list[Tensor]) -> Tensor:
    return sum(inputs[1:], inputs[0])


@offer("raw.AddN")
def add_each(context: Context, *inputs: object) -> Tensor:
    return add_n(context.graph, to.tensors(context, inputs))


@offer("raw.IdentityN")
def identity_each(graph: Builder, *inputs: Tensor) -> list[Tensor]:
    return list(inputs)
