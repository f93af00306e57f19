"""Write an einsum as the matrix product that it is, which every runtime runs faster."""

import math

from kimport.graph import Builder, Tensor, ops


def contracted_axes(op: ops.Einsum) -> int:
    """For a dense layer, such as `abc,cde->abde`, the number of axes that are summed over. Otherwise 0."""
    if len(op.terms) != 2 or any(len(set(term)) < len(term) for term in op.terms):
        return 0
    left, right = op.terms
    count = len(set(left) & set(right))
    is_dense = left[-count:] == right[:count] and op.result == left[:-count] + right[count:]
    return count if is_dense and count < min(len(left), len(right)) else 0


def as_dense(builder: Builder, count: int, x: Tensor, kernel: Tensor, bias: Tensor | None = None) -> Tensor:
    """Sum over the last `count` axes of x and the first of the kernel, whose sizes are known."""
    sizes = kernel.known_shape
    rows, inner, outer = builder.sizes(x)[:-count], math.prod(sizes[:count]), math.prod(sizes[count:])
    x = builder.reshape(x, [*rows, inner]) if count > 1 else x
    bias = bias if bias is None else builder.reshape(bias, [outer])
    y = builder.linear(x, builder.reshape(kernel, [inner, outer]), bias)
    return builder.reshape(y, [*rows, *sizes[count:]]) if len(sizes) > count + 1 else y


def as_matmul(builder: Builder, op: ops.Einsum, *operands: Tensor) -> Tensor | None:
    if (count := contracted_axes(op)) and None not in operands[1].shape:
        return as_dense(builder, count, *operands)
    return _batched(builder, op, *operands) if len(operands) == 2 else None


def _batched(builder: Builder, op: ops.Einsum, a: Tensor, b: Tensor) -> Tensor | None:
    left, right = op.terms
    stack = [letter for letter in op.result if letter in left and letter in right]
    rows, columns = ([c for c in own if c not in other] for own, other in (op.terms, op.terms[::-1]))
    inner = [letter for letter in left if letter in right and letter not in stack]
    result = [*stack, *rows, *columns]
    if any(len(set(term)) < len(term) for term in op.terms) or sorted(result) != sorted(op.result):
        return None
    if not len(rows) == len(inner) == len(columns) == 1:
        return None
    if op.result.index(rows[0]) > op.result.index(columns[0]):
        return _batched(builder, ops.Einsum((right, left), op.result), b, a)
    a = builder.transpose(a, map(left.index, [*stack, *rows, *inner]))
    b = builder.transpose(b, map(right.index, [*stack, *inner, *columns]))
    return builder.transpose(builder.matmul(a, b), map(result.index, op.result))
