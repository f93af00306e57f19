"""Operations that move values without computing. Sizes are scalar int64 operands, constant if known."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Literal, Self

import numpy as np
from msgspec.structs import replace

from kimport.errors import format_shape
from kimport.graph.ops.base import Labels, Op, aligned_labels, broadcast_shapes, merge_dims, replace_dim
from kimport.graph.ops.elementwise import Pointwise
from kimport.graph.values import FLOATS, Array, Dim, Extent, ShapeError, Tensor, TensorType

if TYPE_CHECKING:
    from kimport.graph.builder import Builder

Pads = tuple[tuple[int, int], ...]
PadMode = Literal["constant", "reflect", "symmetric", "edge"]
FAR_OUTSIDE = 9_999_999_999  # an index that no axis has


def _product(sizes: Sequence[Dim]) -> Dim:
    return None if None in sizes else math.prod(n for n in sizes if n is not None)


class Size(Op, frozen=True):
    """The size of one axis. The builder makes this only where the size is unknown."""

    axis: int

    def infer(self, x: Tensor) -> TensorType:
        return TensorType((), "int64")

    def permuted(self, position: Sequence[int]) -> Self:
        return type(self)(position[self.axis])


def is_size_of(size: Tensor, x: Tensor, axis: int) -> bool:
    if size.static is not None:
        return size.static == x.shape[axis]
    return size.node.op == Size(axis) and size.node.inputs == (x,)


class Range(Op, frozen=True):
    """(size): 0, 1 ... size - 1, as int64."""

    def infer(self, size: Tensor) -> TensorType:
        return TensorType((size.static,), "int64")

    def fold(self, size: Array) -> Array:
        return np.arange(int(size))


class Reshape(Op, frozen=True):
    """(x, *sizes), of which one may be -1."""

    def infer(self, x: Tensor, *sizes: Tensor) -> TensorType:
        wanted = [size.static for size in sizes]
        given, kept = list(x.shape), [n for n in wanted if n != -1]
        for size in sizes:  # an unknown size that is copied from x cancels out
            op = size.node.op
            if isinstance(op, Size) and is_size_of(size, x, op.axis) and given[op.axis] is None:
                given[op.axis] = 1
                kept.remove(None)
        have, need = _product(given), _product(kept)
        failure = f"cannot turn {format_shape(x.shape)} into {format_shape(wanted)}"
        if wanted.count(-1) > 1 or any(n is not None and n < -1 for n in wanted):
            raise ShapeError(failure)
        if have is None or need is None:
            return TensorType(tuple(None if n == -1 else n for n in wanted), x.dtype)
        if (not need or have % need) if -1 in wanted else have != need:
            raise ShapeError(f"{failure}: {have} values, not {'a multiple of ' * (-1 in wanted)}{need}")
        return TensorType(tuple(have // need if n == -1 else n for n in wanted), x.dtype)

    def fold(self, x: Array, *sizes: Array) -> Array:
        return x.reshape([int(size) for size in sizes])


class BroadcastTo(Op, frozen=True):
    """(x, *sizes). x is a scalar, or has the result's rank."""

    def infer(self, x: Tensor, *sizes: Tensor) -> TensorType:
        wanted = tuple(size.static for size in sizes)
        shape = broadcast_shapes([x.shape, wanted])
        if any(
            n is not None and (n < 0 or got not in (n, None)) for n, got in zip(wanted, shape, strict=True)
        ):
            raise ShapeError(f"cannot stretch {format_shape(x.shape)} to {format_shape(wanted)}")
        return TensorType(
            tuple(got if n is None else n for n, got in zip(wanted, shape, strict=True)), x.dtype
        )

    def fold(self, x: Array, *sizes: Array) -> Array:
        return np.broadcast_to(x, [int(size) for size in sizes])

    def labels(self, x: Tensor, *sizes: Tensor) -> Labels:
        return Labels([range(x.rank)], [range(len(sizes))])


class ExpandDims(Op, frozen=True):
    axes: tuple[int, ...]  # in the result, ascending

    def infer(self, x: Tensor) -> TensorType:
        shape = list(x.shape)
        for axis in self.axes:
            shape.insert(axis, 1)
        return TensorType(tuple(shape), x.dtype)

    def fold(self, x: Array) -> Array:
        return np.expand_dims(x, self.axes)

    def labels(self, x: Tensor) -> Labels:
        result = range(x.rank + len(self.axes))
        return Labels([[axis for axis in result if axis not in self.axes]], [result])


