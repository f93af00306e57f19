"""Keras's old Tokenizer, followed by `pad_sequences` or as `texts_to_matrix`. It runs on the host."""

import functools
import warnings
from collections.abc import Mapping
from typing import Annotated, Literal

from msgspec import Meta

from kimport.errors import KimportWarning, format_shape
from kimport.graph import Array, ShapeError, Tensor, ops
from kimport.layers.base import Count, Layer, Positive
from kimport.layers.lowering import Lowering
from kimport.text import Tokenizer, pad_sequences, text_to_word_sequence

Side = Literal["pre", "post"]
MatrixMode = Literal["binary", "count", "freq", "tfidf"]

SKIPPED = -1  # the number of a word that is known, but left out


class Tokenize(Layer, frozen=True):
    words: tuple[str, ...]
    numbers: tuple[Annotated[int, Meta(ge=SKIPPED, lt=1 << 31)], ...]  # of each word
    vocabulary_size: Positive  # also the width of a matrix
    unknown: Annotated[int, Meta(ge=0, lt=1 << 31)] | None = None  # None leaves other words out
    filters: str = ""
    lowers: bool = True
    split: str = " "
    char_level: bool = False
    splits_bytes: bool = False  # as Python 2 did. Each character of `words` then stands for a byte of UTF-8

    length: Positive = 1
    padding: Side = "pre"
    truncating: Side | None = None  # None is Keras's default, with a warning where it matters

    matrix: MatrixMode | None = None
    document_count: Count = 0
    documents: dict[int, Count] = {}  # how many hold each number

    def lower(self, graph: Lowering, x: Tensor) -> Tensor:
        if x.dtype != "string" or x.rank != 1:
            raise ShapeError(f"takes a list of texts, but its input is {x.dtype} {format_shape(x.shape)}")
        if not self.split and not self.char_level:
            raise ShapeError("has nothing to split words at")
        numbers = dict(zip(self.words, self.numbers, strict=True))
        if self.matrix:
            rows = ops.Host(functools.partial(self._matrix, numbers), "float32", (self.vocabulary_size,))
        else:
            rows = ops.Host(functools.partial(self._padded, numbers), "int32", (self.length,))
        return graph.apply(rows, x)

    def _sequence(self, numbers: Mapping[str, int], text: str) -> list[int]:
        if self.splits_bytes:
            encoded = text.encode(errors="surrogateescape")
            text = (encoded.lower() if self.lowers else encoded).decode("latin-1")
        elif self.lowers:
            text = text.lower()
        words = text if self.char_level else text_to_word_sequence(text, self.filters, False, self.split)
        found = (numbers.get(word, self.unknown) for word in words)
        return [number for number in found if number is not None and number != SKIPPED]

    def _padded(self, numbers: Mapping[str, int], texts: Array) -> Array:
        sequences = [self._sequence(numbers, text) for text in texts.tolist()]
        if self.truncating is None and max(map(len, sequences), default=0) > self.length:
            warnings.warn(
                f"a text has more than the model's {self.length} words, and loses its first ones, as by "
                "default in Keras. Say which end to cut with --truncating (truncating=) pre or post.",
                KimportWarning,
                stacklevel=2,
            )
        return pad_sequences(sequences, self.length, "int32", self.padding, self.truncating or "pre")

    def _matrix(self, numbers: Mapping[str, int], texts: Array) -> Array:
        counter = Tokenizer(
            word_index={},
            num_words=self.vocabulary_size,
            index_docs=self.documents,
            document_count=self.document_count,
        )
        sequences = [self._sequence(numbers, text) for text in texts.tolist()]
        return counter.sequences_to_matrix(sequences, self.matrix or "binary")
