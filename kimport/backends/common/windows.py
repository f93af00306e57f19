"""Rewrites and tests for padding, convolution and resizing."""

from collections.abc import Sequence
from fractions import Fraction
from typing import Any

from msgspec.structs import replace

from kimport.graph import Builder, Node, Tensor, ops


def simplify_padding(builder: Builder, node: Node, inputs: list[Any]) -> Tensor | None:
    """A rule for a channels-first graph: give each convolution padding that both targets can state."""
    if isinstance(node.op, ops.Conv):
        return _absorb_zeros(builder, node.op, *inputs)
    if isinstance(node.op, ops.ConvTranspose):
        return _detach_long_tail(builder, node.op, *inputs)
    return None


def zero_padding(x: Tensor) -> ops.Pads | None:
    """If x is a channels-first tensor that was just padded with zeros in space, by how much."""
    op = x.node.op
    is_zeros = isinstance(op, ops.Pad) and op.mode == "constant" and op.value == 0
    return op.pads[2:] if isinstance(op, ops.Pad) and is_zeros and op.pads[:2] == ((0, 0), (0, 0)) else None


def _absorb_zeros(
    builder: Builder, op: ops.Conv, x: Tensor, kernel: Tensor, bias: Tensor | None
) -> Tensor | None:
    outer, own = zero_padding(x), op.pads(x, kernel)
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
    y = builder.apply(replace(op, crops=crops), x, kernel, None)
    y = builder.pad(y, [(0, 0), (0, 0), *((0, max(-after, 0)) for _, after in op.crops)])
    return y if bias is None else y + builder.along(bias, 1, y.rank)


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


def nearest_is_unambiguous(op: ops.Resize, x: Tensor, sizes: Sequence[Tensor]) -> bool:
    """Whether every runtime picks TensorFlow's neighbours. On a cell's border, rounding decides."""
    return all(
        old is not None and new.static is not None and _is_unambiguous(op.grid, old, new.static)
        for old, new in zip(op.space(x), sizes, strict=True)
    )


def _is_unambiguous(grid: str, old: int, new: int) -> bool:
    if grid == "align_corners":
        return False
    scale = Fraction(old, new)
    if (scale.numerator * scale.denominator).bit_count() == 1:  # a power of two, which rounds nowhere
        return True
    if old * scale.denominator > 1 << 20:  # a position may lie within rounding error of a border
        return False
    return scale.numerator % 2 == 1 if grid == "half_pixel" else scale.denominator == new
