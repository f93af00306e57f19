"""Notice the values on which a rewrite would not give the plain form's result: NaN, infinite, huge."""

import math
from collections.abc import Callable, Iterable
from functools import reduce

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from kimport.backends.jax.rewrites.common import barrier, tile_cells
from kimport.backends.jax.weights import recipes
from kimport.graph import Array, Graph, Tensor, ops

# These multiply by zeros of their own, add values up only to cancel them, or overflow at another point.
SENSITIVE = frozenset(
    {
        "fold_batch_norm",
        "merge_padding",
        "transposed",
        "merge_groups",
        "merge_positions",
        "winograd",
        "lstm_gates",
    }
)
_SPREAD = 256  # a value this many times another passes on rounding errors of up to about 1e-4 of the other
_TILE_SPREAD = 48  # the same for Winograd's transforms, which magnify rounding


def not_finite(x: jax.Array) -> jax.Array:
    return jnp.any(~jnp.isfinite(x))


def large(x: jax.Array) -> jax.Array:
    return jnp.any(~(jnp.abs(x) < _SPREAD))


def uneven(images: jax.Array, pads: ops.Pads, tile: int) -> jax.Array:
    """Whether a pixel dwarfs another of its tile, as a fill value does. A faint one counts as of size 1."""
    # XLA compiles a mean twice as slowly, and `reduce_window` ten times on a large image.
    channels = images.shape[-1]
    power = jnp.dot(images * images, np.full(channels, 1 / channels, images.dtype), precision="highest")

    def in_each_tile(extreme: Callable[..., jax.Array], neutral: float) -> jax.Array:
        found = barrier(jnp.pad(power, ((0, 0), *pads), constant_values=neutral))
        for axis in (1, 2):
            found = reduce(extreme, tile_cells(found, axis, tile))
        return found

    strongest, faintest = in_each_tile(lax.max, -np.inf), in_each_tile(lax.min, np.inf)
    return jnp.any(~(strongest < _TILE_SPREAD**2 * jnp.maximum(faintest, 1)))  # true of NaN too


def folds_weights(graph: Graph, enabled: frozenset[str]) -> bool:
    """A folded layer overflows elsewhere than the plain one. That shows in the arguments or the results."""
    return "fold_batch_norm" in enabled and graph.holds(ops.BatchNorm)


def are_moderate(arrays: Iterable[Array]) -> bool:
    """Whether the squares of the floats have a finite sum, which is the quickest test that NumPy has."""
    total = 0.0
    for x in arrays:
        if x.dtype.char in "fd":
            total += float(np.vdot(x, x))
    return math.isfinite(total)


def weights_are_ordinary(graph: Graph, compute: Callable[[Tensor], Array]) -> bool:
    """Whether the weights that a rewrite may mix are finite, and no convolution's kernel is large."""
    fixed = recipes(graph)
    readers = (
        node for node in graph.walk() if isinstance(node.op, ops.Conv | ops.ConvTranspose | ops.BatchNorm)
    )
    for x in {x for node in readers for x in node.operands[1:] if x in fixed or x.value is not None}:
        values, limit = compute(x), _SPREAD if x.rank > 2 else math.inf
        with np.errstate(invalid="ignore"):
            if not -limit < float(values.min(initial=0)) <= float(values.max(initial=0)) < limit:
                return False
    return True
