"""Hold the names and the order of a script's layers against those in the file."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable

from kimport.formats.model_file import LayerLists, ModelFile, ObjectTree, Weights
from kimport.scripts.keras_objects import (
    LayerObject,
    ModelObject,
    all_layers,
    direct_layers,
)
from kimport.scripts.stored_weights import scopes

_WEIGHTED = re.compile("Dense|Conv|Normalization|LSTM|GRU|RNN|Bidirectional|Embedding|Attention|PReLU")
_WITHOUT_EFFECT = re.compile(r"(.*_)?input.*|.*dropout.*|gaussian_?noise|tf[._].*|top_level.*")


def _stored_names(stored: Weights | None) -> list[str]:
    """Of the model's own layers, where the file has them. Layers of one class come in Keras's order."""
    if isinstance(stored, LayerLists):
        return [name for name, _ in stored.layers]
    if not isinstance(stored, ObjectTree) or "layers" not in stored.children:
        return []
    groups = sorted(stored.children["layers"].children.items(), key=lambda item: _split(item[0])[1])
    return [group.name for _, group in groups if group.name]


def name_as_saved(model: ModelObject, file: ModelFile, by_name: bool) -> None:
    """Keras numbers a class's layers as they are made, from wherever the author's count stood."""
    own, names = list(dict.fromkeys(direct_layers(model))), _stored_names(file.weights)
    outer = {model, *own}
    nested = [layer for layer in all_layers(model, direct_layers) if layer not in outer]
    for layer in [*own, *nested]:
        layer.saved_name = layer.name
    if not by_name:
        _align(own, names)
        _align(nested, scopes(file) - set(names))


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
    layers, places = model.graph_layers, {name: place for place, name in enumerate(_stored_names(stored))}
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


def differing_layers(model: ModelObject, stored: Weights | None) -> list[str]:
    """The kinds of layer that the script and the file have in different numbers, if it lists all."""
    if not isinstance(stored, LayerLists) or stored.numbered or all(arrays for _, arrays in stored.layers):
        return []
    if not model.is_graph:
        return []
    layers = {layer for layer in direct_layers(model) if not layer.is_operation}
    inputs = {layer for layer in layers if layer.class_name == "InputLayer"}
    made = Counter(_split(layer.saved_name)[0].replace("_", "") for layer in layers - inputs)
    names = set(_stored_names(stored)) - {layer.name for layer in inputs}
    saved = Counter(_split(name)[0].replace("_", "") for name in names if not _WITHOUT_EFFECT.fullmatch(name))
    return sorted(kind for kind in (made - saved) + (saved - made) if not _WITHOUT_EFFECT.fullmatch(kind))
