"""Choose the reader for one entry of a config. Names resolve through closed tables only."""

import functools
import re
from dataclasses import replace
from typing import Any

from kimport.dialects import custom, extended, keras1, maths, networks, recurrent
from kimport.dialects.context import Context, Source, common_fields, is_keras_own
from kimport.errors import InvalidFileError, UnsupportedError
from kimport.graph import Frame, describe_scope
from kimport.layers.base import Layer, Path, Unsupported, layer_classes
from kimport.layers.failures import MALFORMED, LayerFailures, in_layer

READERS: dict[str, recurrent.Reader] = {
    "InputLayer": networks.read_input,
    "Merge": keras1.read_merge,
    **recurrent.READERS,
    **extended.READERS,
}
_ERA_RULES = {**maths.ERA_RULES, **extended.ERA_RULES}
# Standalone Keras had no such classes, so there one of these names is somebody's own layer.
_LATER_CLASSES = re.compile(
    r".*Attention|(Layer|Group|Unit|RMS|Spectral|)Normalization|Einsum.*|Random.*|Adaptive.*|Re(scal|siz)ing|.*Crop"
    r"|.*Spectrogram|Ternary.*|Identity|Conv1DTranspose|DepthwiseConv1D|ConvLSTM[13]D"
)


@functools.cache
def record_classes() -> dict[str, type[Layer]]:
    return {name: kind for kind in layer_classes() for name in vars(kind).get("keras_classes", {})}


def era_fields(context: Context, kind: type[Layer], fields: dict[str, Any]) -> dict[str, Any]:
    rule = _ERA_RULES.get(kind)
    return rule(context, fields) if rule else {}


def read_entry(context: Context, entry: Any, path: Path) -> Layer:
    """The entry's layer, named as `path` ends. One that cannot run becomes an Unsupported."""
    if not isinstance(entry, dict) or not isinstance(entry.get("class_name"), str):
        raise InvalidFileError(f"expected a layer with a class_name, but found {str(entry)[:80]}")
    config = entry.get("config")
    config = {"layers": config} if isinstance(config, list) else config or {}
    source = context.sources[path] = Source(entry["class_name"], config, path, entry)
    try:
        context.options.limits.check("layers", len(context.sources), "layers")
        context.options.limits.check("nesting", len(path), "layers inside each other")
        try:
            return _read(context, source)
        except UnsupportedError as error:
            return Unsupported(str(error), **common_fields(source))
    except (InvalidFileError, *MALFORMED) as error:
        scope = tuple(Frame(name, source.class_name, 0) for name in path)
        raise LayerFailures([in_layer(describe_scope(scope), error)]) from error


def _read_operation(context: Context, source: Source) -> Layer | None:
    name = source.class_name
    # Keras 3 has operations that are named as layers are, but only a layer says whether it is trainable.
    is_layer = (
        name != "Merge" and "trainable" in source.config and (name in READERS or name in record_classes())
    )
    if is_layer or name == "InputLayer" or networks.is_model(source.entry):
        return None
    from kimport.dialects import operations  # its table of functions is slow to import

    return operations.read_operation(context, source)


def _read(context: Context, source: Source) -> Layer:
    if layer := custom.read_given(context, source) or _read_operation(context, source):
        return layer
    name = source.class_name
    if networks.is_model(source.entry):
        return networks.read_network(context, source)
    lacks_later = context.era.is_standalone and context.era.backend != "tensor_flow.js"
    is_built_in = is_keras_own(source.entry) and not (lacks_later and _LATER_CLASSES.fullmatch(name))
    if is_built_in and (name in READERS or name in record_classes()):
        if context.era.is_early or name in keras1.KEPT_IN_KERAS2:
            source = context.sources[source.path] = replace(
                source, config=keras1.modernize(context, name, source.config)
            )
        return (
            READERS[name](context, source)
            if name in READERS
            else context.record(record_classes()[name], source)
        )
    if layer := custom.read_well_known(context, source):
        return layer
    raise UnsupportedError(
        f"{name} is a custom class, whose code is not in the file. Give it with "
        f"custom_objects={{{name!r}: ...}} or --custom FILE.py"
    )
