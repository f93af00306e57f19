"""Sums, extremes, statistics and norms along axes."""

import functools
import math
from collections.abc import Callable

from kimport.graph import DTYPES, FLOATS, Builder, Operand, Tensor, ops, resolve_axes, resolve_axis
from kimport.graph.ops.reduction import Reduction
from kimport.layers import merging
from kimport.layers.functions import conversion as to
from kimport.layers.functions.context import Context, DType, Untranslatable
from kimport.layers.functions.table import Table

TABLE = Table()
offer = TABLE.offer

Reducer = Callable[[Builder, Tensor, tuple[int, ...], bool], Tensor]


def _native(reduction: Reduction) -> Reducer:
    return lambda graph, x, axes, keepdims: graph.reduce(reduction, x, axes, keepdims=keepdims)


_MEAN = _native("mean")


def _tensorflow_mean(graph: Builder, x: Tensor, axes: tuple[int, ...], keepdims: bool) -> Tensor:
    """The mean of integers is an integer."""
    mean = graph.reduce("mean", x, axes, keepdims=keepdims)
    return mean if x.dtype == "bool" else graph.cast(mean, x.dtype)


def _widening(reduction: Reduction) -> Reducer:
    """NumPy's sums and products of small integers do not wrap around."""
    return lambda graph, x, axes, keepdims: graph.reduce(
        reduction, graph.cast(x, max(x.dtype, "int32", key=DTYPES.index)), axes, keepdims=keepdims
    )


def _variance(
    graph: Builder, x: Tensor, axes: tuple[int, ...], keepdims: bool, mean: Reducer = _MEAN
) -> Tensor:
    centred = x - mean(graph, x, axes, True)
    return mean(graph, centred * centred, axes, keepdims)


def _deviation(graph: Builder, x: Tensor, axes: tuple[int, ...], keepdims: bool) -> Tensor:
    return graph.math("sqrt", _variance(graph, x, axes, keepdims))


def _length(graph: Builder, x: Tensor, axes: tuple[int, ...], keepdims: bool) -> Tensor:
    return graph.math("sqrt", graph.reduce("sum", x * x, axes, keepdims=keepdims))


def _log_sum_exp(graph: Builder, x: Tensor, axes: tuple[int, ...], keepdims: bool) -> Tensor:
    peak = graph.reduce("max", x, axes, keepdims=True)
    peak = graph.where(graph.math("isinf", peak), 0, peak)
    total = graph.math("log", graph.reduce("sum", graph.math("exp", x - peak), axes, keepdims=True)) + peak
    return total if keepdims else graph.squeeze(total, axes)


def _count_nonzero(graph: Builder, x: Tensor, axes: tuple[int, ...], keepdims: bool) -> Tensor:
    return graph.reduce("sum", graph.cast(graph.math("not_equal", x, 0), "int64"), axes, keepdims=keepdims)


def _range_of(graph: Builder, x: Tensor, axes: tuple[int, ...], keepdims: bool) -> Tensor:
    return graph.reduce("max", x, axes, keepdims=keepdims) - graph.reduce("min", x, axes, keepdims=keepdims)


def _without_nan(reduction: Reduction, neutral: float) -> Reducer:
    return lambda graph, x, axes, keepdims: graph.reduce(
        reduction, graph.where(graph.math("isnan", x), neutral, x), axes, keepdims=keepdims
    )


def _mean_without_nan(graph: Builder, x: Tensor, axes: tuple[int, ...], keepdims: bool) -> Tensor:
    count = graph.reduce("sum", ~graph.math("isnan", x), axes, keepdims=keepdims)
    return _without_nan("sum", 0)(graph, x, axes, keepdims) / count


_REDUCERS: dict[str, Reducer] = {
    "tf.reduce_sum raw.Sum": _native("sum"),
    "tf.reduce_prod raw.Prod": _native("prod"),
    "{ops,T,Tensor}.sum": _widening("sum"),
    "{ops,T,Tensor}.prod": _widening("prod"),
    "{K,ops,T,Tensor}.max ops.amax tf.reduce_max raw.Max": _native("max"),
    "{K,ops,T,Tensor}.min ops.amin tf.reduce_min raw.Min": _native("min"),
    "{K,ops,T,Tensor}.any tf.reduce_any raw.Any": _native("any"),
    "{K,ops,T,Tensor}.all tf.reduce_all raw.All": _native("all"),
    "{ops,T,Tensor}.mean": _MEAN,
    "tf.reduce_mean raw.Mean": _tensorflow_mean,
    "{ops,T,Tensor}.var tf.reduce_variance": _variance,
    "{K,ops,T,Tensor}.std tf.reduce_std": _deviation,
    "{K,ops}.logsumexp tf.reduce_logsumexp": _log_sum_exp,
    "tf.reduce_euclidean_norm raw.EuclideanNorm": _length,
    "ops.count_nonzero": _count_nonzero,
    "ops.nansum": _without_nan("sum", 0),
    "ops.nanprod": _without_nan("prod", 1),
    "ops.nanmean": _mean_without_nan,
    "ops.ptp": _range_of,
}
_INPUT, _AXIS, _KEEP = "x|a|input|input_tensor", "axis|reduction_indices", "keepdims|keep_dims"
_SEARCH = "input, axis|dimension, dtype:output_type"


