"""The record classes: find one by name, make it from untrusted fields, and write it as JSON data and back."""

import base64
import functools
import importlib
import math
import re
import typing
from collections.abc import Mapping, Sequence
from typing import Any

import msgspec
import numpy as np

from kimport.errors import InvalidFileError, UnsupportedError
from kimport.graph.values import DTYPES, numpy_dtype
from kimport.layers.base import Layer, Record

# Every module that defines records: the closed table that a file's class names resolve through.
FAMILIES = tuple(
    f"kimport.layers.{family}"
    for family in """
        activations adaptive attention audio base categories cells composite contrast convolution core custom
        feature_columns images local lookups merging network normalization optimized parts pixel_scalings
        pooling projections published quantization recurrent regularization rescaling reshaping tabular
        tokenizing vectorization wrappers
    """.split()  # noqa: SIM905
)
# These bring the table of functions, which is slow to import, so they wait until a model holds code.
CODE = (
    "kimport.layers.functions.context",
    "kimport.layers.functions.layer",
    "kimport.lambdas.layer",
    "kimport.lambdas.traced",
)

Built = typing.TypeVar("Built", bound=Layer)
_SURROGATE = re.compile("[\ud800-\udfff]")


@functools.cache
def field_types(kind: type[msgspec.Struct]) -> dict[str, Any]:
    return {field.name: field.type for field in msgspec.structs.fields(kind)}


@functools.cache
def field_defaults(kind: type[msgspec.Struct]) -> dict[str, Any]:
    return {field.name: field.default for field in msgspec.structs.fields(kind)}


@functools.cache
def _required_fields(kind: type[msgspec.Struct]) -> list[str]:
    return [field.name for field in msgspec.structs.fields(kind) if field.required]


def build(kind: type[Built], fields: Mapping[str, Any]) -> Built:
    """A layer whose fields have been checked against their types."""
    types = field_types(kind)
    checked = {name: _check(name, value, types[name]) for name, value in fields.items()}
    if missing := [name for name in _required_fields(kind) if name not in fields]:
        raise InvalidFileError(f"its config is incomplete: it has no {', '.join(map(repr, missing))}")
    return kind(**checked)


def _check(name: str, value: Any, annotation: Any) -> Any:
    items = value if isinstance(value, tuple) and value else [value]
    if all(isinstance(item, _layer_types(annotation)) for item in items):
        return value
    try:
        return msgspec.convert(value, annotation, strict=False)
    except msgspec.ValidationError as error:
        raise InvalidFileError(f"its {name} cannot be {str(value)[:80]}: {error}") from None


@functools.cache
def _layer_types(annotation: Any) -> tuple[type, ...]:
    if isinstance(annotation, type) and issubclass(annotation, Layer):
        return (annotation,)
    return tuple(kind for part in typing.get_args(annotation) for kind in _layer_types(part))


def encode(value: Any, own: list[Any] | None = None) -> Any:
    """JSON data for a layer or a field. Every JSON object in it has one key, which names its type.

    The user's own code is refused, or else added to `own`, and the data holds its place there.
    """
    if isinstance(value, np.generic):
        value = value.item()
    # A named tuple, say, would lose its class as data.
    is_kept = (
        own is not None and isinstance(value, tuple | list | dict | int | str) and _has_users_class(value)
    )
    match value:
        case _ if is_kept:
            pass
        case float() if not math.isfinite(value):
            return {"float": repr(value)}
        case str() if _SURROGATE.search(value):  # from a vocabulary that is not UTF-8; JSON cannot hold it
            return {"text": encode(value.encode(errors="surrogatepass"))}
        case None | bool() | int() | float() | str():
            return value
        case list():
            return [encode(item, own) for item in value]
        case tuple():
            return {"tuple": [encode(item, own) for item in value]}
        case dict():
            return {"dict": [[encode(key, own), encode(item, own)] for key, item in value.items()]}
        case slice():
            return {"slice": encode([value.start, value.stop, value.step], own)}
        case bytes():
            return {"bytes": base64.b64encode(value).decode()}
        case np.ndarray() if value.dtype.name in DTYPES:
            return {"array": [value.dtype.name, list(value.shape), encode(value.ravel().tolist())]}
        case Record() if _record_class(type(value).__name__) is type(value):
            return {
                type(value).__name__: {
                    name: encode(getattr(value, name), own) for name in value.__struct_fields__
                }
            }
        case Layer() if own is not None:  # its fields may hold kimport's records
            return {"own_layer": encode([type(value), msgspec.structs.asdict(value)], own)}
    if value is Ellipsis:
        return {"ellipsis": None}
    if own is not None:
        own.append(value)
        return {"own": len(own) - 1}
    raise UnsupportedError(
        f"the model holds your own code ({getattr(value, '__name__', type(value).__name__)}), and a stored "
        "file holds data only. Keep loading the Keras file with custom_objects=, or export the model."
    )


def _has_users_class(value: object) -> bool:
    return type(value).__module__.partition(".")[0] not in ("builtins", "kimport")


def decode(data: Any, own: Sequence[Any] = ()) -> Any:
    """The inverse of `encode`. Data of another form raises one of `failures.MALFORMED` or a KimportError."""
    if isinstance(data, list):
        return [decode(item, own) for item in data]
    if not isinstance(data, dict):
        return data
    ((tag, body),) = data.items()
    if own and tag == "own":
        return own[body]
    if own and tag == "own_layer":
        users_class, settings = decode(body, own)
        return users_class(**settings)
    if tag in _DECODERS:
        return _DECODERS[tag](decode(body, own))
    kind = _record_class(tag)
    if kind is None or not body.keys() <= field_types(kind).keys():
        raise UnsupportedError(f"it holds a form of {tag} that this kimport does not know. Upgrade kimport.")
    fields = {name: decode(item, own) for name, item in body.items()}
    return build(kind, fields) if issubclass(kind, Layer) else msgspec.convert(fields, kind)


_DECODERS: dict[str, typing.Callable[[Any], Any]] = {
    "float": float,
    "tuple": tuple,
    "dict": dict,
    "slice": lambda ends: slice(*ends),
    "bytes": base64.b64decode,
    "text": lambda data: data.decode(errors="surrogatepass"),
    "array": lambda parts: np.array(parts[2], numpy_dtype(DTYPES[DTYPES.index(parts[0])])).reshape(parts[1]),
    "ellipsis": lambda _: Ellipsis,
}


@functools.cache
def records_in(modules: tuple[str, ...]) -> dict[str, type[Record]]:
    """The record classes that these modules define, by name."""
    return {
        name: kind
        for module in map(importlib.import_module, modules)
        for name, kind in vars(module).items()
        if isinstance(kind, type) and issubclass(kind, Record) and kind.__module__ == module.__name__
    }


def _record_class(name: str) -> type[Record] | None:
    return records_in(FAMILIES).get(name) or records_in(CODE).get(name)


@functools.cache
def record_classes() -> dict[str, type[Layer]]:
    """The record that reads each Keras class."""
    layers = (kind for kind in records_in(FAMILIES).values() if issubclass(kind, Layer))
    return {name: kind for kind in layers for name in vars(kind).get("keras_classes", {})}
