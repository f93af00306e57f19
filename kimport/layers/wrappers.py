"""Layers that apply another layer."""

from typing import Any

from kimport.errors import UnsupportedError
from kimport.graph import Tensor
from kimport.layers.base import Layer, walk
from kimport.layers.core import Dense
from kimport.layers.lowering import Lowering
from kimport.layers.nests import leaves, map_leaves
from kimport.layers.network import Network
from kimport.layers.normalization import BatchNormalization


class TimeDistributed(Layer, frozen=True):
    layer: Layer
    gives_mask: bool = True  # whether the wrapped layer sees the mask
    takes_mask: bool = True  # whether its mask comes out, rather than the one that came in
    step_by_step: bool = False  # whether Keras runs the steps one at a time, rather than as one large batch

    keras_classes = {"TimeDistributed": {}}
    masks = "own"
    casts_inputs = False

    def lower(self, graph: Lowering, inputs: Any) -> Any:
        first = leaves(inputs, Tensor)[0]
        if isinstance(self.layer, Dense):  # it acts on the last axis anyway
            return graph.call(self.layer, inputs)
        if self.step_by_step and _uses_batch_statistics(self.layer, graph.training):
            raise UnsupportedError("it normalizes each step by the statistics of that step's batch")
        batch, steps = graph.size(first, 0), graph.size(first, 1)

        def fold(x: Tensor) -> Tensor:
            folded = graph.reshape(x, [batch * steps, *graph.sizes(x)[2:]])
            return folded if x.mask is None or not self.gives_mask else folded.with_mask(fold(x.mask))

        def unfold(y: Tensor) -> Tensor:
            return graph.reshape(y, [batch, steps, *graph.sizes(y)[1:]])

        def finish(y: Tensor) -> Tensor:
            mask = first.mask
            if self.takes_mask and y.mask is not None:
                mask = unfold(y.mask)
            elif self.takes_mask and mask is not None:
                mask = graph.reduce("any", mask, range(2, mask.rank))
            return unfold(y).with_mask(mask)

        return map_leaves(graph.call(self.layer, map_leaves(inputs, Tensor, fold)), Tensor, finish)


def _uses_batch_statistics(layer: Layer, training: bool) -> bool:
    inside = [inner for _, inner in walk(layer)]
    calls = (call for inner in inside if isinstance(inner, Network) for call in inner.calls)
    training = training or any(call.kwargs.get("training") is True for call in calls)
    return any(isinstance(inner, BatchNormalization) and inner.uses_batch(training) for inner in inside)
