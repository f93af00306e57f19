"""What an action reads, what it changes in place, and whether its result is new."""

import re
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from kimport.interpreter.actions import Action
from kimport.interpreter.collections import Members
from kimport.interpreter.unknowns import Unknown
from kimport.layers.functions.context import Fields

# These move items without looking at them.
_MOVING = {
    "len",
    "list",
    "tuple",
    "zip",
    "enumerate",
    "reversed",
    "iter",
    "next",
    "dict",
    "functools.partial",
}
_MOVING_METHODS = {
    "append": 1, "copy": 1, "items": 1, "iteritems": 1, "keys": 1, "values": 1, "reverse": 1, "as_list": 1,
    "extend": 2, "insert": 2, "get": 2, "pop": 2, "setdefault": 2, "update": 2,
}  # fmt: skip
# These change their first argument, where a method changes its owner.
CHANGING_FUNCTIONS = re.compile(
    r"shuffle|copyto|fill_diagonal|place|put|putmask|setattr|setitem|heap\w*|insort\w*"
)
CHANGING = re.compile(
    "append|extend|insert|pop|popitem|remove|reverse|sort|clear|update|setdefault|add|discard|fill|resize"
    f"|__setitem__|{CHANGING_FUNCTIONS.pattern}"
)
# The methods of layers, models and collections that leave the architecture alone.
READING = re.compile(
    "__call__|call|compile|summary|count_params|(fit|predict|evaluate|save|load|export|reset|get|to|compute)(_.*)?"
    "|(train|test)_on_batch|set_weights|adapt|add_(loss|metric)|_?make_.*_function|items|keys|values|copy|index"
)
PICKING = ("choice", "choices", "sample")  # a library's functions that hand back items of their arguments
# The attributes of layers and models that predictions do not depend on.
INERT_ATTRIBUTES = ("trainable", "stop_training", "_name", "name", "optimizer")
_COPYING = ("append", "insert", "sort", "add", "resize", "reverse")  # as functions of NumPy or TensorFlow


def contents(value: object) -> list[object]:
    match value:
        case list() | tuple():
            return list(value)
        case dict() | Fields():
            return list((value if isinstance(value, dict) else value.values).values())
        case slice():
            return [value.start, value.stop, value.step]
        case Members(members):
            return [members]
    return []


def items_of(values: Iterable[object]) -> list[object]:
    return [item for x in values for item in (x.holds if isinstance(x, Unknown) else contents(x))]


def operands_read(
    action: Action, arguments: Sequence[object], keywords: Mapping[str, object]
) -> tuple[Sequence[object], Sequence[object]]:
    """The operands of which an action needs only the outside, and those whose content it looks at."""
    is_collection = bool(arguments) and isinstance(arguments[0], list | tuple | dict | Fields)
    match action:
        case "operator", "[]" if is_collection:
            return arguments[:1], arguments[1:]
        case "operator", "+" | "+=" | "*" if all(isinstance(x, list | tuple | int) for x in arguments):
            return arguments, ()
        case ("operator", "is" | "is not") | ("attribute" | "items", _):
            return arguments, ()
        case "method", name if is_collection and name in _MOVING_METHODS:
            return arguments[: _MOVING_METHODS[name]], ()
        case "function" | "function of Python 2", name if name in _MOVING:
            return arguments[:1] if name in ("next", "functools.partial") else arguments, ()
    return (), [*arguments, *keywords.values()]


def changed_by(action: Action, arguments: Sequence[object], keywords: Mapping[str, object]) -> object:
    """The collection, or the unknown, that an action changes in place, if any."""
    target = keywords.get("out", arguments[0] if arguments else None)
    if isinstance(target, Members):
        target = target.items
    if not isinstance(target, list | dict | np.ndarray | Unknown):
        return None
    if action.kind == "operator":
        return target if action.name.endswith("=") and action.name not in ("==", "!=", "<=", ">=") else None
    word = action.name.rpartition(".")[2]
    is_changing = CHANGING.fullmatch(word) and (action.kind == "method" or word not in _COPYING)
    return target if is_changing or "out" in keywords else None


def is_new_result(action: Action, arguments: Sequence[object], result: object) -> bool:
    if action == ("operator", "[]"):
        return isinstance(arguments[1], slice) and isinstance(result, list)
    hands_on = action.name in ("get", "pop", "setdefault", "next", "max", "min") or action.kind == "attribute"
    return not hands_on and all(result is not argument for argument in arguments)
