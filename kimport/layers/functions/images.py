"""tf.image and its relatives: resizing, cropping, padding and turning."""

import functools

import numpy as np

from kimport.graph import Builder, Extent, Tensor
from kimport.graph.ops.spatial import Grid
from kimport.layers import resampling
from kimport.layers.functions import conversion as to
from kimport.layers.functions.context import Context, Untranslatable
from kimport.layers.functions.convolutions import convolve
from kimport.layers.functions.indexing import get_item
from kimport.layers.functions.shaping import difference, pad, swap_axes
from kimport.layers.functions.spatial import at_least_zero, data_format
from kimport.layers.functions.table import Table, choose
from kimport.layers.images import Resizing
from kimport.layers.reshaping import UpSampling

TABLE = Table()
offer = TABLE.offer

_FIRST_METHODS = ["bilinear", "nearest", "bicubic", "area"]  # numbered so in TensorFlow 1
_METHODS: dict[object, str] = {name: name for name in resampling.METHODS}
_METHODS.update(enumerate(_FIRST_METHODS))
_ON_A_GRID = "images, size, align_corners, half_pixel:half_pixel_centers"


def _require_images(x: Tensor) -> None:
    if x.rank not in (3, 4):
        raise to.refuse(x, "an image or a batch of images")


@offer(
    "tf.image.resize",
    "images, size, method, preserve_aspect_ratio, antialias",
    grid="half_pixel",
    library="tensorflow",
)
def resize(
    context: Context,
    x: Tensor,
    size: list[Extent],
    method: object = "bilinear",
    keep_ratio: bool = False,
    antialias: bool = False,
    *,
    grid: Grid,
    library: resampling.Library = "tensorflow",
) -> Tensor:
    graph, name = context.graph, choose(method, _METHODS, "the method")
    if (name, grid) == ("nearest", "align_corners") and not context.semantics.aligns_nearest:
        raise Untranslatable("the TensorFlow releases of Keras 1 differ in `nearest` with align_corners")
    height, width = _fitted(context, x, size) if keep_ratio else size
    _require_images(x)
    batch = graph.expand_dims(x, range(4 - x.rank))
    y = resampling.resize(graph, batch, [height, width], name, grid, antialias=antialias, library=library)
    y = graph.squeeze(y, range(4 - x.rank))
    return graph.cast(y, x.dtype) if name == "nearest" else y


def _scaled(context: Context, size: Extent, factor: Tensor, rounding: str) -> Extent:
    graph = context.graph
    return to.extent(context, graph.cast(graph.math(rounding, _float32(graph, size) * factor), "int64"))


def _float32(graph: Builder, size: Extent) -> Tensor:
    return graph.cast(graph.tensor(size), "float32")


def _fitted(context: Context, x: Tensor, size: list[Extent]) -> list[Extent]:
    graph = context.graph
    old = graph.sizes(x)[-3:-1]
    factors = [_float32(graph, new) / _float32(graph, have) for new, have in zip(size, old, strict=True)]
    return [_scaled(context, have, graph.math("minimum", *factors), "round") for have in old]


@offer("tf1.image.resize{,_images}", "images, size, method, align_corners, preserve_aspect_ratio")
@offer("tf1.image.resize_bilinear raw.ResizeBilinear", _ON_A_GRID, method="bilinear")
@offer("tf1.image.resize_nearest_neighbor raw.ResizeNearestNeighbor", _ON_A_GRID, method="nearest")
@offer("tf1.image.resize_bicubic raw.ResizeBicubic", _ON_A_GRID, method="bicubic")
@offer("tf1.image.resize_area raw.ResizeArea", _ON_A_GRID, method="area")
def resize_from_corner(
    context: Context, x: Tensor, size: list[Extent], method: object = "bilinear", align_corners: bool = False,
    keep_ratio: bool = False, half_pixel: bool = False,
) -> Tensor:  # fmt: skip
    grid: Grid = "align_corners" if align_corners else "half_pixel" if half_pixel else "asymmetric"
    return resize(context, x, size, method, keep_ratio, grid=grid)


