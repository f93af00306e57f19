"""Python's built-in functions, and the attributes and methods of the values that code handles."""

import functools
import re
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
from kimport.layers.functions.elementwise import dtype_range
from kimport.layers.functions.indexing import dict_key, get_item
from kimport.layers.functions.names import aliases, call, canonical, resolve
from kimport.layers.functions.operators import as_text, binary, equal, truth
from kimport.layers.functions.table import FUNCTIONS, choose, define, offer

# The first that fits names a value's methods in the table.
_KINDS: list[tuple[type, str]] = [
    (Tensor, "Tensor"), (np.ndarray, "Tensor"), (StaticShape, "Shape"), (list, "list"), (tuple, "list"),
    (dict, "dict"), (str, "str"), (Scope, "Scope"),
]  # fmt: skip
_CLASSES: dict[str, type | tuple[type, ...]] = {
    "python.list": list, "python.tuple": tuple, "python.dict": dict, "python.int": int, "python.long": int,
    "python.float": float, "python.bool": bool, "python.str": str, "tf.Tensor": Tensor,
}  # fmt: skip


@dataclass(frozen=True)
class _Method(Callee):
    function: Callee
    owner: object

    def call(self, context: Context, arguments: Sequence[object], keywords: Mapping[str, object]) -> object:
        if isinstance(self.owner, np.ndarray):
            return to.to_python(
                self.function.call(context.for_constants(), [self.owner, *arguments], keywords)
            )
        return self.function.call(context, [self.owner, *arguments], keywords)


def attribute(context: Context, owner: object, name: str) -> object:
    if isinstance(owner, Symbol):
        return resolve(context, f"{owner.path}.{name}")
    properties = _properties(context, owner, name)
    if name in properties:
        return properties[name]
    kind = next((word for kind, word in _KINDS if isinstance(owner, kind)), "")
    if f"{kind}.{name}" in FUNCTIONS:
        return _Method(FUNCTIONS[f"{kind}.{name}"], owner)
    if type(owner) is str and owner.partition(".")[0] in aliases():  # a module, named in custom_objects
        return resolve(context, f"{owner}.{name}")
    raise Untranslatable(f"the attribute {name[:40]!r} of {describe(owner)} is not supported")


def _properties(context: Context, owner: object, name: str) -> Mapping[str, object]:
    match owner:
        case Tensor() | np.ndarray() if name == "T":
            return {name: _Method(FUNCTIONS["K.transpose"], owner).call(context, [], {})}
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


@offer("python.len")
def length(context: Context, value: object) -> object:
    if isinstance(value, Tensor):
        return context.graph.size(value, 0)
    return (
        len(value) if isinstance(value, list | tuple | dict | str | range) else len(to.items(context, value))
    )


@offer("python.{range,xrange}")
def whole_numbers(context: Context, *bounds: int) -> range:
    return range(*bounds)


@offer("python.{list,iter} Shape.as_list list.copy", "items=()")
def as_list(context: Context, items: list[object]) -> list[object]:
    return items


@offer("python.tuple", "items=()")
def as_tuple(context: Context, items: list[object]) -> tuple[object, ...]:
    return tuple(items)


@offer("tf.TensorShape", "dims")
def as_shape(context: Context, items: list[object]) -> StaticShape:
    return StaticShape(items)


@offer("Tensor.tolist")
def to_list(context: Context, x: Tensor) -> object:
    context.spend(to.constant(context, x).size)
    return to.constant(context, x).tolist()


@offer("python.reversed")
def backwards(context: Context, items: list[object]) -> list[object]:
    return items[::-1]


@offer("python.sorted")
def in_order(context: Context, items: list[object], *, reverse: bool = False) -> list[object]:
    def compare(a: object, b: object) -> int:
        context.spend(1)
        return truth(context, binary(context, ">", a, b)) - truth(context, binary(context, "<", a, b))

    return sorted(items, key=functools.cmp_to_key(compare), reverse=reverse)


@offer("python.enumerate")
def numbered(context: Context, items: list[object], start: int = 0) -> list[object]:
    return list(enumerate(items, start))


@offer("python.zip")
def side_by_side(context: Context, *columns: list[object]) -> list[object]:
    return list(zip(*columns, strict=False))


@offer("python.map")
def mapped(context: Context, function: object, *columns: list[object]) -> list[object]:
    return [call(context, function, *row) for row in zip(*columns, strict=False)]


@offer("python.reduce functools.reduce")
def folded(context: Context, function: object, items: list[object], *initial: object) -> object:
    return functools.reduce(functools.partial(call, context, function), [*initial, *items])


