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


def hide(module):
    """Make importing it fail, as if it were not installed."""
    sys.modules[module] = None


def open_kimport(folder, shape):
    import kimport

    return kimport.load(folder / "model.h5").predict


def open_onnxruntime(folder, shape):
    import onnxruntime

    session = onnxruntime.InferenceSession(folder / "model.onnx", providers=["CPUExecutionProvider"])
    return lambda x: session.run(None, {"x": x})[0]


def open_openvino(folder, shape):
    hide("openvino.tools.ovc")  # its converter, which reports every import over the network
    import openvino

    core = openvino.Core()
    model = core.read_model(folder / "model.onnx")
    model.reshape(list(shape))
    # Its default is bfloat16 where the processor has that.
    request = core.compile_model(model, "CPU", {"INFERENCE_PRECISION_HINT": "f32"}).create_infer_request()
    return lambda x: request.infer(x, share_inputs=True)[0]


def open_keras(folder, shape):
    hide("tensorflow")  # Keras loads it wherever it is installed, also on JAX
    os.environ["KERAS_BACKEND"] = "jax"
    import keras

    return keras.saving.load_model(folder / "model.keras", compile=False).predict_on_batch


def open_tf_keras(folder, shape):
    import tensorflow as tf
    import tf_keras

    model = tf_keras.models.load_model(folder / "model.h5", compile=False)
    function = tf.function(lambda x: model(x, training=False))
    return lambda x: function(x).numpy()


ENGINES = {
    "kimport": open_kimport,
    "onnxruntime": open_onnxruntime,
    "openvino": open_openvino,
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


def peak_bytes(usage):
    return usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def serve(engine, folder, batch):
    x, expected = (np.load(folder / name)[:batch] for name in ("input.npy", "expected.npy"))
    predict = ENGINES[engine](folder, x.shape)
    y = predict(x)
    peak = peak_bytes(resource.getrusage(resource.RUSAGE_SELF))
    error = np.abs(y - expected).max() / np.abs(expected).max() if y.shape == expected.shape else np.inf
    print(json.dumps({"peak_bytes": peak, "error": float(error)}), flush=True)
    for line in sys.stdin:
        print(json.dumps(time_calls(predict, x, float(line))), flush=True)


if __name__ == "__main__":
    serve(sys.argv[1], Path(sys.argv[2]), int(sys.argv[3]))
