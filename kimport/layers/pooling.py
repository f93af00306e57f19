"""Pooling over windows, and over whole axes."""

from typing import Literal

from kimport.graph import Tensor, ops
from kimport.layers.base import DataFormat, Layer
from kimport.layers.lowering import Lowering
from kimport.layers.windows import Window, per_axis, spatial_axes

_REDUCTIONS = {"Max": "max", "Average": "average"}


class Pooling(Layer, frozen=True):
    reduction: Literal["average", "max"]
    pool_size: Window = 2
    strides: Window | None = None
    padding: Literal["valid", "same", "theano"] = "valid"  # the last is Theano's `same`
    data_format: DataFormat = "channels_last"

    keras_classes = {
        f"{stem}Pooling{rank}D": {"reduction": reduction}
        for stem, reduction in _REDUCTIONS.items()
        for rank in (1, 2, 3)
    }

    def lower(self, graph: Lowering, x: Tensor) -> Tensor:
        window = per_axis(self.pool_size, x.rank - 2)
        strides = per_axis(self.strides or window, x.rank - 2)
        padding: ops.Padding = "same" if self.padding == "same" else tuple(map(self._pads, window))
        op = ops.Pool(
            self.reduction, window, strides, padding, channels_last=self.data_format == "channels_last"
        )
        return graph.apply(op, x)

    def _pads(self, size: int) -> tuple[int, int]:
        if self.padding == "valid":
            return 0, 0
        return (size - 2, 1) if size > 2 and size % 2 else (size - 1, 0)


class GlobalPooling(Layer, frozen=True):
    """Reduce every spatial or time axis. With `uses_mask`, masked steps do not count."""

    reduction: Literal["average", "max"]
    data_format: DataFormat = "channels_last"
    keepdims: bool = False
    uses_mask: bool = True

    keras_classes = {
        f"Global{stem}Pooling{rank}D": {"reduction": reduction, "uses_mask": (stem, rank) == ("Average", 1)}
        for stem, reduction in _REDUCTIONS.items()
        for rank in (1, 2, 3)
    }

    def lower(self, graph: Lowering, x: Tensor) -> Tensor:
        axes = spatial_axes(x.rank, self.data_format)
        if x.mask is None or not self.uses_mask:
            return graph.reduce(
                "mean" if self.reduction == "average" else "max", x, axes, keepdims=self.keepdims
            )
        valid = graph.along(x.mask, [0, *axes], x.rank)
        if self.reduction == "max":
            return graph.reduce("max", graph.where(valid, x, float("-inf")), axes, keepdims=self.keepdims)
        total = graph.reduce("sum", graph.where(valid, x, 0), axes, keepdims=self.keepdims)
        return total / graph.reduce("sum", graph.cast(valid, x.dtype), axes, keepdims=self.keepdims)
