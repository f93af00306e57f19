"""Layers that look tokens up in a vocabulary. Integers stay in the graph; strings go to the host."""

import functools
import itertools
import operator
from collections.abc import Mapping
from typing import Literal

import numpy as np

from kimport.errors import InputError, InvalidFileError, UnsupportedError
from kimport.graph import Array, ShapeError, Tensor, ops
from kimport.layers.base import Count, Positive
from kimport.layers.categories import Encoder, count_not_above
from kimport.layers.hashes import hash_integers, hash_strings
from kimport.layers.lowering import Lowering

Token = int | str


class Lookup(Encoder, frozen=True, kw_only=True):
    """Numbers go first to the mask token (in `int` mode), then to unknown tokens, then to the vocabulary."""

    vocabulary: tuple[Token, ...] | None = None  # with or without the special tokens before it
    idf_weights: tuple[float, ...] | None = None  # one for each entry of `vocabulary`, or for each number
    max_tokens: Positive | None = None
    pad_to_max_tokens: bool = False
    num_oov_indices: Count = 1
    mask_token: Token | None = None
    oov_token: Token | None = None
    invert: bool = False
    salt: tuple[int, int] | None = None
    oov_method: Literal["floormod", "farmhash"] = "floormod"  # for integers
    vocabulary_size: Count | None = None  # as the config records it, with the special tokens
    knows_oov_token: bool = False  # the token itself then has the last of the unknown tokens' numbers

    keras_keys = {
        **Encoder.keras_keys,
        "max_values": "max_tokens",
        "mask_value": "mask_token",
        "oov_value": "oov_token",
        **dict.fromkeys(["vocabulary_dtype", "encoding"]),
        **dict.fromkeys(["has_input_vocabulary", "has_static_table"]),
    }

    def problem(self) -> str | None:
        if self.vocabulary is None:
            return (
                "its vocabulary is not in the file. In Keras, call adapt() or set_vocabulary() on it, and "
                "save the whole model as .keras."
            )
        if self.output_mode == "tf_idf" and self.idf_weights is None:
            return "its tf-idf weights are not in the file. Save the whole model as .keras."
        return None

    @property
    def oov_start(self) -> int:
        return int(self.mask_token is not None and self.output_mode == "int")

    @property
    def token_start(self) -> int:
        return self.oov_start + self.num_oov_indices

    def tokens(self) -> tuple[Token, ...]:
        """The vocabulary without its special tokens."""
        if reason := self.problem():
            raise UnsupportedError(reason)
        tokens = self.vocabulary or ()
        special = itertools.chain([self.mask_token] * self.oov_start, itertools.repeat(self.oov_token))
        if len(tokens) >= self.token_start and all(map(operator.eq, tokens[: self.token_start], special)):
            tokens = tokens[self.token_start :]
        if len(set(tokens)) != len(tokens):
            raise InvalidFileError("its vocabulary holds a token twice")
        if (size := self.token_start + len(tokens)) < (self.vocabulary_size or 0):
            raise InvalidFileError(
                f"its vocabulary has {size} tokens, but {self.vocabulary_size} were saved: it is cut short"
            )
        return tokens

    def depth(self) -> int:
        if self.pad_to_max_tokens and self.max_tokens:
            return self.max_tokens
        return self.token_start + len(self.tokens())

    def weighted(self, graph: Lowering, counts: Tensor) -> Tensor:
        if self.output_mode != "tf_idf":
            return counts
        weights = graph.constant(self.idf_weights, counts.dtype)
        if weights.shape == (len(self.tokens()),):  # unknown tokens weigh as much as the average token
            average = float(np.mean(self.idf_weights or 0))
            weights = graph.pad(weights, [(self.token_start, 0)], value=average)
        return counts * graph.pad(weights, [(0, self.depth() - (weights.shape[0] or 0))])

    def positions(self, graph: Lowering, indices: Tensor) -> Tensor:
        """For `invert`: where each number points in [unknown, mask, *tokens]."""
        indices = graph.cast(indices, "int64")
        offsets = indices - self.token_start
        found = graph.where((offsets >= 0) & (offsets < len(self.tokens())), offsets + 2, 0)
        return found if self.mask_token is None else graph.where(graph.math("equal", indices, 0), 1, found)