def axes_of(x: Tensor, axis: list[int] | None) -> tuple[int, ...]:
    return tuple(range(x.rank)) if axis is None else resolve_axes(axis, x.rank)


@offer("tf.count_nonzero", f"{_INPUT}, {_AXIS}, {_KEEP}, dtype", how=_count_nonzero)
def reduce(
    graph: Builder, x: Tensor, axis: list[int] | None = None, keepdims: bool = False,
    dtype: DType | None = None, *, how: Reducer,
) -> Tensor:  # fmt: skip
    y = how(graph, x, axes_of(x, axis), keepdims)
    return graph.cast(y, dtype or y.dtype)


for names, reducer in _REDUCERS.items():
    # NumPy's and Theano's third parameter is a dtype. Code names `keepdims` there, so one order serves.
    TABLE.define(names, reduce, f"{_INPUT}, {_AXIS}, {_KEEP}, !dtype=None, !initial=None", how=reducer)


@offer("K.sum", hows=(_native("sum"), _widening("sum")))
@offer("K.prod", hows=(_native("prod"), _widening("prod")))
@offer("K.mean", hows=(_tensorflow_mean, _MEAN))
@offer("K.var", hows=(functools.partial(_variance, mean=_tensorflow_mean), _variance))
def backend_reduce(
    context: Context, x: Tensor, axis: list[int] | None = None, keepdims: bool = False,
    *, hows: tuple[Reducer, Reducer],
) -> Tensor:  # fmt: skip
    """TensorFlow's way and Theano's differ on integers."""
    widens = x.dtype not in FLOATS and context.backend_conventions().widens_integers
    return reduce(context.graph, x, axis, keepdims, how=hows[widens])


@offer("ops.average", "x|a, axis, weights")
def average(
    graph: Builder, x: Tensor, axis: list[int] | None = None, weights: Tensor | None = None
) -> Tensor:
    axes = axes_of(x, axis)
    if weights is None:
        return graph.reduce("mean", x, axes)
    weights = weights if weights.rank == x.rank else graph.along(weights, axes, x.rank)
    return graph.reduce("sum", x * weights, axes) / graph.reduce("sum", weights, axes)


@offer("tf.moments", f"x, axes, ~shift, {_KEEP}")
@offer("ops.moments", "x, axes, keepdims, ~synchronized")
def moments(graph: Builder, x: Tensor, axes: list[int], keepdims: bool = False) -> tuple[Tensor, Tensor]:
    return reduce(graph, x, axes, keepdims, how=_MEAN), reduce(graph, x, axes, keepdims, how=_variance)


@offer("K.argmax", "x, axis=-1", largest=True)
@offer("K.argmin", "x, axis=-1", largest=False)
@offer("{ops,T,Tensor}.argmax", "x|a, axis, keepdims", largest=True)
@offer("{ops,T,Tensor}.argmin", "x|a, axis, keepdims", largest=False)
@offer("tf.argmax tf1.arg_max raw.ArgMax", _SEARCH, largest=True, flattens=False)
@offer("tf.argmin tf1.arg_min raw.ArgMin", _SEARCH, largest=False, flattens=False)
def arg_extreme(
    graph: Builder, x: Tensor, axis: int | None = None, keepdims: bool = False, dtype: DType | None = None,
    *, largest: bool, flattens: bool = True,
) -> Tensor:  # fmt: skip
    """Without an axis, NumPy searches all values and TensorFlow the first axis."""
    (values,) = graph.promote(
        [graph.reshape(x, [-1]) if axis is None and flattens else x], at_least="integer"
    )
    along = resolve_axis(axis or 0, values.rank)
    found = graph.cast(graph.apply(ops.ArgExtreme(along, largest), values), dtype or "int64")
    return graph.extend(found, x.rank) if keepdims else graph.squeeze(found, along)


