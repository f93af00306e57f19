"""Pad inputs to a few sizes wherever that provably changes no result, since JAX compiles for each size."""

from collections import Counter
from collections.abc import Sequence
from functools import cached_property, lru_cache

import numpy as np

from kimport.errors import KimportError
from kimport.execution.executor import fresh_state
from kimport.execution.runnable import Runnable
from kimport.execution.validity import Marked, Signature, Validity, Variant, arguments_of
from kimport.graph import Array, Graph, TensorType, ops
from kimport.graph.passes import Rewriter, rows_are_independent

Shapes = tuple[tuple[int, ...], ...]  # one for each input or output, without the batch axis

_KEPT_SHAPES = 1 << 14
# Padding costs time in every call. So `predict` compiles for the first sizes, and for a few that recur.
_FIRST_SIZES = 4
_MOST_SIZES = 32
_CALLS_TO_RECUR = 100
_MOST_VALUES = 1 << 20  # in the inputs of a padded call; past that, compiling is the smaller cost


class Lengths:
    def __init__(self, model: Runnable, validity: Validity) -> None:
        self._model, self._validity = model, validity
        self._graph = model.lowered.graph
        self._free_axes = [
            [axis for axis in range(1, x.rank) if x.shape[axis] is None] for x in self._graph.inputs
        ]
        self._trimmed = lru_cache(_KEPT_SHAPES)(self._output_shapes)
        self.group = lru_cache(_KEPT_SHAPES)(self._group_for)
        self._unpadded: set[Shapes] = set()
        self._padded_calls: Counter[Shapes] = Counter()

    def should_pad(self, arrays: Sequence[Array]) -> bool:
        """For a call of `predict`, which this counts."""
        if not self._may_pad:
            return False
        shapes = shapes_of(self._model.ends.inputs_for_keras(arrays))
        if shapes in self._unpadded or not 0 < sum(x.size for x in arrays) <= _MOST_VALUES:
            return False
        recurs = self._padded_calls[shapes] >= _CALLS_TO_RECUR
        if len(self._unpadded) < (_MOST_SIZES if recurs else _FIRST_SIZES):
            self._unpadded.add(shapes)
            return False
        if len(self._padded_calls) > _KEPT_SHAPES:
            self._padded_calls.clear()
        self._padded_calls[shapes] += 1
        return self.group(shapes)[1]

    def run_padded(self, arrays: Sequence[Array], batch_size: int | None, shard: bool) -> list[Array]:
        """What `predict` gives for arrays that should be padded."""
        arrays = self._model.ends.inputs_for_keras(arrays)
        shapes = shapes_of(arrays)
        outputs = self.run([[x] for x in arrays], self.group(shapes)[0], batch_size, shard)
        return self._model.ends.outputs_for_caller(self.trim(outputs, shapes))

    def run(
        self,
        parts: Sequence[Sequence[Array]],
        shapes: Shapes,
        batch_size: int | None = None,
        shard: bool = False,
    ) -> list[Array]:
        """The untrimmed outputs from a fresh state. Each input comes as batches, to be padded and joined."""
        assert self._variant is not None
        executor = self._variant.executor
        inputs = arguments_of([*map(_padded, parts, shapes, self._free_axes)])
        state = fresh_state(executor.graph, len(inputs[0]))
        return executor.run([*inputs, *state], batch_size=batch_size, shard=shard)

    def trim(self, outputs: Sequence[Array], shapes: Shapes) -> list[Array]:
        """The outputs as inputs of these shapes give them."""
        pairs = zip(outputs, self._trimmed(shapes) or (), strict=False)
        return [y[(slice(None), *map(slice, shape))].copy() for y, shape in pairs]

    @cached_property
    def _may_pad(self) -> bool:
        """A ragged input has its own meaning for padding, and draws depend on the sizes."""
        model = self._model
        return (
            model.settings.engine == "jax"
            and any(self._free_axes)
            and not (self._graph.states or self._graph.holds(ops.Random))
            and not any(layer.ragged for layer in model.network.input_layers)
        )

    def _group_for(self, shapes: Shapes) -> tuple[Shapes, bool]:
        """The shapes that an example runs with, and whether that is with padding and validity."""
        if self._variant is None or self._trimmed(shapes) is None:
            return shapes, False
        padded = tuple(
            tuple(_bucket(size) if axis in free else size for axis, size in enumerate(shape, 1))
            for shape, free in zip(shapes, self._free_axes, strict=True)
        )
        return (padded, True) if self.takes_batches(padded) else (shapes, False)

    @cached_property
    def _variant(self) -> Variant | None:
        """The graph that takes validity, if padding is exact in it."""
        axes = tuple((position, (0, *free)) for position, free in enumerate(self._free_axes) if free)
        try:
            variant: Variant | None = self._validity.variant(Signature((), axes)) if axes else None
        except KimportError:
            return None
        return variant if variant and variant.is_exact else None

    def types(self, shapes: Shapes) -> list[TensorType]:
        inputs = [
            TensorType((1, *shape), x.dtype) for shape, x in zip(shapes, self._graph.inputs, strict=True)
        ]
        return [*inputs, *map(TensorType.of, fresh_state(self._graph))]

    def _output_shapes(self, shapes: Shapes) -> Shapes | None:
        """Those of an example alone. None if it is empty or broadcast, or if they cannot be inferred."""
        alone = Rewriter()
        try:
            graph = alone.run(self._graph, self.types(shapes))
        except KimportError:
            return None
        if not all(all(x.shape) for x in alone.copies.values()) or _is_stretched(self._graph, alone):
            return None
        return tuple(y.known_shape[1:] for y in graph.outputs)

    def takes_batches(self, shapes: Shapes) -> bool:
        return self._trimmed(shapes) is not None and rows_are_independent(self._graph, self.types(shapes))


def shapes_of(arrays: Sequence[Array]) -> Shapes:
    return tuple(x.shape[1:] for x in arrays)


def _bucket(size: int) -> int:
    """The next of 16, 32, 64, 96, 128, 192, 256, 384 ...: few sizes to compile, and little waste."""
    power = max(16, 1 << (size - 1).bit_length())
    return power * 3 // 4 if 64 < size <= power * 3 // 4 else power


def _padded(batches: Sequence[Array], shape: tuple[int, ...], free_axes: Sequence[int]) -> Marked:
    if not free_axes:
        return Marked(np.concatenate(batches))
    rows, dtype = sum(map(len, batches)), np.result_type(*{x.dtype for x in batches})
    values = np.full((rows, *shape), "" if dtype.kind in "OSUT" else 0, dtype)
    valid = np.zeros([rows, *(size if axis in free_axes else 1 for axis, size in enumerate(shape, 1))], bool)
    start = 0
    for x in batches:
        corner = (slice(start, start + len(x)), *map(slice, x.shape[1:]))
        values[corner], valid[corner] = x, True
        start += len(x)
    return Marked(values, valid=valid)


def _is_stretched(graph: Graph, alone: Rewriter) -> bool:
    """Whether a length of 1 is broadcast to another, which it would no longer be once padded."""
    return any(
        declared is None and size == 1 != result
        for node in graph.nodes
        if isinstance(node.op, ops.Pointwise | ops.BroadcastTo)
        for x in node.operands
        for declared, size, result in zip(
            x.shape, alone.copies[x].shape, alone.copies[node.outputs[0]].shape, strict=False
        )
    )
