"""Validity through convolution, pooling and resizing. Invalid cells act as the padding around an example."""

from collections.abc import Sequence
from typing import TypeVar

from msgspec.structs import replace

from kimport.graph import Extent, Tensor, ops
from kimport.graph.ops.spatial import window_pads
from kimport.graph.passes.validity.builder import ValidityBuilder, varying
from kimport.graph.passes.validity.mixing import valid_mean

Sliding = TypeVar("Sliding", ops.Conv, ops.Pool)


def convolve(graph: ValidityBuilder, op: ops.Conv, x: Tensor, kernel: Tensor, bias: Tensor | None) -> Tensor:
    if x.valid is None:
        return graph.apply(op, x, graph.filled(kernel), bias)
    spans = op.spans(kernel)
    y = _slide(graph, op, spans, x.valid, graph.filled(x), 0, kernel, bias)
    return y.with_valid(_window_validity(graph, op, spans, x.valid))


def pool(graph: ValidityBuilder, op: ops.Pool, x: Tensor) -> Tensor:
    validity = x.valid
    assert validity is not None
    valid = _window_validity(graph, op, op.window, validity)
    if op.reduction == "max":
        lowest = float("-inf")
        y = graph.where(valid, _slide(graph, op, op.window, validity, graph.filled(x, lowest), lowest), 0)
    else:
        cells = graph.stretched(validity, x, op.spatial_axes(x))
        y = valid_mean(graph, x, cells, lambda values: _slide(graph, op, op.window, validity, values, 0))
    return y.with_valid(valid)


def _slide(
    graph: ValidityBuilder,
    op: Sliding,
    spans: Sequence[int],
    validity: Tensor,
    x: Tensor,
    neutral: float,
    *weights: Tensor | None,
) -> Tensor:
    """Apply the operation. With strides, `same` padding depends on each example's own size."""
    axes = op.spatial_axes(x)
    unknown = tuple(None if varying(validity, [axis]) else 1 for axis in axes)
    if window_pads(op.padding, unknown, spans, op.strides) is not None:
        return graph.apply(op, x, *weights)
    for axis, span, stride in zip(axes, spans, op.strides, strict=True):
        size = graph.span(validity, axis).end if varying(validity, [axis]) else graph.size(x, axis)
        x = _padded_for(graph, x, axis, size, span, stride, neutral)
    return graph.apply(replace(op, padding=((0, 0),) * len(axes)), x, *weights)


def _padded_for(
    graph: ValidityBuilder, x: Tensor, axis: int, size: Extent, span: int, stride: int, neutral: float
) -> Tensor:
    """x with as many cells before it as `same` padding puts before `size` cells, and enough after it."""
    amounts = sorted({max(span - rest, 0) // 2 for rest in range(1, stride + 1)})
    length = (graph.size(x, axis) - 1) // stride * stride + span
    padded = graph.pad_axis(x, axis, (amounts[-1], span), value=neutral)
    shifts = [graph.slice(padded, axis, amounts[-1] - n, amounts[-1] - n + length) for n in amounts]
    wanted = graph.tensor((span - 1 - (size - 1) % stride) // 2)
    y = shifts[0]
    for amount, shifted in zip(amounts[1:], shifts[1:], strict=True):
        y = graph.where(wanted >= amount, shifted, y)
    return y


def _window_validity(
    graph: ValidityBuilder, op: ops.Conv | ops.Pool, spans: Sequence[int], validity: Tensor
) -> Tensor:
    """A window is valid if the example alone would have it, and it holds a valid cell."""
    pixels = valid = graph.any_over(validity, [op.channel_axis(validity)])
    axes = op.spatial_axes(validity)
    for index, (axis, span, stride) in enumerate(zip(axes, spans, op.strides, strict=True)):
        shrinks = 0 if op.padding == "same" else span - 1 - sum(op.padding[index])
        if not varying(pixels, [axis]) or (stride == 1 and not shrinks):
            continue
        padding: ops.Padding = "same"
        if op.padding != "same":
            padding = tuple(op.padding[index] if other == axis else (0, 0) for other in axes)
        window, strides = (tuple(n if other == axis else 1 for other in axes) for n in (span, stride))
        reaching = ops.Pool("max", window, strides, padding, channels_last=op.channels_last)
        valid = graph.apply(reaching, graph.cast(valid, "float32")) > 0
        (first, end), starts = graph.span(pixels, axis), graph.positions(valid, axis) * stride
        valid = valid & (starts >= first) & (starts < end - shrinks)
    return valid


def convolve_transposed(
    graph: ValidityBuilder, op: ops.ConvTranspose, x: Tensor, kernel: Tensor, bias: Tensor | None
) -> Tensor:
    """Each cell's validity goes to the `stride` cells that it becomes, and the last one's to the rest."""
    y = graph.apply(op, graph.filled(x), graph.filled(kernel), bias)
    if x.valid is None:
        return y
    pixels = valid = graph.any_over(x.valid, [op.channel_axis(x)])
    geometry = zip(op.spatial_axes(x), op.spans(kernel), op.strides, op.crops, strict=True)
    for axis, span, stride, crop in geometry:
        if varying(pixels, [axis]):
            last, places = graph.span(pixels, axis).end - 1, graph.positions(y, axis)
            sources = graph.math("maximum", graph.math("minimum", places // stride, last), 0)
            others = [other for other in range(x.rank) if other != axis]
            valid = graph.apply(ops.TakeAlong(axis), valid, graph.stretched(sources, valid, others))
            valid = valid & (places < last * stride + span - sum(crop))
    return y.with_valid(valid)


def resize(graph: ValidityBuilder, op: ops.Resize, x: Tensor, *sizes: Tensor) -> Tensor:
    """The grid is that of the padded batch. Only valid cells are blended."""
    if x.valid is None or not varying(x.valid, op.spatial_axes(x)):
        return graph.apply(op, x, *sizes).with_valid(x.valid)
    graph.is_exact = False
    cells = graph.stretched(x.valid, x, op.spatial_axes(x))
    y = valid_mean(graph, x, cells, lambda values: graph.apply(op, values, *sizes))
    nearest = graph.apply(replace(op, method="nearest"), graph.cast(cells, "float32"), *sizes)
    return y.with_valid(nearest > 0)
