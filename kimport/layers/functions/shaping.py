"""Reading shapes, and moving values without computing."""

import itertools
from typing import Literal

from kimport.graph import Extent, Operand, Tensor, ops, resolve_axis
from kimport.layers.functions import conversion as to
from kimport.layers.functions.context import Context, DType, StaticShape, Unknown, Untranslatable
from kimport.layers.functions.conversion import Pairs, Sizes
from kimport.layers.functions.indexing import product
from kimport.layers.functions.table import choose, define, offer

_PAD_MODES: dict[str, Literal["constant", "reflect", "symmetric", "edge"]] = {
    "constant": "constant", "reflect": "reflect", "symmetric": "symmetric", "edge": "edge",
}  # fmt: skip


@offer("{K,tf,T}.shape raw.Shape", "x|input, ~out_type")
def shape(context: Context, x: Tensor) -> Tensor:
    return to.tensor(context, context.graph.sizes(x))


@offer("K.int_shape Tensor.get_shape")
def static_shape(context: Context, x: Tensor) -> StaticShape:
    return StaticShape(n if isinstance(n, int) else Unknown(n) for n in context.graph.sizes(x))


@offer("ops.shape", "x|a")
def sizes(context: Context, x: Tensor) -> Sizes:
    return tuple(context.graph.sizes(x))


@offer("{K,ops}.ndim tf.rank raw.Rank", "x|input")
def rank(context: Context, x: Tensor) -> int:
    return x.rank


@offer("{tf,ops}.size raw.Size", "x|input, ~out_type")
def size(context: Context, x: Tensor) -> Tensor:
    return context.graph.tensor(product(context.graph.sizes(x)))


@offer("{K,ops}.dtype")
def dtype_of(context: Context, x: Tensor) -> DType:
    return DType(x.dtype)


@offer("{K,tf,ops}.reshape raw.Reshape", "x|tensor|a, shape|newshape")
@offer("T.reshape", "x, newshape, ~ndim")
def reshape(context: Context, x: Tensor, new: Sizes) -> Tensor:
    return context.graph.reshape(x, new)


def _spread(values: tuple[object, ...]) -> object:
    """Methods take `(2, 3)` or `2, 3` alike."""
    return values[0] if len(values) == 1 else values


@offer("Tensor.reshape", "x, ~ndim")
def reshape_method(context: Context, x: Tensor, *new: object) -> Tensor:
    return context.graph.reshape(x, to.shape(context, _spread(new)))


@offer("{K,T,Tensor}.flatten {ops,Tensor}.ravel", "x|a, ndim|outdim")
def flatten(context: Context, x: Tensor, rank: int = 1) -> Tensor:
    lengths = context.graph.sizes(x)
    return context.graph.reshape(x, [*lengths[: rank - 1], product(lengths[rank - 1 :])])


define("K.batch_flatten", flatten, "x", rank=2)


@offer("K.expand_dims", "x, axis|dim=-1")
@offer("{tf,ops}.expand_dims raw.ExpandDims", "x|a|input, axis|dim")
@offer("T.shape_padaxis", "t, axis")
def expand_dims(context: Context, x: Tensor, axis: list[int]) -> Tensor:
    if x.rank + len(axis) > to.MAX_RANK or len({a % (x.rank + len(axis)) for a in axis}) != len(axis):
        raise Untranslatable("the new axes repeat, or are too many")
    return context.graph.expand_dims(x, axis)


@offer("{K,tf,ops,T,Tensor}.squeeze raw.Squeeze", "x|a|input, axis|squeeze_dims")
def squeeze(context: Context, x: Tensor, axis: list[int] | None = None) -> Tensor:
    """Without axes, an unknown size is taken not to be 1: Keras built the next layers that way."""
    return context.graph.squeeze(x, axis or [a for a, n in enumerate(x.shape) if n == 1])


@offer("K.transpose", "x")
@offer("K.permute_dimensions", "x, pattern")
@offer("tf.transpose raw.Transpose", "a|x, perm, ~conjugate, ~name")
@offer("{ops,T}.transpose", "x|a, axes")
def transpose(context: Context, x: Tensor, order: list[int] | None = None) -> Tensor:
    return context.graph.transpose(x, reversed(range(x.rank)) if order is None else order)


@offer("Tensor.transpose")
def transpose_method(context: Context, x: Tensor, *order: object) -> Tensor:
    return transpose(context, x, to.integers(context, _spread(order)) if order else None)


