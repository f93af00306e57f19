"""Masks through operations that combine positions: masked ones are given a value that does not count."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np

from kimport.errors import UnsupportedError
from kimport.graph import FLOATS, Tensor, describe_scope, ops
from kimport.graph.passes.validity.builder import MaskBuilder, both, varying

_NEUTRAL = {"sum": 0, "prod": 1, "any": False, "all": True}
_SUMS = (ops.Linear, ops.MatMul, ops.Einsum)


def pointwise(graph: MaskBuilder, op: ops.Op, *inputs: Any) -> Tensor:
    return graph.apply(op, *inputs).with_mask(both(x.mask for x in inputs if x is not None))


def in_range(graph: MaskBuilder, op: ops.InRange, indices: Tensor, size: Tensor) -> Tensor:
    """What has become of the padding need be no valid index."""
    return graph.apply(op, graph.filled(indices), size).with_mask(indices.mask)


def by_labels(graph: MaskBuilder, op: ops.Op, *inputs: Any) -> list[Tensor]:
    """Any operation: masked values become zeros where it mixes them, and masks follow the axes that stay."""
    labels = op.labels(*inputs)
    kept = labels.outputs[0] if labels.outputs else ()
    operands, lines = list(inputs), []
    for slot, x in enumerate(inputs):
        if x is None or x.mask is None:
            continue
        own = dict(enumerate(labels.inputs[slot] if slot < len(labels.inputs) else ()))
        stays = {axis: kept.index(own[axis]) for axis in varying(x.mask) if _is_in(own.get(axis), kept)}
        if stays.keys() != set(varying(x.mask)):
            operands[slot] = graph.filled(x)
            graph.is_exact &= isinstance(op, _SUMS)
        graph.batch_is_first &= stays.get(0, 0) == 0
        lines.append((x.mask, stays))
    results = graph.emit(op, *operands)
    return [y.with_mask(both(_carried(graph, mask, stays, y.rank) for mask, stays in lines)) for y in results]


def _is_in(label: Hashable, labels: Sequence[Hashable]) -> bool:
    return label is not None and label in labels


def _carried(graph: MaskBuilder, mask: Tensor, stays: dict[int, int], rank: int) -> Tensor | None:
    if not stays:
        return None
    rest = graph.reduce("any", mask, [axis for axis in range(mask.rank) if axis not in stays])
    targets = list(stays.values())
    return graph.along(graph.transpose(rest, np.argsort(targets).tolist()), targets, rank)


def opaque(graph: MaskBuilder, op: ops.Foreign | ops.Host, *inputs: Tensor) -> list[Tensor]:
    """Code outside the graph sees zeros, and must return the masked axes where they were."""
    if isinstance(op, ops.Host) and op.example_shape is None:
        return [pointwise(graph, op, *inputs)]
    graph.is_exact = False
    masked = [(x, x.mask) for x in inputs if x.mask is not None]

    def keeps(y: Tensor, x: Tensor) -> bool:
        return all(y.shape[axis : axis + 1] == x.shape[axis : axis + 1] for axis in varying(x.mask))

    def fitted(mask: Tensor, rank: int) -> Tensor:
        return graph.extend(graph.squeeze(mask, range(rank, mask.rank)), rank)

    results = graph.emit(op, *map(graph.filled, inputs))
    if not all(any(keeps(y, x) for y in results) for x, _ in masked):
        raise UnsupportedError(
            f"{describe_scope(graph.scope)} combines masked positions in code that cannot be given the mask. "
            "Use predict_ragged, or leave out mask=."
        )
    return [y.with_mask(both(fitted(mask, y.rank) for x, mask in masked if keeps(y, x))) for y in results]


def reduce(graph: MaskBuilder, op: ops.Reduce, x: Tensor) -> Tensor:
    """Where no position is valid, an average or an extreme is zero."""
    assert x.mask is not None
    left = graph.any_over(x.mask, op.axes)
    if not varying(x.mask, op.axes):
        y = graph.reduce(op.reduction, x, op.axes, keepdims=True)
    elif op.reduction == "mean":
        y = masked_mean(graph, x, x.mask, lambda values: graph.reduce("mean", values, op.axes, keepdims=True))
    elif op.reduction in _NEUTRAL:
        y = graph.reduce(op.reduction, graph.filled(x, _NEUTRAL[op.reduction]), op.axes, keepdims=True)
    else:
        extreme = graph.reduce(op.reduction, losing(graph, x, op.reduction == "max"), op.axes, keepdims=True)
        y = graph.where(left, extreme, 0)
    if not op.keepdims:
        y, left = graph.squeeze(y, op.axes), graph.squeeze(left, op.axes)
    return y.with_mask(left if varying(left) else None)


def masked_mean(graph: MaskBuilder, x: Tensor, mask: Tensor, mean: Callable[[Tensor], Tensor]) -> Tensor:
    wide = graph.widen(graph.filled(x))
    share = mean(graph.cast(mask, wide.dtype))
    return graph.cast(mean(wide) / graph.where(share > 0, share, 1), x.dtype)


def losing(graph: MaskBuilder, x: Tensor, largest: bool) -> Tensor:
    """x with masked values that never are the largest, or the smallest."""
    ends = (-np.inf, np.inf) if x.dtype in FLOATS else (np.iinfo(x.dtype).min, np.iinfo(x.dtype).max)
    return graph.filled(x, ends[0 if largest else 1])


def arg_extreme(graph: MaskBuilder, op: ops.ArgExtreme, x: Tensor) -> Tensor:
    assert x.mask is not None
    return graph.apply(op, losing(graph, x, op.largest)).with_mask(graph.any_over(x.mask, [op.axis]))


def top_k(graph: MaskBuilder, op: ops.TopK, x: Tensor, count: Tensor) -> list[Tensor]:
    if x.mask is None or not varying(x.mask, [-1]):
        return by_labels(graph, op, x, count)
    graph.is_exact = False
    values, places = graph.emit(op, losing(graph, x, True), count)
    mask = graph.positions(values, x.rank - 1) < graph.reduce("sum", x.mask, -1, keepdims=True)
    return [graph.filled(values.with_mask(mask)).with_mask(mask), places.with_mask(mask)]


def cumulative_sum(graph: MaskBuilder, op: ops.CumSum, x: Tensor) -> Tensor:
    return graph.apply(op, graph.filled(x)).with_mask(x.mask)


def softmax(graph: MaskBuilder, op: ops.Softmax, x: Tensor) -> Tensor:
    assert x.mask is not None
    if not varying(x.mask, [op.axis]):
        return graph.apply(op, x).with_mask(x.mask)
    scores = graph.where(graph.any_over(x.mask, [op.axis]), losing(graph, x, True), 0)
    return graph.where(x.mask, graph.apply(op, scores), 0).with_mask(x.mask)


def recurrent(graph: MaskBuilder, op: ops.Recurrent, *inputs: Any) -> list[Tensor]:
    operands = ops.RecurrentOperands(*inputs)
    x = operands.x
    if x.mask is None:
        return list(graph.emit(op, *operands))
    valid = graph.stretched(graph.any_over(x.mask, [2]), x, [0, 1])
    steps = both([graph.squeeze(valid, 2), operands.mask])
    sequence, *states = graph.emit(op, *operands._replace(x=graph.filled(x), mask=steps))
    rows = graph.reduce("any", valid, 1)
    return [sequence.with_mask(graph.any_over(x.mask, [2])), *(state.with_mask(rows) for state in states)]
