"""Python's built-in functions."""

import functools
import itertools
import math
from fractions import Fraction

import numpy as np

from kimport.graph import FLOATS, Tensor
from kimport.interpreter.formatting import formatted
from kimport.interpreter.methods import WithKeywords, element_count, make_dict, method
from kimport.interpreter.operators import binary
from kimport.layers.functions import attributes, names
from kimport.layers.functions import conversion as to
from kimport.layers.functions.context import (
    Complex,
    Context,
    DType,
    Fields,
    OpenSize,
    StaticShape,
    Stored,
    Stream,
    Untranslatable,
)  # fmt: skip
from kimport.layers.functions.conversion import Symbol, truth
from kimport.layers.functions.names import Partial, call, candidates
from kimport.layers.functions.selection import dtype_range
from kimport.layers.functions.table import Table, choose

_CLASSES: dict[str, type | tuple[type, ...]] = {
    "python.list": list, "python.tuple": tuple, "python.dict": dict, "python.int": int, "python.long": int,
    "python.float": float, "python.bool": bool, "python.str": str, "tf.Tensor": Tensor,
    "np.ndarray": np.ndarray, "tf.TensorShape": StaticShape,
}  # fmt: skip
_CONSTANTS = {"None": None, "True": True, "False": False, "Ellipsis": Ellipsis}  # names in Python 2

BUILTINS = Table()
offer = BUILTINS.offer


def is_builtin(name: str) -> bool:
    return f"python.{name}" in BUILTINS or name in _CONSTANTS


def _name_of(path: str) -> str:
    return candidates(path)[0]


def resolve(context: Context, path: str) -> object:
    """What a dotted name stands for, among Python's functions and the tensor functions."""
    found = _CONSTANTS[path] if path in _CONSTANTS else names.resolve(context, path)
    return Symbol(path, BUILTINS.get(_name_of(path))) if isinstance(found, Symbol) else found


def in_python2(callee: object) -> object:
    """A few built-in functions gave other results there."""
    name = _name_of(callee.path) if isinstance(callee, Symbol) else None
    return BUILTINS.get(f"python2.{name}", callee)


def attribute(context: Context, owner: object, name: str) -> object:
    if isinstance(owner, Symbol):
        return resolve(context, f"{owner.path}.{name}")
    if bound := method(owner, name):
        return bound
    if type(owner) is str and owner.partition(".")[0] in names.aliases():  # a module, named in custom_objects
        return resolve(context, f"{owner}.{name}")
    return attributes.attribute(context, owner, name)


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


@offer("python.next")
def first_left(context: Context, stream: object, *default: object) -> object:
    if not isinstance(stream, Stream):
        raise to.refuse(stream, "an iterator")
    return stream.pop(0) if stream else default[0]


@offer("python.list", "items=()", kind=list)
@offer("python.tuple", "items=()", kind=tuple)
@offer("python.iter", "items", kind=Stream)
@offer("tf.TensorShape", "dims", kind=StaticShape)
def collected(context: Context, items: list[object], *, kind: type) -> object:
    return kind(items)


@offer("python.reversed")
def backwards(context: Context, items: list[object]) -> list[object]:
    return items[::-1]


@offer("python.sorted")
def in_order(
    context: Context, items: list[object], *, key: object = None, reverse: bool = False
) -> list[object]:
    def compare(a: object, b: object) -> int:
        context.spend(1)
        return truth(context, binary(context, ">", a, b)) - truth(context, binary(context, "<", a, b))

    rank = functools.cmp_to_key(compare)
    return sorted(items, key=lambda x: rank(x if key is None else call(context, key, x)), reverse=reverse)


@offer("python.enumerate")
def numbered(context: Context, items: list[object], start: int = 0) -> list[object]:
    return list(enumerate(items, start))


@offer("python.zip")
def side_by_side(context: Context, *columns: list[object]) -> list[object]:
    return list(zip(*columns, strict=False))


