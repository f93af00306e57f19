"""The two contrast filters that also act at inference. Both work on levels from 0 to 255."""

from kimport.graph import Builder, Extent, Tensor, ops
from kimport.layers.base import Positive
from kimport.layers.images import ImageLayer
from kimport.layers.lowering import Lowering

Range = tuple[float, float]

_LEVELS = 256
_FULL: Range = (0, _LEVELS - 1)


def _between(x: Tensor, source: Range, target: Range) -> Tensor:
    if source == target:
        return x
    return (x - source[0]) / (source[1] - source[0]) * (target[1] - target[0]) + target[0]


class AutoContrast(ImageLayer, frozen=True):
    value_range: Range = _FULL

    keras_classes = {"AutoContrast": {}}

    def transform(self, graph: Lowering, images: Tensor) -> Tensor:
        x = graph.to_float(images)
        # Keras takes these two axes in either data format.
        low, high = (
            graph.reduce("min", x, (1, 2), keepdims=True),
            graph.reduce("max", x, (1, 2), keepdims=True),
        )
        shares = (x - low) / graph.where(high > low, high - low, 1)
        return graph.where(high > low, _between(shares, (0, 1), self.value_range), x)


class AdaptiveEqualization(ImageLayer, frozen=True):
    """Equalize each tile's clipped histogram, and blend the results of the four nearest tiles."""

    value_range: Range = _FULL
    clip_limit: float = 4.0
    tile_grid_size: tuple[Positive, Positive] = (8, 8)

    keras_classes = {"ContrastLimitedAdaptiveHistogramEqualization": {}}

    def transform(self, graph: Lowering, images: Tensor) -> Tensor:
        channel = 3 if self.data_format == "channels_last" else 1
        x = _between(graph.widen(graph.move_axis(images, channel, 1)), self.value_range, _FULL)
        levels = graph.cast(graph.apply(ops.Clip(*_FULL), x), "int64")
        sizes = graph.sizes(levels)
        tiles = [(size - 1) // count + 1 for size, count in zip(sizes[2:], self.tile_grid_size, strict=True)]
        tables = self._tables(graph, levels, tiles)
        rows, columns = (
            _neighbours(graph, size, tile, count, axis)
            for axis, size, tile, count in zip((2, 3), sizes[2:], tiles, self.tile_grid_size, strict=True)
        )
        y = graph.constant(0, "float32")
        for row, row_share in rows:
            for column, column_share in columns:
                entries = (row * self.tile_grid_size[1] + column) * _LEVELS + levels
                flat = graph.reshape(entries, [*sizes[:2], sizes[2] * sizes[3]])
                equalized = graph.reshape(graph.apply(ops.TakeAlong(2), tables, flat), sizes)
                y = y + equalized * (row_share * column_share)
        y = graph.move_axis(_between(y, _FULL, self.value_range), 1, channel)
        return graph.to_float(graph.cast(y, images.dtype) if self.stays_whole(graph, images) else y)

    def _tables(self, graph: Builder, levels: Tensor, tiles: list[Extent]) -> Tensor:
        """What each level becomes in each tile: (batch, channels, tiles * levels)."""
        for axis, tile, count in zip((2, 3), tiles, self.tile_grid_size, strict=True):
            size = graph.size(levels, axis)
            cells = graph.range(tile * count) % (2 * size)  # the image goes on as its mirror image
            levels = graph.gather(levels, graph.math("minimum", cells, 2 * size - 1 - cells), axis)
        (rows, columns), leading = self.tile_grid_size, graph.sizes(levels)[:2]
        tiled = graph.reshape(levels, [*leading, rows, tiles[0], columns, tiles[1], 1])
        counts = graph.reduce(
            "sum", graph.cast(graph.math("equal", tiled, graph.range(_LEVELS)), "float32"), (3, 5)
        )
        area = graph.cast(graph.extent(tiles[0] * tiles[1]), "float32")
        if self.clip_limit > 0:
            clipped = graph.math("minimum", counts, self.clip_limit * area / _LEVELS)
            counts = clipped + graph.reduce("sum", counts - clipped, -1, keepdims=True) / _LEVELS
        totals = graph.apply(ops.CumSum(4), counts)
        darkest = graph.slice(totals, 4, 0, 1)
        spread = graph.where(graph.math("equal", area, darkest), 1, area - darkest)
        tables = graph.apply(ops.Clip(*_FULL), (totals - darkest) * _FULL[1] / spread)
        return graph.reshape(tables, [*leading, rows * columns * _LEVELS])


def _neighbours(
    graph: Builder, size: Extent, tile: Extent, count: int, axis: int
) -> list[tuple[Tensor, Tensor]]:
    """For each cell along an axis, the tiles whose centres lie on either side of it, with their shares."""
    cells = graph.along(graph.cast(graph.range(size), "float32"), axis, 4)
    position = cells / graph.cast(graph.extent(tile), "float32") - 0.5
    before = graph.math("floor", position)
    sides = (before, 1 - (position - before)), (before + 1, position - before)
    return [(graph.cast(graph.apply(ops.Clip(0, count - 1), side), "int64"), share) for side, share in sides]
