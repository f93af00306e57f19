"""Pooling over windows, and over whole axes."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Annotated, Literal

from msgspec import Meta

from kimport.errors import format_shape
from kimport.graph import ShapeError, Tensor, ops, resolve_axes
from kimport.layers.base import DataFormat, Layer
from kimport.layers.lowering import Lowering
from kimport.layers.windows import Window, channel_axis, per_axis, spatial_axes

Reduction = Literal["average", "max", "sum", "pnorm"]
Power = Annotated[float, Meta(ge=1, le=64)]
_REDUCTIONS = {"Max": "max", "Average": "average"}


class Pooling(Layer, frozen=True):
    reduction: Reduction = "max"
    pool_size: Window = 2
    strides: Window | None = None
    # The last two are Theano's `same`: cut to the size that TensorFlow gives, or not.
    padding: Literal["valid", "same", "theano", "theano_uncut"] = "valid"
    data_format: DataFormat = "channels_last"
    p: Power = 2.0  # of pnorm
    counts_padding: bool = False  # whether Theano's padding counts as zeros in an average

    keras_classes = {
        f"{stem}Pooling{rank}D": {"reduction": reduction}
        for stem, reduction in _REDUCTIONS.items()
        for rank in (1, 2, 3)
    }

    def lower(self, graph: Lowering, x: Tensor) -> Tensor:
        window = per_axis(self.pool_size, x.rank - 2)
        strides = per_axis(self.strides or window, x.rank - 2)
        padding: ops.Padding = "same" if self.padding == "same" else tuple(map(self._pads, window))
        last = self.data_format == "channels_last"
        if self.counts_padding and padding != "same":
            x = graph.pad(x, [(0, 0), *padding, (0, 0)] if last else [(0, 0), (0, 0), *padding])
            padding = ((0, 0),) * len(window)
        if self.reduction == "average" or self.reduction == "max":
            return graph.apply(ops.Pool(self.reduction, window, strides, padding, channels_last=last), x)
        channels = x.shape[channel_axis(x.rank, self.data_format)]
        if channels is None:
            raise ShapeError("needs to know how many channels its input has")
        summing = ops.Conv(strides, (1,) * len(window), padding, channels, channels_last=last)

        def total(values: Tensor) -> Tensor:
            return graph.apply(summing, values, graph.full([channels, 1, *window], 1, values.dtype), None)

        return total(x) if self.reduction == "sum" else _pnorm(graph, x, self.p, total)

    def _pads(self, size: int) -> tuple[int, int]:
        if self.padding == "valid":
            return 0, 0
        before = size - 2 if size > 2 and size % 2 else size - 1
        return before, before if self.padding == "theano_uncut" else size - 1 - before


class GlobalPooling(Layer, frozen=True):
    """Reduce whole axes, by default those of space or time. With `uses_mask`, masked steps do not count."""

    reduction: Reduction = "average"
    data_format: DataFormat = "channels_last"
    keepdims: bool = False
    uses_mask: bool = True
    axes: int | tuple[int, ...] | None = None  # the batch is axis 0
    p: Power = 2.0  # of pnorm

    keras_classes = {
        f"Global{stem}Pooling{rank}D": {"reduction": reduction, "uses_mask": (stem, rank) == ("Average", 1)}
        for stem, reduction in _REDUCTIONS.items()
        for rank in (1, 2, 3)
    }
    masks = "own"

    def lower(self, graph: Lowering, x: Tensor, given_mask: Tensor | None = None) -> Tensor:
        x = x if given_mask is None else x.with_mask(graph.cast(given_mask, "bool"))
        positions = spatial_axes(x.rank, self.data_format)
        axes = resolve_axes(positions if self.axes is None else self.axes, x.rank)
        if not axes or 0 in axes:
            raise ShapeError(f"cannot pool the axes {axes} of {format_shape(x.shape)}")
        if x.mask is None or not self.uses_mask:
            return self._pool(graph, x, axes, None)
        if x.rank == 3 and x.mask.shape[1:] == (1,) and x.shape[positions[0]] not in (1, None):
            raise ShapeError(f"has a mask of one step for an input of {format_shape(x.shape)}")
        masked_axes = [0, *positions, x.rank - 1][: x.mask.rank]
        y = self._pool(graph, x, axes, graph.along(x.mask, masked_axes, x.rank))
        pooled = [index for index, axis in enumerate(masked_axes) if axis in axes]
        if len(pooled) == x.mask.rank - 1:
            return y
        return y.with_mask(graph.reduce("any", x.mask, pooled, keepdims=self.keepdims))

    def _pool(self, graph: Lowering, x: Tensor, axes: Sequence[int], valid: Tensor | None) -> Tensor:
        def reduce(reduction: Literal["sum", "mean", "max"], values: Tensor, neutral: float = 0) -> Tensor:
            values = values if valid is None else graph.where(valid, values, neutral)
            return graph.reduce(reduction, values, axes, keepdims=self.keepdims)

        if self.reduction == "max":
            return reduce("max", x, float("-inf"))
        if self.reduction == "sum":
            return reduce("sum", x)
        if self.reduction == "pnorm":
            return _pnorm(graph, x, self.p, partial(reduce, "sum"))
        if valid is None:
            return reduce("mean", x)
        wide = graph.widen(x)
        share = graph.reduce("mean", graph.cast(valid, wide.dtype), axes, keepdims=self.keepdims)
        return graph.cast(reduce("mean", wide) / share, x.dtype)


def _pnorm(graph: Lowering, x: Tensor, p: float, total: Callable[[Tensor], Tensor]) -> Tensor:
    powers = total(graph.math("abs", graph.widen(x)) ** p)
    is_zero = graph.math("equal", powers, 0)  # the root has no gradient there
    return graph.cast(graph.where(is_zero, 0, graph.where(is_zero, 1, powers) ** (1 / p)), x.dtype)