@offer("python.map")
def mapped(context: Context, function: object, *columns: list[object]) -> list[object]:
    return [call(context, function, *row) for row in zip(*columns, strict=False)]


@offer("python.filter")
def filtered(context: Context, test: object, items: list[object]) -> list[object]:
    return [item for item in items if truth(context, item if test is None else call(context, test, item))]


@offer("itertools.product")
def every_choice(context: Context, *columns: list[object]) -> list[object]:
    context.spend(math.prod(map(len, columns)) * len(columns))
    return list(itertools.product(*columns))


@offer("itertools.combinations", "iterable, r")
def combinations(context: Context, items: list[object], count: int) -> list[object]:
    context.spend(count)
    context.spend(math.comb(len(items), count) * count)
    return list(itertools.combinations(items, count))


def with_arguments(context: Context, function: object, /, *arguments: object, **keywords: object) -> Partial:
    return Partial(function, arguments, keywords)


BUILTINS.enter("functools.partial", WithKeywords(with_arguments))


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


@offer("python2.python.round", "number, ndigits")
def rounded_away_from_zero(context: Context, x: float, digits: int = 0) -> float:
    """An exact half goes up once it is the least bit larger."""
    is_half = abs(digits) <= 20 and Fraction(x) * Fraction(10) ** digits % 1 == 0.5
    return float(rounded(context, math.nextafter(x, math.copysign(math.inf, x)) if is_half else x, digits))


@offer("python2.math.floor", "x", upward=False)
@offer("python2.math.ceil", "x", upward=True)
def whole_float(context: Context, x: float, *, upward: bool) -> float:
    return float(math.ceil(x) if upward else math.floor(x))


@offer("python.{int,long}", "x", dtype="int64")
@offer("python.float", "x", dtype="float32")
def as_number(context: Context, x: object, *, dtype: str) -> object:
    if isinstance(x, OpenSize) or (isinstance(x, Tensor) and x.value is None):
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


@offer("python.isinstance")
def is_instance(context: Context, value: object, classes: object) -> bool:
    listed = to.items(context, classes) if isinstance(classes, tuple) else [classes]
    paths = [_name_of(c.path) if isinstance(c, Symbol) else None for c in listed]
    if isinstance(value, Stored) and len(asked := {"python.list", "python.tuple"} & set(paths)) == 1:
        kind = str(asked.pop()).removeprefix("python.")
        context.graph.assume(f"a stored sequence is taken to be a {kind}; the file does not say")
        return True
    return any(isinstance(value, choose(name, _CLASSES, "a test for the class")) for name in paths)


@offer("python.type")
def class_of(context: Context, value: object) -> object:
    words = {list: "list", tuple: "tuple", dict: "dict", int: "int", float: "float", str: "str", bool: "bool"}
    kind = list if isinstance(value, Stored) else type(value)
    return resolve(context, words.get(kind, "tf.Tensor" if isinstance(value, Tensor) else "object"))


BUILTINS.enter("python.dict", WithKeywords(make_dict))


@offer("np.{finfo,iinfo}")
def limits_of(context: Context, dtype: DType) -> Fields:
    lowest, highest = dtype_range(dtype)
    precision = (
        {"eps": float(np.finfo(dtype).eps), "tiny": float(np.finfo(dtype).tiny)} if dtype in FLOATS else {}
    )
    return Fields({"min": lowest, "max": highest, **precision})


@offer("python.hasattr")
def has_attribute(context: Context, owner: object, name: str) -> bool:
    """What kimport lacks may well have existed, so that is refused, not denied."""
    if not isinstance(owner, Tensor):
        raise to.refuse(owner, "a tensor")
    if name == "get_shape" and not context.backend_conventions().has_static_shapes:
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


@offer("python.print")
def no_effect(context: Context, *values: object, end: object = None, sep: object = None) -> None:
    return None


offer("math.prod")(element_count)
offer("python.bool")(truth)
offer("python.str", "object")(formatted)
offer("python.format", "value, format_spec")(formatted)
