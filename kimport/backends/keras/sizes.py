"""Do without sizes that are known only at run time, which a node of `keras.ops` cannot be given."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from kimport.backends.keras.nodes import FixedReshape, Inexpressible, Ones
from kimport.graph import Array, Graph, Node, Tensor, ops, product
from kimport.graph.passes import Rewriter
from kimport.graph.passes.size_origins import SizeOrigins

# A size as a sum: each unknown term with its factor, and the known part under None.
Terms = Counter[Tensor | None]

_MOVES = (ops.Concat, ops.ExpandDims, ops.Flip, ops.Gather, ops.Reshape, ops.Slice, ops.Squeeze)
_OUTSIDE = np.iinfo(np.int32).max


def without_open_sizes(graph: Graph) -> Graph:
    return _Measuring(graph).run(graph)


class _Measuring(Rewriter):
    def __init__(self, graph: Graph) -> None:
        super().__init__()
        self.origins = SizeOrigins(graph)

    def rewrite(self, node: Node, inputs: list[Any]) -> Tensor | Sequence[Tensor]:
        match node.op:
            case ops.Reshape():
                return self._reshape(node, inputs[0], inputs[1:])
            case ops.BroadcastTo():
                return self._broadcast(inputs[0], inputs[1:])
            case ops.Range():
                return self._positions(_terms(inputs[0]))
            case ops.Slice() if any(end is not None and end.static is None for end in inputs[1:]):
                return self._slice(node.op, *inputs)
        return super().rewrite(node, inputs)

    def _reshape(self, node: Node, x: Tensor, sizes: list[Tensor]) -> Tensor:
        graph = self.builder
        sizes = [self._remainder(node, x) if size.static == -1 else size for size in sizes]
        shape = tuple(None if size.static == -1 else size.static for size in sizes)
        if x.value is not None and None not in shape:
            return graph.reshape(x, sizes)
        if shape.count(None) <= 1:
            return x if shape == x.shape else graph.apply(FixedReshape(shape), x)
        given, wanted = node.operands[0], node.operands[1:]
        keeps_rows = x.rank and self.origins.of_axis(given, 0) == self.origins.of_size(wanted[0])
        if keeps_rows and shape[1:].count(None) == 1:
            return graph.apply(FixedReshape(shape, keeps_rows=True), x)
        places: Any = 0
        for axis, size in enumerate(sizes):
            places = places * size + graph.along(self._positions(_terms(size)), axis, len(sizes))
        return graph.gather(self._flat(x), places, 0)

    def _remainder(self, node: Node, x: Tensor) -> Tensor:
        """What a -1 stands for. It stays where the other sizes do not cancel those of x."""
        given, *wanted = node.operands
        left = dict(enumerate(self.origins.of_shape(given)))
        divisor = 1
        for size in wanted:
            if (known := self.copies[size].static) is not None:
                divisor *= abs(known)
            elif axes := [axis for axis, origin in left.items() if origin == self.origins.of_size(size)]:
                del left[axes[0]]
            else:
                return self.builder.constant(-1)
        sizes = [self.builder.size(x, axis) for axis in left]
        return self.builder.extent(product(sizes) // max(divisor, 1))

    def _broadcast(self, x: Tensor, sizes: list[Tensor]) -> Tensor:
        graph = self.builder
        x = graph.extend(x, len(sizes))
        for axis, size in enumerate(sizes):
            if size.static is None or size.static != x.shape[axis]:
                ones = graph.along(graph.cast(self._ones(_terms(size)), x.dtype), axis, x.rank)
                x = x & ones if x.dtype == "bool" else x * ones
        return x

    def _slice(self, op: ops.Slice, x: Tensor, start: Tensor | None, stop: Tensor | None) -> Tensor:
        graph = self.builder
        size = graph.extent(graph.size(x, op.axis))

        def from_start(end: Tensor) -> Tensor:
            terms = _terms(end)
            factors = [factor for term, factor in terms.items() if term is not None and factor]
            return end + size if max(factors, default=terms[None]) < 0 else end

        first = graph.constant(0) if start is None else from_start(start)
        length = _terms((size if stop is None else from_start(stop)) - first)
        places = graph.slice(self._positions(length), 0, step=op.step) + first
        # Python would cut such a slice short. Here it fails, or gives NaN.
        return graph.gather(x, graph.where(places < 0, _OUTSIDE, places), op.axis)

    def _positions(self, terms: Terms) -> Tensor:
        return self.builder.apply(ops.CumSum(0), self._ones(terms)) - 1

    def _ones(self, terms: Terms) -> Tensor:
        graph, known = self.builder, terms[None]
        if min((factor for term, factor in terms.items() if term is not None), default=0) < 0:
            raise self._unmeasurable()
        parts = [
            graph.apply(ops.Repeat((factor,)), self._term_ones(term)) if factor > 1 else self._term_ones(term)
            for term, factor in terms.items()
            if term is not None and factor
        ]
        if known < 0 and not parts:
            raise self._unmeasurable()
        if known > 0 or not parts:
            parts.append(graph.constant(np.ones(known, np.int64)))
        return graph.slice(graph.concat(parts, 0), 0, max(-known, 0))

    def _term_ones(self, term: Tensor) -> Tensor:
        graph, op = self.builder, term.node.op
        if isinstance(op, ops.Size):
            return graph.apply(Ones(op.axis), term.node.operands[0])
        if isinstance(op, ops.Elementwise) and len(term.node.operands) == 2:
            first, second = sorted(term.node.operands, key=lambda x: x.static is not None)
            limit = second.static
            if op.function == "multiply":
                return self._flat(
                    graph.expand_dims(self._ones(_terms(first)), 1) * self._ones(_terms(second))
                )
            if op.function == "floor_divide" and limit and limit > 0 and first is term.node.operands[0]:
                return graph.slice(self._ones(_terms(first)), 0, limit - 1, step=limit)
            if op.function == "maximum" and limit == 0:  # no vector is shorter
                return self._ones(_terms(first))
            if op.function == "minimum" and limit is not None and limit >= 0:
                return graph.slice(self._ones(_terms(first)), 0, None, limit)
        raise self._unmeasurable()

    def _flat(self, x: Tensor) -> Tensor:
        size = None if None in x.shape else x.known_size
        return self.builder.apply(FixedReshape((size,)), x)

    def _unmeasurable(self) -> Inexpressible:
        return Inexpressible(
            self.builder.scope,
            "computes a size at run time in a way that Keras's nodes cannot. Fixing the inputs' sizes with "
            "input_shapes= (--input-shapes) may settle it",
        )


def _terms(size: Tensor) -> Terms:
    size = _elements(size).item()
    if size.value is not None:
        return Counter({None: int(size.value)})
    op = size.node.op
    if not isinstance(op, ops.Elementwise) or op.function not in ("add", "subtract", "negative", "multiply"):
        return Counter({size: 1})
    operands = size.node.operands
    if op.function == "multiply":
        first, second = sorted(operands, key=lambda x: x.value is not None)
        if second.static is None:
            return Counter({size: 1})
        weighted = [(first, second.static)]
    else:
        signs = {"add": (1, 1), "subtract": (1, -1), "negative": (-1,)}[op.function]
        weighted = list(zip(operands, signs, strict=True))
    total: Terms = Counter()
    for operand, factor in weighted:
        for term, count in _terms(operand).items():
            total[_known_twin(term, total)] += factor * count
    return total


def _known_twin(term: Tensor | None, terms: Terms) -> Tensor | None:
    """The same size may have been asked for twice."""
    if term is None or not isinstance(term.node.op, ops.Size):
        return term
    twins = (
        x for x in terms if x is not None and (x.node.op, x.node.inputs) == (term.node.op, term.node.inputs)
    )
    return next(twins, term)


def _elements(x: Tensor) -> Array:
    """The scalar tensors that a shape was stacked from, as an array of objects."""
    op, operands = x.node.op, x.node.inputs
    fold: Any = op.fold
    if isinstance(op, ops.Cast) and all("int" in y.dtype for y in (x, *x.node.operands)):
        return _elements(x.node.operands[0])
    if isinstance(op, _MOVES):
        moved = len(operands) if isinstance(op, ops.Concat) else 1
        if all(y is None or y.value is not None for y in operands[moved:]):
            sources = [_elements(y) for y in x.node.operands[:moved]]
            return np.asarray(
                fold(*sources, *(y if y is None else y.value for y in operands[moved:])), object
            )
    graph = x.node.builder
    if x.rank == 0 or x.value is not None:
        scalars = [x] if x.value is None else [graph.constant(value) for value in x.value.flat]
        return np.array(scalars, object).reshape(x.known_shape)
    raise Inexpressible(x.node.scope, "takes a size from a tensor's values, which Keras's nodes cannot")
