"""Normalization. Each is composed from simpler operations where a back end lacks it."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from kimport.graph.ops.base import Labels, Op, aligned_labels, merge_dims
from kimport.graph.ops.spatial import Spatial
from kimport.graph.values import Operand, Tensor, TensorType

if TYPE_CHECKING:
    from kimport.graph.builder import Builder


class BatchNorm(Spatial, frozen=True):
    """(x, mean, variance, gamma or None, beta or None), vectors over the channels. x may have rank 2."""

    epsilon: float
    momentum: float = 0.99  # Keras's, for targets that can be trained
    is_fixed: bool = False  # whether it keeps to its stored statistics in training too

    def infer(self, x: Tensor, mean: Tensor, *others: Any) -> TensorType:
        merge_dims(x.shape[self.channel_axis(x)], mean.shape[0], "the channels of input and statistics")
        return x.type

    def expand(
        self,
        graph: Builder,
        x: Tensor,
        mean: Tensor,
        variance: Tensor,
        gamma: Tensor | None,
        beta: Tensor | None,
    ) -> Tensor:
        axis = self.channel_axis(x)
        scale = (1 if gamma is None else gamma) / graph.math("sqrt", variance + self.epsilon)
        y = (x - graph.along(mean, axis, x.rank)) * graph.along(scale, axis, x.rank)
        return y if beta is None else y + graph.along(beta, axis, x.rank)

    def labels(self, x: Tensor, *others: Any) -> Labels:
        return aligned_labels([x], [self.channel_axis(x)])


class LayerNorm(Op, frozen=True):
    """(x, gamma or None, beta or None), over the axes from `first_axis` on, whose shape the weights have."""

    first_axis: int
    epsilon: float

    def expand(self, graph: Builder, x: Tensor, gamma: Tensor | None, beta: Tensor | None) -> Tensor:
        return scale_and_shift(
            graph.standardize(x, range(self.first_axis, x.rank), self.epsilon), gamma, beta
        )

    def labels(self, x: Tensor, *others: Any) -> Labels:
        return aligned_labels([x], range(self.first_axis, x.rank))


class GroupNorm(Spatial, frozen=True):
    """(x, gamma or None, beta or None), over all positions and each group of neighbouring channels."""

    groups: int
    epsilon: float

    def expand(self, graph: Builder, x: Tensor, gamma: Tensor | None, beta: Tensor | None) -> Tensor:
        axis, sizes = self.channel_axis(x), graph.sizes(x)
        grouped = graph.reshape(
            x, [*sizes[:axis], self.groups, sizes[axis] // self.groups, *sizes[axis + 1 :]]
        )
        within = [a for a in range(1, grouped.rank) if a != axis]
        y = graph.reshape(graph.standardize(grouped, within, self.epsilon), sizes)
        return scale_and_shift(y, *(w if w is None else graph.along(w, axis, x.rank) for w in (gamma, beta)))


def scale_and_shift(x: Tensor, gamma: Operand | None, beta: Operand | None) -> Tensor:
    x = x if gamma is None else x * gamma
    return x if beta is None else x + beta
