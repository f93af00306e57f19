"""Give a graph channels-first inputs and outputs."""

from collections.abc import Sequence
from typing import Any

from kimport.graph import ops
from kimport.graph.passes.rewrite import Rewriter
from kimport.graph.values import Graph, Node, Tensor


def with_channels_first_ends(graph: Graph) -> Graph:
    """Move the last axis to axis 1 in each channels-last input and output of rank 3 to 5."""
    moved = channels_last_ends(graph)
    copier = Rewriter()
    builder, inputs = copier.builder, []
    for x in graph.inputs:
        shape = (x.shape[0], x.shape[-1], *x.shape[1:-1]) if x in moved else x.shape
        with builder.within(x.node.scope):
            inputs.append(builder.input(ops.argument_name(x), shape, x.dtype))
            copier.copies[x] = builder.move_axis(inputs[-1], 1, -1) if x in moved else inputs[-1]
    copier.replay([*(state.before.node for state in graph.states), *graph.nodes])
    outputs = []
    for y in graph.outputs:
        with builder.within(y.node.scope):
            outputs.append(builder.move_axis(copier.copies[y], -1, 1) if y in moved else copier.copies[y])
    return copier.finish(graph, inputs, outputs, graph.output_names)


def channels_last_ends(graph: Graph) -> set[Tensor]:
    """The inputs and outputs of rank 3 to 5 whose channels are last, or that nothing shows otherwise."""
    ahead: dict[Tensor, int] = {}  # the channel axis, going by the next spatial operation
    behind: dict[Tensor, int] = {}  # going by the last one
    for node in reversed(graph.nodes):
        _follow(node, ahead, node.outputs, node.inputs, backward=True)
    for node in graph.nodes:
        _follow(node, behind, node.inputs, node.outputs, backward=False)
    ends = [(x, ahead.get(x)) for x in graph.inputs] + [(y, behind.get(y)) for y in graph.outputs]
    return {x for x, axis in ends if 3 <= x.rank <= 5 and axis in (None, x.rank - 1)}


def _follow(
    node: Node, channels: dict[Tensor, int], known: Sequence[Any], others: Sequence[Any], backward: bool
) -> None:
    op = node.op
    if node.scope and node.scope[-1].channels_first:
        channels.update((x, 1) for x in others if x is not None and x.rank > 2)
        return
    if isinstance(op, ops.Reshape):  # such as TimeDistributed's, which changes the leading axes alone
        x, other = known[0], others[0]
        if (
            x in channels
            and other.rank > len(tail := x.shape[channels[x] :])
            and other.shape[-len(tail) :] == tail
        ):
            channels[other] = other.rank - len(tail)
        return
    if isinstance(op, ops.Spatial):
        channels[others[0]] = op.channel_axis(others[0])
        return
    labels = op.labels(*node.inputs)
    known_labels, other_labels = (labels.outputs, labels.inputs) if backward else labels
    for x, own in zip(known, known_labels, strict=False):
        if x not in channels:
            continue
        label = dict(enumerate(own)).get(channels[x])
        for other, theirs in zip(others, other_labels, strict=False):
            if other is not None and label is not None and label in theirs:
                channels[other] = theirs.index(label)
            elif other is not None and other.rank == x.rank:  # joined or sliced along the channels
                channels[other] = channels[x]
