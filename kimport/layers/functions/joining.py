"""Joining, splitting and repeating along an axis."""

import itertools

from kimport.graph import Builder, Extent, Tensor, resolve_axis
from kimport.graph.ops.shaping import copies_along
from kimport.layers.functions import conversion as to
from kimport.layers.functions.context import Context, Untranslatable
from kimport.layers.functions.conversion import Sizes
from kimport.layers.functions.shaping import expand_dims, flatten
from kimport.layers.functions.table import Table

TABLE = Table()
offer = TABLE.offer


@offer("K.concatenate", "tensors, axis=-1")
@offer("{ops,T}.concatenate", "xs|arrays|tensor_list, axis=0")
def concatenate(graph: Builder, parts: list[Tensor], axis: int) -> Tensor:
    return graph.concat(parts, axis)


@offer("tf.concat tf1.concat_v2", "values, axis|concat_dim")
def concat(context: Context, values: object, axis: object) -> Tensor:
    if isinstance(values, int):  # before TensorFlow 1.0 the axis came first
        values, axis = axis, values
    if isinstance(values, Tensor):
        return values.with_mask(None)
    return concatenate(context.graph, to.tensors(context, values), to.integer(context, axis))


@offer("raw.ConcatV2")
def concat_each(context: Context, *inputs: object) -> Tensor:
    return concat(context, inputs[:-1], inputs[-1])


@offer("ops.append", "x1|arr, x2|values, axis")
def append(graph: Builder, x: Tensor, y: Tensor, axis: int | None = None) -> Tensor:
    parts = [flatten(graph, x), flatten(graph, y)] if axis is None else [x, y]
    return graph.concat(parts, axis or 0)


@offer("ops.hstack", "xs|tup")
def hstack(graph: Builder, parts: list[Tensor]) -> Tensor:
    return graph.concat(parts, int(parts[0].rank > 1))


@offer("ops.vstack", "xs|tup")
def vstack(graph: Builder, parts: list[Tensor]) -> Tensor:
    return graph.concat([graph.expand_dims(x, range(2 - x.rank)) for x in parts], 0)


@offer("ops.dstack", "xs|tup")
def dstack(graph: Builder, parts: list[Tensor]) -> Tensor:
    return graph.concat([graph.extend(graph.expand_dims(x, range(2 - x.rank)), 3) for x in parts], 2)


@offer("{K,tf,ops,T}.stack {K,tf1}.pack tf.parallel_stack", "x|xs|values|arrays|tensors, axis")
def stack(graph: Builder, parts: list[Tensor], axis: int = 0) -> Tensor:
    return graph.concat([expand_dims(graph, x, [axis]) for x in parts], axis)


@offer("raw.Pack")
def stack_each(context: Context, *inputs: object, axis: int = 0) -> Tensor:
    return stack(context.graph, to.tensors(context, inputs), axis)


@offer("{tf,ops}.unstack tf1.unpack raw.Unpack", "value|x, num, axis")
def unstack(context: Context, x: Tensor, count: int | None = None, axis: int = 0) -> list[object]:
    if x.rank == 1 and x.shape[0] is not None:
        return to.items(context, x)
    count = to.integer(context, context.graph.size(x, axis)) if count is None else count
    return [context.graph.gather(x, index, axis) for index in context.repeat(count)]


def _cut(context: Context, x: Tensor, edges: list[Extent], axis: int) -> list[Tensor]:
    context.repeat(len(edges))
    return [context.graph.slice(x, axis, a, b) for a, b in itertools.pairwise([None, *edges, None])]


def _equal_parts(context: Context, x: Tensor, count: object, axis: int) -> list[Tensor] | None:
    if isinstance(count, list | tuple | range) or to.tensor(context, count).rank:
        return None
    return context.graph.split(x, len(context.repeat(to.integer(context, count))), axis)