@offer("Tensor.dimshuffle")
def dimshuffle(context: Context, x: Tensor, *pattern: object) -> Tensor:
    """Theano's: "x" adds an axis, and an axis of size 1 that is left out is dropped."""
    parts = to.items(context, pattern[0]) if pattern and isinstance(pattern[0], list | tuple) else pattern
    order = [to.integer(context, part) for part in parts if not isinstance(part, str)]
    dropped = [axis for axis in range(x.rank) if axis not in order]
    x = context.graph.squeeze(context.graph.transpose(x, order + dropped), range(len(order), x.rank))
    return expand_dims(context, x, [axis for axis, part in enumerate(parts) if isinstance(part, str)])


@offer("{ops,T,Tensor}.swapaxes", "x|a, axis1, axis2")
def swap_axes(context: Context, x: Tensor, first: int, second: int) -> Tensor:
    order = list(range(x.rank))
    order[first], order[second] = order[second], order[first]
    return context.graph.transpose(x, order)


@offer("ops.moveaxis", "x|a, source, destination")
def move_axes(context: Context, x: Tensor, source: list[int], destination: list[int]) -> Tensor:
    moves = {
        resolve_axis(d, x.rank): resolve_axis(s, x.rank) for s, d in zip(source, destination, strict=True)
    }
    order = [axis for axis in range(x.rank) if axis not in moves.values()]
    for place in sorted(moves):
        order.insert(place, moves[place])
    return context.graph.transpose(x, order)


@offer("K.concatenate", "tensors, axis=-1")
@offer("{ops,T}.concatenate", "xs|arrays|tensor_list, axis=0")
def concatenate(context: Context, parts: list[Tensor], axis: int) -> Tensor:
    return context.graph.concat(parts, axis)


@offer("tf.concat tf1.concat_v2", "values, axis|concat_dim")
def concat(context: Context, values: object, axis: object) -> Tensor:
    if isinstance(values, int):  # before TensorFlow 1.0 the axis came first
        values, axis = axis, values
    if isinstance(values, Tensor):
        return values
    return concatenate(context, to.tensors(context, values), to.integer(context, axis))


@offer("raw.ConcatV2")
def concat_each(context: Context, *inputs: object) -> Tensor:
    return concat(context, inputs[:-1], inputs[-1])


@offer("ops.append", "x1|arr, x2|values, axis")
def append(context: Context, x: Tensor, y: Tensor, axis: int | None = None) -> Tensor:
    parts = [flatten(context, x), flatten(context, y)] if axis is None else [x, y]
    return context.graph.concat(parts, axis or 0)


@offer("ops.hstack", "xs|tup")
def hstack(context: Context, parts: list[Tensor]) -> Tensor:
    return context.graph.concat(parts, int(parts[0].rank > 1))


@offer("ops.vstack", "xs|tup")
def vstack(context: Context, parts: list[Tensor]) -> Tensor:
    return context.graph.concat([context.graph.expand_dims(x, range(2 - x.rank)) for x in parts], 0)


@offer("{K,tf,ops,T}.stack {K,tf1}.pack", "x|xs|values|arrays|tensors, axis")
def stack(context: Context, parts: list[Tensor], axis: int = 0) -> Tensor:
    return context.graph.concat([expand_dims(context, x, [axis]) for x in parts], axis)


@offer("raw.Pack")
def stack_each(context: Context, *inputs: object, axis: int = 0) -> Tensor:
    return stack(context, to.tensors(context, inputs), axis)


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
def split_at(context: Context, x: Tensor, parts: object, axis: int = 0) -> list[Tensor]:
    return _equal_parts(context, x, parts, axis) or _cut(context, x, to.extents(context, parts), axis)


@offer("{K,tf,ops,T}.tile raw.Tile", "x|A|input, n|multiples|repeats|reps")
def tile(context: Context, x: Tensor, counts: Sizes) -> Tensor:
    graph = context.graph
    x = graph.expand_dims(x, range(len(counts) - x.rank))
    for axis, count in zip(reversed(range(x.rank)), reversed(counts), strict=False):
        x = _copies(context, x, axis, count, inner=False)
    return x


def _copies(context: Context, x: Tensor, axis: int, count: Extent, *, inner: bool) -> Tensor:
    """Repeat each value (`inner`), or the whole run of them, along one axis."""
    if isinstance(count, int) and count == 1:
        return x
    graph, lengths = context.graph, context.graph.sizes(x)
    before, length, after = lengths[:axis], lengths[axis], lengths[axis + 1 :]
    if x.shape[axis] == 1:
        return graph.broadcast_to(x, [*before, count, *after])
    middle = [length, count] if inner else [count, length]
    spread = graph.broadcast_to(graph.expand_dims(x, axis + inner), [*before, *middle, *after])
    return graph.reshape(spread, [*before, length * count, *after])


