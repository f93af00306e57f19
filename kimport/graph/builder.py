"""Write a graph as one writes NumPy: negative axes, broadcasting and type promotion are resolved here.

`emit` records each node in its scope, and folds what depends on constants alone.
"""

import math
import string
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Literal

import numpy as np

from kimport.errors import UnsupportedError
from kimport.graph import ops
from kimport.graph.ops.base import fold
from kimport.graph.ops.elementwise import COMPARISONS, FLOAT_FUNCTIONS, FUNCTIONS, LOGICAL
from kimport.graph.ops.reduction import Reduction
from kimport.graph.ops.shaping import PadMode
from kimport.graph.values import (
    DTYPES,
    FLOATS,
    Array,
    Carried,
    Extent,
    Graph,
    Node,
    Operand,
    Scope,
    Shape,
    ShapeError,
    Tensor,
    TensorType,
    needed_nodes,
    numpy_dtype,
)
from kimport.limits import Limits

Axes = int | Iterable[int]


def resolve_axis(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise ShapeError(f"axis {axis} does not exist in a tensor of rank {rank}")
    return int(axis) % rank


def resolve_axes(axes: Axes, rank: int) -> tuple[int, ...]:
    listed = axes if isinstance(axes, Iterable) else [axes]
    return tuple(sorted({resolve_axis(axis, rank) for axis in listed}))


class Builder:
    folded_values = 1 << 16  # constants may grow to this many values; larger ones are computed at run time

    def __init__(self, float_dtype: str = "float32", limits: Limits | None = None) -> None:
        self.float_dtype = numpy_dtype(float_dtype).name  # what integers become where floats are needed
        self.limits = limits
        self.scope: Scope = ()
        self.states: list[Carried] = []
        self._nodes: list[Node] = []

    @contextmanager
    def within(self, scope: Scope) -> Iterator[None]:
        outer, self.scope = self.scope, scope
        try:
            yield
        finally:
            self.scope = outer

    def emit(self, op: ops.Op, *inputs: Tensor | None) -> tuple[Tensor, ...]:
        """Add an operation, or its result if that is known already."""
        if (
            isinstance(op, ops.Size)
            and inputs[0] is not None
            and (size := inputs[0].shape[op.axis]) is not None
        ):
            return (self.constant(size),)
        inferred = op.infer(*inputs)
        types = (inferred,) if isinstance(inferred, TensorType) else tuple(inferred)
        self._check_limits(types)
        if (folded := self._fold(op, inputs, types[0])) is not None:
            op, inputs = ops.Constant(folded), ()
        operands = tuple(x if x is None else x.bare for x in inputs)
        value = op.value if isinstance(op, ops.Constant) else None
        node = Node(op, operands, types, self.scope, self, value)
        self._nodes.append(node)
        return node.outputs

    @property
    def node_count(self) -> int:
        return len(self._nodes)

    def nodes_since(self, count: int) -> list[Node]:
        return self._nodes[count:]

    def apply(self, op: ops.Op, *inputs: Tensor | None) -> Tensor:
        (result,) = self.emit(op, *inputs)
        return result

    def input(self, name: str, shape: Shape, dtype: str) -> Tensor:
        return self.apply(ops.Input(name, TensorType(shape, dtype)))

    def constant(self, value: Any, dtype: str | None = None) -> Tensor:
        """Without a dtype, Python floats take the graph's float type and Python integers int64."""
        array = np.asarray(value)
        if dtype is None and array.dtype == np.float64 and not isinstance(value, np.ndarray):
            dtype = self.float_dtype
        with np.errstate(all="ignore"):
            return self.apply(
                ops.Constant(array if dtype is None else array.astype(numpy_dtype(dtype), copy=False))
            )

    def state(self, name: str, shape: Shape, dtype: str, stored: tuple[float, ...] = ()) -> Tensor:
        """Take a state in; append it to `states` with its next value. Unknown sizes may come as 1."""
        return self.apply(ops.State(name, TensorType(shape, dtype), stored))

    def scan(
        self,
        body: Callable[[Sequence[Tensor], Sequence[Tensor]], Sequence[Tensor]],
        carries: Sequence[Tensor],
        sequences: Sequence[Tensor],
        *,
        reverse: bool = False,
    ) -> tuple[Tensor, ...]:
        """Loop `body(carries, steps)` as `ops.Scan` says. What no step changes runs before the loop."""
        start = len(self._nodes)
        held = [self.input("carry", *x.type) for x in carries]
        steps = [self.input("step", (x.shape[0], *x.shape[2:]), x.dtype) for x in sequences]
        results = body(held, steps)
        varying = {x.node for x in (*held, *steps)}
        recorded, inside = self._nodes[start + len(varying) :], []
        del self._nodes[start:]
        for node in recorded:
            if any(x.node in varying for x in node.operands):
                varying.add(node)
                inside.append(node)
            else:
                self._nodes.append(node)
        inside = needed_nodes(inside, results)
        read = [x for node in inside for x in node.operands] + list(results)
        outer = [x for x in dict.fromkeys(read) if x.node not in varying]
        captured = [x for x in outer if x.value is None]
        constants = [x.node for x in outer if x.value is not None]
        loop = Graph((*held, *steps, *captured), tuple(results), (*constants, *inside))
        return self.emit(
            ops.Scan(loop, len(carries), len(sequences), reverse), *carries, *sequences, *captured
        )

    def finish(self, inputs: Sequence[Tensor], outputs: Sequence[Tensor], names: Sequence[str] = ()) -> Graph:
        """The graph from `inputs` to `outputs` and the states, without the nodes that these do not need."""
        given = {x.node for x in (*inputs, *(state.before for state in self.states))}
        nodes = [node for node in self._nodes if node not in given]
        nodes = needed_nodes(nodes, [*outputs, *(state.after for state in self.states)])
        return Graph(tuple(inputs), tuple(outputs), tuple(nodes), tuple(self.states), tuple(names))

    def tensor(self, value: Operand) -> Tensor:
        return value if isinstance(value, Tensor) else self.constant(value)

    def cast(self, x: Tensor, dtype: str) -> Tensor:
        if x.dtype == dtype:
            return x
        if dtype not in DTYPES or "string" in (dtype, x.dtype):
            raise UnsupportedError(f"cannot turn {x.dtype} values into {dtype}")
        return self.apply(ops.Cast(numpy_dtype(dtype).name), x)

    def as_floats(self, x: Tensor) -> Tensor:
        """Floats of any width stay as they are; other values take the graph's float type."""
        return x if x.dtype in FLOATS else self.cast(x, self.float_dtype)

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

    def clamp(self, x: Tensor, low: Operand, high: Operand) -> Tensor:
        return self.math("minimum", self.math("maximum", x, low), high)

    def activate(self, function: str, x: Tensor, alpha: float = 0.0) -> Tensor:
        return self.apply(ops.Activation(function, alpha), self.as_floats(x))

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
        self, x: Tensor, pads: Iterable[Sequence[int]], mode: PadMode = "constant", value: float = 0
    ) -> Tensor:
        op = ops.Pad(tuple((int(before), int(after)) for before, after in pads), mode, value)
        return x if op.pads == ((0, 0),) * x.rank else self.apply(op, x)

    def pad_axis(
        self, x: Tensor, axis: int, pair: Sequence[int], mode: PadMode = "constant", value: float = 0
    ) -> Tensor:
        axis = resolve_axis(axis, x.rank)
        return self.pad(x, [pair if other == axis else (0, 0) for other in range(x.rank)], mode, value)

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

    def centre(self, x: Tensor, axes: Axes) -> tuple[Tensor, Tensor]:
        """x less its mean over `axes`, and its variance over them, which keeps the rank."""
        resolved = resolve_axes(axes, x.rank)
        centred = x - self.reduce("mean", x, resolved, keepdims=True)
        return centred, self.reduce("mean", centred * centred, resolved, keepdims=True)

    def standardize(self, x: Tensor, axes: Axes, epsilon: float) -> Tensor:
        """(x - mean) / sqrt(variance + epsilon) over `axes`, computed in float32 or better."""
        centred, variance = self.centre(self.widen(x), axes)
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

    def _check_limits(self, types: Sequence[TensorType]) -> None:
        if self.limits is not None:
            self.limits.check("operations", len(self._nodes), "operations")
            for shape, _ in types:
                self.limits.check(
                    "activation_values", math.prod(n or 1 for n in shape), "values in one tensor"
                )

    def _fold(self, op: ops.Op, inputs: Sequence[Tensor | None], result: TensorType) -> Array | None:
        given = [x.value for x in inputs if x is not None]
        if not given or any(value is None for value in given):
            return None
        allowed = max(self.folded_values, sum(value.size for value in given if value is not None))
        if math.prod(n or 1 for n in result.shape) > allowed:
            return None
        return fold(op, [x if x is None else x.value for x in inputs], result)

    def _align(self, tensors: Sequence[Tensor]) -> list[Tensor]:
        rank = max(x.rank for x in tensors)
        return [self.expand_dims(x, range(rank - x.rank)) if x.rank else x for x in tensors]
