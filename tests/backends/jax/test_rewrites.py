"""Each rewrite, alone, against the plain lowering."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kimport import InputError
from kimport.backends.jax import rewrites
from kimport.backends.jax.rewrites.winograd import best_tile
from kimport.graph import TensorType, ops, passes
from kimport.graph.ops.recurrence import GATE_COUNTS
from tests.backends.jax.support import Sketch

RANKS = st.integers(1, 3)
PAIRS = st.tuples(st.integers(0, 2), st.integers(0, 2))


def each(draw, rank, low, high):
    return tuple(draw(st.integers(low, high)) for _ in range(rank))


def any_conv(draw, g, x, filters, window, **fixed):
    rank = len(window)
    options = {
        "strides": each(draw, rank, 1, 3),
        "dilations": each(draw, rank, 1, 2),
        "padding": draw(st.just("same") | st.tuples(*[PAIRS] * rank)),
        "bias": draw(st.booleans()),
    }
    return g.conv(x, filters, window, **options | fixed)


def images(draw, g, rank, channels, last=True):
    space = each(draw, rank, 5, 8)
    return g.normal(2, *space, channels) if last else g.normal(2, channels, *space)


def channels_last(draw, g):
    rank = draw(RANKS)
    y = any_conv(draw, g, images(draw, g, rank, 3, last=False), 4, each(draw, rank, 1, 3), last=False)
    return g.softmax(g.batch_norm(y, last=False), 1)


def fold_batch_norm(draw, g):
    rank, last, kind = (
        draw(RANKS),
        draw(st.booleans()),
        draw(st.sampled_from(["conv", "transposed", "dense"])),
    )
    x = images(draw, g, rank, 4, last or kind == "dense")
    if kind == "conv":
        y = any_conv(
            draw, g, x, 4, each(draw, rank, 1, 3), last=last, groups=draw(st.sampled_from([1, 2, 4]))
        )
    elif kind == "transposed":
        op = ops.ConvTranspose((2,) * rank, (1,) * rank, ((0, -1),) * rank, channels_last=last)
        y = g.apply(op, x, g.weight(4, 4, *[2] * rank), g.weight(4))
    else:
        y = g.linear(x, g.weight(4, 3))
    return g.batch_norm(y, last=last or kind == "dense", gamma=draw(st.booleans()), beta=draw(st.booleans()))


def merge_padding(draw, g):
    rank, last = draw(RANKS), draw(st.booleans())
    pads = [(1, 2), *(draw(PAIRS) for _ in range(rank - 1))]
    x = g.pad(images(draw, g, rank, 3, last), [(0, 0), *pads, (0, 0)] if last else [(0, 0), (0, 0), *pads])
    return any_conv(draw, g, x, 2, each(draw, rank, 1, 3), last=last)


def subsample_early(draw, g):
    rank = draw(RANKS)
    x, single = images(draw, g, rank, 3), (1,) * rank
    y = g.activate("relu", any_conv(draw, g, x, 4, each(draw, rank, 1, 3), strides=single, padding="same"))
    y = g.conv(y, 3, single) + x
    y = g.activate("elu", y * g.reduce("mean", x, 1, keepdims=True) * g.weight(3) + 1, 0.5)
    strides = (2, *each(draw, rank - 1, 1, 3))
    return g.conv(y, 2, single, strides=strides) + g.conv(y, 2, single, strides=strides)


def transposed(draw, g):
    rank = draw(RANKS)
    strides = each(draw, rank, 1, 3)
    window = [s * draw(st.integers(1, 2)) for s in strides] if rank == 2 else each(draw, rank, 1, 4)
    crops = tuple((draw(st.integers(0, 2)), draw(st.integers(-3, 2))) for _ in range(rank))
    op = ops.ConvTranspose(strides, (1,) * rank, crops, channels_last=True)
    bias = g.weight(2) if draw(st.booleans()) else None
    return g.apply(op, images(draw, g, rank, 3), g.weight(3, 2, *window), bias)


def pointwise(draw, g):
    rank = draw(RANKS)
    return any_conv(draw, g, images(draw, g, rank, 3), 4, (1,) * rank)


def depthwise(draw, g):
    rank = draw(RANKS)
    filters = 3 * draw(st.integers(1, 2))
    return any_conv(draw, g, images(draw, g, rank, 3), filters, each(draw, rank, 1, 3), groups=3)


def few_terms(draw, g):
    rank = draw(RANKS)
    return any_conv(draw, g, images(draw, g, rank, 4 - rank), 5, each(draw, rank, 1, 3))


def covered_axis(draw, g):
    rank = draw(st.integers(2, 3))
    x, axis = images(draw, g, rank, 3), draw(st.integers(0, rank - 1))
    window, pads = list(each(draw, rank, 1, 3)), [draw(PAIRS) for _ in range(rank)]
    window[axis], pads[axis] = x.shape[axis + 1], (0, 0)
    dilations = tuple(1 if other == axis else 2 for other in range(rank))
    return any_conv(draw, g, x, 4, window, padding=tuple(pads), dilations=dilations)


def products_first(draw, g):
    # The last is so large that it runs image by image.
    space = draw(st.sampled_from([(600,), (20, 31), (170, 160)]))
    x, window = g.normal(2, *space, 70), each(draw, len(space), 3, 4)
    return any_conv(draw, g, x, 5, window, strides=None)


def merge_positions(draw, g):
    rank = draw(st.integers(1, 2))
    x = g.normal(2, *[9] * (rank - 1), draw(st.integers(900, 907)), draw(st.integers(1, 4)))
    window = (*[2] * (rank - 1), draw(st.integers(5, 12)))
    return any_conv(draw, g, x, draw(st.integers(1, 9)), window, dilations=(*[2] * (rank - 1), 1))


def merge_groups(draw, g):
    rank, groups = draw(st.integers(1, 2)), draw(st.sampled_from([2, 6, 8]))
    x = images(draw, g, rank, groups * draw(st.integers(2, 5)))
    return any_conv(draw, g, x, groups * draw(st.integers(1, 3)), each(draw, rank, 1, 3), groups=groups)


def volume_as_images(draw, g):
    return any_conv(draw, g, images(draw, g, 3, 3), 4, (draw(st.integers(1, 3)), 2, 3))


def winograd(draw, g):
    # The first is large enough for tiles of 4, the second has so many weights that tiles of 2 are better.
    batch, space, channels = draw(st.sampled_from([(2, each(draw, 2, 21, 25), 96), (1, (10, 10), 508)]))
    x = g.normal(batch, *space, channels)
    return any_conv(draw, g, x, channels + 3, (3, 3), strides=None, dilations=None)


def kernel_layout(draw, g):
    rank = draw(RANKS)
    return any_conv(
        draw, g, images(draw, g, rank, 4), 6, each(draw, rank, 1, 3), groups=draw(st.integers(1, 2))
    )


def spare_columns(draw, g):
    rank = draw(RANKS)
    x = images(draw, g, rank, 5)
    if draw(st.booleans()):
        return any_conv(draw, g, x, 256, each(draw, rank, 1, 3))
    return g.linear(x, g.weight(5, 512), g.weight(512) if draw(st.booleans()) else None)


def end_loops(draw, g):
    x = g.activate("relu", g.concat([g.normal(2, 9, 8, 16), g.normal(2, 9, 8, 5)], -1) + g.weight(21))
    return g.reshape(x, [g.size(x, 0), 9 * 8 * 21]) if draw(st.booleans()) else x


def max_pool(draw, g):
    rank = draw(RANKS)
    padding = draw(st.sampled_from(["same", ((0, 0),) * rank, ((1, 0),) * rank]))
    op = ops.Pool("max", each(draw, rank, 2, 3), each(draw, rank, 1, 3), padding, channels_last=True)
    return g.apply(op, images(draw, g, rank, 3) - 3)  # below zero, so that padding with zeros would show


def average_pool(draw, g):
    rank = draw(RANKS)
    window, strides = each(draw, rank, 1, 3), each(draw, rank, 1, 3)
    op = ops.Pool("average", window, strides, ((0, 0),) * rank, channels_last=True)
    return g.apply(op, images(draw, g, rank, 3))


def global_sum(draw, g):
    rank, reduction = draw(RANKS), draw(st.sampled_from(["sum", "mean"]))
    return g.reduce(reduction, images(draw, g, rank, 3), range(1, rank + 1), keepdims=draw(st.booleans()))


def global_max(draw, g):
    space = draw(st.sampled_from([(32,), (41,), (7, 9), (3, 4, 5)]))
    x = g.normal(2, *space, 70)  # so many channels that most positions hold some maximum
    return g.reduce("max", x, range(1, x.rank - 1), keepdims=draw(st.booleans()))


def recurrent(draw, g, cell, rows, gate):
    def maybe(make, *sizes):
        return make(*sizes) if draw(st.booleans()) else None

    steps, width = draw(st.integers(1, 30)), 4 * GATE_COUNTS[cell]
    reset_after = cell == "gru" and draw(st.booleans())
    op = ops.Recurrent(cell, ops.Activation("tanh"), gate, reset_after, reverse=draw(st.booleans()))
    bias = maybe(g.weight, *[2] * reset_after, width)
    x, weights = g.normal(rows, steps, 5), [g.weight(5, width), g.weight(4, width), bias]
    mask = maybe(lambda: g.normal(rows, steps) > -0.5)
    states = maybe(g.normal, rows, 4), maybe(g.normal, rows, 4) if cell == "lstm" else None
    sequence, *last = g.emit(op, x, *weights, mask, *states)
    return g.concat([sequence, g.stack(last, 1)], 1)


def lstm_gates(draw, g):
    return recurrent(draw, g, "lstm", draw(st.sampled_from([3, 16])), ops.Activation("sigmoid"))


def project_in_loop(draw, g):
    cell = draw(st.sampled_from(["gru", "lstm", "simple"]))
    return recurrent(draw, g, cell, 16, ops.Activation("hard_sigmoid", 0.2))


def elu_by_tanh(draw, g):
    return g.activate(draw(st.sampled_from(["elu", "selu"])), 5 * g.normal(2, 100), draw(st.floats(0.5, 2)))


def operations(g, outputs, enabled):
    static = passes.specialize(g.graph(*outputs), [TensorType.of(x) for x in g.arrays])
    return [(type(node.op), node.types) for node in rewrites.tune(static, frozenset(enabled)).nodes]


def assert_same_as_plain(g, outputs, without, tolerance=1e-5):
    tuned, plain = (g.runner(*outputs, without=names).run(g.arrays) for names in (without, ["all"]))
    for got, expected in zip(tuned, plain, strict=True):
        assert got.dtype == expected.dtype
        got, expected = got.astype(float), expected.astype(float)
        np.testing.assert_allclose(got, expected, rtol=0, atol=tolerance * np.nanmax(np.abs(expected)))


@pytest.mark.parametrize("name", rewrites.GRAPH_REWRITES)
@settings(max_examples=8)
@given(data=st.data())
def test_a_rewrite_changes_the_graph_but_not_its_numbers(name, data):
    g = Sketch()
    y = globals()[name](data.draw, g)
    assert operations(g, [y], [name]) != operations(g, [y], [])
    assert_same_as_plain(g, [y], without=set(rewrites.GRAPH_REWRITES) - {name})


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-5), ("float64", 1e-12), ("bfloat16", 0.05)])
def test_all_rewrites_together(dtype, tolerance):
    g = Sketch(dtype)
    x = g.activate("relu", g.batch_norm(g.conv(g.normal(2, 3, 60, 57), 48, (3, 3), last=False), last=False))
    x = g.apply(ops.Pool("max", (3, 3), (2, 2), "same", channels_last=False), x)
    x = g.conv(g.pad(x, [(0, 0), (0, 0), (1, 0), (0, 1)]), 48, (3, 3), last=False) + g.weight(48, 1, 1)
    x = g.conv(g.conv(x, 48, (3, 3), groups=48, last=False), 8, (1, 1), strides=(2, 2), last=False)
    assert_same_as_plain(g, [x, g.reduce("mean", x, (2, 3))], (), tolerance)


def test_spare_columns_of_winograd_and_of_an_lstm_are_dropped():
    g = Sketch()
    op = ops.Recurrent("lstm", ops.Activation("tanh"), ops.Activation("sigmoid"))
    steps = g.emit(
        op, g.normal(2, 3, 5), g.weight(5, 256), g.weight(64, 256), g.weight(256), None, None, None
    )
    outputs = [g.conv(g.normal(2, 15, 17, 64), 256, (3, 3)), *steps]
    widths = [types[0].shape[-1] for kind, types in operations(g, outputs, rewrites.NAMES) if kind is ops.Pad]
    assert widths.count(272) == 4
    assert_same_as_plain(g, outputs, ())


def test_both_tile_sizes_are_tested_and_small_layers_stay_direct():
    assert (best_tile(2, (19, 21), 96, 99), best_tile(1, (10, 10), 508, 511)) == (4, 2)
    assert best_tile(1, (8, 8), 16, 16) is None


def test_batch_norm_over_another_axis_is_not_folded():
    g = Sketch()
    y = g.batch_norm(g.linear(g.normal(2, 4, 4), g.weight(4, 4)), last=False)
    assert_same_as_plain(g, [y], ())


@pytest.mark.parametrize(("mode", "value"), [("constant", 2), ("reflect", 0)])
def test_padding_with_anything_but_zeros_is_not_merged(mode, value):
    g = Sketch()
    x = g.pad(g.normal(2, 6, 3), [(0, 0), (2, 1), (0, 0)], mode, value)
    assert_same_as_plain(g, [g.conv(x, 2, (3,))], ())


@pytest.mark.parametrize("other", ["result", "other stride", "wider window", "padded", "other layout"])
def test_a_tensor_is_not_subsampled_where_more_of_it_is_read(other):
    g = Sketch()
    y = g.activate("relu", g.conv(g.normal(2, 9, 4), 4, (3,)))
    second = {
        "result": lambda: y,
        "other stride": lambda: g.conv(y, 2, (1,), strides=(3,)),
        "wider window": lambda: g.conv(y, 2, (2,), strides=(2,)),
        "padded": lambda: g.conv(y, 2, (1,), strides=(2,), padding=((1, 0),)),
        "other layout": lambda: g.conv(y, 2, (1,), strides=(2,), last=False),
    }[other]()
    assert_same_as_plain(g, [g.conv(y, 2, (1,), strides=(2,)), second], ())


def test_nan_survives_pooling_and_stays_in_its_row():
    g = Sketch()
    x = g.normal(2, 24, 24, 64)
    g.arrays[0][0, 5, 5, 0] = np.nan
    pooled, convolved = g.run(
        g.apply(ops.Pool("max", (2, 2), (2, 2), "same", channels_last=True), x), g.conv(x, 64, (3, 3))
    )
    assert np.argwhere(np.isnan(pooled)).tolist() == [[0, 2, 2, 0]]
    assert np.isnan(convolved[0, 4:7, 4:7]).all()
    assert np.isfinite(convolved[0, 8:]).all() and np.isfinite(convolved[1]).all()


@pytest.mark.parametrize("platform", ["gpu", "tpu"])
def test_other_devices_get_only_the_rewrites_that_save_work(platform):
    assert rewrites.for_platform(platform) == {"fold_batch_norm", "merge_padding", "subsample_early"}


def test_the_environment_switches_rewrites_off(monkeypatch):
    monkeypatch.setenv("KIMPORT_WITHOUT_REWRITES", "winograd, chunks")
    assert rewrites.switched_off(None) == {"winograd", "chunks"}
    monkeypatch.setenv("KIMPORT_WITHOUT_REWRITES", "vinograd")
    with pytest.raises(InputError, match=r"no rewrite 'vinograd'.*'winograd'"):
        rewrites.switched_off(None)


def test_rewrites_work_inside_a_loop_small_enough_to_become_one_kernel():
    g = Sketch()
    kernel, op = g.weight(1, 1, 2), ops.Conv((1,), (1,), "same", channels_last=True)

    def body(carries, steps):
        return [g.apply(op, carries[0], kernel, None) + steps[0]]

    assert_same_as_plain(g, g.scan(body, [g.normal(1, 3, 1)], [g.normal(1, 9, 3, 1)]), ())
