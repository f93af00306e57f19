"""NaN, infinities and fill values reach the outputs that they reach in a direct computation, and no more."""

import numpy as np
import pytest

from kimport.backends.jax import apply
from kimport.graph import ops
from kimport.graph.ops.elementwise import ACTIVATIONS
from tests.backends.jax.support import Sketch

EXTREMES = [np.nan, np.inf, -np.inf, 9.97e36, -1e9, -9999]


def direct(x, kernel, groups=1):
    """A 3x3 convolution with `same` padding, in float64."""
    padded = np.pad(x.astype(float), [(0, 0), (1, 1), (1, 1), (0, 0)])
    windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), (1, 2))
    parts = zip(np.split(windows, groups, 3), np.split(kernel.astype(float), groups), strict=True)
    return np.concatenate([np.einsum("bhwcij,ocij->bhwo", *pair) for pair in parts], -1)


def assert_same(got, expected):
    sound = np.abs(expected) < 100
    np.testing.assert_allclose(got[sound], expected[sound], atol=1e-4)
    np.testing.assert_allclose(got[~sound], expected[~sound], rtol=1e-3)


@pytest.mark.parametrize(("groups", "dtype"), [(1, "float32"), (16, "float32"), (16, "float64")])
def test_one_pixel_spoils_only_the_windows_that_hold_it(groups, dtype):
    g = Sketch(dtype)
    runner = g.runner(g.conv(g.normal(1, 24, 24, 64), 64, (3, 3), groups=groups, bias=False))
    runner.run([g.arrays[0] * 1000])
    assert runner.compilations == 1  # large values alone are no reason to leave the fast form
    for value in EXTREMES:
        g.arrays[0][0, 5, 6, 0] = value
        assert_same(runner.run(g.arrays)[0], direct(g.arrays[0], g.params["layer"]["w0"], groups))
    assert runner.compilations == 2


def test_neighbours_of_a_strong_pixel_stay_within_the_tolerance_and_a_photo_stays_fast():
    g = Sketch()
    y = g.conv(g.normal(1, 24, 24, 64), 64, (3, 3), bias=False)
    x, kernel = g.arrays[0], g.params["layer"]["w0"]
    kernel /= kernel.std() * 24  # outputs of the inputs' size
    runner = g.runner(y)
    runner.run([x * np.geomspace(0.1, 1000, 24, dtype="float32")[:, None]])  # from shadow to sky
    assert runner.compilations == 1
    for place, strength in enumerate([20, 35, 90, 150, 200], 5):
        bright = x.copy()
        bright[0, place::9, place::9] *= strength
        np.testing.assert_allclose(runner.run([bright])[0], direct(bright, kernel), atol=1e-4, rtol=1e-4)
    assert runner.compilations == 2


def test_merged_positions_keep_an_extreme_value_to_its_windows():
    g = Sketch()
    runner = g.runner(g.conv(g.normal(1, 40, 41, 4), 4, (3, 3), bias=False), without=["few_terms"])
    for value in [1, *EXTREMES]:
        g.arrays[0][0, 5, 6, 0] = value
        assert_same(runner.run(g.arrays)[0], direct(g.arrays[0], g.params["layer"]["w0"]))
        assert runner.compilations == (1 if value == 1 else 2)


@pytest.mark.parametrize("reader", [*ACTIVATIONS, "pool", "largest", "softmax"])
def test_nan_shows_in_the_results_after_every_activation(reader):
    """The watch on merged positions is dropped on these grounds."""
    g = Sketch()
    x = g.given(np.float32([[[1], [np.nan], [-1]]]))
    others = {
        "pool": lambda: g.apply(ops.Pool("max", (3,), (1,), "same", channels_last=True), x),
        "largest": lambda: g.reduce("max", x, 1),
        "softmax": lambda: g.softmax(x, 1),
    }
    assert np.isnan(g.run(others[reader]() if reader in others else g.activate(reader, x, 0.5))[0]).any()


@pytest.mark.parametrize("route", ["x86_64", "arm64", "plain", "apply"])
def test_a_maximum_of_many_values_keeps_nan(route, monkeypatch):
    monkeypatch.setattr("platform.machine", lambda: route)
    g = Sketch()
    x, other = g.normal(1, 100, 101, 16), g.normal(1, 100, 101, 16)
    g.arrays[0][0, 7, 9, 3] = np.nan
    outputs = [
        g.apply(ops.Pool("max", (7, 7), (7, 7), "same", channels_last=True), x),
        g.reduce("max", x, 3),
        g.reduce("min", x, (1, 2)),
        g.reduce("mean", g.activate("relu", x), (1, 2)),
        g.reduce("sum", g.math("maximum", x, other), (1, 2)),
        g.reduce("sum", g.math("minimum", other, x), (1, 2)),
    ]
    if route == "apply":
        results = apply(g.graph(*outputs), g.params, g.arrays)
    else:
        results = g.runner(*outputs, without=["all"] if route == "plain" else ()).run(g.arrays)
    assert [np.isnan(y).sum() for y in results] == [1] * len(outputs)


