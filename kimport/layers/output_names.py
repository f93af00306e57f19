"""Name a layer's outputs: `path`, with `@call` for a shared layer and `:output` for one with several."""

import re
from collections.abc import Container, Iterable, Mapping, Sequence
from typing import Generic, NamedTuple, TypeVar

from kimport.errors import InputError, nearest

Value = TypeVar("Value")
Names = str | Iterable[str]
Calls = Mapping[str, Sequence[Sequence[Value]]]  # for each layer path, the outputs of each call

_POINT = re.compile(r"(.*?)(?:@(\d{1,9}))?(?::(\d{1,9}))?", re.DOTALL)


class Point(NamedTuple, Generic[Value]):
    path: str
    call: int
    output: int
    value: Value

    @property
    def name(self) -> str:
        return self.path + (f"@{self.call}" if self.call else "") + (f":{self.output}" if self.output else "")


def listed(names: Names) -> list[str]:
    found = list(names) if isinstance(names, Iterable) and not isinstance(names, str) else [names]
    if not found or not all(isinstance(name, str) for name in found):
        raise InputError(f"expected a layer's name or a list of names, but got {names!r:.200}")
    return found


def parse_name(name: str, paths: Container[str]) -> tuple[str, str | None, str | None]:
    """The path, the call's number and the output's."""
    match = None if name in paths else _POINT.fullmatch(name)
    return (match[1], match[2], match[3]) if match else (name, None, None)


def points(calls: Calls[Value], name: str) -> list[Point[Value]]:
    """Every output that a name stands for."""
    path, call, output = parse_name(name, calls)
    if path not in calls:
        raise unknown_layer(path, calls)
    every = [Point(path, i, j, value) for i, made in enumerate(calls[path]) for j, value in enumerate(made)]
    chosen = [
        point
        for point in every
        if (call is None or point.call == int(call)) and (output is None or point.output == int(output))
    ]
    if not chosen:
        raise InputError(f"there is no {name!r}; layer {path!r} has {[point.name for point in every]}")
    return chosen


def unknown_layer(name: str, paths: Iterable[str]) -> InputError:
    known = list(paths)
    inner = [path for path in known if path.endswith(f"/{name}")]
    return InputError(f"the model has no layer {name!r}. {nearest(name, inner or known)}")
