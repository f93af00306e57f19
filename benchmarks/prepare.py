"""Write each model for every engine, with an input and tf_keras's output for it.

Runs in the peers' environment: python -m benchmarks.prepare FOLDER MODEL...
"""

import sys
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
import tf2onnx
import tf_keras

from benchmarks.models import MODELS
from benchmarks.workloads import WORKLOADS


def give_real_weights(model, x, random):
    """Non-zero biases, and the statistics of real activations, which would otherwise vanish with depth."""
    for weight in model.weights:
        if "bias" in weight.name or "beta" in weight.name:
            weight.assign_add(random.normal(0, 0.1, weight.shape).astype("float32"))
    for layer in model.layers:
        if isinstance(layer, tf_keras.layers.BatchNormalization):
            layer.momentum = 0.0
    model(x[:8], training=True)


def write_for_peers(name, model, folder):
    twin = MODELS[name](keras)
    twin.set_weights(model.get_weights())
    twin.save(folder / "model.keras")
    signature = [tf.TensorSpec(model.input_shape, name="x")]
    function = tf.function(lambda x: model(x, training=False))
    tf2onnx.convert.from_function(function, signature, opset=17, output_path=str(folder / "model.onnx"))


def prepare(name, folder):
    tf_keras.backend.clear_session()
    tf_keras.utils.set_random_seed(0)
    random = np.random.default_rng(0)
    model = MODELS[name](tf_keras)
    batches = [workload.batch for workload in WORKLOADS if workload.model == name]
    x = random.normal(size=(max([8, *batches]), *model.input_shape[1:])).astype("float32")
    give_real_weights(model, x, random)

    folder.mkdir(parents=True, exist_ok=True)
    model.save(folder / "model.h5")
    if batches:
        write_for_peers(name, model, folder)
    np.save(folder / "input.npy", x)
    np.save(folder / "expected.npy", model(x, training=False).numpy())  # last: it marks a finished folder


if __name__ == "__main__":
    for name in sys.argv[2:]:
        prepare(name, Path(sys.argv[1], name))
