"""The outputs of the layers inside a model."""

from collections.abc import Iterator
from functools import lru_cache
from typing import Any

from kimport.execution.executor import Executor
from kimport.execution.runnable import Runnable, as_returned, stateful_batch
from kimport.graph import FLOATS, Array, Builder, Graph, Tensor, scope_path
from kimport.layers.core import Dense
from kimport.layers.lowering import LoweredCall
from kimport.layers.model_graph import Lowered, lower_model
from kimport.layers.nests import leaves
from kimport.layers.output_names import Names, listed, points
from kimport.layers.wrappers import TimeDistributed

_KEPT_EXECUTORS = 8  # each holds a re-laid copy of the weights


class Activations:
    def __init__(self, model: Runnable) -> None:
        self._model = model
        self._executor = lru_cache(_KEPT_EXECUTORS)(self._make_executor)

    def run(self, x: Any, layers: Names | None, batch_size: int | None, seed: int | None) -> dict[str, Array]:
        executor = self._executor(None if layers is None else tuple(listed(layers)))
        arrays = self._model.prepare(x)
        results = executor.run_as_loaded(arrays, batch_size or stateful_batch(self._model), seed)
        return dict(zip(executor.graph.output_names, map(as_returned, results), strict=False))

    def _make_executor(self, names: tuple[str, ...] | None) -> Executor:
        settings = self._model.settings
        graph = _tapped(lower_model(self._model.network, settings.dtype, settings.limits), names)
        return self._model.executor_for(self._model.ends.for_caller(graph))


def layer_outputs(lowered: Lowered) -> Iterator[tuple[LoweredCall, list[Tensor]]]:
    """Each call with its outputs. Those inside TimeDistributed get their time axis back."""
    # TimeDistributed folds the steps into the batch for every layer but Dense.
    folding = {
        call.scope[-1]: call.inputs[0]
        for call in lowered.calls
        if isinstance(call.layer, TimeDistributed) and not isinstance(call.layer.layer, Dense)
    }
    for call in lowered.calls:
        outputs = leaves(call.outputs, Tensor)
        for frame in reversed(call.scope[:-1]):
            if frame in folding:
                outputs = [_unfold(y.node.builder, y, folding[frame]) for y in outputs]
        yield call, outputs


def _unfold(graph: Builder, y: Tensor, sequence: Tensor) -> Tensor:
    if y.shape[:1] != (None,) and sequence.shape[0] is None:  # it has no batch axis
        return y
    return graph.reshape(y, [*graph.sizes(sequence)[:2], *graph.sizes(y)[1:]])


def _tapped(lowered: Lowered, names: tuple[str, ...] | None) -> Graph:
    calls: dict[str, list[list[Tensor]]] = {}
    for call, outputs in layer_outputs(lowered):
        if call.scope[-1].name and outputs:
            calls.setdefault(scope_path(call.scope), []).append(outputs)
    taps = {}
    for name in names or calls:
        found = points(calls, name)
        taps.update({name: found[0].value} if len(found) == 1 else {p.name: p.value for p in found})
    graph = lowered.graph.inputs[0].node.builder
    outputs = [graph.cast(y, graph.float_dtype) if y.dtype in FLOATS else y for y in taps.values()]
    return graph.finish(lowered.graph.inputs, [y.with_mask(None) for y in outputs], list(taps))
