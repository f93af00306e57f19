"""Python's operators on numbers, sequences, NumPy constants and tensors, within bounds."""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from kimport.graph import FLOATS, Tensor
from kimport.interpreter.collections import Members, get_item, key_in
from kimport.interpreter.formatting import formatted, with_percent
from kimport.layers.functions import conversion as to
from kimport.layers.functions.context import (
    GRAPH_STEP,
    Complex,
    Context,
    OpenSize,
    Stored,
    Untranslatable,
    describe,
)
from kimport.layers.functions.elementwise import arithmetic, floor_divide, floor_of_quotient
from kimport.layers.functions.names import call

MAX_INTEGER_BITS = 1_100  # past the largest float

_ARITHMETIC: dict[str, tuple[Callable[[Any, Any], object], str | None]] = {
    "+": (operator.add, "add"),
    "-": (operator.sub, "subtract"),
    "*": (operator.mul, "multiply"),
    "/": (operator.truediv, "divide"),
    "//": (operator.floordiv, "floor_divide"),
    "%": (operator.mod, "mod"),
    "**": (operator.pow, "power"),
    "&": (operator.and_, "logical_and"),
    "|": (operator.or_, "logical_or"),
    "^": (operator.xor, "logical_xor"),
    "<<": (operator.lshift, None),
    ">>": (operator.rshift, None),
    "<": (operator.lt, "less"),
    "<=": (operator.le, "less_equal"),
    ">": (operator.gt, "greater"),
    ">=": (operator.ge, "greater_equal"),
    "==": (operator.eq, "equal"),
    "!=": (operator.ne, "not_equal"),
}
_UNARY: dict[str, tuple[Callable[[Any], object], str]] = {
    "-": (operator.neg, "negative"),
    "~": (operator.invert, "logical_not"),
}


def unary(context: Context, symbol: str, value: object) -> object:
    if symbol == "not":
        return not to.truth(context, value)
    if symbol == "+":
        return value
    python, function = _UNARY[symbol]
    return python(value) if isinstance(value, int | float) else _elementwise(context, function, value)


def binary(context: Context, symbol: str, left: object, right: object) -> object:
    match symbol:
        case "[]":
            return get_item(context, left, right)
        case "is" | "is not":
            return _identical(context, left, right) == (symbol == "is")
        case "in" | "not in":
            return _contains(context, right, left) == (symbol == "in")
        case "==" | "!=" if not _compares_values(context, left, right):
            return equal(context, left, right) == (symbol == "==")
        case "format":
            return formatted(context, left, to.text(context, right))
        case "classic/":
            return binary(context, "//" if _is_whole(left) and _is_whole(right) else "/", left, right)
        case "@":
            return call(context, "keras.ops.matmul", left, right)
        case _ if symbol not in _ARITHMETIC:
            return _in_place(context, symbol.removesuffix("="), left, right)
    python, function = _ARITHMETIC[symbol]
    if isinstance(left, Complex | complex) or isinstance(right, Complex | complex):
        return call(context, f"tf.{function}", left, right)
    if isinstance(left, int | float) and isinstance(right, int | float):
        _check_growth(symbol, left, right)
        return python(left, right)
    if function and any(isinstance(x, Tensor | OpenSize | np.ndarray) for x in (left, right)):
        return _elementwise(context, function, left, right)
    return _on_sequences(context, symbol, left, right)


def _in_place(context: Context, symbol: str, left: object, right: object) -> object:
    if isinstance(left, list) and symbol == "+" and not _may_be_array(left):
        left.extend(to.items(context, right))
        return left
    result = binary(context, symbol, left, right)
    if isinstance(left, list) and isinstance(result, list):
        left[:] = result
        return left
    if isinstance(left, np.ndarray) and isinstance(result, np.ndarray):
        left[...] = result
        return left
    return result


def _check_growth(symbol: str, left: float, right: float) -> None:
    if isinstance(left, int) and isinstance(right, int):
        bits = left.bit_length()
        grown = {"**": (bits - 1) * right, "<<": bits + right, "*": bits + right.bit_length()}
        if grown.get(symbol, bits) > MAX_INTEGER_BITS:
            raise Untranslatable("it computes an integer that is too large")


def _elementwise(context: Context, function: str, *values: object) -> object:
    context.spend(GRAPH_STEP)
    symbolic = to.is_symbolic(context, values)
    context = context if symbolic else context.for_constants()
    operands = [to.operand(context, value) for value in values]
    if function.startswith("logical") and any(context.graph.tensor(x).dtype != "bool" for x in operands):
        raise Untranslatable("&, |, ^ and ~ are supported on boolean tensors only")
    with context.metered():
        if function == "floor_divide" and context.conventions.floors_quotient:
            result = floor_of_quotient(context.graph, *context.graph.promote(operands))
        elif function == "floor_divide":
            result = floor_divide(context, *operands)
        else:
            result = arithmetic(function)(context.graph, *operands)
    return result if symbolic else to.to_python(result)


