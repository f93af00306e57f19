"""Split one Python's bytecode into named instructions, by the numbers in opcodes.tsv."""

import functools
from dataclasses import dataclass
from importlib import resources

from kimport.lambdas.marshalled import Misread, Version
from kimport.lambdas.windows_damage import BACKSLASH, SLASH, Guesses

VERSIONS: tuple[Version, ...] = ((2, 7), *((3, minor) for minor in range(5, 15)))

_FIRST_WITH_ARGUMENT = 90


@dataclass(frozen=True)
class Opcode:
    name: str
    argument: int
    start: int  # offsets in bytes; an EXTENDED_ARG prefix and cache slots lie inside them
    end: int


@functools.cache
def _table(version: Version) -> dict[int, tuple[str, int]]:
    """Each instruction's name and cache slots, by its number."""
    text = resources.files(__package__).joinpath("opcodes.tsv").read_text()
    header, *rows = (line.split("\t") for line in text.splitlines())
    column = header.index(f"{version[0]}.{version[1]}")
    cells = {row[0]: row[column].partition("+") for row in rows if row[column] != "-"}
    return {int(number): (name, int(caches or 0)) for name, (number, _, caches) in cells.items()}


def split(bytecode: bytes, version: Version, guesses: Guesses) -> list[Opcode]:
    table = _table(version)
    opcodes = []
    start = position = extension = 0
    while position < len(bytecode):
        number = bytecode[position]
        # Where the slash is an instruction of its own, no cache slot (a zero) ever follows it.
        if guesses.damaged and number == SLASH:
            followed_by_cache = bytecode[position + 2 : position + 3] == b"\0"
            number = BACKSLASH if SLASH not in table or followed_by_cache else SLASH
        if number not in table:
            raise Misread(f"unknown instruction {number}")
        name, caches = table[number]
        width = 1 if version >= (3, 6) else 2 if number >= _FIRST_WITH_ARGUMENT else 0
        after = position + 1 + width
        argument = extension | int.from_bytes(guesses.restore(bytecode[position + 1 : after]), "little")
        position = after + 2 * caches
        if position > len(bytecode) or any(bytecode[after:position]) or argument >= 1 << 24:
            raise Misread(f"{name} is malformed")
        extension = argument << 8 * width if name == "EXTENDED_ARG" else 0
        if name != "EXTENDED_ARG":
            opcodes.append(Opcode(name, argument, start, position))
            start = position
    return opcodes
