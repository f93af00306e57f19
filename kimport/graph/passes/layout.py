"""Put every spatial operation in one layout, with as few transposes as that allows."""

from collections.abc import Sequence
from functools import cache
from typing import Any

from msgspec.structs import replace

from kimport.graph import ops
from kimport.graph.builder import Builder
from kimport.graph.ops.shaping import is_size_of
from kimport.graph.passes.rewrite import Rewriter, rewrite
from kimport.graph.values import Graph, Node, Tensor

Order = tuple[int, ...]


def with_layout(graph: Graph, *, channels_last: bool) -> Graph:
    """The same function of the same inputs, with `channels_last` as given on all spatial operations."""
    return _clean_transposes(_LayoutRewriter(channels_last).run(graph))


def _inverse(order: Order) -> Order:
    return tuple(order.index(axis) for axis in range(len(order)))


def _unwrap(x: Tensor) -> tuple[Tensor, Order]:
    """The tensor that x is a transpose of, and that transpose's order."""
    if isinstance(x.node.op, ops.Transpose):
        return x.node.operands[0], x.node.op.order
    return x, tuple(range(x.rank))


class _LayoutRewriter(Rewriter):
    """Sinks each transpose below the operations that can work in any order, until it meets its inverse."""

    def __init__(self, channels_last: bool) -> None:
        super().__init__()
        self.channels_last = channels_last

    def rewrite(self, node: Node, inputs: list[Any]) -> Tensor | Sequence[Tensor]:
        op = node.op
        if isinstance(op, ops.Transpose):
            return self._transpose(inputs[0], op.order)
        if isinstance(op, ops.Spatial) and op.channels_last != self.channels_last:
            rank = inputs[0].rank
            to_last = (0, *range(2, rank), 1)
            there = to_last if self.channels_last else _inverse(to_last)
            y = self.builder.apply(
                replace(op, channels_last=self.channels_last), self._enter(inputs[0], there), *inputs[1:]
            )
            return self._transpose(y, _inverse(there))
        if isinstance(op, ops.Reshape) and (regrouped := self._regroup(*inputs)) is not None:
            return regrouped
        if (
            isinstance(op, ops.Scan)
            and isinstance(sequence := inputs[op.carries].node.op, ops.Transpose)
            and sequence.order[:2] == (0, 1)
        ):
            return self._scan(op, inputs, (0, *(axis - 1 for axis in sequence.order[2:])))
        moved = next((x for x in inputs if x is not None and isinstance(x.node.op, ops.Transpose)), None)
        if moved is not None and (sunk := self._sink(op, inputs, _unwrap(moved)[1])) is not None:
            return sunk
        return super().rewrite(node, inputs)

    def _sink(self, op: ops.Op, inputs: list[Any], order: Order) -> Tensor | None:
        ranks = {x.rank for x in inputs if x is not None}
        if not ranks <= {0, len(order)} or (permuted := op.permuted(order)) is None:
            return None
        operands = [self._transpose(x, _inverse(order)) if x is not None and x.rank else x for x in inputs]
        y = self.builder.apply(permuted, *operands)
        if isinstance(permuted, ops.Reduce | ops.Squeeze) and y.rank < len(order):
            kept = [axis for axis in order if axis not in permuted.axes]
            order = tuple(sorted(kept).index(axis) for axis in kept)
        return self._transpose(y, order) if y.rank else y

    def _enter(self, x: Tensor, order: Order) -> Tensor:
        """Transpose ahead of any padding, which then lies next to the window that can absorb it."""
        if not isinstance(x.node.op, ops.Pad):
            return self._transpose(x, order)
        source = self._enter(x.node.operands[0], order)
        with self.builder.within(x.node.scope):
            return self.builder.apply(x.node.op.permuted(_inverse(order)), source)

    def _regroup(self, x: Tensor, *sizes: Tensor) -> Tensor | None:
        """Sink a transpose below a reshape of the axes ahead of it, as when time joins the batch."""
        source, order = _unwrap(x)
        fixed = next((axis for axis, origin in enumerate(order) if axis != origin), x.rank)
        lead = len(sizes) - (x.rank - fixed)
        if fixed == x.rank or lead < 0:
            return None
        kept = dict(zip(order[fixed:], sizes[lead:], strict=True))
        if not all(is_size_of(size, source, axis) for axis, size in kept.items()):
            return None
        y = self.builder.reshape(source, [*sizes[:lead], *(kept[axis] for axis in sorted(kept))])
        return self.builder.transpose(y, [*range(lead), *(axis - fixed + lead for axis in kept)])

    def _scan(self, op: ops.Scan, inputs: list[Any], order: Order) -> list[Tensor]:
        """Keep all that has the rank of a step in the order in which the first sequence lies in memory."""
        first, sequences, captured = op.split(inputs)

        def move(values: Sequence[Tensor], step_order: Order, *, has_time: bool = False) -> list[Tensor]:
            full = (0, 1, *(axis + 1 for axis in step_order[1:])) if has_time else step_order
            return [self._transpose(x, full) if x.rank == len(full) else x for x in values]

        def body(carries: Sequence[Tensor], steps: Sequence[Tensor]) -> list[Tensor]:
            given = [*move([*carries, *steps], order), *captured]
            return move(self.replay_body(op, given), _inverse(order))

        carries = move(first, _inverse(order))
        sequences = move(sequences, _inverse(order), has_time=True)
        results = self.builder.scan(body, carries, sequences, reverse=op.reverse)
        return [*move(results[: op.carries], order), *move(results[op.carries :], order, has_time=True)]

    def _transpose(self, x: Tensor, order: Order) -> Tensor:
        if isinstance(x.node.op, ops.BroadcastTo) and x.node.operands[0].rank == 0:
            fill, *sizes = x.node.operands
            return self.builder.broadcast_to(fill, [sizes[axis] for axis in order])
        source, earlier = _unwrap(x)
        return self.builder.transpose(source, [earlier[axis] for axis in order])


def _clean_transposes(graph: Graph) -> Graph:
    """Share equal transposes, and replace one that only moves axes of size 1, as that needs no copy."""
    shared = cache(_cheapest_transpose)

    def rule(builder: Builder, node: Node, inputs: list[Any]) -> Tensor | None:
        return shared(builder, inputs[0], node.op.order) if isinstance(node.op, ops.Transpose) else None

    return rewrite(graph, rule)


def _cheapest_transpose(builder: Builder, x: Tensor, order: Order) -> Tensor:
    wide = [axis for axis in order if x.shape[axis] != 1]
    if wide != sorted(wide):
        return builder.transpose(x, order)
    source, units = x, [axis for axis in range(x.rank) if axis not in wide]
    if isinstance(x.node.op, ops.ExpandDims) and list(x.node.op.axes) == units:
        source, units = x.node.operands[0], []
    return builder.along(builder.squeeze(source, units), map(order.index, wide), x.rank)
