"""The smallest things that code does to values, by name, so that they can be noted and done again."""

from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple

from kimport.interpreter.builtins import attribute, in_python2, resolve
from kimport.interpreter.operators import binary, unary
from kimport.layers.functions import conversion as to
from kimport.layers.functions.context import Context
from kimport.layers.functions.names import invoke

Kind = Literal["operator", "attribute", "method", "function", "function of Python 2", "items"]


class Action(NamedTuple):
    kind: Kind
    name: str = ""


def act(
    context: Context, action: Action, arguments: Sequence[object], keywords: Mapping[str, object]
) -> object:
    """An attribute's or a method's owner is the first argument."""
    match action:
        case "operator", symbol if len(arguments) == 1:
            return unary(context, symbol, arguments[0])
        case "operator", symbol:
            return binary(context, symbol, *arguments)
        case "attribute", name:
            return attribute(context, arguments[0], name)
        case "method", name:
            return invoke(context, attribute(context, arguments[0], name), arguments[1:], keywords)
        case "function", path:
            return invoke(context, resolve(context, path), arguments, keywords)
        case "function of Python 2", path:
            return invoke(context, in_python2(resolve(context, path)), arguments, keywords)
    return to.items(context, arguments[0])