@offer(
    "ops.image.resize",
    "images|image, size, interpolation, antialias, crop_to_aspect_ratio, pad_to_aspect_ratio, ~fill_mode,"
    " fill_value, data_format",
)
def resize_in_keras3(
    context: Context,
    x: Tensor,
    size: list[Extent],
    method: str = "bilinear",
    antialias: bool = False,
    crops: bool = False,
    pads: bool = False,
    fill: float = 0.0,
    layout: str | None = None,
) -> Tensor:
    graph, axis = context.graph, -1 if data_format(context, layout) == "channels_last" else -3
    last = graph.move_axis(x, axis, -1)
    library = context.semantics.resizing
    if method == "bicubic" and antialias:  # the back ends agree on it
        library = "tensorflow"
    elif method == "bicubic":
        context.depend_on("bicubic", "torch_bicubic")
    if crops or pads:
        height, width = to.integers(context, size)
        layer = Resizing(
            height=height, width=width, interpolation=choose(method, _METHODS, "the method"), library=library,
            antialias=antialias, crop_to_aspect_ratio=crops, pad_to_aspect_ratio=pads, fill_value=fill,
        )  # fmt: skip
        _require_images(last)
        resized = layer.lower(graph, graph.as_floats(last))
    else:
        resized = resize(context, last, size, method, antialias=antialias, grid="half_pixel", library=library)
    return graph.move_axis(resized, -1, axis)


@offer("K.resize_images", "x|X, height_factor, width_factor, data_format|dim_ordering, interpolation")
def enlarge(
    context: Context, x: Tensor, rows: int, columns: int, layout: str, method: str = "nearest"
) -> Tensor:
    form = data_format(context, layout)
    if method == "nearest":
        return UpSampling((rows, columns), form).lower(context.graph, x)
    if context.backend_conventions().own_bilinear:
        raise Untranslatable("Theano's bilinear upsampling is not supported in code")
    context.depend_on("upsampling_grid")
    name, grid = choose(method, _METHODS, "the method"), context.semantics.upsampling_grid
    return UpSampling((rows, columns), form, name, grid).lower(context.graph, x)


@offer("K.resize_volumes", "x|X, depth_factor, height_factor, width_factor, data_format|dim_ordering")
def enlarge_volumes(context: Context, x: Tensor, depth: int, rows: int, columns: int, layout: str) -> Tensor:
    return UpSampling((depth, rows, columns), data_format(context, layout)).lower(context.graph, x)


@offer("tf.image.resize_with_pad", "image, target_height, target_width, method, antialias", grid="half_pixel")
@offer(
    "tf1.image.resize_image_with_pad",
    "image, target_height, target_width, method, !align_corners=False",
    grid="asymmetric",
)
def resize_with_pad(
    context: Context,
    x: Tensor,
    height: Extent,
    width: Extent,
    method: object = "bilinear",
    antialias: bool = False,
    *,
    grid: Grid,
) -> Tensor:
    graph = context.graph
    old, new = ([_float32(graph, n) for n in sizes] for sizes in (graph.sizes(x)[-3:-1], [height, width]))
    ratio = graph.math("maximum", old[0] / new[0], old[1] / new[1])
    inner = [size / ratio for size in old]
    rows, columns, top, left = (
        at_least_zero(context, graph.cast(graph.math("floor", size), "int64"))
        for size in [*inner, (new[0] - inner[0]) / 2, (new[1] - inner[1]) / 2]
    )
    resized = resize(context, x, [rows, columns], method, antialias=antialias, grid=grid)
    return place(context, resized, top, left, height, width)


@offer("tf.image.rot90", "image, k, axes=(-3,-2)")
@offer("ops.rot90", "array|m, k, axes=(0,1)")
def turn(graph: Builder, x: Tensor, quarters: int = 1, axes: list[int] | None = None) -> Tensor:
    first, second = axes or []
    for _ in range(quarters % 4):
        x = swap_axes(graph, graph.flip(x, second), first, second)
    return x


@offer("tf.image.image_gradients", "image")
def gradients(context: Context, x: Tensor) -> tuple[Tensor, ...]:
    return tuple(context.graph.pad_axis(difference(context, x, 1, axis), axis, (0, 1)) for axis in (1, 2))


@offer("tf.image.sobel_edges", "image")
def sobel_edges(context: Context, x: Tensor) -> Tensor:
    graph, down = context.graph, np.outer([-1, 0, 1], [1, 2, 1])
    pair = graph.constant(np.stack([down, down.T], -1)[:, :, None], x.dtype)
    kernel = graph.broadcast_to(pair, [3, 3, graph.size(x, -1), 2])
    padded = graph.pad(x, [(0, 0), (1, 1), (1, 1), (0, 0)], "reflect")
    return graph.reshape(
        convolve(context, padded, kernel, layout="NHWC", depthwise=True), [*graph.sizes(x), 2]
    )


@offer("tf.image.total_variation", "images")
def total_variation(context: Context, x: Tensor) -> Tensor:
    graph = context.graph
    down, across = (graph.math("abs", difference(context, x, 1, axis)) for axis in (-3, -2))
    return graph.reduce("sum", down, [-3, -2, -1]) + graph.reduce("sum", across, [-3, -2, -1])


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
