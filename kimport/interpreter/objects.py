"""The classes that a script defines, their instances, and their methods."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from kimport.interpreter.frames import EMPTY, Cell, Closure, World
from kimport.interpreter.unknowns import Journal, Unknown, may_be
from kimport.layers.functions.context import Callee, Context, Untranslatable
from kimport.layers.functions.conversion import Symbol
from kimport.layers.functions.names import Partial, invoke
from kimport.layers.functions.table import expand

_MAX_ANCESTORS = 64


@dataclass(frozen=True)
class Native(Callee):
    """A function that kimport supplies in the place of a library's."""

    function: Callable[..., object]

    def call(self, context: Context, arguments: Sequence[object], keywords: Mapping[str, object]) -> object:
        return self.function(*arguments, **keywords)


def natives(functions: Mapping[str, Callable[..., object]]) -> dict[str, object]:
    """A key lists the names of its function: `abs {sin,cos}h`."""
    return {name: Native(function) for names, function in functions.items() for name in expand(names)}


@dataclass(frozen=True)
class Method(Callee):
    function: object
    owner: object
    name: str

    def call(self, context: Context, arguments: Sequence[object], keywords: Mapping[str, object]) -> object:
        return invoke(context, self.function, [self.owner, *arguments], keywords)


@dataclass(frozen=True)
class Decorated:
    """A member under `staticmethod`, `classmethod` or `property`."""

    kind: str
    function: object


class Namespace:
    """Anything whose attributes a script can assign."""

    def __init__(self, journal: Journal) -> None:
        self.journal, self.born = journal, journal.tick()
        self.cells: dict[str, Cell] = {}
        self.doubt = Cell(None, self.born)  # an unknown that may have changed it

    def own(self, name: str) -> object:
        return self.cells[name].value if name in self.cells else EMPTY

    def values(self) -> dict[str, object]:
        return {name: cell.value for name, cell in self.cells.items() if cell.value is not EMPTY}

    def find(self, name: str) -> object:
        """An attribute, or EMPTY."""
        return self.own(name)

    def assign(self, name: str, value: object) -> None:
        self.journal.write(self.cells.setdefault(name, Cell(born=self.born)), value, name)

    def settings(self) -> dict[str, object]:
        """The attributes that are not code, inherited ones too."""
        return {name: value for name, value in self.values().items() if not is_code(value)}

    def lose(self, cause: Unknown, held: Mapping[str, object] | None = None) -> list[object]:
        """Note that its settings, or these, may have changed. Returns them: their content may have too."""
        held = self.settings() if held is None else held
        for name, value in held.items():
            lost = self.journal.derived(cause, may_be([value]), name)
            lost.name, lost.keeps_name = name, True
            self.assign(name, lost)
        self.journal.write(self.doubt, cause)
        return list(held.values())


def is_code(value: object) -> bool:
    return isinstance(value, Closure | Native | Decorated | Class | Symbol | World)


