"""Products of vectors, matrices and batches of them."""

import math

from kimport.graph import Builder, Extent, Tensor, resolve_axis
from kimport.layers import merging
from kimport.layers.functions import conversion as to
from kimport.layers.functions.context import Context, Untranslatable
from kimport.layers.functions.selection import dtype_range
from kimport.layers.functions.table import Table
from kimport.layers.merging import contract

TABLE = Table()
offer = TABLE.offer


@offer("{tf,ops,T}.tensordot", "a|x1, b|x2, axes")
@offer("ops.inner", "x1|a, x2|b", axes=(-1, -1))
def tensordot(context: Context, a: Tensor, b: Tensor, axes: object = 2) -> Tensor:
    if isinstance(axes, int):
        return contract(context.graph, a, b, [(a.rank - axes + i, i) for i in context.repeat(axes)])
    left, right = (to.integers(context, side) for side in to.items(context, axes))
    return contract(context.graph, a, b, list(zip(left, right, strict=True)))


@offer("{K,ops,T,Tensor}.dot theano.dot", "x|x1|a, y|x2|b")
def dot(graph: Builder, a: Tensor, b: Tensor) -> Tensor:
    if not a.rank or not b.rank:
        return a * b
    return matmul(graph, a, b) if b.rank <= 2 else contract(graph, a, b, [(-1, -2)])


@offer("{ops,T}.outer", "x1|a, x2|b")
def outer(graph: Builder, a: Tensor, b: Tensor) -> Tensor:
    return graph.reshape(a, [-1, 1]) * graph.reshape(b, [1, -1])


@offer("tf.{matrix_transpose,adjoint} tf1.transpose_matrix", "a, ~name, ~conjugate")
def matrix_transpose(graph: Builder, x: Tensor) -> Tensor:
    return graph.move_axis(x, -1, -2)


@offer(
    "tf.matmul",
    "a, b, transpose_a, transpose_b, adjoint_a, adjoint_b, ~a_is_sparse, ~b_is_sparse, !output_type=None,"
    " ~grad_a, ~grad_b",
)
@offer("raw.MatMul", "a, b, transpose_a, transpose_b, ~grad_a, ~grad_b")
@offer("tf1.batch_matmul raw.BatchMatMul{,V2,V3}", "x, y, adj_x, adj_y, ~grad_x, ~grad_y")
@offer("ops.matmul", "x1, x2")
def matmul(
    graph: Builder, a: Tensor, b: Tensor, transpose_a: bool = False, transpose_b: bool = False,
    adjoint_a: bool = False, adjoint_b: bool = False,
) -> Tensor:  # fmt: skip
    if b.rank == 1:
        return graph.squeeze(matmul(graph, a, graph.expand_dims(b, 1)), -1)
    if a.rank == 1:
        return graph.squeeze(matmul(graph, graph.expand_dims(a, 0), b), -2)
    a = matrix_transpose(graph, a) if transpose_a or adjoint_a else a
    return graph.matmul(a, matrix_transpose(graph, b) if transpose_b or adjoint_b else b)


@offer("tf.matvec", "a, b, transpose_a, adjoint_a, ~a_is_sparse, ~b_is_sparse")
def matvec(
    graph: Builder, a: Tensor, b: Tensor, transpose_a: bool = False, adjoint_a: bool = False
) -> Tensor:
    column = graph.expand_dims(b, -1)
    return graph.squeeze(matmul(graph, a, column, transpose_a or adjoint_a), -1)


@offer("K.batch_dot")
def batch_dot(context: Context, x: Tensor, y: Tensor, axes: list[int] | None = None) -> Tensor:
    if not context.backend_conventions().batch_dot_keeps_batch and not axes and x.rank > y.rank == 2:
        raise Untranslatable("without axes, Theano sums over the batch axis of the second operand")
    axes = axes or [x.rank - 1, max(y.rank - 2, 1)]
    multiply = merging.batch_matmul if context.semantics.batch_dot == "matmul" else merging.batch_dot
    return context.graph.extend(multiply(context.graph, x, y, (axes[0], axes[-1])), 2)


@offer("T.batched_dot", "a|x, b|y")
def batched_dot(graph: Builder, a: Tensor, b: Tensor) -> Tensor:
    return contract(graph, a, b, [(-1, max(b.rank - 2, 1))], batch=1)


