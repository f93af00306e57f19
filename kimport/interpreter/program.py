"""A function in a small stack language that is the same whichever Python compiled it."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Constant:
    value: object


@dataclass(frozen=True)
class Null:
    """Push the placeholder that newer Pythons keep beside a callable."""


@dataclass(frozen=True)
class Load:
    """Push a variable. A `cell` may still be empty; `shadow` sets one aside for a comprehension."""

    name: str
    scope: Literal["local", "global", "cell", "shadow"]


@dataclass(frozen=True)
class Store:
    name: str


@dataclass(frozen=True)
class StoreItem:
    """Pop a value, a container and an index."""


@dataclass(frozen=True)
class DeleteItem:
    """Pop a container and an index."""


@dataclass(frozen=True)
class Attribute:
    name: str


@dataclass(frozen=True)
class Import:
    """Pop the level and the list of names, and push the module."""

    name: str


@dataclass(frozen=True)
class Operator:
    """Apply an operator, named by its symbol: `[]` indexes, and `classic/` is Python 2's division."""

    symbol: str
    operands: int = 2


@dataclass(frozen=True)
class Build:
    """Gather `count` values. A dict takes keys and values in turn."""

    kind: Literal["tuple", "list", "set", "dict", "slice", "text"]
    count: int


@dataclass(frozen=True)
class Keyed:
    """Gather one value for each key into a dict."""

    keys: tuple[object, ...]


@dataclass(frozen=True)
class Add:
    """Pop an item, a key and its value, or many items, into the container then `depth` from the top."""

    what: Literal["item", "entry", "items"]
    depth: int


@dataclass(frozen=True)
class Freeze:
    """Turn a list into a tuple."""


@dataclass(frozen=True)
class Unpack:
    """Spread a sequence over `count` targets, of which number `star` takes the rest."""

    count: int
    star: int | None = None


@dataclass(frozen=True)
class Call:
    """Pop `count` values: a callable, its arguments, then `*star` and `**keywords` where flagged."""

    count: int
    star: bool = False
    keywords: bool = False


@dataclass(frozen=True)
class MakeFunction:
    """Turn the program on top into a function that sees this one's variables."""


@dataclass(frozen=True)
class Attach:
    """Give the function on top the value below it."""

    what: Literal["defaults", "keyword defaults", "annotations", "closure"]


@dataclass(frozen=True)
class Copy:
    depth: int


@dataclass(frozen=True)
class Swap:
    depth: int


@dataclass(frozen=True)
class Pop:
    pass


@dataclass(frozen=True)
class Jump:
    target: int


@dataclass(frozen=True)
class Branch:
    """Pop a value, and jump if its truth is `when`."""

    target: int
    when: bool


@dataclass(frozen=True)
class Iterate:
    """Replace a sequence by an iterator."""


@dataclass(frozen=True)
class Next:
    """Push the iterator's next item, or pop the iterator and jump."""

    target: int


@dataclass(frozen=True)
class Yield:
    pass


@dataclass(frozen=True)
class Return:
    pass


@dataclass(frozen=True)
class Raise:
    count: int


@dataclass(frozen=True)
class Unsupported:
    """Python that kimport does not translate; nothing after it is read."""

    what: str


# Source has the instructions below too. Its control flow stays nested, so that both ways can be followed
# where a condition is unknown.


@dataclass(frozen=True)
class Line:
    number: int


@dataclass(frozen=True)
class StoreGlobal:
    name: str


@dataclass(frozen=True)
class StoreAttribute:
    """Pop a value and its new owner."""

    name: str


@dataclass(frozen=True)
class ImportAll:
    """Pop a module, and take its public names."""


@dataclass(frozen=True)
class MakeClass:
    """Pop the bases, and a function whose variables become the members."""


@dataclass(frozen=True)
class Decorate:
    """Pop a decorator, and the function or class that it is called with."""


@dataclass(frozen=True)
class Enter:
    """Replace a context manager by what `with` gives."""


@dataclass(frozen=True)
class Opaque:
    """Push an unknown, for Python that kimport does not follow."""

    what: str


