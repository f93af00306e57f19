"""What this package needs of a model, and the layout of the caller's arrays."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, Protocol

import numpy as np

from kimport.execution.executor import Executor
from kimport.graph import Array, Graph, Params, Tensor
from kimport.graph.passes.channels import channels_last_ends, with_channels_first_ends
from kimport.layers.model_graph import Lowered
from kimport.layers.network import Network
from kimport.provenance import Settings


class Runnable(Protocol):
    network: Network
    settings: Settings
    lowered: Lowered

    @property
    def held_params(self) -> Params: ...

    @property
    def graph(self) -> Graph: ...

    @property
    def executor(self) -> Executor: ...

    @property
    def ends(self) -> "Ends": ...

    @property
    def input_names(self) -> list[str]: ...

    def prepare(self, x: Any) -> list[Array]: ...

    def nest(self, outputs: list[Any]) -> Any: ...


class Ends:
    """Where the caller's inputs and outputs have their channels: `layout="channels_first"` moves some."""

    def __init__(self, graph: Graph, layout: str) -> None:
        self._graph, self._moves = graph, layout == "channels_first"

    @cached_property
    def _channels_last(self) -> set[Tensor]:
        return channels_last_ends(self._graph)

    @property
    def moved(self) -> set[Tensor]:
        return self._channels_last if self._moves else set()

    def for_caller(self, graph: Graph) -> Graph:
        """One of the model's graphs, taking and giving the caller's layout."""
        return with_channels_first_ends(graph) if self._moves else graph

    def channel_axis(self, x: Tensor) -> int:
        """Where the caller's array for an input has its channels."""
        return 1 if x in self.moved or (3 <= x.rank <= 5 and x not in self._channels_last) else x.rank - 1

    def to_keras(self, array: Array, end: Tensor) -> Array:
        return np.moveaxis(array, 1, -1) if end in self.moved and array.ndim == end.rank else array

    def outputs_for_caller(self, arrays: Sequence[Array]) -> list[Array]:
        pairs = zip(arrays, self._graph.outputs, strict=True)
        return [np.moveaxis(array, -1, 1) if y in self.moved else array for array, y in pairs]


def stateful_batch(model: Runnable) -> int | None:
    """The batch size that a model declares, if it carries state from batch to batch."""
    return model.network.input_layers[0].shape[0] if model.graph.states else None


def as_returned(array: Array) -> Array:
    """Strings leave as NumPy's own string type."""
    return array.astype(str) if array.dtype == object else array