@offer("K.repeat_elements", "x, rep, axis")
@offer("{tf,ops,T,Tensor}.repeat", "x|a|input, repeats, axis")
def repeat(context: Context, x: Tensor, counts: list[Extent], axis: int | None = None) -> Tensor:
    x = flatten(context, x) if axis is None else x
    axis = resolve_axis(axis or 0, x.rank)
    if len(counts) == 1:
        return _copies(context, x, axis, counts[0], inner=True)
    known = to.integers(context, counts)
    context.spend(sum(map(abs, known)) // 4)
    return context.graph.gather(
        x, to.tensor(context, [i for i, n in enumerate(known) for _ in range(n)]), axis
    )


@offer("K.repeat")
def repeat_vector(context: Context, x: Tensor, n: Extent) -> Tensor:
    return _copies(context, context.graph.expand_dims(x, 1), 1, n, inner=True)


@offer("{tf,ops}.broadcast_to raw.BroadcastTo", "x|input|array, shape")
def broadcast_to(context: Context, x: Tensor, new: Sizes) -> Tensor:
    return context.graph.broadcast_to(x, new)


@offer("{K,tf}.reverse tf1.reverse_v2 ops.flip raw.ReverseV2", "x|m|tensor, axis|axes")
def flip(context: Context, x: Tensor, axes: object = None) -> Tensor:
    listed = list(range(x.rank)) if axes is None else to.integers(context, axes)
    if isinstance(axes, list | tuple) and all(isinstance(item, bool) for item in axes):
        listed = [axis for axis, chosen in enumerate(listed) if chosen]  # before TensorFlow 1.0
    for index in context.repeat(len(listed)):
        x = context.graph.flip(x, listed[index])
    return x


@offer(
    "tf.reverse_sequence raw.ReverseSequence", "input, seq_lengths, seq_axis|seq_dim, batch_axis|batch_dim"
)
def reverse_sequence(
    context: Context, x: Tensor, lengths: Tensor, axis: int, batch_axis: int | None = None
) -> Tensor:
    graph = context.graph
    steps = graph.along(graph.range(graph.size(x, axis)), axis, x.rank)
    ends = graph.along(graph.cast(lengths, "int64"), batch_axis or 0, x.rank)
    source = graph.broadcast_to(graph.where(steps < ends, ends - 1 - steps, steps), graph.sizes(x))
    return graph.apply(ops.TakeAlong(resolve_axis(axis, x.rank)), x, source)


@offer("{tf,ops,T}.roll raw.Roll", "x|a|input, shift, axis")
def roll(context: Context, x: Tensor, shifts: list[Extent], axes: list[int] | None = None) -> Tensor:
    graph = context.graph
    if axes is None:
        return graph.reshape(roll(context, flatten(context, x), shifts, [0]), graph.sizes(x))
    for index in context.repeat(len(axes)):
        length = graph.size(x, axes[index])
        x = graph.gather(x, (graph.range(length) - shifts[index % len(shifts)]) % length, axes[index])
    return x


@offer("{ops,T}.diff", "a|x, n, axis")
def difference(context: Context, x: Tensor, n: int = 1, axis: int = -1) -> Tensor:
    for _ in context.repeat(n):
        x = context.graph.slice(x, axis, 1) - context.graph.slice(x, axis, None, -1)
    return x


@offer("tf.pad raw.MirrorPad", "tensor|input, paddings, mode, constant_values")
@offer("raw.{Pad,PadV2}", "input, paddings, value:constant_values")
def pad(
    context: Context, x: Tensor, pads: Pairs, mode: str = "constant", value: Operand | None = None
) -> Tensor:
    graph, kind = context.graph, choose(mode.lower(), _PAD_MODES, "the mode")
    fill = 0 if value is None else value
    if kind != "constant" or not to.is_symbolic(context, [pads, fill]):
        return graph.pad(x, [to.integers(context, pair) for pair in pads], kind, to.number(context, fill))
    for axis, pair in enumerate(pads):
        lengths, filling = graph.sizes(x), graph.cast(graph.tensor(fill), x.dtype)
        before, after = (
            []
            if isinstance(n, int) and not n
            else [graph.broadcast_to(filling, [*lengths[:axis], n, *lengths[axis + 1 :]])]
            for n in pair
        )
        x = graph.concat([*before, x, *after], axis)
    return x


@offer("ops.pad", "x|array, pad_width, mode, constant_values")
def numpy_pad(
    context: Context, x: Tensor, widths: object, mode: str = "constant", value: Operand | None = None
) -> Tensor:
    """One width, or one pair, serves every axis."""
    rows = [widths, widths] if isinstance(widths, int) else to.items(context, widths)
    if not any(isinstance(row, list | tuple) or getattr(row, "ndim", 0) for row in rows):
        rows = [rows * (2 if len(rows) == 1 else 1)]
    return pad(context, x, to.pairs(context, rows * x.rank if len(rows) == 1 else rows), mode, value)
