"""Flatten channels-first, and reorder the kernel of the dense layer that follows to match."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from kimport.graph import Builder, Graph, Node, Tensor, ops
from kimport.graph.passes import Rewriter


class _Flattened(NamedTuple):
    transposed: Tensor
    steps: list[Node]  # the reshape, then what acts on each value alone


def absorb_flatten_order(graph: Graph) -> Graph:
    consumers = graph.consumers()
    found = {node: chain for node in graph.nodes if (chain := _trace(node, consumers, graph.results))}

    def order_for(node: Node) -> object:
        x = found[node].transposed if node in found else None
        return x if x is None else (x.shape, x.node.op)

    # A shared kernel stays one weight, so all its users must want one order.
    agreed = {
        node: chain
        for node, chain in found.items()
        if all(order_for(user) == order_for(node) for user in consumers[node.operands[1]])
    }

    def rule(builder: Builder, node: Node, inputs: list[Any]) -> Tensor | None:
        if node not in agreed:
            return None
        transposed, steps = agreed[node]
        x = copier.copies[transposed.node.operands[0]]
        for step in steps:
            with builder.within(step.scope):
                x = builder.apply(step.op, x, *(copier.copies[size] for size in step.operands[1:]))
        return builder.apply(node.op, x, _reordered(builder, inputs[1], transposed), *inputs[2:])

    copier = Rewriter(rule)
    return copier.run(graph) if agreed else graph


def _trace(
    node: Node, consumers: Mapping[Tensor, list[Node]], results: Sequence[Tensor]
) -> _Flattened | None:
    if not isinstance(node.op, ops.Linear | ops.MatMul) or not isinstance(
        node.operands[1].node.op, ops.Weight
    ):
        return None
    x = node.operands[0]
    steps: list[Node] = []
    while x.rank == 2 and len(consumers[x]) == 1 and x not in results:
        op = x.node.op
        is_plain_dropout = isinstance(op, ops.Dropout) and not op.shared_axes
        if not (is_plain_dropout or isinstance(op, ops.Activation | ops.Reshape)):
            return None
        steps.insert(0, x.node)
        flat, x = x, x.node.operands[0]
        if isinstance(op, ops.Reshape):
            is_whole = None not in x.shape[1:] and math.prod(x.known_shape[1:]) == flat.shape[1]
            keeps_batch = isinstance(x.node.op, ops.Transpose) and x.node.op.order[0] == 0
            return _Flattened(x, steps) if is_whole and keeps_batch else None
    return None


def _reordered(builder: Builder, kernel: Tensor, transposed: Tensor) -> Tensor:
    assert isinstance(transposed.node.op, ops.Transpose)
    order, sizes = transposed.node.op.order[1:], builder.sizes(kernel)
    spread = builder.reshape(kernel, [*transposed.known_shape[1:], sizes[1]])
    return builder.reshape(builder.transpose(spread, [*map(order.index, sorted(order)), len(order)]), sizes)
