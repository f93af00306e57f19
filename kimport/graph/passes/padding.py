"""Move padding into a convolution or out of one, and compose the modes that a target lacks."""

from typing import Any

from msgspec.structs import replace

from kimport.graph import Builder, Node, Tensor, ops


def simplify_padding(builder: Builder, node: Node, inputs: list[Any]) -> Tensor | None:
    """A rule for a channels-first graph: give each convolution padding that both targets can state."""
    if isinstance(node.op, ops.ConvTranspose):
        return _detach_long_tail(builder, node.op, *inputs)
    return absorb_zeros(builder, node, inputs)


def zero_padding(op: ops.Spatial, x: Tensor) -> ops.Pads | None:
    """If x was just padded with zeros along the operation's spatial axes alone, by how much."""
    pad = x.node.op
    if not isinstance(pad, ops.Pad) or pad.mode != "constant" or pad.value != 0:
        return None
    if any(pad.pads[0]) or any(pad.pads[op.channel_axis(x)]):
        return None
    return tuple(pad.pads[axis] for axis in op.spatial_axes(x))


def absorb_zeros(builder: Builder, node: Node, inputs: list[Any]) -> Tensor | None:
    """A rule: let a convolution add the zeros of the padding before it."""
    if not isinstance(op := node.op, ops.Conv):
        return None
    x, kernel, bias = inputs
    outer, own = zero_padding(op, x), op.pads(x, kernel)
    if outer is None or own is None:
        return None
    pads = tuple((a[0] + b[0], a[1] + b[1]) for a, b in zip(outer, own, strict=True))
    return builder.apply(replace(op, padding=pads), x.node.operands[0], kernel, bias)


def _detach_long_tail(
    builder: Builder, op: ops.ConvTranspose, x: Tensor, kernel: Tensor, bias: Tensor | None
) -> Tensor | None:
    """Both targets add fewer cells at the end than one stride."""
    if all(-after < stride for (_, after), stride in zip(op.crops, op.strides, strict=True)):
        return None
    crops = tuple((before, max(after, 0)) for before, after in op.crops)
    return with_other_crops(builder, op, crops, x, kernel, bias)


def with_other_crops(
    builder: Builder, op: ops.ConvTranspose, crops: ops.Pads, x: Tensor, kernel: Tensor, bias: Tensor | None
) -> Tensor:
    """The result of `op`, from a convolution with the `crops` that a target can state, padded and cut."""
    y = builder.apply(replace(op, crops=crops), x, kernel, None)
    rest = [(a[0] - b[0], a[1] - b[1]) for a, b in zip(op.crops, crops, strict=True)]
    y = op.padded(builder, y, [(0, max(-after, 0)) for _, after in rest])
    for axis, (before, after) in zip(op.spatial_axes(y), rest, strict=True):
        y = builder.slice(y, axis, before, -after if after > 0 else None)
    return op.biased(builder, y, bias)


def pad_with_slices(builder: Builder, op: ops.Pad, x: Tensor) -> Tensor:
    """Padding in any mode but `constant`, from copies of the borders."""
    skipped = 1 if op.mode == "reflect" else 0

    def border(axis: int, count: int, *, at_end: bool) -> Tensor:
        width = 1 if op.mode == "edge" else count
        ends = (-width - skipped, -skipped or None) if at_end else (skipped, skipped + width)
        cells = builder.slice(x, axis, *ends)
        if op.mode != "edge":
            return builder.flip(cells, axis)
        return builder.apply(ops.Repeat(tuple(count if a == axis else 1 for a in range(x.rank))), cells)

    for axis, (before, after) in enumerate(op.pads):
        head = [border(axis, before, at_end=False)] if before else []
        tail = [border(axis, after, at_end=True)] if after else []
        x = builder.concat([*head, x, *tail], axis)
    return x
