"""What a script's values do when they meet unknowns. Nothing fails here: what cannot be done is unknown.

Whatever an unknown or a failed step could have changed becomes unknown with it.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import TypeVar

import numpy as np

from kimport.errors import KimportError, plain_cause
from kimport.graph import Tensor
from kimport.interpreter.actions import Action, Kind, contents, items_of
from kimport.interpreter.builtins import resolve
from kimport.interpreter.callbacks import Followed, call_back, hand_over
from kimport.interpreter.collections import Members, delete_item, set_item
from kimport.interpreter.frames import EMPTY, Closure
from kimport.interpreter.mutation import CHANGING, CHANGING_FUNCTIONS, INERT_ATTRIBUTES, PICKING, READING
from kimport.interpreter.objects import (
    Class,
    Decorated,
    Instance,
    Method,
    Namespace,
    Native,
    Super,
    closure_of,
)
from kimport.interpreter.unknowns import PLAIN, Journal, Unknown, may_be
from kimport.layers.failures import MALFORMED, LayerFailures
from kimport.layers.functions import conversion as to
from kimport.layers.functions.context import Callee, Context, Fields, Semantics
from kimport.layers.functions.conversion import Symbol
from kimport.layers.functions.names import Partial, invoke
from kimport.layers.lowering import Lowering
from kimport.limits import LimitError

T = TypeVar("T")

ARRAY_VALUES = 6 << 20  # a table of 10,000 positions by 512 fits
_REFUSED_STEPS = 10_000  # what a step costs that asks for too much


class OutOfSteps(LimitError):
    """The script as a whole is past its limit, rather than one of its steps."""


class Machine(Journal):
    """A subclass supplies the libraries, and watches tensors."""

    def __init__(self, graph: Lowering, semantics: Semantics, solved: Mapping[int, int]) -> None:
        super().__init__(solved)
        self.graph, self.semantics = graph, semantics
        self.steps = 0
        # By a loop's id: how much of its allowance it has used under unknown conditions.
        self.loop_shares: dict[int, float] = defaultdict(float)
        self.calls: list[tuple[Closure, dict[str, object], object]] = []  # with arguments and calling place
        # By name: the classes that functions have made, each with its body.
        self.inner_classes: dict[str, list[tuple[Class, Closure]]] = defaultdict(list)
        self.is_python2 = False  # of the code that is being followed
        self.has_met_python2 = False
        # By a program's id, while it calls itself: the steps when that began, and how many it is allowed.
        self.recursions: dict[int, tuple[int, Callable[[], int]]] = {}
        self.first_call = 0  # where the `calls` of a callback start
        self.followed = Followed(self)  # the functions inside it
        self.is_in_fit = False  # whether it is one that Keras calls at once, while it trains
        self.views: dict[int, tuple[object, Namespace]] = {}  # what `vars` has returned, with its owner

    def context(self) -> Context:
        return Context(self.graph, self.semantics, array_values=ARRAY_VALUES)

    @property
    def later_call(self) -> Unknown | None:
        """The library's call, for a callback that may run when the script has moved on."""
        return None if self.is_in_fit else self.library_call

    def when_called(self, value: object) -> object:
        """A key or a count that a callback reads may be another by then."""
        if isinstance(value, int | str) and (cause := self.later_call) is not None:
            return self.derived(cause)
        return value

    def keep_callback(self, value: object) -> None:
        """A callback may leave another with a library: as an attribute, an item, or through a decorator."""
        if self.library_call is not None:
            hand_over(self, self.library_call, [value])

    def spend(self, steps: int) -> None:
        self.steps += steps
        if self.steps > self.graph.limits.script_steps:
            try:
                self.graph.limits.check("script_steps", self.steps, f"steps of the script, at {self.place}")
            except LimitError as error:
                raise OutOfSteps(str(error)) from None

    def supplied(self, path: str) -> object:
        """What stands in for a library's name that the closed tables lack, or EMPTY."""
        raise NotImplementedError

    def imported(self, importer: Namespace, name: str, level: int, innermost: bool) -> object:
        raise NotImplementedError

    def undefined(self, name: str) -> object:
        """The value of a global that nothing defines."""
        return self.unknown(f"{name!r} is not defined", is_harmless=False)

    def exported(self, package: Symbol, name: str) -> bool:
        """Whether `from package import *` gives this name."""
        raise NotImplementedError

    def assigned(self, name: str, value: object, is_global: bool = False) -> object:
        """The value that a variable, a parameter or an attribute gets."""
        if isinstance(value, Unknown) and not (value.keeps_name or value.is_in_model) and name.isidentifier():
            value.name, value.keeps_name = name, True
        return value

    def entered(self, function: Closure, values: dict[str, object]) -> dict[str, object]:
        return {name: self.assigned(name, value) for name, value in values.items()}

    def returned(self, function: Closure, value: object) -> None:
        """Told of each result of a function."""

    def loop_allowance(self) -> Callable[[], int]:
        """For a loop that starts now: how many steps it is followed for, by what it has done so far."""
        raise NotImplementedError

    def compute(self, context: Context, action: Action, read: Sequence[object]) -> object:
        """Do an action whose operands are known. `read` lists the values in them that it looks at."""
        return action.perform(context)

    def symbol(self, path: str) -> object:
        """A name in a library. All calls of it come back here."""
        if (found := self.supplied(path)) is not EMPTY:
            return found
        found = self.attempt(lambda context: resolve(context, path))
        return Symbol(path, Native(partial(self._call_named, path))) if isinstance(found, Symbol) else found

    def _call_named(self, path: str, /, *arguments: object, **keywords: object) -> object:
        kind: Kind = "function of Python 2" if self.is_python2 else "function"
        return self.apply(Action(kind, path, arguments, keywords))

    def _method(self, owner: object, name: str) -> Method:
        """Of a collection or a tensor."""
        return Method(Native(lambda *x, **named: self.apply(Action("method", name, x, named))), owner, name)

    def attempt(self, work: Callable[[Context], T]) -> T | Unknown:
        context = self.context()
        try:
            result = work(context)
        except OutOfSteps:
            raise
        except LayerFailures as failures:
            if stop := next((error for error in failures.errors if isinstance(error, OutOfSteps)), None):
                raise stop from None
            return self.failure(str(failures.combined()))
        except (KimportError, *MALFORMED, RecursionError) as error:
            self.spend(min(context.budget.spent, _REFUSED_STEPS))
            where = "".join(f"in {name}, " for name in getattr(error, "__notes__", [])[:1])
            return self.failure(where + plain_cause(error))
        self.spend(context.budget.spent)
        return result

    def failure(self, reason: str) -> Unknown:
        return self.unknown(reason)

    def flattened(self, values: Iterable[object]) -> list[object]:
        """All that these values hold, and they themselves.

        A collection counts each time it is met, as it does for the work that follows on the same values.
        """
        found: dict[int, object] = {}
        pending = list(values)[::-1]
        while pending:
            if isinstance(value := pending.pop(), PLAIN):
                continue
            parts = contents(found.setdefault(id(value), self.current(value)))
            pending += (inner := [part for part in reversed(parts) if not isinstance(part, PLAIN)])
            self.spend(len(parts) // 16 + sum(isinstance(part, list | tuple | dict) for part in inner))
        return list(found.values())

    def distinct(self, pending: list[object]) -> Iterator[object]:
        """Each object once, of a list that the caller may extend meanwhile."""
        seen: dict[int, object] = {}
        while pending:
            if not isinstance(value := pending.pop(), PLAIN) and id(value) not in seen:
                self.spend(1)
                yield seen.setdefault(id(value), value)

    def within(self, values: Iterable[object]) -> list[object]:
        """These values and all that they may hold, also as unknowns."""
        found, pending = [], list(values)
        for value in self.distinct(pending):
            found.append(value)
            pending += items_of([value])
        return found[::-1]

    def first_unknown(self, *values: object) -> Unknown | None:
        return next((value for value in self.flattened(values) if isinstance(value, Unknown)), None)

    def apply(self, action: Action) -> object:
        action = action._replace(arguments=(arguments := list(map(self.current, action.arguments))))
        shallow, deep = action.operands_read()
        read = [*shallow, *self.flattened(deep)]
        self._changing(changed := action.changed())
        cause, latest = next((value for value in read if isinstance(value, Unknown)), None), self.latest
        if cause is not None:
            result: object = self._through(cause, action, read)
        elif changed is not None and self.is_older(changed):
            result = self.unknown("it is changed only under a condition that is unknown")
        elif any(isinstance(value, Instance) and _overloads(value) for value in shallow or arguments):
            result = self._overloaded(action)
        else:
            result = self.attempt(lambda context: self.compute(context, action, read))
            if self.latest is latest:
                changed = None
            elif isinstance(result, Unknown) and result is self.latest:
                result.is_in_model |= any(isinstance(value, Tensor) for value in read)
        if isinstance(result, Unknown) and result is self.latest is not latest:
            result.wraps = hand_over(self, result, [(*shallow, *deep)])  # in no known order
        if changed is not None and isinstance(result, Unknown):
            self.forget(changed, result, arguments[1:])
        elif isinstance(result, list | dict | np.ndarray) and action.makes_anew(result):
            self.made(result)
        array = result.value if isinstance(result, Tensor) else result
        if isinstance(array, np.ndarray) and array.base is None:
            self.spend(array.size // 64)
        return self.current(result)

    def _changing(self, collection: object) -> None:
        if id(collection) in self.views:
            cause = self.unknown("kimport does not follow a change through `vars` or `globals`")
            self.views[id(collection)][1].lose(cause)

    def _through(self, cause: Unknown, action: Action, read: Sequence[object]) -> Unknown:
        """The result of an action on an unknown."""
        kind, name, arguments, _ = action
        plain = tuple(value for value in arguments if isinstance(value, PLAIN))
        hands_on = kind != "operator" or name in ("[]", "+", "*")
        result = self.derived(cause, items_of(arguments) if hands_on else (), (kind, name, plain))
        result.is_in_model |= any(isinstance(value, Tensor) for value in read)
        result.ending = _ending(arguments)
        other, factor, offset = cause.multiple or (cause, 1, 0)
        match name.removesuffix("="), arguments:
            case "+", [int(n), Unknown()] | [Unknown(), int(n)]:
                result.multiple = other, factor, offset + n
            case "-", [Unknown(), int(n)]:
                result.multiple = other, factor, offset - n
            case "*", [int(n), Unknown()] | [Unknown(), int(n)] if n > 0:
                result.multiple = other, factor * n, offset * n
        return result

    def _overloaded(self, action: Action) -> object:
        owner, *others = action.arguments
        special = {"[]": "__getitem__", "len": "__len__"}.get(action.name)
        if special and isinstance(owner, Instance):
            return self.call(self.attribute(owner, special), others)
        if action.name in ("is", "is not"):
            return (owner is others[0]) == (action.name == "is")
        return self.derived(
            self.unknown("kimport does not follow the operators of a class"), action.arguments
        )

    def operator(self, symbol: str, *operands: object) -> object:
        owner = self.current(operands[0])
        if symbol == "not":
            verdict = self.truth(owner)
            return verdict if isinstance(verdict, Unknown) else not verdict
        if symbol == "[]" and isinstance(owner, Unknown) and isinstance(operands[1], int | str):
            return self.member(owner, operands[1])
        if symbol in ("in", "not in") and isinstance(entries := self.current(operands[1]), dict):
            if isinstance(owner, PLAIN) and isinstance(entries.get(owner), Unknown):  # it may be absent
                return self.derived(entries[owner])
            operands = owner, dict.fromkeys(entries)
        return self.apply(Action("operator", symbol, operands))

    def member(self, owner: Unknown, name: int | str) -> object:
        if name not in owner.members:
            found = owner.members[name] = self.derived(owner, owner.holds, name)
            found.key = hash((owner.key, name))
            if isinstance(name, str):
                found.member, found.owner = name, owner
                found.name = name if name.isidentifier() and not owner.is_in_model else owner.name
        return self.current(owner.members[name])

    def truth(self, value: object) -> bool | Unknown:
        value = self.current(value)
        if isinstance(value, Unknown):
            return value
        if isinstance(value, (*PLAIN, list, tuple, dict)):
            return bool(value)
        if isinstance(value, Members) or (isinstance(value, Instance) and _overloads(value)):
            return self.unknown("kimport does not follow the truth of this object")
        return self.attempt(lambda context: to.truth(context, value))

    def items(self, value: object) -> Sequence[object] | Unknown:
        value = self.current(value)
        if type(value) in (list, tuple, range):
            return value  # type: ignore[return-value]
        found = value if isinstance(value, Unknown) else self.apply(Action("items", "", [value]))
        assert isinstance(found, list | Unknown)
        return found

    def attribute(self, owner: object, name: str) -> object:
        match owner := self.current(owner):
            case Symbol(path):
                return self.symbol(f"{path}.{name}")
            case Unknown():
                return self.member(owner, name)
            case Namespace() | Super():
                found = owner.find(name)
                if isinstance(found, Decorated) and isinstance(owner, Instance | Super):
                    return self.call(found.function)
                holder = owner.owner if isinstance(owner, Super) else owner
                return self.missing(holder, name) if found is EMPTY else self.current(found)
            case Decorated() if name == "setter":
                return Native(lambda setter: self.unknown("kimport does not follow a property's setter"))
            case Closure() if name == "__name__":
                return owner.program.name
            case list() | dict() | Members() if not (isinstance(owner, dict) and type(owner) is not dict):
                return self._method(owner, name)
            case dict() if name in owner:  # EasyDict and its like
                return self.current(owner[name])
            case np.ndarray() | dict() if CHANGING.fullmatch(name) or isinstance(owner, dict):
                return self._method(owner, name)
        found = self.apply(Action("attribute", name, [owner]))
        is_method = isinstance(found, Callee) and not isinstance(owner, Fields)
        return self._method(owner, name) if is_method else found

    def missing(self, owner: Namespace, name: str) -> object:
        kind = owner.kind if isinstance(owner, Instance) else owner
        if isinstance(kind, Class) and kind.unknown_base is not None:
            # In a callback it may also be one that the script has yet to assign.
            is_part = self.library_call is None or CHANGING.fullmatch(name)
            found = self.derived(kind.unknown_base, [owner] if is_part else [], name)
            found.member = "" if found.is_harmless and not CHANGING.fullmatch(name) else name
            if name == "start":  # a thread or a process calls its `run`
                hand_over(self, found, [owner.find("run")])
            return found
        if name == "__dict__":
            return self.derived(self.unknown("kimport does not follow __dict__"), [owner])
        if name == "__init__":
            return Native(lambda *arguments, **keywords: None)
        found = self.unknown(f"kimport finds no attribute {name!r}", is_harmless=False)
        found.name, found.member = name, name
        return self.assigned(name, found)

    def set_attribute(self, owner: object, name: str, value: object) -> None:
        match owner := self.current(owner):
            case Instance() if isinstance(setter := owner.kind.member(name), Unknown):
                self.spoil([owner], setter)
            case Namespace():
                owner.assign(name, self.assigned(name, value))
            case dict():
                self.set_item(owner, name, value)
            case Unknown():
                owner.members.pop(name, None)
                self._keep_in(owner, name, value)
                if self.is_in_fit:
                    for held in owner.holds:
                        if isinstance(held, Namespace) and name in held.cells:
                            self.set_attribute(held, name, self.derived(owner, [value]))
                elif name not in INERT_ATTRIBUTES:
                    self.spoil(owner.holds, owner)
            case np.ndarray():
                self.forget(owner, self.unknown(f"kimport does not follow an assignment to {name!r}"))
            case Symbol(path) if not name.startswith("_"):
                self.replaced(f"{path}.{name}", value)
            case Tensor() if name == "_keras_mask":
                self.replaced("a tensor's mask", value)

    def _keep_in(self, container: Unknown, key: object, value: object) -> None:
        """What is read back from there may be this object, so that a change to it counts."""
        self.keep_callback(value)
        if isinstance(key, int | str) and isinstance(value, Namespace | list | dict):
            container.members[key] = self.derived(container, [value], key)

    def replaced(self, what: str, value: object) -> None:
        """The script assigns to something in a library."""

    def set_item(self, container: object, key: object, value: object = EMPTY) -> None:
        """Without a value, delete the item."""
        self._changing(container := self.current(container))
        if isinstance(container, Instance):
            special = "__delitem__" if value is EMPTY else "__setitem__"
            self.call(self.attribute(container, special), [key] if value is EMPTY else [key, value])
            return
        if isinstance(container, Unknown) and container.is_collection:
            self.add_to(container, [value])
            return
        if isinstance(container, Unknown):
            container.members = {
                k: x for k, x in container.members.items() if isinstance(x, Unknown) and x.holds
            }
            self._keep_in(container, key, value)
            self.spoil(container.holds, container)
            return
        cause = self.first_unknown(
            key, value if isinstance(container, np.ndarray) or isinstance(key, slice) else None
        )
        if not isinstance(container, list | dict | np.ndarray):
            return  # Python would raise an error
        if cause is None and self.is_older(container):
            cause = self.unknown("it is changed only under a condition that is unknown")
            is_entry = isinstance(key, PLAIN) and value is not EMPTY and self.later_call is None
            if isinstance(container, dict) and is_entry:
                if not isinstance(container.get(key), Unknown):
                    self.losses.append(self.birth(container))
                container[key] = self.assigned(str(key), self.derived(cause, [container.get(key), value]))
                return
        if cause is None and value is EMPTY:
            cause = self.attempt(lambda context: delete_item(context, container, key))
        elif cause is None:
            cause = self.attempt(lambda context: set_item(context, container, key, value))
        if cause is not None:
            self.forget(container, cause, [value])

    def call(
        self, callee: object, arguments: Sequence[object] = (), keywords: Mapping[str, object] | None = None
    ) -> object:
        callee, keywords = self.current(callee), keywords or {}
        if isinstance(callee, Unknown):
            return self.call_unknown(callee, arguments, keywords)
        returned = []
        result = self.attempt(lambda context: returned.append(invoke(context, callee, arguments, keywords)))
        if result is None:
            return self.current(returned[0])
        if isinstance(callee, Method) and not READING.fullmatch(callee.name):
            self.spoil([callee.owner], result)
        if isinstance(callee.function if isinstance(callee, Method) else callee, Closure):
            self.spoil([callee, *arguments, *keywords.values()], result)
        return result

    def call_unknown(
        self, callee: Unknown, arguments: Sequence[object], keywords: Mapping[str, object]
    ) -> object:
        given = [*arguments, *keywords.values()]
        callbacks = hand_over(self, callee, arguments, keywords)
        for wrapped in (callee if callee.owner is None else callee.owner).wraps:
            call_back(self, callee, wrapped, arguments, self.within(items_of(arguments)))
        if callee.owner is not None and callee.owner.is_collection and CHANGING.fullmatch(callee.member):
            self.add_to(callee.owner, given)
            return self.derived(callee, callee.owner.holds)
        is_reading = READING.fullmatch(callee.member) is not None
        if not callee.is_harmless and not (is_reading and callee.holds):
            reason = f"it is handed to unknown code ({callee.reason})"
            self.spoil(given, self.unknown(reason, is_harmless=False, lacks_module=callee.lacks_module))
        elif self._changes_first(callee):
            self.spoil(
                [x for x in given[:1] if callee.member == "setattr" or not isinstance(x, Namespace)], callee
            )
        held = [*(items_of(given) if callee.member in PICKING else callee.holds)]
        if self.library_call is not None:
            held += self._call_each(callee, given)
        elif callee.member and not is_reading:
            self.spoil(callee.holds, callee)
        elif not callee.member:  # it may be any of the functions that it holds
            functions = [x for x in self.flattened(callee.holds) if isinstance(x, Closure | Method)]
            self.spoil([*functions, *given] if functions else [], callee)
        result = self.derived(callee, held if callee.member not in ("predict", "fit") else ())
        result.used_as_code()
        result.is_in_model |= any(
            isinstance(x, Tensor) or getattr(x, "is_in_model", False) for x in self.flattened(given)
        )
        result.ending, result.wraps = _ending(arguments), callbacks
        return result

    def _changes_first(self, callee: Unknown) -> bool:
        """As `shuffle(x)` and `list.sort(x)` do. In a callback, a library's `log.add(x)` does not."""
        is_foreign = self.library_call is not None and callee.owner is not None and not callee.holds
        return (CHANGING_FUNCTIONS if is_foreign else CHANGING).fullmatch(callee.member) is not None

    def _call_each(self, callee: Unknown, given: Sequence[object]) -> list[object]:
        """In a callback, little is certain. So all that the callee may be is followed, for its results."""
        targets, name = self.within(callee.holds), callee.member
        if CHANGING.fullmatch(name) or (name and not name.isidentifier()):
            self.spoil(callee.holds, callee)
        if name:
            methods = (x.find(name) for x in targets if isinstance(x, Namespace))
            targets = [method for method in methods if closure_of(method)]
        anywhere = self.within(may_be(given))
        functions = [x for x in targets if isinstance(x, Closure | Method | Partial) or closure_of(x)]
        results = [result for x in functions for result in call_back(self, callee, x, (), anywhere)]
        return may_be([*results, *given[1:]] if name in ("get", "pop", "setdefault") else results)

    def spoil(self, values: Iterable[object], cause: Unknown) -> None:
        """Everything that can be reached from these values may have been changed."""
        if self.is_in_fit:  # Keras's callbacks pass the model around to score it: only a seen change counts
            return
        pending = list(values)
        for value in self.distinct(pending):
            pending += items_of([value])
            match value:
                case list() | dict() | np.ndarray():
                    self.forget(value, cause)
                case Class() if value.make:
                    pass  # a layer's class is handed over to be made
                case Namespace():
                    pending += value.lose(cause)
                case Closure() | Method() | Partial():
                    call_back(self, cause, value)
                    pending += [value.owner] if isinstance(value, Method) else []


def _ending(arguments: Sequence[object]) -> str:
    """How text that is made of these would end."""
    last = arguments[-1] if arguments else None
    return last.ending if isinstance(last, Unknown) else last if isinstance(last, str) else ""


def _overloads(instance: Instance) -> bool:
    kind = instance.kind
    special = ("__getitem__", "__len__", "__bool__", "__eq__")
    return kind.unknown_base is not None or any(kind.member(name) is not EMPTY for name in special)
