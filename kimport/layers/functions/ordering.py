"""Sorting, ranks, quantiles and searching."""

from kimport.graph import FLOATS, Builder, Extent, Tensor, ops
from kimport.layers.functions import conversion as to
from kimport.layers.functions.context import Context, Fields
from kimport.layers.functions.indexing import take_along_axis
from kimport.layers.functions.reductions import axes_of
from kimport.layers.functions.table import Table, choose

TABLE = Table()
offer = TABLE.offer


@offer("tf.top_k raw.TopKV2", "input, k, !sorted=True, ~index_type")
@offer("ops.top_k", "x, k, !sorted=True, ~is_stable")
def top_k(graph: Builder, x: Tensor, k: Extent = 1) -> Fields:
    if not x.rank:
        raise to.refuse(x, "a tensor with an axis")
    values, indices = graph.emit(ops.TopK(), x, graph.extent(k))
    return Fields({"values": values, "indices": graph.cast(indices, "int32")})


@offer("tf.sort", "values, axis, direction", part=0)
@offer("tf.argsort", "values, axis, direction, ~stable", part=1)
@offer("{ops,T}.sort", "x|a, axis", part=0)
@offer("{ops,T}.argsort", "x|a, axis", part=1)
def sort(
    graph: Builder, x: Tensor, axis: int | None = -1, direction: str = "ASCENDING", *, part: int
) -> Tensor:
    ascending = choose(direction, {"ASCENDING": True, "DESCENDING": False}, "the direction")
    rows = graph.reshape(x, [-1]) if axis is None else graph.move_axis(x, axis, -1)
    signed = rows if rows.dtype in FLOATS else graph.cast(rows, "int64")
    values, indices = graph.emit(
        ops.TopK(), -signed if ascending else signed, graph.extent(graph.size(rows, -1))
    )
    result = graph.cast(indices, "int32") if part else graph.cast(-values if ascending else values, x.dtype)
    return graph.move_axis(result, -1, axis or 0)


@offer("ops.median", "x|a, axis, keepdims")
def median(context: Context, x: Tensor, axis: list[int] | None = None, keepdims: bool = False) -> Tensor:
    if keepdims and axis is None and x.rank > 1:
        context.depend_on("median_rank")
    return quantile(context.graph, x, axis, keepdims)


@offer("ops.quantile", "x|a, share:q, axis, !method='linear', keepdims")
@offer("ops.percentile", "x|a, share:q, axis, !method='linear', keepdims", whole=100)
def quantile(
    graph: Builder, x: Tensor, axis: list[int] | None = None, keepdims: bool = False, share: float = 0.5,
    *, whole: int = 1,
) -> Tensor:  # fmt: skip
    axes = axes_of(x, axis)
    kept = [axis for axis in range(x.rank) if axis not in axes]
    rows = graph.reshape(graph.transpose(x, [*kept, *axes]), [*(graph.size(x, axis) for axis in kept), -1])
    ordered = sort(graph, graph.as_floats(rows), part=0)
    place = graph.tensor((graph.size(rows, -1) - 1) * (share / whole))
    lower, upper = (graph.gather(ordered, graph.math(end, place), -1) for end in ("floor", "ceil"))
    between = lower + (upper - lower) * (place % 1)
    return graph.expand_dims(between, axes) if keepdims else between


@offer("{tf,ops}.in_top_k", "targets, predictions, k")
@offer("{K,tf1}.in_top_k raw.InTopK{,V2}", "scores:predictions, targets, k")
def in_top_k(graph: Builder, targets: Tensor, scores: Tensor, k: int) -> Tensor:
    own = take_along_axis(graph, scores, graph.expand_dims(targets, -1), -1)
    return graph.reduce("sum", scores > own, -1) < k


@offer("{tf,ops}.searchsorted", "sorted_sequence|a, values|v, side, ~out_type")
@offer("raw.LowerBound", "sorted_inputs, values, ~out_type")
@offer("raw.UpperBound", "sorted_inputs, values, ~out_type", side="right")
@offer("ops.digitize", "values:x, edges:bins", side="right")
def search_sorted(graph: Builder, edges: Tensor, values: Tensor, side: str = "left") -> Tensor:
    comparison = choose(side, {"left": "less", "right": "less_equal"}, "the side")
    rows = graph.expand_dims(edges, -2) if edges.rank > 1 else edges
    return graph.cast(
        graph.reduce("sum", graph.math(comparison, rows, graph.expand_dims(values, -1)), -1), "int32"
    )


@offer("ops.isin", "x1|element, x2|test_elements, ~assume_unique, invert")
def is_among(graph: Builder, x: Tensor, listed: Tensor, invert: bool = False) -> Tensor:
    found = graph.reduce(
        "any", graph.math("equal", graph.expand_dims(x, -1), graph.reshape(listed, [-1])), -1
    )
    return ~found if invert else found
