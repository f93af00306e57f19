"""Layers that rearrange, pad, crop or enlarge."""

import math
from collections.abc import Sequence

from kimport.graph import ShapeError, Tensor, ops, require_rank
from kimport.graph.ops.spatial import Grid
from kimport.layers.base import Count, DataFormat, Layer, Positive
from kimport.layers.lowering import Lowering
from kimport.layers.resampling import Library, resize
from kimport.layers.windows import Window, per_axis, spatial_axes

# One amount for all ends; or for each axis an amount or (before, after); with one axis, just (before, after).
# No fixed-length tuple here: msgspec 0.23 crashes on one in a union with a constrained integer.
Margins = Count | tuple[Count | tuple[Count, ...], ...]


class Flatten(Layer, frozen=True):
    data_format: DataFormat = "channels_last"  # channels_first moves the channels last before flattening

    keras_classes = {"Flatten": {}}
    casts_inputs = False

    def lower(self, graph: Lowering, x: Tensor) -> Tensor:
        if x.rank == 2:
            return x
        if self.data_format == "channels_first" and x.rank > 2:
            x = graph.move_axis(x, 1, -1)
        width = -1 if None in x.shape[1:] else math.prod(x.known_shape[1:])
        return graph.reshape(x, [graph.size(x, 0), width])


class _Rearrangement(Layer, frozen=True, kw_only=True):
    keeps_idle_mask: bool = False  # JAX returns the very array where nothing moves, and Keras's mask is on it

    masks = "own"
    casts_inputs = False

    def _finish(self, graph: Lowering, x: Tensor, y: Tensor, is_idle: bool) -> Tensor:
        if not (is_idle and self.keeps_idle_mask and x.mask is not None):
            return y.with_mask(None)
        graph.assume(
            'it moves nothing and so keeps its mask, as on JAX; keras_backend="tensorflow" drops the mask',
            changes_numbers=True,
        )
        return x


class Reshape(_Rearrangement, frozen=True):
    target_shape: tuple[int, ...]

    keras_classes = {"Reshape": {}}

    def lower(self, graph: Lowering, x: Tensor) -> Tensor:
        y = graph.reshape(x, [graph.size(x, 0), *(max(size, -1) for size in self.target_shape)])
        return self._finish(graph, x, y, is_idle=y.shape == x.shape)


class Permute(_Rearrangement, frozen=True):
    dims: tuple[Positive, ...]

    keras_classes = {"Permute": {}}

    def lower(self, graph: Lowering, x: Tensor) -> Tensor:
        y = graph.transpose(x, [0, *self.dims])
        return self._finish(graph, x, y, is_idle=list(self.dims) == sorted(self.dims))


class RepeatVector(Layer, frozen=True):
    n: Positive

    keras_classes = {"RepeatVector": {}}
    casts_inputs = False

    def lower(self, graph: Lowering, x: Tensor) -> Tensor:
        require_rank(x, 2)
        return graph.broadcast_to(graph.expand_dims(x, 1), [graph.size(x, 0), self.n, graph.size(x, 1)])


def _margins(margins: Margins, x: Tensor, data_format: DataFormat) -> list[tuple[int, ...]]:
    """(before, after) for every axis of x."""
    axes = spatial_axes(x.rank, data_format)
    listed: Sequence[int | tuple[int, ...]] = (margins,) * len(axes) if isinstance(margins, int) else margins
    if len(axes) == 1 and len(listed) == 2 and isinstance(listed[0], int) and isinstance(listed[1], int):
        listed = [(listed[0], listed[1])]
    if len(listed) != len(axes):
        raise ShapeError(f"has the margins {margins}, but its input has {len(axes)} spatial axes")
    pairs = {
        axis: (pair, pair) if isinstance(pair, int) else pair for axis, pair in zip(axes, listed, strict=True)
    }
    return [pairs.get(axis, (0, 0)) for axis in range(x.rank)]


class ZeroPadding(Layer, frozen=True):
    padding: Margins = 1
    data_format: DataFormat = "channels_last"

    keras_classes = {f"ZeroPadding{rank}D": {} for rank in (1, 2, 3)}
    casts_inputs = False

    def lower(self, graph: Lowering, x: Tensor) -> Tensor:
        return graph.pad(x, _margins(self.padding, x, self.data_format))


class Cropping(Layer, frozen=True):
    cropping: Margins
    data_format: DataFormat = "channels_last"

    keras_classes = {f"Cropping{rank}D": {} for rank in (1, 2, 3)}
    casts_inputs = False

    def lower(self, graph: Lowering, x: Tensor) -> Tensor:
        for axis, (before, after) in enumerate(_margins(self.cropping, x, self.data_format)):
            x = graph.slice(x, axis, before, -after or None)
        return x


class UpSampling(Layer, frozen=True):
    size: Window = 2
    data_format: DataFormat = "channels_last"
    interpolation: str = "nearest"
    grid: Grid = "half_pixel"
    library: Library = "tensorflow"

    keras_classes = {f"UpSampling{rank}D": {} for rank in (1, 2, 3)}

    def lower(self, graph: Lowering, x: Tensor) -> Tensor:
        factors = dict(
            zip(spatial_axes(x.rank, self.data_format), per_axis(self.size, x.rank - 2), strict=True)
        )
        if self.interpolation == "nearest":
            return graph.apply(ops.Repeat(tuple(factors.get(axis, 1) for axis in range(x.rank))), x)
        sizes = [graph.size(x, axis) * factor for axis, factor in factors.items()]
        return resize(
            graph, x, sizes, self.interpolation, self.grid, data_format=self.data_format, library=self.library
        )
