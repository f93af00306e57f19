"""Operations over one to three spatial axes. `passes.layout` puts all of a graph's in one layout."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from fractions import Fraction
from typing import TYPE_CHECKING, Any, Literal

from msgspec.structs import replace

from kimport.errors import format_shape
from kimport.graph.ops.base import Labels, Op, merge_dims, require_rank
from kimport.graph.ops.reduction import MOST_TERMS_IN_A_ROW
from kimport.graph.ops.shaping import Pads
from kimport.graph.values import Dim, Extent, Shape, ShapeError, Tensor, TensorType

if TYPE_CHECKING:
    from kimport.graph.builder import Builder

Padding = Pads | Literal["same"]  # "same" is TensorFlow's: ceil(n / stride) outputs, an odd cell at the end
Grid = Literal["half_pixel", "asymmetric", "align_corners"]


def window_pads(padding: Padding, sizes: Shape, spans: Sequence[int], strides: Sequence[int]) -> Pads | None:
    """The cells before and after each axis, or None where that depends on an unknown size."""
    if padding != "same":
        return padding
    pads = []
    for size, span, stride in zip(sizes, spans, strides, strict=True):
        if size is None and stride > 1 and span > 1:
            return None
        total = max(span - ((size or 0) % stride or stride), 0)
        pads.append((total // 2, total - total // 2))
    return tuple(pads)


def _window_counts(padding: Padding, sizes: Shape, spans: Sequence[int], strides: Sequence[int]) -> list[Dim]:
    if padding == "same":
        return [size and -(-size // stride) for size, stride in zip(sizes, strides, strict=True)]
    counts = [
        None if size is None else (size + sum(pair) - span) // stride + 1
        for size, pair, span, stride in zip(sizes, padding, spans, strides, strict=True)
    ]
    if any(count is not None and count < 1 for count in counts):
        raise ShapeError(f"its window {tuple(spans)} is larger than the input's {sizes}")
    return counts


class Spatial(Op, frozen=True, kw_only=True):
    """The first operand is (batch, channels, *space), or (batch, *space, channels)."""

    channels_last: bool

    def channel_axis(self, x: Tensor) -> int:
        return x.rank - 1 if self.channels_last else 1

    def spatial_axes(self, x: Tensor) -> range:
        return range(1, x.rank - 1) if self.channels_last else range(2, x.rank)

    def space(self, x: Tensor) -> Shape:
        return tuple(x.shape[axis] for axis in self.spatial_axes(x))

    def labels(self, x: Tensor, *others: Any) -> Labels:
        return Labels([[0]], [[0]])

    def padded(self, graph: Builder, x: Tensor, pads: Iterable[tuple[int, int]], value: float = 0) -> Tensor:
        """x with one pair of `pads` on each spatial axis."""
        by_axis = dict(zip(self.spatial_axes(x), pads, strict=True))
        return graph.pad(x, [by_axis.get(axis, (0, 0)) for axis in range(x.rank)], value=value)

    def biased(self, graph: Builder, y: Tensor, bias: Tensor | None) -> Tensor:
        return y if bias is None else y + graph.along(bias, self.channel_axis(y), y.rank)

    def _result(self, x: Tensor, channels: Dim, space: Sequence[Dim]) -> TensorType:
        return TensorType(
            (x.shape[0], *space, channels) if self.channels_last else (x.shape[0], channels, *space), x.dtype
        )


def window_spans(window: Sequence[int | None], dilations: Sequence[int]) -> list[int]:
    return [((size or 0) - 1) * dilation + 1 for size, dilation in zip(window, dilations, strict=True)]


def window_taps(
    graph: Builder,
    x: Tensor,
    first_axis: int,
    window: Sequence[int],
    strides: Sequence[int],
    gaps: Sequence[int] = (1, 1, 1),
) -> list[Tensor]:
    """For each cell of the window, the values that it meets in an input that is padded already."""
    taps = [x]
    for axis, (size, stride, gap) in enumerate(zip(window, strides, gaps, strict=False), first_axis):
        ends = [(cell * gap, (cell + 1 - size) * gap or None) for cell in range(size)]
        taps = [graph.slice(tap, axis, start, stop, stride) for tap in taps for start, stop in ends]
    return taps


class _Convolving(Spatial, frozen=True):
    strides: tuple[int, ...]
    dilations: tuple[int, ...]

    def spans(self, kernel: Tensor) -> list[int]:
        return window_spans(kernel.shape[2:], self.dilations)


class Conv(_Convolving, frozen=True):
    """(x, kernel (out, in / groups, *window), bias or None): a correlation, with no flip."""

    padding: Padding
    groups: int = 1

    def pads(self, x: Tensor, kernel: Tensor) -> Pads | None:
        return window_pads(self.padding, self.space(x), self.spans(kernel), self.strides)

    def infer(self, x: Tensor, kernel: Tensor, bias: Tensor | None) -> TensorType:
        require_rank(x, kernel.rank)
        merge_dims(
            x.shape[self.channel_axis(x)],
            (kernel.shape[1] or 0) * self.groups,
            "the channels of input and kernel",
        )
        space = _window_counts(self.padding, self.space(x), self.spans(kernel), self.strides)
        return self._result(x, kernel.shape[0], space)


class ConvTranspose(_Convolving, frozen=True):
    """(x, kernel (in, out, *window), bias or None): the gradient of Conv, as in PyTorch and ONNX.

    `crops` come off the full result of (n - 1) * stride + span cells. A negative crop, only ever at the
    end, adds cells that hold the bias alone.
    """

    crops: Pads

    def infer(self, x: Tensor, kernel: Tensor, bias: Tensor | None) -> TensorType:
        require_rank(x, kernel.rank)
        merge_dims(x.shape[self.channel_axis(x)], kernel.shape[0], "the channels of input and kernel")
        axes = zip(self.space(x), self.strides, self.spans(kernel), self.crops, strict=True)
        space = [None if n is None else (n - 1) * stride + span - sum(crop) for n, stride, span, crop in axes]
        if any(n is not None and n < 1 for n in space):
            raise ShapeError(f"has no output for an input of {format_shape(x.shape)}")
        return self._result(x, kernel.shape[1], space)


class Pool(Spatial, frozen=True):
    """Padding never counts, in the average either. Each pad is smaller than the window."""

    reduction: Literal["max", "average"]
    window: tuple[int, ...]
    strides: tuple[int, ...]
    padding: Padding

    def pads(self, x: Tensor) -> Pads | None:
        return window_pads(self.padding, self.space(x), self.window, self.strides)

    def infer(self, x: Tensor) -> TensorType:
        require_rank(x, len(self.window) + 2)
        space = _window_counts(self.padding, self.space(x), self.window, self.strides)
        return self._result(x, x.shape[self.channel_axis(x)], space)

    def stages(self) -> list[Pool]:
        """Runtimes add a window's cells up in a row, so a large average is taken one axis at a time."""
        if self.reduction == "max" or math.prod(self.window) <= MOST_TERMS_IN_A_ROW:
            return [self]
        return [self._along(axis) for axis in range(len(self.window))]

    def _along(self, axis: int) -> Pool:
        def only(values: Sequence[Any], other: object) -> tuple[Any, ...]:
            return tuple(value if index == axis else other for index, value in enumerate(values))

        padding = self.padding if self.padding == "same" else only(self.padding, (0, 0))
        return replace(self, window=only(self.window, 1), strides=only(self.strides, 1), padding=padding)


