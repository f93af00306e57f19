"""Layers that turn values into category numbers, and those into one-hot vectors or counts."""

from collections.abc import Mapping, Sequence
from typing import Annotated, ClassVar, Literal

import numpy as np
from msgspec import Meta

from kimport.errors import InvalidFileError, UnsupportedError
from kimport.graph import Array, Builder, Tensor, ops, require_rank
from kimport.layers.base import Layer, Positive
from kimport.layers.hashes import cross_integers, cross_values, hash_integers, hash_strings
from kimport.layers.lowering import Lowering

OutputMode = Literal["int", "one_hot", "multi_hot", "count", "tf_idf"]
Bins = Annotated[int, Meta(ge=1, le=1 << 46)]  # so that 64 remainders add up exactly in any runtime


def count_not_above(graph: Builder, x: Tensor, ascending: Array) -> Tensor:
    """For each value of x, how many of `ascending` are at most that: a binary search."""
    table, count = graph.constant(ascending, x.dtype), graph.full(graph.sizes(x), 0, "int64")
    for bit in reversed(range(len(ascending).bit_length())):
        more = graph.math("minimum", count + (1 << bit), len(ascending))
        count = graph.where(x < graph.gather(table, more - 1, 0), count, more)
    return count


class Encoder(Layer, frozen=True, kw_only=True):
    """A layer that finds category numbers, and returns them as `output_mode` says."""

    output_mode: OutputMode = "int"
    squeezes: bool = True  # a one-hot vector replaces a last axis of size 1
    expands_vectors: bool = False  # an input of rank 1 holds one value an example, not one example

    # Sparse results have the same values, and are returned dense.
    keras_keys: ClassVar[Mapping[str, str | None]] = {"sparse": None}
    casts_inputs = False

    def encode(self, graph: Lowering, indices: Tensor, depth: int, weights: Tensor | None = None) -> Tensor:
        """Numbers outside the depth count for nothing."""
        if self.output_mode == "int":
            return indices
        if self.expands_vectors:
            indices = graph.extend(indices, 2)
        if self.output_mode == "one_hot" and self.squeezes and indices.rank > 1 and indices.shape[-1] == 1:
            indices = graph.squeeze(indices, -1)
        hits = graph.math("equal", graph.expand_dims(indices, -1), graph.range(depth))
        if self.output_mode == "one_hot":
            return graph.to_float(hits)
        axis = min(indices.rank - 1, 1)
        if self.output_mode == "multi_hot":
            return graph.to_float(graph.reduce("any", hits, axis))
        counted = hits if weights is None else graph.where(hits, graph.expand_dims(weights, -1), 0)
        return graph.to_float(graph.reduce("sum", graph.widen(counted), axis))


class CategoryEncoding(Encoder, frozen=True):
    num_tokens: Positive | None = None  # TensorFlow 2.3 could leave it to `adapt`

    keras_classes = {"CategoryEncoding": {"output_mode": "multi_hot"}}
    keras_keys = {**Encoder.keras_keys, "max_tokens": "num_tokens"}

    def problem(self) -> str | None:
        if self.output_mode == "tf_idf":
            return "its tf-idf mode, which only TensorFlow 2.2 to 2.4 had, is not supported"
        return (
            None
            if self.num_tokens
            else "its number of tokens is not in the file. Give it max_tokens in Keras."
        )

    def lower(self, graph: Lowering, x: Tensor, count_weights: Tensor | None = None) -> Tensor:
        if reason := self.problem():
            raise UnsupportedError(reason)
        return self.encode(graph, graph.cast(x, "int64"), self.num_tokens or 0, count_weights)


class Discretization(Encoder, frozen=True):
    bin_boundaries: tuple[float, ...] | None = None
    num_bins: int | None = None  # asked of `adapt`
    truncates: bool = False  # values lose their fractions first

    keras_classes = {"Discretization": {}}
    keras_keys = {**Encoder.keras_keys, "epsilon": None}

    def problem(self) -> str | None:
        if self.bin_boundaries is None:
            return "it has no bin boundaries. Call adapt() on it in Keras, and save the whole model again."
        return None

    def lower(self, graph: Lowering, x: Tensor) -> Tensor:
        if reason := self.problem():
            raise UnsupportedError(reason)
        boundaries = np.array(self.bin_boundaries, np.float32)
        if (boundaries[1:] < boundaries[:-1]).any():
            raise InvalidFileError("its bin boundaries are not in ascending order")
        x = graph.cast(graph.cast(x, "int64"), x.dtype) if self.truncates else x
        return self.encode(graph, count_not_above(graph, graph.widen(x), boundaries), len(boundaries) + 1)


class Hashing(Encoder, frozen=True):
    """With a `mask_value`, that value alone gets bin 0."""

    num_bins: Bins
    mask_value: int | str | None = None
    salt: tuple[int, int] | None = None

    keras_classes = {"Hashing": {}}

    def lower(self, graph: Lowering, x: Tensor) -> Tensor:
        if not isinstance(x, Tensor):
            raise UnsupportedError("it crosses several inputs, which only TensorFlow 2.3 to 2.5 did here")
        if x.dtype == "string":
            bins = graph.apply(ops.Host(self._hash_strings, "int64"), x)
        else:
            bins = hash_integers(graph, x, self.num_bins - self._reserved, self.salt)
            if self._reserved:
                bins = graph.where(graph.math("equal", x, int(self.mask_value or 0)), 0, bins + 1)
        return self.encode(graph, bins, self.num_bins)

    @property
    def _reserved(self) -> int:
        return int(self.mask_value is not None and self.num_bins > 1)

    def _hash_strings(self, strings: Array) -> Array:
        bins = hash_strings(strings, self.num_bins - self._reserved, self.salt)
        return np.where(strings == self.mask_value, 0, bins + 1) if self._reserved else bins


class HashedCrossing(Encoder, frozen=True):
    num_bins: Bins

    keras_classes = {"HashedCrossing": {}}

    def lower(self, graph: Lowering, inputs: Sequence[Tensor]) -> Tensor:
        for x in inputs:
            require_rank(x, inputs[0].rank)
        if any(x.dtype == "string" for x in inputs):
            bins = graph.apply(ops.Host(self._cross, "int64"), *inputs)
        else:
            bins = cross_integers(graph, inputs, self.num_bins)
        return self.encode(graph, bins, self.num_bins)

    def _cross(self, *columns: Array) -> Array:
        return cross_values(columns, self.num_bins)
