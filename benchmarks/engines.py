"""One engine on one workload, in a process of its own: python -m benchmarks.engines ENGINE FOLDER BATCH

It prints a line of JSON at its first result. Then, for each number of seconds on standard input, it calls
the model for that long and prints how long each call took.
"""

import json
import os
import resource
import sys
import time
from pathlib import Path

import numpy as np


def open_kimport(folder):
    import kimport

    return kimport.load(folder / "model.h5").predict


def open_onnxruntime(folder):
    import onnxruntime

    session = onnxruntime.InferenceSession(folder / "model.onnx", providers=["CPUExecutionProvider"])
    return lambda x: session.run(None, {"x": x})[0]


def open_keras(folder):
    os.environ["KERAS_BACKEND"] = "jax"
    import keras

    return keras.saving.load_model(folder / "model.keras", compile=False).predict_on_batch


def open_tf_keras(folder):
    import tensorflow as tf
    import tf_keras

    model = tf_keras.models.load_model(folder / "model.h5", compile=False)
    function = tf.function(lambda x: model(x, training=False))
    return lambda x: function(x).numpy()


ENGINES = {
    "kimport": open_kimport,
    "onnxruntime": open_onnxruntime,
    "keras": open_keras,
    "tf_keras": open_tf_keras,
}


def time_calls(predict, x, seconds):
    times = []
    while sum(times) < seconds:
        start = time.perf_counter()
        predict(x)
        times.append(time.perf_counter() - start)
    return times


def serve(engine, folder, batch):
    x, expected = (np.load(folder / name)[:batch] for name in ("input.npy", "expected.npy"))
    predict = ENGINES[engine](folder)
    y = predict(x)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    error = np.abs(y - expected).max() / np.abs(expected).max() if y.shape == expected.shape else np.inf
    print(json.dumps({"peak_bytes": peak, "error": float(error)}), flush=True)
    for line in sys.stdin:
        print(json.dumps(time_calls(predict, x, float(line))), flush=True)


if __name__ == "__main__":
    serve(sys.argv[1], Path(sys.argv[2]), int(sys.argv[3]))
