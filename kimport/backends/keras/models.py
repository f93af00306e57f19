"""Finish a stage: from its graph to Keras's calls, and from those to a model."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

from kimport.backends.keras.nodes import Inexpressible, LayerCall
from kimport.backends.keras.operations import Translation, holder, input_link
from kimport.backends.keras.preparation import prepared
from kimport.backends.keras.stage import Stage
from kimport.backends.keras.training import weight_settings
from kimport.backends.keras.wiring import KerasCall, KerasLayer, Link, Wiring
from kimport.graph import FLOATS, Builder, Node, Tensor, TensorType, ops, passes
from kimport.layers.base import Layer
from kimport.layers.nests import leaves, refill
from kimport.layers.network import Network, Ref

_DEEPEST = 900  # Keras follows a model's calls by recursion


def wire(
    stage: Stage, inputs: Sequence[Tensor], outputs: Any, structure: Any = None, owner: Layer | None = None
) -> Wiring:
    """The calls in Keras from these inputs to a nest of outputs. `structure` has a Ref for each input."""
    stage.states = []
    graph = stage.finish(inputs, leaves(outputs, Tensor))
    for node in graph.walk():
        if isinstance(node.op, ops.State):
            raise Inexpressible(node.scope, "carries its state in a way that no Keras 3 layer does")
    graph = prepared(passes.rewrite(graph, partial(_held_weight, stage)))
    links = [input_link(x.node.op.name, x.type) for x in inputs]  # type: ignore[attr-defined]
    made = Translation(graph, links, stage.float_dtype).outputs
    names = ["output"] * len(made)
    if isinstance(owner, Network):
        names = [owner.calls[ref.call].layer for ref in leaves(owner.outputs, Ref)]
    ends = refill(
        outputs,
        Tensor,
        (_ending_in_layer(link, name, stage.float_dtype) for link, name in zip(made, names, strict=True)),
    )
    if structure is not None:
        return Wiring(refill(structure, Ref, links), ends)
    return Wiring(links[0] if len(links) == 1 else links, ends)


def as_model(stage: Stage, wiring: Wiring, owner: Layer, name: str) -> KerasLayer:
    if wiring.depth > _DEEPEST:
        stage.note(f"it is {wiring.depth} layers deep; raise sys.setrecursionlimit to load it")
    settings = stage.model_settings()
    if owner.kind not in ("Sequential", "Pipeline"):
        return wiring.as_functional(name, settings)
    if wiring.is_chain:
        return wiring.as_sequential(name, stage.layer_settings())
    stage.note("it is a functional model, since a Sequential one holds a plain chain only")
    return wiring.as_functional(name, settings)


def _held_weight(stage: Stage, graph: Builder, node: Node, inputs: list[Any]) -> Tensor | None:
    """A weight that no stock layer holds gets a layer of its own. Statistics become constants."""
    op = node.op
    if not isinstance(op, ops.Weight):
        return None
    array = stage.job.params[op.path][op.name]
    if not op.trainable or op.type.dtype not in FLOATS:
        return graph.constant(array, op.type.dtype)
    path = tuple(frame.name for frame in node.scope)
    spec = stage.weights[path][op.name]
    names = stage.names_inside(node.scope)
    owner = stage.job.layers.get(path)
    settings = stage.layer_settings(node.scope)
    settings |= weight_settings(owner, op.name) if owner else {}
    layer = holder("_".join([*names, op.name]), spec.to_keras(array), settings)
    kind = TensorType((1, *layer.config["output_shape"]), stage.float_dtype)
    (y,) = graph.emit(LayerCall(layer, [[], {}], [kind], keeps_rows=False))
    y = graph.cast(graph.squeeze(y, 0 if spec.keras_shape else [0, 1]), op.type.dtype)
    if spec.layout == "depthwise":
        y = graph.reshape(y, [*spec.keras_shape[:-2], 1, spec.shape[0]])
    return y if spec.layout == "plain" else graph.transpose(y, [-1, -2, *range(y.rank - 2)])


def _ending_in_layer(link: Link, name: str, dtype: str) -> Link:
    """A layer gives an output its name, and Keras refuses a model that has none."""
    layer = link.call.layer
    if not (layer.is_operation or layer.class_name == "InputLayer"):
        return link
    return Link(KerasCall(KerasLayer("Identity", {"dtype": dtype}, name), [link], {}), 0, link.type)
