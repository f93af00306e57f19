"""What the lowering promises beyond the numbers of the fixtures: types, sums, ranges and gradients."""

import jax
import numpy as np
import pytest

from kimport import InputError
from kimport.backends.jax import apply
from kimport.backends.jax.operations import LOWERINGS
from kimport.graph import Frame, ops
from tests.backends.jax.support import Sketch
from tests.backends.long_sums import NEARLY_FLAT, long_sums


def test_every_operation_is_lowered_or_composed():
    bases = {ops.Op, ops.Pointwise, ops.Spatial}
    apart = {
        ops.Size,
        ops.Input,
        ops.State,
        ops.Weight,
        ops.Constant,
        ops.Host,
        ops.Scan,
        ops.Random,
        ops.Foreign,
    }
    kinds = {kind for kind in vars(ops).values() if isinstance(kind, type) and issubclass(kind, ops.Op)}
    assert {kind for kind in kinds - bases - apart if kind.expand is ops.Op.expand} <= set(LOWERINGS)


def test_64_bit_values_keep_their_bits():
    g = Sketch("float64")
    fine, large = g.run(g.given(np.array([1 + 1e-12])) - 1, g.given(np.array([2**40 + 1])) * 3)
    assert (fine.dtype, large.dtype) == (np.float64, np.int64)
    assert (fine[0], large[0]) == (1 + 1e-12 - 1, 3 * 2**40 + 3)


SUMS = {
    "reduce": lambda g, x: g.reduce("sum", x, (1, 2)),
    "global": lambda g, x: g.reduce("sum", x, 1),
    "cumulative": lambda g, x: g.slice(g.apply(ops.CumSum(1), x), 1, -1),
    "product": lambda g, x: g.matmul(g.transpose(x, [0, 2, 1]), x),
    "einsum": lambda g, x: g.einsum("btc,btc->b", x, x),
    "convolution": lambda g, x: g.apply(
        ops.Conv((1,), (1,), ((0, 0),), channels_last=True),
        x,
        g.constant(np.ones((1, 1, 4096)), x.dtype),
        None,
    ),
    "pool": lambda g, x: 4096 * g.apply(ops.Pool("average", (4096,), (1,), ((0, 0),), channels_last=True), x),
}


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_16_bit_sums_do_not_stall(dtype):
    g = Sketch(dtype)
    x = g.given(np.ones((1, 4096, 1), dtype))  # in 16 bits, 2048 + 1 is 2048
    results = g.run(*(make(g, x) for make in SUMS.values()))
    assert [(y.dtype.name, float(y.item())) for y in results] == [(dtype, 4096)] * len(SUMS)


def test_an_index_out_of_range_gives_nan():
    g = Sketch()
    indices = g.given(np.array([[0], [-1], [3], [-4], [2**32 + 1]]))
    table = np.array([10, 11, 12], "float32")
    rows = g.given(np.tile(table, (5, 1)))
    gathered, taken = g.run(g.gather(g.constant(table), indices, 0), g.apply(ops.TakeAlong(1), rows, indices))
    np.testing.assert_array_equal(gathered[:, 0], [10, 12, np.nan, np.nan, np.nan])
    assert taken[0, 0] == 10 and np.isnan(taken[2:]).all()


def test_empty_tensors_pass_through():
    g = Sketch()
    nothing = g.slice(g.normal(2, 4, 3), 1, 3, 1)
    empty, total = g.run(nothing, g.reduce("sum", nothing, 1))
    assert empty.shape == (2, 0, 3) and np.array_equal(total, np.zeros((2, 3)))


def test_a_users_function_sees_jaxs_usual_types_and_its_own_arrays():
    g, seen, offset = Sketch(), [], jax.numpy.arange(3.0)[None]

    def function(x):
        seen.append(jax.numpy.ones(1).dtype)
        return [x + offset]

    (y,) = g.run(g.apply(ops.Foreign(function, lambda kind: [kind]), g.normal(2, 3)))
    np.testing.assert_allclose(y, g.arrays[0] + np.arange(3))
    assert seen == [np.float32]


