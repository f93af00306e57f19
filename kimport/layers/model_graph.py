"""Lower a whole model: from its layer graph to the operation graph, and what was learnt on the way."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from kimport.errors import KimportError, UnsupportedError
from kimport.graph import FLOATS, Frame, Graph, Shape, Tensor
from kimport.graph.passes.nested import with_nested_outputs
from kimport.layers.base import Layer, Path, numbered
from kimport.layers.failures import MALFORMED, LayerFailures, in_layer, reported
from kimport.layers.lowering import LoweredCall, Lowering
from kimport.layers.nests import leaves, refill
from kimport.layers.network import Input, Network, Ref
from kimport.layers.weights import WeightSpec
from kimport.limits import DEFAULT_LIMITS, Limits
from kimport.provenance import Assumption


@dataclass(frozen=True)
class Lowered:
    graph: Graph  # takes and returns what Keras did
    outputs: Any  # its outputs as Keras nests them, with their masks
    weights: Mapping[Path, Mapping[str, WeightSpec]]
    calls: Sequence[LoweredCall]  # each after those inside it
    assumptions: Sequence[Assumption]

    def with_nested_outputs(self) -> Graph:
        nested = {call.scope: leaves(call.outputs, Tensor) for call in self.calls if call.layer.is_model}
        return with_nested_outputs(self.graph, nested)


def lower_model(
    network: Network,
    float_dtype: str = "float32",
    limits: Limits = DEFAULT_LIMITS,
    new_builder: Callable[[str, Limits], Lowering] = Lowering,
) -> Lowered:
    """For any batch size, like Keras's `predict`, unless the model works only with the declared one."""
    declared = [layer.shape for layer in network.input_layers]
    try:
        return lower_with(new_builder(float_dtype, limits), network)
    except KimportError:
        if declared == free_batch_shapes(network):
            raise
    return lower_with(new_builder(float_dtype, limits), network, declared)


def free_batch_shapes(network: Network) -> list[Shape]:
    return [(None, *layer.shape[1:]) if layer.shape else () for layer in network.input_layers]


def lower_with(builder: Lowering, network: Network, shapes: Sequence[Shape] | None = None) -> Lowered:
    builder.limits.check("layers", _count_calls(network, builder.limits), "layer calls")
    pairs = zip(network.input_layers, shapes or free_batch_shapes(network), strict=True)
    return lower_on(builder, network, [add_input(builder, layer, shape) for layer, shape in pairs])


def _count_calls(layer: Layer, limits: Limits, depth: int = 0) -> int:
    """Counted before any is lowered: a few nested models that each call the next twice make billions."""
    limits.check("nesting", depth, "layers inside each other")
    inner = {child.name: _count_calls(child, limits, depth + 1) for _, child in layer.sublayers()}
    return 1 + sum(
        [inner[call.layer] for call in layer.calls] if isinstance(layer, Network) else inner.values()
    )


def add_input(builder: Lowering, layer: Input, shape: Shape) -> Tensor:
    with reported(), builder.enter(layer):
        x = builder.input(layer.name, shape, builder.input_dtype(layer.dtype))
        builder.calls.append(LoweredCall(builder.scope, layer, [], x))
    return x


def lower_on(
    builder: Lowering, network: Network, inputs: Sequence[Tensor], arguments: Sequence[Tensor] = ()
) -> Lowered:
    """Lower the network on `inputs`. The graph takes `arguments`, if the inputs were computed from those."""
    with reported():
        try:
            nest = network.lower(builder, list(inputs))
        except (KimportError, *MALFORMED) as error:
            raise LayerFailures([in_layer("the model", error)]) from error
    outputs, names = [], _output_names(network)
    for y, name in zip(leaves(nest, Tensor), names, strict=True):
        with builder.within((Frame(name, "Output", -1),)):
            outputs.append(builder.to_float(y) if y.dtype in FLOATS else y)
    if any(y in builder.spectra for y in outputs):
        raise UnsupportedError("an output holds complex numbers; kimport can only return their size or parts")
    graph = builder.finish(arguments or inputs, [y.with_mask(None) for y in outputs], names)
    return Lowered(graph, refill(nest, Tensor, outputs), builder.weights, builder.calls, builder.assumptions)


def _output_names(network: Network) -> list[str]:
    """A dict's keys, or the layers' names, numbered from the second time that one occurs."""
    refs = leaves(network.outputs, Ref)
    if isinstance(network.outputs, dict) and len(network.outputs) == len(refs):
        return sorted(network.outputs)
    names: dict[str, None] = {}
    for ref in refs:
        names[numbered(network.calls[ref.call].layer, names)] = None
    return list(names)
