"""Batch and layer normalization."""

from collections.abc import Sequence
from typing import Literal

from kimport.errors import UnsupportedError
from kimport.graph import Builder, Tensor, ops, resolve_axes
from kimport.graph.ops.normalization import scale_and_shift
from kimport.layers.base import Layer
from kimport.layers.lowering import Lowering


class BatchNormalization(Layer, frozen=True):
    axis: int | tuple[int, ...] = -1
    momentum: float = 0.99
    epsilon: float = 1e-3
    center: bool = True
    scale: bool = True
    mode: Literal[0, 1, 2] = 0  # Keras 1's: stored statistics, each example's own, or the batch's
    divides_by_deviation: bool = False  # early Keras 1 stores a deviation, and adds epsilon to that
    adds_epsilon_last: bool = False  # to the root of a stored variance
    trains_when_frozen: bool = False  # whether training=True outranks trainable=False
    uses_mask: bool = False  # whether the batch's statistics leave masked steps out
    renorm: bool = False
    virtual_batch_size: int | None = None

    keras_classes = {
        name: {}
        for name in (
            "BatchNormalization",
            "BatchNormalizationV1",
            "BatchNormalizationV2",
            "SyncBatchNormalization",
        )
    }
    keras_keys = dict.fromkeys(["synchronized", "fused", "renorm_clipping", "renorm_momentum"])
    masks = "keep"

    def lower(self, graph: Lowering, x: Tensor) -> Tensor:
        if (self.renorm or self.virtual_batch_size) and self.uses_batch(graph.training):
            raise UnsupportedError("it is called with training=True, and has renorm or virtual batches")
        if not self.virtual_batch_size:
            return self._normalize(graph, x)
        # The saved `axis` and the weights count an axis of virtual batches.
        return graph.squeeze(self._normalize(graph, graph.expand_dims(x, 1)), [1])

    def _normalize(self, graph: Lowering, x: Tensor) -> Tensor:
        axes = resolve_axes(self.axis, x.rank)
        has_all_axes = len(axes) > 1 or bool(self.virtual_batch_size)
        shape = [
            size if axis in axes else 1 for axis, size in enumerate(x.shape) if axis in axes or has_all_axes
        ]
        gamma = graph.weight("gamma", shape, "ones") if self.scale else None
        beta = graph.weight("beta", shape) if self.center else None
        mean = graph.weight("moving_mean", shape, trainable=False)
        variance = graph.weight("moving_variance", shape, "ones", trainable=False)
        if self.mode == 1:
            return scale_and_shift(self._by_own_statistics(graph, x, (-1,)), gamma, beta)

        def spread(weight: Tensor | None) -> Tensor | None:
            return weight if weight is None or has_all_axes else graph.along(weight, axes, x.rank)

        if self.uses_batch(graph.training):
            others = tuple(axis for axis in range(x.rank) if axis not in axes)
            return scale_and_shift(self._by_own_statistics(graph, x, others), spread(gamma), spread(beta))
        if has_all_axes:
            return scale_and_shift((x - mean) / graph.math("sqrt", variance + self.epsilon), gamma, beta)
        epsilon = self.epsilon
        if self.divides_by_deviation or self.adds_epsilon_last:
            divisor = (variance if self.divides_by_deviation else graph.math("sqrt", variance)) + epsilon
            variance, epsilon = divisor * divisor, 0.0
        (axis,) = axes
        place = 1 if axis == 1 and x.rank > 2 else x.rank - 1
        is_fixed = graph.never_trains or any(frame.is_frozen for frame in graph.scope)
        op = ops.BatchNorm(epsilon, self.momentum, is_fixed, channels_last=place == x.rank - 1)
        y = graph.apply(op, graph.move_axis(x, axis, place), mean, variance, gamma, beta)
        return graph.move_axis(y, place, axis)

    def uses_batch(self, training: bool) -> bool:
        return self.mode == 2 or (training and (self.trainable or self.trains_when_frozen))

    def _by_own_statistics(self, graph: Lowering, x: Tensor, axes: tuple[int, ...]) -> Tensor:
        if self.uses_mask and x.mask is not None:
            valid = graph.broadcast_to(graph.cast(graph.expand_dims(x.mask, -1), x.dtype), graph.sizes(x))
            return standardize_valid(graph, x, valid, axes, self.epsilon)
        if self.mode != 1 and not self.divides_by_deviation:
            return graph.standardize(x, axes, self.epsilon)
        centred, variance = graph.centre(x, axes)
        return centred / (graph.math("sqrt", variance + self.epsilon) + self.epsilon)


def standardize_valid(
    graph: Builder, x: Tensor, valid: Tensor, axes: Sequence[int], epsilon: float
) -> Tensor:
    """By the statistics of the values at which `valid`, of the shape of x, is 1 and not 0."""
    share = graph.math("maximum", graph.reduce("mean", valid, axes, keepdims=True), 1e-7)
    centred = x - graph.reduce("mean", x * valid, axes, keepdims=True) / share
    variance = graph.reduce("mean", centred * centred * valid, axes, keepdims=True) / share
    return centred / graph.math("sqrt", variance + epsilon)


class LayerNormalization(Layer, frozen=True):
    axis: int | tuple[int, ...] = -1
    epsilon: float = 1e-3
    center: bool = True
    scale: bool = True
    rms_scaling: bool = False  # divides by the deviation about the mean, yet does not subtract the mean

    keras_classes = {"LayerNormalization": {}}
    masks = "keep"

    def lower(self, graph: Lowering, x: Tensor) -> Tensor:
        axes = resolve_axes(self.axis, x.rank)
        shape = [x.shape[axis] for axis in axes]
        gamma = graph.weight("gamma", shape, "ones") if self.scale or self.rms_scaling else None
        beta = graph.weight("beta", shape) if self.center and not self.rms_scaling else None
        if not self.rms_scaling and axes == tuple(range(axes[0], x.rank)):
            return graph.apply(ops.LayerNorm(axes[0], self.epsilon), x, gamma, beta)
        gamma, beta = (w if w is None else graph.along(w, axes, x.rank) for w in (gamma, beta))
        if not self.rms_scaling:
            return scale_and_shift(graph.standardize(x, axes, self.epsilon), gamma, beta)
        _, variance = graph.centre(x, axes)
        return scale_and_shift(x / graph.math("sqrt", variance + self.epsilon), gamma, None)


def neighbouring_squares(graph: Builder, x: Tensor, axis: int, width: int) -> Tensor:
    """The sum of `width` squares around each position of an axis; an even window starts one earlier."""
    length = graph.size(x, axis)
    squares = graph.pad_axis(x * x, axis, (width // 2,) * 2)
    windows = [graph.slice(squares, axis, start, start + length) for start in range(width)]
    return sum(windows[1:], windows[0])
