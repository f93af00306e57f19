"""Merge a BatchNormalization into the layer before it, which saves a pass over the activations."""

from collections import Counter
from typing import Any

from kimport.graph import Builder, Graph, Node, Tensor, ops, passes

_OUTPUT_AXIS: dict[type[ops.Op], int] = {ops.Conv: 0, ops.ConvTranspose: 1, ops.Linear: 1}  # of the kernel
_MOST_WEIGHTS = 1 << 16  # a scaled kernel is a second copy, and a larger one saves next to no time


def fold_batch_norm(graph: Graph) -> Graph:
    """Scale the kernel and shift the bias of the convolution or Dense layer before a BatchNormalization."""
    readers = Counter(x for node in graph.walk() for x in node.operands) + Counter(graph.results)

    def rule(builder: Builder, node: Node, inputs: list[Any]) -> Tensor | None:
        op = node.op
        if not isinstance(op, ops.BatchNorm) or readers[node.operands[0]] > 1:
            return None
        y, mean, variance, gamma, beta = inputs
        product = y.node.op
        # In 16 bits, the scaled kernel would be rounded a second time, and could overflow.
        if type(product) not in _OUTPUT_AXIS or y.dtype not in ("float32", "float64"):
            return None
        if op.channel_axis(y) != (
            product.channel_axis(y) if isinstance(product, ops.Spatial) else y.rank - 1
        ):
            return None
        x, kernel, bias = y.node.inputs
        if kernel.known_size > _MOST_WEIGHTS:
            return None
        scale = (1 if gamma is None else gamma) / builder.math("sqrt", variance + op.epsilon)
        shift = (-mean if bias is None else bias - mean) * scale
        scaled = kernel * builder.along(scale, _OUTPUT_AXIS[type(product)], kernel.rank)
        with builder.within(y.node.scope):
            shift = shift if beta is None else shift + beta
            return builder.apply(product, x, builder.cast(scaled, y.dtype), builder.cast(shift, y.dtype))

    return passes.rewrite(graph, rule)
