"""TextVectorization: standardize, split and look up texts, on the host."""

import functools
import itertools
import re
import string
from collections.abc import Mapping, Sequence
from typing import Literal

import numpy as np

from kimport.errors import format_shape
from kimport.graph import Array, ShapeError, Tensor, ops
from kimport.layers.base import Positive
from kimport.layers.lookups import StringLookup, Token
from kimport.layers.lowering import Lowering

# TensorFlow lowers and splits by ASCII's rules, whatever else the text holds.
_LOWER = str.maketrans(string.ascii_uppercase, string.ascii_lowercase)
_STRIP = str.maketrans("", "", string.punctuation)
_STANDARDIZERS: dict[str, Mapping[int, int | None]] = {
    "lower": _LOWER,
    "strip_punctuation": _STRIP,
    "lower_and_strip_punctuation": _LOWER | _STRIP,
}
_WORD = re.compile(r"[^ \t\n\r\f\v]+")


class TextVectorization(StringLookup, frozen=True):
    standardize: Literal["lower", "strip_punctuation", "lower_and_strip_punctuation"] | None = (
        "lower_and_strip_punctuation"
    )
    split: Literal["whitespace", "character"] | None = "whitespace"
    ngrams: Positive | tuple[Positive, ...] | None = None  # a number stands for every width up to it
    output_sequence_length: Positive | None = None
    ragged: bool = False

    keras_classes = {"TextVectorization": {"mask_token": "", "oov_token": "[UNK]"}}

    def problem(self) -> str | None:
        if self.ragged or self.output_mode == "one_hot":
            return "it returns a ragged tensor. In Keras, use another output_mode, or ragged=False."
        return super().problem()

    def lower(self, graph: Lowering, x: Tensor) -> Tensor:
        texts = self._texts_shape(x.shape)
        if x.rank == 1 and self.split is None and self._one_token_a_text():
            words = functools.partial(self._numbered_words, self.numbers(x))
            return graph.apply(ops.Host(words, "int64"), x)
        if not texts or (self.split and x.rank > 1 and x.shape[-1] not in (1, None)):
            raise ShapeError(f"cannot read texts from {format_shape(x.shape)}; give it (batch, 1)")
        if self.output_mode != "int":
            counts = functools.partial(self._counts, self.numbers(x), self.depth())
            y = graph.apply(ops.Host(counts, "float32", (*texts[1:], self.depth())), x)
            return graph.to_float(self.weighted(graph, y))
        length = self.output_sequence_length or (None if self.split or self.ngrams else x.shape[-1])
        if length is None and self.split:
            graph.assume("it pads all texts of a call to the longest; Keras pads each batch on its own")
        sequences = functools.partial(self._sequences, self.numbers(x))
        return graph.apply(ops.Host(sequences, "int64", (*texts[1:], length)), x)

    def _one_token_a_text(self) -> bool:
        return self.output_mode == "int" and not self.ngrams and not self.output_sequence_length

    def _texts_shape(self, shape: Sequence[int | None]) -> tuple[int | None, ...]:
        """Without `split`, the last axis lists one text's tokens."""
        return tuple(shape if self.split and len(shape) == 1 else shape[:-1])

    def _standardized(self, strings: Array) -> list[str]:
        texts: list[str] = strings.ravel().tolist()
        return (
            [text.translate(_STANDARDIZERS[self.standardize]) for text in texts]
            if self.standardize
            else texts
        )

    def _numbered_words(self, numbers: Mapping[Token, int], strings: Array) -> Array:
        return self.find(numbers, np.array(self._standardized(strings), object))

    def _tokenized(self, numbers: Mapping[Token, int], strings: Array) -> tuple[Array, Array]:
        """The numbers of all tokens in a row, and how many each text has."""
        texts = self._standardized(strings)
        if self.split:
            rows = [_WORD.findall(text) if self.split == "whitespace" else list(text) for text in texts]
        else:
            rows = np.array(texts, object).reshape(-1, strings.shape[-1]).tolist()
        if self.ngrams:
            rows = [self._with_ngrams(row) for row in rows]
        tokens = np.array(list(itertools.chain.from_iterable(rows)), object)
        return self.find(numbers, tokens), np.array([len(row) for row in rows], np.int64)

    def _with_ngrams(self, words: list[str]) -> list[str]:
        widths = range(1, min(self.ngrams, len(words)) + 1) if isinstance(self.ngrams, int) else self.ngrams
        return [" ".join(words[at : at + n]) for n in widths or () for at in range(len(words) - n + 1)]

    def _sequences(self, numbers: Mapping[Token, int], strings: Array) -> Array:
        indices, lengths = self._tokenized(numbers, strings)
        length = self.output_sequence_length or int(lengths.max(initial=0))
        places = np.arange(len(indices)) - np.repeat(np.cumsum(lengths) - lengths, lengths)
        padded = np.zeros((len(lengths), length), np.int64)
        padded[np.arange(length) < lengths[:, None]] = indices[places < length]
        return self._for_each_text(padded, strings)

    def _counts(self, numbers: Mapping[Token, int], depth: int, strings: Array) -> Array:
        indices, lengths = self._tokenized(numbers, strings)
        counts = np.zeros((len(lengths), depth), np.float32)
        counted = (indices >= 0) & (indices < depth)
        np.add.at(counts, (np.repeat(np.arange(len(lengths)), lengths)[counted], indices[counted]), 1)
        return self._for_each_text(
            np.minimum(counts, 1) if self.output_mode == "multi_hot" else counts, strings
        )

    def _for_each_text(self, rows: Array, strings: Array) -> Array:
        return rows.reshape(*strings.shape[: len(self._texts_shape(strings.shape))], rows.shape[1])
