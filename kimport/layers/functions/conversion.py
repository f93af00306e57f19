"""Turn the values that code passes into what a function's annotations ask for."""

import math
import types
import typing
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from kimport.graph import DTYPES, INTEGERS, Array, Extent, Operand, Tensor, ops
from kimport.layers.functions.context import (
    GRAPH_STEP,
    Callee,
    Context,
    DType,
    Fields,
    MissingGlobal,
    OpenSize,
    Stream,
    Untranslatable,
    describe,
)  # fmt: skip

MAX_RANK = 32
_DTYPE_ALIASES = {
    "float": "float32", "half": "float16", "double": "float64", "int": "int32", "long": "int64",
    "bool_": "bool", "float_": "float64", "single": "float32",
}  # fmt: skip


@dataclass(frozen=True)
class Symbol:
    """A dotted name as the code wrote it: a module, or a function of the table."""

    path: str
    builtin: Callee | None = field(default=None, compare=False)  # where the interpreter supplies it


def refuse(value: object, expected: str) -> Untranslatable:
    if isinstance(value, Symbol) and "." not in value.path:  # a number called K or T, not the module
        return MissingGlobal(value.path)
    found = value.path if isinstance(value, Symbol) else describe(value)
    return Untranslatable(f"expected {expected}, but has {found}")