class Class(Namespace, Callee):
    def __init__(
        self, journal: Journal, name: str, bases: Sequence[object] = (),
        members: Mapping[str, object] | None = None, make: "Callable[[Class], Instance] | None" = None,
    ) -> None:  # fmt: skip
        super().__init__(journal)
        self.name = name
        self.cells = {key: Cell(value, self.born) for key, value in (members or {}).items()}
        parents = [base for base in bases if isinstance(base, Class)]
        # Each class comes before all that it inherits from, as in Python's own order.
        lineage = [ancestor for parent in parents for ancestor in parent.order]
        self.order: list[Class] = [self, *reversed(dict.fromkeys(reversed(lineage)))]
        if len(self.order) > _MAX_ANCESTORS:
            raise Untranslatable(f"the class {name} has more than {_MAX_ANCESTORS} ancestors")
        foreign = [*bases, *(parent.unknown_base for parent in parents)]
        self.unknown_base: Unknown | None = next(
            (base for base in foreign if isinstance(base, Unknown)), None
        )
        self.make: Callable[[Class], Instance] | None = make or next(
            (p.make for p in parents if p.make), None
        )

    def member(self, name: str, after: "Class | None" = None) -> object:
        order = self.order[self.order.index(after) + 1 :] if after else self.order
        return next((value for each in order if (value := each.own(name)) is not EMPTY), EMPTY)

    def find(self, name: str) -> object:
        return self.name if name == "__name__" else bound(self.member(name), None, self, name)

    def settings(self) -> dict[str, object]:
        values = {name: value for each in reversed(self.order) for name, value in each.values().items()}
        return {name: value for name, value in values.items() if not is_code(value) and name[:2] != "__"}

    def functions(self) -> Iterator[tuple[str, Closure]]:
        """The methods that come from the script."""
        for name in dict.fromkeys(name for each in self.order for name in each.cells):
            member = self.member(name)
            if isinstance(function := member.function if isinstance(member, Decorated) else member, Closure):
                yield name, function

    def call(self, context: Context, arguments: Sequence[object], keywords: Mapping[str, object]) -> object:
        if any(self.member(name) is not EMPTY for name in ("__new__", "__setattr__", "__getattribute__")):
            raise Untranslatable(f"the class {self.name} changes how its instances are made or assigned to")
        instance = self.make(self) if self.make else Instance(self)
        if (start := instance.find("__init__")) is not EMPTY:
            invoke(context, start, arguments, keywords)
        return instance


class Instance(Namespace, Callee):
    def __init__(self, kind: Class) -> None:
        super().__init__(kind.journal)
        self.kind = kind

    def find(self, name: str) -> object:
        if (value := self.own(name)) is not EMPTY:
            return value
        if name == "__class__":
            return self.kind
        return bound(self.kind.member(name), self, self.kind, name)

    def settings(self) -> dict[str, object]:
        return self.kind.settings() | super().settings()

    def assign(self, name: str, value: object) -> None:
        if self.journal.branches and name not in self.cells and self.kind.member(name) is not EMPTY:
            self.cells[name] = Cell(self.find(name), self.born)  # the other way still sees the class's
        super().assign(name, value)

    def call(self, context: Context, arguments: Sequence[object], keywords: Mapping[str, object]) -> object:
        if (method := self.find("__call__")) is EMPTY:
            raise Untranslatable(f"kimport cannot call an instance of {self.kind.name}")
        return invoke(context, method, arguments, keywords)


@dataclass(frozen=True)
class Super:
    after: Class
    owner: Instance | Class

    @property
    def kind(self) -> Class:
        return self.owner.kind if isinstance(self.owner, Instance) else self.owner

    def find(self, name: str) -> object:
        instance = self.owner if isinstance(self.owner, Instance) else None
        return bound(self.kind.member(name, self.after), instance, self.kind, name)


def bound(member: object, instance: Instance | None, kind: Class, name: str) -> object:
    """A class's member as an attribute. A property comes with its owner, and is still to be called."""
    match member:
        case Decorated("staticmethod", function):
            return function
        case Decorated("classmethod", function):
            return Method(function, kind, name)
        case Decorated("property", function) if instance:
            return Decorated("property", Partial(function, [instance], {}))
        case Closure() | Native() if instance:
            return Method(member, instance, name)
    return member


def closure_of(callee: object) -> Closure | None:
    """The script's function behind a function, a method or a class, if there is one."""
    if isinstance(callee, Class):
        callee = callee.member("__init__")
    function = callee.function if isinstance(callee, Method) else callee
    return function if isinstance(function, Closure) else None


def parameters(callee: object) -> tuple[str, ...]:
    """The names that a script's function takes, less the one that is bound."""
    if (function := closure_of(callee)) is None:
        return ()
    return function.program.positional[function is not callee :] + function.program.keyword_only


def required_parameters(callee: object) -> list[str]:
    function = closure_of(callee)
    defaults = function.default_values() if function else {}
    return [name for name in parameters(callee) if name not in defaults]