@pytest.mark.parametrize("without", [["all"], ["depthwise"]])
def test_nan_stays_in_its_channel_of_a_depthwise_convolution_in_float64(without):
    g = Sketch("float64")
    y = g.conv(g.normal(1, 6, 7, 4), 8, (3, 3), groups=4, bias=False)
    g.arrays[0][0, 2, 3, 1] = np.nan
    (got,) = g.runner(y, without=without).run(g.arrays)
    assert_same(got, direct(g.arrays[0], g.params["layer"]["w0"], 4))


def test_spread_nan_is_noticed_behind_a_maximum_without_compiler_options():
    g = Sketch()
    y = g.conv(g.normal(1, 80, 81, 4), 4, (3, 3), bias=False)
    g.arrays[0][0, 5] *= 5  # the largest values lie where NaN would spread
    g.arrays[0][0, 5, 6, 0] = np.inf
    largest = g.reduce("max", g.apply(ops.Clip(-50, 50), y), 1)
    (got,) = g.runner(largest, without=["few_terms", "compiler_options"]).run(g.arrays)
    assert_same(got, direct(g.arrays[0], g.params["layer"]["w0"]).clip(-50, 50).max(1))


def test_spread_nan_is_noticed_where_a_comparison_would_hide_it():
    g = Sketch()
    y = g.conv(g.normal(1, 40, 41, 4), 4, (3, 3), bias=False)
    g.arrays[0][0, 5, 6, 0] = np.nan
    runner = g.runner(g.cast(y > -1000, "float32"), without=["few_terms"])
    (is_number,) = runner.run(g.arrays)
    assert runner.compilations == 2
    assert np.array_equal(is_number, ~np.isnan(direct(g.arrays[0], g.params["layer"]["w0"])))


def test_elu_keeps_its_digits_from_zero_to_infinity():
    g = Sketch()
    x = np.float32([[0, 3, 1e38, np.inf, -np.inf, np.nan, *-np.logspace(-30, 38, 999)]])
    (y,) = g.run(g.activate("elu", g.given(x), 1.0))
    np.testing.assert_allclose(y, np.where(x > 0, x, np.expm1(np.minimum(x, 0))), rtol=1e-6)


def test_a_value_that_arises_inside_a_loop_is_noticed():
    g = Sketch()
    x, kernel = g.normal(1, 2, 24, 24, 64), g.weight(64, 64, 3, 3)
    op = ops.Conv((1, 1), (1, 1), "same", channels_last=True)

    def body(carries, steps):
        return [carries[0], g.apply(op, g.math("exp", steps[0]) / 20, kernel, None)]

    g.arrays[0][0, 0, 5, 6, 0] = 40
    (y,) = g.run(g.scan(body, [g.normal(1, 1)], [x])[1])
    assert_same(y[0], direct(np.exp(g.arrays[0][0]) / 20, g.params["layer"]["w0"]))


def test_a_huge_weight_spoils_nothing_where_it_meets_zeros():
    g = Sketch()
    y = g.conv(g.normal(1, 24, 24, 64), 64, (3, 3), bias=False)
    g.params["layer"]["w0"][0, 0, 0, 0] = 1e20
    assert_same(g.run(y)[0], direct(g.arrays[0], g.params["layer"]["w0"]))


def test_nan_stays_in_the_window_of_a_transposed_convolution():
    g = Sketch()
    op = ops.ConvTranspose((2,), (1,), ((0, 0),), channels_last=True)
    y = g.apply(op, g.normal(1, 6, 2), g.weight(2, 1, 3), None)
    g.arrays[0][0, 2, 0] = np.nan
    assert np.flatnonzero(np.isnan(g.run(y)[0])).tolist() == [4, 5, 6]


def test_a_folded_layer_does_not_overflow_sooner():
    g = Sketch()
    y = g.activate("relu6", g.batch_norm(g.linear(g.normal(1, 2), g.weight(2, 1)), gamma=False, beta=False))
    g.params["layer"] |= {"w0": np.float32([[0.5], [-0.25]]), "w2": np.float32([1e-3])}
    g.arrays[0][:] = 3e38
    assert g.run(y)[0].item() == 6


def test_an_almost_shut_gate_lets_a_huge_memory_through():
    g = Sketch()
    op = ops.Recurrent("lstm", ops.Activation("tanh"), ops.Activation("sigmoid"))
    weights = g.weight(1, 4), g.weight(1, 4), g.constant([-50.0, -20, 0, 0])
    x, memory = g.given(np.zeros((1, 1, 1), "float32")), g.given(np.float32([[1e10]]))
    (kept,) = g.run(g.emit(op, x, *weights, None, None, memory)[2])
    np.testing.assert_allclose(kept, 1e10 * np.exp(-20), rtol=1e-4)