class Squeeze(Op, frozen=True):
    axes: tuple[int, ...]

    def infer(self, x: Tensor) -> TensorType:
        if any(x.shape[axis] not in (1, None) for axis in self.axes):
            raise ShapeError(f"cannot drop the axes {self.axes} of {format_shape(x.shape)}: not of size 1")
        return TensorType(tuple(n for axis, n in enumerate(x.shape) if axis not in self.axes), x.dtype)

    def fold(self, x: Array) -> Array:
        return np.squeeze(x, self.axes)

    def labels(self, x: Tensor) -> Labels:
        return Labels([range(x.rank)], [[axis for axis in range(x.rank) if axis not in self.axes]])

    def permuted(self, position: Sequence[int]) -> Self:
        return type(self)(tuple(sorted(position[axis] for axis in self.axes)))


class Transpose(Op, frozen=True):
    order: tuple[int, ...]

    def infer(self, x: Tensor) -> TensorType:
        if sorted(self.order) != list(range(x.rank)):
            raise ShapeError(f"cannot put the axes of {format_shape(x.shape)} in the order {self.order}")
        return TensorType(tuple(x.shape[axis] for axis in self.order), x.dtype)

    def fold(self, x: Array) -> Array:
        return x.transpose(self.order)

    def labels(self, x: Tensor) -> Labels:
        return Labels([range(x.rank)], [self.order])


class AlongAxis(Op, frozen=True):
    """An operation that mixes positions along one axis and keeps the rank."""

    axis: int

    def labels(self, *inputs: Tensor | None) -> Labels:
        return aligned_labels(inputs, [self.axis])

    def permuted(self, position: Sequence[int]) -> Self | None:
        return replace(self, axis=position[self.axis])


class Concat(AlongAxis, frozen=True):
    def infer(self, *inputs: Tensor) -> TensorType:
        shapes = [replace_dim(x.shape, self.axis, 0) for x in inputs]
        known = [set(sizes) - {None} for sizes in zip(*shapes, strict=False)]
        if len({x.rank for x in inputs}) > 1 or any(len(sizes) > 1 for sizes in known):
            listed = " and ".join(format_shape(x.shape) for x in inputs)
            raise ShapeError(f"cannot join {listed} along axis {self.axis}")
        lengths = [x.shape[self.axis] for x in inputs]
        total = None if None in lengths else sum(n or 0 for n in lengths)
        shape = tuple(next(iter(sizes), None) for sizes in known)
        return TensorType(replace_dim(shape, self.axis, total), inputs[0].dtype)

    def fold(self, *arrays: Array) -> Array:
        return np.concatenate(arrays, self.axis)


class Slice(AlongAxis, frozen=True):
    """(x, start or None, stop or None), with Python's rules for ends. The step is positive."""

    step: int = 1

    def infer(self, x: Tensor, start: Tensor | None, stop: Tensor | None) -> TensorType:
        size, length = x.shape[self.axis], None
        if size is not None and all(end is None or end.static is not None for end in (start, stop)):
            first, last = (None if end is None else end.static for end in (start, stop))
            length = len(range(size)[first : last : self.step])
        return TensorType(replace_dim(x.shape, self.axis, length), x.dtype)

    def fold(self, x: Array, start: Array | None, stop: Array | None) -> Array:
        return x[(*[slice(None)] * self.axis, slice(start, stop, self.step))]


class Flip(AlongAxis, frozen=True):
    def fold(self, x: Array) -> Array:
        return np.flip(x, self.axis)


class Pad(Op, frozen=True):
    pads: Pads  # for every axis; none negative
    mode: PadMode = "constant"
    value: float = 0

    def infer(self, x: Tensor) -> TensorType:
        if len(self.pads) != x.rank or any(n < 0 for pair in self.pads for n in pair):
            raise ShapeError(f"cannot pad {format_shape(x.shape)} by {self.pads}")
        pairs = list(zip(x.shape, self.pads, strict=True))
        unused = {"reflect": 1, "symmetric": 0}.get(self.mode)
        if unused is not None and any(n and max(pair) > n - unused for n, pair in pairs):
            raise ShapeError(f"cannot mirror {format_shape(x.shape)} by as much as {self.pads}")
        return TensorType(tuple(None if n is None else n + sum(pair) for n, pair in pairs), x.dtype)

    def fold(self, x: Array) -> Array:
        if self.mode == "constant":
            return np.pad(x, self.pads, constant_values=self.value)
        return np.pad(x, self.pads, self.mode)

    def labels(self, x: Tensor) -> Labels:
        return aligned_labels([x], [axis for axis, pair in enumerate(self.pads) if any(pair)])

    def permuted(self, position: Sequence[int]) -> Self:
        return replace(self, pads=tuple(self.pads[axis] for axis in np.argsort(position)))


