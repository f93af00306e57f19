"""What the rewrites of sliding windows share. Activations are (batch, *space, channels)."""

import itertools
import math
from typing import NamedTuple

import jax
import numpy as np
from jax import lax

from kimport.graph import Tensor, ops


class Window(NamedTuple):
    sizes: tuple[int, ...]
    strides: tuple[int, ...]
    dilations: tuple[int, ...]
    pads: ops.Pads

    @classmethod
    def of(cls, op: ops.Conv, x: Tensor, kernel: Tensor) -> "Window":
        pads = op.pads(x, kernel)
        assert pads is not None
        return cls(static_shape(kernel)[2:], op.strides, op.dilations, pads)

    @property
    def cells(self) -> int:
        return math.prod(self.sizes)


def static_shape(x: Tensor) -> tuple[int, ...]:
    return tuple(n or 0 for n in x.shape)


def pad_space(x: jax.Array, pads: ops.Pads, value: float = 0) -> jax.Array:
    if not any(map(any, pads)):
        return x
    return lax.pad(x, np.array(value, x.dtype), [(0, 0, 0), *((*pair, 0) for pair in pads), (0, 0, 0)])


def shifted_views(x: jax.Array, window: Window, fill: float = 0) -> list[jax.Array]:
    """For each cell of the window, what it covers at every output position."""
    # Without the barrier, XLA would compute x anew for each view.
    x = lax.optimization_barrier(pad_space(x, window.pads, fill))
    reaches = [range(0, size * step, step) for size, step in zip(window.sizes, window.dilations, strict=True)]
    lengths = [n - reach[-1] for n, reach in zip(x.shape[1:-1], reaches, strict=True)]
    return [
        lax.slice(x, [0, *start, 0], [len(x), *np.add(start, lengths), x.shape[-1]], [1, *window.strides, 1])
        for start in itertools.product(*reaches)
    ]


def add_bias(y: jax.Array, bias: jax.Array | None) -> jax.Array:
    return y if bias is None else lax.add(y, lax.broadcast_in_dim(bias, y.shape, [y.ndim - 1]))
