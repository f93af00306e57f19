"""Hash integers in graph operations, so that a model with such a layer can be exported.

The graph has no bitwise operations, and runtimes promise nothing about overflow. So a word is 64 values of
0 or 1 on a last axis, and sums and products work on pieces of it that leave room for carries.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from kimport.graph import Builder, Extent, Tensor, ops
from kimport.layers.hashes.algorithms import FINGERPRINT_STAGES, SIPHASH_STAGES, Salt, cross, hash_texts

_DIGITS = 19  # of the largest int64
_TEXT_BYTES = 32  # room for its sign, and for reading a whole word at its end


@dataclass(frozen=True)
class Bits:
    """Words as int64 (*shape, 64), the lowest bit first."""

    graph: Builder
    bits: Tensor

    @classmethod
    def of_pieces(cls, graph: Builder, pieces: Tensor, width: int) -> Bits:
        """From the low `width` bits of each value on the last axis. Higher bits of the word are zero."""
        bits = graph.expand_dims(pieces, -1) // (1 << np.arange(width)) % 2
        count = (pieces.shape[-1] or 0) * width
        flat = graph.reshape(bits, [*graph.sizes(pieces)[:-1], count])
        return cls(graph, graph.pad_axis(flat, -1, (0, 64 - count)))

    @classmethod
    def of_integers(cls, graph: Builder, x: Tensor) -> Bits:
        """In two's complement."""
        return cls.of_pieces(graph, graph.stack([x % (1 << 32), x // (1 << 32)], -1), 32)

    @classmethod
    def of_constant(cls, graph: Builder, value: int) -> Bits:
        return cls(graph, graph.constant([value >> place & 1 for place in range(64)]))

    def __xor__(self, other: Bits | int) -> Bits:
        return Bits(self.graph, self.graph.math("abs", self.bits - self._bits_of(other)))

    def __rshift__(self, places: int) -> Bits:
        return Bits(self.graph, self.graph.pad_axis(self.graph.slice(self.bits, -1, places), -1, (0, places)))

    def __lshift__(self, places: int) -> Bits:
        return Bits(
            self.graph, self.graph.pad_axis(self.graph.slice(self.bits, -1, 0, -places), -1, (places, 0))
        )

    def __add__(self, other: Bits | int) -> Bits:
        return self._carried(self._pieces(self.bits + self._bits_of(other), 32), 32)

    def __mul__(self, other: Bits | int) -> Bits:
        graph, offsets = self.graph, np.arange(4)[:, None] - np.arange(4)
        # Piece k of a product is the sum of a[i] * b[k - i]; the fifth piece of b is a zero.
        padded = graph.pad_axis(self._pieces(self._bits_of(other), 16), -1, (0, 1))
        shifted = graph.gather(padded, np.where(offsets < 0, 4, offsets), -1)
        products = graph.expand_dims(self._pieces(self.bits, 16), -2) * shifted
        return self._carried(graph.reduce("sum", products, -1), 16)

    def remainder(self, divisor: int) -> Tensor:
        places = np.array([pow(2, place, divisor) for place in range(64)])
        return self.graph.reduce("sum", self.bits * places, -1) % divisor

    def _bits_of(self, other: Bits | int) -> Tensor:
        return (other if isinstance(other, Bits) else Bits.of_constant(self.graph, other)).bits

    def _pieces(self, bits: Tensor, width: int) -> Tensor:
        grouped = self.graph.reshape(bits, [*self.graph.sizes(bits)[:-1], 64 // width, width])
        return self.graph.reduce("sum", grouped * (1 << np.arange(width)), -1)

    def _carried(self, pieces: Tensor, width: int) -> Bits:
        graph, carried = self.graph, pieces
        for _ in range(64 // width - 1):  # each pass settles one more piece
            carried = pieces + graph.pad_axis(graph.slice(carried, -1, 0, -1) // (1 << width), -1, (1, 0))
        return Bits.of_pieces(graph, carried, width)


class _DecimalTexts:
    """Integers as TensorFlow writes them: ASCII digits, after a minus sign if negative."""

    def __init__(self, graph: Builder, x: Tensor) -> None:
        self._graph = graph
        x = graph.expand_dims(x, -1)
        signs = graph.cast(x < 0, "int64")
        # x over each power of ten, rounded toward zero and made positive only then: -x can overflow.
        powers = 10 ** np.arange(_DIGITS)
        quotients = (x + signs * (powers - 1)) // powers
        digits = graph.where(x < 0, (10 - quotients % 10) % 10, quotients % 10)
        count = graph.reduce(
            "sum", graph.cast(graph.math("not_equal", quotients, 0), "int64"), -1, keepdims=True
        )
        length = graph.math("maximum", count, 1) + signs
        places = length - 1 - graph.range(_TEXT_BYTES)
        text = self._take(digits, graph.clamp(places, 0, _DIGITS - 1)) + ord("0")
        text = graph.where(graph.range(_TEXT_BYTES) < signs, ord("-"), text)
        self._bytes = graph.where(places < 0, 0, text)
        self.length = graph.squeeze(length, -1)

    def read(self, start: Extent, count: int = 8) -> Bits:
        graph = self._graph
        if isinstance(start, int):
            return Bits.of_pieces(graph, graph.slice(self._bytes, -1, start, start + count), 8)
        # A start before the text belongs to a stage whose result is not chosen.
        first = graph.expand_dims(graph.math("maximum", start, 0), -1)
        return Bits.of_pieces(graph, self._take(self._bytes, first + graph.range(count)), 8)

    def word(self, value: Extent) -> Bits:
        if isinstance(value, int):
            return Bits.of_constant(self._graph, value)
        return Bits.of_pieces(self._graph, self._graph.expand_dims(value, -1), 8)

    def _take(self, values: Tensor, indices: Tensor) -> Tensor:
        return self._graph.apply(ops.TakeAlong(values.rank - 1), values, indices)


def hash_integers(graph: Builder, x: Tensor, bins: int, salt: Salt | None = None) -> Tensor:
    """The bin of each integer's decimal text."""
    longest = len(str(-np.iinfo(x.dtype if "int" in x.dtype else "int64").max))
    texts = _DecimalTexts(graph, graph.cast(x, "int64"))
    first, *later = (n for n in (FINGERPRINT_STAGES if salt is None else SIPHASH_STAGES) if n <= longest)
    chosen: Tensor = hash_texts(texts, first, salt).remainder(bins)
    for stage in later:
        chosen = graph.where(texts.length >= stage, hash_texts(texts, stage, salt).remainder(bins), chosen)
    return chosen


def cross_integers(graph: Builder, columns: Sequence[Tensor], bins: int, key: int | None = None) -> Tensor:
    """The bin of each combination of integers."""
    joined: Bits = cross((Bits.of_integers(graph, graph.cast(x, "int64")) for x in columns), key)
    return joined.remainder(bins)
