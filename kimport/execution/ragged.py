"""Predict examples of different sizes, each as if it were alone, in few and full batches."""

import warnings
from collections.abc import Iterable, Mapping, Sequence, Sized
from functools import cached_property
from typing import Any

import numpy as np

from kimport.errors import InputError, KimportWarning, UnsupportedError
from kimport.execution.executor import Executor
from kimport.execution.inputs import arrange, require_same_rows
from kimport.execution.lengths import Lengths, Shapes, shapes_of
from kimport.execution.padding import stack_padded
from kimport.execution.runnable import Runnable, as_returned
from kimport.execution.validity import Validity, as_mask
from kimport.graph import Array
from kimport.graph.passes import rows_are_independent
from kimport.layers.recurrent import RNN

Example = list[Array]  # each with a batch axis of 1, in Keras's layout

_ROWS = 64  # in one padded batch, unless the caller chooses


class Ragged:
    def __init__(self, model: Runnable, validity: Validity, lengths: Lengths) -> None:
        self._model, self._validity, self._lengths = model, validity, lengths
        self._graph = model.lowered.graph

    def run(self, examples: Iterable[Any], batch_size: int | None, seed: int | None) -> list[Any]:
        if not isinstance(examples, Iterable) or isinstance(examples, str | bytes | Mapping):
            raise InputError(f"expected a list of examples, but got a {type(examples).__name__}")
        prepared = [self._prepare(index, example) for index, example in enumerate(examples)]
        return [self._model.nest(self._finish(y)) for y in self._run_each(prepared, batch_size, seed)]

    def run_uneven(self, x: Any, mask: Any, batch_size: int | None, seed: int | None) -> Any:
        """`predict` where the rows of a ragged input differ in length; otherwise None.

        Outputs that are ragged too come back padded with zeros, as by TensorFlow's `to_tensor`.
        """
        if (examples := _uneven_examples(self._model, x, self._validity.one_for_each(mask))) is None:
            return None
        prepared = [self._prepare(index, example) for index, example in enumerate(examples)]
        if self._depends_on_batch(max(map(shapes_of, prepared))):
            raise UnsupportedError(
                "a row's result may depend on the other rows, through state or to_tensor, say, "
                "so they must have one length. predict_ragged gives what each row gives alone"
            )
        outputs = zip(*map(self._finish, self._run_each(prepared, batch_size, seed)), strict=True)
        return self._model.nest([stack_padded(rows) for rows in outputs])

    def _depends_on_batch(self, shapes: Shapes) -> bool:
        from kimport.layers.functions.attributes import PADS_TO_LONGEST  # the table is slow to import

        lowered = self._model.lowered
        pads = any(text.endswith(PADS_TO_LONGEST) for text, _ in lowered.assumptions)
        if any(layer.reverses_padding for layer in self._model.network.input_layers):
            loops = (call.layer for call in lowered.calls if isinstance(call.layer, RNN))
            pads |= any(loop.go_backwards and loop.return_sequences for loop in loops)
        return (
            pads
            or bool(self._graph.states)
            or not rows_are_independent(self._graph, self._lengths.types(shapes))
        )

    def _run_each(
        self, prepared: Sequence[Example], batch_size: int | None, seed: int | None
    ) -> list[Example]:
        groups: dict[tuple[Shapes, bool], list[int]] = {}
        for index, example in enumerate(prepared):
            groups.setdefault(self._lengths.group(shapes_of(example)), []).append(index)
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
        return self._model.ends.inputs_for_keras(arrays)

    def _finish(self, outputs: Example) -> list[Array]:
        moved = self._model.ends.outputs_for_caller(outputs)
        return [as_returned(y[0, ...] if y.shape[:1] == (1,) else y) for y in moved]

    def _run_padded(self, examples: Sequence[Example], shapes: Shapes, most_rows: int) -> list[Example]:
        # All batches of one padded size have one number of rows, so that they share a compiled program.
        rows, results = min(most_rows, 1 << (len(examples) - 1).bit_length()), []
        for start in range(0, len(examples), rows):
            batch = examples[start : start + rows]
            full = [*batch, *[batch[0]] * (rows - len(batch))]
            outputs = self._lengths.run(list(zip(*full, strict=True)), shapes)
            for row, example in enumerate(batch):
                results.append(self._lengths.trim([y[row : row + 1] for y in outputs], shapes_of(example)))
        return results

    def _run_alike(
        self, examples: Sequence[Example], batch_size: int | None, seed: int | None
    ) -> list[Example]:
        if len(examples) == 1 or not self._lengths.takes_batches(shapes_of(examples[0])):
            return [self._executor.run_afresh(x, seed=seed) for x in examples]
        stacked = [np.concatenate(arrays) for arrays in zip(*examples, strict=True)]
        outputs = self._executor.run_afresh(stacked, batch_size=batch_size)
        return [[y[row : row + 1] for y in outputs] for row in range(len(examples))]

    @cached_property
    def _executor(self) -> Executor:
        return self._model.executor_for(self._graph) if self._model.ends.moved else self._model.executor


def _as_row(value: Any) -> Array:
    return np.asarray(value)[None]


def _uneven_examples(model: Runnable, x: Any, masks: Sequence[Any]) -> list[tuple[Any, ...]] | None:
    """What is given for `Input(ragged=True)`, as examples. None for plain arrays, whose rows count whole."""
    given = arrange(model.network, x)
    slots = list(zip(model.network.input_layers, model.input_names, given, masks, strict=True))
    found = [_rows(name, value, mask) if layer.ragged else None for layer, name, value, mask in slots]
    if all(rows is None for rows in found):
        return None
    if masked := [name for layer, name, _, mask in slots if mask is not None and not layer.ragged]:
        raise InputError(f"input {masked[0]!r} cannot have a mask beside a ragged input with uneven rows")
    columns = [
        np.atleast_1d(value) if rows is None else rows for rows, value in zip(found, given, strict=True)
    ]
    require_same_rows(columns)
    return list(zip(*columns, strict=True)) or None


def _rows(name: str, value: Any, mask: Any) -> Sequence[Any] | None:
    if hasattr(value, "row_splits"):  # a tf.RaggedTensor
        return list(value.to_list())
    holds_rows = isinstance(value, list | tuple) or (
        np.ndim(value) == 1 and np.asarray(value).dtype == object
    )
    if mask is None and holds_rows and len({len(row) for row in value if isinstance(row, Sized)}) > 1:
        return list(value)
    try:
        array = np.asarray(value)
    except ValueError:
        raise InputError(f"input {name!r} has uneven rows, which need no mask") from None
    if mask is None:
        _warn_of_padding(name, array)
        return None
    valid = as_mask(mask, f"the mask of input {name!r}")
    if valid.ndim != 2 or valid.shape != array.shape[:2]:
        raise InputError(
            f"input {name!r} has shape {array.shape} and needs a mask of {array.shape[:2]}, "
            f"but got {valid.shape}"
        )
    return [row[kept] for row, kept in zip(array, valid, strict=True)]


def _warn_of_padding(name: str, array: Array) -> None:
    if array.ndim < 2 or not array.size:
        return
    ends = array[:, [0, -1]].reshape(2 * len(array), -1)
    if not ends.astype(bool).any(axis=1).all():
        warnings.warn(
            f"input {name!r} is ragged, and some rows start or end in zeros or empty strings. They count as "
            "values. If they are padding, pass mask=, or a list of the rows without it.",
            KimportWarning,
            stacklevel=7,
        )
