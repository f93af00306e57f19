"""The smallest things that code does to values: how each is done, what it reads, and what it changes."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from kimport.interpreter.builtins import attribute, in_python2, resolve
from kimport.interpreter.collections import Members
from kimport.interpreter.mutation import CHANGING, COPYING
from kimport.interpreter.operators import binary, unary
from kimport.interpreter.unknowns import Unknown
from kimport.layers.functions import conversion as to
from kimport.layers.functions.context import Context, Fields
from kimport.layers.functions.names import invoke

Kind = Literal["operator", "attribute", "method", "function", "function of Python 2", "items"]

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


class Action(NamedTuple):
    """It goes by name, so that it can be noted and done again. An owner is the first argument."""

    kind: Kind
    name: str
    arguments: Sequence[object]
    keywords: Mapping[str, object] = {}

    @property
    def word(self) -> str:
        return self.name.rpartition(".")[2]

    def mapped(self, change: Callable[[Any], Any]) -> "Action":
        """On other operands. `change` gets the arguments and the keywords as one nest."""
        return Action(self.kind, self.name, *change((tuple(self.arguments), dict(self.keywords))))

    def perform(self, context: Context) -> object:
        kind, name, arguments, keywords = self
        match kind:
            case "operator" if len(arguments) == 1:
                return unary(context, name, arguments[0])
            case "operator":
                return binary(context, name, *arguments)
            case "attribute":
                return attribute(context, arguments[0], name)
            case "method":
                return invoke(context, attribute(context, arguments[0], name), arguments[1:], keywords)
            case "function":
                return invoke(context, resolve(context, name), arguments, keywords)
            case "function of Python 2":
                return invoke(context, in_python2(resolve(context, name)), arguments, keywords)
        return to.items(context, arguments[0])

    def operands_read(self) -> tuple[Sequence[object], Sequence[object]]:
        """The operands of which it needs only the outside, and those whose content it looks at."""
        arguments = self.arguments
        is_collection = bool(arguments) and isinstance(arguments[0], list | tuple | dict | Fields)
        match self.kind, self.name:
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
        return (), [*arguments, *self.keywords.values()]

    def changed(self) -> object:
        """The collection, or the unknown, that it changes in place, if any."""
        target = self.keywords.get("out", self.arguments[0] if self.arguments else None)
        if isinstance(target, Members):
            target = target.items
        if not isinstance(target, list | dict | np.ndarray | Unknown):
            return None
        if self.kind == "operator":
            return target if self.name.endswith("=") and self.name not in ("==", "!=", "<=", ">=") else None
        is_changing = CHANGING.fullmatch(self.word) and (self.kind == "method" or self.word not in COPYING)
        return target if is_changing or "out" in self.keywords else None

    def makes_anew(self, result: object) -> bool:
        if (self.kind, self.name) == ("operator", "[]"):
            return isinstance(self.arguments[1], slice) and isinstance(result, list)
        hands_on = self.name in ("get", "pop", "setdefault", "next", "max", "min") or self.kind == "attribute"
        return not hands_on and all(result is not argument for argument in self.arguments)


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