def is_symbolic(context: Context, value: object) -> bool:
    """Whether a value is a tensor, or a nested list that holds one."""
    if isinstance(value, list | tuple):
        context.spend(1 + len(value) // 16)
        return any(is_symbolic(context, item) for item in value)
    return isinstance(value, Tensor | OpenSize)


def operand(context: Context, value: object) -> Operand:
    """A tensor, or a constant that will follow the dtype of the tensors it meets."""
    match value:
        case Tensor():
            return value.with_mask(None)
        case OpenSize(size):
            return size
        case int() if not -(1 << 63) <= value < 1 << 63:
            return float(value)
        case int() | float() | np.generic():
            return value
        case np.ndarray():
            context.spend(value.size // 256)
            return value.copy()  # code may assign to the array later
        case list() | tuple() | range() if is_symbolic(context, value):
            context.spend(len(value) * GRAPH_STEP)
            return context.graph.stack([operand(context, item) for item in value], 0)
        case list() | tuple() | range():
            context.spend(len(value) // 4)
            return np.array([operand(context, item) for item in value], dtype=None if value else "int64")
    raise refuse(value, "a tensor or a number")


def tensor(context: Context, value: object) -> Tensor:
    given = operand(context, value)
    if isinstance(given, np.ndarray) and given.dtype == np.float64:
        return context.graph.constant(given, context.graph.float_dtype)
    return context.graph.tensor(given)


def constant(context: Context, value: object) -> Array:
    given = operand(context, value)
    known = given.value if isinstance(given, Tensor) else np.asarray(given)
    if known is None:
        raise refuse(given, "a value that is known before the model runs")
    return known


def number(context: Context, value: object) -> float:
    known = constant(context, value)
    if known.size != 1:
        raise refuse(value, "one number")
    single: float = known.item()
    return single


def integer(context: Context, value: object) -> int:
    known = number(context, value)
    if not math.isfinite(known) or known != int(known):
        raise refuse(known, "a whole number")
    return int(known)


def flag(context: Context, value: object) -> bool:
    return value is not None and bool(number(context, value))


def truth(context: Context, value: object) -> bool:
    if isinstance(value, OpenSize):
        return context.conventions.open_size == "number"
    if isinstance(value, Tensor) and value.value is None:
        raise Untranslatable("it branches on a tensor's values, which only tf.where or K.switch can do here")
    return bool(number(context, value) if isinstance(value, Tensor | np.ndarray) else value)


def text(context: Context, value: object) -> str:
    if not isinstance(value, str):
        raise refuse(value, "text")
    return value


def dtype(context: Context, value: object) -> DType:
    name = value.path if isinstance(value, Symbol) else text(context, value)
    name = _DTYPE_ALIASES.get(name, name)
    if name not in DTYPES:
        raise Untranslatable(f"kimport has no dtype {name[:40]!r}")
    # A model that is run in float64 stays in it; one in half precision keeps the float32 that it asks for.
    return DType("float64" if (name, context.graph.float_dtype) == ("float32", "float64") else name)


def extent(context: Context, value: object) -> Extent:
    """A size, as an integer if it is known."""
    given = operand(context, value)
    if not isinstance(given, Tensor) or given.value is not None:
        return integer(context, given)
    if any(size not in (1, None) for size in given.shape):
        raise refuse(given, "one size")
    size = element(context, given, 0) if given.rank == 1 else given
    while isinstance(size.node.op, ops.Cast) and size.node.operands[0].dtype in INTEGERS:
        size = size.node.operands[0]  # lets the shape rules see which axis the size was read from
    return context.graph.extent(size) if size.static is None else size.static


def element(context: Context, vector: Tensor, index: int) -> Tensor:
    """One value of a vector of sizes. Looking back through how it was made keeps known sizes known."""
    graph, op, inputs = context.graph, vector.node.op, vector.node.operands
    context.spend(GRAPH_STEP)
    known = all(x.rank == 0 or (x.rank == 1 and x.shape[0] is not None) for x in inputs)
    if known and isinstance(op, ops.ExpandDims):
        return inputs[0]
    if known and isinstance(op, ops.Concat):
        for part in inputs:
            if index < (part.shape[0] or 0):
                return element(context, part, index)
            index -= part.shape[0] or 0
    if known and isinstance(op, ops.Pointwise):
        picked = (element(context, x, index * (x.shape != (1,))) if x.rank else x for x in inputs)
        return graph.apply(op, *picked)
    return graph.gather(vector, index, 0)


def items(context: Context, value: object) -> list[object]:
    """What a `for` loop over the value would see."""
    match value:
        case Fields(values):
            return list(values.values())
        case Stream():
            context.spend(len(value) // 4)
            taken, value[:] = list(value), []
            return taken
        case list() | tuple() | range() | dict() | str():
            context.spend(len(value) // 4)
            return list(value)
        case np.ndarray() if value.ndim:
            context.spend(len(value))
            return value.tolist() if value.ndim == 1 else list(value)
        case Tensor(rank=1, shape=(int(length),)):
            return [element(context, value, index) for index in context.repeat(length)]
        case Tensor(shape=(int(length), *_)):
            return [context.graph.gather(value, index, 0) for index in context.repeat(length)]
    raise refuse(value, "a sequence whose length is known")


def _one_or_many(context: Context, value: object) -> list[object]:
    single = isinstance(value, int | float | np.generic | OpenSize)
    single = single or (isinstance(value, Tensor | np.ndarray) and not value.shape)
    return [value] if single else items(context, value)


def integers(context: Context, value: object) -> list[int]:
    return [integer(context, item) for item in _one_or_many(context, value)]


def extents(context: Context, value: object) -> list[Extent]:
    listed = _one_or_many(context, value)
    context.spend(len(listed))
    return [extent(context, item) for item in listed]


def shape(context: Context, value: object) -> tuple[Extent, ...]:
    sizes = extents(context, value)
    if len(sizes) > MAX_RANK or any(isinstance(size, int) and size < -1 for size in sizes):
        raise Untranslatable("a shape has a negative size or too many axes")
    return tuple(sizes)


def pairs(context: Context, value: object) -> list[tuple[Extent, Extent]]:
    rows = [extents(context, row) for row in items(context, value)]
    if any(len(row) != 2 for row in rows):
        raise Untranslatable("expected a pair of sizes for each axis")
    return [(before, after) for before, after in rows]


def tensors(context: Context, value: object) -> list[Tensor]:
    listed = items(context, value)
    if not listed:
        raise Untranslatable("expected tensors, but has an empty list")
    context.spend(len(listed) * GRAPH_STEP)
    return context.graph.promote([operand(context, item) for item in listed])


def tensors_in(context: Context, nest: object) -> list[Tensor]:
    """The tensors of a nest that holds nothing else, in the order of `nests.leaves`."""
    context.spend(1)
    if isinstance(nest, dict):
        nest = [nest[key] for key in sorted(nest)]
    if isinstance(nest, list | tuple) and nest:
        return [x for item in nest for x in tensors_in(context, item)]
    if not isinstance(nest, Tensor):
        raise refuse(nest, "a tensor")
    return [nest]


def to_python(value: object) -> object:
    """A result computed from constants alone, as NumPy would return it."""
    if isinstance(value, list | tuple):
        return type(value)(map(to_python, value))
    if not isinstance(value, Tensor):
        return value
    if value.value is None:
        raise Untranslatable("kimport cannot compute this constant: it is too large, or not plain arithmetic")
    return np.array(value.value) if value.rank else value.value.item()


def as_numpy_shares(function: str, source: object, result: object) -> object:
    """Where NumPy's function gives a view of `source`, assigning to either array must show in both."""
    word = function.rpartition(".")[2]
    if not isinstance(source, np.ndarray) or not isinstance(result, np.ndarray):
        return result
    if word in _RESHAPING_VIEWS and source.dtype == result.dtype:
        return source.reshape(result.shape)
    if word in _OTHER_VIEWS:  # these are copies here, so neither may change any more
        source.flags.writeable = result.flags.writeable = False
    return result


_RESHAPING_VIEWS = ("reshape", "ravel", "squeeze", "expand_dims", "asarray")
_OTHER_VIEWS = ("transpose", "swapaxes", "moveaxis", "flip", "fliplr", "flipud", "rot90")

Sizes = tuple[Extent, ...]
Pairs = list[tuple[Extent, Extent]]
Converter = Callable[[Context, object], object]


def _members(hint: object) -> frozenset[object]:
    is_union = typing.get_origin(hint) in (typing.Union, types.UnionType)
    return frozenset(typing.get_args(hint) if is_union else [hint])


_BY_HINT: dict[object, Converter] = {
    object: lambda _, value: value,
    Tensor: tensor, Operand: operand, Extent: extent, DType: dtype, Sizes: shape, Pairs: pairs,
    int: integer, float: number, bool: flag, str: text,
    list[int]: integers, list[Extent]: extents, list[Tensor]: tensors, list[object]: items,
}  # fmt: skip
_CONVERTERS = {_members(hint): convert for hint, convert in _BY_HINT.items()}


def converter(hint: object) -> Converter:
    members = _members(hint)
    convert = _CONVERTERS[members - {types.NoneType}]
    if types.NoneType not in members:
        return convert
    return lambda context, value: None if value is None else convert(context, value)