@offer("python.sum")
def total(context: Context, items: list[object], start: object = 0) -> object:
    context.spend(len(items))
    return functools.reduce(functools.partial(binary, context, "+"), items, start)


@offer("python.max", "", symbol=">")
@offer("python.min", "", symbol="<")
def extreme(context: Context, *values: object, symbol: str) -> object:
    best, *others = to.items(context, values[0] if len(values) == 1 else values)
    for value in others:
        best = value if truth(context, binary(context, symbol, value, best)) else best
    return best


@offer("python.any", "items", every=False)
@offer("python.all", "items", every=True)
def holds(context: Context, items: list[object], *, every: bool) -> bool:
    return (all if every else any)(truth(context, item) for item in items)


@offer("python.abs")
def magnitude(context: Context, x: object) -> object:
    return abs(x) if isinstance(x, int | float) else call(context, "numpy.abs", x)


@offer("python.round")
def rounded(context: Context, x: float, digits: int | None = None) -> float:
    if digits is not None and abs(digits) > 20:
        raise to.refuse(digits, "at most 20 digits")
    return round(x, digits)


@offer("python.{int,long}", "x", dtype="int64")
@offer("python.float", "x", dtype="float32")
def as_number(context: Context, x: object, *, dtype: str) -> object:
    if isinstance(x, Unknown) or (isinstance(x, Tensor) and x.value is None):
        return context.graph.cast(to.tensor(context, x), dtype)
    return (int if dtype == "int64" else float)(x[:100] if isinstance(x, str) else to.number(context, x))


@offer("python.divmod")
def quotient_and_rest(context: Context, x: object, y: object) -> tuple[object, object]:
    return binary(context, "//", x, y), binary(context, "%", x, y)


@offer("python.pow", "x, y", symbol="**")
@offer("operator.mul", "x, y", symbol="*")
@offer("operator.add", "x, y", symbol="+")
def operation(context: Context, x: object, y: object, *, symbol: str) -> object:
    return binary(context, symbol, x, y)


@offer("python.slice")
def make_slice(context: Context, *bounds: object) -> slice:
    return slice(*bounds)


@offer("python.str")
def spelled(context: Context, value: object) -> str:
    return as_text(value)


define("python.bool", truth)


@offer("python.isinstance")
def is_instance(context: Context, value: object, classes: object) -> bool:
    listed = to.items(context, classes) if isinstance(classes, tuple) else [classes]
    names = [
        canonical(c.path, context.semantics) or c.path if isinstance(c, Symbol) else None for c in listed
    ]
    return any(isinstance(value, choose(name, _CLASSES, "a test for the class")) for name in names)


@offer("python.type")
def class_of(context: Context, value: object) -> Symbol:
    names = {list: "list", tuple: "tuple", dict: "dict", int: "int", float: "float", str: "str", bool: "bool"}
    return Symbol(names.get(type(value), "tf.Tensor" if isinstance(value, Tensor) else "object"))


@offer("python.dict")
def make_dict(context: Context, pairs: object = ()) -> dict[object, object]:
    rows = list(pairs.items()) if isinstance(pairs, dict) else pairs
    return {
        dict_key(key): value for key, value in (to.items(context, row) for row in to.items(context, rows))
    }


@offer("np.{finfo,iinfo}")
def limits_of(context: Context, dtype: DType) -> Fields:
    lowest, highest = dtype_range(dtype)
    precision = (
        {"eps": float(np.finfo(dtype).eps), "tiny": float(np.finfo(dtype).tiny)} if dtype in FLOATS else {}
    )
    return Fields({"min": lowest, "max": highest, **precision})


@offer("Shape.num_elements math.prod")
def element_count(context: Context, sizes: list[object]) -> object:
    return functools.reduce(functools.partial(binary, context, "*"), sizes, 1)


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


@offer("dict.keys", "entries", part=0)
@offer("dict.values", "entries", part=1)
@offer("dict.{items,iteritems}", "entries", part=slice(None))
def contents(context: Context, entries: object, *, part: int | slice) -> list[object]:
    return [(key, get_item(context, entries, key))[part] for key in to.items(context, entries)]


@offer("str.format")
def fill_in(context: Context, template: str, *values: object) -> str:
    context.spend(len(template))
    remaining = iter(values)
    return re.sub(r"\{[^{}]*\}", lambda _: as_text(next(remaining, "")), template)


@offer("str.lower")
def lower_case(context: Context, text: str) -> str:
    return as_text(text).lower()


@offer("str.upper")
def upper_case(context: Context, text: str) -> str:
    return as_text(text).upper()
