"""Layers that run a cell over time, in one direction or both."""

import functools
import operator
from collections.abc import Sequence
from typing import Any, Literal

from msgspec.structs import force_setattr, replace

from kimport.errors import UnsupportedError
from kimport.graph import Builder, Carried, ShapeError, Tensor, ops
from kimport.layers.arguments import operands, unstacked
from kimport.layers.base import Layer, join_path
from kimport.layers.cells import Cell, ConvLSTMCell, DenseCell, States
from kimport.layers.lowering import Lowering
from kimport.layers.nests import leaves


def mask_to_use(graph: Builder, x: Tensor, uses_mask: bool, private_mask: Tensor | None) -> Tensor | None:
    if private_mask is not None:
        return graph.cast(private_mask, "bool")
    return x.mask if uses_mask else None


def _input_and_states(graph: Lowering, inputs: Any, initial_state: Any) -> tuple[Tensor, list[Tensor]]:
    x, *given = operands(inputs)
    states = (
        state for item in given or operands(initial_state) for state in unstacked(graph, item, x.rank - 1)
    )
    return x, [graph.to_float(state) for state in states]


def _for_each_row(graph: Lowering, state: Tensor, x: Tensor) -> Tensor:
    """A constant state has a batch size of its own."""
    if state.shape[0] == x.shape[0]:
        return state
    return graph.broadcast_to(state, [graph.size(x, 0), *graph.sizes(state)[1:]])


def has_begun(graph: Builder, mask: Tensor, reverse: bool) -> Tensor:
    """For each step, whether the loop has met a valid step by then."""
    if reverse:
        return graph.flip(has_begun(graph, graph.flip(mask, 1), False), 1)
    return graph.apply(ops.CumSum(1), graph.cast(mask, "int32")) > 0


class RNN(Layer, frozen=True):
    cell: Cell
    return_sequences: bool = False
    return_state: bool = False
    go_backwards: bool = False
    stateful: bool = False
    time_major: bool = False
    # At a masked step: the last valid output (zeros before the first), the hidden state, or zeros.
    masked_output: Literal["previous", "state", "zeros"] = "previous"
    zeroes_mirrored_steps: bool = False  # TensorFlow's unrolled backward loop forgets to reverse its mask
    prefers_carried_state: bool = False  # whether a carried state that is not zero outranks `initial_state`
    stored_states: tuple[tuple[float, ...], ...] = ()  # what a stateful layer goes on from, each flattened

    keras_keys = {"unroll": None}
    masks = "own"

    def lower(
        self,
        graph: Lowering,
        inputs: Any,
        initial_state: Any = None,
        *,
        uses_mask: bool = True,
        private_mask: Tensor | None = None,
        in_input_order: bool = False,
    ) -> Tensor | list[Tensor]:
        """Keras leaves a `go_backwards` sequence reversed; Bidirectional asks for it `in_input_order`.

        Without `uses_mask` masked steps count like any other, though the mask still goes on.
        A `private_mask` is used in place of the input's, which is still the one that goes on.
        """
        x, initial = _input_and_states(graph, inputs, initial_state)
        mask, carried = x.mask, []
        used = mask_to_use(graph, x, uses_mask, private_mask)
        x = self._swap_time(graph, x).with_mask(None if used is None else self._swap_time(graph, used))
        initial = [_for_each_row(graph, state, x) for state in initial]
        count = self.cell.state_count
        if len(initial) not in (0, count):
            raise ShapeError(f"has {count} states, but is given {len(initial)}")
        if self.stateful:
            carried = self._carried_states(graph, x)
            initial = self._starting_states(graph, x, carried, initial)
        with graph.enter(self.cell):
            states: States = initial or [None] * count
            sequence, *last = self.cell.run(graph, x, states, self.go_backwards)
        graph.states += map(Carried, carried, last)
        y = self._output(graph, sequence, last[0], x.mask, started=bool(initial))
        if self.zeroes_mirrored_steps and x.mask is not None:
            y = graph.where(graph.extend(graph.flip(x.mask, 1), y.rank), y, 0)
        if self.return_sequences:
            y = graph.flip(y, 1) if self.go_backwards and not in_input_order else y
            y = self._swap_time(graph, y).with_mask(mask)
        return [y, *last] if self.return_state else y

    def _swap_time(self, graph: Lowering, x: Tensor) -> Tensor:
        return graph.move_axis(x, 0, 1) if self.time_major else x

    def _carried_states(self, graph: Lowering, x: Tensor) -> list[Tensor]:
        shapes = self.cell.state_shapes((x.shape[0], *x.shape[2:]))
        if any(
            state.before.node.scope[:-1] == graph.scope[:-1] and state.before.node.scope[-1].name == self.name
            for state in graph.states
        ):
            raise UnsupportedError("it is stateful and called more than once")
        stored = self.stored_states or ((),) * len(shapes)
        if len(stored) != len(shapes):
            raise ShapeError(f"has {len(shapes)} states, but {len(stored)} are stored")
        return [
            graph.state(f"{join_path(graph.path)}/state_{i}", shape, x.dtype, stored[i])
            for i, shape in enumerate(shapes)
        ]

    def _starting_states(
        self, graph: Lowering, x: Tensor, carried: list[Tensor], given: list[Tensor]
    ) -> list[Tensor]:
        if not given:
            # Zeros serve any batch, but a stored state belongs to its rows: another count must fail.
            fit = graph.reshape if self.stored_states else graph.broadcast_to
            return [fit(state, [graph.size(x, 0), *graph.sizes(state)[1:]]) for state in carried]
        if not self.prefers_carried_state:
            return given
        used = functools.reduce(
            operator.or_, (graph.reduce("any", state, range(state.rank)) for state in carried)
        )
        return [graph.where(used, state, other) for state, other in zip(carried, given, strict=True)]

    def _output(
        self, graph: Lowering, sequence: Tensor, state: Tensor, mask: Tensor | None, started: bool
    ) -> Tensor:
        end = 0 if self.go_backwards else -1
        y = sequence
        if not self.return_sequences:
            y = state if isinstance(self.cell, DenseCell | ConvLSTMCell) else graph.gather(sequence, end, 1)
        if (
            mask is None
            or self.masked_output == "state"
            or (self.masked_output == "previous" and not started)
        ):
            return y
        if self.masked_output == "previous":
            mask = has_begun(graph, mask, self.go_backwards)
        shown = mask if self.return_sequences else graph.gather(mask, end, 1)
        return graph.where(graph.extend(shown, y.rank), y, 0)


