"""Winograd's 3x3 convolution: 4x4 outputs take 36 multiplications for each pair of channels, not 144.

Along one axis, a tile's outputs are `output @ ((kernel @ weights) * (data @ inputs))`, with the matrices
of `Transforms`. Summed over channels, the product in the middle is a batch of matrix products.
"""

import math
from collections.abc import Sequence
from functools import cache, partial, reduce
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from kimport.backends.jax.operations import Watch
from kimport.backends.jax.rewrites import extremes
from kimport.backends.jax.rewrites.common import (
    Convolution,
    barrier,
    convolution_rule,
    written,
)
from kimport.backends.jax.rewrites.spare_columns import widened
from kimport.backends.jax.windows import add_bias
from kimport.graph import Array, Builder, Tensor

# Where the polynomials are evaluated, by tile size. The usual 1 and 2 magnify rounding more.
_POINTS = {2: (0, 1, -1), 4: (0, 0.625, -0.625, 1.5, -1.5)}

# Costs, in multiplications of a large matrix product.
_WEIGHT_COST = 12  # fetching one weight
_TRANSFORM_COST = 32  # transforming one value, in or out
_FIXED_COST = 1_000_000  # starting the additional kernels
_WORTHWHILE = 0.85  # of the direct cost
_MOST_CHANNEL_PAIRS = 512 * 512  # the transformed kernel is a second copy, of up to four times the size


class Transforms(NamedTuple):
    data: Array  # (tile + 2, tile + 2)
    kernel: Array  # (tile + 2, 3)
    output: Array  # (tile, tile + 2)


@cache
def transforms(tile: int) -> Transforms:
    """Toom-Cook multiplication of polynomials at the points and at infinity, transposed."""

    def evaluation(terms: int) -> Array:
        return np.vstack([np.vander(_POINTS[tile], terms, increasing=True), np.eye(terms)[-1]])

    data = np.linalg.inv(evaluation(tile + 2)).T
    # With a last entry of 1, a row holds only numbers that floats represent exactly.
    scale = np.array([[row[abs(row) > 1e-9][-1]] for row in data])
    return Transforms(np.round(data / scale, 9), evaluation(3) * scale, evaluation(tile).T)


def best_tile(batch: int, space: Sequence[int], inputs: int, outputs: int) -> int | None:
    """The cheapest tile size for an output of this size, or None for the direct convolution."""

    def cost(tile: int) -> float:
        tiles = batch * math.prod(math.ceil(n / tile) for n in space)
        products = (tiles + _WEIGHT_COST) * inputs * outputs
        return (tile + 2) ** 2 * (products + tiles * (inputs + outputs) * _TRANSFORM_COST) + _FIXED_COST

    direct = 9 * (batch * math.prod(space) + _WEIGHT_COST) * inputs * outputs
    tile = min(_POINTS, key=cost)
    return tile if cost(tile) < _WORTHWHILE * direct else None


@convolution_rule
def winograd(builder: Builder, conv: Convolution) -> Tensor | None:
    if conv.op.groups != 1 or conv.window[:3] != ((3, 3), (1, 1), (1, 1)) or conv.x.dtype != "float32":
        return None
    batch, *space, _ = conv.result.known_shape
    tile = best_tile(batch, space, conv.channels, conv.filters)
    if tile is None or conv.channels * conv.filters > _MOST_CHANNEL_PAIRS:
        return None
    cells = builder.reshape(builder.transpose(conv.kernel, [2, 3, 1, 0]), [9, -1])
    upper, lower = (
        widened(builder, builder.reshape(builder.matmul(spread, cells), [-1, conv.channels, conv.filters]))
        for spread in np.split(np.kron(transforms(tile).kernel, transforms(tile).kernel), 2)
    )
    # More padding, so that the output fills its last tiles.
    pads = tuple((first, last + -n % tile) for (first, last), n in zip(conv.window.pads, space, strict=True))
    x = written(builder, builder.pad(conv.x, [(0, 0), *pads, (0, 0)]))
    # Each value of a tile reaches all its outputs.
    uneven = partial(extremes.uneven, pads=pads, tile=tile)
    x = builder.apply(Watch(partial(extremes.pixel_powers, pads=pads), alarming=uneven), x)
    return builder.apply(conv.routine(_convolve, (*space, conv.filters), tile), x, upper, lower, conv.bias)


@partial(jax.jit, static_argnums=(4, 5))
def _convolve(
    x: jax.Array,
    upper: jax.Array,
    lower: jax.Array,
    bias: jax.Array | None,
    shape: tuple[int, int, int],
    tile: int,
) -> jax.Array:
    """The upper and lower lines of the tiles go separate ways, so that two cores can share the work."""
    data, _, output = transforms(tile)
    height, width, filters = shape
    lines = _tile_cells(x, 1, tile)
    products = [
        line
        for half, weights in zip(np.split(data, 2), (upper, lower), strict=True)
        for line in _slabs(_multiply_lines(_mix(half, lines, 0), weights, filters, tile))
    ]
    y = _mix(output, products, 2)  # (batch, rows, tile, width, out)
    return add_bias(y.reshape(len(x), -1, *y.shape[3:])[:, :height, :width], bias)


def _multiply_lines(x: jax.Array, weights: jax.Array, filters: int, tile: int) -> jax.Array:
    """Convolve (lines, batch, rows, width, in) along the width, each line with its own weights."""
    data, _, output = transforms(tile)
    x = barrier(_mix(data, _tile_cells(barrier(x), 3, tile), 1))
    y = jnp.matmul(x.reshape(len(weights), -1, x.shape[-1]), weights, precision="highest")
    y = barrier(y).reshape(*x.shape[:-1], -1)[..., :filters]  # (lines, tile + 2, batch, rows, columns, out)
    y = barrier(_mix(output, _slabs(y, 1), 4))
    return y.reshape(*y.shape[:3], -1, y.shape[-1])


def _tile_cells(x: jax.Array, axis: int, tile: int) -> list[jax.Array]:
    """The first cell of every tile, then the second, and so on. Tiles overlap by two."""
    length = x.shape[axis] - tile - 1
    return [lax.slice_in_dim(x, cell, cell + length, tile, axis) for cell in range(tile + 2)]


def _slabs(x: jax.Array, axis: int = 0) -> list[jax.Array]:
    return [lax.index_in_dim(x, index, axis, keepdims=False) for index in range(x.shape[axis])]


def _mix(matrix: Array, parts: Sequence[jax.Array], axis: int) -> jax.Array:
    """`matrix @ parts`, along a new axis. As a sum of slices it fuses into one loop, unlike a product."""
    shape = [*parts[0].shape[:axis], len(matrix), *parts[0].shape[axis:]]
    others = [other for other in range(len(shape)) if other != axis]
    terms = [
        lax.mul(lax.broadcast_in_dim(part, shape, others), lax.broadcast_in_dim(column, shape, [axis]))
        for part, column in zip(parts, matrix.T.astype(np.float32), strict=True)
    ]
    return reduce(lax.add, terms)
