"""Colour spaces, pixel values, and the preprocessing of Keras's applications."""

import numpy as np

from kimport.graph import FLOATS, Builder, Tensor, ops, product
from kimport.layers.functions import conversion as to
from kimport.layers.functions.context import Context, DType, Untranslatable
from kimport.layers.functions.joining import unstack
from kimport.layers.functions.reductions import moments
from kimport.layers.functions.selection import dtype_range, saturate_cast
from kimport.layers.functions.spatial import data_format
from kimport.layers.functions.table import Table, choose
from kimport.layers.pixel_scalings import KERAS_SCALINGS

TABLE = Table()
offer = TABLE.offer

_TO_YUV = [
    [0.299, -0.14714119, 0.61497538],
    [0.587, -0.28886916, -0.51496512],
    [0.114, 0.43601035, -0.10001026],
]
_TO_YIQ = [[0.299, 0.59590059, 0.2115], [0.587, -0.27455667, -0.52273617], [0.114, -0.32134392, 0.31119955]]
_FROM_YUV = [[1, 1, 1], [0, -0.394642334, 2.03206185], [1.13988303, -0.58062185, 0]]
_FROM_YIQ = [[1, 1, 1], [0.95598634, -0.27201283, -1.10674021], [0.6208248, -0.64720424, 1.70423049]]
_TO_GRAY = [[0.2989], [0.5870], [0.1140]]

_APPLICATIONS = {
    "caffe": "resnet resnet50 vgg16 vgg19",
    "tf": "inception_resnet_v2 inception_v3 mobilenet mobilenet_v2 mobilenetv2 nasnet resnet_v2 xception",
    "torch": "densenet",
    "none": "convnext efficientnet efficientnet_v2 mobilenet_v3 regnet resnet_rs",
}


@offer("applications.imagenet_utils.preprocess_input", "x, data_format|dim_ordering, mode")
def preprocess_input(context: Context, x: Tensor, layout: str | None = None, mode: str = "caffe") -> Tensor:
    graph, axis = context.graph, -1 if data_format(context, layout) == "channels_last" else -3
    scaling = choose(mode, KERAS_SCALINGS, "the mode")
    # Unlike ScalePixels: in a model of 16 bits, Keras rounds the means.
    mean, divisor = (
        graph.along(to.tensor(context, n), axis, x.rank) for n in (scaling.mean, scaling.divisor)
    )
    return ((graph.flip(x, axis) if scaling.to_bgr else x) - mean) / divisor


for mode_name, networks in _APPLICATIONS.items():
    for network in networks.split():
        TABLE.define(
            f"applications.{network}.preprocess_input", preprocess_input, "x, data_format", mode=mode_name
        )


def _require_floats(x: Tensor) -> None:
    if x.dtype not in FLOATS:
        raise to.refuse(x, "an image of floats")


@offer("tf.image.rgb_to_grayscale", "images", matrix=_TO_GRAY)
@offer("ops.image.rgb_to_grayscale", "images|image, !data_format='channels_last'", matrix=_TO_GRAY)
@offer("tf.image.rgb_to_yuv", "images", matrix=_TO_YUV)
@offer("tf.image.rgb_to_yiq", "images", matrix=_TO_YIQ)
@offer("tf.image.yuv_to_rgb", "images", matrix=_FROM_YUV)
@offer("tf.image.yiq_to_rgb", "images", matrix=_FROM_YIQ)
def mix_channels(graph: Builder, x: Tensor, *, matrix: list[list[float]]) -> Tensor:
    floats = x if x.dtype in FLOATS else convert_dtype(graph, x, DType("float32"))
    return convert_dtype(graph, graph.matmul(floats, np.array(matrix)), DType(x.dtype))


