"""What the rewrites share. Activations are (batch, *space, channels)."""

import itertools
import math
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import lax

from kimport.backends.jax.operations import Function, Routine
from kimport.graph import Builder, Node, Tensor, ops
from kimport.graph.passes.rewrite import Rule

LANES = 8  # of a vector


class Window(NamedTuple):
    sizes: tuple[int, ...]
    strides: tuple[int, ...]
    dilations: tuple[int, ...]
    pads: ops.Pads

    @property
    def cells(self) -> int:
        return math.prod(self.sizes)


class Convolution(NamedTuple):
    """A channels-last Conv node, as a rule sees it."""

    op: ops.Conv
    x: Tensor
    kernel: Tensor  # (out, in / groups, *window)
    bias: Tensor | None
    window: Window
    result: Tensor  # in the old graph: only its type is of use

    @property
    def channels(self) -> int:
        return self.x.known_shape[-1]

    @property
    def filters(self) -> int:
        return self.kernel.known_shape[0]

    def routine(self, function: Function, *settings: Hashable) -> Routine:
        """A form that ends in a sum of views."""
        return Routine(function, settings, (self.result.type,), sums_views=True)


def convolution_rule(rule: Callable[[Builder, Convolution], Tensor | None]) -> Rule:
    """Show a rule the channels-last convolutions, and no other node."""

    def filtered(builder: Builder, node: Node, inputs: list[Any]) -> Tensor | None:
        op = node.op
        if not isinstance(op, ops.Conv) or not op.channels_last:
            return None
        x, kernel, bias = inputs
        window = Window(kernel.known_shape[2:], op.strides, op.dilations, op.pads(x, kernel) or ())
        return rule(builder, Convolution(op, x, kernel, bias, window, node.outputs[0]))

    return filtered


def channels_last(builder: Builder, kernel: Tensor) -> Tensor:
    """(out, in, *window) as (*window, in, out)."""
    return builder.transpose(kernel, [*range(2, kernel.rank), 1, 0])


def barrier(x: jax.Array) -> jax.Array:
    """Have XLA write x to memory here, and not fuse its making into the loops that read it."""
    written: jax.Array = lax.optimization_barrier(x)
    return written


def written(builder: Builder, x: Tensor) -> Tensor:
    """x behind a barrier."""
    return builder.apply(Routine(barrier, (), (x.type,)), x)


def pad_space(x: jax.Array, pads: ops.Pads, value: float = 0) -> jax.Array:
    if not any(map(any, pads)):
        return x
    return lax.pad(x, np.array(value, x.dtype), [(0, 0, 0), *((*pair, 0) for pair in pads), (0, 0, 0)])


def shifted_views(x: jax.Array, window: Window, fill: float = 0) -> list[jax.Array]:
    """For each cell of the window, what it covers at every output position."""
    # Without the barrier, XLA would compute x anew for each view.
    return window_views(barrier(pad_space(x, window.pads, fill)), window)


def window_views(x: jax.Array, window: Window) -> list[jax.Array]:
    """The same, where x is padded already."""
    reaches = [range(0, size * step, step) for size, step in zip(window.sizes, window.dilations, strict=True)]
    lengths = [n - reach[-1] for n, reach in zip(x.shape[1:-1], reaches, strict=True)]
    return [
        lax.slice(x, [0, *start, 0], [len(x), *np.add(start, lengths), x.shape[-1]], [1, *window.strides, 1])
        for start in itertools.product(*reaches)
    ]
