"""Constants, ranges and encodings."""

from kimport.graph import FLOATS, INTEGERS, Builder, Extent, Operand, Tensor, resolve_axis
from kimport.layers.functions import conversion as to
from kimport.layers.functions.context import Context, DType, Untranslatable
from kimport.layers.functions.conversion import Sizes
from kimport.layers.functions.linear import offsets
from kimport.layers.functions.table import Table

TABLE = Table()
offer = TABLE.offer


@offer("tf.constant", "value, dtype, shape, ~name, ~verify_shape")
@offer("K.constant", "value, dtype, shape", default_float=True)
@offer("K.variable", "value, dtype, ~name, ~constraint", default_float=True)
@offer("tf.convert_to_tensor", "value, dtype, ~dtype_hint|preferred_dtype")
@offer("ops.{convert_to_tensor,array,asarray}", "x|a|object, dtype, !sparse=False, !ragged=False")
@offer("T.{constant,as_tensor_variable} theano.shared", "x|value, ~name, ~ndim, dtype")
def constant(
    graph: Builder,
    x: Tensor,
    dtype: DType | None = None,
    shape: Sizes | None = None,
    *,
    default_float: bool = False,
) -> Tensor:
    x = graph.cast(x, dtype or (graph.float_dtype if default_float else x.dtype))
    if shape is None:
        return x
    if all(n == 1 for n in x.shape):
        return graph.broadcast_to(graph.reshape(x, []), shape)
    return graph.reshape(x, shape)


@offer("tf.fill raw.Fill", "dims, value, !layout=None")
@offer("ops.full", "shape, fill_value, dtype")
def full(graph: Builder, shape: Sizes, value: Tensor, dtype: DType | None = None) -> Tensor:
    return graph.broadcast_to(graph.cast(value, dtype or value.dtype), shape)


@offer("{K,tf,ops,T}.zeros", "shape, dtype, ~name, !layout=None", value=0)
@offer("{K,tf,ops,T}.ones", "shape, dtype, ~name, !layout=None", value=1)
def filled(graph: Builder, shape: Sizes, dtype: DType | None = None, *, value: int) -> Tensor:
    return graph.full(shape, value, dtype or graph.float_dtype)


@offer(
    "{K,tf,ops,T}.zeros_like raw.ZerosLike",
    "x|a|input|tensor, dtype:dtype, ~name, ~optimize, !layout=None",
    value=0,
)
@offer(
    "{K,tf,ops,T}.ones_like raw.OnesLike",
    "x|a|input|tensor, dtype:dtype, ~name, ~optimize, !layout=None",
    value=1,
)
@offer("ops.full_like", "x|a, fill_value, dtype")
def full_like(graph: Builder, x: Tensor, value: Operand, dtype: DType | None = None) -> Tensor:
    return graph.broadcast_to(graph.cast(graph.tensor(value), dtype or x.dtype), graph.sizes(x))


@offer("tf.eye", "num_rows, num_columns, batch:batch_shape, dtype:dtype")
@offer("ops.eye", "N, M, k, dtype")
@offer("T.eye", "n, m, k, dtype")
@offer("K.eye ops.identity", "size|n, dtype:dtype")
@offer("ops.tri", "N, M, k, dtype", comparison="less_equal")
def eye(
    context: Context, rows: Extent, columns: Extent | None = None, k: int = 0, dtype: DType | None = None,
    batch: Sizes | None = None, *, comparison: str = "equal",
) -> Tensor:  # fmt: skip
    graph = context.graph
    grid = offsets(graph, _count(context, rows), _count(context, rows if columns is None else columns))
    matrix = graph.cast(graph.math(comparison, grid, k), dtype or graph.float_dtype)
    return graph.broadcast_to(matrix, [*batch, *graph.sizes(matrix)]) if batch else matrix


def _count(context: Context, size: Operand) -> Extent:
    count = to.extent(context, size)
    return max(count, 0) if isinstance(count, int) else count


