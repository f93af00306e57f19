"""Let a stock layer run the loop of a recurrent layer whose other rules Keras 3 lacks."""

from typing import Any

from msgspec.structs import replace

from kimport.backends.keras.stage import Stage
from kimport.backends.keras.stock_calls import as_stock
from kimport.graph import Tensor, ops
from kimport.layers.base import Layer, Path, transform
from kimport.layers.cells import ConvLSTMCell, DenseCell, States
from kimport.layers.recurrent import RNN, has_begun


class _StockLoop:
    """Stands for a cell, whose loop a stock layer runs. The record around it adds its era's rules."""

    def __init__(self, cell: DenseCell | ConvLSTMCell) -> None:
        self.cell = cell

    def __getattr__(self, name: str) -> Any:
        return getattr(self.cell, name)

    def run(self, graph: Stage, x: Tensor, states: States, reverse: bool) -> list[Tensor]:
        plain: list[Tensor] = self.cell.run(graph, x, states, reverse)
        given = [state for state in states if state is not None]
        sources = [state.behind(ops.BroadcastTo).node.op for state in given]
        is_stateful = bool(given) and all(isinstance(op, ops.State) for op in sources)
        kwargs = {"initial_state": given} if given and not is_stateful else {}
        # The cell's frame stands for the loop, and holds the weights.
        cell = replace(self.cell, name="")
        loop = RNN(cell, True, True, reverse, is_stateful, masked_output="state", keras_class="LSTM")
        graph.weights[(*graph.path, "")] = graph.weights[graph.path]
        made = as_stock(graph, loop, [x], kwargs, plain, ["jax"])
        if made is None:
            return plain
        sequence, *last = made
        sequence = graph.flip(sequence, 1) if reverse else sequence
        if x.mask is not None and kwargs:  # before the first valid step, other back ends give zeros
            begun = graph.extend(has_begun(graph, x.mask, reverse), sequence.rank)
            sequence = graph.where(begun, sequence, graph.expand_dims(given[0], 1))
        return [sequence, *last]


def written_out(layer: Layer, stage: Stage, /, *args: Any, **kwargs: Any) -> Any:
    """Lower a layer to nodes, apart from any loop in it."""

    def change(path: Path, inner: Layer) -> Any:
        return _StockLoop(inner) if isinstance(inner, DenseCell | ConvLSTMCell) else inner

    if isinstance(layer, RNN):
        layer = replace(layer, cell=transform(layer.cell, change))
    return layer.lower(stage, *args, **kwargs)
