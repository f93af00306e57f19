"""Replay a graph with masks on its inputs, by one rule for each kind of operation."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from kimport.graph import Carried, Graph, Node, Tensor, ops, passes
from kimport.graph.passes.validity import mixing, moving, windows
from kimport.graph.passes.validity.builder import MaskBuilder, both, varying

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
    ops.CumSum: mixing.cumulative_sum,
    ops.Softmax: mixing.softmax,
    ops.Recurrent: mixing.recurrent,
    ops.BatchNorm: mixing.pointwise,
    ops.InRange: mixing.in_range,
    ops.Foreign: mixing.opaque,
    ops.Host: mixing.opaque,
}


class MaskedGraph(NamedTuple):
    """Takes the masks after the inputs, and returns those of the `masked_outputs` after the outputs."""

    graph: Graph
    masked_outputs: list[int]
    is_exact: bool  # whether an example padded at its end gives what it gives alone


def with_masks(graph: Graph, axes: dict[int, Sequence[int]], float_dtype: str) -> MaskedGraph:
    """`axes` has, for the position of each masked input, the axes along which its mask varies."""
    # Composed from means, these leave masked positions out of their statistics.
    graph = passes.expand(graph, lambda node: not isinstance(node.op, ops.LayerNorm | ops.GroupNorm))
    copier = _MaskRewriter(float_dtype)
    builder, masks = copier.builder, []
    inputs = copier.replay([x.node for x in graph.arguments], graph.inputs)
    for position, masked in axes.items():
        x = inputs[position]
        assert isinstance(x.node.op, ops.Input)
        shape = tuple(size if axis in masked else 1 for axis, size in enumerate(x.shape))
        masks.append(builder.input(f"{x.node.op.name}_valid", shape, "bool"))
        copier.copies[graph.inputs[position]] = x.with_mask(masks[-1])
    outputs = copier.replay(graph.nodes, graph.outputs)
    builder.states += [Carried(*(copier.copies[x].with_mask(None) for x in state)) for state in graph.states]
    found = {index: y.mask for index, y in enumerate(outputs) if y.mask is not None}
    results = [y.with_mask(None) for y in (*outputs, *found.values())]
    return MaskedGraph(builder.finish([*inputs, *masks], results), list(found), builder.is_exact)


class _MaskRewriter(passes.Rewriter):
    builder: MaskBuilder

    def __init__(self, float_dtype: str) -> None:
        super().__init__()
        self.builder = MaskBuilder(float_dtype)

    def rewrite(self, node: Node, inputs: list[Any]) -> Tensor | Sequence[Tensor]:
        graph, op = self.builder, node.op
        given = [x for x in inputs if x is not None]
        is_masked, is_sized = any(x.mask is not None for x in given), not graph.lengths.isdisjoint(given)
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
        if not is_masked:
            return super().rewrite(node, inputs)
        if isinstance(op, ops.Scan):
            return self._scan(op, inputs)
        default = mixing.pointwise if isinstance(op, ops.Pointwise) else mixing.by_labels
        return _RULES.get(type(op), default)(graph, op, *inputs)

    def _size(self, op: ops.Size, x: Tensor) -> Tensor:
        graph = self.builder
        size = graph.apply(op, x)
        if x.mask is not None and op.axis > 0 and varying(x.mask, [op.axis]):
            graph.lengths.add(size)
            graph.lines[size] = graph.reduce("any", x.mask, set(range(1, x.rank)) - {op.axis})
        return size

    def _scan(self, op: ops.Scan, inputs: list[Tensor]) -> list[Tensor]:
        """A masked step keeps the carries. So does a masked pixel, where the carries are images too."""
        graph, looped = self.builder, op.carries + op.sequences
        carries, sequences, captured = inputs[: op.carries], inputs[op.carries : looped], inputs[looped:]
        first = sequences[0]
        steps = both(graph.reduce("any", x.mask, range(2, x.rank)) for x in sequences if x.mask is not None)
        pixels = varying(first.mask, range(2, first.rank))
        graph.is_exact &= not pixels and all(x.mask is None for x in captured)
        valid = graph.full([1, 1], True, "bool") if steps is None else steps
        held = [(y.rank, [y.shape[axis - 1] for axis in pixels if axis <= y.rank]) for y in carries]
        if pixels and all(fit == (first.rank - 1, [first.shape[axis] for axis in pixels]) for fit in held):
            assert first.mask is not None
            valid = first.mask & graph.extend(valid, first.rank)
        valid = graph.stretched(valid, first, [0, 1])
        constants = [graph.filled(x) for x in captured]

        def body(before: Sequence[Tensor], now: Sequence[Tensor]) -> list[Tensor]:
            self.copies.update(zip(op.body.inputs, [*before, *now[:-1], *constants], strict=True))
            results = self.replay(op.body.nodes, op.body.outputs)
            pairs = zip(results, before, strict=False)
            return [graph.where(graph.extend(now[-1], a.rank), a, b) for a, b in pairs] + results[
                op.carries :
            ]

        filled = [graph.filled(x) for x in (*carries, *sequences)]
        results = graph.scan(body, filled[: op.carries], [*filled[op.carries :], valid], reverse=op.reverse)
        masks = [graph.reduce("any", valid, 1)] * op.carries + [valid] * (len(results) - op.carries)
        return [y.with_mask(graph.extend(mask, y.rank)) for y, mask in zip(results, masks, strict=True)]
