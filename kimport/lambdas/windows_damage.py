"""Undo what Keras does on Windows: it stores every backslash byte of the code as a slash.

Which slashes were backslashes is not recorded, so the doubtful ones are tried both ways.
"""

import itertools
import struct
from collections.abc import Iterator

from kimport.errors import UnsupportedError

SLASH, BACKSLASH = 0x2F, 0x5C
TOO_DAMAGED = "Keras on Windows replaced too many bytes of its code to restore them"

_MAX_QUESTIONS = 32
# A literal of at most this many characters, where the stored float needs about 17, is no coincidence.
_SHORT_LITERAL = 10


class Guesses:
    """One set of answers to "was this slash a backslash?", in the order that the questions come."""

    def __init__(self, answers: tuple[bool, ...] = (), *, damaged: bool) -> None:
        self.damaged = damaged
        self.given: list[bool] = []
        self._answers = answers

    def restore(self, data: bytes) -> bytes:
        if not self.damaged or SLASH not in data:
            return data
        return bytes(BACKSLASH if byte == SLASH and self._answer() else byte for byte in data)

    def _answer(self) -> bool:
        asked = len(self.given)
        if asked >= _MAX_QUESTIONS:
            raise UnsupportedError(TOO_DAMAGED)
        self.given.append(asked < len(self._answers) and self._answers[asked])
        return self.given[-1]

    def alternatives(self) -> Iterator["Guesses"]:
        """The sets that first differ from this one at a question which it answered by default."""
        for index in range(len(self._answers), len(self.given)):
            yield Guesses((*self.given[:index], True), damaged=True)


def restore_float(data: bytes, guesses: Guesses) -> float:
    """The float that was written in the source: the one reading that is a short literal, if any."""
    doubtful = data.count(SLASH) <= 3
    options = [(SLASH, BACKSLASH) if byte == SLASH and doubtful else (byte,) for byte in data]
    readings: list[float] = [struct.unpack("<d", bytes(b))[0] for b in itertools.product(*options)]
    short = [value for value in readings if len(repr(value)) <= _SHORT_LITERAL]
    if len(short) == 1:
        return short[0]
    # The three lowest bytes lie far below float32's precision, so they are not worth a guess.
    value: float = struct.unpack("<d", data[:3] + guesses.restore(data[3:]))[0]
    return value