@offer("tf.image.convert_image_dtype", "image, dtype, saturate")
def convert_dtype(graph: Builder, x: Tensor, dtype: DType, saturate: bool = False) -> Tensor:
    if x.dtype == dtype or (x.dtype in FLOATS and dtype in FLOATS):
        return graph.cast(x, dtype)
    if dtype in FLOATS:
        return graph.cast(x, dtype) * (1 / dtype_range(x.dtype)[1])
    if x.dtype not in FLOATS:
        raise Untranslatable("converting between two integer dtypes is not supported")
    scaled = x * (dtype_range(dtype)[1] + 0.5)
    return saturate_cast(graph, scaled, dtype) if saturate else graph.cast(scaled, dtype)


@offer("tf.image.rgb_to_hsv raw.RGBToHSV", "images")
@offer("ops.image.rgb_to_hsv", "images, !data_format='channels_last'")
def rgb_to_hsv(context: Context, x: Tensor) -> Tensor:
    graph = context.graph
    red, green, blue = to.tensors(context, unstack(context, x, 3, -1))
    value = graph.reduce("max", x, -1)
    spread = value - graph.reduce("min", x, -1)
    unit = 6 * graph.where(spread > 0, spread, 1)
    hue = graph.where(green >= value, (blue - red) / unit + 1 / 3, (red - green) / unit + 2 / 3)
    hue = graph.where(red >= value, (green - blue) / unit, hue)
    saturation = graph.where(value > 0, spread / graph.where(value > 0, value, 1), 0)
    return graph.stack([graph.where(hue < 0, hue + 1, hue), saturation, value], -1)


@offer("tf.image.hsv_to_rgb raw.HSVToRGB", "images")
@offer("ops.image.hsv_to_rgb", "images, !data_format='channels_last'")
def hsv_to_rgb(graph: Builder, x: Tensor) -> Tensor:
    hue, saturation, value = graph.split(x, 3, -1)
    ramps = (graph.math("abs", 6 * hue - np.array([3, 2, 4])) - np.array([1, 2, 2])) * np.array([1, -1, -1])
    return (1 - saturation + saturation * graph.clamp(ramps, 0, 1)) * value


@offer("tf.image.per_image_standardization", "image")
def standardize(context: Context, x: Tensor) -> Tensor:
    if context.conventions.standardized_dtype_varies:  # some releases turn the result back into integers
        _require_floats(x)
    graph, x = context.graph, context.graph.as_floats(x)
    mean, variance = moments(graph, x, [-3, -2, -1], keepdims=True)
    least = 1 / graph.math("sqrt", product(graph.sizes(x)[-3:]))
    return (x - mean) / graph.math("maximum", graph.math("sqrt", variance), least)


@offer("tf.image.adjust_brightness", "image, delta")
def adjust_brightness(graph: Builder, x: Tensor, delta: float) -> Tensor:
    _require_floats(x)
    return x + delta


@offer("tf.image.adjust_contrast raw.AdjustContrastv2", "images, contrast_factor")
def adjust_contrast(graph: Builder, x: Tensor, factor: float) -> Tensor:
    _require_floats(x)
    mean = graph.reduce("mean", x, [-3, -2], keepdims=True)
    return (x - mean) * factor + mean


@offer("tf.image.adjust_gamma", "image, gamma, gain")
def adjust_gamma(graph: Builder, x: Tensor, gamma: float = 1, gain: float = 1) -> Tensor:
    _require_floats(x)
    return gain * x**gamma


@offer("tf.image.adjust_saturation raw.AdjustSaturation", "image, saturation:saturation_factor")
@offer("tf.image.adjust_hue raw.AdjustHue", "image, turn:delta")
def adjust_colour(context: Context, x: Tensor, turn: float = 0, saturation: float = 1) -> Tensor:
    _require_floats(x)
    hue, share, value = context.graph.split(rgb_to_hsv(context, x), 3, -1)
    share = context.graph.apply(ops.Clip(0, 1), share * saturation)
    return hsv_to_rgb(context.graph, context.graph.concat([(hue + turn) % 1, share, value], -1))
