"""Python's built-in functions."""

import functools

import numpy as np

from kimport.graph import FLOATS, Tensor
from kimport.layers.functions import conversion as to
from kimport.layers.functions.context import (
    Complex,
    Context,
    DType,
    Fields,
    StaticShape,
    Unknown,
)  # fmt: skip
from kimport.layers.functions.conversion import Symbol
from kimport.layers.functions.elementwise import dtype_range
from kimport.layers.functions.indexing import dict_key
from kimport.layers.functions.names import call, canonical
from kimport.layers.functions.operators import as_text, binary, truth
from kimport.layers.functions.table import choose, define, offer

_CLASSES: dict[str, type | tuple[type, ...]] = {
    "python.list": list, "python.tuple": tuple, "python.dict": dict, "python.int": int, "python.long": int,
    "python.float": float, "python.bool": bool, "python.str": str, "tf.Tensor": Tensor,
}  # fmt: skip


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
    return (
        abs(x)
        if isinstance(x, int | float)
        else call(context, "tf.abs" if isinstance(x, Complex) else "numpy.abs", x)
    )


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
    return functools.reduce(functools.partial(binary, context, "*"), [1, *sizes])
