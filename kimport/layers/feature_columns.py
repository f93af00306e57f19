"""TensorFlow's feature columns. A column's `name` is TensorFlow's, which its weight is stored under."""

import functools
import math
import operator
from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

from kimport.errors import InvalidFileError, UnsupportedError
from kimport.graph import Array, Tensor, ops, product
from kimport.layers.base import Count, Layer, Positive
from kimport.layers.categories import Bins, Discretization, Hashing
from kimport.layers.hashes import cross_integers, fingerprint_strings
from kimport.layers.lookups import IntegerLookup, StringLookup, Token
from kimport.layers.lowering import Lowering

Features = Mapping[str, Tensor]


class Ids(NamedTuple):
    """An example's categories lie along the last axis. They stand for one of TensorFlow's sparse tensors."""

    numbers: Tensor  # -1 for an unknown category
    present: Tensor  # False for padding
    weights: Tensor | None = None


def _feature(graph: Lowering, features: Features, key: str) -> Tensor:
    if key not in features:
        raise InvalidFileError(f"a column reads the feature {key!r}, but it is given {sorted(features)}")
    return graph.extend(features[key], 2)


def _with_padding_marked(graph: Lowering, numbers: Tensor, x: Tensor) -> Ids:
    if x.dtype == "string":
        return Ids(numbers, graph.apply(ops.Host(_is_not_empty, "bool"), x))
    return Ids(numbers, graph.math("not_equal", graph.cast(x, "int64"), -1))


def _is_not_empty(strings: Array) -> Array:
    return strings.astype(bool)


class FeatureColumn(Layer, frozen=True):
    def ids(self, graph: Lowering, features: Features) -> Ids:
        raise InvalidFileError(f"its column {self.name!r} has no categories")

    def buckets(self) -> int:
        raise InvalidFileError(f"its column {self.name!r} has no categories")

    def dense(self, graph: Lowering, features: Features) -> Tensor:
        raise InvalidFileError(f"its column {self.name!r} needs an indicator or an embedding around it")

    def valid_steps(self, graph: Lowering, features: Features) -> Tensor:
        raise InvalidFileError(f"its column {self.name!r} is no sequence")


class NumericColumn(FeatureColumn, frozen=True):
    key: str
    shape: tuple[Positive, ...] = (1,)

    def dense(self, graph: Lowering, features: Features) -> Tensor:
        x = graph.to_float(_feature(graph, features, self.key))
        return graph.reshape(x, [graph.size(x, 0), math.prod(self.shape)])


class SequenceNumericColumn(NumericColumn, frozen=True):
    default_value: float = 0.0

    def dense(self, graph: Lowering, features: Features) -> Tensor:
        x = graph.to_float(_feature(graph, features, self.key))
        return graph.reshape(x, [graph.size(x, 0), -1, math.prod(self.shape)])

    def valid_steps(self, graph: Lowering, features: Features) -> Tensor:
        graph.assume(
            f"the sparse feature {self.key!r} is given as an array, padded with {self.default_value}"
        )
        return graph.reduce(
            "any", graph.math("not_equal", self.dense(graph, features), self.default_value), 2
        )


class BucketizedColumn(FeatureColumn, frozen=True):
    source_column: NumericColumn
    boundaries: tuple[float, ...]

    def ids(self, graph: Lowering, features: Features) -> Ids:
        bins = Discretization(self.boundaries).lower(graph, self.source_column.dense(graph, features))
        offsets = graph.range(graph.size(bins, 1)) * (len(self.boundaries) + 1)
        return Ids(bins + offsets, bins >= 0)

    def buckets(self) -> int:
        return math.prod(self.source_column.shape) * (len(self.boundaries) + 1)

    def dense(self, graph: Lowering, features: Features) -> Tensor:
        return IndicatorColumn(self).dense(graph, features)


class IdentityCategoricalColumn(FeatureColumn, frozen=True):
    key: str
    number_buckets: Positive
    default_value: Count | None = None

    def ids(self, graph: Lowering, features: Features) -> Ids:
        x = numbers = graph.cast(_feature(graph, features, self.key), "int64")
        if self.default_value is not None:
            numbers = graph.where((x >= 0) & (x < self.number_buckets), x, self.default_value)
        return _with_padding_marked(graph, numbers, x)

    def buckets(self) -> int:
        return self.number_buckets


class HashedCategoricalColumn(FeatureColumn, frozen=True):
    key: str
    hash_bucket_size: Bins

    def ids(self, graph: Lowering, features: Features) -> Ids:
        x = _feature(graph, features, self.key)
        return _with_padding_marked(graph, Hashing(self.hash_bucket_size).lower(graph, x), x)

    def buckets(self) -> int:
        return self.hash_bucket_size


class VocabularyListCategoricalColumn(FeatureColumn, frozen=True):
    key: str
    vocabulary_list: tuple[Token, ...]
    default_value: int = -1
    num_oov_buckets: Count = 0

    def ids(self, graph: Lowering, features: Features) -> Ids:
        x, spare = _feature(graph, features, self.key), max(self.num_oov_buckets, 1)
        kind = StringLookup if x.dtype == "string" else IntegerLookup
        lookup = kind(vocabulary=self.vocabulary_list, num_oov_indices=spare, oov_method="farmhash")
        found = lookup.lower(graph, x)  # with the unknown tokens first, where a column has them last
        unknown = found + len(self.vocabulary_list) if self.num_oov_buckets else self.default_value
        return _with_padding_marked(graph, graph.where(found < spare, unknown, found - spare), x)

    def buckets(self) -> int:
        return len(self.vocabulary_list) + self.num_oov_buckets


