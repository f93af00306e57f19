"""Convolutions, each written once for one to three spatial axes."""

from typing import TYPE_CHECKING

from kimport.graph import Dim, ShapeError, Tensor, ops, product
from kimport.graph.ops.spatial import window_spans
from kimport.layers.activations import ActivationField, activate
from kimport.layers.base import Count, DataFormat, Layer, Positive
from kimport.layers.lowering import Lowering
from kimport.layers.windows import (
    ConvPadding,
    Window,
    channel_axis,
    conv_padding,
    per_axis,
    spatial_axes,
    window_margins,
)


class Convolution(Layer, frozen=True, kw_only=True):
    """What all convolutions share. Their rank is the input's."""

    if TYPE_CHECKING:  # each subclass declares it, so that Conv(8, 3) means what it does in Keras
        kernel_size: Window
    strides: Window = 1
    padding: ConvPadding = "valid"
    data_format: DataFormat = "channels_last"
    dilation_rate: Window = 1
    activation: ActivationField = "linear"
    use_bias: bool = True

    keras_keys = {"rank": None}

    def window(self, x: Tensor) -> tuple[int, ...]:
        return per_axis(self.kernel_size, x.rank - 2)

    def spans(self, x: Tensor) -> list[int]:
        return window_spans(self.window(x), per_axis(self.dilation_rate, x.rank - 2))

    def channels(self, x: Tensor) -> int:
        channels = x.shape[channel_axis(x.rank, self.data_format)]
        if channels is None:
            raise ShapeError("needs to know how many channels its input has")
        return channels

    def sliding(self, x: Tensor, groups: int = 1) -> ops.Conv:
        strides, dilations = per_axis(self.strides, x.rank - 2), per_axis(self.dilation_rate, x.rank - 2)
        padding = conv_padding(self.padding, self.spans(x))
        return ops.Conv(
            strides, dilations, padding, groups, channels_last=self.data_format == "channels_last"
        )

    def with_bias(self, graph: Lowering, op: ops.Op, x: Tensor, weights: Tensor, width: Dim) -> Tensor:
        return graph.apply(op, x, weights, graph.bias([width], self.use_bias))

    def unstrided(self, x: Tensor, padding: ops.Padding) -> ops.Conv:
        ones = (1,) * (x.rank - 2)
        return ops.Conv(ones, ones, padding, channels_last=self.data_format == "channels_last")


def kernel(graph: Lowering, name: str, window: tuple[int, ...], inner: Dim, outer: Dim) -> Tensor:
    """Declare a kernel: (*window, inner, outer) in Keras, (outer, inner, *window) in `params`."""
    return graph.weight(name, (*window, inner, outer), "glorot", layout="kernel")


class Conv(Convolution, frozen=True):
    filters: Positive
    kernel_size: Window
    groups: Positive = 1

    keras_classes = {
        f"{stem}{rank}D": {} for stem in ("Conv", "Convolution", "AtrousConvolution") for rank in (1, 2, 3)
    }

    def lower(self, graph: Lowering, x: Tensor) -> Tensor:
        # From TensorFlow 2.3 on, all axes before those of one example are batch axes.
        lead = 1 if isinstance(self.kernel_size, int) else x.rank - len(self.kernel_size) - 1
        if lead <= 1:
            return activate(graph, self.activation, self._convolve(graph, x))
        sizes = graph.sizes(x)
        y = self._convolve(graph, graph.reshape(x, [product(sizes[:lead]), *sizes[lead:]]))
        return activate(graph, self.activation, graph.reshape(y, [*sizes[:lead], *graph.sizes(y)[1:]]))

    def _convolve(self, graph: Lowering, x: Tensor) -> Tensor:
        if self.channels(x) % self.groups or self.filters % self.groups:
            raise ShapeError(
                f"cannot make {self.groups} groups of {self.channels(x)} channels and {self.filters} filters"
            )
        weights = kernel(graph, "kernel", self.window(x), self.channels(x) // self.groups, self.filters)
        return self.with_bias(graph, self.sliding(x, self.groups), x, weights, self.filters)


class DepthwiseConv(Convolution, frozen=True):
    kernel_size: Window
    depth_multiplier: Positive = 1

    keras_classes = {"DepthwiseConv1D": {}, "DepthwiseConv2D": {}}
    keras_keys = {"rank": None, "groups": None, "filters": None}

    def depthwise_kernel(self, graph: Lowering, x: Tensor) -> Tensor:
        shape = (*self.window(x), self.channels(x), self.depth_multiplier)
        return graph.weight("depthwise_kernel", shape, "glorot", layout="depthwise")

    def lower(self, graph: Lowering, x: Tensor) -> Tensor:
        weights = self.depthwise_kernel(graph, x)
        y = self.with_bias(graph, self.sliding(x, self.channels(x)), x, weights, weights.shape[0])
        return activate(graph, self.activation, y)


class SeparableConv(DepthwiseConv, frozen=True, kw_only=True):
    filters: Positive

    keras_classes = {"SeparableConv1D": {}, "SeparableConv2D": {}, "SeparableConvolution2D": {}}
    keras_keys = {"rank": None, "groups": None}

    def lower(self, graph: Lowering, x: Tensor) -> Tensor:
        rank = x.rank - 2
        y = graph.apply(self.sliding(x, self.channels(x)), x, self.depthwise_kernel(graph, x), None)
        pointwise = kernel(graph, "pointwise_kernel", (1,) * rank, self.channels(y), self.filters)
        y = self.with_bias(graph, self.unstrided(y, ((0, 0),) * rank), y, pointwise, self.filters)
        return activate(graph, self.activation, y)


class ConvTranspose(Convolution, frozen=True):
    filters: Positive
    kernel_size: Window
    output_padding: Count | tuple[Count, ...] | None = None
    output_size: tuple[Positive, ...] | None = None  # Keras 1 states it

    keras_classes = {**{f"Conv{rank}DTranspose": {} for rank in (1, 2, 3)}, "Deconvolution2D": {}}
    keras_keys = {"rank": None, "groups": None}

    def lower(self, graph: Lowering, x: Tensor) -> Tensor:
        weights = kernel(graph, "kernel", self.window(x), self.filters, self.channels(x))
        forward = self.sliding(x)
        crops = tuple(self._crop(x, axis, stride) for axis, stride in enumerate(forward.strides))
        op = ops.ConvTranspose(forward.strides, forward.dilations, crops, channels_last=forward.channels_last)
        return activate(graph, self.activation, self.with_bias(graph, op, x, weights, self.filters))

    def _crop(self, x: Tensor, axis: int, stride: int) -> tuple[int, int]:
        span = self.spans(x)[axis]
        margin = max(window_margins(self.padding, span))
        size = x.shape[spatial_axes(x.rank, self.data_format)[axis]]
        if self.output_size is not None and size is not None:
            total = (size - 1) * stride + span - self.output_size[axis]
        elif self.output_padding is not None:
            total = 2 * margin - per_axis(self.output_padding, x.rank - 2)[axis]
        else:
            total = {"valid": min(span - stride, 0), "full": 2 * margin}.get(self.padding, span - stride)
        before = max(total, 0) // 2 if self.padding == "same" else margin
        return before, total - before
