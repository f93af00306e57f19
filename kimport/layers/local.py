"""Locally connected layers: a convolution whose kernel differs at every position."""

import math
from typing import Literal

from kimport.graph import ShapeError, Tensor, ops
from kimport.graph.ops.spatial import window_taps
from kimport.layers.activations import activate
from kimport.layers.base import Positive
from kimport.layers.convolution import Convolution
from kimport.layers.lowering import Lowering
from kimport.layers.windows import Window, channel_axis, per_axis, spatial_axes


class LocallyConnected(Convolution, frozen=True):
    filters: Positive
    kernel_size: Window
    implementation: Literal[1, 2, 3] = (
        1  # the kernel is patches, a dense matrix, or that matrix's used values
    )

    keras_classes = {"LocallyConnected1D": {}, "LocallyConnected2D": {}}

    def lower(self, graph: Lowering, x: Tensor) -> Tensor:
        sizes = [x.shape[axis] or 0 for axis in spatial_axes(x.rank, self.data_format)]
        if not all(sizes):
            raise ShapeError("needs an input of known size")
        strides = per_axis(self.strides, len(sizes))
        reaches = self.window(x) if self.padding == "valid" else [1] * len(sizes)
        counts = [(n - reach) // stride + 1 for n, reach, stride in zip(sizes, reaches, strides, strict=True)]
        y = (
            self._by_patches(graph, x, counts)
            if self.implementation == 1
            else self._by_matrix(graph, x, counts)
        )
        if self.use_bias:  # Keras reshapes the bias to a channels-first output; it does not transpose it
            y = y + graph.reshape(
                graph.weight("bias", (*counts, self.filters)), self._arrange(counts, self.filters)
            )
        return activate(graph, self.activation, y)

    def _arrange(self, space: list[int], channels: int) -> list[int]:
        return [*space, channels] if self.data_format == "channels_last" else [channels, *space]

    def _by_patches(self, graph: Lowering, x: Tensor, counts: list[int]) -> Tensor:
        window, strides, batch = self.window(x), per_axis(self.strides, len(counts)), graph.size(x, 0)
        shape = (math.prod(counts), math.prod(window) * self.channels(x), self.filters)
        kernel = graph.weight("kernel", shape, "glorot")
        x = graph.move_axis(x, channel_axis(x.rank, self.data_format), -1)
        shifted = window_taps(graph, x, 1, window, strides)
        patches = graph.stack(shifted, -2 if self.data_format == "channels_last" else -1)
        y = graph.einsum("bpi,pif->bpf", graph.reshape(patches, [batch, *shape[:2]]), kernel)
        y = graph.reshape(y, [batch, *counts, self.filters])
        return graph.move_axis(y, -1, channel_axis(y.rank, self.data_format))

    def _by_matrix(self, graph: Lowering, x: Tensor, counts: list[int]) -> Tensor:
        inner, outer = x.known_shape[1:], self._arrange(counts, self.filters)
        linked, links = graph.constant(True), self.channels(x) * self.filters
        axes = spatial_axes(x.rank, self.data_format)
        for axis, size, stride, count in zip(
            axes, self.window(x), per_axis(self.strides, len(counts)), counts, strict=True
        ):
            length, margin = inner[axis - 1], 0 if self.padding == "valid" else size // 2
            starts = graph.range(count) * stride - margin
            offsets = graph.expand_dims(graph.range(length), 1) - starts
            linked = linked & graph.along(
                (offsets >= 0) & (offsets < size), [axis - 1, len(inner) + axis - 1], 2 * len(inner)
            )
            links *= sum(
                min(i * stride - margin + size, length) - max(i * stride - margin, 0) for i in range(count)
            )
        flat = [math.prod(inner), math.prod(outer)]
        linked = graph.reshape(graph.broadcast_to(linked, [*inner, *outer]), flat)
        if self.implementation == 2:
            matrix = graph.reshape(graph.weight("kernel", [*inner, *outer], "glorot"), flat)
        else:  # the stored values go output by output
            seen = graph.apply(
                ops.CumSum(0), graph.reshape(graph.cast(graph.transpose(linked, [1, 0]), "int64"), [-1])
            )
            positions = graph.transpose(graph.reshape(graph.math("maximum", seen - 1, 0), flat[::-1]), [1, 0])
            matrix = graph.gather(graph.weight("kernel", [links], "glorot"), positions, 0)
        batch = graph.size(x, 0)
        y = graph.matmul(graph.reshape(x, [batch, flat[0]]), graph.where(linked, matrix, 0))
        return graph.reshape(y, [batch, *outer])
