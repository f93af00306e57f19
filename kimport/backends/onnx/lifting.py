"""Run 1D convolutions as 2D ones of height 1, for which alone ONNX Runtime has its fastest kernels."""

from functools import partial
from typing import Any

from msgspec.structs import replace

from kimport.graph import Builder, Graph, Node, Tensor, ops, passes


def lift_convolutions(graph: Graph) -> Graph:
    """For a channels-first graph. What lies between two convolutions keeps the extra axis, where it can."""
    has_lines = any(map(_is_line_convolution, graph.walk()))
    return passes.rewrite(graph, partial(_lift, {})) if has_lines else graph


def _is_line_convolution(node: Node) -> bool:
    return isinstance(node.op, ops.Conv) and len(node.op.strides) == 1 and node.types[0].dtype == "float32"


def _with_height(op: ops.Conv | ops.Pool) -> ops.Conv | ops.Pool:
    padding = op.padding if op.padding == "same" else ((0, 0), *op.padding)
    op = replace(op, strides=(1, *op.strides), padding=padding)
    if isinstance(op, ops.Conv):
        return replace(op, dilations=(1, *op.dilations))
    return replace(op, window=(1, *op.window))


def _lift(lifted: dict[Tensor, Tensor], builder: Builder, node: Node, inputs: list[Any]) -> Tensor | None:
    """`lifted` has the form with the extra axis of each result so far that has one."""
    op = node.op
    if not _is_line_convolution(node) and not any(x in lifted for x in inputs):
        return None
    if isinstance(op, ops.Reduce) and op.axes == (2,) and not op.keepdims:
        return builder.reduce(op.reduction, lifted[inputs[0]], (2, 3))
    if isinstance(op, ops.Pool) or (isinstance(op, ops.Conv) and _is_line_convolution(node)):
        op = _with_height(op)
    elif not isinstance(op, ops.Pointwise | ops.BatchNorm) and op != ops.Concat(1):
        return None

    def lift(x: Tensor) -> Tensor:
        return lifted[x] if x in lifted else builder.expand_dims(x, 2)

    y = builder.apply(op, *(x if x is None or x.rank != 3 else lift(x) for x in inputs))
    line = builder.squeeze(y, 2)
    lifted[line] = y
    return line
