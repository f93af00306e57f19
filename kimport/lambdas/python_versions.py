"""Work out which Python wrote some code, by reading it as each would and keeping what is consistent."""

import base64
import dataclasses
import functools
import itertools
import re
from dataclasses import dataclass

from msgspec.structs import replace

from kimport.errors import InvalidFileError, KimportError, UnsupportedError
from kimport.interpreter import program as p
from kimport.interpreter.program import Instruction, Program
from kimport.lambdas.marshalled import Code, Misread, Version, read_code
from kimport.lambdas.opcodes import VERSIONS, Opcode, split
from kimport.lambdas.rendering import render
from kimport.lambdas.translation import Translator
from kimport.lambdas.windows_damage import BACKSLASH, SLASH, TOO_DAMAGED, Guesses

MAX_CODE_BYTES = 200_000
MAX_INSTRUCTIONS = 20_000  # in a function and all that it defines
MAX_REPAIR_BYTES = 300_000  # read while trying slashes both ways

_STAR, _DOUBLE_STAR, _GENERATOR = 0x04, 0x08, 0x20
_WINDOWS_PATH = re.compile(r"[A-Za-z]:/")


@dataclass(frozen=True)
class Reading:
    program: Program
    versions: tuple[Version, ...]  # every Python that reads the code this way
    filename: str
    repaired: bool
    filename_spans: list[tuple[int, int]]  # in the bytes, for the function and those that it defines


def read_function(text: str) -> Reading:
    """Read the `code` of a Lambda's config."""
    outcome = _remembered(text)
    if isinstance(outcome, KimportError):
        raise type(outcome)(str(outcome))
    return outcome


@functools.lru_cache(maxsize=256)
def _remembered(text: str) -> Reading | KimportError:
    try:
        return _read(text)
    except KimportError as error:
        return error.with_traceback(None)


def _read(text: str) -> Reading:
    data = code_bytes(text)
    readings = _readings(data, damaged=False)
    from_windows = not readings or _WINDOWS_PATH.match(readings[0].filename)
    if from_windows and BACKSLASH not in data:
        readings = _readings(data, damaged=True)
    if not readings:
        raise InvalidFileError(
            "its code is not the bytecode of any Python from 2.7 to 3.14: it is damaged, or a later "
            "Python wrote it"
        )
    if len(readings) > 1:
        shown = "\n".join(f"  {_pythons(r.versions)}: {render(r.program)}" for r in readings[:4])
        cause = "Keras on Windows replaced bytes of its code, which" if from_windows else "its code"
        raise UnsupportedError(f"{cause} can be read in {len(readings)} ways that differ:\n{shown}")
    return readings[0]


def _pythons(versions: tuple[Version, ...]) -> str:
    return "Python " + " or ".join(f"{major}.{minor}" for major, minor in versions)


def code_bytes(text: str) -> bytes:
    if len(text) > MAX_CODE_BYTES:
        raise InvalidFileError(f"its code has {len(text):,} bytes, past the limit of {MAX_CODE_BYTES:,}")
    if "\0" in text:  # up to Keras 2.0 the bytes were stored as they are
        return text.encode("raw_unicode_escape")
    try:
        return base64.b64decode(text)
    except ValueError as error:
        raise InvalidFileError("its code is neither bytecode nor base64") from error


def _readings(data: bytes, *, damaged: bool) -> list[Reading]:
    """The distinct programs that the bytes can be. One read to its end outranks one that is cut off."""
    found: dict[str, Reading] = {}
    for version in VERSIONS:
        pending = [Guesses(damaged=damaged)]
        for attempts in itertools.count():
            if not pending:
                break
            if attempts * len(data) > MAX_REPAIR_BYTES // len(VERSIONS):
                raise UnsupportedError(TOO_DAMAGED)
            guesses = pending.pop()
            try:
                code = read_code(data, version, guesses)
                program = _Decoder(version, guesses).program(code)
            except Misread:
                continue
            finally:
                pending += guesses.alternatives()
            # Compared as text, since 1 equals 1.0 and NaN does not equal itself.
            known = found.setdefault(
                repr(program), Reading(program, (), code.filename, damaged, code.filename_spans)
            )
            versions = tuple(dict.fromkeys([*known.versions, version]))
            found[repr(program)] = dataclasses.replace(known, versions=versions)
    complete = [reading for reading in found.values() if _is_complete(reading.program)]
    return complete or sorted(found.values(), key=lambda r: -len(r.program.instructions))[:1]


