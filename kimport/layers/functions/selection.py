"""Casting, clipping, quantizing, and choosing between values."""

import numpy as np

from kimport.graph import FLOATS, INTEGERS, Builder, Operand, Tensor, ops
from kimport.layers.functions.context import Context, DType, Untranslatable
from kimport.layers.functions.table import Table
from kimport.layers.optimized import fake_quantize, quantization_grid

TABLE = Table()
offer = TABLE.offer


@offer("{ops,T}.cast Tensor.astype", "x, dtype")
def cast(graph: Builder, x: Tensor, dtype: DType) -> Tensor:
    return graph.cast(x, dtype)


@offer("{tf,ops}.saturate_cast", "value|x, dtype")
def saturate_cast(graph: Builder, x: Tensor, dtype: DType) -> Tensor:
    if dtype in INTEGERS:
        x = clip(graph, x, *dtype_range(dtype))
    return graph.cast(x, dtype)


def dtype_range(dtype: str) -> tuple[float, float]:
    if dtype == "bfloat16":
        return -3.3895313892515355e38, 3.3895313892515355e38
    limits = np.finfo(dtype) if dtype in FLOATS else np.iinfo(dtype)
    return float(limits.min), float(limits.max)


@offer("tf.clip_by_value raw.ClipByValue", "t, clip_value_min, clip_value_max")
@offer("K.clip", "x, min_value, max_value")
def clip(graph: Builder, x: Tensor, low: Operand | None = None, high: Operand | None = None) -> Tensor:
    """TensorFlow's order: where the bounds cross, the lower one holds."""
    if isinstance(low, int | float) and isinstance(high, int | float) and low <= high and x.dtype in FLOATS:
        return graph.apply(ops.Clip(low, high), x)
    x = x if high is None else graph.math("minimum", x, high)
    return x if low is None else graph.math("maximum", x, low)


@offer("{ops,T,Tensor}.clip", "x|a, x_min|a_min|min, x_max|a_max|max")
def numpy_clip(graph: Builder, x: Tensor, low: Operand | None = None, high: Operand | None = None) -> Tensor:
    return clip(graph, clip(graph, x, low), None, high)


@offer("{tf,ops}.where T.where", "condition, x|x1, y|x2")
@offer("tf1.where_v2 raw.SelectV2 T.switch", "condition|cond, x|t|ift, y|e|iff")
def where(graph: Builder, condition: Tensor, x: Operand | None = None, y: Operand | None = None) -> Tensor:
    if x is None or y is None:
        raise Untranslatable("with one argument, the size of its result depends on the values")
    return graph.where(condition, x, y)


@offer("tf1.{where,select} raw.Select", "condition, x|t, y|e")
def where_rows(
    graph: Builder, condition: Tensor, x: Operand | None = None, y: Operand | None = None
) -> Tensor:
    """TensorFlow 1 does not broadcast, but lets a vector choose whole rows."""
    if condition.rank == 1 and x is not None:
        condition = graph.extend(condition, graph.tensor(x).rank)
    return where(graph, condition, x, y)


@offer("ops.nan_to_num")
def nan_to_num(
    graph: Builder, x: Tensor, nan: float = 0.0, posinf: float | None = None, neginf: float | None = None
) -> Tensor:
    if x.dtype not in FLOATS:
        return x
    lowest, highest = dtype_range(x.dtype)
    finite = graph.where(graph.math("isnan", x), nan, x)
    finite = graph.where(graph.math("isinf", x) & (x > 0), highest if posinf is None else posinf, finite)
    return graph.where(graph.math("isinf", x) & (x < 0), lowest if neginf is None else neginf, finite)


@offer("ops.isclose", "x1|a, x2|b, rtol, atol, !equal_nan=False")
def is_close(graph: Builder, x: Tensor, y: Tensor, rtol: float = 1e-5, atol: float = 1e-8) -> Tensor:
    return graph.math("abs", x - y) <= atol + rtol * graph.math("abs", y)


@offer("tf.bias_add raw.BiasAdd K.bias_add", "value|x, bias, data_format")
def bias_add(graph: Builder, x: Tensor, bias: Tensor, data_format: str | None = None) -> Tensor:
    if data_format is None or not data_format.startswith(("NC", "channels_first")):
        return x + bias
    *positions, channels = graph.sizes(bias)  # Keras reshapes where it should transpose
    return x + graph.extend(graph.reshape(bias, [channels, *positions]), x.rank - 1)


@offer("tf.ensure_shape raw.EnsureShape", "x|input, ~shape")
@offer(
    "tf.{debugging.check_numerics,check_numerics} K.print_tensor raw.CheckNumerics",
    "x|tensor, ~message, ~summarize",
)
@offer("tf1.Print", "input_, ~data, ~message, ~first_n, ~summarize")
@offer("T.patternbroadcast", "x, ~broadcastable")
def unchanged(graph: Builder, x: Tensor) -> Tensor:
    return x


@offer("T.{addbroadcast,unbroadcast}")
def rebroadcast(graph: Builder, x: Tensor, *axes: int) -> Tensor:
    return x


@offer("ops.select", "condlist, choicelist, default")
def first_that_holds(
    graph: Builder, conditions: list[Tensor], choices: list[Tensor], default: Operand = 0
) -> Operand:
    for condition, choice in zip(conditions[::-1], choices[::-1], strict=True):
        default = graph.where(condition, choice, default)
    return default


@offer(
    "{tf.quantization,tf1}.fake_quant_with_min_max_args raw.FakeQuantWithMinMaxArgs",
    "inputs, min=-6.0, max=6.0, num_bits, narrow_range",
)
@offer(
    "{tf.quantization,tf1}.fake_quant_with_min_max_vars{,_per_channel}"
    " raw.FakeQuantWithMinMaxVars{,PerChannel}",
    "inputs, min, max, num_bits, narrow_range",
)
def fake_quant(
    context: Context, x: Tensor, low: Tensor, high: Tensor, bits: int = 8, narrow_range: bool = False
) -> Tensor:
    """Floats rounded to the levels that integers could hold."""
    graph = context.graph
    ends = [graph.cast(end, "float32") for end in (low, high)]
    grid = quantization_grid(graph.math, ends[0], ends[1], bits, narrow_range)
    return graph.to_float(fake_quantize(graph.math, graph.as_floats(x), grid))
