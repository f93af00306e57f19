"""Attention: dot-product and additive, multi-head and grouped-query."""

import math
import string
from collections.abc import Sequence
from typing import Literal

from kimport.errors import InvalidFileError, format_shape
from kimport.graph import Dim, Extent, ShapeError, Tensor, all_of, ops, require_rank, resolve_axis
from kimport.layers.base import Layer, Positive
from kimport.layers.lowering import Lowering
from kimport.layers.quantization import Product, Quantizable
from kimport.layers.regularization import Dropout

# What a masked score becomes: lower by 1e9, in the file's precision, or -1e9 itself. This decides what a
# query with no valid key attends to, since float32 rounds most of the score away and float64 does not.
MaskedScores = Literal["lowered", "lowered_in_float64", "replaced"]

_LOWEST = -1e9


def attention_weights(
    graph: Lowering,
    scores: Tensor,
    mask: Tensor | None,
    style: MaskedScores,
    zeroes_masked: bool,
    key_axes: int = 1,
) -> Tensor:
    """Softmax over the last `key_axes` axes of the scores that `mask` allows."""
    axes = range(-key_axes, 0)
    if mask is None:
        return graph.softmax(scores, axes)
    wide = graph.widen(scores)
    if style == "replaced":
        wide = graph.where(mask, wide, _LOWEST)
    else:
        dtype = "float32" if style == "lowered" else "float64"
        drop = (1 - graph.cast(mask, dtype)) * _LOWEST
        lowered = graph.cast(graph.cast(wide, dtype) + drop, wide.dtype)
        wide = lowered if wide.dtype == dtype else graph.where(graph.math("equal", drop, 0), wide, lowered)
    if key_axes == 1:
        weights = graph.softmax(wide)
    else:  # in Keras's order of steps, whose rounding gives each key of a fully masked query a weight of 1
        peak = graph.reduce("max", wide, axes, keepdims=True)
        total = graph.reduce("sum", graph.math("exp", wide - peak), axes, keepdims=True)
        weights = graph.math("exp", wide - (graph.math("log", total) + peak))
    return graph.cast(graph.where(mask, weights, 0) if zeroes_masked else weights, scores.dtype)


def _lags(graph: Lowering, queries: Extent, keys: Extent) -> Tensor:
    """How many steps each key lies before each query: (queries, keys)."""
    return graph.expand_dims(graph.range(queries), 1) - graph.range(keys)


class Attention(Layer, frozen=True):
    """Called with [query, value] or [query, value, key]. On matrices it attends across the batch."""

    use_scale: bool = False
    score_mode: Literal["dot", "concat", "additive"] = "dot"
    dropout: float = 0.0
    causal: bool = False
    masked_scores: MaskedScores = "lowered"
    zeroes_masked: bool = False
    causal_hides_mask: bool = False  # the causal mask takes the place of the value's
    misaligns_mask: bool = False  # Keras lines the value's mask up with the queries, not with the batch

    keras_classes = {"Attention": {}, "AdditiveAttention": {"score_mode": "additive", "use_scale": True}}
    keras_keys = {"rng_type": None}
    masks = "own"

    def lower(
        self,
        graph: Lowering,
        inputs: Sequence[Tensor],
        return_attention_scores: bool = False,
        use_causal_mask: bool = False,
    ) -> Tensor | list[Tensor]:
        if not isinstance(inputs, list | tuple) or len(inputs) not in (2, 3):
            raise InvalidFileError("it takes a list of a query, a value and perhaps a key")
        query, value, key = inputs[0], inputs[1], inputs[-1]
        scores = self._scores(graph, query, key)
        mask = self._mask(graph, query, value, self.causal or use_causal_mask)
        weights = attention_weights(graph, scores, mask, self.masked_scores, self.zeroes_masked)
        weights = Dropout(self.dropout).lower(graph, weights)
        y = graph.matmul(weights, value)
        if query.mask is not None:
            y = graph.where(graph.expand_dims(query.mask, -1), y, 0).with_mask(query.mask)
        return [y, weights] if return_attention_scores else y

    def _scores(self, graph: Lowering, query: Tensor, key: Tensor) -> Tensor:
        scale_shape = query.shape[-1:] if self.score_mode == "additive" else ()
        scale = graph.weight("scale", scale_shape, "ones") if self.use_scale else None

        def scaled(x: Tensor) -> Tensor:
            return x if scale is None else x * scale

        if self.score_mode == "dot":
            return scaled(graph.matmul(query, graph.move_axis(key, -1, -2)))
        pairs = graph.expand_dims(query, -2) + graph.expand_dims(key, -3)
        if self.score_mode == "additive":
            return graph.reduce("sum", scaled(graph.math("tanh", pairs)), -1)
        weight = graph.weight("concat_score_weight", (), "ones")
        return weight * graph.reduce("sum", graph.math("tanh", scaled(pairs)), -1)

    def _mask(self, graph: Lowering, query: Tensor, value: Tensor, causal: bool) -> Tensor | None:
        masks = [_lags(graph, graph.size(query, -2), graph.size(value, -2)) >= 0] if causal else []
        if value.mask is not None and not (causal and self.causal_hides_mask):
            masks.append(graph.expand_dims(value.mask, -2))
            if self.misaligns_mask and not causal:
                graph.assume(
                    "the Keras that wrote it applies the value's mask rightly only to a batch of one "
                    "example; kimport gives every example that result"
                )
        return all_of(masks)


