"""The attributes and methods of the values that code handles."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from kimport.graph import FLOATS, Tensor
from kimport.layers.functions import conversion as to
from kimport.layers.functions import shaping
from kimport.layers.functions.context import (
    Callee,
    Context,
    DType,
    Fields,
    Scope,
    StaticShape,
    Unknown,
    Untranslatable,
    describe,
)  # fmt: skip
from kimport.layers.functions.conversion import Symbol
from kimport.layers.functions.indexing import delete_item, get_item
from kimport.layers.functions.names import aliases, resolve
from kimport.layers.functions.operators import binary, equal
from kimport.layers.functions.selection import dtype_range
from kimport.layers.functions.table import FUNCTIONS, offer

# The first that fits names a value's methods in the table.
_KINDS: list[tuple[type, str]] = [
    (Tensor, "Tensor"), (np.ndarray, "Tensor"), (StaticShape, "Shape"), (list, "list"), (tuple, "list"),
    (dict, "dict"), (str, "str"), (Scope, "Scope"),
]  # fmt: skip


@dataclass(frozen=True)
class _Method(Callee):
    name: str  # in the table
    owner: object

    def call(self, context: Context, arguments: Sequence[object], keywords: Mapping[str, object]) -> object:
        function = FUNCTIONS[self.name]
        if isinstance(self.owner, np.ndarray):
            result = function.call(context.for_constants(), [self.owner, *arguments], keywords)
            return to.as_numpy_shares(self.name, self.owner, to.to_python(result))
        return function.call(context, [self.owner, *arguments], keywords)


def attribute(context: Context, owner: object, name: str) -> object:
    if isinstance(owner, Symbol):
        return resolve(context, f"{owner.path}.{name}")
    properties = _properties(context, owner, name)
    if name in properties:
        return properties[name]
    kind = next((word for kind, word in _KINDS if isinstance(owner, kind)), "")
    if f"{kind}.{name}" in FUNCTIONS:
        return _Method(f"{kind}.{name}", owner)
    if type(owner) is str and owner.partition(".")[0] in aliases():  # a module, named in custom_objects
        return resolve(context, f"{owner}.{name}")
    raise Untranslatable(f"the attribute {name[:40]!r} of {describe(owner)} is not supported")


def _properties(context: Context, owner: object, name: str) -> Mapping[str, object]:
    match owner:
        case Tensor() | np.ndarray() if name == "T":
            return {name: _Method("K.transpose", owner).call(context, [], {})}
        case np.ndarray():
            return {
                "shape": owner.shape,
                "ndim": owner.ndim,
                "size": owner.size,
                "dtype": DType(owner.dtype.name),
            }
        case Tensor() if name == "shape" and context.semantics.library == "theano":
            return {name: shaping.shape(context, owner)}
        case Tensor() if name in ("shape", "_keras_shape"):
            return dict.fromkeys(["shape", "_keras_shape"], shaping.static_shape(context, owner))
        case Tensor() if name == "size":
            return {name: shaping.size(context, owner)}
        case Tensor():
            return {"ndim": owner.rank, "dtype": DType(owner.dtype), "_keras_mask": owner.mask}
        case StaticShape():
            return {"ndims": len(owner), "rank": len(owner), "dims": list(owner)}
        case DType() if name in ("min", "max") and owner not in ("bool", "string"):
            return dict(zip(["min", "max"], dtype_range(owner), strict=True))
        case DType():
            return dict.fromkeys(["name", "base_dtype", "as_numpy_dtype"], owner) | {
                "is_floating": owner in FLOATS
            }
        case Fields(values):
            return values
        case int() | Unknown():  # a Dimension of TensorFlow 1
            return {"value": owner}
    return {}


@offer("python.hasattr")
def has_attribute(context: Context, owner: object, name: str) -> bool:
    """What kimport lacks may well have existed, so that is refused, not denied."""
    if not isinstance(owner, Tensor):
        raise to.refuse(owner, "a tensor")
    if name == "get_shape" and context.on_theano():
        return False
    if name == "_keras_shape":
        if context.semantics.marks_shapes and owner.node.scope == context.graph.scope:
            raise Untranslatable("only some functions of Keras left `_keras_shape` on their results")
        return context.semantics.marks_shapes
    return attribute(context, owner, name) is not None


@offer("python.getattr")
def get_attribute(context: Context, owner: object, name: str, *default: object) -> object:
    """As for `hasattr`, the default is never used in place of what kimport lacks."""
    return attribute(context, owner, name)


@offer("Shape.concatenate")
def concatenate_shapes(context: Context, first: list[object], second: list[object]) -> StaticShape:
    return StaticShape([*first, *second])


def _mutable(value: object) -> list[object]:
    if not isinstance(value, list):
        raise to.refuse(value, "a list")
    return value


@offer("list.append")
def append(context: Context, items: object, item: object) -> None:
    _mutable(items).append(item)


@offer("list.extend")
def extend(context: Context, items: object, more: list[object]) -> None:
    _mutable(items).extend(more)


@offer("list.insert")
def insert(context: Context, items: object, index: int, item: object) -> None:
    _mutable(items).insert(index, item)


@offer("list.pop")
def pop(context: Context, items: object, index: int = -1) -> object:
    return _mutable(items).pop(index)


@offer("list.reverse")
def reverse(context: Context, items: object) -> None:
    _mutable(items)[:] = to.items(context, items)[::-1]


@offer("list.index")
def index_of(context: Context, items: list[object], item: object) -> int:
    return [equal(context, item, candidate) for candidate in items].index(True)


@offer("list.remove")
def remove(context: Context, items: object, item: object) -> None:
    del _mutable(items)[index_of(context, to.items(context, items), item)]


@offer("dict.get")
def look_up(context: Context, entries: object, key: object, default: object = None) -> object:
    return get_item(context, entries, key) if binary(context, "in", key, entries) else default


@offer("dict.pop")
def take_out(context: Context, entries: object, key: object, *default: object) -> object:
    if default and not binary(context, "in", key, entries):
        return default[0]
    value = get_item(context, entries, key)
    delete_item(context, entries, key)
    return value


@offer("dict.keys", "entries", part=0)
@offer("dict.values", "entries", part=1)
@offer("dict.{items,iteritems}", "entries", part=slice(None))
def contents(context: Context, entries: object, *, part: int | slice) -> list[object]:
    return [(key, get_item(context, entries, key))[part] for key in to.items(context, entries)]
