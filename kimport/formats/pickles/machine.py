"""Follow a pickle's instructions, and make an inert record wherever Python would import or call something."""

import io
import pickletools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

from kimport.limits import Limits


@dataclass(frozen=True, slots=True)
class Name:
    """A class or a function, by where Python would import it from."""

    module: str
    name: str


@dataclass(eq=False, slots=True, repr=False)
class Instance:
    """What `maker(*args)` would return, and all that the pickle then does to it.

    Dicts and sets are instances too, since hashing a crafted key can take for ever.
    """

    maker: Any
    args: tuple[Any, ...] = ()
    state: Any = None
    items: list[Any] = field(default_factory=list)  # appended or added
    entries: list[Any] = field(default_factory=list)  # keys and values in turn


DICT = Name("builtins", "dict")
_SET = Name("builtins", "set")

_LITERALS = frozenset(
    {"INT", "BININT", "BININT1", "BININT2", "LONG", "LONG1", "LONG4", "FLOAT", "BINFLOAT"}
    | {"UNICODE", "BINUNICODE", "SHORT_BINUNICODE", "BINUNICODE8"}
    | {"BINBYTES", "SHORT_BINBYTES", "BINBYTES8"}
)
_MAKING_RECORDS = frozenset(
    {"EMPTY_DICT", "EMPTY_SET", "DICT", "FROZENSET", "INST", "OBJ", "REDUCE", "NEWOBJ", "NEWOBJ_EX"}
)
_CONSTANTS = {"NONE": None, "NEWTRUE": True, "NEWFALSE": False, "EMPTY_TUPLE": ()}
# An instruction's operands are all the values above the last mark, or so many from the top of the stack.
_ON_MARKED = frozenset(
    {"TUPLE", "LIST", "DICT", "FROZENSET", "APPENDS", "ADDITEMS", "SETITEMS", "INST", "OBJ", "POP_MARK"}
)
_OPERAND_COUNTS = {
    **dict.fromkeys(("TUPLE1", "APPEND", "POP"), 1),
    **dict.fromkeys(("TUPLE2", "SETITEM", "STACK_GLOBAL", "REDUCE", "NEWOBJ"), 2),
    **dict.fromkeys(("TUPLE3", "NEWOBJ_EX"), 3),
}
_PYTHON_2_MODULES = {"__builtin__": "builtins", "copy_reg": "copyreg"}


class Machine:
    """Data that is no valid pickle raises one of Python's own errors."""

    def __init__(
        self, where: str, limits: Limits, after_build: Callable[[Instance, io.BytesIO], None]
    ) -> None:
        self._where, self._limits = where, limits
        self._after_build = after_build  # joblib writes an array's bytes between two instructions
        self._steps = self._records = 0  # of all the pickles in one file

    def run(self, stream: io.BytesIO) -> Any:
        """The object that the pickle at the stream's position stands for."""
        stack: list[Any] = []
        outer: list[list[Any]] = []  # what lies under each mark
        memo: dict[int, Any] = {}
        # A value takes one instruction, and often a second that memoizes it.
        allowed = 2 * self._limits.config_values + 1
        for name, argument in _instructions(stream):
            self._steps += 1
            if self._steps > allowed:
                self._limits.check(
                    "config_values", self._steps // 2, f"the number of values in {self._where}"
                )
            if name in _MAKING_RECORDS:  # one byte may ask for one, and it takes two hundred
                self._records += 1
                self._limits.check("members", self._records, f"the number of objects in {self._where}")
            if name in _LITERALS:
                stack.append(argument)
            elif name == "MEMOIZE":
                memo[len(memo)] = stack[-1]
            elif name in ("BINGET", "LONG_BINGET", "GET"):
                stack.append(memo[argument])
            elif name in ("BINPUT", "LONG_BINPUT", "PUT"):
                if not 0 <= argument < 1 << 32:  # larger numbers can be chosen to collide
                    raise ValueError("it memoizes a value under an impossible number")
                memo[argument] = stack[-1]
            elif name == "MARK":
                outer.append(stack)
                stack = []
            elif name in _ON_MARKED or (name == "POP" and not stack):
                marked, stack = stack, outer.pop()
                _follow(name, argument, marked, stack)
            elif name == "BUILD":
                state, instance = stack.pop(), _instance(stack[-1])
                instance.state = state
                self._after_build(instance, stream)
            elif name not in ("PROTO", "FRAME", "STOP", "READONLY_BUFFER"):
                count = _OPERAND_COUNTS.get(name)
                operands = [stack.pop() for _ in range(count)][::-1] if count else []
                _follow(name, argument, operands, stack)
        return stack.pop()


