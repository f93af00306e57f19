"""The config that Keras would have saved for a script's model."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any

from kimport.errors import UnsupportedError
from kimport.graph import Tensor
from kimport.interpreter.unknowns import Unknown
from kimport.layers.nests import map_leaves
from kimport.scripts.keras_objects import LayerObject, ModelObject, Node, direct_layers, is_from_script

Entry = dict[str, Any]

_ENTRY_STEPS = 10  # a layer counts at each of its places
OBJECT = "object"  # the key under which an entry holds the script's layer, where its code is needed
SUBCLASS = "subclass"  # and the name of a class that adds nothing to a built-in but arguments


def entry_of(layer: LayerObject, name: str = "") -> Entry:
    layer.session.spend(_ENTRY_STEPS)
    config = {"name": name or layer.saved_name, "trainable": layer.own("trainable") is not False}
    if layer.has_own_code:
        own = {
            key: value
            for key, value in layer.config.items()
            if key == "dtype" or key.endswith("_regularizer")
        }
        return {"class_name": layer.kind.name, "config": own | config, OBJECT: layer}
    entry = base_entry(layer)
    entry["config"] |= config
    return entry


def base_entry(layer: LayerObject) -> Entry:
    """Of the built-in class that a layer is, or extends."""
    if layer.base_doubt is not None:
        raise UnsupportedError(layer.base_doubt.explanation())
    if layer.entry:
        return {**layer.entry, "config": dict(layer.entry["config"])}
    if isinstance(layer, ModelObject):
        class_name = "Sequential" if layer.is_sequential else "Functional"
        config = _sequential(layer) if layer.is_sequential else _functional(layer)
    else:
        class_name = layer.class_name
        config = map_leaves(layer.config, LayerObject, entry_of)
    entry = {
        "class_name": class_name,
        "module": "keras.layers",
        "config": {"name": layer.saved_name, **config},
    }
    return {**entry, SUBCLASS: layer.kind.name} if is_from_script(layer.kind) else entry


def _distinct_names(layers: Iterable[LayerObject]) -> dict[LayerObject, str]:
    names: dict[LayerObject, str] = {}
    taken: set[str] = set()
    for layer in dict.fromkeys(layers):
        name = layer.saved_name
        while name in taken:
            name += "_"
        names[layer] = name
        taken.add(name)
    return names


def running_layers(model: ModelObject) -> object:
    """What a Sequential model runs. In tf.keras, one without an input runs a repeated layer once."""
    stack = model.stack.value
    if isinstance(stack, tuple) and model.tensors.value == () and model.session.rules.repeats_need_an_input:
        return stack if _starts_with_embedding(model) else tuple(dict.fromkeys(stack))
    return stack


def _starts_with_embedding(layer: LayerObject) -> bool:
    """That layer declares an input, whatever its arguments."""
    if isinstance(layer, ModelObject):
        return any(map(_starts_with_embedding, direct_layers(layer)[:1]))
    return layer.class_name == "Embedding"


def _sequential(model: ModelObject) -> Entry:
    stack, tensors = running_layers(model), model.tensors.value
    if (cause := model.session.first_unknown(stack)) is not None:
        raise UnsupportedError(f"which layers the model has depends on an unknown: {cause.explanation()}")
    assert isinstance(stack, tuple)
    start = model.session.wiring.node_of(tensors[0]) if isinstance(tensors, tuple) and tensors else None
    layers = [start.layer, *stack] if start and start.layer not in stack else stack
    names = _distinct_names(layers)
    return {"layers": [entry_of(layer, names[layer]) for layer in layers]}


def _functional(model: ModelObject) -> Entry:
    if not model.graph_nodes or model.ends is None:
        cause = model.doubt.value
        raise UnsupportedError(
            cause.explanation() if isinstance(cause, Unknown) else "the model has no layers"
        )
    origins, names = model.session.wiring.origins, _distinct_names(model.graph_layers)
    calls: dict[LayerObject, list[Node]] = defaultdict(list)
    numbers = {}
    for node in sorted(model.graph_nodes, key=lambda node: node.layer.nodes.index(node)):
        numbers[node] = len(calls[node.layer])
        calls[node.layer].append(node)

    def link(value: object, is_output: bool = False) -> list[Any]:
        _, node, place = origins[id(value)]
        layer = node.layer
        is_functional = isinstance(layer, ModelObject) and layer.ends is not None
        counts_from_one = is_output and is_functional and model.session.rules.counts_outputs_from_one
        return [names[layer], numbers[node] + counts_from_one, place]

    def as_tensor(value: object) -> Entry:
        return {"class_name": "__keras_tensor__", "config": {"keras_history": link(value)}}

    def stored(value: Any, as_link: Callable[[object], object] = as_tensor) -> Any:
        if id(value) in origins:
            return as_link(value)
        if isinstance(value, list | tuple):
            return [stored(item, as_link) for item in value]
        if isinstance(value, dict):
            return {key: stored(item, as_link) for key, item in value.items()}
        return value.value if isinstance(value, Tensor) else value

    def inbound(layer: LayerObject) -> list[Entry]:
        return [
            {"args": stored(n.args), "kwargs": stored(n.kwargs)} for n in calls[layer] if n.args or n.kwargs
        ]

    layers = [
        {**entry_of(layer, names[layer]), "name": names[layer], "inbound_nodes": inbound(layer)}
        for layer in model.graph_layers
    ]
    inputs, outputs = ([nest] if id(nest) in origins else nest for nest in model.ends)
    return {
        "layers": layers,
        "input_layers": stored(inputs, link),
        "output_layers": stored(outputs, lambda value: link(value, is_output=True)),
    }
