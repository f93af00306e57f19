"""Convolutions with few channels or few filters.

XLA gathers each window cell by cell and multiplies it by the kernel. With few channels a cell fills no
vector, and with few filters little is done with what was gathered. Costs here are for one output position,
in multiplications of a large matrix product.
"""

import math
from functools import partial, reduce
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from kimport.backends.jax.operations import Routine, Watch
from kimport.backends.jax.rewrites import extremes
from kimport.backends.jax.rewrites.common import (
    LANES,
    Convolution,
    Window,
    barrier,
    channels_last,
    convolution_rule,
    pad_space,
    window_views,
)
from kimport.backends.jax.rewrites.convolution import convolve_directly
from kimport.backends.jax.windows import add_bias
from kimport.graph import Builder, Tensor, TensorType, ops

_GATHER_COST = 22  # for each value of a window
_CELL_COST, _RAGGED_CELL_COST = 50, 330  # for each cell, if its channels fill whole vectors and if not
_PASS_COST = 18  # writing a value and reading it again
_WEIGHT_COST = 24  # fetching one weight of a band
_FIXED_COST = 300_000  # of the additional kernels, for the whole layer
_WORTHWHILE = 0.85  # of the direct cost

_MOST_CHANNELS = 64  # of a merged position
_MOST_CELLS = 27  # their sum is unrolled
_MOST_PRODUCTS = 1 << 21  # at once: more would leave the cache


class Merger(NamedTuple):
    """How many neighbours along the last spatial axis become one position."""

    inputs: int
    outputs: int

    def cells(self, window: Window) -> int:
        """The merged window's size along that axis."""
        return math.ceil(((self.outputs - 1) * window.strides[-1] + window.sizes[-1]) / self.inputs)


@convolution_rule
def covered_axis(builder: Builder, conv: Convolution) -> Tensor | None:
    """An axis that the window covers whole, such as one of size 1, joins the channels."""
    sizes, strides, dilations, pads = conv.window
    space = conv.x.known_shape[1:-1]
    covered = [axis for axis, n in enumerate(space) if n == sizes[axis] and not any(pads[axis])]
    if not covered or len(sizes) == 1 or conv.op.groups != 1:
        return None
    axis = covered[-1]
    kept = [other for other in range(len(sizes)) if other != axis]
    x = builder.move_axis(conv.x, axis + 1, len(sizes))
    x = builder.reshape(x, [*x.known_shape[:-2], sizes[axis] * conv.channels])
    kernel = builder.move_axis(conv.kernel, axis + 2, 1)
    kernel = builder.reshape(kernel, [conv.filters, -1, *(sizes[i] for i in kept)])
    op = ops.Conv(
        tuple(strides[i] for i in kept),
        tuple(dilations[i] for i in kept),
        tuple(pads[i] for i in kept),
        channels_last=True,
    )
    return builder.expand_dims(builder.apply(op, x, kernel, conv.bias), axis + 1)


@convolution_rule
def products_first(builder: Builder, conv: Convolution) -> Tensor | None:
    """Multiply each position by the weights of all cells, and add up shifted views. Nothing is gathered."""
    if conv.op.groups != 1 or conv.window.cells > _MOST_CELLS:
        return None
    if _products_cost(conv) >= min([_WORTHWHILE * _direct_cost(conv), *_merger_costs(conv).values()]):
        return None
    kernel = builder.transpose(conv.kernel, [1, *range(2, conv.kernel.rank), 0])
    kernel = builder.reshape(kernel, [conv.channels, -1])
    return builder.apply(conv.routine(_add_products, conv.window), conv.x, kernel, conv.bias)


@convolution_rule
def merge_positions(builder: Builder, conv: Convolution) -> Tensor | None:
    """Neighbours count as one position with more channels and filters, under a kernel that is a band."""
    costs = _merger_costs(conv)
    merger = min(costs, key=costs.__getitem__, default=None)
    if merger is None or costs[merger] >= _WORTHWHILE * _direct_cost(conv):
        return None
    _, strides, dilations, pads = conv.window
    *outer, width, filters = conv.result.known_shape
    stride = merger.outputs * strides[-1] // merger.inputs
    positions = (math.ceil(width / merger.outputs) - 1) * stride + merger.cells(conv.window)

    axis = conv.x.rank - 2
    shape = (*conv.x.known_shape[:axis], positions, merger.inputs * conv.channels)
    x = builder.apply(Routine(_merge, (pads[-1][0], shape), (TensorType(shape, conv.x.dtype),)), conv.x)
    op = ops.Conv((*strides[:-1], stride), dilations, (*pads[:-1], (0, 0)), channels_last=True)
    y = convolve_directly(builder, op, x, channels_last(builder, _band(builder, conv, merger)), None)
    # The band's zeros spread NaN and infinities, but to all filters, so one tells.
    y = builder.apply(Watch(extremes.first_channel_not_finite), y)
    y = builder.slice(builder.reshape(y, [*outer, -1, filters]), axis, 0, width)
    return y if conv.bias is None else y + conv.bias


