"""Replay a graph with validity on its inputs, by one rule for each kind of operation."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from kimport.graph import Graph, Node, Tensor, all_of, ops, passes
from kimport.graph.passes.validity import mixing, moving, windows
from kimport.graph.passes.validity.builder import ValidityBuilder, varying

Rule = Callable[..., Tensor | Sequence[Tensor]]

_RULES: dict[type[ops.Op], Rule] = {
    **dict.fromkeys([ops.Transpose, ops.ExpandDims, ops.Squeeze], moving.rearrange),
    ops.Repeat: moving.repeat,
    ops.Flip: moving.flip,
    ops.Slice: moving.slice_,
    ops.Gather: moving.gather,
    ops.Concat: moving.concat,
    ops.Pad: moving.pad,
    ops.BroadcastTo: moving.broadcast_to,
    ops.Reshape: moving.reshape,
    ops.Conv: windows.convolve,
    ops.Pool: windows.pool,
    ops.ConvTranspose: windows.convolve_transposed,
    ops.Resize: windows.resize,
    ops.Reduce: mixing.reduce,
    ops.ArgExtreme: mixing.arg_extreme,
    ops.TopK: mixing.top_k,
    ops.CumSum: mixing.on_zeros,
    ops.Softmax: mixing.softmax,
    ops.Recurrent: mixing.recurrent,
    ops.BatchNorm: mixing.pointwise,
    ops.InRange: mixing.on_zeros,
    ops.Foreign: mixing.opaque,
    ops.Host: mixing.opaque,
}


class GraphWithValidity(NamedTuple):
    """Takes the validities after the inputs, and returns those of the `marked_outputs` after the outputs."""

    graph: Graph
    marked_outputs: list[int]
    is_exact: bool  # whether an example padded at its end gives what it gives alone


def with_validity(graph: Graph, axes: dict[int, Sequence[int]], float_dtype: str) -> GraphWithValidity:
    """`axes` has, for the position of each input with validity, the axes along which its validity varies."""
    # Composed from means, these leave invalid positions out of their statistics.
    graph = passes.expand(graph, lambda node: not isinstance(node.op, ops.LayerNorm | ops.GroupNorm))
    copier = _ValidityRewriter(float_dtype)
    builder, validities = copier.builder, []
    inputs = copier.replay([x.node for x in graph.arguments], graph.inputs)
    for position, varied in axes.items():
        x = inputs[position]
        shape = tuple(size if axis in varied else 1 for axis, size in enumerate(x.shape))
        validities.append(builder.input(f"{ops.argument_name(x)}_valid", shape, "bool"))
        copier.copies[graph.inputs[position]] = x.with_valid(validities[-1])
    outputs = copier.replay(graph.nodes, graph.outputs)
    found = {index: y.valid for index, y in enumerate(outputs) if y.valid is not None}
    results = [y.bare for y in (*outputs, *found.values())]
    return GraphWithValidity(
        copier.finish(graph, [*inputs, *validities], results), list(found), builder.is_exact
    )


class _ValidityRewriter(passes.Rewriter):
    builder: ValidityBuilder

    def __init__(self, float_dtype: str) -> None:
        super().__init__()
        self.builder = ValidityBuilder(float_dtype)

    def rewrite(self, node: Node, inputs: list[Any]) -> Tensor | Sequence[Tensor]:
        graph, op = self.builder, node.op
        given = [x for x in inputs if x is not None]
        has_validity, is_sized = any(x.valid is not None for x in given), not graph.lengths.isdisjoint(given)
        if isinstance(op, ops.Size):
            return self._size(op, inputs[0])
        if is_sized and all(x.rank == 0 for x in (*given, *node.outputs)):
            length = graph.apply(op, *inputs)
            graph.lengths.add(length)
            return length
        if is_sized and isinstance(op, ops.Reshape | ops.BroadcastTo):
            graph.is_exact &= inputs[0] not in graph.lengths  # the padded length would become a value
            return _RULES[type(op)](graph, op, *inputs)
        graph.is_exact &= not is_sized
        if not has_validity:
            return super().rewrite(node, inputs)
        if isinstance(op, ops.Scan):
            return self._scan(op, inputs)
        default = mixing.pointwise if isinstance(op, ops.Pointwise) else mixing.by_labels
        return _RULES.get(type(op), default)(graph, op, *inputs)

    def _size(self, op: ops.Size, x: Tensor) -> Tensor:
        graph = self.builder
        size = graph.apply(op, x)
        if x.valid is not None and op.axis > 0 and varying(x.valid, [op.axis]):
            graph.lengths.add(size)
            graph.lines[size] = graph.reduce("any", x.valid, set(range(1, x.rank)) - {op.axis})
        return size

    def _scan(self, op: ops.Scan, inputs: list[Tensor]) -> list[Tensor]:
        """An invalid step keeps the carries. So does an invalid pixel, where the carries are images too."""
        graph = self.builder
        carries, sequences, captured = op.split(inputs)
        first = sequences[0]
        steps = all_of(
            graph.reduce("any", x.valid, range(2, x.rank)) for x in sequences if x.valid is not None
        )
        pixels = varying(first.valid, range(2, first.rank))
        graph.is_exact &= not pixels and all(x.valid is None for x in captured)
        valid = graph.full([1, 1], True, "bool") if steps is None else steps
        held = [(y.rank, [y.shape[axis - 1] for axis in pixels if axis <= y.rank]) for y in carries]
        if pixels and all(fit == (first.rank - 1, [first.shape[axis] for axis in pixels]) for fit in held):
            assert first.valid is not None
            valid = first.valid & graph.extend(valid, first.rank)
        valid = graph.stretched(valid, first, [0, 1])
        constants = [graph.filled(x) for x in captured]

        def body(before: Sequence[Tensor], now: Sequence[Tensor]) -> list[Tensor]:
            results = self.replay_body(op, [*before, *now[:-1], *constants])
            pairs = zip(results, before, strict=False)
            kept = [graph.where(graph.extend(now[-1], a.rank), a, b) for a, b in pairs]
            return [*kept, *results[op.carries :]]

        filled = [graph.filled(x) for x in (*carries, *sequences)]
        results = graph.scan(body, filled[: op.carries], [*filled[op.carries :], valid], reverse=op.reverse)
        validities = [graph.reduce("any", valid, 1)] * op.carries + [valid] * (len(results) - op.carries)
        return [
            y.with_valid(graph.extend(validity, y.rank))
            for y, validity in zip(results, validities, strict=True)
        ]