class Bidirectional(Layer, frozen=True):
    forward_layer: RNN
    backward_layer: RNN = None  # type: ignore[assignment]  # by default the mirror of the other
    merge_mode: Literal["concat", "sum", "mul", "ave"] | None = "concat"

    masks = "own"

    def __post_init__(self) -> None:
        if self.backward_layer is None and isinstance(self.forward_layer, RNN):
            half = replace(self.forward_layer, name="forward")
            half = replace(half, masked_output="zeros") if half.return_sequences else half
            force_setattr(self, "forward_layer", half)
            force_setattr(
                self, "backward_layer", replace(half, name="backward", go_backwards=not half.go_backwards)
            )

    def lower(
        self,
        graph: Lowering,
        inputs: Any,
        initial_state: Any = None,
        *,
        uses_mask: bool = True,
        private_mask: Tensor | None = None,
    ) -> Tensor | list[Tensor]:
        x, initial = _input_and_states(graph, inputs, initial_state)
        half, is_reversed = len(initial) // 2, self.backward_layer.go_backwards
        seen = x.with_mask(mask_to_use(graph, x, uses_mask, private_mask))
        forward, *forward_states = leaves(graph.call(self.forward_layer, seen, initial[:half]), Tensor)
        backward, *backward_states = leaves(
            graph.call(self.backward_layer, seen, initial[half:], in_input_order=True), Tensor
        )
        has_time = self.forward_layer.return_sequences
        if has_time and not is_reversed:  # Keras mirrors the second half whichever way it ran
            backward = graph.flip(backward, 0 if self.forward_layer.time_major else 1)
        merged = [y.with_mask(x.mask if has_time else None) for y in self._merge(graph, forward, backward)]
        outputs = [*merged, *forward_states, *backward_states]
        return outputs if len(outputs) > 1 else outputs[0]

    def _merge(self, graph: Lowering, forward: Tensor, backward: Tensor) -> Sequence[Tensor]:
        match self.merge_mode:
            case "concat":
                return [graph.concat([forward, backward], -1)]
            case "sum":
                return [forward + backward]
            case "ave":
                return [(forward + backward) / 2]
            case "mul":
                return [forward * backward]
        return [forward, backward]
