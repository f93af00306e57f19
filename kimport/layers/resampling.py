"""Resize images with each of TensorFlow's and JAX's methods and grids.

Nearest and bilinear are one operation. Every other method is a (new, old) matrix of weights for each axis,
made in float32 and in TensorFlow's order of steps, since rounding decides which cells a kernel reaches.
"""

import math
from collections.abc import Callable, Sequence
from typing import Literal

from kimport.errors import UnsupportedError, format_shape
from kimport.graph import Builder, Extent, ShapeError, Tensor, ops
from kimport.graph.ops.spatial import Grid
from kimport.layers.base import DataFormat

# Whose resizing to follow. They differ in `bicubic` without antialiasing, and in ties of `nearest`.
Library = Literal["tensorflow", "jax"]

_CUBIC_TABLE = 1024  # TensorFlow rounds a position between two cells to this many steps


def _cubic(graph: Builder, d: Tensor, a: float = -0.5) -> Tensor:
    far = graph.where(d < 2, ((a * d - 5 * a) * d + 8 * a) * d - 4 * a, 0)
    return graph.where(d < 1, ((a + 2) * d - (a + 3)) * d * d + 1, far)


def _mitchell(graph: Builder, d: Tensor) -> Tensor:
    far = graph.where(d < 2, ((-7 / 18 * d + 2) * d - 10 / 3) * d + 16 / 9, 0)
    return graph.where(d < 1, (7 / 6 * d - 2) * d * d + 8 / 9, far)


def _lanczos(graph: Builder, d: Tensor, radius: int) -> Tensor:
    angle = math.pi * graph.math("maximum", d, 1e-3)
    lobes = radius * graph.math("sin", angle) * graph.math("sin", angle / radius) / (angle * angle)
    return graph.where(d > radius, 0, graph.where(d > 1e-3, lobes, 1))


# The weight of a cell at a distance, before each row of weights is scaled to a sum of 1.
_KERNELS: dict[str, Callable[[Builder, Tensor], Tensor]] = {
    "bilinear": lambda graph, d: graph.math("maximum", 1 - d, 0),
    "bicubic": _cubic,
    "lanczos3": lambda graph, d: _lanczos(graph, d, 3),
    "lanczos5": lambda graph, d: _lanczos(graph, d, 5),
    "gaussian": lambda graph, d: graph.where(d < 1.5, graph.math("exp", -2 * d * d), 0),
    "mitchellcubic": _mitchell,
}
METHODS = ("nearest", "area", *_KERNELS)


def resize(
    graph: Builder,
    x: Tensor,
    sizes: Sequence[Extent],
    method: str,
    grid: Grid = "half_pixel",
    *,
    data_format: DataFormat = "channels_last",
    antialias: bool = False,
    library: Library = "tensorflow",
) -> Tensor:
    """A float result, whatever x is. The grids other than `half_pixel` are TensorFlow 1's."""
    if method not in METHODS:
        raise UnsupportedError(f"there is no interpolation {method!r}; there are {', '.join(METHODS)}")
    x = graph.as_floats(x)
    extents, last = [graph.extent(size) for size in sizes], data_format == "channels_last"
    if method == "nearest" and library == "tensorflow":
        return graph.apply(ops.Resize("nearest", grid, channels_last=last), x, *extents)
    if method == "bilinear" and not antialias:
        return graph.apply(ops.Resize("linear", grid, channels_last=last), x, *extents)
    if x.rank != len(sizes) + 2 or any(size.static is not None and size.static < 1 for size in extents):
        raise ShapeError(f"cannot resize {format_shape(x.shape)} to {[size.static for size in extents]}")
    for axis, size in enumerate(extents, 1 if last else 2):
        line = _Line(graph, graph.size(x, axis), size, grid)
        if method == "nearest":
            x = graph.gather(x, line.nearest_in_jax(), axis)
        elif method == "area":
            x = mix_along(graph, x, line.overlaps(), axis)
        elif method == "bicubic" and not antialias and library == "tensorflow":
            x = mix_along(graph, x, line.tabled_cubic(), axis)
        else:
            x = mix_along(graph, x, line.filtered(_KERNELS[method], antialias), axis)
    return x


def mix_along(graph: Builder, x: Tensor, weights: Tensor, axis: int) -> Tensor:
    """Replace one axis of x by its weighted sums; `weights` is (new, old)."""
    letters = "abcdefgh"[: x.rank]
    equation = f"{letters},z{letters[axis]}->{letters.replace(letters[axis], 'z')}"
    return graph.einsum(equation, x, graph.cast(weights, x.dtype))


def _reciprocal(x: Tensor) -> Tensor:
    return 2 / (2 * x)  # ONNX Runtime turns a product with `1 / x` into a division, which rounds differently


class _Line:
    """One axis that goes from `old` to `new` cells."""

    def __init__(self, graph: Builder, old: Extent, new: Extent, grid: Grid) -> None:
        self.graph, self.grid = graph, grid
        self.old, self.new = (graph.cast(graph.extent(size), "float32") for size in (old, new))
        self.sources = graph.expand_dims(graph.cast(graph.range(old), "float32"), 0)
        self.targets = graph.expand_dims(graph.cast(graph.range(new), "float32"), 1)
        self.step = self.old / self.new
        if grid == "align_corners":
            spread = (self.old - 1) / graph.math("maximum", self.new - 1, 1)
            self.step = graph.where(self.new > 1, spread, self.step)

    def nearest_in_jax(self) -> Tensor:
        step = self.old * _reciprocal(self.new)  # what XLA makes of the division
        return self.graph.squeeze((self.targets + 0.5) * step, 1)

    def filtered(self, kernel: Callable[[Builder, Tensor], Tensor], antialias: bool) -> Tensor:
        step = _reciprocal(self.new / self.old)
        distance = self.graph.math("abs", self.sources + 0.5 - (self.targets + 0.5) * step)
        if antialias:
            distance = distance * _reciprocal(self.graph.math("maximum", step, 1))
        return self._normalized(kernel(self.graph, distance))

    def overlaps(self) -> Tensor:
        """The share of each source cell in a target cell. The last one also stands for all beyond it."""
        graph = self.graph
        starts, ends = self.targets * self.step, (self.targets + 1) * self.step
        ends = graph.where(self.sources < self.old - 1, graph.math("minimum", ends, self.sources + 1), ends)
        return graph.math("maximum", ends - graph.math("maximum", starts, self.sources), 0) / self.step

    def tabled_cubic(self) -> Tensor:
        graph, centred = self.graph, self.grid == "half_pixel"
        position = (self.targets + 0.5) * self.step - 0.5 if centred else self.targets * self.step
        left = graph.math("floor", position)
        offset = graph.math("round", (position - left) * _CUBIC_TABLE) / _CUBIC_TABLE
        if centred:
            return self._normalized(_cubic(graph, graph.math("abs", self.sources - left - offset)))
        weights = graph.constant(0, "float32")
        for tap in (-1, 0, 1, 2):  # TensorFlow 1 has another kernel, and repeats the edges
            cell = graph.clamp(left + tap, 0, self.old - 1)
            weight = _cubic(graph, graph.math("abs", offset - tap), -0.75)
            weights = weights + graph.where(graph.math("equal", self.sources, cell), weight, 0)
        return weights

    def _normalized(self, weights: Tensor) -> Tensor:
        return weights / self.graph.reduce("sum", weights, 1, keepdims=True)
