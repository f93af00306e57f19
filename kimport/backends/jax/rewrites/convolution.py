"""The forms in which a convolution runs on the CPU."""

from functools import partial, reduce

import jax
import jax.numpy as jnp
from jax import lax

from kimport.backends.jax.operations import Routine
from kimport.backends.jax.rewrites.common import (
    LANES,
    Convolution,
    Window,
    barrier,
    channels_last,
    convolution_rule,
    shifted_views,
    written,
)
from kimport.backends.jax.rewrites.subsampling import thin
from kimport.backends.jax.windows import add_bias, convolve
from kimport.graph import Builder, Tensor, ops

# A sum of shifted views is unrolled, so the time to compile it grows with these.
_MOST_CELLS = 81
_FEW_TERMS, _MOST_TERMS = 27, 72
_MOST_TAPS = 3200
_MOST_CHAINS = 4  # of a sum. In a single one, each addition would wait for the one before


@convolution_rule
def pointwise(builder: Builder, conv: Convolution) -> Tensor | None:
    """A 1x1 convolution is a matrix product."""
    if conv.window.cells != 1 or conv.op.groups != 1:
        return None
    x = builder.pad(conv.x, [(0, 0), *conv.window.pads, (0, 0)])
    # Without the barrier, the loop that makes x would run over the matrix's rows, and divide to find each.
    x = written(builder, thin(builder, x, (1, *conv.window.strides)))
    return builder.linear(x, _taps(builder, conv), conv.bias)


@convolution_rule
def depthwise(builder: Builder, conv: Convolution) -> Tensor | None:
    """XLA's grouped convolution is tens of times slower than a weighted sum of shifted views."""
    if conv.op.groups == 1 or conv.op.groups != conv.channels or conv.window.cells > _MOST_CELLS:
        return None
    return builder.apply(conv.routine(_weigh_views, conv.window), conv.x, _taps(builder, conv), conv.bias)


@convolution_rule
def few_terms(builder: Builder, conv: Convolution) -> Tensor | None:
    """With short sums, as in a first layer, a matrix product would spend its time on gathering them."""
    if conv.op.groups != 1 or not _has_few_terms(conv):
        return None
    return builder.apply(conv.routine(_weigh_planes, conv.window), conv.x, _taps(builder, conv), conv.bias)


def _has_few_terms(conv: Convolution) -> bool:
    """Longer sums pay where the filters fill vectors, the kernel is small, and XLA would gather slowly."""
    terms = conv.window.cells * conv.channels
    if terms <= _FEW_TERMS:
        return True
    if terms > _MOST_TERMS or terms * conv.filters > _MOST_TAPS:
        return False
    return conv.filters in (LANES // 2, LANES) or (conv.filters % LANES == 0 and conv.channels % LANES != 0)


@convolution_rule
def kernel_layout(builder: Builder, conv: Convolution) -> Tensor:
    """XLA would transpose the kernel on every call."""
    return convolve_directly(builder, conv.op, conv.x, channels_last(builder, conv.kernel), conv.bias)


def convolve_directly(
    builder: Builder, op: ops.Conv, x: Tensor, kernel: Tensor, bias: Tensor | None
) -> Tensor:
    """XLA's own convolution, which no further rule changes. The kernel is (*window, in, out)."""
    as_stored = builder.transpose(kernel, [kernel.rank - 1, kernel.rank - 2, *range(kernel.rank - 2)])
    routine = Routine(_convolve, (op,), (op.infer(x, as_stored, bias),))
    return builder.apply(routine, written(builder, x), kernel, bias)


def _taps(builder: Builder, conv: Convolution) -> Tensor:
    """The kernel as a matrix: a row for each cell and input channel, a column for each filter."""
    return builder.reshape(channels_last(builder, conv.kernel), [-1, conv.filters])


@partial(jax.jit, static_argnums=3)
def _weigh_views(x: jax.Array, taps: jax.Array, bias: jax.Array | None, window: Window) -> jax.Array:
    if taps.shape[1] != x.shape[-1]:
        x = jnp.repeat(x, taps.shape[1] // x.shape[-1], -1)
    return add_bias(_weighted_sum(shifted_views(x, window), taps), bias)


@partial(jax.jit, static_argnums=3)
def _weigh_planes(x: jax.Array, taps: jax.Array, bias: jax.Array | None, window: Window) -> jax.Array:
    views = shifted_views(x, window)
    planes = [lax.index_in_dim(view, channel, x.ndim - 1) for view in views for channel in range(x.shape[-1])]
    return add_bias(_weighted_sum(planes, taps), bias)


def _weighted_sum(parts: list[jax.Array], taps: jax.Array) -> jax.Array:
    rows = lax.expand_dims(taps, range(1, parts[0].ndim - 1))
    terms = [lax.mul(part, lax.index_in_dim(rows, i)) for i, part in enumerate(parts)]
    chains = min(len(terms) // 3, _MOST_CHAINS) or 1
    return reduce(lax.add, [reduce(lax.add, terms[first::chains]) for first in range(chains)])


def _convolve(x: jax.Array, kernel: jax.Array, bias: jax.Array | None, op: ops.Conv) -> jax.Array:
    y = convolve(op, x, kernel, None, (x.ndim - 1, x.ndim - 2, *range(x.ndim - 2)))
    # Without the barrier, the next loop would write over what it reads, and then fall back to scalar code.
    return add_bias(barrier(y), bias)
