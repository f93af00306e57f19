"""Layers that combine several inputs."""

import functools
import operator
import string
from collections.abc import Sequence
from typing import Literal

from kimport.errors import UnsupportedError
from kimport.graph import Builder, ShapeError, Tensor, all_of, resolve_axis
from kimport.layers.arguments import operands
from kimport.layers.base import Layer
from kimport.layers.lowering import Lowering

MaskRule = Literal["all", "any"]  # in how many inputs a step must be valid to stay so


class Merge(Layer, frozen=True):
    """Combine inputs value by value."""

    function: Literal["add", "subtract", "multiply", "average", "maximum", "minimum"]
    mask_rule: MaskRule = "all"  # "any" also drops the mask where one input has none
    skips_masked: bool = False  # whether a masked operand is left out of the result
    first_new_axis: Literal[0, 1] = 1  # where an input of lower rank gets the axes that it lacks

    keras_classes = {
        name: {"function": name.lower()}
        for name in ("Add", "Subtract", "Multiply", "Average", "Maximum", "Minimum")
    }
    masks = "own"
    casts_inputs = False

    def lower(self, graph: Lowering, given: Tensor | Sequence[Tensor]) -> Tensor:
        inputs = operands(given)  # a config cannot tell a list of one from a tensor
        if self.function == "subtract" and len(inputs) != 2:
            raise ShapeError(f"takes 2 inputs, not {len(inputs)}")
        rank = max(x.rank for x in inputs)
        first = self.first_new_axis
        aligned = [
            x if x.rank in (0, rank) else graph.expand_dims(x, range(first, first + rank - x.rank))
            for x in inputs
        ]
        masks = [x.mask for x in inputs if x.mask is not None]
        if self.mask_rule == "all":
            mask = all_of(masks)
        else:
            mask = functools.reduce(operator.or_, masks) if len(masks) == len(inputs) else None
        return self._combine(graph, aligned, mask).with_mask(mask)

    def _combine(self, graph: Lowering, inputs: list[Tensor], mask: Tensor | None) -> Tensor:
        if self.skips_masked and self.function in ("maximum", "minimum"):
            return functools.reduce(functools.partial(self._valid_extreme, graph), inputs)
        skips = self.skips_masked and self.function == "multiply"
        inputs = [_or_else(graph, x, 1) for x in inputs] if skips else inputs
        function = "add" if self.function == "average" else self.function
        y = functools.reduce(functools.partial(graph.math, function), inputs)
        if self.function == "average":
            return y / len(inputs)
        return _or_else(graph, y.with_mask(mask), 0) if skips else y

    def _valid_extreme(self, graph: Lowering, so_far: Tensor, x: Tensor) -> Tensor:
        candidate = _or_else(graph, x, so_far)
        y = graph.math(self.function, _or_else(graph, so_far, candidate), candidate)
        return y if so_far.mask is None or x.mask is None else y.with_mask(so_far.mask | x.mask)


def _or_else(graph: Builder, x: Tensor, other: Tensor | float) -> Tensor:
    return x if x.mask is None else graph.where(graph.expand_dims(x.mask, -1), x, other)


class Concatenate(Layer, frozen=True):
    axis: int = -1
    mask_rule: MaskRule = "all"

    keras_classes = {"Concatenate": {}}
    masks = "own"
    casts_inputs = False

    def lower(self, graph: Lowering, given: Tensor | Sequence[Tensor]) -> Tensor:
        inputs = operands(given)
        y = graph.concat(inputs, self.axis)
        if all(x.mask is None for x in inputs):
            return y
        masks = [graph.reduce(self.mask_rule, self._full_mask(graph, x), -1, keepdims=True) for x in inputs]
        return y.with_mask(graph.reduce(self.mask_rule, graph.concat(masks, self.axis), -1))

    def _full_mask(self, graph: Lowering, x: Tensor) -> Tensor:
        if x.mask is None:
            return graph.full([*graph.sizes(x)[:-1], 1], True, "bool")
        return graph.extend(x.mask, x.rank)


