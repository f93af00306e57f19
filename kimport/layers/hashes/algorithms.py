"""FarmHash's Fingerprint64, SipHash-2-4 and TensorFlow's way to join fingerprints.

They are written once for two kinds of word, since an export must compute them without NumPy.
"""

from collections.abc import Iterable, Sequence
from typing import Any, Protocol

# Unsigned 64-bit values with +, *, ^, << and >>, all wrapping: a NumPy array, or `integers.Bits`.
Word = Any
Salt = tuple[int, int]

# The lengths from which on each algorithm takes another course, as far as an integer's text reaches.
FINGERPRINT_STAGES = (1, 4, 8, 17)
SIPHASH_STAGES = (1, 8, 16)

_K0, _K1, _K2 = 0xC3A5C85C97CB3127, 0xB492B66FBE98F273, 0x9AE16A3B2F90404F
_SIPHASH_START = (0x736F6D6570736575, 0x646F72616E646F6D, 0x6C7967656E657261, 0x7465646279746573)
_JOIN_FACTOR, _CROSS_KEY = 0xC6A4A7935BD1E995, 0xDECAFCAFFE


class Texts(Protocol):
    """Byte strings that are hashed side by side."""

    length: Any  # an int, or a tensor with one for each string

    def read(self, start: Any, count: int = 8) -> Word:
        """`count` bytes as a little-endian word. Those past the end are zero."""

    def word(self, value: Any) -> Word:
        """A constant or a length as a word."""


def hash_texts(texts: Texts, stage: int, salt: Salt | None) -> Word:
    """`stage` is the texts' length, or one at which the algorithm takes the same course."""
    if salt is not None:
        return _siphash(texts, stage // 8, salt)
    if stage == 0:
        return texts.word(_K2)
    if stage > 64:
        return _long(texts)
    return _short(texts, stage) if stage < 17 else _medium(texts, stage)


def cross(fingerprints: Iterable[Word], key: int | None = None) -> Word:
    joined: Word = key or _CROSS_KEY
    for fingerprint in fingerprints:
        mixed = _spread(fingerprint * _JOIN_FACTOR) * _JOIN_FACTOR ^ (joined ^ _JOIN_FACTOR)
        joined = _spread(_spread(mixed * _JOIN_FACTOR) * _JOIN_FACTOR)
    return joined


def _rotate(x: Word, right: int) -> Word:
    return (x >> right) ^ (x << (64 - right))


def _spread(x: Word) -> Word:
    return x ^ (x >> 47)


def _pair(u: Word, v: Word, factor: Word) -> Word:
    return _spread((v ^ _spread((u ^ v) * factor)) * factor) * factor


def _short(texts: Texts, stage: int) -> Word:
    n, read = texts.length, texts.read
    if stage < 4:
        low, high = read(0, 1) + (read(n // 2, 1) << 8), texts.word(n) + (read(n - 1, 1) << 2)
        return _spread(low * _K2 ^ high * _K0) * _K2
    factor = texts.word(2 * n) + _K2
    if stage < 8:
        return _pair(texts.word(n) + (read(0, 4) << 3), read(n - 4, 4), factor)
    first, last = read(0) + _K2, read(n - 8)
    return _pair(_rotate(last, 37) * factor + first, (_rotate(first, 25) + last) * factor, factor)


def _medium(texts: Texts, stage: int) -> Word:
    n, read = texts.length, texts.read
    factor = texts.word(2 * n) + _K2

    def mix(a: Word, b: Word, c: Word, d: Word, offset: Word) -> tuple[Word, Word]:
        partial = _rotate(a + b, 43) + _rotate(c, 30) + d
        return partial, _pair(partial, a + _rotate(b + offset, 18) + c, factor)

    first = read(0) * (_K1 if stage <= 32 else _K2)
    y, z = mix(first, read(8), read(n - 8) * factor, read(n - 16) * _K2, _K2)
    if stage <= 32:
        return z
    return mix(read(16) * factor, read(24), (y + read(n - 32)) * factor, (z + read(n - 24)) * factor, first)[
        1
    ]


def _long(texts: Texts) -> Word:
    n, read = texts.length, texts.read

    def absorb(start: int, a: Word, b: Word) -> tuple[Word, Word]:
        first, last = a + read(start), read(start + 24)
        total = first + read(start + 8) + read(start + 16)
        return total + last, _rotate(b + first + last, 21) + _rotate(total, 44) + first

    def block(start: int, state: Sequence[Word], factor: Word, weight: int) -> list[Word]:
        x, y, z, v0, v1, w0, w1 = state
        x = _rotate(x + y + v0 + read(start + 8), 37) * factor ^ w1 * weight
        y = _rotate(y + v1 + read(start + 48), 42) * factor + v0 * weight + read(start + 40)
        z = _rotate(z + w0, 33) * factor
        return [
            z,
            y,
            x,
            *absorb(start, v1 * factor, x + w0),
            *absorb(start + 32, z + w1, y + read(start + 16)),
        ]

    seed = texts.word(81)
    y = seed * _K1 + 113
    state = [seed * _K2 + read(0), y, _spread(y * _K2 + 113) * _K2, *[texts.word(0)] * 4]
    for start in range(0, n - 64, 64):
        state = block(start, state, _K1, 1)
    x, y, z, v0, v1, w0, w1 = state
    factor = (z << 56 >> 55) + _K1
    w0 = w0 + (n - 1) % 64
    x, y, z, v0, v1, w0, w1 = block(n - 64, (x, y, z, v0 + w0, v1, v0 + w0 + w0, w1), factor, 9)
    return _pair(_pair(v0, w0, factor) + _spread(y) * _K0 + z, _pair(v1, w1, factor) + x, factor)


def _siphash(texts: Texts, blocks: int, salt: Salt) -> Word:
    v = [texts.word(start ^ salt[index % 2] % (1 << 64)) for index, start in enumerate(_SIPHASH_START)]

    def stir(rounds: int) -> None:
        for _ in range(rounds):
            for first, second in ((13, 16), (17, 21)):
                a, c = v[0] + v[1], v[2] + v[3]
                v[:] = c, _rotate(v[1], 64 - first) ^ a, _rotate(a, 32), _rotate(v[3], 64 - second) ^ c

    for block in range(blocks + 1):
        word = texts.read(8 * block)
        word = word ^ (texts.word(texts.length) << 56) if block == blocks else word
        v[3] = v[3] ^ word
        stir(2)
        v[0] = v[0] ^ word
    v[2] = v[2] ^ 0xFF
    stir(4)
    return v[0] ^ v[1] ^ v[2] ^ v[3]