@dataclass(frozen=True)
class If:
    """Pop a condition. With `gives`, either block leaves a value on top."""

    then: "Block"
    otherwise: "Block" = ()
    gives: bool = False


@dataclass(frozen=True)
class Loop:
    """Run while `test` pushes a true value. Without one, pop a sequence, and push an item for each round."""

    body: "Block"
    otherwise: "Block" = ()
    test: "Block | None" = None


@dataclass(frozen=True)
class Leave:
    how: Literal["break", "continue"]


@dataclass(frozen=True)
class Try:
    body: "Block"
    handlers: tuple["Block", ...]


Instruction = (
    Constant | Null | Load | Store | StoreItem | DeleteItem | Attribute | Import | Operator | Build
    | Keyed | Add | Freeze | Unpack | Call | MakeFunction | Attach | Copy | Swap | Pop | Jump | Branch
    | Iterate | Next | Yield | Return | Raise | Unsupported
    | Line | StoreGlobal | StoreAttribute | ImportAll | MakeClass | Decorate | Enter | Opaque
    | If | Loop | Leave | Try
)  # fmt: skip
Block = tuple[Instruction, ...]


@dataclass(frozen=True)
class Origin:
    """What source tells of a function beyond its instructions."""

    file: str
    line: int
    title: str  # with its class: `Agent.build`
    mentions: frozenset[str]  # every name and attribute in it
    stored_globals: frozenset[str]
    changed_names: frozenset[
        str
    ]  # of outer objects that it seems to change: `cfg["a"] = 1`, `model.add(...)`
    may_be_python2: bool  # whether nothing in its file tells the Python


@dataclass(frozen=True)
class Program:
    name: str
    positional: tuple[str, ...]
    keyword_only: tuple[str, ...]
    star: str | None
    double_star: str | None
    free: tuple[str, ...]  # variables of the enclosing function, in the closure's order
    generator: bool
    instructions: tuple[Instruction, ...]
    is_python2: bool = False
    origin: Origin | None = None  # None for bytecode

    def nested(self) -> list["Program"]:
        """This program and all that it defines."""
        values = [i.value for i in self.instructions if isinstance(i, Constant)]
        return [self, *(inner for v in values if isinstance(v, Program) for inner in v.nested())]

    def global_names(self) -> list[str]:
        loads = [i for program in self.nested() for i in program.instructions if isinstance(i, Load)]
        return list(dict.fromkeys(load.name for load in loads if load.scope == "global"))


_FIXED_EFFECTS: dict[type, tuple[int, int]] = {
    **dict.fromkeys([Constant, Null, Load, Opaque], (0, 1)),
    **dict.fromkeys([Attribute, Freeze, MakeFunction, Iterate, Yield, Enter], (1, 1)),
    **dict.fromkeys([Store, StoreGlobal, ImportAll, Pop, Branch, Return], (1, 0)),
    **dict.fromkeys([Import, Attach, MakeClass, Decorate], (2, 1)),
    **dict.fromkeys([Jump, Unsupported], (0, 0)),
    StoreItem: (3, 0),
    DeleteItem: (2, 0),
    StoreAttribute: (2, 0),
    Next: (1, 2),
}


def stack_effect(instruction: Instruction) -> tuple[int, int]:
    """How many values an instruction takes from the stack, and how many it leaves in their place."""
    if fixed := _FIXED_EFFECTS.get(type(instruction)):
        return fixed
    match instruction:
        case Operator(operands=count) | Build(count=count) | Call(count=count):
            return count, 1
        case Keyed(keys):
            return len(keys), 1
        case Add(what, depth):
            return depth + (2 if what == "entry" else 1), depth
        case Unpack(count):
            return 1, count
        case Copy(depth):
            return depth, depth + 1
        case Swap(depth):
            return depth, depth
        case Raise(count):
            return count, 0
    raise ValueError(f"{type(instruction).__name__} has no fixed effect")


def successors(instruction: Instruction, position: int) -> tuple[int, ...]:
    match instruction:
        case Jump(target):
            return (target,)
        case Branch(target) | Next(target):
            return position + 1, target
        case Return() | Raise() | Unsupported():
            return ()
    return (position + 1,)