class RawFeature(FeatureColumn, frozen=True):
    """A feature that a cross names directly. Nothing in it counts as padding."""

    key: str

    def ids(self, graph: Lowering, features: Features) -> Ids:
        x = _feature(graph, features, self.key)
        if x.dtype == "string":
            x = graph.apply(ops.Host(fingerprint_strings, "int64"), x)
        return Ids(x, graph.full(graph.sizes(x), True, "bool"))


class CrossedColumn(FeatureColumn, frozen=True):
    keys: tuple[FeatureColumn, ...]  # in the order in which they are hashed
    hash_bucket_size: Bins
    hash_key: Count | None = None

    def ids(self, graph: Lowering, features: Features) -> Ids:
        parts, rank = [key.ids(graph, features) for key in self.keys], len(self.keys) + 1
        numbers = [graph.along(part.numbers, [0, axis], rank) for axis, part in enumerate(parts, 1)]
        present = [graph.along(part.present, [0, axis], rank) for axis, part in enumerate(parts, 1)]
        crossed = cross_integers(graph, numbers, self.hash_bucket_size, self.hash_key)
        sizes = [graph.size(crossed, 0), product(graph.sizes(crossed)[1:])]
        return Ids(*(graph.reshape(x, sizes) for x in (crossed, functools.reduce(operator.and_, present))))

    def buckets(self) -> int:
        return self.hash_bucket_size


class _AroundCategories(FeatureColumn, frozen=True):
    categorical_column: FeatureColumn

    def buckets(self) -> int:
        return self.categorical_column.buckets()

    def valid_steps(self, graph: Lowering, features: Features) -> Tensor:
        return graph.reduce("any", self.categorical_column.ids(graph, features).present, -1)

    def _counted(self, graph: Lowering, features: Features) -> tuple[Tensor, Tensor]:
        """The categories, and the weight of each. Padding and unknown ones are category 0, of weight 0."""
        numbers, present, weights = self.categorical_column.ids(graph, features)
        counts = present & (numbers >= 0)
        weights = graph.to_float(counts) if weights is None else graph.where(counts, weights, 0)
        return graph.where(counts, numbers, 0), graph.expand_dims(weights, -1)


class WeightedCategoricalColumn(_AroundCategories, frozen=True):
    weight_feature_key: str

    def ids(self, graph: Lowering, features: Features) -> Ids:
        weights = graph.to_float(_feature(graph, features, self.weight_feature_key))
        return self.categorical_column.ids(graph, features)._replace(weights=weights)


class SequenceCategoricalColumn(_AroundCategories, frozen=True):
    def ids(self, graph: Lowering, features: Features) -> Ids:
        numbers, present, _ = self.categorical_column.ids(graph, features)
        return Ids(graph.extend(numbers, 3), graph.extend(present, 3))


class IndicatorColumn(_AroundCategories, frozen=True):
    def dense(self, graph: Lowering, features: Features) -> Tensor:
        numbers, weights = self._counted(graph, features)
        hits = graph.math("equal", graph.expand_dims(numbers, -1), graph.range(self.buckets()))
        return graph.reduce("sum", graph.where(hits, weights, 0), -2)


class EmbeddingColumn(_AroundCategories, frozen=True):
    dimension: Positive
    combiner: Literal["sum", "mean", "sqrtn"] = "mean"
    max_norm: float | None = None
    use_safe_embedding_lookup: bool = True

    def dense(self, graph: Lowering, features: Features) -> Tensor:
        shape = (self.buckets(), self.dimension)
        table = graph.weight(f"{self.name}/embedding_weights", shape, "glorot", trainable=self.trainable)
        numbers, weights = self._counted(graph, features)
        rows = graph.apply(ops.Embedding(), numbers, table)
        if self.max_norm is not None:
            norms = graph.math("sqrt", graph.reduce("sum", rows * rows, -1, keepdims=True))
            rows = rows * self.max_norm / graph.math("maximum", norms, self.max_norm)
        if self.combiner == "sum":
            return graph.reduce("sum", rows * weights, -2)
        if self.use_safe_embedding_lookup:
            weights = graph.math("maximum", weights, 0)
        if self.combiner == "mean":
            total = graph.reduce("sum", weights, -2)
        else:
            total = graph.math("sqrt", graph.reduce("sum", weights * weights, -2))
        return graph.reduce("sum", rows * weights, -2) / graph.where(total, total, 1)


class DenseFeatures(Layer, frozen=True):
    feature_columns: tuple[FeatureColumn, ...]

    keras_keys = {"partitioner": None, "_is_feature_layer": None}
    casts_inputs = False

    def lower(self, graph: Lowering, features: Features) -> Any:
        if not isinstance(features, Mapping):
            raise UnsupportedError("the file does not say which of its inputs is which feature")
        return graph.concat([column.dense(graph, features) for column in self.feature_columns], -1)


class SequenceFeatures(DenseFeatures, frozen=True):
    """Also returns each sequence's length."""

    def lower(self, graph: Lowering, features: Features) -> list[Tensor]:
        sequences = super().lower(graph, features)
        valid = self.feature_columns[0].valid_steps(graph, features)
        lengths = graph.reduce("max", graph.where(valid, graph.range(graph.size(valid, 1)) + 1, 0), 1)
        return [sequences, lengths]
