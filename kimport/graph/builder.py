"""Write a graph as one writes NumPy: negative axes, broadcasting and type promotion are resolved here."""

import string
from collections.abc import Iterable, Sequence
from typing import Literal

import numpy as np

from kimport.errors import UnsupportedError
from kimport.graph import ops
from kimport.graph.ops.elementwise import COMPARISONS, FLOAT_FUNCTIONS, FUNCTIONS, LOGICAL
from kimport.graph.ops.reduction import Reduction
from kimport.graph.recorder import Recorder
from kimport.graph.values import DTYPES, FLOATS, Extent, Operand, ShapeError, Tensor, numpy_dtype

Axes = int | Iterable[int]


def resolve_axis(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise ShapeError(f"axis {axis} does not exist in a tensor of rank {rank}")
    return int(axis) % rank


def resolve_axes(axes: Axes, rank: int) -> tuple[int, ...]:
    listed = axes if isinstance(axes, Iterable) else [axes]
    return tuple(sorted({resolve_axis(axis, rank) for axis in listed}))


class Builder(Recorder):
    def tensor(self, value: Operand) -> Tensor:
        return value if isinstance(value, Tensor) else self.constant(value)

    def cast(self, x: Tensor, dtype: str) -> Tensor:
        if x.dtype == dtype:
            return x
        if dtype not in DTYPES or "string" in (dtype, x.dtype):
            raise UnsupportedError(f"cannot turn {x.dtype} values into {dtype}")
        return self.apply(ops.Cast(numpy_dtype(dtype).name), x)

    def widen(self, x: Tensor) -> Tensor:
        """x in float32 or better, in which counts are exact and sums do not overflow."""
        return x if x.dtype == "float64" else self.cast(x, "float32")

    def promote(self, operands: Sequence[Operand], *, at_least: str = "bool") -> list[Tensor]:
        """Give the operands one dtype. Python and NumPy values follow the tensors unless of a higher kind."""
        dtypes = [x.dtype for x in operands if isinstance(x, Tensor)]
        if {"float16", "bfloat16"} <= set(dtypes):
            dtypes.append("float32")
        kinds = {np.asarray(x).dtype.kind for x in operands if not isinstance(x, Tensor)}
        dtype = max(dtypes, key=DTYPES.index, default="bool")
        if dtype not in FLOATS and ("f" in kinds or at_least == "float"):
            dtype = self.float_dtype
        elif dtype == "bool" and (kinds & {"i", "u"} or at_least == "integer"):
            dtype = "int64"
        if dtype == "string":
            return [self.cast(self.tensor(x), dtype) for x in operands]
        return [self.cast(x, dtype) if isinstance(x, Tensor) else self.constant(x, dtype) for x in operands]

    def math(self, function: str, *operands: Operand) -> Tensor:
        """An elementwise function, by its NumPy name (see `ops.elementwise.FUNCTIONS`)."""
        if function not in FUNCTIONS:
            raise UnsupportedError(f"there is no elementwise function {function!r}")
        if function in LOGICAL:
            tensors = [self.cast(self.tensor(x), "bool") for x in operands]
        else:
            tensors = self.promote(operands, at_least="float" if function in FLOAT_FUNCTIONS else "integer")
        if tensors[0].dtype == "string" and function not in COMPARISONS:
            raise UnsupportedError(f"cannot apply {function} to strings")
        return self.apply(ops.Elementwise(function), *self._align(tensors))

    def where(self, condition: Tensor, chosen: Operand, other: Operand) -> Tensor:
        operands = [self.cast(condition, "bool"), *self.promote([chosen, other])]
        return self.apply(ops.Elementwise("where"), *self._align(operands))

    def activate(self, function: str, x: Tensor, alpha: float = 0.0) -> Tensor:
        return self.apply(ops.Activation(function, alpha), *self.promote([x], at_least="float"))

    def size(self, x: Tensor, axis: int) -> Extent:
        axis = resolve_axis(axis, x.rank)
        known = x.shape[axis]
        return self.apply(ops.Size(axis), x) if known is None else known

    def sizes(self, x: Tensor) -> list[Extent]:
        return [self.size(x, axis) for axis in range(x.rank)]

    def extent(self, size: Extent) -> Tensor:
        """A size as an operand: a scalar int64 tensor."""
        operand = self.cast(self.tensor(size), "int64")
        return self.squeeze(operand, range(operand.rank))

    def reshape(self, x: Tensor, sizes: Sequence[Extent]) -> Tensor:
        return self.apply(ops.Reshape(), x, *map(self.extent, sizes))

    def broadcast_to(self, x: Tensor, sizes: Sequence[Extent]) -> Tensor:
        x = self.expand_dims(x, range(len(sizes) - x.rank)) if x.rank else x
        return self.apply(ops.BroadcastTo(), x, *map(self.extent, sizes))

    def full(self, sizes: Sequence[Extent], value: float, dtype: str) -> Tensor:
        return self.broadcast_to(self.constant(value, dtype), sizes)

    def range(self, size: Extent) -> Tensor:
        return self.apply(ops.Range(), self.extent(size))

    def random(
        self, distribution: Literal["normal", "uniform"], sizes: Sequence[Extent], dtype: str
    ) -> Tensor:
        return self.apply(ops.Random(distribution, dtype), *map(self.extent, sizes))

    def expand_dims(self, x: Tensor, axes: Axes) -> Tensor:
        listed = list(axes) if isinstance(axes, Iterable) else [axes]
        return self.apply(ops.ExpandDims(resolve_axes(listed, x.rank + len(listed))), x) if listed else x

    def extend(self, x: Tensor, rank: int) -> Tensor:
        """Append axes of size 1 up to `rank`, as a mask needs to meet its values."""
        return self.expand_dims(x, range(x.rank, rank))

    def along(self, x: Tensor, axes: Axes, rank: int) -> Tensor:
        """Spread the axes of x over the given axes of a tensor of `rank`; the others have size 1."""
        taken = resolve_axes(axes, rank)
        return self.expand_dims(x, [axis for axis in range(rank) if axis not in taken])

    def squeeze(self, x: Tensor, axes: Axes) -> Tensor:
        resolved = resolve_axes(axes, x.rank)
        return self.apply(ops.Squeeze(resolved), x) if resolved else x

    def transpose(self, x: Tensor, order: Iterable[int]) -> Tensor:
        resolved = tuple(resolve_axis(axis, x.rank) for axis in order)
        return x if resolved == tuple(range(x.rank)) else self.apply(ops.Transpose(resolved), x)

    def move_axis(self, x: Tensor, source: int, target: int) -> Tensor:
        order = list(range(x.rank))
        order.insert(resolve_axis(target, x.rank), order.pop(resolve_axis(source, x.rank)))
        return self.transpose(x, order)

    def concat(self, parts: Sequence[Operand], axis: int) -> Tensor:
        tensors = self.promote(parts)
        op = ops.Concat(resolve_axis(axis, tensors[0].rank))
        return self.apply(op, *tensors) if len(tensors) > 1 else tensors[0]

    def stack(self, parts: Sequence[Operand], axis: int) -> Tensor:
        return self.concat([self.expand_dims(x, axis) for x in self.promote(parts)], axis)

    def slice(
        self, x: Tensor, axis: int, start: Extent | None = None, stop: Extent | None = None, step: int = 1
    ) -> Tensor:
        """`x[start:stop:step]` along one axis, with Python's rules."""
        axis = resolve_axis(axis, x.rank)
        if step < 0:  # position i of x is position -1 - i of its mirror image
            start, stop = (None if end is None else -1 - end for end in (start, stop))
            return self.slice(self.flip(x, axis), axis, start, stop, -step)
        if step == 0:
            raise ShapeError("a slice's step cannot be zero")
        start = None if isinstance(start, int) and start == 0 else start
        if start is None and stop is None and step == 1:
            return x
        return self.apply(
            ops.Slice(axis, step), x, *(end if end is None else self.extent(end) for end in (start, stop))
        )

    def split(self, x: Tensor, parts: int, axis: int) -> list[Tensor]:
        size = self.size(x, axis)
        if isinstance(size, int) and size % parts:
            raise ShapeError(f"cannot split {size} values into {parts} equal parts")
        width = size // parts
        return [self.slice(x, axis, part * width, (part + 1) * width) for part in range(parts)]

    def flip(self, x: Tensor, axis: int) -> Tensor:
        return self.apply(ops.Flip(resolve_axis(axis, x.rank)), x)

    def pad(
        self,
        x: Tensor,
        pads: Iterable[Sequence[int]],
        mode: Literal["constant", "reflect", "symmetric", "edge"] = "constant",
        value: float = 0,
    ) -> Tensor:
        op = ops.Pad(tuple((int(before), int(after)) for before, after in pads), mode, value)
        return x if op.pads == ((0, 0),) * x.rank else self.apply(op, x)

    def gather(self, x: Tensor, indices: Operand, axis: int) -> Tensor:
        return self.apply(ops.Gather(resolve_axis(axis, x.rank)), x, self.cast(self.tensor(indices), "int64"))

    def in_range(self, indices: Tensor, size: Extent, *, from_end: bool = False) -> Tensor:
        """Indices that depend on a user's values, made fit for `gather`. One out of range is an error."""
        if isinstance(indices.node.op, ops.Cast) and indices.dtype in ("int32", "int64"):
            (indices,) = indices.node.operands  # XLA would cast NaN to 0
        return self.apply(ops.InRange(from_end), indices, self.extent(size))

    def reduce(self, reduction: Reduction, x: Tensor, axes: Axes, *, keepdims: bool = False) -> Tensor:
        if reduction in ("any", "all"):
            x = self.cast(x, "bool")
        else:
            (x,) = self.promote([x], at_least="float" if reduction == "mean" else "integer")
        resolved = resolve_axes(axes, x.rank)
        return self.apply(ops.Reduce(reduction, resolved, keepdims), x) if resolved else x

    def softmax(self, x: Tensor, axes: Axes = -1, *, log: bool = False) -> Tensor:
        resolved = resolve_axes(axes, x.rank)
        if len(resolved) == 1:
            return self.apply(ops.Softmax(resolved[0], log), x)
        shifted = x - self.reduce("max", x, resolved, keepdims=True)
        powers = self.math("exp", shifted)
        total = self.reduce("sum", powers, resolved, keepdims=True)
        return shifted - self.math("log", total) if log else powers / total

    def standardize(self, x: Tensor, axes: Axes, epsilon: float) -> Tensor:
        """(x - mean) / sqrt(variance + epsilon) over `axes`, computed in float32 or better."""
        resolved = resolve_axes(axes, x.rank)
        wide = self.cast(x, max(x.dtype, "float32", key=DTYPES.index))
        centred = wide - self.reduce("mean", wide, resolved, keepdims=True)
        variance = self.reduce("mean", centred * centred, resolved, keepdims=True)
        return self.cast(centred / self.math("sqrt", variance + epsilon), x.dtype)

    def linear(self, x: Tensor, kernel: Tensor, bias: Tensor | None = None) -> Tensor:
        return self.apply(ops.Linear(), self.cast(x, kernel.dtype), kernel, bias)

    def matmul(self, a: Operand, b: Operand) -> Tensor:
        """As `numpy.matmul`, for operands of rank 2 or more."""
        left, right = self.promote([a, b])
        return self.apply(ops.MatMul(), *([left, right] if right.rank == 2 else self._align([left, right])))

    def einsum(self, equation: str, *operands: Operand) -> Tensor:
        """As `numpy.einsum`, with an ellipsis or an implicit result, but without broadcasting."""
        tensors = self.promote(operands)
        left, arrow, result = equation.replace(" ", "").partition("->")
        terms, letters = left.split(","), left.replace(",", "").replace("...", "")
        if len(terms) != len(tensors) or not set(letters + result.replace("...", "")) <= set(
            string.ascii_letters
        ):
            raise ShapeError(f"{equation!r} is no einsum equation for {len(tensors)} operands")
        hidden = [
            max(x.rank - len(term) + 3, 0) if "..." in term else 0
            for term, x in zip(terms, tensors, strict=True)
        ]
        spare = "".join(c for c in string.ascii_letters if c not in equation)[: max(hidden)]
        if not arrow:
            result = "..." + "".join(sorted(c for c in letters if letters.count(c) == 1))
        spelled = (
            term.replace("...", spare[len(spare) - n :]) for term, n in zip(terms, hidden, strict=True)
        )
        return self.apply(ops.Einsum(tuple(spelled), result.replace("...", spare)), *tensors)

    def _align(self, tensors: Sequence[Tensor]) -> list[Tensor]:
        rank = max(x.rank for x in tensors)
        return [self.expand_dims(x, range(rank - x.rank)) if x.rank else x for x in tensors]
