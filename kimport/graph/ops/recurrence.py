"""Loops over time: the three standard cells, and one generic scan."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, TypeVar

from kimport.graph.ops.base import Labels, Op, merge_dims, require_rank
from kimport.graph.ops.elementwise import Activation
from kimport.graph.values import Graph, Tensor, TensorType

if TYPE_CHECKING:
    from kimport.graph.builder import Builder

CellKind = Literal["simple", "gru", "lstm"]
Function = Callable[[Tensor], Tensor]
Item = TypeVar("Item")
GATE_COUNTS: dict[CellKind, int] = {"simple": 1, "gru": 3, "lstm": 4}


class Scan(Op, frozen=True):
    """(*carries, *sequences, *captured) -> (*last carries, *stacked results).

    Carries are (batch, ...) and sequences (batch, time, ...); the body treats each row on its own. It maps
    (*carries, *steps, *captured) to (*carries, *results). With `reverse` the loop starts at the last
    step, and the results still lie in the order of the input.
    """

    body: Graph
    carries: int
    sequences: int
    reverse: bool = False

    @property
    def subgraph(self) -> Graph:
        return self.body

    def split(self, operands: Sequence[Item]) -> tuple[Sequence[Item], Sequence[Item], Sequence[Item]]:
        """The carries, the sequences and what is captured, of its operands or of the body's inputs."""
        looped = self.carries + self.sequences
        return operands[: self.carries], operands[self.carries : looped], operands[looped:]

    def infer(self, *inputs: Tensor) -> list[TensorType]:
        carries, sequences, _ = self.split(inputs)
        steps = None
        for x in sequences:
            steps = merge_dims(steps, x.shape[1], "the time axes of sequence and mask")
        results = self.body.outputs[self.carries :]
        stacked = [TensorType((y.shape[0], steps, *y.shape[1:]), y.dtype) for y in results]
        return [*(x.type for x in carries), *stacked]

    def labels(self, *inputs: Tensor) -> Labels:
        return Labels([[0]] * (self.carries + self.sequences), [[0]] * len(self.body.outputs))


class RecurrentOperands(NamedTuple):
    """Gates lie side by side on the last axis: input, forget, cell, output; or update, reset, candidate."""

    x: Tensor  # (batch, time, in)
    kernel: Tensor  # (in, gates * units)
    recurrent_kernel: Tensor  # (units, gates * units)
    bias: Tensor | None  # (gates * units,), or (2, gates * units) with reset_after
    mask: Tensor | None  # boolean (batch, time)
    hidden: Tensor | None  # (batch, units); None is zeros
    memory: Tensor | None  # likewise, for an LSTM


class Recurrent(Op, frozen=True):
    """RecurrentOperands -> (the hidden state after each step, the last one[, the last memory]).

    A masked step keeps the state. `reverse` is as for Scan.
    """

    cell: CellKind
    activation: Activation
    gate_activation: Activation
    reset_after: bool = False
    reverse: bool = False

    def infer(self, *inputs: Any) -> list[TensorType]:
        x, kernel, recurrent_kernel, _, mask, *states = inputs
        require_rank(x, 3)
        merge_dims(x.shape[2], kernel.shape[0], "the features of input and kernel")
        batch, units = x.shape[0], recurrent_kernel.shape[0]
        if mask is not None:
            require_rank(mask, 2)
            merge_dims(x.shape[1], mask.shape[1], "the time axes of sequence and mask")
        for state in (state for state in states if state is not None):
            require_rank(state, 2)
            merge_dims(batch, state.shape[0], "the batches of input and state")
            merge_dims(units, state.shape[1], "the units of layer and state")
        last = [TensorType((batch, units), x.dtype)] * (2 if self.cell == "lstm" else 1)
        return [TensorType((batch, x.shape[1], units), x.dtype), *last]

    def expand(self, graph: Builder, *inputs: Any) -> list[Tensor]:
        activate, gate = partial(graph.apply, self.activation), partial(graph.apply, self.gate_activation)
        return scan_cell(
            graph, self.cell, RecurrentOperands(*inputs), activate, gate, self.reset_after, self.reverse
        )

    def labels(self, *inputs: Any) -> Labels:
        return Labels([[0], [], [], [], [0], [0], [0]], [[0]] * 3)


