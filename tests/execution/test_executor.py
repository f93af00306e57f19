"""Indices out of range, the rows of a stateful model, and forks."""

import pickle
import subprocess
import sys

import numpy as np
import pytest

from kimport import InputError, fit
from kimport import layers as L
from kimport.backends import onnx, torch
from tests.lambdas.building import load_lambda
from tests.models import CASES, arrays, load
from tests.strategies import chain


def predictor(route, tmp_path, *layers):
    model = chain((2,), *layers, engine="jax" if route == "jax" else "onnxruntime")
    if route in ("jax", "onnxruntime"):
        return model, lambda x: model.predict(np.float32(x))
    model.export(tmp_path / route, to=route)
    return model, lambda x: {"onnx": onnx, "torch": torch}[route].run(tmp_path / route, [np.float32(x)])[0]


@pytest.mark.parametrize("route", ["jax", "onnxruntime", "onnx", "torch"])
@pytest.mark.parametrize("from_end", [False, True])
@pytest.mark.parametrize(
    "before", [[], [L.Rescaling(1.0, -1.0), L.Rescaling(1.0, 1.0)]], ids=["direct", "not"]
)
def test_a_token_out_of_range_is_an_error(route, from_end, before, tmp_path):
    embedding = L.Embedding(5, 3, counts_from_end=from_end, name="words")
    model, predict = predictor(route, tmp_path, *before, embedding)
    table = model.params["words"]["embeddings"]
    np.testing.assert_array_equal(predict([[-0.5, 4.5]]), table[None, [0, 4]])
    if from_end:
        np.testing.assert_array_equal(predict([[-1, -5]]), table[None, [4, 0]])
    for token in (5, -6 if from_end else -1, 2**32, np.nan, np.inf):
        with pytest.raises(
            InputError, match="cannot run" if route in ("onnx", "torch") else "'words'.*0 to 4"
        ):
            predict([[1, token]])


@pytest.mark.parametrize("engine", ["jax", "onnxruntime"])
@pytest.mark.parametrize(
    ("source", "wrong"),
    [
        ("tf.gather(tf.constant([1.0, 2.0, 3.0]), tf.cast(x, 'int32'))", [[0, 3], [0, -1]]),
        ("tf.gather_nd(tf.constant([[0.0, 1, 2], [1, 2, 3]]), tf.cast(x, 'int32'))", [[0, 3], [1, -1]]),
        ("tf.gather(x + 1, tf.cast(x, 'int32') // 2, batch_dims=1)", [[0, 4], [0, -1]]),
    ],
)
def test_a_gather_reads_no_neighbour(engine, source, wrong):
    model = load_lambda(f"lambda x: {source}", (None, 2), engine=engine)
    assert model.predict(np.array([[1, 2], [1, 2]])).max() == 3
    for row in wrong:
        with pytest.raises(InputError, match=r"'code'.*(outside its range|tokens 0 to 2)"):
            model.predict(np.array([row, [1, 2]]))


def test_fit_refuses_a_token_that_was_computed():
    model = chain((2,), L.Rescaling(2.0), L.Embedding(5, 3), L.Flatten(), L.Dense(1))
    with pytest.raises(InputError, match="outside its range 0 to 4"):
        fit(model, np.array([[1, 3]]), np.zeros((1, 1)), loss="mse")


def test_padding_need_not_become_a_valid_token():
    model = chain((None,), L.Rescaling(1.0, -1.0), L.Embedding(5, 3, counts_from_end=False), engine="jax")
    short, _ = model.predict_ragged([[1, 5], [2, 3, 4]])
    np.testing.assert_array_equal(short, model.predict(np.array([[1, 5]]))[0])


def test_each_row_of_a_stateful_model_keeps_its_own_state():
    model = load("k22tf_stateful", engine="onnxruntime")
    size = model.network.input_layers[0].shape[0]
    x = arrays("k22tf_stateful", "input")[0][:size]
    first, second, third = (model.predict(x) for _ in range(3))
    model.reset_states()
    np.testing.assert_allclose(model.predict(x[:1]), first[:1], atol=1e-6)
    model = pickle.loads(pickle.dumps(model))
    np.testing.assert_allclose(model.predict(x), [second[0], *first[1:]], atol=1e-6)
    np.testing.assert_allclose(model.predict(x[:1]), third[:1], atol=1e-6)
    np.testing.assert_allclose(model.predict(x)[1:], second[1:], atol=1e-6)
    with pytest.raises(InputError, match=f"batches of {size} rows, but the input has {size + 1}"):
        model.predict(np.concatenate([x, x[:1]]))
    with pytest.raises(InputError, match=f"batches of {size} rows, but this call's have 1"):
        model.predict(x, batch_size=1)


FORKING = """
import multiprocessing, sys, numpy as np, kimport
models = [kimport.load(sys.argv[1] + "/model.h5", engine=engine) for engine in ("jax", "onnxruntime")]
x = np.load(sys.argv[1] + "/input.npy")

def predict(index):
    try:
        return models[index].predict(x).shape[1]
    except kimport.KimportError as error:
        return "spawn" if "spawn" in str(error) else error

def in_child(index):
    with multiprocessing.get_context("fork").Pool(1) as pool:
        return pool.apply_async(predict, [index]).get(60)

print(in_child(0), predict(0), in_child(0), predict(1), in_child(1))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="other systems do not fork by default")
def test_a_forked_child_answers_or_names_spawn():
    command = [sys.executable, "-W", "ignore", "-c", FORKING, CASES / "digits"]
    assert subprocess.check_output(command, text=True).split() == ["10", "10", "spawn", "10", "10"]
