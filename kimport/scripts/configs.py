"""The config that Keras would have saved for a script's model, with the names that its layers had then."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from typing import Any

from kimport.errors import UnsupportedError
from kimport.formats.model_file import LayerLists, ObjectTree, Weights
from kimport.graph import Tensor
from kimport.interpreter.unknowns import Unknown
from kimport.layers.nests import map_leaves
from kimport.scripts.keras_objects import LayerObject, ModelObject, Node, all_layers, is_from_script
from kimport.scripts.stored_weights import scopes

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


def _sequential(model: ModelObject) -> Entry:
    stack, tensors = model.stack.value, model.tensors.value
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
        counts_from_one = is_output and is_functional and model.session.keras.counts_outputs_from_one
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


def direct_layers(layer: LayerObject) -> list[LayerObject]:
    """Those that Keras lists as a model's or a custom layer's own. Wrapped layers are not among them."""
    if isinstance(layer, ModelObject) and layer.is_graph:
        stack = layer.stack.value if isinstance(layer.stack.value, tuple) else ()
        return [inner for inner in [*stack, *layer.graph_layers] if isinstance(inner, LayerObject)]
    return list(layer.attribute_layers()) if layer.has_own_code else []


def stored_names(stored: Weights | None) -> list[str]:
    """Of the model's own layers, where the file has them. Layers of one class come in Keras's order."""
    if isinstance(stored, LayerLists):
        return [name for name, _ in stored.layers]
    if not isinstance(stored, ObjectTree) or "layers" not in stored.children:
        return []
    groups = sorted(stored.children["layers"].children.items(), key=lambda item: _split(item[0])[1])
    return [group.name for _, group in groups if group.name]


def name_as_saved(model: ModelObject, stored: Weights | None) -> None:
    """Keras numbers a class's layers as they are made, from wherever the author's count stood."""
    own, names = list(dict.fromkeys(direct_layers(model))), stored_names(stored)
    outer = {model, *own}
    nested = [layer for layer in all_layers(model, direct_layers) if layer not in outer]
    for layer in [*own, *nested]:
        layer.saved_name = layer.name
    _align(own, names)
    _align(nested, scopes(stored) - set(names))


def _split(name: str) -> tuple[str, int]:
    found = re.fullmatch(r"(.*?)(?:_(\d{1,9}))?", name, re.DOTALL)
    assert found
    return found[1], int(found[2] or 0)


def _align(layers: list[LayerObject], names: Iterable[str]) -> None:
    given = {layer.name for layer in layers if not layer.prefix}
    made, saved = defaultdict(list), defaultdict(list)
    for layer in sorted(layers, key=lambda layer: layer.named_at):
        made[layer.prefix].append(layer)
    for name in sorted(set(names) - given, key=_split):
        saved[_split(name)[0]].append(name)
    for prefix, group in made.items():
        if prefix and len(group) == len(saved[prefix]):
            for layer, name in zip(group, saved[prefix], strict=True):
                layer.saved_name = name


def order_as_saved(model: ModelObject, stored: Weights | None) -> bool:
    """Operations count for the order of a model's layers, and releases make different numbers of them.

    So the file's order is taken where it has the names. Returns whether the order is beyond doubt.
    """
    layers, places = model.graph_layers, {name: place for place, name in enumerate(stored_names(stored))}
    if not any(layer.is_operation for layer in layers):
        return True
    named = iter(
        sorted((layer for layer in layers if layer.saved_name in places), key=lambda x: places[x.saved_name])
    )
    model.graph_layers = [next(named) if layer.saved_name in places else layer for layer in layers]
    unplaced = defaultdict(list)
    for layer in layers:
        if layer.saved_name not in places and _WEIGHTED.search(layer.kind.name):
            unplaced[layer.kind].append(layer.named_at)
    return all(order == sorted(order) for order in unplaced.values())


_WEIGHTED = re.compile("Dense|Conv|Normalization|LSTM|GRU|RNN|Bidirectional|Embedding|Attention|PReLU")
_WITHOUT_EFFECT = re.compile(r"(.*_)?input.*|.*dropout.*|gaussian_?noise|tf[._].*|top_level.*")


def differing_layers(model: ModelObject, stored: Weights | None) -> list[str]:
    """The kinds of layer that the script and the file have in different numbers, if it lists all."""
    if not isinstance(stored, LayerLists) or stored.numbered or all(arrays for _, arrays in stored.layers):
        return []
    own = dict.fromkeys(
        layer for layer in direct_layers(model) if not layer.is_operation and layer.class_name != "InputLayer"
    )
    if not model.is_graph:
        return []
    made = Counter(_split(layer.saved_name)[0].replace("_", "") for layer in own)
    inputs = {layer.name for layer in direct_layers(model) if layer.class_name == "InputLayer"}
    saved = Counter(
        _split(name)[0].replace("_", "")
        for name in stored_names(stored)
        if name not in inputs and not _WITHOUT_EFFECT.fullmatch(name)
    )
    return sorted(kind for kind in (made - saved) + (saved - made) if not _WITHOUT_EFFECT.fullmatch(kind))
