"""Small max pools as the maximum of shifted views, which XLA vectorizes."""

from functools import partial, reduce
from typing import Any

import jax
import numpy as np
from jax import lax

from kimport.backends.jax.operations import Routine
from kimport.backends.jax.rewrites.shifts import Window, shifted_views
from kimport.graph import FLOATS, Builder, Node, Tensor, ops

_MOST_CELLS = 27


def shifted(builder: Builder, node: Node, inputs: list[Any]) -> Tensor | None:
    op = node.op
    if not isinstance(op, ops.Pool) or op.reduction != "max" or not op.channels_last:
        return None
    (x,) = inputs
    window = Window(op.window, op.strides, (1,) * len(op.window), op.pads(x) or ())
    if window.cells > _MOST_CELLS or x.dtype not in FLOATS:
        return None
    return builder.apply(Routine(_largest_of_views, (window,), node.types), x)


@partial(jax.jit, static_argnums=1)
def _largest_of_views(x: jax.Array, window: Window) -> jax.Array:
    return reduce(lax.max, shifted_views(x, window, -np.inf))
