"""Reading shapes, and moving values without computing."""

from typing import get_args

from kimport.graph import Builder, Extent, Operand, Tensor, ops, product, resolve_axis
from kimport.graph.ops.shaping import PadMode
from kimport.layers.functions import conversion as to
from kimport.layers.functions.context import Context, DType, OpenSize, StaticShape, Untranslatable
from kimport.layers.functions.conversion import Pairs, Sizes
from kimport.layers.functions.table import Table, choose

TABLE = Table()
offer = TABLE.offer

_PAD_MODES: dict[str, PadMode] = {mode: mode for mode in get_args(PadMode)}


@offer("{K,tf,T}.shape raw.Shape", "x|input, ~out_type")
def shape(context: Context, x: Tensor) -> Tensor:
    return to.tensor(context, context.graph.sizes(x))


@offer("K.int_shape Tensor.get_shape")
def static_shape(context: Context, x: Tensor) -> StaticShape:
    return StaticShape(n if isinstance(n, int) else OpenSize(n) for n in context.graph.sizes(x))


@offer("ops.shape", "x|a")
def sizes(graph: Builder, x: Tensor) -> Sizes:
    return tuple(graph.sizes(x))


@offer("{K,ops}.ndim tf.rank raw.Rank", "x|input")
def rank(graph: Builder, x: Tensor) -> int:
    return x.rank


@offer("{tf,ops}.size raw.Size", "x|input, ~out_type")
def size(graph: Builder, x: Tensor) -> Tensor:
    return graph.tensor(product(graph.sizes(x)))


@offer("{K,ops}.dtype")
def dtype_of(graph: Builder, x: Tensor) -> DType:
    return DType(x.dtype)


@offer("{K,tf,ops}.reshape raw.Reshape", "x|tensor|a, shape|newshape")
@offer("T.reshape", "x, newshape, ~ndim")
def reshape(graph: Builder, x: Tensor, new: Sizes) -> Tensor:
    return graph.reshape(x, new)


def _spread(values: tuple[object, ...]) -> object:
    """Methods take `(2, 3)` or `2, 3` alike."""
    return values[0] if len(values) == 1 else values


@offer("Tensor.reshape", "x, ~ndim")
def reshape_method(context: Context, x: Tensor, *new: object) -> Tensor:
    return context.graph.reshape(x, to.shape(context, _spread(new)))


@offer("{K,T,Tensor}.flatten {ops,Tensor}.ravel", "x|a, ndim|outdim")
@offer("K.batch_flatten tf1.{,contrib.}layers.flatten", "x", rank=2)
def flatten(graph: Builder, x: Tensor, rank: int = 1) -> Tensor:
    lengths = graph.sizes(x)
    return graph.reshape(x, [*lengths[: rank - 1], product(lengths[rank - 1 :])])


@offer("K.expand_dims", "x, axis|dim=-1")
@offer("{tf,ops}.expand_dims raw.ExpandDims", "x|a|input, axis|dim")
@offer("T.shape_padaxis", "t, axis")
def expand_dims(graph: Builder, x: Tensor, axis: list[int]) -> Tensor:
    if x.rank + len(axis) > to.MAX_RANK or len({a % (x.rank + len(axis)) for a in axis}) != len(axis):
        raise Untranslatable("the new axes repeat, or are too many")
    return graph.expand_dims(x, axis)


@offer("{K,tf,ops,T,Tensor}.squeeze raw.Squeeze", "x|a|input, axis|squeeze_dims")
def squeeze(graph: Builder, x: Tensor, axis: list[int] | None = None) -> Tensor:
    """Without axes, an unknown size is taken not to be 1: Keras built the next layers that way."""
    return graph.squeeze(x, axis or [a for a, n in enumerate(x.shape) if n == 1])


@offer("K.transpose", "x")
@offer("K.permute_dimensions", "x, pattern")
@offer("tf.transpose raw.Transpose", "a|x, perm, ~conjugate, ~name")
@offer("{ops,T}.transpose", "x|a, axes")
def transpose(graph: Builder, x: Tensor, order: list[int] | None = None) -> Tensor:
    return graph.transpose(x, reversed(range(x.rank)) if order is None else order)


@offer("Tensor.transpose")
def transpose_method(context: Context, x: Tensor, *order: object) -> Tensor:
    return transpose(context.graph, x, to.integers(context, _spread(order)) if order else None)


@offer("Tensor.dimshuffle")
def dimshuffle(context: Context, x: Tensor, *pattern: object) -> Tensor:
    """Theano's: "x" adds an axis, and an axis of size 1 that is left out is dropped."""
    parts = to.items(context, pattern[0]) if pattern and isinstance(pattern[0], list | tuple) else pattern
    order = [to.integer(context, part) for part in parts if not isinstance(part, str)]
    dropped = [axis for axis in range(x.rank) if axis not in order]
    x = context.graph.squeeze(context.graph.transpose(x, order + dropped), range(len(order), x.rank))
    return expand_dims(context.graph, x, [axis for axis, part in enumerate(parts) if isinstance(part, str)])