@offer("tf.split", "value, num_or_size_splits|num_split, axis|split_dim, ~num")
@offer("raw.SplitV", "value, size_splits, axis, ~num_split")
@offer("raw.Split", "axis:axis, x:value, num_split")
def split_by_sizes(context: Context, x: object, parts: object, axis: object = 0) -> list[Tensor]:
    if isinstance(x, int):  # before TensorFlow 1.0: axis, parts, value
        x, axis = axis, x
    whole, along = to.tensor(context, x), to.integer(context, axis)
    if (equal := _equal_parts(context, whole, parts, along)) is not None:
        return equal
    widths = to.extents(context, parts)
    remainder = context.graph.size(whole, along) - 1 - sum(widths)
    widths = [remainder if isinstance(n, int) and n == -1 else n for n in widths]
    return _cut(context, whole, list(itertools.accumulate(widths[:-1])), along)


@offer("ops.split", "x|ary, indices_or_sections, axis")
@offer("ops.vsplit", "x|ary, indices_or_sections", axis=0)
@offer("ops.dsplit", "x|ary, indices_or_sections", axis=2)
def split_at(context: Context, x: Tensor, parts: object, axis: int = 0) -> list[Tensor]:
    return _equal_parts(context, x, parts, axis) or _cut(context, x, to.extents(context, parts), axis)


@offer("ops.hsplit", "x|ary, indices_or_sections")
def split_columns(context: Context, x: Tensor, parts: object) -> list[Tensor]:
    return split_at(context, x, parts, int(x.rank > 1))


@offer("ops.array_split", "x|ary, indices_or_sections, axis")
def split_unevenly(context: Context, x: Tensor, parts: object, axis: int = 0) -> list[Tensor]:
    if isinstance(parts, int):
        width, longer = divmod(to.integer(context, context.graph.size(x, axis)), parts)
        parts = [width * n + min(n, longer) for n in context.repeat(parts)[1:]]
    return _cut(context, x, to.extents(context, parts), axis)


@offer("ops.slice_update", "inputs, start_indices, updates")
def with_block(graph: Builder, x: Tensor, starts: list[int], block: Tensor) -> Tensor:
    """Along each axis in turn: what lies before the block, the block, and what lies after it."""
    if len(starts) != x.rank or min(starts, default=0) < 0:
        raise Untranslatable("it needs a start of at least 0 for every axis")

    def joined(around: Tensor, axis: int) -> Tensor:
        if axis == x.rank:
            return block
        start, end = starts[axis], starts[axis] + graph.size(block, axis)
        inner = joined(graph.slice(around, axis, start, end), axis + 1)
        return graph.concat(
            [graph.slice(around, axis, None, start), inner, graph.slice(around, axis, end)], axis
        )

    return graph.reshape(joined(x, 0), graph.sizes(x))


@offer("{K,tf,ops,T}.tile raw.Tile", "x|A|input, n|multiples|repeats|reps")
def tile(graph: Builder, x: Tensor, counts: Sizes) -> Tensor:
    x = graph.expand_dims(x, range(len(counts) - x.rank))
    for axis, count in zip(reversed(range(x.rank)), reversed(counts), strict=False):
        x = copies_along(graph, x, axis, count, inner=False)
    return x


@offer("K.repeat_elements", "x, rep, axis")
@offer("{tf,ops,T,Tensor}.repeat", "x|a|input, repeats, axis")
@offer("tf.image.grayscale_to_rgb", "images", counts=[3], axis=-1)
def repeat(context: Context, x: Tensor, counts: list[Extent], axis: int | None = None) -> Tensor:
    x = flatten(context.graph, x) if axis is None else x
    axis = resolve_axis(axis or 0, x.rank)
    if len(counts) == 1:
        return copies_along(context.graph, x, axis, counts[0], inner=True)
    known = to.integers(context, counts)
    context.spend(sum(map(abs, known)) // 4)
    return context.graph.gather(
        x, to.tensor(context, [i for i, n in enumerate(known) for _ in range(n)]), axis
    )


@offer("K.repeat")
def repeat_vector(graph: Builder, x: Tensor, n: Extent) -> Tensor:
    return copies_along(graph, graph.expand_dims(x, 1), 1, n, inner=True)
