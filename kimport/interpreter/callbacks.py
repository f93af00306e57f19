"""Follow the functions that a script hands to a library, for what they may change.

The library may call one at any time, and any number of times. Its conditions and values may be others by
then, so it takes both ways of each branch, and what it assigns is unknown.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

import numpy as np

from kimport.interpreter.actions import items_of
from kimport.interpreter.frames import Cell, Closure
from kimport.interpreter.objects import Class, Instance, Method, Namespace
from kimport.interpreter.unknowns import Raised, Unknown
from kimport.layers.functions.names import Partial

if TYPE_CHECKING:
    from kimport.interpreter.machine import Machine

Values = Sequence[object]


class Followed:
    """What a callback has called or handed over. The pages of a menu lead to one another in every order."""

    def __init__(self, machine: "Machine") -> None:
        self.machine, self.start = machine, machine.tick()
        self._results: dict[tuple[frozenset[int], ...], list[object]] = {}
        self.recursive: list[Closure] = []  # those that have called themselves
        self._kept: list[object] = []  # so that their ids stay theirs

    def results_of(self, values: Values) -> list[object]:
        """Of a function and its arguments. The list is the same for all that can change the same objects."""
        return self._results.setdefault(tuple(map(self._reach, values)), [])

    def _reach(self, root: object) -> frozenset[int]:
        """The code, and the objects from before the start, that a value leads to."""
        found, pending = set(), [root]
        for value in self.machine.distinct(pending):
            match value:
                case Closure(program, _, cells):
                    found.add(id(program))
                    pending += [*(cell.value for cell in cells.values()), *value.default_values().values()]
                case Method(function, owner):
                    pending += [function, owner]
                case Partial(function, first, named):
                    pending += [function, *first, *named.values()]
                case Namespace() if value.born > self.start:
                    pending += value.values().values()
                case Namespace() | list() | dict() | np.ndarray() if self.machine.birth(value) < self.start:
                    found.add(id(value))
                    self._kept.append(value)
                case _:
                    pending += items_of([value])
        return frozenset(found)


def hand_over(
    machine: "Machine", cause: Unknown, arguments: Values, keywords: Mapping[str, object] | None = None
) -> tuple[object, ...]:
    """A library that leaves its arguments alone still calls the functions among them. Returns those."""
    found, keywords = [], keywords or {}
    for value in machine.flattened([*arguments, *keywords.values()]):
        is_target = value is keywords.get("target")  # of a thread: it may be any kind of callable
        if is_target or is_callback(value):
            ordered, anywhere = _passed_on(value, arguments, keywords)
            call_back(machine, cause, value, ordered, machine.within(anywhere))
            found.append(value)
        elif isinstance(value, Class) and value.make is None:  # as a server makes its handler, and calls it
            made = Instance(value)
            for name, _ in value.functions():
                call_back(machine, cause, made.find(name), (), machine.within(arguments))
    return tuple(found)


def is_callback(value: object) -> bool:
    if isinstance(value, Instance) and value.kind.make is None:
        value = value.kind.member("__call__")
    return isinstance(value, Closure | Method | Partial)


def _passed_on(callback: object, arguments: Values, keywords: Mapping[str, object]) -> tuple[Values, Values]:
    """Of a library's arguments: those that it may pass on in their order, and those that may go anywhere."""
    start = next((place + 1 for place, value in enumerate(arguments) if value is callback), 0)
    if isinstance(ordered := keywords.get("args"), list | tuple):  # as for a thread
        others = [*arguments, *keywords.values()]
    else:
        ordered = arguments[start:]
        others = [*arguments[:start], *items_of(ordered), *keywords.values()]  # the items as for `map`
    return ordered, [value for value in others if value is not callback and value is not ordered]


def call_back(
    machine: "Machine", cause: Unknown, callback: object, ordered: Values = (), anywhere: Values = ()
) -> Values:
    """Follow it until nothing more becomes unknown. Returns what it may return."""
    is_outermost, uses = machine.library_call is None, [callback, *ordered, tuple(anywhere)]
    results = [] if is_outermost else machine.followed.results_of(uses)
    if results:
        return results
    results.append(None)
    assigned: dict[Cell, None] = {}

    def once() -> None:
        if is_outermost:
            machine.followed = Followed(machine)
        with suppress(Raised):
            results.extend(returned := _call(machine, callback, ordered, anywhere))
            hand_over(machine, cause, returned)
        assigned.update(dict.fromkeys(machine.branches[-1].before))

    outer, latest = (machine.library_call, machine.first_call), machine.latest
    if is_outermost:
        machine.library_call, machine.first_call = cause, len(machine.calls)
    try:
        machine.until_settled(lambda: machine.either(lambda: cause, [once, lambda: None]))
    finally:
        machine.library_call, machine.first_call = outer
    for cell in (cell for cell in assigned if cell.name):
        lost = cell.value if isinstance(cell.value, Unknown) else machine.derived(cause, [cell.value])
        machine.write(cell, machine.assigned(cell.name, lost))
    machine.latest = latest
    return results


def _call(machine: "Machine", callback: object, ordered: Values, anywhere: Values) -> Values:
    """Its result, if it could be followed. If not, all that it can reach may have changed."""
    given = machine.unknown("it is what a library passes to a function")
    function, bound, named = _unbound(callback)
    if not isinstance(function, Closure):
        return [machine.call(function, [*bound, *(ordered or [machine.derived(given, anywhere)])], named)]
    program, defaults = function.program, function.default_values() | named
    values: dict[str, object] = dict(zip(program.positional, bound, strict=False))
    free, spare = program.positional[len(bound) :], [*bound[len(values) :], *named.values()]
    slack = len(free) - len(ordered)  # the library may put so many values of its own in front
    for place, name in enumerate([*free, *program.keyword_only]):
        near = ordered[max(place - slack, 0) : place + 1] if slack >= 0 and name in free else ordered
        value = machine.derived(given, [*near, *anywhere, defaults.get(name)])
        values[name] = value.holds[0] if len(value.holds) == 1 else value
    for name in filter(None, [program.star, program.double_star]):
        values[name] = machine.derived(given, [*spare, *ordered, *anywhere])
    returned: list[object] = []
    failure = machine.attempt(lambda context: returned.append(function.world.run(context, function, values)))
    if failure is not None:
        cells = [cell.value for cell in function.cells.values()]
        machine.spoil([function.world, *cells, *values.values()], failure)
    return returned


def _unbound(callback: object) -> tuple[object, Values, dict[str, object]]:
    """The function behind a callback, with the arguments and keywords that are bound to it."""
    match callback:
        case Partial(inner, first, named):
            function, arguments, keywords = _unbound(inner)
            return function, [*arguments, *first], keywords | dict(named)
        case Method(Closure() as function, owner):
            return function, [owner], {}
        case Class(make=None):
            return callback.member("__init__"), [Instance(callback)], {}
        case Instance():
            return _unbound(callback.find("__call__"))
    return callback, [], {}
