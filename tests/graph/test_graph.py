"""The builder and the passes, against NumPy."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from kimport.graph import Builder, ShapeError, TensorType, ops
from kimport.graph.passes import expand, rewrite, rows_are_independent, specialize, with_layout

ENDS = st.none() | st.integers(-7, 7)


def evaluate(graph, x):
    """Run a graph by folding it, with its input as a constant."""
    static = specialize(expand(graph, lambda node: False), [TensorType.of(x)])
    given = static.inputs[0]

    def rule(builder, node, inputs):
        return builder.emit(
            node.op,
            *(
                builder.constant(x) if old == given else new
                for old, new in zip(node.inputs, inputs, strict=True)
            ),
        )

    y = rewrite(static, rule).outputs[0]
    return x if isinstance(y.node.op, ops.Input) else y.value


def graph_of(function, shape):
    builder = Builder()
    x = builder.input("x", shape, "float32")
    return builder.finish([x], [function(builder, x)])


@given(ENDS, ENDS, st.integers(-3, 3).filter(bool), st.integers(1, 6))
def test_slices_follow_python(start, stop, step, size):
    x = np.arange(size, dtype="float32")
    graph = graph_of(lambda builder, x: builder.slice(x, 0, start, stop, step), (None,))
    np.testing.assert_array_equal(evaluate(graph, x), x[start:stop:step])


@given(st.lists(st.permutations(range(4)), min_size=2, max_size=2), st.integers(0, 3), st.booleans())
def test_sinking_transposes_keeps_the_result(orders, axis, keepdims):
    def function(builder, x):
        y = builder.pad(builder.transpose(x, orders[0]), [(0, 1), (0, 0), (2, 0), (0, 0)])
        y = builder.transpose(builder.concat([y, y * builder.range(builder.size(y, -1))], axis), orders[1])
        return builder.reduce("sum", builder.flip(y, axis), axis, keepdims=keepdims)

    x = np.arange(24, dtype="float32").reshape(2, 1, 3, 4)
    graph = graph_of(function, (None, 1, 3, 4))
    moved = with_layout(graph, channels_last=False)
    np.testing.assert_array_equal(evaluate(moved, x), evaluate(graph, x))
    assert sum(isinstance(node.op, ops.Transpose) for node in moved.nodes) <= 1


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (lambda b, x: b.softmax(x * 2), True),
        (lambda b, x: b.reshape(b.softmax(b.reshape(x, [-1, 2])), [b.size(x, 0), 6]), True),
        (lambda b, x: b.transpose(b.reduce("sum", b.transpose(x, [1, 0]), 0, keepdims=True), [1, 0]), True),
        (lambda b, x: b.concat([x, b.full([b.size(x, 0), 1], 1, "float32")], 1), True),
        (lambda b, x: x - b.reduce("mean", x, 0), False),
        (lambda b, x: x / b.size(x, 0), False),
        (lambda b, x: x + b.expand_dims(b.range(b.size(x, 0)), 1), False),
        (lambda b, x: b.matmul(x, b.transpose(x, [1, 0])), False),
        (lambda b, x: b.flip(x, 0), False),
        (lambda b, x: b.reshape(x, [-1, 3]), False),
        (lambda b, x: b.reshape(b.softmax(b.reshape(x, [6, -1])), [-1, 6]), False),
        (lambda b, x: x + b.random("normal", b.sizes(x), "float32"), False),
    ],
)
def test_which_graphs_keep_rows_apart(function, expected):
    assert rows_are_independent(graph_of(function, (None, 6)), [TensorType((4, 6), "float32")]) is expected


def test_reshape_works_out_a_size_beside_an_unknown_batch():
    assert graph_of(lambda b, x: b.reshape(x, [b.size(x, 0), -1, 2]), (None, 3, 4)).outputs[0].shape == (
        None,
        6,
        2,
    )
    with pytest.raises(ShapeError, match="12 values, not 5"):
        graph_of(lambda b, x: b.reshape(x, [b.size(x, 0), 5]), (None, 3, 4))


def test_a_loop_body_holds_only_what_changes():
    def function(builder, x):
        def body(carries, steps):
            return [carries[0] + steps[0] * builder.math("exp", builder.reduce("sum", x, 1))]

        return builder.scan(body, [builder.reduce("max", x, 1)], [x])[0]

    (loop,) = (node.op for node in graph_of(function, (None, None, 2)).nodes if isinstance(node.op, ops.Scan))
    assert [node.op.function for node in loop.body.nodes] == ["multiply", "add"]