def _may_be_array(value: object) -> bool:
    """tf.keras stores a NumPy array as a list. One of integers is far more often a shape."""
    return isinstance(value, Stored) and any(isinstance(item, float) for item in value)


def _on_sequences(context: Context, symbol: str, left: object, right: object) -> object:
    match symbol, left, right:
        case ("+", Stored(), Stored()) | ("*", Stored(), int()) if _may_be_array(left):
            raise Untranslatable(
                f"a stored list may have been a NumPy array, for which {symbol} means something else"
            )
        case "+", list() | tuple() | range() as first, list() | tuple() | range() as second:
            # JSON makes every stored tuple a list, so the two must mix.
            joined = [*to.items(context, first), *to.items(context, second)]
            return joined if isinstance(first, list) else tuple(joined)
        case "+", str(start), str(end):
            context.spend(len(start + end) // 16)
            return start + end
        case "*", int(), list() | tuple() | str():
            return _on_sequences(context, symbol, right, left)
        case "*", list() | tuple() | str() as sequence, int(count):
            context.spend(len(sequence) * count // 4)
            return sequence * count
        case "%", str(template), _:
            return with_percent(context, template, right)
        case "<" | "<=" | ">" | ">=", str(), str():
            return _ARITHMETIC[symbol][0](left, right)
    for value in (left, right):
        if isinstance(value, to.Symbol):
            raise to.refuse(value, "a number")
    # Arithmetic that no list allows: tf.keras stores a NumPy array as a list.
    if (isinstance(left, list) or isinstance(right, list)) and symbol in ("+", "-", "*", "/", "//", "**"):
        return _elementwise(context, _ARITHMETIC[symbol][1] or "", left, right)
    raise Untranslatable(f"cannot compute {describe(left)} {symbol} {describe(right)}")


def _is_whole(value: object) -> bool:
    if isinstance(value, Tensor | np.ndarray):
        return str(value.dtype) not in FLOATS
    return isinstance(value, int | OpenSize)


def _identical(context: Context, left: object, right: object) -> bool:
    # Before TensorFlow 2 code only ever saw None. Since then it depends on the data, except on JAX.
    if any(isinstance(x, OpenSize) for x in (left, right)):
        context.graph.assume(
            "its code asks whether a size is None; Keras may have known it when it predicted. "
            "input_shapes= makes it known",
            changes_numbers=context.conventions.open_size == "none_or_number",
        )
    if context.conventions.open_size != "number":
        left, right = (None if isinstance(x, OpenSize) else x for x in (left, right))
    # Small numbers and names, such as in `axis is 1` or `mode is "sum"`, are one object in Python.
    by_value = isinstance(left, int | str | to.Symbol) and type(left) is type(right)
    return left == right if by_value else left is right


def _compares_values(context: Context, left: object, right: object) -> bool:
    """Whether `==` is elementwise. In TensorFlow 1 and Theano it asks if two tensors are one."""
    if not all(isinstance(x, Tensor | np.ndarray | int | float | list | tuple) for x in (left, right)):
        return False
    if isinstance(left, Tensor) or isinstance(right, Tensor):
        return context.conventions.equality_is_elementwise
    return isinstance(left, np.ndarray) or isinstance(right, np.ndarray)


def equal(context: Context, left: object, right: object) -> bool:
    context.spend(1)
    if isinstance(left, list | tuple) and isinstance(right, list | tuple):
        pairs = zip(left, right, strict=False)
        return len(left) == len(right) and all(equal(context, a, b) for a, b in pairs)
    if isinstance(left, dict) and isinstance(right, dict):
        return left.keys() == right.keys() and all(equal(context, left[key], right[key]) for key in left)
    if isinstance(left, OpenSize) or isinstance(right, OpenSize):
        # From TensorFlow 2 on, predict shows code the sizes of the data; before, it only ever saw None.
        with_number = isinstance(left, int) or isinstance(right, int)
        undecided = with_number or (context.conventions.open_size == "number" and None not in (left, right))
        if undecided and left != right and context.conventions.open_size != "none":
            raise Untranslatable("it branches on a size that is not known before the model runs")
        return left == right or _identical(context, left, right)
    plain = int | float | str | Tensor | to.Symbol
    return left == right if isinstance(left, plain) and isinstance(right, plain) else left is right


def _contains(context: Context, container: object, item: object) -> bool:
    if isinstance(container, str):
        context.spend(len(container) // 16)
        return to.text(context, item) in container
    item = key_in(container, item) if isinstance(container, dict) else item
    candidates = container.items if isinstance(container, Members) else to.items(context, container)
    return any(equal(context, item, candidate) for candidate in candidates)
