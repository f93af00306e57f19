"""The part of the builder that records nodes: scopes, constant folding, state and loop bodies."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from kimport.graph import ops
from kimport.graph.values import Array, Carried, Graph, Node, Scope, Shape, Tensor, TensorType, numpy_dtype
from kimport.limits import Limits

if TYPE_CHECKING:
    from kimport.graph.builder import Builder

_FOLDED_VALUES = 1 << 16  # constants may grow to this many values; larger ones are computed at run time


class Recorder:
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
        operands = tuple(x if x is None else x.with_mask(None) for x in inputs)
        value = op.value if isinstance(op, ops.Constant) else None
        node = Node(op, operands, types, self.scope, cast("Builder", self), value)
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
        inside = _needed(inside, results)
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
        nodes = _needed(nodes, [*outputs, *(state.after for state in self.states)])
        return Graph(tuple(inputs), tuple(outputs), tuple(nodes), tuple(self.states), tuple(names))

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
        allowed = max(_FOLDED_VALUES, sum(value.size for value in given if value is not None))
        if math.prod(n or 1 for n in result.shape) > allowed:
            return None
        return fold(op, [x if x is None else x.value for x in inputs], result)


def fold(op: ops.Op, arrays: Sequence[Array | None], result: TensorType) -> Array | None:
    """Run one operation in NumPy, if it has a rule for that."""
    with np.errstate(all="ignore"):
        value = op.fold(*arrays)
        return value if value is None else value.astype(numpy_dtype(result.dtype), copy=False)


def _needed(nodes: Sequence[Node], results: Iterable[Tensor]) -> list[Node]:
    live = {x.node for x in results}
    for node in reversed(nodes):
        if node in live:
            live.update(x.node for x in node.operands)
    return [node for node in nodes if node in live]