def scan_cell(
    graph: Builder,
    cell: CellKind,
    operands: RecurrentOperands,
    activate: Function,
    gate: Function,
    reset_after: bool,
    reverse: bool,
    dropout: Tensor | None = None,
    project: Callable[[Tensor, Tensor, Tensor | None], Tensor] | None = None,
) -> list[Tensor]:
    """What Recurrent computes, for any activations. `dropout` scales the state that enters the products.

    With `project(input, kernel, bias)`, the input meets the kernel step by step, not all at once beforehand.
    """
    x, kernel, weights, bias, mask, hidden, memory = operands
    recurrent_bias = None
    if bias is not None and bias.rank == 2:
        bias, recurrent_bias = graph.gather(bias, 0, 0), graph.gather(bias, 1, 0)

    def recur(h: Tensor, matrix: Tensor, offset: Tensor | None = None) -> Tensor:
        return graph.linear(h if dropout is None else h * dropout, matrix, offset)

    def simple(given: Tensor, h: Tensor) -> list[Tensor]:
        return [activate(given + recur(h, weights))]

    def lstm(given: Tensor, h: Tensor, c: Tensor) -> list[Tensor]:
        return lstm_update(graph.split(given + recur(h, weights), 4, -1), c, activate, gate)

    def gru(given: Tensor, h: Tensor) -> list[Tensor]:
        update, reset, candidate = graph.split(given, 3, -1)
        if reset_after:
            to_update, to_reset, to_candidate = graph.split(recur(h, weights, recurrent_bias), 3, -1)
            to_candidate = gate(reset + to_reset) * to_candidate
        else:
            edge = 2 * graph.size(h, 1)
            to_update, to_reset = graph.split(recur(h, graph.slice(weights, 1, None, edge)), 2, -1)
            to_candidate = recur(gate(reset + to_reset) * h, graph.slice(weights, 1, edge))
        kept = gate(update + to_update)
        return [kept * h + (1 - kept) * activate(candidate + to_candidate)]

    steps: dict[CellKind, Callable[..., list[Tensor]]] = {"simple": simple, "gru": gru, "lstm": lstm}
    zeros = graph.full([graph.size(x, 0), graph.size(weights, 0)], 0, x.dtype)
    states = [zeros if state is None else state for state in [hidden, memory][: 2 if cell == "lstm" else 1]]
    if project is None:
        return scan_masked(graph, steps[cell], graph.linear(x, kernel, bias), mask, states, reverse)

    def projecting(given: Tensor, *state: Tensor) -> list[Tensor]:
        return steps[cell](project(given, kernel, bias), *state)

    return scan_masked(graph, projecting, x, mask, states, reverse)


def lstm_update(gates: Sequence[Tensor], memory: Tensor, activate: Function, gate: Function) -> list[Tensor]:
    admit, keep, candidate, emit = gates
    memory = gate(keep) * memory + gate(admit) * activate(candidate)
    return [gate(emit) * activate(memory), memory]


def scan_masked(
    graph: Builder,
    step: Callable[..., list[Tensor]],
    x: Tensor,
    mask: Tensor | None,
    states: Sequence[Tensor],
    reverse: bool,
) -> list[Tensor]:
    """Loop `step(x_t, *states) -> states`. Returns the first state at each step, then the last states."""

    def body(carries: Sequence[Tensor], now: Sequence[Tensor]) -> list[Tensor]:
        updated = step(now[0], *carries)
        if mask is not None:
            updated = [
                graph.where(graph.extend(now[1], new.rank), new, old)
                for new, old in zip(updated, carries, strict=True)
            ]
        return [*updated, updated[0]]

    *last, sequence = graph.scan(body, states, [x] if mask is None else [x, mask], reverse=reverse)
    return [sequence, *last]