def contract(graph: Builder, a: Tensor, b: Tensor, summed: list[tuple[int, int]], batch: int = 0) -> Tensor:
    """Sum over pairs of axes. The result has the `batch` leading axes, then the rest of a, then of b."""
    if a.rank + b.rank > len(string.ascii_letters):
        raise UnsupportedError("the operands have too many axes")
    left, right = list(string.ascii_letters[: a.rank]), list(string.ascii_letters[a.rank : a.rank + b.rank])
    pairs = [(resolve_axis(i, a.rank), resolve_axis(j, b.rank)) for i, j in summed]
    for i, j in [*((axis, axis) for axis in range(batch)), *pairs]:
        right[j] = left[i]
    kept = left[:batch] + [c for c in left if c not in right] + [c for c in right if c not in left]
    return graph.einsum(f"{''.join(left)},{''.join(right)}->{''.join(kept)}", a, b)


def batch_dot(graph: Builder, x: Tensor, y: Tensor, axes: Sequence[int]) -> Tensor:
    """Contract one axis of x with one of y, row by row; all other axes stay. Two matrices give a column."""
    first, second = resolve_axis(axes[0], x.rank), resolve_axis(axes[1], y.rank)
    if 0 in (first, second):
        raise ShapeError("cannot take a dot product over the batch axis")
    return graph.extend(contract(graph, x, y, [(first, second)], batch=1), 2)


def batch_matmul(graph: Builder, x: Tensor, y: Tensor, axes: Sequence[int]) -> Tensor:
    """`batch_dot` on TensorFlow up to Keras 2.2.4: a product of the last two axes, whatever `axes` are.

    They only say which matrix to transpose, and -1 does not count as the last. Ranks up to 3 hide this.
    """
    rank = max(x.rank, y.rank)
    if rank == 2:
        return batch_dot(graph, x, y, axes)
    left, right = graph.extend(x, rank), graph.extend(y, rank)
    product = graph.matmul(
        left if axes[0] == rank - 1 else graph.move_axis(left, -1, -2),
        graph.move_axis(right, -1, -2) if axes[1] == rank - 1 else right,
    )
    first = x.rank + y.rank - 3 if x.rank > y.rank else x.rank - 1
    return graph.squeeze(product, range(first, first + abs(x.rank - y.rank)))


def l2_normalize(
    graph: Builder, x: Tensor, axes: int | Sequence[int], squared_floor: float = 1e-12
) -> Tensor:
    squared = graph.reduce("sum", x * x, axes, keepdims=True)
    return x / graph.math("sqrt", graph.math("maximum", squared, squared_floor))


class _Contraction(Layer, frozen=True):
    axes: int | tuple[int, int] = -1
    by_matmul: bool = False
    resolves_axes: bool = True  # Keras 1 hands a pair of axes on as it is, negative ones too

    def _axes(self, x: Tensor, y: Tensor) -> tuple[int, int]:
        if not self.resolves_axes and not isinstance(self.axes, int):
            return self.axes
        first, second = (self.axes, self.axes) if isinstance(self.axes, int) else self.axes
        return resolve_axis(first, x.rank), resolve_axis(second, y.rank)

    def _contract(self, graph: Lowering, x: Tensor, y: Tensor) -> Tensor:
        return (batch_matmul if self.by_matmul else batch_dot)(graph, x, y, self._axes(x, y))


class Dot(_Contraction, frozen=True):
    normalize: bool = False
    squared_floor: float = 1e-12  # under the root of each norm

    keras_classes = {"Dot": {}}

    def lower(self, graph: Lowering, inputs: Sequence[Tensor]) -> Tensor:
        x, y = (
            l2_normalize(graph, given, axis, self.squared_floor) if self.normalize else given
            for given, axis in zip(inputs, self._axes(*inputs), strict=True)
        )
        return self._contract(graph, x, y)


class Cosine(_Contraction, frozen=True):
    """Keras 1's Merge in `cos` mode."""

    def lower(self, graph: Lowering, inputs: Sequence[Tensor]) -> Tensor:
        x, y = inputs
        norms = graph.math("sqrt", self._contract(graph, x, x) * self._contract(graph, y, y))
        return graph.expand_dims(self._contract(graph, x, y) / graph.math("maximum", norms, 1e-7), 1)
