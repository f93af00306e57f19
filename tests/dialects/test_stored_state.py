"""A SavedModel's recurrent state. tests/test_fixtures.py holds its numbers on every route."""

import pickle
from functools import partial
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest

import kimport
from kimport.graph.ops import stored_state

CASE = Path(__file__).parents[2] / "fixtures" / "cases" / "tf23_resumed_state"
X = np.load(CASE / "input.npy")


def test_reset_states_gives_zeros_and_not_the_stored_state():
    model = kimport.load(CASE / "model.zip", engine="onnxruntime")
    resumed = np.load(CASE / "predictions.npz")["arr_0"]
    np.testing.assert_allclose(model.apply(model.params, X)[0], resumed, atol=1e-5)
    from_zeros = kimport.load(CASE / "model.zip", CASE / "model.zip", engine="onnxruntime")
    expected = from_zeros.predict(X)[0]  # as after Keras's load_weights
    assert np.abs(expected - resumed).max() > 1e-2
    model.reset_states()
    np.testing.assert_allclose(pickle.loads(pickle.dumps(model)).predict(X)[0], expected, atol=1e-6)
    np.testing.assert_allclose(model.predict(X)[0], expected, atol=1e-6)


@pytest.mark.parametrize("target", ["onnx", "torch"])
def test_one_row_of_state_is_not_spread_over_a_batch(target, tmp_path):
    """Keras and `predict` fail too."""
    model = kimport.load(CASE / "model.zip", engine="onnxruntime")
    model.export(tmp_path / "export", to=target)
    run = partial(import_module(f"kimport.backends.{target}").run, tmp_path / "export")
    row = [state[:1] for state in stored_state(model.graph)]
    resumed = np.load(CASE / "predictions.npz")["arr_0"]
    np.testing.assert_allclose(run([X[:1], *row])[0], resumed[:1], atol=1e-5)
    with pytest.raises(kimport.InputError, match=r"reshaped|is invalid for input"):
        run([X, *row])