def _is_complete(program: Program) -> bool:
    return not any(isinstance(i, p.Unsupported) for inner in program.nested() for i in inner.instructions)


class _Decoder:
    def __init__(self, version: Version, guesses: Guesses) -> None:
        self.version, self.guesses = version, guesses
        self.instructions = 0

    def constant(self, value: object) -> object:
        match value:
            case Code():
                return self.program(value)
            case bytes():  # Python 2's text; a Lambda has no other use for bytes
                return value.decode("utf-8", "replace")
            case tuple():
                return tuple(map(self.constant, value))
        return value

    def program(self, code: Code) -> Program:
        self.check_line_table(code)
        opcodes = split(code.bytecode, self.version, self.guesses)
        stars = [bool(code.flags & _STAR), bool(code.flags & _DOUBLE_STAR)]
        named = code.positional + code.keyword_only
        if min(code.positional, code.keyword_only) < 0 or named + sum(stars) > len(code.variables):
            raise Misread("there are more parameters than variables")
        return Program(
            name=code.name,
            positional=code.variables[: code.positional],
            keyword_only=code.variables[code.positional : named],
            star=code.variables[named] if stars[0] else None,
            double_star=code.variables[named + stars[0]] if stars[1] else None,
            free=code.free,
            generator=bool(code.flags & _GENERATOR),
            instructions=_reachable(self.translate(code, opcodes)),
            is_python2=self.version < (3, 0),
        )

    def check_line_table(self, code: Code) -> None:
        """Python 3.10 counts jumps in other units than 3.9. Only its line table covers all the code."""
        if (3, 8) <= self.version <= (3, 10):
            # Lengths are even, so a slash among them was a backslash.
            covered = sum(BACKSLASH if n == SLASH else n for n in code.line_table[::2])
            if (covered == len(code.bytecode)) != (self.version == (3, 10)):
                raise Misread("the line table is another Python's")

    def translate(self, code: Code, opcodes: list[Opcode]) -> list[Instruction]:
        translator = Translator(code, [self.constant(c) for c in code.constants], opcodes, self.version)
        steps: list[Instruction] = [p.Unsupported("a try statement")] if _catches(opcodes) else []
        positions = {}
        for index, opcode in enumerate(opcodes):
            positions[opcode.start] = len(steps)
            translated = translator.translate(index)
            steps += translated
            # A large constant or name counts for more, each time that it is used.
            self.instructions += (len(translated) or 1) + sum(len(repr(step)) // 100 for step in translated)
            if self.instructions > MAX_INSTRUCTIONS:
                raise Misread("there are too many instructions")
        return [_retarget(step, positions) for step in steps]


def _catches(opcodes: list[Opcode]) -> bool:
    """From Python 3.11 on a `try` leaves no trace but its handler; that of a `with` does no harm."""
    pairs = itertools.pairwise(opcode.name for opcode in opcodes)
    return any(first == "PUSH_EXC_INFO" and second != "WITH_EXCEPT_START" for first, second in pairs)


def _retarget(step: Instruction, positions: dict[int, int]) -> Instruction:
    if not isinstance(step, p.Jump | p.Branch | p.Next):
        return step
    return replace(step, target=positions.get(step.target, -1))


def _reachable(steps: list[Instruction]) -> tuple[Instruction, ...]:
    """Drop what cannot be reached, and check that every path finds the stack as it needs it."""
    depths: dict[int, int] = {}
    pending = [(0, 0)]
    while pending:
        position, depth = pending.pop()
        if position in depths and depths[position] == depth:
            continue
        if position in depths or not 0 <= position < len(steps):
            raise Misread("a jump leads astray")
        depths[position] = depth
        step = steps[position]
        taken, left = p.stack_effect(step)
        if taken > depth or _lacks_operands(step):
            raise Misread("an instruction lacks its operands")
        for branch, following in enumerate(p.successors(step, position)):
            exhausted = isinstance(step, p.Next) and branch == 1
            pending.append((following, depth - taken + (0 if exhausted else left)))
    positions = {old: new for new, old in enumerate(sorted(depths))}
    return tuple(_retarget(steps[old], positions) for old in positions)


def _lacks_operands(step: Instruction) -> bool:
    if isinstance(step, p.Call):
        return step.count < 1 + step.star + step.keywords
    return isinstance(step, p.Add | p.Copy | p.Swap) and step.depth < 1