@offer("{ops,T,Tensor}.swapaxes", "x|a, axis1, axis2")
@offer("tf.image.transpose{,_image}", "image", first=-3, second=-2)
def swap_axes(graph: Builder, x: Tensor, first: int, second: int) -> Tensor:
    order = list(range(x.rank))
    order[first], order[second] = order[second], order[first]
    return graph.transpose(x, order)


@offer("ops.moveaxis", "x|a, source, destination")
def move_axes(graph: Builder, x: Tensor, source: list[int], destination: list[int]) -> Tensor:
    moves = {
        resolve_axis(d, x.rank): resolve_axis(s, x.rank) for s, d in zip(source, destination, strict=True)
    }
    order = [axis for axis in range(x.rank) if axis not in moves.values()]
    for place in sorted(moves):
        order.insert(place, moves[place])
    return graph.transpose(x, order)


@offer("{tf,ops}.broadcast_to raw.BroadcastTo", "x|input|array, shape")
def broadcast_to(graph: Builder, x: Tensor, new: Sizes) -> Tensor:
    return graph.broadcast_to(x, new)


@offer("K.reverse", "x, axes")
def backend_flip(context: Context, x: Tensor, axes: list[int]) -> Tensor:
    """On Theano, Keras passes over a negative axis."""
    return flip(
        context,
        x,
        [axis for axis in axes if axis >= 0 or context.backend_conventions().reverses_negative_axes],
    )


@offer("tf.reverse tf1.reverse_v2 ops.flip raw.ReverseV2", "x|m|tensor, axis|axes")
@offer("tf.image.flip_left_right", "image", axes=-2)
@offer("tf.image.flip_up_down", "image", axes=-3)
@offer("ops.fliplr", "x|m", axes=1)
@offer("ops.flipud", "x|m", axes=0)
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
    graph: Builder, x: Tensor, lengths: Tensor, axis: int, batch_axis: int | None = None
) -> Tensor:
    steps = graph.along(graph.range(graph.size(x, axis)), axis, x.rank)
    ends = graph.along(graph.cast(lengths, "int64"), batch_axis or 0, x.rank)
    source = graph.broadcast_to(graph.where(steps < ends, ends - 1 - steps, steps), graph.sizes(x))
    return graph.apply(ops.TakeAlong(resolve_axis(axis, x.rank)), x, source)


@offer("{tf,ops,T}.roll raw.Roll", "x|a|input, shift, axis")
def roll(context: Context, x: Tensor, shifts: list[Extent], axes: list[int] | None = None) -> Tensor:
    graph = context.graph
    if axes is None:
        return graph.reshape(roll(context, flatten(graph, x), shifts, [0]), graph.sizes(x))
    for index in context.repeat(len(axes)):
        length = graph.size(x, axes[index])
        x = graph.gather(x, (graph.range(length) - shifts[index % len(shifts)]) % length, axes[index])
    return x


@offer("{ops,T}.diff", "a|x, n, axis")
def difference(context: Context, x: Tensor, n: int = 1, axis: int = -1) -> Tensor:
    for _ in context.repeat(n):
        later, earlier = context.graph.slice(x, axis, 1), context.graph.slice(x, axis, None, -1)
        x = context.graph.math("logical_xor" if x.dtype == "bool" else "subtract", later, earlier)
    return x


@offer("tf.pad raw.MirrorPad", "tensor|input, paddings, mode, constant_values")
@offer("raw.{Pad,PadV2}", "input, paddings, value:constant_values")
def pad(
    context: Context, x: Tensor, pads: Pairs, mode: str = "constant", value: Operand | None = None
) -> Tensor:
    graph, kind = context.graph, choose(mode.lower(), _PAD_MODES, "the mode")
    fill = 0 if value is None else value
    if kind != "constant" and to.is_symbolic(context, pads):
        return _mirrored(graph, x, pads, kind)
    if not to.is_symbolic(context, [pads, fill]):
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


def _mirrored(graph: Builder, x: Tensor, pads: Pairs, kind: str) -> Tensor:
    """Padding from the tensor's own values, by widths that are known only when the model runs."""
    repeats_edge = choose(kind, {"reflect": 0, "symmetric": 1}, "with unknown widths, the mode")
    for axis, (before, after) in enumerate(pads):
        if not all(isinstance(n, int) and n == 0 for n in (before, after)):
            size = graph.size(x, axis)
            steps = graph.range(size + before + after) - before
            steps = graph.math("maximum", steps, -steps - repeats_edge)
            x = graph.gather(x, graph.math("minimum", steps, 2 * size - 2 + repeats_edge - steps), axis)
    return x


@offer("ops.pad", "x|array, pad_width, mode, constant_values")
def numpy_pad(
    context: Context, x: Tensor, widths: object, mode: str = "constant", value: Operand | None = None
) -> Tensor:
    """One width, or one pair, serves every axis."""
    rows: list[object] = [widths, widths] if isinstance(widths, int) else to.items(context, widths)
    if not any(isinstance(row, list | tuple) or getattr(row, "ndim", 0) for row in rows):
        rows = [rows * (2 if len(rows) == 1 else 1)]
    return pad(context, x, to.pairs(context, rows * x.rank if len(rows) == 1 else rows), mode, value)
