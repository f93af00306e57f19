"""Choose the reader for one entry of a config. Names resolve through closed tables only."""

from dataclasses import replace
from typing import Any

from kimport.dialects import keras1
from kimport.dialects.context import Context, Reader, SavedLayer, common_fields
from kimport.dialects.custom import user_code
from kimport.dialects.custom.namesakes import sign_of_custom_class
from kimport.dialects.custom.well_known import read_known_class
from kimport.dialects.dtypes import with_integer_dtype
from kimport.dialects.models import networks
from kimport.dialects.readers import (
    attention,
    feature_columns,
    preprocessing,
    quantization,
    recurrent,
    refused,
)
from kimport.dialects.readers.optimization import read_optimized
from kimport.errors import InvalidFileError, UnsupportedError
from kimport.graph import Frame, describe_scope
from kimport.layers.base import Layer, Path, Unsupported
from kimport.layers.failures import MALFORMED, LayerFailures, in_layer
from kimport.layers.records import record_classes

READERS: dict[str, Reader] = {
    "InputLayer": networks.read_input,
    "Merge": keras1.read_merge,
    **recurrent.READERS,
    **attention.READERS,
    **preprocessing.READERS,
    **quantization.READERS,
    **refused.READERS,
    **feature_columns.READERS,
}


def read_entry(context: Context, entry: Any, path: Path) -> Layer:
    """The entry's layer, named as `path` ends. One that cannot run becomes an Unsupported."""
    if not isinstance(entry, dict) or not isinstance(entry.get("class_name"), str):
        raise InvalidFileError(f"expected a layer with a class_name, but found {str(entry)[:80]}")
    config = entry.get("config")
    config = {"layers": config} if isinstance(config, list) else config or {}
    source = context.sources[path] = SavedLayer(entry["class_name"], config, path, entry)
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


def _read_operation(context: Context, source: SavedLayer) -> Layer | None:
    name = source.class_name
    # Keras 3 has operations that are named as layers are, but only a layer says whether it is trainable.
    is_layer = (
        name != "Merge" and "trainable" in source.config and (name in READERS or name in record_classes())
    )
    if is_layer or name == "InputLayer" or networks.is_model(source.entry):
        return None
    from kimport.dialects.readers import operations  # its table of functions is slow to import

    return operations.read_operation(context, source)


def _read(context: Context, source: SavedLayer) -> Layer:
    if layer := user_code.read_given(context, source):
        return layer
    return with_integer_dtype(context, source, _read_by_class(context, source))


def _read_by_class(context: Context, source: SavedLayer) -> Layer:
    if layer := _read_operation(context, source):
        return layer
    name = source.class_name
    if networks.is_model(source.entry):
        return networks.read_network(context, source)
    sign = None
    is_known = name in READERS or name in record_classes()
    if is_known and name not in context.options.custom_objects:  # there the user may name kimport's class
        sign = sign_of_custom_class(context, source)
    if is_known and not sign:
        if context.era.is_early or name in keras1.KEPT_IN_KERAS2:
            source = context.sources[source.path] = replace(
                source, config=keras1.modernize(context, name, source.config)
            )
        if name in READERS:
            return READERS[name](context, source)
        return context.record(record_classes()[name], source)
    if layer := read_optimized(context, source) or read_known_class(context, source):
        return layer
    despite = f" (it has a built-in's name, but {sign})" if sign else ""
    raise UnsupportedError(
        f"{name} is a custom class{despite}, whose code is not in the file. Give the author's source "
        f"with script= (--script), or your own with custom_objects={{{name!r}: ...}} or --custom FILE.py"
    )
