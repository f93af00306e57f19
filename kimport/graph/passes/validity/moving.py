"""Validity through moves of values. What counts from the end counts from the last valid position."""

import itertools
import math
from typing import Any

from kimport.graph import Dim, Shape, Tensor, all_of, ops
from kimport.graph.ops.shaping import is_size_of
from kimport.graph.passes.validity.builder import ValidityBuilder, varying
from kimport.graph.passes.validity.mixing import by_labels


def _is_positional(x: Tensor, axis: int) -> bool:
    """Whether the axis holds steps or pixels, along which each example has an end."""
    return x.valid is not None and axis > 0 and (x.rank == 2 or 1 in x.valid.shape[1:])


def _alike(graph: ValidityBuilder, op: ops.Op, x: Tensor, *others: Any) -> Tensor:
    """Move the validity as the values move."""
    return graph.apply(op, x, *others).with_valid(graph.apply(op, x.valid, *others))


def rearrange(graph: ValidityBuilder, op: ops.Transpose | ops.ExpandDims | ops.Squeeze, x: Tensor) -> Tensor:
    if isinstance(op, ops.Squeeze):
        graph.is_exact &= not varying(x.valid, op.axes)
    elif varying(x.valid, [0]):
        graph.batch_is_first &= op.order[0] == 0 if isinstance(op, ops.Transpose) else 0 not in op.axes
    return _alike(graph, op, x)


def repeat(graph: ValidityBuilder, op: ops.Repeat, x: Tensor) -> Tensor:
    counts = tuple(count if varying(x.valid, [axis]) else 1 for axis, count in enumerate(op.counts))
    return graph.apply(op, x).with_valid(graph.apply(ops.Repeat(counts), x.valid))


def flip(graph: ValidityBuilder, op: ops.Flip, x: Tensor) -> Tensor:
    if x.valid is None or not varying(x.valid, [op.axis]):
        return graph.apply(op, x).with_valid(x.valid)
    if not _is_positional(x, op.axis):
        graph.is_exact = False
        return _alike(graph, op, x)
    (first, end), places = graph.span(x.valid, op.axis), graph.positions(x, op.axis)
    return _taken(
        graph, x, op.axis, graph.where((places >= first) & (places < end), first + end - 1 - places, places)
    )


def _taken(graph: ValidityBuilder, x: Tensor, axis: int, places: Tensor) -> Tensor:
    """Values and validity at `places`, which differ from row to row and may lie outside."""
    assert x.valid is not None
    inside = graph.clamp(places, 0, graph.size(x, axis) - 1)
    others = [other for other in range(x.rank) if other != axis]
    values, validity = (
        graph.apply(ops.TakeAlong(axis), y, graph.stretched(inside, y, others)) for y in (x, x.valid)
    )
    return values.with_valid(validity & graph.math("equal", places, inside))


def slice_(graph: ValidityBuilder, op: ops.Slice, x: Tensor, *ends: Tensor | None) -> Tensor:
    if x.valid is None or not varying(x.valid, [op.axis]):
        return graph.apply(op, x, *ends).with_valid(x.valid)
    y = _alike(graph, op, x, *ends)
    if not _is_positional(x, op.axis) or any(end is not None and end.static is None for end in ends):
        graph.is_exact = False
        return y
    start, stop = (None if end is None else end.static for end in ends)
    start, (first, end) = start or 0, graph.span(x.valid, op.axis)
    places = graph.positions(y, op.axis) * op.step
    if start < 0:
        graph.is_exact &= stop is None or stop < 0
        places = places + graph.math("maximum", end + start, 0)
        y = _taken(graph, x, op.axis, places)
    else:
        places = places + start
    if stop is not None and stop >= 0:
        return y
    return y.with_valid(all_of([y.valid, places < end + (stop or 0), places >= first + max(start, 0)]))


def gather(graph: ValidityBuilder, op: ops.Gather, x: Tensor, indices: Tensor) -> Tensor | list[Tensor]:
    if x.valid is None or not varying(x.valid, [op.axis]) or indices.valid is not None:
        return by_labels(graph, op, x, indices)
    index, size = indices.static if indices.rank == 0 else None, x.shape[op.axis]
    if index is None or not _is_positional(x, op.axis):
        graph.is_exact = False
        return _alike(graph, op, x, indices)
    index = -1 if size is not None and index == size - 1 else index
    if index >= 0:
        return _alike(graph, op, x, indices)
    last = _taken(graph, x, op.axis, graph.span(x.valid, op.axis).end + index)
    return _alike(graph, ops.Squeeze((op.axis,)), last)


