"""Cutting boxes out of images, and padding around them."""

import functools

from kimport.graph import Extent, Tensor
from kimport.layers.functions import conversion as to
from kimport.layers.functions.context import Context
from kimport.layers.functions.indexing import get_item
from kimport.layers.functions.shaping import pad
from kimport.layers.functions.spatial import at_least_zero
from kimport.layers.functions.table import Table

TABLE = Table()
offer = TABLE.offer


@offer("tf.image.crop_to_bounding_box", "image, offset_height, offset_width, target_height, target_width")
def crop(context: Context, x: Tensor, top: Extent, left: Extent, height: Extent, width: Extent) -> Tensor:
    return context.graph.slice(context.graph.slice(x, -3, top, top + height), -2, left, left + width)


@offer("tf.image.pad_to_bounding_box", "image, offset_height, offset_width, target_height, target_width")
def place(context: Context, x: Tensor, top: Extent, left: Extent, height: Extent, width: Extent) -> Tensor:
    rows, columns = context.graph.sizes(x)[-3:-1]
    margins = [(top, height - rows - top), (left, width - columns - left)]
    return pad(context, x, [*[(0, 0)] * (x.rank - 3), *margins, (0, 0)])


@offer("tf.image.resize{,_image}_with_crop_or_pad", "image, target_height, target_width")
def crop_or_pad(context: Context, x: Tensor, height: Extent, width: Extent) -> Tensor:
    rows, columns = context.graph.sizes(x)[-3:-1]
    half = functools.partial(at_least_zero, context)
    x = crop(context, x, half((rows - height) // 2), half((columns - width) // 2), height, width)
    return place(context, x, half((height - rows) // 2), half((width - columns) // 2), height, width)


@offer("tf.image.central_crop", "image, central_fraction")
def central_crop(context: Context, x: Tensor, fraction: float) -> Tensor:
    rows, columns = to.integers(context, context.graph.sizes(x)[-3:-1])
    top, left = (int((size - size * fraction) / 2) for size in (rows, columns))
    return crop(context, x, top, left, rows - 2 * top, columns - 2 * left)


_SIDES = (
    "images, top_{0}, left_{0}, bottom_{0}, right_{0}, target_height, target_width,"
    " !data_format='channels_last'"
)


@offer("ops.image.crop_images", _SIDES.format("cropping"), grows=False)
@offer("ops.image.pad_images", _SIDES.format("padding"), grows=True)
def reframe(
    context: Context, x: Tensor, top: int | None = None, left: int | None = None, bottom: int | None = None,
    right: int | None = None, height: int | None = None, width: int | None = None, *, grows: bool,
) -> Tensor:  # fmt: skip
    """Along each axis, two of the margins and the new size are given."""
    sign, starts, sizes = 1 if grows else -1, [], []
    for axis, before, after, wanted in [(-3, top, bottom, height), (-2, left, right, width)]:
        size = context.graph.size(x, axis)
        sizes.append(size + sign * sum(to.integers(context, [before, after])) if wanted is None else wanted)
        starts.append(sign * (sizes[-1] - size) - to.integer(context, after) if before is None else before)
    return (place if grows else crop)(context, x, starts[0], starts[1], sizes[0], sizes[1])


@offer(
    "tf.image.crop_and_resize raw.CropAndResize",
    "image, boxes, box_indices|box_ind, crop_size, !method='bilinear', extrapolation_value",
)
def crop_and_resize(
    context: Context, x: Tensor, boxes: Tensor, owners: Tensor, size: list[int], outside: float = 0.0
) -> Tensor:
    """A box is (top, left, bottom, right), as shares of the way from the first pixel to the last."""
    graph, x = context.graph, context.graph.as_floats(x)
    corners, insides = [], []
    for axis, count in zip((1, 2), size, strict=True):
        last = graph.size(x, axis) - 1
        first, final = (graph.slice(boxes, 1, column, column + 1) for column in (axis - 1, axis + 1))
        stride = (final - first) * last / max(count - 1, 1)
        at = first * last + graph.range(count) * stride if count > 1 else 0.5 * (first + final) * last
        at = graph.expand_dims(at, 3 - axis)
        insides.append((at >= 0) & (at <= last))
        at = graph.where(insides[-1], at, 0)
        lower, upper = (graph.cast(graph.math(end, at), "int64") for end in ("floor", "ceil"))
        corners.append([(lower, 1 - at % 1), (upper, at % 1)])
    images = graph.extend(owners, 3)
    terms = [
        to.tensor(context, get_item(context, x, (images, row, column))) * graph.extend(down * across, 4)
        for row, down in corners[0]
        for column, across in corners[1]
    ]
    return graph.where(graph.extend(insides[0] & insides[1], 4), sum(terms[1:], terms[0]), outside)
