"""A bounded reader of Python's marshal format, for the types that a function's code can hold."""

import struct
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TypeVar

from kimport.lambdas.windows_damage import BACKSLASH, Guesses, restore_float

Version = tuple[int, int]

MAX_DEPTH = 40
MAX_OBJECTS = 100_000  # with a shared object counted each time it is used
MAX_INTEGER_DIGITS = 70  # of 15 bits each

_REMEMBER = 0x80
_SINGLETONS = {"N": None, "F": False, "T": True, ".": Ellipsis}
_LOCAL_FREE = 0x80

T = TypeVar("T")


class Misread(Exception):
    """The bytes are not what this Python would have written."""


@dataclass(frozen=True)
class Code:
    """A code object's fields. From Python 3.11 on, `cells` indexes the same list as `variables`."""

    name: str
    filename: str
    positional: int
    keyword_only: int
    flags: int
    bytecode: bytes
    constants: tuple[object, ...]
    names: tuple[str, ...]
    variables: tuple[str, ...]
    cells: tuple[str, ...]
    free: tuple[str, ...]
    captured: frozenset[str]  # variables that live in a cell
    line_table: bytes
    filename_spans: list[tuple[int, int]] = field(compare=False, repr=False)  # of all code in the data


@dataclass(frozen=True)
class _Remembered:
    value: object
    objects: int
    depth: int


def read_code(data: bytes, version: Version, guesses: Guesses) -> Code:
    reader = _Reader(data, version, guesses)
    code = reader.typed(Code)
    if reader.position != len(data):
        raise Misread("bytes follow the code")
    return code


class _Reader:
    def __init__(self, data: bytes, version: Version, guesses: Guesses) -> None:
        self.data, self.version, self.guesses = data, version, guesses
        self.intact = BACKSLASH in data
        self.position = self.objects = self.depth = self.deepest = 0
        self.remembered: list[_Remembered | None] = []
        self.interned: list[bytes] = []
        self.filename_spans: list[tuple[int, int]] = []

    def take(self, count: int) -> bytes:
        if not 0 <= count <= len(self.data) - self.position:
            raise Misread("the code is cut short")
        self.position += count
        return self.data[self.position - count : self.position]

    def integer(self, size: int = 4) -> int:
        return int.from_bytes(self.guesses.restore(self.take(size)), "little", signed=size == 4)

    def typed(self, kind: type[T]) -> T:
        value = self.value()
        if not isinstance(value, kind):
            raise Misread(f"expected {kind.__name__}, found {type(value).__name__}")
        return value

    def text(self) -> str:
        return _as_text(self.value())

    def names(self) -> tuple[str, ...]:
        return tuple(map(_as_text, self.typed(tuple)))

    def account(self, objects: int, depth: int) -> None:
        self.objects += objects
        self.deepest = max(self.deepest, depth)
        if self.objects > MAX_OBJECTS or depth > MAX_DEPTH:
            raise Misread("the constants are too many or too deeply nested")

    def value(self) -> object:
        tag = self.take(1)[0]
        slot = len(self.remembered)
        remember = bool(tag & _REMEMBER) and self.version >= (3, 0)
        if remember:
            self.remembered.append(None)
        objects, deepest = self.objects, self.deepest
        self.deepest = self.depth = self.depth + 1
        self.account(1, self.depth)
        value = self.body(chr(tag & ~_REMEMBER if remember else tag))
        self.depth -= 1
        if remember:
            self.remembered[slot] = _Remembered(value, self.objects - objects, self.deepest - self.depth)
        self.deepest = max(self.deepest, deepest)
        return value

    def body(self, tag: str) -> object:
        match tag:
            case "N" | "F" | "T" | ".":
                return _SINGLETONS[tag]
            case "i":
                return self.integer()
            case "I":
                return int.from_bytes(self.guesses.restore(self.take(8)), "little", signed=True)
            case "l":
                return self.long_integer()
            case "g":
                return self.real()
            case "y":
                return complex(self.real(), self.real())
            case "s" | "t" | "u" | "a" | "A" | "z" | "Z":
                return self.string(tag)
            case "(" | ")" | ">":
                # A set constant only ever follows `in` or feeds a set, where a tuple does as well.
                return tuple(self.value() for _ in range(self.integer(1 if tag == ")" else 4)))
            case ":":
                return slice(self.value(), self.value(), self.value())
            case "R":
                return pick(self.interned, self.integer())
            case "r":
                return self.reference()
            case "c":
                return self.code()
        raise Misread(f"unknown type code {tag!r}")

    def real(self) -> float:
        data = self.take(8)
        return float(struct.unpack("<d", data)[0]) if self.intact else restore_float(data, self.guesses)

    def long_integer(self) -> int:
        count = self.integer()
        if abs(count) > MAX_INTEGER_DIGITS:
            raise Misread("an integer is too large")
        value = sum(self.integer(2) << 15 * place for place in range(abs(count)))
        return -value if count < 0 else value

    def string(self, tag: str) -> bytes | str:
        data = self.take(self.integer(1 if tag in "zZ" else 4))
        self.account(len(data) // 16, self.depth)
        if tag == "t" and self.version < (3, 0):
            self.interned.append(data)
            return data
        return data if tag == "s" else data.decode("utf-8", "replace")

    def reference(self) -> object:
        target = pick(self.remembered, self.integer())
        if target is None:
            raise Misread("an object holds itself")
        self.account(target.objects, self.depth + target.depth)
        return target.value

    def code(self) -> Code:
        positional = self.integer()
        if self.version >= (3, 8):
            self.take(4)  # positional-only parameters, which are counted above too
        keyword_only = self.integer() if self.version >= (3, 0) else 0
        self.take(8 if self.version < (3, 11) else 4)  # the numbers of variables and of stack slots
        flags = int.from_bytes(self.take(4), "little")
        bytecode, constants, names = self.typed(bytes), self.typed(tuple), self.names()
        variables = self.names()
        if self.version >= (3, 11):
            kinds = self.typed(bytes)
            if len(kinds) != len(variables):
                raise Misread("the variables and their kinds differ in number")
            cells = variables
            free = tuple(name for name, kind in zip(variables, kinds, strict=True) if kind & _LOCAL_FREE)
            captured = [name for name, kind in zip(variables, kinds, strict=True) if kind & 0xC0]
        else:
            free = self.names()
            cells, captured = self.names() + free, []
        start, filename = self.position, self.text()
        self.filename_spans.append((start, self.position))
        name = self.text()
        if self.version >= (3, 11):
            self.text()  # the qualified name
        self.take(4)  # the first line's number
        line_table = self.typed(bytes)
        if self.version >= (3, 11):
            self.typed(bytes)  # the exception table
        return Code(
            name, filename, positional, keyword_only, flags, bytecode, constants, names,
            variables, cells, free, frozenset(captured), line_table, self.filename_spans,
        )  # fmt: skip


def _as_text(value: object) -> str:
    if isinstance(value, bytes):
        return value.decode("utf-8", "replace")
    if not isinstance(value, str):
        raise Misread("a name is not text")
    return value


def pick(items: Sequence[T], index: int) -> T:
    if not 0 <= index < len(items):
        raise Misread("a reference leads nowhere")
    return items[index]
