"""Resize images with each of TensorFlow's methods and grids."""

from collections.abc import Sequence

from kimport.errors import UnsupportedError
from kimport.graph import Builder, Extent, Tensor, ops
from kimport.graph.ops.spatial import Grid


def resize(
    graph: Builder,
    x: Tensor,
    sizes: Sequence[Extent],
    method: str,
    grid: Grid = "half_pixel",
    *,
    channels_last: bool = True,
) -> Tensor:
    if method not in ("nearest", "bilinear"):
        raise UnsupportedError(f"the interpolation {method!r} is not supported")
    op = ops.Resize("nearest" if method == "nearest" else "linear", grid, channels_last=channels_last)
    return graph.apply(op, *graph.promote([x], at_least="float"), *map(graph.extent, sizes))
