"""What a script computes from things that kimport does not follow, and the bookkeeping that keeps it apart.

An unknown is never guessed. Where one decides a branch, both ways are followed, and whatever they leave
different is unknown afterwards.
"""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

import numpy as np

from kimport.interpreter.frames import EMPTY, Cell
from kimport.interpreter.program import Place
from kimport.layers.functions.context import Untranslatable
from kimport.layers.functions.conversion import Symbol

T = TypeVar("T")

PLAIN = (type(None), bool, int, float, str)
_MAX_ROUNDS = 12  # a library's new list may seem old, and would then be lost anew in each round
_MAX_HELD = 64  # more are held as one list
_SUPPLY_MODULE = "If that module is the project's own, put it beside the script or give the project's folder"


@dataclass(eq=False)
class Unknown:
    reason: str  # its first cause, as a clause
    place: Place  # of that cause
    key: int  # the same in each reading of the script
    is_harmless: bool = True  # whether it comes from a library that leaves its arguments alone
    lacks_module: bool = False  # whether its cause is a module that may be the author's, and was not found
    name: str = ""  # what an argument could replace it under
    keeps_name: bool = False  # True once it has been assigned to a name
    is_in_model: bool = False  # then it is a tensor or a layer, and later names settle nothing
    holds: tuple[object, ...] = ()  # the objects that it may be, or be a part of
    is_collection: bool = False  # then it is a list or a dict itself, and `holds` has its items
    wraps: tuple[object, ...] = ()  # the functions that it was made from, and that a call of it may call
    member: str = ""  # the attribute that it was read as
    owner: "Unknown | None" = None  # of that attribute
    ending: str = ""  # if it is text, how that ends
    multiple: "tuple[Unknown, int, int] | None" = None  # it is `other * factor + offset`
    members: dict[Hashable, object] = field(default_factory=dict)  # so that `x.shape[1]` is one unknown

    def __bool__(self) -> bool:
        raise Untranslatable(self.explanation())

    def explanation(self) -> str:
        advice = f". {_SUPPLY_MODULE}" if self.lacks_module else ""
        if self.name:
            start = "Or give the value" if advice else "Give it"
            advice += f". {start} with --argument {self.name}=VALUE (arguments=)"
        subject = f"{self.name!r} is unknown, since " if self.name else ""
        return f"{subject}{self.reason.removesuffix('.')} ({self.place}){advice}"

    def in_model(self) -> "Unknown":
        self.is_in_model = True
        return self

    def used_as_code(self) -> "Unknown":
        """An argument is plain data, so none can stand in for a missing module's function, class or layer."""
        if self.lacks_module:
            self.name = ""
        return self


class Raised(Exception):
    """The script raises an exception, or exits."""


@dataclass
class _Branch:
    start: int
    before: dict[Cell, object] = field(default_factory=dict)


