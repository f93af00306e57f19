"""A SavedModel's recurrent state. tests/test_fixtures.py holds its numbers on every route."""

import pickle
from pathlib import Path

import numpy as np

import kimport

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
