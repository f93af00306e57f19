"""Work out, once, whatever depends on the weights alone, and keep it on the device."""

from collections.abc import Hashable
from weakref import WeakValueDictionary

import jax
import numpy as np
from jax.sharding import Sharding

from kimport.backends.jax.tracing import exact_types
from kimport.graph import Array, Graph, Params, Tensor, ops
from kimport.graph.ops.sources import computed

# Not sums, which NumPy would take in 16 bits for such weights, nor broadcasts, which cost XLA nothing.
_PREPARED = (
    *(ops.Elementwise, ops.Cast, ops.MatMul),
    *(ops.Reshape, ops.ExpandDims, ops.Squeeze, ops.Transpose, ops.Concat, ops.Slice, ops.Flip, ops.Pad),
)


def recipes(graph: Graph) -> dict[Tensor, Hashable]:
    """The tensors made from weights alone that the rest of the graph reads.

    Each comes with a description of how it is made, which is equal from one graph to the next.
    """
    made: dict[Tensor, Hashable] = {}
    read = list(graph.results)
    for node in graph.nodes:
        prepared = [x for x in node.operands if x in made]
        is_known = all(x in made or x.value is not None for x in node.operands)
        if isinstance(node.op, ops.Weight) or (prepared and is_known and isinstance(node.op, _PREPARED)):
            parts = [x if x is None else made.get(x) or _constant_recipe(x) for x in node.inputs]
            made[node.outputs[0]] = (node.op, *parts)
        else:
            read += prepared
    return {x: made[x] for x in read if x in made}


def is_fixed(x: Tensor) -> bool:
    """Whether x is among the tensors that are worked out once."""
    if isinstance(x.node.op, ops.Weight) or x.value is not None:
        return True
    return isinstance(x.node.op, _PREPARED) and all(map(is_fixed, x.node.operands))


def _constant_recipe(x: Tensor) -> Hashable:
    return x.type, np.asarray(x.value).tobytes()


def _undone(op: ops.Pad | ops.Transpose | ops.Reshape, result: Array, shape: tuple[int, ...]) -> Array:
    """The operand of this shape that gave the result."""
    if isinstance(op, ops.Pad):
        return result[tuple(slice(start, start + n) for (start, _), n in zip(op.pads, shape, strict=True))]
    if isinstance(op, ops.Transpose):
        return result.transpose(np.argsort(op.order))
    return result.reshape(shape)


class WeightStore:
    """Programs for different input sizes share their prepared weights, for as long as one needs them."""

    def __init__(self, params: Params) -> None:
        self._params = params
        self._placed: WeakValueDictionary[Hashable, jax.Array] = WeakValueDictionary()
        self._in_main_memory: WeakValueDictionary[Hashable, jax.Array] = WeakValueDictionary()

    def place(self, x: Tensor, recipe: Hashable, sharding: Sharding) -> jax.Array:
        placed = self._placed.get((recipe, sharding))
        if placed is None:
            twin = self._in_main_memory.get(recipe)  # another CPU client shares its memory
            values = self.compute(x) if twin is None else np.asarray(twin)
            with exact_types():
                placed = jax.device_put(values, sharding).block_until_ready()
            self._placed[recipe, sharding] = placed
            if [device.platform for device in placed.devices()] == ["cpu"]:
                self._in_main_memory[recipe] = placed
                if isinstance(x.node.op, ops.Pad):
                    self._hold_within(x, np.asarray(placed))
        return placed

    def _hold_within(self, x: Tensor, values: Array) -> None:
        """Where x only rearranges and pads a weight, a view of it replaces the weight, which is freed."""
        view = values
        while not isinstance(op := x.node.op, ops.Weight):
            if not isinstance(op, ops.Pad | ops.Transpose | ops.Reshape):
                return
            x = x.node.operands[0]
            view = _undone(op, view, x.known_shape)
        if np.may_share_memory(view, values) and view.dtype == self._params[op.path][op.name].dtype:
            self._params[op.path][op.name] = view

    def compute(self, x: Tensor) -> Array:
        value = computed(x, self._params)
        assert value is not None
        return value
