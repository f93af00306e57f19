"""What a script's text passes to a function that kimport never saw it call.

The call may be in a branch that was switched off after training, or be made by another package. The
function's defaults are then no safe guess.
"""

import ast
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence

from kimport.interpreter.unknowns import is_same

VARIES = object()  # a value that is no literal, or not the same in each call


class CallSites:
    def __init__(self, trees: Iterable[ast.Module]) -> None:
        self._calls: dict[str, list[ast.Call]] = defaultdict(list)
        self._handed: dict[str, list[ast.Call]] = defaultdict(list)  # the calls that a name is an argument of
        self._listed: set[str] = set()  # the names that are values of a dict, or items of a list
        self._keys: set[str] = set()  # of dicts, such as a grid of parameters
        for node in (node for tree in trees for node in ast.walk(tree)):
            match node:
                case ast.Call(function, arguments, keywords):
                    self._calls[_name(function)].append(node)
                    for name in {*map(_name, [*arguments, *(each.value for each in keywords)])}:
                        self._handed[name].append(node)
                    if _name(function) == "dict":
                        self._note_keys(each.arg for each in keywords)
                case ast.Dict(keys, values):
                    self._listed.update(map(_name, values))
                    self._note_keys(key.value for key in keys if isinstance(key, ast.Constant))
                case ast.List(items) | ast.Tuple(items):
                    self._listed.update(map(_name, items))

    def _note_keys(self, keys: Iterable[object]) -> None:
        """scikit-learn writes `model__activation`."""
        self._keys.update(key.rpartition("__")[2] for key in keys if isinstance(key, str))

    def passed(
        self, name: str, positional: Sequence[str], defaults: Mapping[str, object]
    ) -> dict[str, object]:
        """The parameters that may have had other values than their defaults, with the value or VARIES."""
        calls = (
            self._calls[name] + self._calls["getattr()"] + (self._calls["[]"] if name in self._listed else [])
        )
        found = {}
        for parameter, default in defaults.items():
            first, *others = [*_values(calls, parameter, positional, default)] or [default]
            if self._may_be_handed_on(name, parameter) or not all(is_same(first, other) for other in others):
                found[parameter] = VARIES
            elif not is_same(first, default):
                found[parameter] = first
        return found

    def _may_be_handed_on(self, name: str, parameter: str) -> bool:
        """As in `partial(f, 3)`, `Thread(target=f, args=(3,))` or `KerasClassifier(f, units=3)`."""
        return any(
            parameter in self._keys
            or len(call.args) > 1
            or any(each.arg in (parameter, "args", "kwargs", None) for each in call.keywords)
            for call in self._handed[name]
            if _name(call.func) not in ("super", "isinstance", "issubclass")
        )


def _name(node: ast.expr) -> str:
    match node:
        case ast.Name(name) | ast.Attribute(_, name):
            return name
        case ast.Call(ast.Name("getattr" | "eval")):
            return "getattr()"
    return "[]" if isinstance(node, ast.Subscript) else ""


def _values(
    calls: list[ast.Call], parameter: str, positional: Sequence[str], default: object
) -> Iterator[object]:
    for call in calls:
        given = dict(zip(positional, call.args, strict=False)) | {
            each.arg: each.value for each in call.keywords
        }
        is_spread = None in given or any(isinstance(each, ast.Starred) for each in call.args)
        match given.get(parameter):
            case ast.Constant(value):
                yield value
            case None if not is_spread:
                yield default
            case _:
                yield VARIES