def shifted(graph: Builder, x: Tensor, axis: int, by: int, fill: float) -> Tensor:
    return graph.slice(graph.pad_axis(x, axis, (by, 0), value=fill), axis, None, -by)


@offer("{K,tf}.cumsum raw.Cumsum", "x, axis=0, exclusive, reverse", multiply=False)
@offer("{K,tf}.cumprod raw.Cumprod", "x, axis=0, exclusive, reverse", multiply=True)
@offer("{ops,T,Tensor}.cumsum", "x|a, axis, dtype:dtype", multiply=False)
@offer("{ops,T,Tensor}.cumprod", "x|a, axis, dtype:dtype", multiply=True)
def accumulate(
    context: Context, x: Tensor, axis: int | None = None, exclusive: bool = False, reverse: bool = False,
    dtype: DType | None = None, *, multiply: bool,
) -> Tensor:  # fmt: skip
    graph = context.graph
    (x,) = graph.promote([graph.cast(x, dtype or x.dtype)], at_least="integer")
    x = graph.reshape(x, [-1]) if axis is None else x
    axis = resolve_axis(axis or 0, x.rank)
    x = graph.flip(x, axis) if reverse else x
    x = shifted(graph, x, axis, 1, int(multiply)) if exclusive else x
    if multiply:  # each round doubles the run of values that a position holds the product of
        for power in range(max(to.integer(context, graph.size(x, axis)) - 1, 0).bit_length()):
            x = x * shifted(graph, x, axis, 1 << power, 1)
    else:
        x = graph.apply(ops.CumSum(axis), x)
    return graph.flip(x, axis) if reverse else x


@offer("tf.norm", f"tensor, ord, axis, {_KEEP}", matrices=False)
@offer("ops.norm", "x, ord, axis, keepdims", matrices=True)
@offer("Tensor.norm", "x, L, axis, keepdims", matrices=False)
def norm(
    context: Context, x: Tensor, order: object = None, axis: list[int] | None = None, keepdims: bool = False,
    *, matrices: bool = False,
) -> Tensor:  # fmt: skip
    graph, axes = context.graph, axes_of(x, axis)
    if order is None or (isinstance(order, str) and order in ("euclidean", "fro")):
        return _length(graph, x, axes, keepdims)
    if len(axes) == 2 and (matrices or axis is not None):
        raise Untranslatable("of the matrix norms, only Frobenius's is supported")
    power, sizes = to.number(context, order), graph.math("abs", x)
    if power == 2:
        return _length(graph, x, axes, keepdims)
    if math.isinf(power):
        return graph.reduce("max" if power > 0 else "min", sizes, axes, keepdims=keepdims)
    total = graph.reduce("sum", sizes if power == 1 else sizes**power, axes, keepdims=keepdims)
    return total if power == 1 else total ** (1 / power)


@offer("tf.normalize", "tensor, ord, axis")
def normalize_with_norm(
    context: Context, x: Tensor, order: object = None, axis: list[int] | None = None
) -> tuple[Tensor, Tensor]:
    length = norm(context, x, order, axis, True)
    return x / length, length


@offer("ops.normalize", "x, axis=-1, order, epsilon")
def normalize(
    context: Context, x: Tensor, axis: list[int] | None, order: int = 2, epsilon: float | None = None
) -> Tensor:
    return x / context.graph.math("maximum", norm(context, x, order, axis, True), epsilon or 1e-7)


@offer("tf.l2_normalize", "x, axis|dim, epsilon")
def l2_normalize(graph: Builder, x: Tensor, axis: list[int] | None = None, epsilon: float = 1e-12) -> Tensor:
    return merging.l2_normalize(graph, x, axes_of(x, axis), epsilon)


@offer("K.l2_normalize")
def backend_l2_normalize(context: Context, x: Tensor, axis: list[int] | None = None) -> Tensor:
    context.depend_on("inferred_backend", "guessed_backend")
    return l2_normalize(context.graph, x, axis, context.semantics.l2_floor)


@offer("tf.clip_by_norm", "t, clip_norm, axes")
def clip_by_norm(context: Context, x: Tensor, limit: Operand, axes: list[int] | None = None) -> Tensor:
    return x * limit / context.graph.math("maximum", norm(context, x, None, axes, True), limit)


@offer("tf.l2_loss raw.L2Loss", "t")
def l2_loss(graph: Builder, x: Tensor) -> Tensor:
    return graph.reduce("sum", x * x, range(x.rank)) / 2
