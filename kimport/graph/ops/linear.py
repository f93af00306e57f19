"""Matrix products and table look-ups."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from kimport.errors import format_shape
from kimport.graph.ops.base import Labels, Op, broadcast_shapes, merge_dims
from kimport.graph.values import Array, Dim, ShapeError, Tensor, TensorType

if TYPE_CHECKING:
    from kimport.graph.builder import Builder


class MatMul(Op, frozen=True):
    """As `numpy.matmul`. The second operand is a matrix, or has the rank of the first."""

    def infer(self, a: Tensor, b: Tensor) -> TensorType:
        if a.rank < 2 or b.rank not in (2, a.rank):
            raise ShapeError(f"cannot multiply {format_shape(a.shape)} by {format_shape(b.shape)}")
        merge_dims(a.shape[-1], b.shape[-2], "the axes of a matrix product")
        return TensorType(
            (*broadcast_shapes([a.shape[:-2], b.shape[:-2]]), a.shape[-2], b.shape[-1]), a.dtype
        )

    def fold(self, a: Array, b: Array) -> Array:
        return np.asarray(a @ b)

    def labels(self, a: Tensor, b: Tensor) -> Labels:
        rows = range(a.rank - 1)
        return Labels([rows, [*range(b.rank - 2), None, "columns"]], [[*rows, "columns"]])


class Linear(Op, frozen=True):
    """(x, kernel (in, out), bias or None), over the last axis of x."""

    def infer(self, x: Tensor, kernel: Tensor, bias: Tensor | None) -> TensorType:
        return MatMul().infer(x, kernel)

    def expand(self, graph: Builder, x: Tensor, kernel: Tensor, bias: Tensor | None) -> Tensor:
        y = graph.apply(MatMul(), x, kernel)
        return y if bias is None else y + bias

    def labels(self, x: Tensor, kernel: Tensor, bias: Tensor | None) -> Labels:
        return Labels([range(x.rank - 1)], [range(x.rank - 1)])


class Einsum(Op, frozen=True):
    """One ASCII letter an axis, with no ellipsis; one letter has one size, with no broadcasting."""

    terms: tuple[str, ...]
    result: str

    @property
    def equation(self) -> str:
        return f"{','.join(self.terms)}->{self.result}"

    def infer(self, *inputs: Tensor) -> TensorType:
        ranks_fit = [len(term) for term in self.terms] == [x.rank for x in inputs]
        if not ranks_fit or len(set(self.result) & set("".join(self.terms))) != len(self.result):
            shapes = ", ".join(format_shape(x.shape) for x in inputs)
            raise ShapeError(f"the equation {self.equation!r} does not fit {shapes}")
        sizes: dict[str, Dim] = {}
        for term, x in zip(self.terms, inputs, strict=True):
            for letter, size in zip(term, x.shape, strict=True):
                sizes[letter] = merge_dims(sizes.get(letter), size, f"{letter!r} in {self.equation!r}")
        return TensorType(tuple(sizes[letter] for letter in self.result), inputs[0].dtype)

    def fold(self, *arrays: Array) -> Array:
        return np.asarray(np.einsum(self.equation, *arrays))

    def labels(self, *inputs: Tensor) -> Labels:
        return Labels(
            [[c if term.count(c) == 1 else None for c in term] for term in self.terms], [self.result]
        )


class Embedding(Op, frozen=True):
    """(int64 tokens, table (tokens, width))."""

    def infer(self, tokens: Tensor, table: Tensor) -> TensorType:
        return TensorType((*tokens.shape, table.shape[1]), table.dtype)

    def expand(self, graph: Builder, tokens: Tensor, table: Tensor) -> Tensor:
        return graph.gather(table, tokens, 0)

    def labels(self, tokens: Tensor, table: Tensor) -> Labels:
        return Labels([range(tokens.rank)], [range(tokens.rank)])
