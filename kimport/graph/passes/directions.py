"""Recurrent layers as ONNX and PyTorch have them: both directions in one operation."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import msgspec

from kimport.graph import Graph, Node, Scope, Tensor, TensorType, needed_nodes, ops
from kimport.graph.passes import Rewriter


class RecurrentLayer(ops.Op, frozen=True):
    """(x, mask, hidden, memory, *(kernel, recurrent kernel, bias) a direction) -> (sequence, *last states).

    States are (directions, batch, units), and the sequence is (batch, time, directions * units).
    A second direction runs in reverse. Apart from that, this is `recurrent`.
    """

    recurrent: ops.Recurrent
    directions: int

    def infer(self, x: Tensor, *others: Any) -> list[TensorType]:
        units = others[4].shape[0]
        state = TensorType((self.directions, x.shape[0], units), x.dtype)
        states = [state] * (2 if self.recurrent.cell == "lstm" else 1)
        return [TensorType((*x.shape[:2], self.directions * units), x.dtype), *states]

    def labels(self, *inputs: Any) -> ops.Labels:
        return ops.Labels([["batch", "time"]], [["batch", "time"], [None, "batch"], [None, "batch"]])


def join_directions(graph: Graph, is_native: Callable[[Node], bool]) -> Graph:
    """Turn each native Recurrent into a RecurrentLayer, and the two of a Bidirectional into one."""
    candidates = [node for node in graph.nodes if isinstance(node.op, ops.Recurrent) and is_native(node)]
    if not candidates:
        return graph
    nodes, groups = list(graph.nodes), {node: [node] for node in candidates}
    for first, second in itertools.pairwise(candidates):
        if len(groups[first]) == 1 and _are_twins(first, second) and _bring_together(nodes, first, second):
            is_swapped = isinstance(first.op, ops.Recurrent) and first.op.reverse
            groups[first] = groups[second] = [second, first] if is_swapped else [first, second]
    return _Joiner(groups).run(replace(graph, nodes=tuple(nodes)))


def _are_twins(first: Node, second: Node) -> bool:
    assert isinstance(first.op, ops.Recurrent)
    one, other = (ops.RecurrentOperands._make(node.inputs) for node in (first, second))
    return (
        second.op == msgspec.structs.replace(first.op, reverse=not first.op.reverse)
        and _wrapper(first.scope) == _wrapper(second.scope) != ()
        and (one.x, one.mask) == (other.x, other.mask)
        and [x if x is None else x.type for x in first.inputs]
        == [x if x is None else x.type for x in second.inputs]
    )


def _wrapper(scope: Scope) -> Scope:
    """The scope of the Bidirectional that this layer is one direction of, or an empty one."""
    depth = max((depth for depth, frame in enumerate(scope) if frame.name), default=0)
    return scope[:depth] if depth and scope[depth - 1].kind == "Bidirectional" else ()


def _unmasked(x: Tensor) -> tuple[Tensor, Tensor | None]:
    """If x is a sequence with zeros at its masked steps, the sequence and the mask."""
    if x.node.op == ops.Elementwise("where"):
        mask, sequence, fill = x.node.operands
        if mask.node.op == ops.ExpandDims((2,)) and fill.rank == 0 and fill.value == 0:
            return sequence, mask.node.operands[0]
    return x, None


def _bring_together(nodes: list[Node], first: Node, second: Node) -> bool:
    """Move what `second` needs ahead of `first`, unless it needs `first` itself."""
    start, stop = nodes.index(first), nodes.index(second)
    needed = set(needed_nodes(nodes[start:stop], second.operands))
    if first in needed:
        return False
    nodes[start:stop] = sorted(nodes[start:stop], key=lambda node: node not in needed)
    return True


class _Joiner(Rewriter):
    def __init__(self, groups: dict[Node, list[Node]]) -> None:
        super().__init__()
        self.groups = groups
        self.results: dict[Node, list[Tensor]] = {}
        self.halves: dict[tuple[Tensor, ...], Tensor] = {}

    def rewrite(self, node: Node, inputs: list[Any]) -> Tensor | Sequence[Tensor]:
        if node in self.groups:
            if node not in self.results:
                group = self.groups[node]
                with self.builder.within(node.scope if len(group) == 1 else _wrapper(node.scope)):
                    self._join(group)
            return self.results[node]
        if node.op == ops.Concat(2):
            parts, masks = zip(*map(_unmasked, inputs), strict=True)
            if (whole := self.halves.get(parts)) is not None and masks[0] == masks[1]:
                return (
                    whole
                    if masks[0] is None
                    else self.builder.where(self.builder.extend(masks[0], 3), whole, 0)
                )
        return super().rewrite(node, inputs)

    def _join(self, group: list[Node]) -> None:
        op, builder = group[0].op, self.builder
        assert isinstance(op, ops.Recurrent)
        sides: list[list[Any]] = [[x if x is None else self.copies[x] for x in node.inputs] for node in group]
        x, _, _, _, mask, *_ = sides[0]
        states = [
            sides[0][slot] if sides[0][slot] is None else builder.stack([side[slot] for side in sides], 0)
            for slot in (5, 6)
        ]
        weights = [weight for side in sides for weight in side[1:4]]
        sequence, *last = builder.emit(RecurrentLayer(op, len(group)), x, mask, *states, *weights)
        parts = [sequence]
        if len(group) == 2:
            units = builder.size(last[0], 2)
            parts = [builder.slice(sequence, 2, None, units), builder.slice(sequence, 2, units)]
            self.halves[tuple(parts)] = sequence
        for index, node in enumerate(group):
            self.results[node] = [parts[index], *(builder.gather(state, index, 0) for state in last)]