def _merge(x: jax.Array, zeros: int, shape: tuple[int, ...]) -> jax.Array:
    """Start each line with some zeros, and cut or fill its end. A loop that did more would not vectorize."""
    lines = barrier(x).reshape(math.prod(shape[:-2]), -1)
    before = zeros * x.shape[-1]
    after = shape[-2] * shape[-1] - lines.shape[1] - before
    return barrier(lax.pad(lines, np.zeros((), x.dtype), [(0, 0, 0), (before, after, 0)])).reshape(shape)


def _band(builder: Builder, conv: Convolution, merger: Merger) -> Tensor:
    """A copy of the kernel for each merged output, each a stride further along."""
    *others, size = conv.window.sizes
    stride, cells = conv.window.strides[-1], merger.cells(conv.window)
    spare, unpadded = cells * merger.inputs - size, [(0, 0)] * (conv.kernel.rank - 1)
    shifts = range(0, merger.outputs * stride, stride)
    band = builder.concat([builder.pad(conv.kernel, [*unpadded, (n, spare - n)]) for n in shifts], 0)
    band = builder.reshape(band, [*band.known_shape[:-1], cells, merger.inputs])
    band = builder.move_axis(band, band.rank - 1, 1)
    return builder.reshape(band, [merger.outputs * conv.filters, -1, *others, cells])


def _cell_cost(channels: int, filters: int) -> int:
    start = _RAGGED_CELL_COST if channels % LANES else _CELL_COST
    return start + channels * (_GATHER_COST + max(math.ceil(filters / LANES) * LANES, 12))


def _direct_cost(conv: Convolution) -> float:
    return conv.window.cells * _cell_cost(conv.channels, conv.filters)


def _positions(conv: Convolution) -> int:
    return max(math.prod(conv.result.known_shape[:-1]), 1)


def _products_cost(conv: Convolution) -> float:
    batch, *space, channels = conv.x.known_shape
    padded = batch * math.prod(n + sum(pair) for n, pair in zip(space, conv.window.pads, strict=True))
    each = channels * _GATHER_COST + conv.window.cells * conv.filters * (channels + _PASS_COST)
    return (padded * each + _FIXED_COST) / _positions(conv)


def _merger_costs(conv: Convolution) -> dict[Merger, float]:
    window, width = conv.window, conv.result.known_shape[-2]
    if conv.op.groups != 1 or window.dilations[-1] != 1 or not width:
        return {}

    def cost(merger: Merger) -> float:
        cells = math.prod(window.sizes[:-1]) * merger.cells(window)
        each = cells * _cell_cost(merger.inputs * conv.channels, merger.outputs * conv.filters)
        share = math.ceil(width / merger.outputs) / width
        weights = cells * merger.inputs * conv.channels * merger.outputs * conv.filters
        fixed = _FIXED_COST + weights * _WEIGHT_COST
        return each * share + conv.channels * _PASS_COST + fixed / _positions(conv)

    steps = {outputs: outputs * window.strides[-1] for outputs in (1, 2, 4, 8)}
    mergers = [
        Merger(inputs, outputs)
        for outputs, step in steps.items()
        for inputs in range(1, step + 1)
        if step % inputs == 0 and inputs * conv.channels <= _MOST_CHANNELS
    ]
    return {merger: cost(merger) for merger in mergers}


@partial(jax.jit, static_argnums=3)
def _add_products(x: jax.Array, kernel: jax.Array, bias: jax.Array | None, window: Window) -> jax.Array:
    filters = kernel.shape[1] // window.cells

    def convolve(rows: jax.Array) -> jax.Array:
        views = window_views(barrier(jnp.dot(rows, kernel, precision="highest")), window)
        parts = [view[..., cell * filters : (cell + 1) * filters] for cell, view in enumerate(views)]
        return reduce(lax.add, parts)

    x = barrier(pad_space(x, window.pads))
    if len(x) == 1 or math.prod(x.shape[:-1]) * kernel.shape[1] <= _MOST_PRODUCTS:
        return add_bias(convolve(x), bias)
    return add_bias(lax.map(convolve, x[:, None])[:, 0], bias)