def concat(graph: ValidityBuilder, op: ops.Concat, *inputs: Tensor) -> Tensor:
    y = graph.apply(op, *inputs)
    if not any(varying(x.valid, [op.axis]) for x in inputs):
        return y.with_valid(all_of(x.valid for x in inputs))
    graph.is_exact &= op.axis > 0 and not any(varying(x.valid, [op.axis]) for x in inputs[:-1])
    axes = {axis for x in inputs for axis in varying(x.valid)}
    everywhere = graph.full([1] * y.rank, True, "bool")
    validities = [graph.stretched(everywhere if x.valid is None else x.valid, x, axes) for x in inputs]
    return y.with_valid(graph.concat(validities, op.axis))


def pad(graph: ValidityBuilder, op: ops.Pad, x: Tensor) -> Tensor:
    """The new cells lie next to each example's valid ones, and are valid too."""
    assert x.valid is not None
    axes = varying(x.valid)
    pads = [pair if axis in axes else (0, 0) for axis, pair in enumerate(op.pads)]
    if not any(map(any, pads)):
        return graph.apply(op, x).with_valid(x.valid)
    if op.mode != "constant" or any(pads[0]):
        graph.is_exact = False
        return graph.apply(op, graph.filled(x)).with_valid(graph.pad(x.valid, pads, op.mode, True))
    validity, inner, outer = graph.pad(x.valid, pads), [], []
    for axis in varying(x.valid, range(1, x.rank)):
        (first, end), places = graph.span(x.valid, axis), graph.positions(validity, axis)
        before, after = pads[axis]
        inner.append((places >= first + before) & (places < end + before))
        outer.append((places >= first) & (places < end + before + after))
    old, new = all_of(inner), all_of(outer)
    assert old is not None and new is not None
    return graph.apply(op, graph.filled(x, op.value)).with_valid(validity | (new & ~old))


def broadcast_to(graph: ValidityBuilder, op: ops.BroadcastTo, x: Tensor, *sizes: Tensor) -> Tensor:
    """An axis that is stretched to the length of a varying one takes that one's validity."""
    y, validities = graph.apply(op, x, *sizes), [x.valid]
    for axis, size in enumerate(sizes):
        if size not in graph.lengths or varying(x.valid, [axis]):
            continue
        line = graph.lines.get(size)
        if line is None or not axis or not _is_size(sizes[0], 0):
            graph.is_exact = False
        else:
            validities.append(graph.along(line, [0, axis], y.rank))
    return y.with_valid(all_of(validities))


def reshape(graph: ValidityBuilder, op: ops.Reshape, x: Tensor, *sizes: Tensor) -> Tensor:
    y = graph.apply(op, x, *sizes)
    if x.valid is None:
        graph.is_exact = False
        return y
    if (targets := _surviving_axes(x, y, sizes)) is not None:
        uniform = [axis for axis in range(x.rank) if axis not in varying(x.valid)]
        return y.with_valid(graph.along(graph.squeeze(x.valid, uniform), targets, y.rank))
    # Only the axes before those that stay as they are need full validity.
    pairs = zip(reversed(sizes), reversed(range(x.rank)), strict=False)
    same = sum(itertools.takewhile(bool, (is_size_of(size, x, axis) for size, axis in pairs)))
    old, new = x.rank - same, y.rank - same
    graph.is_exact &= {old, new} == {1, 2}  # steps folded into the batch, or back out of it
    validity = graph.stretched(x.valid, x, range(old))
    return y.with_valid(graph.reshape(validity, [*graph.sizes(y)[:new], *graph.sizes(validity)[old:]]))


def _is_size(size: Tensor, axis: int) -> bool:
    return isinstance(size.node.op, ops.Size) and size.node.op.axis == axis


def _surviving_axes(x: Tensor, y: Tensor, sizes: tuple[Tensor, ...]) -> list[int] | None:
    """Where each varying axis of x lies in y, if all of them come through whole."""
    places = {_surroundings(y.shape, axis): axis for axis in range(y.rank)}
    targets = []
    for axis in varying(x.valid):
        target = places.get(_surroundings(x.shape, axis))
        if target is None or (sizes[target].static is None and not _is_size(sizes[target], axis)):
            return None
        targets.append(target)
    return targets


def _surroundings(shape: Shape, axis: int) -> tuple[tuple[int, ...], Dim, tuple[int, ...]]:
    """What a reshape leaves alone if it keeps the axis: the products between unknown sizes, on both sides."""

    def products(sizes: Shape) -> tuple[int, ...]:
        edges = [-1, *(place for place, size in enumerate(sizes) if size is None), len(sizes)]
        return tuple(math.prod(n or 0 for n in sizes[a + 1 : b]) for a, b in itertools.pairwise(edges))

    return products(shape[:axis]), shape[axis], products(shape[axis + 1 :])
