"""Indexing, slicing and gathering."""

from collections.abc import Sequence

import numpy as np

from kimport.graph import Builder, Extent, Tensor, ops, product, resolve_axis
from kimport.layers.functions import conversion as to
from kimport.layers.functions.context import GRAPH_STEP, Complex, Context, Untranslatable
from kimport.layers.functions.table import Table

TABLE = Table()
offer = TABLE.offer

_SHORT_VECTOR = 16  # an integer vector up to this long may be a shape


@offer("tf.__operators__.getitem", "tensor, slice_spec, !var=None")
@offer("ops.get_item", "x, key")
def get_item(context: Context, container: object, key: object) -> object:
    if isinstance(container, np.ndarray) and isinstance(key, list):
        key = (key,)  # positions along the first axis
    match container:
        case Tensor():
            context.spend(GRAPH_STEP)
            with context.metered():
                return _index(context, container.with_mask(None), key)
        case Complex():
            return container.each(lambda x: get_item(context, x, key))
        case np.ndarray() if to.is_symbolic(context, key):
            return _index(context, to.tensor(context, container), key)
        case np.ndarray():
            context.spend(GRAPH_STEP + container.size // 256)
            basic = numpy_key(context, key)
            if basic is not None:  # a view, through which code may assign
                picked = container[basic]
                return picked if isinstance(picked, np.ndarray) and picked.ndim else picked.item()
            constants = context.for_constants()
            return to.to_python(_index(constants, constants.graph.constant(container), key))
    raise to.refuse(container, "something to index")


def python_slice(context: Context, key: slice) -> slice:
    return slice(*(n if n is None else to.integer(context, n) for n in (key.start, key.stop, key.step)))


def numpy_key(context: Context, key: object) -> tuple[slice | int | None, ...] | None:
    """An index made of integers, slices, None and the ellipsis alone."""
    parts = key if isinstance(key, tuple) else (key,)
    if not all(part is None or part is Ellipsis or type(part) in (int, slice) for part in parts):
        return None
    return tuple(python_slice(context, part) if isinstance(part, slice) else part for part in parts)


def _index(context: Context, x: Tensor, key: object) -> Tensor:
    graph = context.graph
    # TensorFlow reads a list as a tuple, and JSON has only lists.
    spread = isinstance(key, tuple) or (isinstance(key, list) and context.conventions.list_indexes_as_tuple)
    parts = list(key) if spread and isinstance(key, list | tuple) else [key]
    context.spend(len(parts) * GRAPH_STEP)
    if x.rank == len(parts) == 1 and (known := _from_short_vector(context, x, parts[0])) is not None:
        return known
    given = sum(part is not None and part is not Ellipsis for part in parts)
    if given > x.rank or sum(part is Ellipsis for part in parts) > 1:
        raise Untranslatable(f"there are too many indices for {x!r}")
    fill = next((i for i, part in enumerate(parts) if part is Ellipsis), len(parts))
    parts[fill : fill + 1] = [slice(None)] * (x.rank - given)
    x = graph.expand_dims(x, [axis for axis, part in enumerate(parts) if part is None])
    picks: dict[int, Tensor] = {}
    for axis, part in enumerate(parts):
        if isinstance(part, slice):
            start, stop = (n if n is None else to.extent(context, n) for n in (part.start, part.stop))
            x = graph.slice(x, axis, start, stop, 1 if part.step is None else to.integer(context, part.step))
        elif part is not None:
            picks[axis] = _positions(context, part)
    return _pick(graph, x, picks)


def _from_short_vector(context: Context, x: Tensor, part: object) -> Tensor | None:
    length = x.shape[0]
    if length is None or length > _SHORT_VECTOR or not x.dtype.startswith("int"):
        return None
    if isinstance(part, int):
        return to.element(context, x, range(length)[part])
    if isinstance(part, slice) and not to.is_symbolic(context, (part.start, part.stop)):
        chosen = [to.element(context, x, i) for i in range(length)[python_slice(context, part)]]
        return context.graph.stack(chosen, 0) if chosen else None
    return None


def _positions(context: Context, part: object) -> Tensor:
    positions = to.tensor(context, part)
    if positions.dtype == "bool":
        if positions.value is None or positions.rank != 1:
            raise Untranslatable("a boolean index makes the result's size depend on the values")
        return context.graph.constant(np.flatnonzero(positions.value))
    return positions


def _pick(graph: Builder, x: Tensor, picks: dict[int, Tensor]) -> Tensor:
    """NumPy's rule: arrays of positions broadcast together, and go first unless they are neighbours."""
    axes = list(picks)
    neighbours = axes == list(range(axes[0], axes[-1] + 1)) if axes else True
    arrays = sum(positions.rank > 0 for positions in picks.values())
    if arrays == 0 or (arrays == 1 and neighbours):
        for axis in reversed(axes):
            x = graph.gather(x, _checked(graph, x, axis, picks[axis], from_end=True), axis)
        return x
    rest = [axis for axis in range(x.rank) if axis not in picks]
    moved = graph.transpose(x, [*axes, *rest])
    wrapped = [graph.in_range(picks[axis], graph.size(x, axis), from_end=True) for axis in axes]
    result = _gather_leading(graph, moved, wrapped)
    made = result.rank - len(rest)
    place = axes[0] if neighbours else 0
    return graph.transpose(
        result, [*range(made, made + place), *range(made), *range(made + place, result.rank)]
    )


def _checked(graph: Builder, x: Tensor, axis: int, indices: Tensor, *, from_end: bool) -> Tensor:
    """Positions along an axis of x. Gathering itself checks constants, and scalars come from sizes."""
    if indices.value is not None or not indices.rank:
        return indices
    return graph.in_range(indices, graph.size(x, axis), from_end=from_end)


def _gather_leading(graph: Builder, x: Tensor, indices: Sequence[Tensor]) -> Tensor:
    """`x[i, j, ...]` for tensors of positions that broadcast together."""
    sizes = graph.sizes(x)
    flat = graph.cast(indices[0], "int64")
    for size, index in zip(sizes[1:], indices[1:], strict=False):
        flat = flat * size + graph.cast(index, "int64")
    count = len(indices)
    return graph.gather(graph.reshape(x, [product(sizes[:count]), *sizes[count:]]), flat, 0)


def _batch_positions(graph: Builder, x: Tensor, batch_dims: int, rank: int) -> list[Tensor]:
    return [graph.along(graph.range(graph.size(x, axis)), axis, rank) for axis in range(batch_dims)]


@offer("tf.gather_nd", "params, indices, batch_dims, ~bad_indices_policy")
@offer("raw.GatherNd", "params, indices, ~bad_indices_policy")
def gather_nd(context: Context, x: Tensor, indices: Tensor, batch_dims: int = 0) -> Tensor:
    graph = context.graph
    columns = to.tensors(context, graph.move_axis(indices, -1, 0))
    if batch_dims + len(columns) > x.rank:
        raise Untranslatable(f"there are too many indices for {x!r}")
    columns = [_checked(graph, x, axis, c, from_end=False) for axis, c in enumerate(columns, batch_dims)]
    return _gather_leading(graph, x, [*_batch_positions(graph, x, batch_dims, indices.rank - 1), *columns])


@offer("tf.gather", "params, indices, ~validate_indices, axis, batch_dims")
@offer("raw.GatherV2", "params, indices, axis, batch_dims")
@offer("K.gather", "reference, indices")
@offer("tf1.gather", "params, indices, ~validate_indices, ~name, axis, batch_dims")
@offer("tf.embedding_lookup", "params, ids, !max_norm=None, ~partition_strategy, ~validate_indices")
@offer("tf1.batch_gather", "params, indices", batch_dims=-1)
def gather(
    context: Context, x: Tensor, indices: Tensor, axis: int | None = None, batch_dims: int = 0
) -> Tensor:
    graph = context.graph
    batch_dims += indices.rank * (batch_dims < 0)
    axis = resolve_axis(batch_dims if axis is None else axis, x.rank)
    indices = _checked(graph, x, axis, indices, from_end=context.conventions.gathers_from_end)
    if not batch_dims:
        return graph.gather(x, indices, axis)
    rows = _batch_positions(graph, x, batch_dims, indices.rank)
    result = _gather_leading(graph, graph.move_axis(x, axis, batch_dims), [*rows, indices])
    between = indices.rank + axis - batch_dims
    order = [*range(batch_dims), *range(indices.rank, between), *range(batch_dims, indices.rank)]
    return graph.transpose(result, [*order, *range(between, result.rank)])


@offer("{ops,T,Tensor}.take", "x|a, indices, axis")
def take(graph: Builder, x: Tensor, indices: Tensor, axis: int | None = None) -> Tensor:
    if axis is None:
        x, axis = graph.reshape(x, [-1]), 0
    return graph.gather(x, _checked(graph, x, axis, indices, from_end=True), axis)


@offer("ops.take_along_axis", "x|arr, indices, axis")
def take_along_axis(graph: Builder, x: Tensor, indices: Tensor, axis: int | None = None) -> Tensor:
    if axis is None or x.rank != indices.rank:
        return take(graph, x, indices)
    axis = resolve_axis(axis, x.rank)
    sizes = [graph.size(x if indices.shape[a] == 1 else indices, a) for a in range(x.rank)]
    x = graph.broadcast_to(x, [*sizes[:axis], graph.size(x, axis), *sizes[axis + 1 :]])
    sizes[axis] = graph.size(indices, axis)
    positions = graph.in_range(indices, graph.size(x, axis), from_end=True)
    return graph.apply(ops.TakeAlong(axis), x, graph.broadcast_to(positions, sizes))


@offer("tf.boolean_mask", "tensor, mask, axis")
def boolean_mask(context: Context, x: Tensor, mask: Tensor, axis: int | None = None) -> Tensor:
    graph, sizes = context.graph, context.graph.sizes(x)
    first = resolve_axis(axis or 0, x.rank)
    x = graph.reshape(
        x, [*sizes[:first], product(sizes[first : first + mask.rank]), *sizes[first + mask.rank :]]
    )
    return graph.gather(x, _positions(context, graph.reshape(graph.cast(mask, "bool"), [-1])), first)


@offer("tf.slice raw.Slice", "input_|input, begin, size")
@offer("K.slice", "x, start, size")
@offer("ops.slice", "inputs, start_indices, shape")
def block(context: Context, x: Tensor, begin: list[Extent], size: list[Extent]) -> Tensor:
    ends = zip(begin, size, strict=True)
    return _index(
        context, x, tuple(slice(a, None if isinstance(n, int) and n == -1 else a + n) for a, n in ends)
    )


@offer(
    "tf.strided_slice raw.StridedSlice",
    "input_|input, begin, end, strides, begin_mask, end_mask, ellipsis_mask, new_axis_mask, shrink_axis_mask,"
    " !var=None",
)
def strided_slice(
    context: Context, x: Tensor, begin: list[Extent], end: list[Extent], strides: list[int] | None = None,
    begin_mask: int = 0, end_mask: int = 0, ellipsis_mask: int = 0, new_axis_mask: int = 0,
    shrink_axis_mask: int = 0,
) -> Tensor:  # fmt: skip
    def part(bit: int, start: Extent, stop: Extent, step: int) -> object:
        if bit & (ellipsis_mask | new_axis_mask):
            return Ellipsis if bit & ellipsis_mask else None
        if bit & shrink_axis_mask:
            return start
        return slice(None if bit & begin_mask else start, None if bit & end_mask else stop, step)

    rows = zip(begin, end, strides or [1] * len(begin), strict=True)
    return _index(context, x, tuple(part(1 << place, *row) for place, row in enumerate(rows)))