class Resize(Spatial, frozen=True):
    """(float x, *new sizes), on one of TensorFlow's three grids, with no antialiasing.

    `nearest` takes floor((i + 0.5) * scale), floor(i * scale), or i * scale rounded half up.
    """

    method: Literal["nearest", "linear"]
    grid: Grid

    def infer(self, x: Tensor, *sizes: Tensor) -> TensorType:
        require_rank(x, len(sizes) + 2)
        if any(size.static is not None and size.static < 1 for size in sizes):
            raise ShapeError(f"cannot resize {format_shape(x.shape)} to nothing")
        return self._result(x, x.shape[self.channel_axis(x)], [size.static for size in sizes])

    def nearest_is_unambiguous(self, x: Tensor, sizes: Sequence[Tensor]) -> bool:
        """Whether every runtime picks TensorFlow's neighbours. On a cell's border, rounding decides."""
        return self.grid != "align_corners" and all(
            old is not None and new.static is not None and self._avoids_borders(old, new.static)
            for old, new in zip(self.space(x), sizes, strict=True)
        )

    def _avoids_borders(self, old: int, new: int) -> bool:
        scale = Fraction(old, new)
        if (scale.numerator * scale.denominator).bit_count() == 1:  # a power of two, which rounds nowhere
            return True
        if old * scale.denominator > 1 << 20:  # a position may lie within rounding error of a border
            return False
        return scale.numerator % 2 == 1 if self.grid == "half_pixel" else scale.denominator == new

    def expand(self, graph: Builder, x: Tensor, *sizes: Tensor) -> Tensor:
        for axis, size in zip(self.spatial_axes(x), sizes, strict=True):
            x = self._resample(graph, x, axis, size)
        return x

    def _resample(self, graph: Builder, x: Tensor, axis: int, size: Tensor) -> Tensor:
        source = self._source_positions(graph, graph.size(x, axis), size)
        last = graph.size(x, axis) - 1

        def take(position: Tensor) -> Tensor:
            return graph.gather(x, graph.clamp(graph.cast(position, "int64"), 0, last), axis)

        if self.method == "nearest":
            return take(graph.math("floor", source + 0.5 if self.grid == "align_corners" else source))
        source = source - 0.5 if self.grid == "half_pixel" else source
        left = graph.math("floor", source)
        share = graph.along(graph.cast(source - left, x.dtype), axis, x.rank)
        before = take(left)
        return before + (take(left + 1) - before) * share

    def _source_positions(self, graph: Builder, old: Extent, new: Tensor) -> Tensor:
        # In float32, as TensorFlow does: its rounding decides which neighbour is the nearest.
        have, want = (graph.cast(graph.tensor(n), "float32") for n in (old, new))
        steps = graph.cast(graph.range(new), "float32")
        if self.grid == "align_corners":
            return steps * ((have - 1) / graph.math("maximum", want - 1, 1))
        return (steps + 0.5 if self.grid == "half_pixel" else steps) * (have / want)
