"""Do not compute the positions that a strided 1x1 convolution skips, as between the stages of a ResNet."""

from functools import partial
from typing import Any

from msgspec.structs import replace

from kimport.graph import Builder, Graph, Node, Tensor, ops, passes

Steps = tuple[int, ...]  # one for each axis of a tensor: 2 says that every second position is read


def subsample_early(graph: Graph) -> Graph:
    steps = _steps_read(graph)
    return passes.rewrite(graph, partial(_subsample, steps)) if steps else graph


def _steps_read(graph: Graph) -> dict[Tensor, Steps]:
    """The tensors whose readers all skip the same positions, and whose maker can leave these out."""
    asked: dict[Tensor, set[Steps | None]] = {y: {None} for y in graph.results}
    thinned: dict[Tensor, Steps] = {}
    for node in reversed(graph.nodes):
        y = node.outputs[0]
        wanted, *others = asked.get(y, {None})
        if wanted and not others and _can_thin(node, wanted):
            thinned[y] = wanted
        for slot, x in enumerate(node.inputs):
            if x is not None:
                asked.setdefault(x, set()).add(_asks(node, slot, thinned.get(y)))
    return thinned


def _can_thin(node: Node, steps: Steps) -> bool:
    if isinstance(node.op, ops.Conv):  # its reader may have another layout
        return steps[node.op.channel_axis(node.outputs[0])] == 1
    return isinstance(node.op, ops.Pointwise)


def _asks(node: Node, slot: int, own: Steps | None) -> Steps | None:
    """The steps in which a node reads one operand, given those of its result. None is every position."""
    op = node.op
    if isinstance(op, ops.Pointwise):
        return own if node.operands[slot].shape == node.types[0].shape else None
    if not isinstance(op, ops.Conv) or slot or not _reads_single_cells(node, op):
        return None
    strides = _thinned_strides(node, op, own)
    steps = (1, *strides, 1) if op.channels_last else (1, 1, *strides)
    return steps if max(steps) > 1 else None


def _reads_single_cells(node: Node, op: ops.Conv) -> bool:
    x, kernel = node.operands[:2]
    return set(kernel.shape[2:]) == {1} and not any(map(any, op.pads(x, kernel) or ()))


def _thinned_strides(node: Node, op: ops.Conv, own: Steps | None) -> tuple[int, ...]:
    axes = op.spatial_axes(node.operands[0])
    return tuple(stride * (own[axis] if own else 1) for stride, axis in zip(op.strides, axes, strict=True))


def _subsample(steps: dict[Tensor, Steps], builder: Builder, node: Node, inputs: list[Any]) -> Tensor | None:
    op, own = node.op, steps.get(node.outputs[0])
    if isinstance(op, ops.Pointwise) and own:
        pairs = zip(node.operands, inputs, strict=True)
        return builder.apply(op, *(x if old in steps else thin(builder, x, own) for old, x in pairs))
    if isinstance(op, ops.Conv):
        x, kernel = node.operands[:2]
        strides = (1,) * len(op.strides) if x in steps else _thinned_strides(node, op, own)
        if strides != op.strides:
            return builder.apply(replace(op, strides=strides, padding=op.pads(x, kernel)), *inputs)
    return None


def thin(builder: Builder, x: Tensor, steps: Steps) -> Tensor:
    for axis, step in enumerate(steps[: x.rank]):
        x = builder.slice(x, axis, step=step)
    return x
