"""The expected bins are what Keras 3.3.3 predicted on each back end; no fixture writer has that pair."""

import io
import json

import numpy as np
import pytest

import kimport

VALUES = np.array([[-1.5, -0.9, -0.6, -0.2, 0, 0.3, 0.45, 0.9, 1.2, 1.7]], "float32")
BINS = {"jax": [0, 0, 1, 1, 1, 1, 2, 2, 2, 3], "tensorflow": [0, 1, 1, 1, 1, 1, 1, 1, 2, 2]}


def load(**options):
    layers = [
        {"class_name": "InputLayer", "config": {"name": "values", "batch_shape": [None, 10]}},
        {"class_name": "Discretization", "config": {"bin_boundaries": [-0.7, 0.4, 1.5], "dtype": "int64"}},
    ]
    config = {"class_name": "Sequential", "config": {"layers": layers}, "keras_version": "3.3.3"}
    return kimport.load(io.BytesIO(json.dumps(config).encode()), engine="onnxruntime", **options)


@pytest.mark.parametrize("backend", BINS)
def test_tensorflow_drops_fractions(backend):
    assert load(keras_backend=backend).predict(VALUES).tolist() == [BINS[backend]]


def test_unknown_back_end_is_a_warning():
    with pytest.warns(kimport.KimportWarning, match="Discretization keeps fractions"):
        load()