def _instructions(stream: io.BytesIO) -> Iterator[tuple[str, Any]]:
    while True:
        try:
            for opcode, argument, _ in pickletools.genops(stream):
                yield opcode.name, argument
            return
        except UnicodeDecodeError as error:
            # Before Python 3.13, genops takes the byte strings of protocol 0 for ASCII. It has read this one.
            if error.encoding != "ascii":
                raise
            yield "STRING", error.object.decode("latin-1")


def _name(module: Any, name: Any) -> Name:
    if not isinstance(module, str) or not isinstance(name, str):
        raise TypeError
    return Name(_PYTHON_2_MODULES.get(module, module), name)


def _instance(value: Any) -> Instance:
    if not isinstance(value, Instance):
        raise TypeError
    return value


def _follow(name: str, argument: Any, operands: list[Any], stack: list[Any]) -> None:
    match name:
        case _ if name in _CONSTANTS:
            stack.append(_CONSTANTS[name])
        case "STRING" | "BINSTRING" | "SHORT_BINSTRING":  # Python 2's, for text and for bytes
            stack.append(argument if argument.isascii() else argument.encode("latin-1"))
        case "BYTEARRAY8":
            stack.append(bytes(argument))
        case "TUPLE" | "TUPLE1" | "TUPLE2" | "TUPLE3":
            stack.append(tuple(operands))
        case "LIST" | "EMPTY_LIST":
            stack.append(operands)
        case "DICT" | "EMPTY_DICT":
            stack.append(Instance(DICT, entries=operands))
        case "FROZENSET" | "EMPTY_SET":
            stack.append(Instance(_SET, items=operands))
        case "APPEND" | "APPENDS" | "ADDITEMS":
            items = stack[-1] if isinstance(stack[-1], list) else _instance(stack[-1]).items
            items.extend(operands)
        case "SETITEM" | "SETITEMS":
            _instance(stack[-1]).entries.extend(operands)
        case "GLOBAL" | "STACK_GLOBAL":
            stack.append(_name(*operands or argument.split(" ", 1)))
        case "REDUCE" | "NEWOBJ" | "NEWOBJ_EX":
            stack.append(_call(*operands[:2]))
        case "INST":
            stack.append(Instance(_name(*argument.split(" ", 1)), tuple(operands)))
        case "OBJ":
            stack.append(Instance(operands[0], tuple(operands[1:])))
        case "DUP":
            stack.append(stack[-1])
        case _ if name not in ("POP", "POP_MARK"):
            # Persistent ids, the registry of extensions, and buffers that were sent apart
            raise ValueError(f"it refers to data outside the file ({name})")


def _call(maker: Any, args: Any) -> Instance | Name:
    """The same record, in whichever way a protocol spells an object or a method."""
    if not isinstance(args, tuple):
        raise TypeError
    match maker, args:
        case Name("copyreg", "_reconstructor" | "__newobj__"), (kind, *_):
            return Instance(kind)
        case Name("builtins", "getattr"), (Name(module, owner), str(attribute)):
            return Name(module, f"{owner[:200]}.{attribute[:200]}")
    return Instance(maker, args)
