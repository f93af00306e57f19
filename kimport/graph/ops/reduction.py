"""Operations that combine the values along an axis."""

from collections.abc import Sequence
from typing import Literal, Self

import numpy as np
from msgspec.structs import replace

from kimport.errors import format_shape
from kimport.graph.ops.base import Labels, Op, aligned_labels, replace_dim
from kimport.graph.ops.shaping import AlongAxis
from kimport.graph.values import Array, ShapeError, Tensor, TensorType

Reduction = Literal["sum", "mean", "max", "min", "prod", "any", "all"]
MOST_TERMS_IN_A_ROW = 4096  # added one after the other in float32, so many can be off by 4e-5 of their sum


class Reduce(Op, frozen=True):
    """`mean` takes floats, and `any` and `all` booleans. The dtype stays."""

    reduction: Reduction
    axes: tuple[int, ...]
    keepdims: bool = False

    def infer(self, x: Tensor) -> TensorType:
        if self.reduction in ("max", "min") and any(x.shape[axis] == 0 for axis in self.axes):
            raise ShapeError(
                f"cannot take the {self.reduction} over an empty axis of {format_shape(x.shape)}"
            )
        shape = (1 if axis in self.axes else x.shape[axis] for axis in self._kept(x))
        return TensorType(tuple(shape), x.dtype)

    def fold(self, x: Array) -> Array:
        return np.asarray(getattr(np, self.reduction)(x, self.axes, keepdims=self.keepdims))

    def labels(self, x: Tensor) -> Labels:
        return Labels(aligned_labels([x], self.axes).inputs, [self._kept(x)])

    def permuted(self, position: Sequence[int]) -> Self:
        return replace(self, axes=tuple(sorted(position[axis] for axis in self.axes)))

    def _kept(self, x: Tensor) -> list[int]:
        return [axis for axis in range(x.rank) if self.keepdims or axis not in self.axes]


class ArgExtreme(AlongAxis, frozen=True):
    """The int64 position of the first largest or smallest value. The axis stays, with size 1."""

    largest: bool = True

    def infer(self, x: Tensor) -> TensorType:
        return TensorType(replace_dim(x.shape, self.axis, 1), "int64")

    def fold(self, x: Array) -> Array:
        return np.asarray((np.argmax if self.largest else np.argmin)(x, self.axis, keepdims=True))


class CumSum(AlongAxis, frozen=True):
    def fold(self, x: Array) -> Array:
        return np.cumsum(x, self.axis)


class Softmax(AlongAxis, frozen=True):
    log: bool = False


class TopK(Op, frozen=True):
    """(x, k): the last axis's k largest, descending, and their int64 positions; ties go left first."""

    def infer(self, x: Tensor, k: Tensor) -> list[TensorType]:
        size = x.shape[-1]
        if size is not None and k.static is not None and not 0 <= k.static <= size:
            raise ShapeError(f"cannot take the largest {k.static} of {size} values")
        shape = (*x.shape[:-1], k.static)
        return [TensorType(shape, x.dtype), TensorType(shape, "int64")]

    def labels(self, x: Tensor, k: Tensor) -> Labels:
        return Labels([range(x.rank - 1)], [range(x.rank - 1)] * 2)
