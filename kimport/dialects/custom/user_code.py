"""Custom code: what the user gives in `custom_objects`, by layer, class or function name."""

from collections.abc import Mapping
from typing import Any

from msgspec.structs import replace

from kimport.dialects.context import Context, SavedLayer, common_fields, is_keras_own
from kimport.dialects.custom.well_known import weight_count
from kimport.dialects.weights.layouts import layout_of
from kimport.errors import InputError
from kimport.formats.model_file import StoredArray
from kimport.layers.activations import COMPOSED, NATIVE, Activation, ActivationField
from kimport.layers.base import Layer, Path, Unsupported, walk
from kimport.layers.custom import UserLayer, takes_config
from kimport.layers.failures import blamed_on_author
from kimport.layers.network import Network, transform_network

# Classes whose whole work is a function of their inputs, which such a function may therefore replace.
_FUNCTION_CLASSES = ("Lambda", "Merge", "Activation", "TFOpLambda", "SlicingOpLambda", "TensorFlowOpLayer")


def _look_up(context: Context, *names: object) -> Any:
    """The entry under the first of these names, with or without the package that Keras registered it in."""
    given = context.options.custom_objects
    spellings = (
        spelled for name in names if isinstance(name, str) for spelled in (name, name.rpartition(">")[2])
    )
    return next((given[name] for name in spellings if name in given), None)


def _is_layer_class(value: object) -> bool:
    return isinstance(value, type) and issubclass(value, Layer)


def read_given(context: Context, source: SavedLayer) -> Layer | None:
    if not context.options.custom_objects or not source.path or source.class_name == "InputLayer":
        return None
    by_name = _look_up(context, source.config.get("name"), source.name)
    # A layer's name may happen to be that of a constant or an activation, which is then not meant for it.
    is_code = (
        source.class_name in _FUNCTION_CLASSES
        or not is_keras_own(source.entry)
        or "trainable" not in source.config
    )
    if isinstance(by_name, Layer) or (
        callable(by_name) and (is_code or _is_layer_class(by_name) or takes_config(by_name))
    ):
        return _as_layer(context, source, by_name)
    by_class = _look_up(context, source.class_name, source.entry.get("registered_name"))
    if by_class is None or (
        _is_layer_class(by_class)
        and source.class_name in by_class.keras_classes
        and by_class.__module__.startswith("kimport.")
    ):
        return None
    return _as_layer(context, source, by_class)


def _as_layer(context: Context, source: SavedLayer, value: Any) -> Layer:
    if isinstance(value, Layer):
        return replace(value, name=source.name, keras_class=source.class_name)
    if _is_layer_class(value):
        # The user's class says which settings matter.
        keys = {*value.__struct_fields__, *value.keras_keys}
        with blamed_on_author(value):
            return context.record(value, source, {k: v for k, v in source.config.items() if k in keys})
    if isinstance(value, str):
        return Activation(_activation_name(value), **common_fields(source))
    if not callable(value) or isinstance(value, type):
        raise InputError(
            f"custom_objects gives {value!r:.80} for the layer {source.name!r} ({source.class_name}). "
            "Give a function of (config, weights, inputs) or a subclass of kimport.Layer; a Keras class "
            "cannot run here."
        )
    return UserLayer(value, source.config, **common_fields(source))


def _activation_name(name: str) -> str:
    if name not in NATIVE and name not in COMPOSED:
        known = ", ".join(sorted([*NATIVE, *COMPOSED]))
        raise InputError(f"custom_objects names the activation {name!r}, but there are only {known}")
    return name


def given_activation(context: Context, name: str, path: Path) -> ActivationField | None:
    value = _look_up(context, name)
    if isinstance(value, str):
        return _activation_name(value)
    return None if value is None else _as_layer(context, SavedLayer(name, {}, path), value)


def with_stored_weights(context: Context, network: Network) -> Network:
    """Give each function of the user the arrays of its layer, and hold known classes against theirs."""
    wanted = {
        path: layer
        for path, layer in walk(network)
        if (isinstance(layer, UserLayer) and takes_config(layer.function)) or weight_count(layer) is not None
    }
    if not wanted or context.file.weights is None:
        return network
    arrays = layout_of(context, network).own_arrays(wanted)
    return transform_network(
        network, lambda path, layer: _fitted(layer, arrays[path]) if path in arrays else layer
    )


def _fitted(layer: Layer, arrays: Mapping[str, StoredArray]) -> Layer:
    shapes = {name: array.shape for name, array in arrays.items()}
    if isinstance(layer, UserLayer):
        return replace(layer, weight_shapes=shapes)
    if (
        len(shapes) == weight_count(layer)
        and len(set(shapes.values())) <= 1
        and all(len(s) == 1 for s in shapes.values())
    ):
        return layer
    reason = (
        f"{layer.kind} is a custom class, and its weights {list(shapes.values())} are not those of the class "
        f"that kimport knows by that name. Give it with custom_objects={{{layer.kind!r}: ...}} "
        "or --custom FILE.py"
    )
    return Unsupported(reason, name=layer.name, keras_class=layer.keras_class)
