"""A function in a small stack language that is the same whichever Python compiled it."""

import ast
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import msgspec

SYMBOLS: dict[type, str] = {
    ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/", ast.FloorDiv: "//", ast.Mod: "%", ast.Pow: "**",
    ast.MatMult: "@", ast.BitAnd: "&", ast.BitOr: "|", ast.BitXor: "^", ast.LShift: "<<", ast.RShift: ">>",
    ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">=", ast.Eq: "==", ast.NotEq: "!=", ast.Is: "is",
    ast.IsNot: "is not", ast.In: "in", ast.NotIn: "not in",
    ast.Not: "not", ast.USub: "-", ast.UAdd: "+", ast.Invert: "~",
}  # fmt: skip


class Instruction(msgspec.Struct, frozen=True):
    pass


Block = tuple[Instruction, ...]


class Constant(Instruction, frozen=True):
    value: object


class Null(Instruction, frozen=True):
    """Push the placeholder that newer Pythons keep beside a callable."""


class Load(Instruction, frozen=True):
    """Push a variable. A `cell` may still be empty; `shadow` sets one aside for a comprehension."""

    name: str
    scope: Literal["local", "global", "cell", "shadow"]


class Store(Instruction, frozen=True):
    name: str


class StoreItem(Instruction, frozen=True):
    """Pop a value, a container and an index."""


class DeleteItem(Instruction, frozen=True):
    """Pop a container and an index."""


class Attribute(Instruction, frozen=True):
    name: str


class Import(Instruction, frozen=True):
    """Pop the level and the list of names, and push the module."""

    name: str


class Operator(Instruction, frozen=True):
    """Apply an operator, named by its symbol: `[]` indexes, and `classic/` is Python 2's division."""

    symbol: str
    operands: int = 2


class Build(Instruction, frozen=True):
    """Gather `count` values. A dict takes keys and values in turn."""

    kind: Literal["tuple", "list", "set", "dict", "slice", "text"]
    count: int


class Keyed(Instruction, frozen=True):
    """Gather one value for each key into a dict."""

    keys: tuple[object, ...]


class Add(Instruction, frozen=True):
    """Pop an item, a key and its value, or many items, into the container then `depth` from the top."""

    what: Literal["item", "entry", "items"]
    depth: int


class Freeze(Instruction, frozen=True):
    """Turn a list into a tuple."""


class Unpack(Instruction, frozen=True):
    """Spread a sequence over `count` targets, of which number `star` takes the rest."""

    count: int
    star: int | None = None


class Call(Instruction, frozen=True):
    """Pop `count` values: a callable, its arguments, then `*star` and `**keywords` where flagged."""

    count: int
    star: bool = False
    keywords: bool = False


class MakeFunction(Instruction, frozen=True):
    """Turn the program on top into a function that sees this one's variables."""


class Attach(Instruction, frozen=True):
    """Give the function on top the value below it."""

    what: Literal["defaults", "keyword defaults", "annotations", "closure"]


class Copy(Instruction, frozen=True):
    depth: int


class Swap(Instruction, frozen=True):
    depth: int


class Pop(Instruction, frozen=True):
    pass


class Jump(Instruction, frozen=True):
    target: int


class Branch(Instruction, frozen=True):
    """Pop a value, and jump if its truth is `when`."""

    target: int
    when: bool


class Iterate(Instruction, frozen=True):
    """Replace a sequence by an iterator."""


class Next(Instruction, frozen=True):
    """Push the iterator's next item, or pop the iterator and jump."""

    target: int


class Yield(Instruction, frozen=True):
    pass


class Return(Instruction, frozen=True):
    pass


class Raise(Instruction, frozen=True):
    count: int


class Unsupported(Instruction, frozen=True):
    """Python that kimport does not translate; nothing after it is read."""

    what: str


# Source has the instructions below too. Its control flow stays nested, so that both ways can be followed
# where a condition is unknown.


class Line(Instruction, frozen=True):
    number: int


class StoreGlobal(Instruction, frozen=True):
    name: str


class StoreAttribute(Instruction, frozen=True):
    """Pop a value and its new owner."""

    name: str


class ImportAll(Instruction, frozen=True):
    """Pop a module, and take its public names."""


class MakeClass(Instruction, frozen=True):
    """Pop the bases, and a function whose variables become the members."""


class Decorate(Instruction, frozen=True):
    """Pop a decorator, and the function or class that it is called with."""


class Enter(Instruction, frozen=True):
    """Replace a context manager by what `with` gives."""


class Opaque(Instruction, frozen=True):
    """Push an unknown, for Python that kimport does not follow."""

    what: str


class If(Instruction, frozen=True):
    """Pop a condition. With `gives`, either block leaves a value on top."""

    then: Block
    otherwise: Block = ()
    gives: bool = False


class Loop(Instruction, frozen=True):
    """Run while `test` pushes a true value. Without one, pop a sequence, and push an item for each round."""

    body: Block
    otherwise: Block = ()
    test: Block | None = None


class Leave(Instruction, frozen=True):
    how: Literal["break", "continue"]


class Try(Instruction, frozen=True):
    body: Block
    handlers: tuple[Block, ...]
    exiting: tuple[Block, ...]  # the handlers that end with a raise or an exit
    final: Block


class Place(NamedTuple):
    file: str = ""
    line: int = 0

    def __str__(self) -> str:
        return f"{self.file}, line {self.line}"


class Origin(NamedTuple):
    """What source tells of a function beyond its instructions. Bytecode tells nothing."""

    place: Place = Place()
    title: str = ""  # with its class: `Agent.build`
    mentions: frozenset[str] = frozenset()  # every name and attribute in it
    stored_globals: frozenset[str] = frozenset()
    may_be_python2: bool = False  # whether nothing in its file tells the Python


@dataclass(frozen=True)
class Program:
    name: str
    positional: tuple[str, ...]
    keyword_only: tuple[str, ...]
    star: str | None
    double_star: str | None
    free: tuple[str, ...]  # variables of the enclosing function, in the closure's order
    generator: bool
    instructions: Block
    is_python2: bool = False
    origin: Origin = field(default=Origin(), repr=False)

    @property
    def is_source(self) -> bool:
        return bool(self.origin.place.file)

    @property
    def titles(self) -> set[str]:
        """What a user may call it. A class's name stands for its `__init__`."""
        return {self.name, self.origin.title, self.origin.title.removesuffix(".__init__")} - {""}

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
