"""The part of a model that this package runs, and the layout of the caller's arrays."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from kimport.execution.executor import Executor
from kimport.execution.inputs import arrange, conform, flatten_early, input_names, require_same_rows
from kimport.graph import Array, Graph, Params, Tensor
from kimport.graph.passes.channels import channels_last_ends, with_channels_first_ends
from kimport.layers.base import join_path
from kimport.layers.model_graph import Lowered, lower_model
from kimport.layers.nests import refill
from kimport.layers.network import Network
from kimport.provenance import Settings


class Runnable:
    """A layer graph with its weights, ready to run. `Model` adds what users do with it."""

    def __init__(self, network: Network, params: Params, settings: Settings, lowered: Lowered | None) -> None:
        self.network, self.settings = network, settings
        self.lowered = lowered or lower_model(network, settings.dtype, settings.limits)
        self.ends = Ends(self.lowered.graph, settings.layout)
        self._input_names = input_names(network)
        self._params = {
            join_path(path): {name: read_only(params[join_path(path)][name]) for name in specs}
            for path, specs in self.lowered.weights.items()
        }

    @property
    def held_params(self) -> Params:
        """As `params`, but never a copy: a kernel may be a view that is not contiguous."""
        return {path: dict(weights) for path, weights in self._params.items()}

    @property
    def input_names(self) -> list[str]:
        return list(self._input_names)

    @cached_property
    def graph(self) -> Graph:
        """The operation graph, in the model's layout."""
        return self.ends.for_caller(self.lowered.graph)

    @cached_property
    def executor(self) -> Executor:
        return self.executor_for(self.graph)

    def executor_for(self, graph: Graph) -> Executor:
        """Of any graph that reads these weights."""
        return Executor(graph, self._params, self.settings.engine)

    def prepare(self, x: Any) -> list[Array]:
        """The inputs as checked arrays, in the model's order."""
        values = flatten_early(self.network, arrange(self.network, x), self.settings.layout)
        slots = zip(values, self.graph.inputs, self._input_names, strict=True)
        arrays = [conform(value, slot, name, self.settings.layout) for value, slot, name in slots]
        require_same_rows(array for array in arrays if array.ndim)
        return arrays

    def nest(self, outputs: list[Any]) -> Any:
        """One value for each output, arranged as Keras returns them."""
        return (
            outputs[0]
            if isinstance(self.lowered.outputs, Tensor)
            else refill(self.lowered.outputs, Tensor, outputs)
        )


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

    def inputs_for_keras(self, arrays: Sequence[Array]) -> list[Array]:
        return list(map(self.to_keras, arrays, self._graph.inputs))

    def outputs_for_caller(self, arrays: Sequence[Array]) -> list[Array]:
        pairs = zip(arrays, self._graph.outputs, strict=True)
        return [np.moveaxis(array, -1, 1) if y in self.moved else array for array, y in pairs]


def stateful_batch(model: Runnable) -> int | None:
    """The batch size that a model declares, if it carries state from batch to batch."""
    return model.network.input_layers[0].shape[0] if model.graph.states else None


def as_returned(array: Array) -> Array:
    """Strings leave as NumPy's own string type."""
    return array.astype(str) if array.dtype == object else array


def read_only(array: Array) -> Array:
    """Back ends keep re-laid copies of the weights, so a change in place would go unnoticed."""
    view = array.view()
    view.flags.writeable = False
    return view