class IntegerLookup(Lookup, frozen=True):
    keras_classes = {"IntegerLookup": {"oov_token": -1}}

    def lower(self, graph: Lowering, x: Tensor) -> Tensor:
        tokens = np.array(self.tokens(), np.int64)
        if self.invert:
            table = np.concatenate([np.array([self.oov_token or 0, self.mask_token or 0], np.int64), tokens])
            return graph.gather(graph.constant(table), self.positions(graph, x), 0)
        values = graph.cast(x, "int64")
        indices = self._find(graph, x, values, tokens)
        if self.mask_token is not None:
            masked = graph.math("equal", values, int(self.mask_token))
            indices = graph.where(masked, 0 if self.output_mode == "int" else -1, indices)
        return self.weighted(graph, self.encode(graph, indices, self.depth()))

    def _find(self, graph: Lowering, x: Tensor, values: Tensor, tokens: Array) -> Tensor:
        if not len(tokens):
            return self._unknown(graph, x, values)
        order = np.argsort(tokens)
        place = graph.math("maximum", count_not_above(graph, values, tokens[order]) - 1, 0)
        known = graph.math("equal", graph.gather(graph.constant(tokens[order]), place, 0), values)
        numbers = graph.gather(graph.constant(order + self.token_start), place, 0)
        return graph.where(known, numbers, self._unknown(graph, x, values))

    def _unknown(self, graph: Lowering, x: Tensor, values: Tensor) -> Tensor:
        if self.num_oov_indices == 0:
            graph.assume(
                "it has no index for unknown tokens, on which Keras stops with an error. kimport gives them "
                "the lowest int32, which no embedding holds and no encoding counts"
            )
            return graph.full(graph.sizes(x), np.iinfo(np.int32).min, "int64")
        if self.oov_method == "farmhash" and self.num_oov_indices > 1:
            return hash_integers(graph, x, self.num_oov_indices, self.salt) + self.oov_start
        return values % self.num_oov_indices + self.oov_start


class StringLookup(Lookup, frozen=True):
    keras_classes = {"StringLookup": {"oov_token": "[UNK]"}}

    def lower(self, graph: Lowering, x: Tensor) -> Tensor:
        if self.invert:
            table = np.array([self.oov_token or "", self.mask_token or "", *self.tokens()], object)
            return graph.apply(ops.Host(table.take, "string"), self.positions(graph, x))
        find = functools.partial(self.find, self.numbers(x))
        indices = graph.apply(ops.Host(find, "int64"), x)
        return self.weighted(graph, self.encode(graph, indices, self.depth()))

    def numbers(self, x: Tensor) -> dict[Token, int]:
        if x.dtype != "string":
            raise ShapeError(f"takes strings, but its input is {x.dtype}")
        numbers = {token: number for number, token in enumerate(self.tokens(), self.token_start)}
        if self.knows_oov_token and self.oov_token is not None and self.num_oov_indices:
            numbers[self.oov_token] = self.token_start - 1
        if self.mask_token is not None:
            numbers[self.mask_token] = 0 if self.output_mode == "int" else -1
        return numbers

    def find(self, numbers: Mapping[Token, int], strings: Array) -> Array:
        flat = strings.ravel()
        indices = np.fromiter(map(numbers.get, flat.tolist(), itertools.repeat(-2)), np.int64, flat.size)
        unknown = indices == -2
        if unknown.any() and self.num_oov_indices == 0:
            raise InputError(
                f"layer {self.name!r} has no index for unknown tokens, and {flat[unknown][0]!r} is not in "
                "its vocabulary."
            )
        spread = (
            hash_strings(flat[unknown], self.num_oov_indices, self.salt) if self.num_oov_indices > 1 else 0
        )
        indices[unknown] = self.oov_start + spread
        return indices.reshape(strings.shape)
