"""Convolutions whose kernel is a constant, or another tensor of the model."""

from kimport.graph import Tensor, ops
from kimport.layers.base import DataFormat
from kimport.layers.functions import conversion as to
from kimport.layers.functions.context import Context, Untranslatable
from kimport.layers.functions.conversion import Sizes
from kimport.layers.functions.spatial import data_format, padding_mode, spatial_sizes
from kimport.layers.functions.table import Table
from kimport.layers.windows import channel_axis, conv_padding, spatial_axes

TABLE = Table()
offer = TABLE.offer


def _refuse_flipping(context: Context) -> None:
    if context.conventions.flips_kernels:
        raise Untranslatable(
            "Theano's convolution, which flips and pads in its own way, is not supported in code"
        )


def _edges(context: Context, padding: object, spans: list[int], form: DataFormat) -> ops.Padding:
    if not isinstance(padding, str):  # a pair for every axis
        pairs = [to.integers(context, pair) for pair in to.items(context, padding)]
        return tuple((pairs[axis][0], pairs[axis][1]) for axis in spatial_axes(len(pairs), form))
    return conv_padding("causal" if padding == "causal" else padding_mode(padding), spans)


@offer(
    "tf.conv{1d,2d,3d,olution}",
    "input|value, filters|filter, strides|stride, padding, data_format='NHWC', dilations",
)
@offer(
    "raw.Conv{2D,3D}",
    "input, filter, strides, padding, data_format='NHWC', dilations, ~use_cudnn_on_gpu, ~explicit_paddings",
)
@offer(
    "K.conv{1d,2d,3d} ops.conv",
    "x|inputs, kernel, strides|stride, padding|border_mode, data_format, dilation_rate",
)
@offer(
    "tf.depthwise_conv2d raw.DepthwiseConv2dNative",
    "input, filter, strides, padding, data_format='NHWC', dilations|rate, ~explicit_paddings",
    depthwise=True,
)
@offer(
    "K.depthwise_conv2d ops.depthwise_conv",
    "x|inputs, depthwise_kernel|kernel, strides, padding, data_format, dilation_rate",
    depthwise=True,
)
@offer("tf.atrous_conv2d", "value, filters, dilations:rate, padding:padding", layout="NHWC")
@offer(
    "tf1.convolution",
    "input, filter|filters, padding:padding, strides, dilations:dilation_rate|dilations, ~name,"
    " data_format='NHWC'",
)
@offer(
    "tf1.conv{1d,2d}",
    "input|value, filters|filter, strides|stride, padding, ~use_cudnn_on_gpu, data_format='NHWC', dilations",
)
@offer(
    "tf1.depthwise_conv2d",
    "input, filter, strides, padding, dilations:rate|dilations, ~name, data_format='NHWC'",
    depthwise=True,
)
def convolve(
    context: Context, x: Tensor, kernel: Tensor, strides: list[int] | None = None, padding: object = "valid",
    layout: str | None = None, dilations: list[int] | None = None, *, depthwise: bool = False,
) -> Tensor:  # fmt: skip
    graph, form = context.graph, data_format(context, layout)
    _refuse_flipping(context)
    *window, inner, outer = to.integers(context, graph.sizes(kernel))
    channels = to.integer(context, graph.size(x, channel_axis(x.rank, form)))
    if depthwise:
        kernel, inner = graph.reshape(kernel, [*window, 1, inner * outer]), 1
    gaps = spatial_sizes(x, dilations, form)
    edges = _edges(context, padding, [(n - 1) * gap + 1 for n, gap in zip(window, gaps, strict=True)], form)
    op = ops.Conv(
        spatial_sizes(x, strides, form), gaps, edges, channels // inner,
        channels_last=form == "channels_last",
    )  # fmt: skip
    x, kernel = graph.promote([x, kernel], at_least="float")
    return graph.apply(op, x, graph.transpose(kernel, [-1, -2, *range(len(window))]), None)


@offer(
    "K.separable_conv{1d,2d} ops.separable_conv",
    "x|inputs, depthwise_kernel, pointwise_kernel, strides, padding, data_format, dilation_rate",
)
@offer(
    "tf.separable_conv2d",
    "input, depthwise_filter, pointwise_filter, strides, padding, data_format='NHWC', dilations",
)
def convolve_separably(
    context: Context, x: Tensor, depthwise: Tensor, pointwise: Tensor, strides: list[int] | None = None,
    padding: object = "valid", layout: str | None = None, dilations: list[int] | None = None,
) -> Tensor:  # fmt: skip
    spread = convolve(context, x, depthwise, strides, padding, layout, dilations, depthwise=True)
    return convolve(context, spread, pointwise, layout=layout)


@offer(
    "tf.conv{1d,2d,3d}_transpose",
    "input|value, filters|filter, output_shape, strides, padding='SAME', data_format='NHWC', !dilations=1",
)
@offer("K.conv{2d,3d}_transpose", "x, kernel, output_shape, strides, padding, data_format, !dilation_rate=1")
def convolve_transposed(
    context: Context, x: Tensor, kernel: Tensor, shape: Sizes, strides: list[int] | None = None,
    padding: str = "valid", layout: str | None = None,
) -> Tensor:  # fmt: skip
    """The gradient of the convolution whose input has `shape`. The kernel is (*window, out, in)."""
    graph, form = context.graph, data_format(context, layout)
    _refuse_flipping(context)
    steps, crops = spatial_sizes(x, strides, form), []
    for place, axis in enumerate(spatial_axes(x.rank, form)):
        size, wanted, span = to.integers(
            context, [graph.size(x, axis), shape[axis], graph.size(kernel, place)]
        )
        extra = (size - 1) * steps[place] + span - wanted
        before = max(extra, 0) // 2 if padding_mode(padding) == "same" else 0
        crops.append((before, extra - before))
    op = ops.ConvTranspose(steps, (1,) * len(steps), tuple(crops), channels_last=form == "channels_last")
    x, kernel = graph.promote([x, kernel], at_least="float")
    return graph.apply(op, x, graph.transpose(kernel, [-1, -2, *range(len(steps))]), None)
