"""The methods of Keras's `Model` and `Sequential`, as a script sees them."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from kimport.interpreter.callbacks import call_back, is_callback
from kimport.interpreter.frames import Cell
from kimport.interpreter.objects import Instance
from kimport.interpreter.unknowns import Unknown
from kimport.layers.functions.context import Untranslatable
from kimport.scripts.keras_layers import build, start
from kimport.scripts.keras_objects import LayerObject, ModelObject, as_shapes, direct_layers


@dataclass(frozen=True)
class Saver:
    """A ModelCheckpoint."""

    path: object


def start_model(model: ModelObject, /, *arguments: Any, **keywords: Any) -> None:
    given = dict(zip(("inputs", "outputs", "name"), arguments, strict=False)) | keywords
    inputs, outputs = (given.pop(f"{key}s", given.pop(key, None)) for key in ("input", "output"))
    start(model, **given)
    if inputs is not None and outputs is not None:
        model.session.wiring.connect(model, inputs, outputs)


def start_sequential(
    model: ModelObject, layers: object = None, name: object = None, **others: object
) -> None:
    start(model, name=name, **others)
    model.is_sequential = True
    items = (
        () if layers is None else model.session.items([layers] if isinstance(layers, LayerObject) else layers)
    )
    for layer in [items] if isinstance(items, Unknown) else items:
        add(model, model.session.current(layer))


def build_model(model: ModelObject, input_shape: Any = None, *_: object, **__: object) -> None:
    build(model, input_shape)
    if not model.is_built and isinstance(input_shape, list | tuple):
        model.seen.append((as_shapes(input_shape), True))


def add(model: ModelObject, layer: object, rebuild: object = True) -> None:
    session = model.session
    if (node := session.wiring.node_of(layer)) and node.layer.class_name == "InputLayer":
        layer = node.layer
    if isinstance(layer, LayerObject):
        session.wiring.append(model, layer)
    else:
        if isinstance(layer, Instance) and layer.kind.unknown_base is not None:
            layer = layer.kind.unknown_base
        cause = session.derived(session.cause_in(layer, "what is added is no layer")).used_as_code()
        session.write(model.stack, cause)
        session.write(model.tensors, cause)


def pop(model: ModelObject, rebuild: object = True) -> None:
    for cell in (model.stack, model.tensors):
        if isinstance(cell.value, tuple):
            model.session.write(cell, cell.value[:-1])


def layers_of(model: ModelObject) -> object:
    session = model.session
    if (cause := session.first_unknown(model.stack.value, model.doubt.value)) is not None:
        return session.derived(cause, [model])
    layers = direct_layers(model)
    if model.is_sequential:
        return session.made([layer for layer in layers if layer.class_name != "InputLayer"])
    if any(layer.is_operation for layer in layers):
        unknown = session.unknown("which operations count as layers depends on the release of Keras")
        listing = session.derived(unknown, layers)
        # Those after the last operation keep their places from the end, and so does a lone input.
        after = itertools.takewhile(lambda layer: not layer.is_operation, reversed(layers))
        listing.members |= {-place: layer for place, layer in enumerate(after, 1)}
        if [layer for layer in layers if layer.class_name == "InputLayer"] == layers[:1]:
            listing.members[0] = layers[0]
        return listing
    if session.rules.shows_own_lists and model.is_graph:  # scripts shorten it
        model.cells["layers"] = Cell(layers, model.born)
    return session.made(layers)


def get_layer(model: ModelObject, name: object = None, index: object = None) -> object:
    if index is not None:
        return model.session.operator("[]", layers_of(model), index)
    if (cause := model.session.first_unknown(name, model.stack.value)) is not None:
        return model.session.derived(cause, [model])
    found = [layer for layer in direct_layers(model) if layer.name == name]
    if not found:
        raise Untranslatable(f"the model has no layer {name!r}")
    return found[0]


def train(model: ModelObject, /, *arguments: object, **keywords: object) -> Unknown:
    session, history = model.session, predict(model, *arguments, **keywords)
    session.trained.append(model)
    given = session.flattened([arguments, keywords])
    _call_back(model, session.within(given))
    session.draft(model, 1)
    for saver in given:
        if isinstance(saver, Saver):
            session.draft(model, 2, saver.path)
    return history


def _call_back(model: ModelObject, given: Sequence[object]) -> None:
    """Follow the callbacks among what `fit` is given."""
    session, callbacks = model.session, list(filter(is_callback, given))
    for value in given:
        if isinstance(value, Instance) and value.kind.make is None:
            callbacks += [value.find(name) for name, _ in value.kind.functions() if name.startswith("on_")]
    cause = session.unknown("a callback changes it during training")
    outer, session.is_in_fit = session.is_in_fit, True
    try:
        for callback in callbacks * 2:  # one may wait for what a later one does
            call_back(session, cause, callback)
    finally:
        session.is_in_fit = outer


def predict(model: ModelObject, /, *arguments: object, **keywords: object) -> Unknown:
    model.session.wiring.note_inputs(model, [keywords.get("x", next(iter(arguments), None))])
    return model.session.unknown("it is what a model gives for data")


def save(model: object, filepath: object = None, *_: object, **__: object) -> None:
    if isinstance(model, ModelObject):
        model.session.draft(model, 2, filepath).is_frozen = True


def load(model: ModelObject, filepath: object = None, by_name: object = False, **_: object) -> Unknown:
    model.session.draft(model, 2, filepath).by_name |= by_name is True
    return model.session.unknown("it is the status of loading")


def private_layers(model: ModelObject) -> Unknown:
    cause = model.session.unknown("kimport does not follow a model's private lists")
    return model.session.derived(cause, [model])
