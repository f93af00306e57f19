"""An ONNX graph as plain data, and the emitter that rules write one with."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from kimport.graph import Array, Tensor, ops
from kimport.graph.passes.size_origins import SizeOrigins

# Operators that only move values. They take every dtype.
MOVES = frozenset(
    {"Cast", "Concat", "Flatten", "Gather", "GatherElements", "Identity", "Reshape", "Scan", "Shape"}
    | {"Slice", "Squeeze", "Transpose", "Unsqueeze"}
)
_TAKE_BOOLEANS = frozenset({"And", "Equal", "Expand", "Not", "Or", "Pad", "ReduceMax", "ReduceMin", "Xor"})
# ONNX Runtime has few kernels for these dtypes, so their arithmetic runs in a wider one and is rounded back.
_WIDER = {
    "bfloat16": "float32",
    "uint32": "int64",
    **dict.fromkeys(["bool", "int8", "uint8", "int16", "uint16"], "int32"),
}


@dataclass(eq=False)
class Value:
    dtype: str
    array: Array | None = None  # an initializer, or an input's default
    name: str = ""  # a wish; `serialization` makes names unique
    shape: Sequence[int | str | None] = ()  # declared for inputs and outputs only


@dataclass(eq=False)
class Operator:
    kind: str
    inputs: Sequence[Value | None]
    outputs: Sequence[Value]
    attributes: dict[str, Any]
    layer: str


@dataclass(eq=False)
class Program:
    inputs: Sequence[Value]
    outputs: Sequence[Value]
    operators: Sequence[Operator]

    def walk(self) -> Iterator[Operator]:
        for operator in self.operators:
            yield operator
            if body := operator.attributes.get("body"):
                yield from body.walk()


@dataclass
class Emitter:
    origins: SizeOrigins
    seed: int | None = None
    layer: str = ""
    operators: list[Operator] = field(default_factory=list)
    values: dict[Tensor, Value] = field(default_factory=dict)
    constants: dict[Hashable, list[Value]] = field(default_factory=dict)

    def add(
        self, kind: str, *inputs: Tensor | Value | None, dtype: str | None = None, **attributes: Any
    ) -> Value:
        """Add an operator with one result, which has the dtype of the data unless another is given."""
        return self.add_many(kind, inputs, [dtype], **attributes)[0]

    def add_many(
        self, kind: str, inputs: Sequence[Any], dtypes: Sequence[str | None], /, **attributes: Any
    ) -> list[Value]:
        operands = [self.values[x] if isinstance(x, Tensor) else x for x in inputs]
        first = 1 if kind == "Where" else 0
        given = operands[first].dtype
        has_kernel = kind in MOVES or (given == "bool" and kind in _TAKE_BOOLEANS)
        used = given if has_kernel else _WIDER.get(given, given)
        operands[first:] = [self.cast(x, used) if x and x.dtype == given else x for x in operands[first:]]
        outputs = [Value(dtype or used) for dtype in dtypes]
        self.operators.append(Operator(kind, operands, outputs, attributes, self.layer))
        return [self.cast(y, dtype or given) for y, dtype in zip(outputs, dtypes, strict=True)]

    def cast(self, x: Value, dtype: str) -> Value:
        return x if x.dtype == dtype else self.add("Cast", x, dtype=dtype, to=np.dtype(dtype))

    def constant(self, values: Any, dtype: str = "int64", name: str = "constant") -> Value:
        """Equal constants are stored once, so a shared layer's rearranged weights are too."""
        with np.errstate(over="ignore"):  # a bound past the dtype's range is no bound
            array = np.asarray(values, dtype)
        alike = self.constants.setdefault((dtype, array.shape, array.flat[:64].tobytes()), [])
        for value in alike:
            if value.array is not None and np.array_equal(value.array, array):
                return value
        alike.append(Value(dtype, array, f"{self.layer}/{name}".removeprefix("/")))
        return alike[-1]

    def vector(self, sizes: Sequence[Tensor | int]) -> Value:
        """Scalar sizes as the one int64 vector that ONNX takes."""
        known = [size if isinstance(size, int) else size.static for size in sizes]
        if None not in known:
            return self.constant(known, name="sizes")
        parts = [self._element(size) for size in sizes]
        return self.add("Concat", *parts, axis=0) if len(parts) > 1 else parts[0]

    def finish(self, inputs: Sequence[Value], results: Sequence[Value]) -> Program:
        """The operators so far that `results` need. Each output is made by an operator, for it alone."""
        made = {y for operator in self.operators for y in operator.outputs}
        outputs = []
        for y in results:
            outputs.append(y if y in made else self.add("Identity", y))
            made.discard(y)
        live: set[Value | None] = set(outputs)
        needed = []
        for operator in reversed(self.operators):
            if live.intersection(operator.outputs):
                needed.append(operator)
                live.update(x for inner in Program([], [], [operator]).walk() for x in inner.inputs)
        return Program(inputs, outputs, needed[::-1])

    def _element(self, size: Tensor | int) -> Value:
        if isinstance(size, int) or size.static is not None:
            return self.vector([size])
        if isinstance(op := size.node.op, ops.Size):
            return self.add("Shape", size.node.operands[0], dtype="int64", start=op.axis, end=op.axis + 1)
        return self.add("Unsqueeze", size, self.vector([0]))
