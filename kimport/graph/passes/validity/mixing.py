"""Validity through operations that combine positions: invalid ones are given a value that does not count."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np

from kimport.errors import UnsupportedError
from kimport.graph import FLOATS, Tensor, all_of, describe_scope, ops
from kimport.graph.passes.validity.builder import ValidityBuilder, varying

_NEUTRAL = {"sum": 0, "prod": 1, "any": False, "all": True}
_SUMS = (ops.Linear, ops.MatMul, ops.Einsum)


def pointwise(graph: ValidityBuilder, op: ops.Op, *inputs: Any) -> Tensor:
    return graph.apply(op, *inputs).with_valid(all_of(x.valid for x in inputs if x is not None))


def on_zeros(graph: ValidityBuilder, op: ops.InRange | ops.CumSum, x: Tensor, *others: Tensor) -> Tensor:
    """What has become of the padding need be no valid index, and must add nothing to a sum."""
    return graph.apply(op, graph.filled(x), *others).with_valid(x.valid)


def by_labels(graph: ValidityBuilder, op: ops.Op, *inputs: Any) -> list[Tensor]:
    """Any operation: invalid values become zeros where it mixes them, and validity follows the other axes."""
    labels = op.labels(*inputs)
    kept = labels.outputs[0] if labels.outputs else ()
    operands, lines = list(inputs), []
    for slot, x in enumerate(inputs):
        if x is None or x.valid is None:
            continue
        own = dict(enumerate(labels.inputs[slot] if slot < len(labels.inputs) else ()))
        stays = {axis: kept.index(own[axis]) for axis in varying(x.valid) if _is_in(own.get(axis), kept)}
        if stays.keys() != set(varying(x.valid)):
            operands[slot] = graph.filled(x)
            graph.is_exact &= isinstance(op, _SUMS)
        graph.batch_is_first &= stays.get(0, 0) == 0
        lines.append((x.valid, stays))
    results = graph.emit(op, *operands)
    return [
        y.with_valid(all_of(_carried(graph, validity, stays, y.rank) for validity, stays in lines))
        for y in results
    ]


def _is_in(label: Hashable, labels: Sequence[Hashable]) -> bool:
    return label is not None and label in labels


def _carried(graph: ValidityBuilder, validity: Tensor, stays: dict[int, int], rank: int) -> Tensor | None:
    if not stays:
        return None
    rest = graph.reduce("any", validity, [axis for axis in range(validity.rank) if axis not in stays])
    targets = list(stays.values())
    return graph.along(graph.transpose(rest, np.argsort(targets).tolist()), targets, rank)


def opaque(graph: ValidityBuilder, op: ops.Foreign | ops.Host, *inputs: Tensor) -> list[Tensor]:
    """Code outside the graph sees zeros, and must return the varying axes where they were."""
    if isinstance(op, ops.Host) and op.example_shape is None:
        return [pointwise(graph, op, *inputs)]
    graph.is_exact = False
    marked = [(x, x.valid) for x in inputs if x.valid is not None]

    def keeps(y: Tensor, x: Tensor) -> bool:
        return all(y.shape[axis : axis + 1] == x.shape[axis : axis + 1] for axis in varying(x.valid))

    def fitted(validity: Tensor, rank: int) -> Tensor:
        return graph.extend(graph.squeeze(validity, range(rank, validity.rank)), rank)

    results = graph.emit(op, *map(graph.filled, inputs))
    if not all(any(keeps(y, x) for y in results) for x, _ in marked):
        raise UnsupportedError(
            f"{describe_scope(graph.scope)} combines masked positions in code that cannot be given the mask. "
            "Use predict_ragged, or leave out mask=."
        )
    return [
        y.with_valid(all_of(fitted(validity, y.rank) for x, validity in marked if keeps(y, x)))
        for y in results
    ]


def reduce(graph: ValidityBuilder, op: ops.Reduce, x: Tensor) -> Tensor:
    """Where no position is valid, an average or an extreme is zero."""
    assert x.valid is not None
    left = graph.any_over(x.valid, op.axes)
    if not varying(x.valid, op.axes):
        y = graph.reduce(op.reduction, x, op.axes, keepdims=True)
    elif op.reduction == "mean":
        y = valid_mean(graph, x, x.valid, lambda values: graph.reduce("mean", values, op.axes, keepdims=True))
    elif op.reduction in _NEUTRAL:
        y = graph.reduce(op.reduction, graph.filled(x, _NEUTRAL[op.reduction]), op.axes, keepdims=True)
    else:
        extreme = graph.reduce(op.reduction, losing(graph, x, op.reduction == "max"), op.axes, keepdims=True)
        y = graph.where(left, extreme, 0)
    if not op.keepdims:
        y, left = graph.squeeze(y, op.axes), graph.squeeze(left, op.axes)
    return y.with_valid(left if varying(left) else None)


def valid_mean(
    graph: ValidityBuilder, x: Tensor, validity: Tensor, mean: Callable[[Tensor], Tensor]
) -> Tensor:
    wide = graph.widen(graph.filled(x))
    share = mean(graph.cast(validity, wide.dtype))
    return graph.cast(mean(wide) / graph.where(share > 0, share, 1), x.dtype)


def losing(graph: ValidityBuilder, x: Tensor, largest: bool) -> Tensor:
    """x with invalid values that never are the largest, or the smallest."""
    ends = (-np.inf, np.inf) if x.dtype in FLOATS else (np.iinfo(x.dtype).min, np.iinfo(x.dtype).max)
    return graph.filled(x, ends[0 if largest else 1])


def arg_extreme(graph: ValidityBuilder, op: ops.ArgExtreme, x: Tensor) -> Tensor:
    assert x.valid is not None
    return graph.apply(op, losing(graph, x, op.largest)).with_valid(graph.any_over(x.valid, [op.axis]))


def top_k(graph: ValidityBuilder, op: ops.TopK, x: Tensor, count: Tensor) -> list[Tensor]:
    if x.valid is None or not varying(x.valid, [-1]):
        return by_labels(graph, op, x, count)
    graph.is_exact = False
    values, places = graph.emit(op, losing(graph, x, True), count)
    validity = graph.positions(values, x.rank - 1) < graph.reduce("sum", x.valid, -1, keepdims=True)
    return [graph.filled(values.with_valid(validity)).with_valid(validity), places.with_valid(validity)]


def softmax(graph: ValidityBuilder, op: ops.Softmax, x: Tensor) -> Tensor:
    assert x.valid is not None
    if not varying(x.valid, [op.axis]):
        return graph.apply(op, x).with_valid(x.valid)
    scores = graph.where(graph.any_over(x.valid, [op.axis]), losing(graph, x, True), 0)
    return graph.where(x.valid, graph.apply(op, scores), 0).with_valid(x.valid)


def recurrent(graph: ValidityBuilder, op: ops.Recurrent, *inputs: Any) -> list[Tensor]:
    operands = ops.RecurrentOperands(*inputs)
    x = operands.x
    if x.valid is None:
        return list(graph.emit(op, *operands))
    valid = graph.stretched(graph.any_over(x.valid, [2]), x, [0, 1])
    steps = all_of([graph.squeeze(valid, 2), operands.mask])
    sequence, *states = graph.emit(op, *operands._replace(x=graph.filled(x), mask=steps))
    rows = graph.reduce("any", valid, 1)
    return [sequence.with_valid(graph.any_over(x.valid, [2])), *(state.with_valid(rows) for state in states)]
