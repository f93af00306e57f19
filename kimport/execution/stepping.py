"""Run a causal model on a sequence piece by piece, with its state in the caller's hands."""

from collections.abc import Mapping
from contextlib import suppress
from functools import cached_property
from typing import Any

import numpy as np
from msgspec.structs import replace

from kimport.errors import InputError, KimportError, UnsupportedError, format_shape
from kimport.execution.executor import Executor, fresh_state
from kimport.execution.inputs import arrange, conform, positive
from kimport.execution.runnable import Runnable, as_returned
from kimport.graph import Array, Graph, Tensor, fits, ops
from kimport.graph.passes.streaming import streamed
from kimport.layers.base import Layer, Path
from kimport.layers.lowering import Lowering
from kimport.layers.model_graph import free_batch_shapes, lower_with
from kimport.layers.network import transform_network
from kimport.layers.recurrent import RNN

State = dict[str, Array]


class Stepper:
    def __init__(self, model: Runnable) -> None:
        self._model = model
        inputs = model.lowered.graph.inputs
        sequences = [position for position, x in enumerate(inputs) if _is_sequence(model.lowered.graph, x)]
        if not sequences:
            raise UnsupportedError("the model cannot run step by step: none of its inputs is a sequence")
        # In the caller's arrays, time is the first axis that is neither batch nor channels.
        self._input_axes = {
            p: 2 if inputs[p].rank > 2 and model.ends.channel_axis(inputs[p]) == 1 else 1 for p in sequences
        }
        graph = _with_any_length(
            model, {p: axis - (inputs[p] in model.ends.moved) for p, axis in self._input_axes.items()}
        )
        self.graph, self._output_axes = streamed(model.ends.for_caller(graph), self._input_axes)
        self._slots = {ops.argument_name(state.before): state.before for state in self.graph.states}

    @cached_property
    def _executor(self) -> Executor:
        return self._model.executor_for(self.graph)

    def initial_state(self, batch_size: int) -> State:
        return self._named(fresh_state(self.graph, positive("batch_size", batch_size)))

    def step(self, x: Any, state: Any, seed: int | None) -> tuple[Any, State]:
        arrays, is_single = self._inputs(x)
        rows = len(arrays[0])
        carried = fresh_state(self.graph, rows) if state is None else self._checked(state, rows)
        results = self._executor.run([*arrays, *carried], batch_size=rows or None, seed=seed)
        outputs = [
            as_returned(y.squeeze(axis) if is_single and axis is not None and y.shape[axis] == 1 else y)
            for y, axis in zip(results, self._output_axes, strict=False)
        ]
        return self._model.nest(outputs), self._named(results[len(outputs) :])

    def _named(self, arrays: list[Array]) -> State:
        # NumPy cannot save bfloat16, and float32 holds it exactly.
        savable = (x.astype("float32") if x.dtype.name == "bfloat16" else x for x in arrays)
        return dict(zip(self._slots, savable, strict=True))

    def _inputs(self, x: Any) -> tuple[list[Array], bool]:
        """The inputs as chunks, and whether they came as one step."""
        model, arrays, single = self._model, [], set()
        for position, (value, slot) in enumerate(
            zip(arrange(model.network, x), self.graph.inputs, strict=True)
        ):
            name, axis = model.input_names[position], self._input_axes.get(position)
            if axis is not None:
                value, is_single = _as_chunk(value, slot, axis, name)
                single.add(is_single)
            arrays.append(conform(value, slot, name, model.settings.layout))
        lengths = {arrays[position].shape[axis] for position, axis in self._input_axes.items()}
        if len(lengths) > 1 or 0 in lengths or len({len(array) for array in arrays}) > 1:
            shapes = " and ".join(str(array.shape) for array in arrays)
            raise InputError(
                f"the inputs need the same rows and the same steps, at least one, but have {shapes}"
            )
        return arrays, single == {True}

    def _checked(self, state: Any, rows: int) -> list[Array]:
        wanted = {name: (rows, *slot.shape[1:]) for name, slot in self._slots.items()}
        found = None
        if isinstance(state, Mapping):
            with suppress(TypeError, ValueError):  # it holds something other than numbers
                given = {name: np.shape(value) for name, value in state.items()}
                if given.keys() == wanted.keys() and all(fits(given[name], wanted[name]) for name in wanted):
                    return [np.asarray(state[name], slot.dtype) for name, slot in self._slots.items()]
                found = _describe(given)
        raise InputError(
            f"for a batch of {rows} this model's state is {_describe(wanted)}, but got "
            f"{found or repr(state)[:200]}. Start from its own initial_state({rows})."
        )


def _describe(shapes: Mapping[str, Any]) -> str:
    return "{" + ", ".join(f"{name!r}: {format_shape(shape)}" for name, shape in shapes.items()) + "}"


def _as_chunk(value: Any, slot: Tensor, axis: int, name: str) -> tuple[Any, bool]:
    try:
        array = np.asarray(value)
    except ValueError:
        return value, False  # `conform` says what is wrong with it
    step = (*slot.shape[:axis], *slot.shape[axis + 1 :])
    if fits(array.shape, step):
        return np.expand_dims(array, axis), True
    if array.ndim != slot.rank and not fits((*array.shape, 1), slot.shape):
        raise InputError(
            f"input {name!r} has shape {array.shape}, but one step is {format_shape(step)} and a chunk "
            f"{format_shape(slot.shape)}"
        )
    return array, False


def _is_sequence(graph: Graph, x: Tensor) -> bool:
    """An input of rank 2 is one if it holds tokens: its second axis gets features after it."""
    if x.rank != 2:
        return x.rank > 2
    is_longest = all(other.shape[1] == 1 for other in graph.inputs if other.rank > 2)
    if x.shape[1] is None or (x.shape[1] == 1 and not is_longest):
        return x.shape[1] is None
    same = {x}
    for node in graph.nodes:
        y = node.outputs[0]
        if not same.isdisjoint(node.operands) and y.shape[1:2] == x.shape[1:]:
            if y.rank > 2 and isinstance(node.op, ops.Embedding | ops.Gather | ops.ExpandDims | ops.Reshape):
                return True
            if isinstance(node.op, ops.Pointwise | ops.Host):
                same.add(y)
    return False


def _with_any_length(model: Runnable, time_axes: dict[int, int]) -> Graph:
    """The graph with its time axes of unknown size. Streaming gives each RNN its state anew."""

    def stateless(_: Path, layer: Layer) -> Layer:
        return replace(layer, stateful=False) if isinstance(layer, RNN) else layer

    network = transform_network(model.network, stateless)
    shapes = [
        tuple(None if axis == time_axes.get(position) else size for axis, size in enumerate(shape))
        for position, shape in enumerate(free_batch_shapes(network))
    ]
    try:
        return lower_with(Lowering(model.settings.dtype, model.settings.limits), network, shapes).graph
    except KimportError as error:
        raise UnsupportedError(
            f"the model cannot run step by step, as it needs the whole sequence: {error}"
        ) from error