@pytest.fixture(scope="module")
def network():
    """Tokens through most kinds of operation, and a scalar function of weights and tokens."""
    g = Sketch()
    with g.within((Frame("stem", "Conv1D", 0),)):
        x = g.conv(
            g.apply(ops.Embedding(), g.given(np.arange(18).reshape(3, 6) % 7), g.weight(7, 3)), 4, (3,)
        )
    for reduction in ("max", "average"):
        x = g.apply(ops.Pool(reduction, (2,), (1,), "same", channels_last=True), g.activate("relu", x))
    op = ops.Recurrent("gru", ops.Activation("tanh"), ops.Activation("sigmoid"))
    _, last = g.emit(op, x, g.weight(4, 6), g.weight(2, 6), None, None, None, None)
    graph = g.graph(last)
    return g, graph, lambda params, tokens: apply(graph, params, [tokens])[0].sum()


def test_apply_works_under_jit_and_vmap(network):
    g, graph, total = network
    (tokens,), (expected,) = g.arrays, g.run(*graph.outputs)
    np.testing.assert_allclose(jax.jit(total)(g.params, tokens), expected.sum(), atol=1e-5)
    np.testing.assert_allclose(
        jax.vmap(total, (None, 0))(g.params, tokens[:, None]), expected.sum(1), atol=1e-5
    )


def test_gradients_match_finite_differences(network):
    g, _, total = network
    gradients = jax.jit(jax.grad(total))(g.params, g.arrays[0])["layer"]
    for name, weight in g.params["layer"].items():
        direction = np.random.default_rng(0).normal(size=weight.shape).astype("float32")
        up, down = (
            total({"layer": g.params["layer"] | {name: weight + step * direction}}, g.arrays[0])
            for step in (1e-3, -1e-3)
        )
        assert np.vdot(gradients[name], direction) == pytest.approx(
            float(up - down) / 2e-3, rel=0.02, abs=2e-3
        )


def test_products_ask_for_full_precision_and_carry_layer_names(network):
    g, _, total = network
    text = jax.jit(total).lower(g.params, g.arrays[0]).as_text(debug_info=True)
    products = [line for line in text.splitlines() if "hlo.dot_general" in line or "hlo.convolution" in line]
    assert products and all("HIGHEST" in line for line in products)
    assert "stem/conv_general_dilated" in text


def test_apply_names_a_weight_that_does_not_fit(network):
    g, _, total = network
    with pytest.raises(InputError, match=r"params\['layer'\]\['w0'\] is missing"):
        total({}, g.arrays[0])
    with pytest.raises(InputError, match=r"must have the shape \(7, 3\), but has \(3,\)"):
        total({"layer": g.params["layer"] | {"w0": np.ones(3)}}, g.arrays[0])


def test_float64_is_not_rounded_quietly_under_a_transformation():
    g = Sketch("float64")
    graph = g.graph(g.normal(2, 3) * g.weight(3))
    gradient = jax.grad(lambda params: apply(graph, params, g.arrays)[0].sum())
    assert apply(graph, g.params, g.arrays)[0].dtype == np.float64
    with pytest.raises(InputError, match="enable_x64"):
        gradient(g.params)
    with jax.enable_x64(True):
        np.testing.assert_allclose(gradient(g.params)["layer"]["w0"], g.arrays[0].sum(0), rtol=1e-14)


def test_a_random_graph_needs_a_key():
    g = Sketch()
    graph = g.graph(g.random("uniform", g.sizes(g.normal(2, 5)), "float32"))
    with pytest.raises(InputError, match="pass key="):
        apply(graph, {}, g.arrays)
    assert len(np.unique(apply(graph, {}, g.arrays, jax.random.key(0))[0])) == 10


@pytest.mark.parametrize("route", ["tuned", "plain", "apply"])
def test_long_sums_keep_their_digits(route):
    g = Sketch()
    outputs, expected = long_sums(g, g.given(NEARLY_FLAT))
    if route == "apply":
        results = apply(g.graph(*outputs), {}, g.arrays)
    else:
        results = g.runner(*outputs, without=["all"] if route == "plain" else ()).run(g.arrays)
    for got, exact in zip(results, expected, strict=True):
        np.testing.assert_allclose(got, exact, rtol=3e-5)


def test_a_mean_over_a_million_pixels_keeps_its_digits():
    g = Sketch()
    (mean,) = g.run(g.reduce("mean", g.given(np.full((1, 1000, 1000, 2), 0.1, "float32")), (1, 2)))
    np.testing.assert_allclose(mean, 0.1, rtol=1e-5)