@offer("{tf,ops}.einsum raw.Einsum", "equation|subscripts, ~optimize")
def einsum(context: Context, equation: str, *operands: Tensor) -> Tensor:
    if all(x.value is not None for x in operands):  # computed at once, with a loop over every letter
        context.spend(math.prod(x.value.size for x in operands if x.value is not None) // 100_000)
    return context.graph.einsum(equation, *operands)


@offer("{tf,ops}.cross raw.Cross", "a|x1, b|x2, !axisa=-1, !axisb=-1, !axisc=-1, !axis=-1")
def cross(graph: Builder, a: Tensor, b: Tensor) -> Tensor:
    def turned(x: Tensor, by: int) -> Tensor:
        return graph.gather(x, graph.constant([(i + by) % 3 for i in range(3)]), -1)

    return turned(a, 1) * turned(b, 2) - turned(a, 2) * turned(b, 1)


def offsets(graph: Builder, rows: Extent, columns: Extent) -> Tensor:
    """Each cell's column minus its row."""
    return graph.range(columns) - graph.expand_dims(graph.range(rows), 1)


@offer("{ops,T}.tril", "x|m, k=0", lowest=None)
@offer("{ops,T}.triu", "x|m, k=0", highest=None)
def _band(graph: Builder, x: Tensor, lowest: int | None, highest: int | None) -> Tensor:
    offset = offsets(graph, graph.size(x, -2), graph.size(x, -1))
    zero = graph.constant(0, x.dtype)
    x = x if lowest is None else graph.where(offset >= lowest, x, zero)
    return x if highest is None else graph.where(offset <= highest, x, zero)


@offer("tf.band_part tf1.matrix_band_part raw.MatrixBandPart", "input, num_lower, num_upper")
def band_part(graph: Builder, x: Tensor, lower: int, upper: int) -> Tensor:
    return _band(graph, x, None if lower < 0 else -lower, None if upper < 0 else upper)


@offer("np.tril_indices", "n, k, m", comparison="less_equal")
@offer("np.triu_indices", "n, k, m", comparison="greater_equal")
def triangle_positions(
    context: Context, rows: int, k: int = 0, columns: int | None = None, *, comparison: str
) -> tuple[Tensor, ...]:
    graph = context.graph
    inside = graph.math(comparison, offsets(graph, rows, rows if columns is None else columns), k)
    return tuple(map(graph.constant, to.constant(context, inside).nonzero()))


@offer(
    "tf.diag tf1.matrix_diag raw.MatrixDiag",
    "diagonal, ~name, !k=0, !num_rows=-1, !num_cols=-1, !padding_value=0, ~align",
)
@offer("raw.MatrixDiagV{2,3}", "diagonal, !k=0, !num_rows=-1, !num_cols=-1, !padding_value=0, ~align")
def matrix_diag(graph: Builder, x: Tensor) -> Tensor:
    sizes = graph.sizes(x)
    return _band(graph, graph.broadcast_to(graph.expand_dims(x, -1), [*sizes, sizes[-1]]), 0, 0)


@offer("tf.set_diag tf1.matrix_set_diag", "input, diagonal, ~name, !k=0, ~align")
@offer("raw.MatrixSetDiag{,V2,V3}", "input, diagonal, !k=0, ~align")
def set_diag(graph: Builder, x: Tensor, values: Tensor) -> Tensor:
    on_diagonal = graph.math("equal", offsets(graph, graph.size(x, -2), graph.size(x, -1)), 0)
    return graph.where(on_diagonal, graph.expand_dims(values, -1), x)


@offer("tf.diag_part tf1.matrix_diag_part", "input, ~name, !k=0, ~padding_value, ~align", first=-2, second=-1)
@offer("{ops,T}.diagonal", "x|a, offset, axis1, axis2")
@offer("raw.MatrixDiagPart{,V2,V3}", "input, !k=0, ~padding_value, ~align", first=-2, second=-1)
def diagonal(graph: Builder, x: Tensor, offset: int = 0, first: int = 0, second: int = 1) -> Tensor:
    axes = [resolve_axis(first, x.rank), resolve_axis(second, x.rank)]
    x = graph.transpose(x, [*(axis for axis in range(x.rank) if axis not in axes), *axes])
    x = graph.slice(x, -1 if offset > 0 else -2, abs(offset))
    *leading, rows, columns = graph.sizes(x)
    steps = graph.range(graph.math("minimum", rows, columns))
    return graph.gather(graph.reshape(x, [*leading, rows * columns]), steps * (columns + 1), -1)


@offer("{ops,T}.diag", "x|v, !k=0")
def diag(graph: Builder, x: Tensor) -> Tensor:
    return matrix_diag(graph, x) if x.rank == 1 else diagonal(graph, x)


@offer("tf.trace", "x", first=-2, second=-1)
@offer("ops.trace", "x|a, offset, axis1, axis2")
def trace(graph: Builder, x: Tensor, offset: int = 0, first: int = 0, second: int = 1) -> Tensor:
    return graph.reduce("sum", diagonal(graph, x, offset, first, second), -1)


@offer(
    "ops.dot_product_attention",
    "query, key, value, bias, mask, scale, is_causal, ~flash_attention, !attn_logits_soft_cap=None",
)
def attention(
    context: Context, query: Tensor, key: Tensor, value: Tensor, bias: Tensor | None = None,
    mask: Tensor | None = None, scale: float | None = None, is_causal: bool = False,
) -> Tensor:  # fmt: skip
    graph = context.graph
    scale = to.integer(context, graph.size(key, -1)) ** -0.5 if scale is None else scale
    scores = graph.einsum("btnh,bsnh->bnts", query, key) * scale
    scores = scores if bias is None else scores + bias
    earlier = offsets(graph, graph.size(query, 1), graph.size(key, 1)) <= 0 if is_causal else None
    for allowed in (mask, earlier):
        scores = (
            scores if allowed is None else graph.where(allowed, scores, -0.7 * dtype_range(scores.dtype)[1])
        )
    return graph.einsum("bnts,bsnh->btnh", graph.softmax(scores), value)
