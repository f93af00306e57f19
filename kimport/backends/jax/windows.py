"""Convolution and pooling as XLA's own operations, for any rank and either layout."""

from collections.abc import Sequence
from typing import TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from kimport.graph import ops
from kimport.graph.ops.spatial import window_pads

Item = TypeVar("Item")


def convolve(
    op: ops.Conv, x: jax.Array, kernel: jax.Array, bias: jax.Array | None, kernel_axes: Sequence[int] = ()
) -> jax.Array:
    """`kernel_axes` says where a transposed kernel has (out, in, *window)."""
    dimensions = _dimensions(op, x.ndim, tuple(kernel_axes or range(x.ndim)))
    if x.dtype == np.float64 and 1 < op.groups == x.shape[dimensions.lhs_spec[1]]:
        # XLA would multiply each channel into every filter, mostly by zero, which spreads NaN.
        # It keeps groups of two channels apart.
        x = _zero_after_each(x, dimensions.lhs_spec[1])
        kernel = _zero_after_each(kernel, dimensions.rhs_spec[1])
    y = lax.conv_general_dilated(
        x,
        kernel,
        op.strides,
        "SAME" if op.padding == "same" else op.padding,
        rhs_dilation=op.dilations,
        dimension_numbers=dimensions,
        feature_group_count=op.groups,
        precision=lax.Precision.HIGHEST,
    )
    return add_bias(y, bias, -1 if op.channels_last else 1)


def _zero_after_each(x: jax.Array, axis: int) -> jax.Array:
    return lax.pad(x, np.zeros((), x.dtype), [(0, 1, 1) if a == axis else (0, 0, 0) for a in range(x.ndim)])


def convolve_transposed(
    op: ops.ConvTranspose, x: jax.Array, kernel: jax.Array, bias: jax.Array | None
) -> jax.Array:
    window = range(2, x.ndim)
    reaches = [(size - 1) * dilation for size, dilation in zip(kernel.shape[2:], op.dilations, strict=True)]
    y = lax.conv_general_dilated(
        x,
        lax.rev(kernel, window),
        [1] * len(window),
        [(reach - before, reach - after) for reach, (before, after) in zip(reaches, op.crops, strict=True)],
        lhs_dilation=op.strides,
        rhs_dilation=op.dilations,
        dimension_numbers=_dimensions(op, x.ndim, (1, 0, *window)),
        precision=lax.Precision.HIGHEST,
    )
    return add_bias(y, bias, -1 if op.channels_last else 1)


def pool(op: ops.Pool, x: jax.Array) -> jax.Array:
    for stage in op.stages():
        x = _pool(stage, x)
    return x


def _pool(op: ops.Pool, x: jax.Array) -> jax.Array:
    space = x.shape[1:-1] if op.channels_last else x.shape[2:]
    pads = window_pads(op.padding, space, op.window, op.strides)
    assert pads is not None
    geometry = _spread(op, op.window, 1), _spread(op, op.strides, 1), _spread(op, pads, (0, 0))
    # JAX differentiates reduce_window only if it can see that the start is the reduction's identity.
    if op.reduction == "max":
        lowest = -np.inf if jnp.issubdtype(x.dtype, jnp.floating) else np.iinfo(x.dtype).min
        largest: jax.Array = lax.reduce_window(x, np.array(lowest, x.dtype), lax.max, *geometry)
        return largest
    total: jax.Array = lax.reduce_window(x, np.zeros((), x.dtype), lax.add, *geometry)
    counts = np.ones((), x.dtype)
    for size, window, stride, (before, after) in zip(space, op.window, op.strides, pads, strict=True):
        starts = np.arange(-before, size + after - window + 1, stride)
        inside = np.minimum(starts + window, size) - np.maximum(starts, 0)
        counts = np.multiply.outer(counts, inside.astype(x.dtype) if before or after else [window])
    return total / counts.astype(x.dtype).reshape(_spread(op, counts.shape, 1))


def _spread(op: ops.Spatial, spatial: Sequence[Item], other: Item) -> tuple[Item, ...]:
    """An entry for every axis, given those of the spatial ones."""
    return (other, *spatial, other) if op.channels_last else (other, other, *spatial)


def _dimensions(op: ops.Spatial, rank: int, kernel: tuple[int, ...]) -> lax.ConvDimensionNumbers:
    data = (0, rank - 1, *range(1, rank - 1)) if op.channels_last else tuple(range(rank))
    return lax.ConvDimensionNumbers(data, kernel, data)


def add_bias(y: jax.Array, bias: jax.Array | None, axis: int = -1) -> jax.Array:
    return y if bias is None else y + lax.broadcast_in_dim(bias, y.shape, [axis % y.ndim])