class Repeat(Op, frozen=True):
    """Repeat each value `counts[axis]` times along every axis: nearest-neighbour upsampling."""

    counts: tuple[int, ...]

    def infer(self, x: Tensor) -> TensorType:
        if len(self.counts) != x.rank or min(self.counts) < 1:
            raise ShapeError(f"cannot repeat {format_shape(x.shape)} by {self.counts}")
        return TensorType(tuple(n and n * k for n, k in zip(x.shape, self.counts, strict=True)), x.dtype)

    def expand(self, graph: Builder, x: Tensor) -> Tensor:
        for axis, count in enumerate(self.counts):
            x = copies_along(graph, x, axis, count, inner=True)
        return x

    def labels(self, x: Tensor) -> Labels:
        return aligned_labels([x], [axis for axis, count in enumerate(self.counts) if count > 1])

    def permuted(self, position: Sequence[int]) -> Self:
        return type(self)(tuple(self.counts[axis] for axis in np.argsort(position)))


def copies_along(graph: Builder, x: Tensor, axis: int, count: Extent, *, inner: bool) -> Tensor:
    """Repeat each value (`inner`), or the whole run of them, along one axis."""
    if isinstance(count, int) and count == 1:
        return x
    sizes = graph.sizes(x)
    before, length, after = sizes[:axis], sizes[axis], sizes[axis + 1 :]
    if x.shape[axis] == 1:
        return graph.broadcast_to(x, [*before, count, *after])
    middle = [length, count] if inner else [count, length]
    spread = graph.broadcast_to(graph.expand_dims(x, axis + inner), [*before, *middle, *after])
    return graph.reshape(spread, [*before, length * count, *after])


class Gather(Op, frozen=True):
    """(x, int64 indices), as `numpy.take`. An index out of range fails or gives NaN, never a neighbour."""

    axis: int

    def infer(self, x: Tensor, indices: Tensor) -> TensorType:
        size, known = x.shape[self.axis], indices.value
        if size is not None and known is not None and ((known >= size) | (known < -size)).any():
            raise ShapeError(f"an index lies outside axis {self.axis} of {format_shape(x.shape)}")
        return TensorType((*x.shape[: self.axis], *indices.shape, *x.shape[self.axis + 1 :]), x.dtype)

    def fold(self, x: Array, indices: Array) -> Array:
        return np.asarray(np.take(x, indices, self.axis))

    def labels(self, x: Tensor, indices: Tensor) -> Labels:
        picked = range(x.rank, x.rank + indices.rank)
        result = [*range(self.axis), *picked, *range(self.axis + 1, x.rank)]
        return Labels([range(x.rank), picked], [result])


class TakeAlong(AlongAxis, frozen=True):
    """(x, int64 indices from 0), as `numpy.take_along_axis`; the other axes have equal sizes."""

    def infer(self, x: Tensor, indices: Tensor) -> TensorType:
        pairs = zip(replace_dim(x.shape, self.axis, None), indices.shape, strict=True)
        return TensorType(tuple(merge_dims(a, b, "values and indices") for a, b in pairs), x.dtype)

    def fold(self, x: Array, indices: Array) -> Array:
        return np.take_along_axis(x, indices, self.axis)


class InRange(Pointwise, frozen=True):
    """(indices, size): indices that came from a user, as int64 from 0. One outside the size is an error.

    With `from_end` a negative index counts from the end. Floats go toward zero, and NaN is outside.
    """

    from_end: bool = False

    def infer(self, indices: Tensor, size: Tensor) -> TensorType:
        known, count = indices.value, size.static
        if known is not None and count is not None and not self.holds(known, count):
            raise ShapeError(self.complaint(count))
        return TensorType(indices.shape, "int64")

    def fold(self, indices: Array, size: Array) -> Array:
        if not self.holds(indices, int(size)):
            raise IndexError(f"it {self.complaint(int(size))}")
        return np.asarray(indices.astype(np.int64) % size)

    def holds(self, indices: Array, size: int) -> bool:
        return (
            not indices.size
            or -1 - size * self.from_end < float(indices.min()) <= float(indices.max()) < size
        )

    def expand(self, graph: Builder, indices: Tensor, size: Tensor) -> Tensor:
        """What is outside goes far outside, so that the gather fails even if it joins several axes."""
        places = self.from_start(graph, indices, size)
        is_outside = (places < 0) | (places >= size)
        if indices.dtype in FLOATS:
            is_outside |= graph.math("isnan", indices)
        return graph.where(is_outside, FAR_OUTSIDE, places)

    def from_start(self, graph: Builder, indices: Tensor, size: Tensor) -> Tensor:
        places = graph.cast(indices, "int64")
        return graph.where(places < 0, places + size, places) if self.from_end else places

    @staticmethod
    def complaint(size: int | None) -> str:
        known = "" if size is None else f" 0 to {size - 1}"
        return f"is given a token or index outside its range{known}"
