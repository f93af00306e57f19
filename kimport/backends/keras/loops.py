"""Let a stock layer run the loop of a recurrent layer whose other rules Keras 3 lacks."""

from typing import Any

from msgspec.structs import replace

from kimport.graph import (
    Tensor,
    ops,
)
from kimport.layers.base import Layer, Path, transform
from kimport.layers.cells import Cell, ConvLSTMCell, DenseCell, States
from kimport.layers.recurrent import RNN


class _StockLoop:
    """Stands for a cell, whose loop a stock layer runs. The record around it adds its era's rules."""

    def __init__(self, cell: DenseCell | ConvLSTMCell) -> None:
        self.cell = cell

    def __getattr__(self, name: str) -> Any:
        return getattr(self.cell, name)

    def run(self, graph: Any, x: Tensor, states: States, reverse: bool) -> list[Tensor]:
        """`graph` is a `Staging`."""
        plain: list[Tensor] = self.cell.run(graph, x, states, reverse)
        given = [state for state in states if state is not None]
        is_stateful = bool(given) and all(map(_is_carried, given))
        kwargs = {"initial_state": given} if given and not is_stateful else {}
        # The cell's frame stands for the loop, and holds the weights.
        cell = replace(self.cell, name="")
        loop = RNN(cell, True, True, reverse, is_stateful, masked_output="state", keras_class="LSTM")
        graph.weights[(*graph.path, "")] = graph.weights[graph.path]
        made = graph.as_stock(loop, [x], kwargs, plain, ["jax"])
        if made is None:
            return plain
        sequence, *last = made
        sequence = graph.flip(sequence, 1) if reverse else sequence
        if x.mask is not None and kwargs:  # before the first valid step, other back ends give zeros
            ordered = graph.flip(x.mask, 1) if reverse else x.mask
            begun = graph.apply(ops.CumSum(1), graph.cast(ordered, "int32")) > 0
            begun = graph.extend(graph.flip(begun, 1) if reverse else begun, sequence.rank)
            sequence = graph.where(begun, sequence, graph.expand_dims(given[0], 1))
        return [sequence, *last]


def with_stock_loops(cell: Cell) -> Any:
    def change(path: Path, layer: Layer) -> Any:
        return _StockLoop(layer) if isinstance(layer, DenseCell | ConvLSTMCell) else layer

    return transform(cell, change)


def _is_carried(state: Tensor) -> bool:
    while isinstance(state.node.op, ops.BroadcastTo):
        state = state.node.operands[0]
    return isinstance(state.node.op, ops.State)
