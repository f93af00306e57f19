"""Predict examples of different sizes, each as if it were alone, in few and full batches."""

from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from kimport.errors import InputError, KimportError, UnsupportedError
from kimport.execution.executor import Executor, fresh_state
from kimport.execution.padding import pad_to
from kimport.execution.runnable import Runnable, as_returned
from kimport.execution.uneven_rows import uneven_examples
from kimport.execution.validity import Validity
from kimport.execution.variants import Marked, Signature, Variant, arguments_of
from kimport.graph import Array, Graph, TensorType, ops
from kimport.graph.passes import Rewriter, rows_are_independent
from kimport.layers.recurrent import RNN

Shapes = tuple[tuple[int, ...], ...]  # one for each input or output, without the batch axis
Example = list[Array]  # each with a batch axis of 1, in Keras's layout

_ROWS = 64  # in one padded batch, unless the caller chooses
_KEPT_SHAPES = 1 << 14


class Ragged:
    def __init__(self, model: Runnable, validity: Validity) -> None:
        self._model, self._validity = model, validity
        self._graph = model.lowered.graph
        self._free_axes = [
            [axis for axis in range(1, x.rank) if x.shape[axis] is None] for x in self._graph.inputs
        ]
        self._trimmed = lru_cache(_KEPT_SHAPES)(self._output_shapes)
        self._group = lru_cache(_KEPT_SHAPES)(self._group_for)

    def run(self, examples: Iterable[Any], batch_size: int | None, seed: int | None) -> list[Any]:
        if not isinstance(examples, Iterable) or isinstance(examples, str | bytes | Mapping):
            raise InputError(f"expected a list of examples, but got a {type(examples).__name__}")
        prepared = [self._prepare(index, example) for index, example in enumerate(examples)]
        return [self._model.nest(self._finish(y)) for y in self._run_each(prepared, batch_size, seed)]

    def run_uneven(self, x: Any, mask: Any, batch_size: int | None, seed: int | None) -> Any:
        """`predict` where the rows of a ragged input differ in length; otherwise None.

        Outputs that are ragged too come back padded with zeros, as by TensorFlow's `to_tensor`.
        """
        if (examples := uneven_examples(self._model, x, self._validity.one_for_each(mask))) is None:
            return None
        prepared = [self._prepare(index, example) for index, example in enumerate(examples)]
        if self._depends_on_batch(max(map(_shapes, prepared))):
            raise UnsupportedError(
                "a row's result may depend on the other rows, through state or to_tensor, say, "
                "so they must have one length. predict_ragged gives what each row gives alone"
            )
        outputs = zip(*map(self._finish, self._run_each(prepared, batch_size, seed)), strict=True)
        return self._model.nest([pad_to(rows) for rows in outputs])

    def _depends_on_batch(self, shapes: Shapes) -> bool:
        from kimport.layers.functions.ragged import PADS_TO_LONGEST  # the table is slow to import

        lowered = self._model.lowered
        pads = any(text.endswith(PADS_TO_LONGEST) for text, _ in lowered.assumptions)
        if any(layer.reverses_padding for layer in self._model.network.input_layers):
            loops = (call.layer for call in lowered.calls if isinstance(call.layer, RNN))
            pads |= any(loop.go_backwards and loop.return_sequences for loop in loops)
        return pads or bool(self._graph.states) or not rows_are_independent(self._graph, self._types(shapes))

    def _run_each(
        self, prepared: Sequence[Example], batch_size: int | None, seed: int | None
    ) -> list[Example]:
        groups: dict[tuple[Shapes, bool], list[int]] = {}
        for index, example in enumerate(prepared):
            groups.setdefault(self._group(_shapes(example)), []).append(index)
        results: dict[int, Example] = {}
        for (shapes, is_padded), indices in groups.items():
            members = [prepared[index] for index in indices]
            if is_padded:
                outputs = self._run_padded(members, shapes, batch_size or _ROWS)
            else:
                outputs = self._run_alike(members, batch_size, seed)
            results.update(zip(indices, outputs, strict=True))
        return [results[index] for index in range(len(prepared))]

    def _prepare(self, index: int, example: Any) -> Example:
        try:
            if isinstance(example, Mapping):
                batch: Any = {key: _as_row(value) for key, value in example.items()}
            elif len(self._graph.inputs) > 1:
                batch = [*map(_as_row, example if isinstance(example, list | tuple) else [example])]
            else:
                is_wrapped = isinstance(example, tuple) and len(example) == 1 and np.ndim(example[0]) > 0
                batch = _as_row(example[0] if is_wrapped else example)
            arrays = self._model.prepare(batch)
        except (InputError, ValueError) as error:
            raise InputError(f"example {index}, given a batch axis of 1: {error}") from None
        return [*map(self._model.ends.to_keras, arrays, self._graph.inputs)]

    def _finish(self, outputs: Example) -> list[Array]:
        moved = self._model.ends.outputs_for_caller(outputs)
        return [as_returned(y[0, ...] if y.shape[:1] == (1,) else y) for y in moved]

    def _group_for(self, shapes: Shapes) -> tuple[Shapes, bool]:
        """The shapes that an example runs with, and whether that is with padding and validity."""
        if self._variant is None or self._trimmed(shapes) is None:
            return shapes, False
        padded = tuple(
            tuple(_bucket(size) if axis in free else size for axis, size in enumerate(shape, 1))
            for shape, free in zip(shapes, self._free_axes, strict=True)
        )
        return (padded, True) if self._takes_batches(padded) else (shapes, False)

    @cached_property
    def _variant(self) -> Variant | None:
        """The graph that takes validity, if padding is exact in it."""
        axes = tuple((position, (0, *free)) for position, free in enumerate(self._free_axes) if free)
        try:
            variant: Variant | None = self._validity.variant(Signature((), axes)) if axes else None
        except KimportError:
            return None
        return variant if variant and variant.is_exact else None

    def _types(self, shapes: Shapes) -> list[TensorType]:
        inputs = [
            TensorType((1, *shape), x.dtype) for shape, x in zip(shapes, self._graph.inputs, strict=True)
        ]
        return [*inputs, *map(TensorType.of, fresh_state(self._graph))]

    def _output_shapes(self, shapes: Shapes) -> Shapes | None:
        """Those of an example alone. None if it is empty or broadcast, or if they cannot be inferred."""
        alone = Rewriter()
        try:
            graph = alone.run(self._graph, self._types(shapes))
        except KimportError:
            return None
        if not all(all(x.shape) for x in alone.copies.values()) or _is_stretched(self._graph, alone):
            return None
        return tuple(tuple(size or 0 for size in y.shape[1:]) for y in graph.outputs)

    def _takes_batches(self, shapes: Shapes) -> bool:
        return self._trimmed(shapes) is not None and rows_are_independent(self._graph, self._types(shapes))

    def _run_padded(self, examples: Sequence[Example], shapes: Shapes, most_rows: int) -> list[Example]:
        assert self._variant is not None
        # All batches of one padded size have one number of rows, so that they share a compiled program.
        rows, results = min(most_rows, 1 << (len(examples) - 1).bit_length()), []
        for start in range(0, len(examples), rows):
            batch = examples[start : start + rows]
            full = [*batch, *[batch[0]] * (rows - len(batch))]
            inputs = [*map(_padded, zip(*full, strict=True), shapes, self._free_axes)]
            outputs = self._variant.executor.run_afresh(arguments_of(inputs))
            for row, example in enumerate(batch):
                corners = (
                    (slice(row, row + 1), *map(slice, shape))
                    for shape in self._trimmed(_shapes(example)) or ()
                )
                results.append([y[corner].copy() for y, corner in zip(outputs, corners, strict=False)])
        return results

    def _run_alike(
        self, examples: Sequence[Example], batch_size: int | None, seed: int | None
    ) -> list[Example]:
        if len(examples) == 1 or not self._takes_batches(_shapes(examples[0])):
            return [self._executor.run_afresh(x, seed=seed) for x in examples]
        stacked = [np.concatenate(arrays) for arrays in zip(*examples, strict=True)]
        outputs = self._executor.run_afresh(stacked, batch_size=batch_size)
        return [[y[row : row + 1] for y in outputs] for row in range(len(examples))]

    @cached_property
    def _executor(self) -> Executor:
        if not self._model.ends.moved:
            return self._model.executor
        return Executor(self._graph, self._model.params, self._model.settings.engine)


def _as_row(value: Any) -> Array:
    return np.asarray(value)[None]


def _shapes(example: Example) -> Shapes:
    return tuple(x.shape[1:] for x in example)


def _bucket(size: int) -> int:
    """The next of 16, 32, 64, 96, 128, 192, 256, 384 ...: few sizes to compile, and little waste."""
    power = max(16, 1 << (size - 1).bit_length())
    return power * 3 // 4 if 64 < size <= power * 3 // 4 else power


def _padded(arrays: Sequence[Array], shape: tuple[int, ...], free_axes: Sequence[int]) -> Marked:
    values = pad_to([x[0] for x in arrays], shape) if free_axes else np.concatenate(arrays)
    valid = None
    for axis in free_axes:
        line = np.arange(values.shape[axis]) < np.array([[x.shape[axis]] for x in arrays])
        line = np.expand_dims(line, [other for other in range(1, values.ndim) if other != axis])
        valid = line if valid is None else valid & line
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
