"""Faster forms of a channels-last convolution on the CPU. Each is a rule for `passes.rewrite`."""

from functools import partial, reduce
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from kimport.backends.jax.operations import Routine
from kimport.backends.jax.rewrites.shifts import Window, add_bias, shifted_views
from kimport.graph import Builder, Node, Tensor, ops

_MOST_CELLS = 81


def kernel_last(builder: Builder, kernel: Tensor) -> Tensor:
    """(out, in, *window) as (*window, in, out)."""
    return builder.transpose(kernel, [*range(2, kernel.rank), 1, 0])


def pointwise(builder: Builder, node: Node, inputs: list[Any]) -> Tensor | None:
    op = node.op
    if not isinstance(op, ops.Conv) or not op.channels_last or op.groups != 1:
        return None
    x, kernel, bias = inputs
    window = Window.of(op, x, kernel)
    if window.cells != 1:
        return None
    x = builder.pad(x, [(0, 0), *window.pads, (0, 0)])
    for axis, stride in enumerate(op.strides, 1):
        x = builder.slice(x, axis, step=stride)
    matrix = builder.transpose(builder.reshape(kernel, kernel.shape[:2]), [1, 0])
    return builder.linear(x, matrix, bias)


def depthwise(builder: Builder, node: Node, inputs: list[Any]) -> Tensor | None:
    op = node.op
    if not isinstance(op, ops.Conv) or not op.channels_last or op.groups == 1:
        return None
    x, kernel, bias = inputs
    window = Window.of(op, x, kernel)
    if kernel.shape[1] != 1 or window.cells > _MOST_CELLS:
        return None
    taps = builder.transpose(builder.reshape(kernel, [-1, window.cells]), [1, 0])
    return builder.apply(Routine(_weighted_views, (window,), node.types), x, taps, bias)


@partial(jax.jit, static_argnums=3)
def _weighted_views(x: jax.Array, taps: jax.Array, bias: jax.Array | None, window: Window) -> jax.Array:
    if taps.shape[1] != x.shape[-1]:
        x = jnp.repeat(x, taps.shape[1] // x.shape[-1], -1)
    terms = [
        lax.mul(
            view, lax.broadcast_in_dim(lax.slice_in_dim(taps, cell, cell + 1), view.shape, [0, x.ndim - 1])
        )
        for cell, view in enumerate(shifted_views(x, window))
    ]
    return add_bias(reduce(lax.add, terms), bias)


def kernel_layout(builder: Builder, node: Node, inputs: list[Any]) -> Tensor | None:
    op = node.op
    if not isinstance(op, ops.Conv) or not op.channels_last:
        return None
    x, kernel, bias = inputs
    routine = Routine(_convolve, (Window.of(op, x, kernel), op.groups), node.types)
    return builder.apply(routine, x, kernel_last(builder, kernel), bias)


def _convolve(
    x: jax.Array, kernel: jax.Array, bias: jax.Array | None, window: Window, groups: int
) -> jax.Array:
    space = range(x.ndim - 2)
    data = (0, x.ndim - 1, *(axis + 1 for axis in space))
    y = lax.conv_general_dilated(
        x,
        kernel,
        window.strides,
        window.pads,
        rhs_dilation=window.dilations,
        dimension_numbers=lax.ConvDimensionNumbers(data, (x.ndim - 1, x.ndim - 2, *space), data),
        feature_group_count=groups,
        precision=lax.Precision.HIGHEST,
    )
    return add_bias(y, bias)