class Journal:
    """Makes unknowns, and notes what each branch changes. What a branch made itself needs no note."""

    def __init__(self, solved: Mapping[int, int]) -> None:
        self.place = Place()
        self.solved = solved  # sizes that an earlier reading has settled, by key
        self.clock = 0
        self.latest: Unknown | None = None
        self.losses: list[int] = []  # for each collection that has become unknown: when it was made
        self.lost_cells = False  # whether the latest `either` left less known than it found
        self._births: dict[int, tuple[object, int]] = {}  # of the collections that were made in a branch
        self.branches: list[_Branch] = []
        self.library_call: Unknown | None = None  # while a callback is followed: the call that was handed it
        self._spoiled: dict[int, tuple[object, Unknown]] = {}
        self._repeats: Counter[int] = Counter()

    def spend(self, steps: int) -> None:
        raise NotImplementedError

    def tick(self) -> int:
        self.clock += 1
        return self.clock

    def unknown(self, reason: str, *, is_harmless: bool = True, lacks_module: bool = False) -> Unknown:
        self.latest = Unknown(reason[:1000], self.place, self._key(None), is_harmless, lacks_module)
        return self.latest

    def cause_in(self, value: object, reason: str) -> Unknown:
        """Why a value is of no use: it is unknown itself, or else for this reason."""
        return value if isinstance(value, Unknown) else self.unknown(reason)

    def derived(self, source: Unknown, holds: Iterable[object] = (), detail: Hashable = None) -> Unknown:
        held = tuple({id(value): value for value in holds if not isinstance(value, PLAIN)}.values())
        self.latest = Unknown(
            source.reason, source.place, self._key((source.key, detail)), source.is_harmless,
            source.lacks_module, source.name, is_in_model=source.is_in_model,
            holds=held if len(held) <= _MAX_HELD else (held,),
        )  # fmt: skip
        return self.latest

    def _key(self, detail: Hashable) -> int:
        site = hash((self.place, detail, self.library_call is None))  # a callback's rounds may vary
        self._repeats[site] += 1
        return hash((site, self._repeats[site]))

    def current(self, value: object) -> object:
        """A solved unknown is its size, and a collection whose content was lost is an unknown."""
        if type(value) is Unknown:
            return self.solved.get(value.key, value)
        if self._spoiled and isinstance(value, list | dict | np.ndarray):
            return self._spoiled.get(id(_memory(value)), (None, value))[1]
        return value

    def write(self, cell: Cell, value: object, name: str = "") -> None:
        if self.branches and cell.born < self.branches[-1].start:
            self.branches[-1].before.setdefault(cell, cell.value)
        cell.value, cell.name = value, name or cell.name

    def made(self, collection: T) -> T:
        if self.branches:
            self._births[id(collection)] = collection, self.clock
        return collection

    def birth(self, collection: object) -> int:
        return self._births.get(id(_memory(collection)), (None, 0))[1]

    def is_older(self, collection: object) -> bool:
        """Whether it outlives the current branch, so that a change to it may or may not have happened."""
        return bool(self.branches) and self.birth(collection) < self.branches[-1].start

    def forget(self, collection: object, cause: Unknown, added: Sequence[object] = ()) -> None:
        if isinstance(collection, Unknown):
            for held in () if collection.is_collection else collection.holds:  # it may be any of them
                if isinstance(held, list | dict | np.ndarray):
                    self.forget(held, cause, added)
        elif id(memory := _memory(collection)) not in self._spoiled:
            content = list(memory.values()) if isinstance(memory, dict) else memory
            held = [*content, *added] if isinstance(content, list) else ()
            self._spoiled[id(memory)] = memory, (lost := self.derived(cause, held))
            lost.is_collection = isinstance(content, list)
            self.losses.append(self.birth(memory))

    def add_to(self, collection: Unknown, values: Iterable[object]) -> None:
        """A change to a collection whose content is unknown leaves its items as they are."""
        held = set(map(id, collection.holds))
        new = [value for value in may_be(values) if id(value) not in held and not isinstance(value, PLAIN)]
        collection.holds, collection.members = self.derived(collection, [*collection.holds, *new]).holds, {}
        self.losses += [self.birth(value) for value in new if isinstance(value, list | dict)]

    def until_settled(self, one_round: Callable[[], T]) -> list[T]:
        """Repeat a round that ends in `either`, until nothing more becomes unknown."""
        results: list[T] = []
        has_lost = True
        while has_lost and len(results) < _MAX_ROUNDS:
            start, count = self.tick(), len(self.losses)
            results.append(one_round())
            has_lost = self.lost_cells or any(born < start for born in self.losses[count:])
        return results

    def either(self, cause: Callable[[], Unknown], ways: Iterable[Callable[[], T]]) -> list[T]:
        """Follow each way from the same state. One that raises cannot be the way that the author took."""
        results, changes, raised = [], [], Raised()
        for way in ways:
            self.branches.append(branch := _Branch(self.tick()))
            try:
                results.append(way())
                changes.append({cell: cell.value for cell in branch.before})
            except Raised as error:
                raised = error
            finally:
                self.branches.pop()
                for cell, value in branch.before.items():
                    cell.value = value
        if not results:
            raise raised
        self.lost_cells = False
        for cell in {cell: None for changed in changes for cell in changed}:
            values = [changed.get(cell, cell.value) for changed in changes]
            cell.may_be_empty |= any(value is EMPTY for value in values)
            value = self.merged(values, cause)
            self.lost_cells |= cell.value is not EMPTY and self._known(value) < self._known(cell.value)
            if self.library_call is not None:  # the next call may change what this one has kept
                self.lost_cells |= _has_objects(value) and not _has_objects(cell.value)
            self.write(cell, value)
        return results

    def merged(self, values: Sequence[object], cause: Callable[[], Unknown]) -> object:
        """One value for all of these. Code that reads an empty cell fails, so that way does not count."""
        first, *others = given = [value for value in values if value is not EMPTY] or [EMPTY]
        if all(is_same(first, other) for other in others):
            return first
        tuples = [value for value in given if type(value) is tuple]
        if len(tuples) == len(given) and len(set(map(len, tuples))) == 1:
            self.spend(len(tuples[0]))
            return tuple(self.merged(column, cause) for column in zip(*tuples, strict=True))
        unknowns = [value for value in given if isinstance(value, Unknown)]
        result = self.derived(cause(), may_be(given))
        result.is_harmless = all(each.is_harmless for each in unknowns)
        result.is_in_model |= any(
            not isinstance(value, (*PLAIN, tuple, list, dict)) for value in result.holds
        )
        return result

    def _known(self, value: object) -> int:
        if type(value) is not tuple:
            return int(not isinstance(value, Unknown))
        self.spend(1 + len(value) // 16)
        return 1 + sum(map(self._known, value))


def may_be(values: Iterable[object]) -> list[object]:
    """The values, with what each unknown holds in its place."""
    return [part for value in values for part in (value.holds if isinstance(value, Unknown) else [value])]


def _has_objects(value: object) -> bool:
    return any(each is not EMPTY and not isinstance(each, PLAIN) for each in may_be([value]))


def is_same(first: object, second: object) -> bool:
    by_value = isinstance(first, (*PLAIN, Symbol)) and type(first) is type(second)
    return first is second or (by_value and first == second)


def _memory(collection: object) -> object:
    """A view of an array changes with the array."""
    return (
        collection.base if isinstance(collection, np.ndarray) and collection.base is not None else collection
    )