@offer("K.arange", "start, stop, step, dtype='int32'")
@offer("tf.range raw.Range", "start, limit, delta, dtype")
@offer("{ops,T}.arange", "start, stop, step, dtype")
def arange(
    context: Context,
    start: Operand,
    stop: Operand | None = None,
    step: Operand | None = None,
    dtype: DType | None = None,
) -> Tensor:
    graph = context.graph
    if stop is None and step is None and graph.tensor(start).dtype in INTEGERS:
        return graph.cast(graph.range(_count(context, start)), dtype or "int64")
    ends = [0, start] if stop is None else [start, stop]
    first, last, stride = graph.promote([*ends, 1 if step is None else step])
    count = (
        graph.math("ceil", (last - first) / stride) if first.dtype in FLOATS else -((first - last) // stride)
    )
    steps = graph.range(_count(context, graph.math("maximum", graph.cast(count, "int64"), 0)))
    return graph.cast(first + graph.cast(steps, first.dtype) * stride, dtype or first.dtype)


@offer("tf.linspace tf1.lin_space raw.LinSpace", "start, stop, num, !axis=0")
@offer("ops.linspace", "start, stop, num, endpoint, !retstep=False, dtype, !axis=0")
def linspace(
    context: Context,
    start: Tensor,
    stop: Tensor,
    count: Extent = 50,
    endpoint: bool = True,
    dtype: DType | None = None,
) -> Tensor:
    graph = context.graph
    shares = graph.range(_count(context, count)) / graph.math("maximum", count - endpoint, 1)
    values = start + graph.extend(shares, 1 + max(start.rank, stop.rank)) * (stop - start)
    return graph.cast(values, dtype or values.dtype)


@offer("{tf,ops}.meshgrid")
def meshgrid(graph: Builder, *vectors: Tensor, indexing: str = "xy") -> list[Tensor]:
    axes = list(range(len(vectors)))
    if len(vectors) > to.MAX_RANK:
        raise Untranslatable("the grid has too many axes")
    if indexing == "xy":
        axes[:2] = axes[1::-1]
    sizes = [graph.size(vectors[axis], 0) for axis in axes]
    return [
        graph.broadcast_to(graph.along(x, a, len(axes)), sizes) for x, a in zip(vectors, axes, strict=True)
    ]


@offer("K.one_hot", "indices, num_classes|nb_classes")
@offer("tf.one_hot raw.OneHot", "indices, depth, on_value, off_value, axis, dtype")
@offer("ops.one_hot", "x, num_classes, axis:axis, dtype:dtype, !sparse=False")
def one_hot(
    context: Context, x: Tensor, depth: Extent, on: Operand | None = None, off: Operand | None = None,
    axis: int | None = None, dtype: DType | None = None,
) -> Tensor:  # fmt: skip
    graph = context.graph
    axis = resolve_axis(-1 if axis is None else axis, x.rank + 1)
    classes = graph.along(graph.range(_count(context, depth)), axis, x.rank + 1)
    hot = graph.math("equal", graph.expand_dims(graph.cast(x, "int64"), axis), classes)
    if x.dtype in FLOATS and context.semantics.on_jax:  # it compares without casting
        context.depend_on("fractional_classes")
        hot = hot & graph.expand_dims(graph.math("equal", graph.math("floor", x), x), axis)
    if on is None and off is None:
        return graph.cast(hot, dtype or graph.float_dtype)
    values = graph.where(hot, 1 if on is None else on, 0 if off is None else off)
    return graph.cast(values, dtype or values.dtype)


@offer("ops.multi_hot", "inputs, num_classes|num_tokens, !axis=-1, dtype, !sparse=False")
def multi_hot(context: Context, x: Tensor, depth: Extent, dtype: DType | None = None) -> Tensor:
    return context.graph.reduce("max", one_hot(context, x, depth, dtype=dtype), int(x.rank > 1))


@offer("tf.sequence_mask", "lengths, maxlen, dtype")
def sequence_mask(
    context: Context, lengths: Tensor, longest: Extent | None = None, dtype: DType | None = None
) -> Tensor:
    graph = context.graph
    if longest is None:
        raise Untranslatable("without maxlen, the size of its result depends on the values")
    steps = graph.range(_count(context, longest))
    return graph.cast(steps < graph.expand_dims(graph.cast(lengths, "int64"), -1), dtype or "bool")
