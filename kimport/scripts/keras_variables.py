"""The variables that a script makes, and how they become the weights of its layers."""

from typing import TYPE_CHECKING, Any

import numpy as np

from kimport.graph import Tensor
from kimport.interpreter.frames import Closure
from kimport.interpreter.objects import Instance
from kimport.interpreter.unknowns import Unknown
from kimport.lambdas.traced import declare
from kimport.layers.functions.context import Untranslatable
from kimport.layers.lowering import Lowering
from kimport.layers.nests import leaves
from kimport.scripts.configs import base_entry
from kimport.scripts.data_shapes import shape_of, with_shape
from kimport.scripts.keras_objects import WEIGHT_LISTS, LayerObject, ModelObject, Variable, as_shapes

if TYPE_CHECKING:
    from kimport.scripts.session import Session


def _new_variable(holder: LayerObject | None, name: object, shape: object, trainable: bool) -> Variable:
    if isinstance(shape, Unknown):
        raise Untranslatable(shape.explanation())
    if holder is None:
        raise Untranslatable("it is a variable outside a layer")
    session = holder.session
    items = session.items([shape] if isinstance(shape, int) else shape)
    sizes = tuple(
        session.size(size, holder, "a size of a weight")
        for size in ([items] if isinstance(items, Unknown) else items)
    )
    if not all(isinstance(size, int) and size >= 0 for size in sizes):
        cause = f": {holder.demands[0].unknown.explanation()}" if holder.demands else ""
        raise Untranslatable(f"the shape of a weight is not known{cause}")
    name = name.replace("/", "_") if isinstance(name, str) else ""
    return Variable(name, sizes, session.wiring.graph.input(name, sizes, "float32"), trainable)


def make_variable(
    session: "Session", /, initial_value: Any = None, *arguments: object, **keywords: Any
) -> object:
    value = keywords.get("value", keywords.get("initializer", initial_value))
    if isinstance(value, Variable):
        return value
    if isinstance(value, Closure | Instance):
        value = session.call(value, [keywords["shape"]] if "shape" in keywords else [])
    if isinstance(value, int | float | list | tuple):
        value = session.call(session.symbol("numpy.array"), [value])
    value = value.value if isinstance(value, Tensor) and value.value is not None else value
    value = np.array(value) if isinstance(value, int | float) else value
    if (shape := shape_of(value)) is None:
        raise Untranslatable("the shape of a variable is not known")
    trainable = (
        keywords.get("trainable", next((x for x in arguments[:1] if isinstance(x, bool)), True)) is not False
    )
    passed = (x for _, values, _ in reversed(session.calls) for x in values.values())
    holder = next((x for x in passed if isinstance(x, LayerObject)), None)
    made = _new_variable(holder, keywords.get("name"), shape, trainable)
    if isinstance(value, np.ndarray):
        made.initial = value.astype("float32") if value.dtype.kind == "f" else value
    made.is_tracked = session.rules.tracks_backend_variables or "initializer" in keywords
    return made


def first_value(session: "Session", /, shape: Any, *_: object, name: object = None, **__: object) -> object:
    """What an initializer gives."""
    value = session.unknown("it is a weight's first value")
    value = with_shape(session, value, shape if isinstance(shape, list | tuple) else None)
    return make_variable(session, value, name=name) if session.rules.initializers_give_variables else value


def add_weight(layer: LayerObject, /, *arguments: Any, **keywords: Any) -> Variable:
    order = ["name", "shape", "dtype", "initializer", "regularizer", "trainable"]
    if layer.session.rules.add_weight_takes_shape_first:
        order = ["shape", "initializer", "dtype", "trainable"]
    elif arguments and not isinstance(arguments[0], str | None):
        order = ["shape", "initializer", "name", "trainable"]
    given = dict(zip(order, arguments, strict=False)) | keywords
    shape = () if given.get("shape") is None else given["shape"]
    variable = _new_variable(layer, given.get("name"), shape, given.get("trainable") is not False)
    variable.owner = layer
    if isinstance(given.get("regularizer"), dict | Unknown):
        layer.config[f"{variable.name or 'weight'}_regularizer"] = (
            given["regularizer"] if isinstance(given["regularizer"], dict) else {"class_name": "unknown"}
        )
    weights = layer.own(WEIGHT_LISTS[not variable.trainable])
    if not isinstance(weights, list):
        raise Untranslatable("its list of weights is unknown")
    weights.append(variable)
    return variable


def adopt(layer: LayerObject, name: str, value: object) -> None:
    """A variable becomes a layer's weight by being listed, or from tf.keras on, by being an attribute."""
    layer.session.flattened([value])  # counts its size
    for variable in leaves(value, Variable) if not isinstance(value, dict) else ():
        is_listed = name in WEIGHT_LISTS
        if variable.owner is None and (
            is_listed or (variable.is_tracked and layer.session.rules.tracks_variables)
        ):
            variable.owner = layer
            weights = layer.own(WEIGHT_LISTS[not variable.trainable])
            if not is_listed and isinstance(weights, list):
                weights.append(variable)
        if variable.owner is layer and not variable.name and not is_listed:
            variable.name = name


def weights_of(trainable: bool | None, layer: LayerObject) -> object:
    is_custom = not (layer.class_name or isinstance(layer, ModelObject))
    if is_custom and trainable is not None and layer.session.rules.shows_own_lists:
        return layer.own(WEIGHT_LISTS[not trainable])
    if isinstance(layer, ModelObject) or (is_custom and layer.attribute_layers()):
        return layer.session.unknown("kimport does not list the weights of nested layers")
    every = [*_declared(layer), *layer.listed_weights()]
    return layer.session.made(
        [x for flag in (True, False) for x in every if x.trainable == flag and trainable in (None, flag)]
    )


def named_weight(name: str, layer: LayerObject) -> object:
    if name == "bias" and layer.config.get("use_bias") is False:
        return None
    found = [variable for variable in _declared(layer) if variable.name == name]
    return (
        found[0] if len(found) == 1 else layer.session.unknown(f"kimport finds no {name} in {layer.name!r}")
    )


def _declared(layer: LayerObject) -> list[Variable]:
    """The weights of its built-in class."""
    session = layer.session
    if not layer.class_name:
        return []
    if layer.built_for is None and layer.class_name == "Embedding":
        layer.built_for = (None, None)
    if layer.built_for is None:
        raise Untranslatable(f"the weights of {layer.name!r} are used before it is built")
    scratch = Lowering(limits=session.graph.limits)
    declare(scratch, session.dialect.read(base_entry(layer), ("weights#",)), *as_shapes(layer.built_for))
    return [
        Variable(
            name,
            spec.keras_shape,
            session.wiring.graph.input(name, spec.keras_shape, "float32"),
            spec.trainable,
            layer,
            path[1:],
        )
        for path, specs in scratch.weights.items()
        for name, spec in specs.items()
    ]
