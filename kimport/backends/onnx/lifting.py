"""Run 1D convolutions as 2D ones of height 1, for which alone ONNX Runtime has its fastest kernels."""

from collections.abc import Sequence
from typing import Any, TypeVar

from msgspec.structs import replace

from kimport.graph import Graph, Node, Tensor, ops
from kimport.graph.passes import Rewriter

_Window = TypeVar("_Window", ops.Conv, ops.Pool)


def lift_convolutions(graph: Graph) -> Graph:
    """For a channels-first graph. What lies between two convolutions keeps the extra axis, where it can."""
    return _Lifter().run(graph) if any(map(_is_line_convolution, graph.walk())) else graph


def _is_line_convolution(node: Node) -> bool:
    return isinstance(node.op, ops.Conv) and len(node.op.strides) == 1 and node.types[0].dtype == "float32"


def _with_height(op: _Window) -> _Window:
    padding = op.padding if op.padding == "same" else ((0, 0), *op.padding)
    op = replace(op, strides=(1, *op.strides), padding=padding)
    if isinstance(op, ops.Conv):
        return replace(op, dilations=(1, *op.dilations))
    return replace(op, window=(1, *op.window))


class _Lifter(Rewriter):
    def __init__(self) -> None:
        super().__init__()
        self.lifted: dict[Tensor, Tensor] = {}

    def rewrite(self, node: Node, inputs: list[Any]) -> Tensor | Sequence[Tensor]:
        op = node.op
        if isinstance(op, ops.Conv) and _is_line_convolution(node):
            return self._apply(_with_height(op), inputs)
        if any(x in self.lifted for x in inputs):
            if isinstance(op, ops.Pool):
                return self._apply(_with_height(op), inputs)
            if isinstance(op, ops.Pointwise | ops.BatchNorm) or op == ops.Concat(1):
                return self._apply(op, inputs)
            if isinstance(op, ops.Reduce) and op.axes == (2,) and not op.keepdims:
                return self.builder.reduce(op.reduction, self.lifted[inputs[0]], (2, 3))
        return super().rewrite(node, inputs)

    def _apply(self, op: ops.Op, inputs: Sequence[Tensor | None]) -> Tensor:
        y = self.builder.apply(op, *(x if x is None or x.rank != 3 else self._lift(x) for x in inputs))
        line = self.builder.squeeze(y, 2)
        self.lifted[line] = y
        return line

    def _lift(self, x: Tensor) -> Tensor:
        return self.lifted[x] if x in self.lifted else self.builder.expand_dims(x, 2)
