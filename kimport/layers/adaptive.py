"""Pooling to a given size, with windows that differ by a cell and may overlap."""

from typing import Literal

from kimport.graph import Tensor
from kimport.layers.base import DataFormat, Layer
from kimport.layers.lowering import Lowering
from kimport.layers.resampling import mix_along
from kimport.layers.windows import Window, per_axis, spatial_axes


class AdaptivePooling(Layer, frozen=True):
    reduction: Literal["average", "max"]
    output_size: Window
    data_format: DataFormat = "channels_last"

    keras_classes = {
        f"Adaptive{stem}Pooling{rank}D": {"reduction": stem.lower()}
        for stem in ("Average", "Max")
        for rank in (1, 2, 3)
    }

    def lower(self, graph: Lowering, x: Tensor) -> Tensor:
        counts = per_axis(self.output_size, x.rank - 2)
        for axis, count in zip(spatial_axes(x.rank, self.data_format), counts, strict=True):
            x = self._pool(graph, x, axis, count)
        return x

    def _pool(self, graph: Lowering, x: Tensor, axis: int, count: int) -> Tensor:
        size, windows = graph.size(x, axis), graph.expand_dims(graph.range(count), 1)
        first, last = windows * size // count, ((windows + 1) * size - 1) // count
        if self.reduction == "max":  # a short window repeats its last cell
            cells = graph.math("minimum", first + graph.range((size - 1) // count + 2), last)
            return graph.reduce("max", graph.gather(x, cells, axis), axis + 1)
        inside = (graph.range(size) >= first) & (graph.range(size) <= last)
        return mix_along(graph, x, graph.where(inside, 1 / (last - first + 1), 0), axis)
