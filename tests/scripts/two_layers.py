"""The weights of Dense(3) and Dense(2) on four features, and the start of a script that builds them."""

import json

import h5py
import numpy as np

RNG = np.random.default_rng(0)
SHAPES = {"dense_7": {"kernel": (4, 3), "bias": (3,)}, "dense_8": {"kernel": (3, 2), "bias": (2,)}}
ARRAYS = {
    layer: {name: RNG.normal(size=shape).astype("float32") for name, shape in shapes.items()}
    for layer, shapes in SHAPES.items()
}
X = RNG.normal(size=(5, 4)).astype("float32")
FUNCTIONS = {"tanh": np.tanh, "relu": lambda x: np.maximum(x, 0)}
START = """
import os, sys, argparse, json, numpy as np, pandas as pd, mystery
from tensorflow.keras import Model, Sequential, Input
from tensorflow.keras.layers import *
data = pd.read_csv("missing.csv")
def net(act="tanh", units=3):
    return Sequential([Dense(units, activation=act, input_shape=(4,)), Dense(2)])
"""


def write_weights(path, layers, config=None):
    """As Keras 2.8 does. With a config, it is a whole model's file."""
    writer = {"keras_version": "2.8.0", "backend": "tensorflow"}
    with h5py.File(path, "w") as file:
        root = file.create_group("model_weights") if config else file
        if config:
            file.attrs.update(writer, model_config=json.dumps(config))
        root.attrs.update(writer, layer_names=np.array(list(layers), "S"))
        for layer, arrays in layers.items():
            named = {f"{layer}/{name}:0": array for name, array in arrays.items()}
            group = root.create_group(layer)
            group.attrs["weight_names"] = np.array(list(named), "S")
            group.update(named)


def activation_of(model):
    (first, b), (second, c) = (arrays.values() for arrays in ARRAYS.values())
    y = model.predict(X)
    return [name for name, f in FUNCTIONS.items() if np.allclose(y, f(X @ first + b) @ second + c, atol=1e-5)]
