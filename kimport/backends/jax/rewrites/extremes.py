"""Notice the values on which a rewrite would not give the plain form's result: NaN, infinite, huge."""

import math
from collections.abc import Callable, Iterable
from functools import reduce

import jax
import jax.numpy as jnp
import numpy as np

from kimport.backends.jax.operations import Watch
from kimport.backends.jax.weights import recipes
from kimport.graph import Array, Graph, Node, Tensor, ops, passes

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


def first_channel_not_finite(x: jax.Array) -> jax.Array:
    return not_finite(x[..., 0])


def large(x: jax.Array) -> jax.Array:
    return jnp.any(~(jnp.abs(x) < _SPREAD))


def pixel_powers(padded: jax.Array, pads: ops.Pads) -> jax.Array:
    """The mean square of each pixel within the padding."""
    (top, bottom), (left, right) = pads
    images = padded[:, top : padded.shape[1] - bottom, left : padded.shape[2] - right]
    return jnp.sum(images * images, -1) / images.shape[-1]


def uneven(powers: Array, pads: ops.Pads, tile: int) -> bool:
    """Whether a pixel dwarfs another of its tile, as a fill value does. A faint one counts as of size 1."""
    strongest = float(powers.max(initial=0))
    if strongest < _TILE_SPREAD**2 or strongest < _TILE_SPREAD**2 * float(powers.min()):
        return False

    def in_each_tile(extreme: np.ufunc, neutral: float) -> Array:
        found = np.pad(powers.reshape(-1, *powers.shape[-2:]), ((0, 0), *pads), constant_values=neutral)
        for _ in pads:
            cells = [found[:, cell:][:, : found.shape[1] - tile - 1 : tile] for cell in range(tile + 2)]
            found = reduce(extreme, cells).swapaxes(1, 2)
        return found

    faintest = np.maximum(in_each_tile(np.minimum, np.inf), 1)
    return not (in_each_tile(np.maximum, -np.inf) / _TILE_SPREAD**2 < faintest).all()  # true of NaN too


def keeps_nan(graph: Graph) -> bool:
    """Whether a NaN that a convolution gives is a NaN in every result that it bears on.

    It is lost only in a comparison or an index, or in code that cannot be seen from here.
    """
    reached: set[Tensor] = set()
    for node in graph.nodes:
        if isinstance(node.op, ops.Scan | ops.Foreign):
            return False
        if isinstance(node.op, ops.Conv | ops.ConvTranspose) or not reached.isdisjoint(node.operands):
            reached.update(node.outputs)
    return all(y.dtype in ("float32", "float64") for y in reached)


def drop_watches_for_nan(graph: Graph) -> Graph:
    """For a caller who checks the results. These watches guard against rewrites that only spread NaN."""

    def is_for_nan(node: Node) -> bool:
        return isinstance(node.op, Watch) and node.op.measure in (not_finite, first_channel_not_finite)

    if not any(map(is_for_nan, graph.nodes)):
        return graph
    return passes.rewrite(graph, lambda builder, node, inputs: inputs if is_for_nan(node) else None)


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
