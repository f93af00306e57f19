"""Pooling, patches, and moving blocks between space, depth and batch."""

import itertools
import math
from typing import Any, Literal

from kimport.graph import Builder, Extent, Tensor
from kimport.layers.base import DataFormat
from kimport.layers.functions import conversion as to
from kimport.layers.functions.context import Context, Untranslatable
from kimport.layers.functions.conversion import Pairs
from kimport.layers.functions.shaping import pad
from kimport.layers.functions.table import Table, choose
from kimport.layers.pooling import Pooling
from kimport.layers.records import build
from kimport.layers.windows import channel_axis, per_axis, spatial_axes

TABLE = Table()
offer = TABLE.offer

_FORMATS: dict[str, DataFormat] = {
    **dict.fromkeys(["channels_last", "tf", "NWC", "NHWC", "NDHWC"], "channels_last"),
    **dict.fromkeys(["channels_first", "th", "NCW", "NCHW", "NCDHW"], "channels_first"),
}
_REDUCTIONS = {"max": "max", "avg": "average"}


@offer("K.image_data_format", name=None)
def data_format(context: Context, name: str | None) -> DataFormat:
    if name is None or name == "default":
        context.graph.assume(
            f"Keras's global image data format was {context.semantics.data_format}; the file does not "
            "record it. --assume data_format=... chooses"
        )
        return context.semantics.data_format
    return choose(name, _FORMATS, "the data format")


def spatial_sizes(x: Tensor, sizes: list[int] | None, layout: DataFormat) -> tuple[int, ...]:
    """A window or stride, which TensorFlow may spell out for the batch and channel axes too."""
    sizes = sizes or [1]
    if min(sizes) < 1:
        raise Untranslatable("a window or stride is not positive")
    if len(sizes) == x.rank:
        if sizes[0] != 1 or sizes[channel_axis(x.rank, layout)] != 1:
            raise Untranslatable("windows across the batch or the channels are not supported")
        sizes = [sizes[axis] for axis in spatial_axes(x.rank, layout)]
    return per_axis(sizes[0] if len(sizes) == 1 else sizes, x.rank - 2)


def at_least_zero(context: Context, size: Extent) -> Extent:
    return to.extent(context, context.graph.math("maximum", size, 0))


