"""What every operation can be asked, and the shape rules that families share."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np
from msgspec import Struct

from kimport.errors import InvalidFileError, format_shape
from kimport.graph.values import Array, Dim, Graph, Shape, ShapeError, Tensor, TensorType, numpy_dtype

if TYPE_CHECKING:
    from kimport.graph.builder import Builder


class Labels(NamedTuple):
    """A label for each axis, as in einsum: the operation treats each position along it on its own.

    None, or a missing entry, marks an axis whose positions are mixed or moved.
    """

    inputs: Sequence[Sequence[Hashable]]
    outputs: Sequence[Sequence[Hashable]]


class Op(Struct, frozen=True):
    """An operation's attributes. Its methods take its operands in order. Axes are never negative."""

    def infer(self, *inputs: Any, **_: Any) -> TensorType | list[TensorType]:
        """The results' types; by default the first operand's. Raises ShapeError where operands do not fit."""
        x: Tensor = inputs[0]
        return x.type

    def fold(self, *arrays: Any, **_: Any) -> Array | None:
        """The result in NumPy, for constants and weights. None if there is no such rule."""
        return None

    def expand(self, graph: Builder, *inputs: Any, **_: Any) -> Tensor | Sequence[Tensor] | None:
        """The same from simpler operations, for a back end with no native form. None for a primitive."""
        return None

    def labels(self, *inputs: Any, **_: Any) -> Labels:
        return Labels([], [])

    def permuted(self, position: Sequence[int]) -> Self | None:
        """This operation for operands whose axis `i` has moved to `position[i]`, if it has one."""
        return None

    @property
    def subgraph(self) -> Graph | None:
        return None


def fold(op: Op, arrays: Sequence[Array | None], result: TensorType) -> Array | None:
    """Run one operation in NumPy, if it has a rule for that."""
    with np.errstate(all="ignore"):
        value = op.fold(*arrays)
        return value if value is None else value.astype(numpy_dtype(result.dtype), copy=False)


def aligned_labels(inputs: Sequence[Tensor | None], mixed: Sequence[int] = ()) -> Labels:
    """Labels where operands and result line up axis by axis, apart from the `mixed` axes."""
    rank = max(x.rank for x in inputs if x is not None)
    axes = [None if axis in mixed else axis for axis in range(rank)]
    return Labels([axes if x is not None and x.rank == rank else [] for x in inputs], [axes])


def merge_dims(a: Dim, b: Dim, what: str) -> Dim:
    if a is not None and b is not None and a != b:
        raise ShapeError(f"needs equal sizes for {what}, but has {a} and {b}")
    return b if a is None else a


def broadcast_shapes(shapes: Sequence[Shape]) -> Shape:
    """Broadcast shapes of one rank; scalars fit any."""
    ranked = [shape for shape in shapes if shape]
    stretched = [set(sizes) - {1} for sizes in zip(*ranked, strict=False)]
    if len({len(shape) for shape in ranked}) > 1 or any(len(sizes - {None}) > 1 for sizes in stretched):
        raise ShapeError(f"cannot combine the shapes {' and '.join(map(format_shape, ranked))}")
    return tuple(next(iter(sizes - {None}), None) if sizes else 1 for sizes in stretched)


def replace_dim(shape: Shape, axis: int, size: Dim) -> Shape:
    return (*shape[:axis], size, *shape[axis + 1 :])


def require_rank(x: Tensor, *ranks: int) -> None:
    if not isinstance(x, Tensor):
        raise InvalidFileError("it takes one input, but is given several")
    if x.rank not in ranks:
        wanted = " or ".join(map(str, ranks))
        raise ShapeError(f"needs an input of rank {wanted}, but has {format_shape(x.shape)}")
