import jax
import numpy as np
import pytest

import kimport
from kimport import layers as L
from tests.strategies import assert_close, case, chain, floats, rnn

TOLERANCES = {"float16": 1e-2, "bfloat16": 6e-2, "float64": 1e-12}


@pytest.mark.parametrize("dtype", TOLERANCES)
def test_every_part_works_in_every_precision(dtype):
    layers = [L.Conv(3, 2, padding="causal"), rnn("gru"), L.Dense(2, name="out")]
    model, x = chain((None, 2), *layers, engine="jax", dtype=dtype), floats(2, 6, 2)
    exact = chain((None, 2), *layers, engine="jax", dtype="float64").with_params(model.params).predict(x)
    _, state = model.step(x[:, :3], model.initial_state(2))
    found = [
        (model.step(x[:, 3:], state)[0], exact[:, 3:]),
        (model.predict_ragged([x[0, :4], x[1]])[0], exact[0, :4]),
        (model.cut(inputs="conv").predict(model.activations(x, "conv")["conv"]), exact),
    ]
    for y, expected in found:
        assert y.dtype == dtype
        assert_close(y.astype(float), expected, TOLERANCES[dtype])
    losses = [kimport.evaluate(model, x, np.ones((2, 6, 2)), loss="mse").loss]
    assert losses[0] == pytest.approx(((exact - 1) ** 2).mean(), rel=TOLERANCES[dtype])
    options = {"loss": "mse", "learning_rate": 0.05, "layers": "out", "epochs": 3, "verbose": False}
    kimport.fit(model, x, np.ones((2, 6, 2)), **options, on_epoch=lambda _, loss: losses.append(loss))
    assert losses[1] == pytest.approx(losses[0], rel=TOLERANCES[dtype]) and losses[3] < losses[1]
    assert not jax.config.jax_enable_x64


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_long_sums_neither_overflow_nor_stall(dtype):
    x, mask = np.full((1, 5000, 1), 300, "float32"), np.arange(5000)[None] < 4096
    for reduction, expected in [("average", 300), ("pnorm", 300 * 64)]:
        model = chain((None, 1), L.Masking(), L.GlobalPooling(reduction), engine="jax", dtype=dtype)
        assert float(model.predict(x, mask=mask)[0, 0]) == pytest.approx(expected, rel=1e-2)


def test_a_loaded_model_steps_in_the_precision_asked_for():
    model, inputs, expected = case("tfk_any_length_decoder", "jax", dtype="float64")
    outputs, state = model.step(inputs, model.initial_state(3))
    assert_close(outputs, expected)
    assert state["gru/state_0"].dtype == np.float64