def _overhang(context: Context, size: Extent, span: int, step: int) -> Extent:
    """How far the last window that starts inside an axis reaches past its end."""
    return at_least_zero(context, (size - 1) // step * step + span - size)


def padding_mode(name: str) -> Literal["valid", "same"]:
    return "same" if choose(name.lower(), {"valid": False, "same": True}, "the padding") else "valid"


@offer(
    "tf.max_pool{,1d,2d,3d} raw.MaxPool{,3D}",
    "input|value, ksize, strides, padding, data_format='NHWC', ~explicit_paddings",
    mode="max",
)
@offer(
    "tf.avg_pool{,1d,2d,3d} raw.AvgPool{,3D}",
    "input|value, ksize, strides, padding, data_format='NHWC'",
    mode="avg",
)
@offer("ops.max_pool", "inputs, pool_size, strides, padding, data_format", mode="max", tiles=True)
@offer("ops.average_pool", "inputs, pool_size, strides, padding, data_format", mode="avg", tiles=True)
@offer("K.pool{2d,3d}", "x, pool_size, strides=1, padding|border_mode, data_format|dim_ordering, pool_mode")
@offer(
    "tf.pool",
    "input, window_shape, mode:pooling_type, strides=1, padding, data_format='NHWC', !dilations=1",
)
@offer(
    "tf1.pool",
    "input, window_shape, mode:pooling_type, padding:padding, !dilation_rate=1, strides=1,"
    " data_format='NHWC', !dilations=1",
)
def pool(
    context: Context, x: Tensor, window: list[int], strides: list[int] | None = None, padding: str = "valid",
    layout: str | None = None, mode: str = "max", *, tiles: bool = False,
) -> Tensor:  # fmt: skip
    """With `tiles`, a missing stride is the window; otherwise it is 1."""
    form, edges = data_format(context, layout), padding_mode(padding)
    fields = {
        "reduction": choose(mode.lower(), _REDUCTIONS, "the pooling mode"),
        "pool_size": spatial_sizes(x, window, form),
        "strides": spatial_sizes(x, strides or (window if tiles else None), form),
        "padding": edges,
        "data_format": form,
    }
    if edges == "same":
        fields |= same_pooling(context, x.rank == 5, fields["reduction"])
    return build(Pooling, fields).lower(context.graph, context.graph.as_floats(x))


def same_pooling(context: Context, is_volume: bool, reduction: object) -> dict[str, Any]:
    """The fields of a Pooling for `same` padding."""
    padding, semantics = context.backend_conventions().same_pooling, context.semantics
    if padding == "theano" and is_volume:
        return {"padding": "theano" if semantics.cuts_volumes else "theano_uncut"}
    return {"padding": padding, "counts_padding": semantics.counts_padding and reduction == "average"}


@offer(
    "tf.image.extract_patches tf1.{,image.}extract_image_patches raw.ExtractImagePatches",
    "images, sizes|ksizes, strides, rates, padding",
)
@offer(
    "ops.image.extract_patches",
    "images|image, size, strides, dilation_rate, padding, !data_format='channels_last'",
)
def extract_patches(
    context: Context, x: Tensor, size: list[int], strides: list[int] | None = None,
    rates: list[int] | None = None, padding: str = "valid",
) -> Tensor:  # fmt: skip
    graph = context.graph
    if x.rank == 3:
        return graph.squeeze(
            extract_patches(context, graph.expand_dims(x, 0), size, strides, rates, padding), 0
        )
    window, steps, gaps = (
        spatial_sizes(x, sizes, "channels_last") for sizes in (size, strides or size, rates)
    )
    for axis in (2, 1):
        length, (cells, step, gap) = graph.size(x, axis), (s[axis - 1] for s in (window, steps, gaps))
        span = (cells - 1) * gap + 1
        if padding_mode(padding) == "same":
            total = _overhang(context, length, span, step)
            x = pad(
                context, x, [(total // 2, total - total // 2) if a == axis else (0, 0) for a in range(x.rank)]
            )
        x = windows(context, x, axis, cells, step, gap)
    batch, rows, _, columns, _, channels = graph.sizes(x)
    return graph.reshape(
        graph.transpose(x, [0, 1, 3, 2, 4, 5]), [batch, rows, columns, math.prod(window) * channels]
    )


def windows(context: Context, x: Tensor, axis: int, cells: int, step: int, gap: int = 1) -> Tensor:
    """Replace an axis by two: each whole window along it, and the cells of that window."""
    graph = context.graph
    count = at_least_zero(context, (graph.size(x, axis) - (cells - 1) * gap - 1) // step + 1)
    return graph.gather(x, graph.expand_dims(graph.range(count), 1) * step + graph.range(cells) * gap, axis)


@offer("tf.signal.frame", "signal, frame_length, frame_step, pad_end, pad_value, axis")
@offer("ops.extract_sequences", "x, sequence_length, sequence_stride")
def frame(
    context: Context,
    x: Tensor,
    length: int,
    step: int,
    pad_end: bool = False,
    value: float = 0,
    axis: int = -1,
) -> Tensor:
    if min(length, step) < 1:
        raise Untranslatable("a window or stride is not positive")
    if pad_end:
        extra = _overhang(context, context.graph.size(x, axis), length, step)
        x = pad(context, x, [(0, extra if a == axis % x.rank else 0) for a in range(x.rank)], value=value)
    return windows(context, x, axis, length, step)


def _rearranged(
    graph: Builder, x: Tensor, split: list[Extent], order: list[int], joined: list[Extent]
) -> Tensor:
    return graph.reshape(graph.transpose(graph.reshape(x, split), order), joined)


@offer("tf.space_to_depth raw.SpaceToDepth", "input, block_size, data_format", to_depth=True)
@offer("tf.depth_to_space raw.DepthToSpace", "input, block_size, data_format", to_depth=False)
@offer("ops.space_to_depth", "x, block_size, !data_format='channels_last'", to_depth=True)
@offer("ops.depth_to_space", "x, block_size, !data_format='channels_last'", to_depth=False)
def move_blocks(context: Context, x: Tensor, block: int, layout: str = "NHWC", *, to_depth: bool) -> Tensor:
    graph, axis = context.graph, channel_axis(x.rank, data_format(context, layout))
    x = graph.move_axis(x, axis, -1)
    batch, rows, columns, depth = graph.sizes(x)
    if to_depth:
        rows, columns = rows // block, columns // block
        split, joined = [rows, block, columns, block, depth], [rows, columns, depth * block**2]
    else:
        depth = depth // block**2
        split, joined = [rows, columns, block, block, depth], [rows * block, columns * block, depth]
    return graph.move_axis(
        _rearranged(graph, x, [batch, *split], [0, 1, 3, 2, 4, 5], [batch, *joined]), -1, axis
    )


def _block_shape(block: list[int], margins: Pairs) -> list[int]:
    if min(block) < 1 or len(margins) > 3:
        raise Untranslatable("the block's sizes must be positive, and at most three")
    return list(per_axis(block[0] if len(block) == 1 else block, len(margins)))


@offer("tf.space_to_batch{,_nd} raw.SpaceToBatchND", "input, block_shape, paddings")
@offer("tf1.space_to_batch raw.SpaceToBatch", "input, margins:paddings, block_size|block_shape")
def space_to_batch(context: Context, x: Tensor, block: list[int], margins: Pairs) -> Tensor:
    block, count = _block_shape(block, margins), len(margins)
    x = pad(context, x, [(0, 0), *margins, *[(0, 0)] * (x.rank - 1 - count)])
    batch, *sizes = context.graph.sizes(x)
    space, rest = [size // cells for size, cells in zip(sizes, block, strict=False)], sizes[count:]
    split = [batch, *itertools.chain(*zip(space, block, strict=True)), *rest]
    order = [*range(2, 2 * count + 1, 2), 0, *range(1, 2 * count, 2), *range(2 * count + 1, len(split))]
    return _rearranged(context.graph, x, split, order, [batch * math.prod(block), *space, *rest])


@offer("tf.batch_to_space{,_nd} raw.BatchToSpaceND", "input, block_shape, crops")
@offer("tf1.batch_to_space raw.BatchToSpace", "input, margins:crops, block_size|block_shape")
def batch_to_space(graph: Builder, x: Tensor, block: list[int], margins: Pairs) -> Tensor:
    block, count = _block_shape(block, margins), len(margins)
    batch, *sizes = graph.sizes(x)
    batch //= math.prod(block)
    space = [size * cells for size, cells in zip(sizes, block, strict=False)]
    pairs = itertools.chain(*((count + 1 + axis, axis) for axis in range(count)))
    order = [count, *pairs, *range(2 * count + 1, count + x.rank)]
    x = _rearranged(graph, x, [*block, batch, *sizes], order, [batch, *space, *sizes[count:]])
    for axis, (size, (before, after)) in enumerate(zip(space, margins, strict=True), 1):
        x = graph.slice(x, axis, before, size - after)
    return x


@offer("K.temporal_padding", "x, padding=1", rank=1)
@offer("K.spatial_2d_padding", "x, padding=1, data_format|dim_ordering", rank=2)
@offer("K.spatial_3d_padding", "x, padding=1, data_format|dim_ordering", rank=3)
def pad_space(
    context: Context, x: Tensor, margins: object, layout: str | None = None, *, rank: int
) -> Tensor:
    rows = [margins] * rank if rank == 1 or isinstance(margins, int) else to.items(context, margins)
    pairs = to.pairs(context, [[row, row] if isinstance(row, int) else row for row in rows])
    axes = [1] if rank == 1 else spatial_axes(x.rank, data_format(context, layout))
    by_axis = dict(zip(axes, pairs, strict=True))
    return pad(context, x, [by_axis.get(axis, (0, 0)) for axis in range(x.rank)])
