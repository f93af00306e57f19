"""Small model files around a Lambda, as Keras writes them, with this Python's bytecode."""

import io
import json

import kimport
from tests.lambdas.compiled import encoded, marshalled

UNWRAPPED = ("TFOpLambda", "InstanceProperty", "ClassMethod")


def stored(source, defaults=None, closure=None, filename="train.py"):
    return [encoded(marshalled(source, filename)), defaults, closure]


def model_file(
    config, shape=(None, 4), class_name="Lambda", version="2.8.0", backend="tensorflow", keywords=None
):
    layers = [
        {"class_name": "InputLayer", "name": "x", "config": {"name": "x", "batch_input_shape": shape}},
        {
            "class_name": class_name,
            "name": "code",
            "config": {"name": "code", "trainable": True, **config},
            "inbound_nodes": [
                [["x", 0, 0, keywords or {}]] if class_name not in UNWRAPPED else ["x", 0, 0, keywords or {}]
            ],
        },
    ]
    network = {
        "name": "model",
        "layers": layers,
        "input_layers": [["x", 0, 0]],
        "output_layers": [["code", 0, 0]],
    }
    whole = {"class_name": "Model", "config": network, "keras_version": version, "backend": backend}
    return io.BytesIO(json.dumps(whole).encode())


def lambda_file(function, shape=(None, 4), arguments=None, **writer):
    function = stored(function) if isinstance(function, str) else function
    return model_file(
        {"function": function, "function_type": "lambda", "arguments": arguments or {}}, shape, **writer
    )


def load_lambda(function, shape=(None, 4), arguments=None, version="2.8.0", **options):
    return kimport.load(lambda_file(function, shape, arguments, version=version), **options)
