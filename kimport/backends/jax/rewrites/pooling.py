"""Pooling in forms that XLA vectorizes."""

import math
from functools import partial, reduce
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from kimport.backends.jax.operations import Routine
from kimport.backends.jax.rewrites.common import Window, barrier, shifted_views
from kimport.graph import FLOATS, Builder, Node, Tensor, ops

_MOST_CELLS = 27
_PARTS = 8


def max_pool(builder: Builder, node: Node, inputs: list[Any]) -> Tensor | None:
    """A small max pool is the maximum of shifted views."""
    window = _small_window(node, "max")
    return window and builder.apply(Routine(_largest_of_views, (window,), node.types), *inputs)


def average_pool(builder: Builder, node: Node, inputs: list[Any]) -> Tensor | None:
    """Without padding, a small average pool is their mean."""
    window = _small_window(node, "average")
    if window is None or any(map(any, window.pads)):
        return None
    return builder.apply(Routine(_mean_of_views, (window,), node.types), *inputs)


def _small_window(node: Node, reduction: str) -> Window | None:
    op = node.op
    if not isinstance(op, ops.Pool) or op.reduction != reduction or not op.channels_last:
        return None
    (x,) = node.operands
    window = Window(op.window, op.strides, (1,) * len(op.window), op.pads(x) or ())
    return window if window.cells <= _MOST_CELLS and x.dtype in FLOATS else None


@partial(jax.jit, static_argnums=1)
def _largest_of_views(x: jax.Array, window: Window) -> jax.Array:
    return reduce(lax.max, shifted_views(x, window, -np.inf))


@partial(jax.jit, static_argnums=1)
def _mean_of_views(x: jax.Array, window: Window) -> jax.Array:
    return reduce(lax.add, shifted_views(x, window)) / window.cells


def global_sum(builder: Builder, node: Node, inputs: list[Any]) -> Tensor | None:
    """XLA sums over the middle axes one value at a time, but multiplies by a row of ones in vectors."""
    op = node.op
    if not isinstance(op, ops.Reduce) or op.reduction not in ("mean", "sum"):
        return None
    if not 0 < _pooled_positions(op, *inputs) <= ops.MOST_TERMS_IN_A_ROW:
        return None
    return builder.apply(Routine(_sum_positions, (op.reduction, node.types[0].shape), node.types), *inputs)


def global_max(builder: Builder, node: Node, inputs: list[Any]) -> Tensor | None:
    """It takes their maximum one value at a time too, so a loop over vectors leaves it an eighth of them."""
    op = node.op
    if not isinstance(op, ops.Reduce) or op.reduction != "max" or _pooled_positions(op, *inputs) < 4 * _PARTS:
        return None
    return builder.apply(Routine(_largest_position, (node.types[0].shape,), node.types), *inputs)


def _pooled_positions(op: ops.Reduce, x: Tensor) -> int:
    """Zero unless it reduces floats over all axes between the batch and the channels."""
    if x.rank < 3 or op.axes != tuple(range(1, x.rank - 1)) or x.dtype not in FLOATS or 0 in x.shape:
        return 0
    return math.prod(x.known_shape[1:-1])


def _largest_position(x: jax.Array, shape: tuple[int, ...]) -> jax.Array:
    positions = barrier(x).reshape(len(x), -1, x.shape[-1])
    length = math.ceil(positions.shape[1] / _PARTS)
    starts = [min(start, positions.shape[1] - length) for start in range(0, positions.shape[1], length)]
    parts = [positions[:, start : start + length] for start in starts]  # the last two may overlap
    return barrier(reduce(lax.max, parts)).max(1).reshape(shape)


def _sum_positions(x: jax.Array, reduction: str, shape: tuple[int, ...]) -> jax.Array:
    positions = x.reshape(len(x), -1, x.shape[-1])
    count = positions.shape[1]
    total = jnp.matmul(jnp.ones((len(x), 1, count), x.dtype), positions, precision="highest")
    return (total / count if reduction == "mean" else total).reshape(shape)