class MultiHeadAttention(Quantizable, frozen=True):
    num_heads: Positive
    key_dim: Positive
    value_dim: Positive | None = None
    num_key_value_heads: Positive | None = None  # fewer than `num_heads` in grouped-query attention
    dropout: float = 0.0
    use_bias: bool = True
    use_gate: bool = False
    output_shape: Positive | tuple[Positive, ...] | None = None
    attention_axes: int | tuple[int, ...] | None = None
    sliding_window: Positive | None = None
    uses_masks: bool = True  # whether the masks of query, value and key count
    masked_scores: MaskedScores = "lowered"
    zeroes_masked: bool = False
    erases_masks: bool = False  # Keras takes the masks off its inputs, also for the layers that run later
    fuses: bool = False  # Keras calls its back end's attention where it can, which treats masks its own way

    keras_classes = {"MultiHeadAttention": {}, "GroupedQueryAttention": {}, "GroupQueryAttention": {}}
    keras_keys = {
        "head_dim": "key_dim",
        "num_query_heads": "num_heads",
        **dict.fromkeys(["query_shape", "key_shape", "value_shape", "flash_attention"]),
    }
    masks = "own"

    def lower(
        self,
        graph: Lowering,
        query: Tensor,
        value: Tensor,
        key: Tensor | None = None,
        *,
        query_mask: Tensor | None = None,
        value_mask: Tensor | None = None,
        key_mask: Tensor | None = None,
        attention_mask: Tensor | None = None,
        return_attention_scores: bool = False,
        use_causal_mask: bool = False,
    ) -> Tensor | list[Tensor]:
        key = value if key is None else key
        for x in (value, key):
            require_rank(x, query.rank)
        if self.erases_masks:  # that is also when it stops reading this argument
            query_mask = None
        given = zip((query_mask, value_mask, key_mask), (query, value, key), strict=True)
        own = [x.mask if mask is None and self.uses_masks else mask for mask, x in given]
        masks = [
            graph.expand_dims(m, axis) for m, axis in zip(own, (-1, -2, -2), strict=True) if m is not None
        ]
        masks += self._position_masks(graph, query, value, use_causal_mask)
        if attention_mask is not None:
            masks.append(graph.tensor(attention_mask))

        width, shared = self.value_dim or self.key_dim, self.num_key_value_heads or self.num_heads
        queries = self._project(graph, "query", query, 1, (self.num_heads, self.key_dim))
        keys = self._project(graph, "key", key, 1, (shared, self.key_dim))
        gate = self._project(graph, "gate", query, 1, (self.num_heads, width)) if self.use_gate else None
        values = self._project(graph, "value", value, 1, (shared, width))
        y, weights = self._attend(graph, queries, keys, values, all_of(masks), return_attention_scores)
        if gate is not None:
            y = y * graph.activate("sigmoid", gate)
        features = self.output_shape or query.shape[-1:]
        y = self._project(graph, "output", y, 2, [features] if isinstance(features, int) else features)
        y = y.with_mask(query.mask if self.uses_masks else None)
        if self.erases_masks:
            graph.erased_masks += [x for x in (query, value, key) if x.mask is not None]
        return [y, weights] if return_attention_scores else y

    def _position_masks(self, graph: Lowering, query: Tensor, value: Tensor, causal: bool) -> list[Tensor]:
        lags = graph.expand_dims(_lags(graph, graph.size(query, 1), graph.size(value, 1)), 0)
        masks = [lags >= 0] if causal else []
        return (
            masks if self.sliding_window is None else [*masks, graph.math("abs", lags) < self.sliding_window]
        )

    def _project(self, graph: Lowering, name: str, x: Tensor, summed: int, features: Sequence[Dim]) -> Tensor:
        """Replace the last `summed` axes of x by `features`."""
        letters, made = string.ascii_lowercase[: x.rank], string.ascii_uppercase[: len(features)]
        product = Product(letters, letters[-summed:] + made, letters[:-summed] + made)
        kernel_shape, bias_shape = (*x.shape[-summed:], *features), features if self.use_bias else None
        operands = self.operands(graph, graph.to_float(x), product, kernel_shape, bias_shape, f"{name}/")
        return product.of(graph, *operands)

    def _attend(
        self,
        graph: Lowering,
        queries: Tensor,
        keys: Tensor,
        values: Tensor,
        mask: Tensor | None,
        wants_scores: bool,
    ) -> tuple[Tensor, Tensor]:
        """Operands are (batch, *positions, heads, width). Returns the same, and the weights."""
        fused = self.fuses and not self.dropout and not wants_scores and queries.rank == 4
        axes = [1] if fused else self._axes(queries.rank)
        target = string.ascii_lowercase[: queries.rank]
        source = "".join(letter.upper() if axis in axes else letter for axis, letter in enumerate(target))
        attended = "".join(target[axis] for axis in axes)
        pairs = (
            "".join(letter for letter in target[:-1] if letter not in attended) + attended + attended.upper()
        )
        keys, values = (self._for_each_head(graph, x) for x in (keys, values))
        scores = graph.einsum(f"{target},{source}->{pairs}", queries * (1 / math.sqrt(self.key_dim)), keys)
        while mask is not None and mask.rank < scores.rank:  # the new axes go before queries and keys
            mask = graph.expand_dims(mask, max(mask.rank - 2 * len(axes), 0))
        if mask is not None and mask.rank > scores.rank:
            raise ShapeError(f"has a mask of {format_shape(mask.shape)} for scores of rank {scores.rank}")
        style: MaskedScores = "replaced" if fused else self.masked_scores
        weights = attention_weights(graph, scores, mask, style, self.zeroes_masked and not fused, len(axes))
        dropped = Dropout(self.dropout).lower(graph, weights)
        return graph.einsum(f"{pairs},{source}->{target}", dropped, values), weights

    def _axes(self, rank: int) -> list[int]:
        """Of the projections, which have one more axis than the inputs."""
        if self.attention_axes is None:
            return list(range(1, rank - 2))
        listed = [self.attention_axes] if isinstance(self.attention_axes, int) else self.attention_axes
        return [resolve_axis(axis, rank - 1) for axis in listed]

    def _for_each_head(self, graph: Lowering, x: Tensor) -> Tensor:
        repeats, left = divmod(self.num_heads, self.num_key_value_heads or self.num_heads)
        if left:
            raise ShapeError(f"cannot share {self.num_key_value_heads} heads among {self.num_heads} queries")
        return x if repeats == 1 else graph.apply(ops.Repeat((*[1] * (x.rank - 2), repeats, 1)), x)
