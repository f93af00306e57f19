"""Which layers get an earlier call's training=True is as Keras 3.1, 3.8 and 3.16 show it."""

import h5py
import numpy as np
import pytest

import kimport
from tests.models import layer, write_model
from tests.scripts.two_layers import START, X

BLOCKS = """
class Block(Layer):
    def __init__(self, steps):
        super().__init__()
        self.steps, self.idle, self.drop = steps, Dropout(0.0), Dropout(0.5)
    def call(self, x, training=None):
        return self.steps(self, x, training)
class Forced(Dropout):
    def call(self, x):
        return super().call(x, training=True)
both = Block(lambda own, x, flag: own.drop(own.idle(x, training=True)))
reset = Block(lambda own, x, flag: own.drop(own.idle(x, training=True), training=flag))
sets = Block(lambda own, x, flag: own.idle(x, training=True))
reads = Block(lambda own, x, flag: own.drop(x, training=flag))
x = Input((4,))
"""
CARRIED = "training=True, which Keras 3 carries on"


@pytest.mark.parametrize(
    ("result", "version", "is_refused"),
    [
        ("both(x)", "3.8.0", True),
        ("both(x)", "3.16.0", True),
        ("reset(x)", "3.16.0", False),
        ("Dropout(0.5)(sets(x))", "3.16.0", True),
        ("Dropout(0.5)(sets(x))", "3.8.0", False),
        ("reads(Dropout(0.0)(x, training=True))", "3.16.0", True),
        ("Dropout(0.5)(Forced(0.0)(x))", "3.16.0", False),
    ],
)
def test_a_flag_that_reaches_a_later_layer_is_refused(tmp_path, result, version, is_refused):
    with h5py.File(tmp_path / "w.weights.h5", "w") as file:
        file["layers/dense/vars/0"] = np.eye(4, dtype="float32")
        file.create_group("vars")
    (tmp_path / "net.py").write_text(f"{START}{BLOCKS}model = Model(x, Dense(4, use_bias=False)({result}))")
    options = {"script": tmp_path / "net.py", "assume": {"keras_version": version}, "engine": "onnxruntime"}
    if is_refused:
        with pytest.raises(kimport.KimportError, match=CARRIED):
            kimport.load(tmp_path / "w.weights.h5", **options)
    else:
        np.testing.assert_allclose(kimport.load(tmp_path / "w.weights.h5", **options).predict(X), X)


def test_a_saved_graph_carries_the_flag_from_keras_3_16_on(tmp_path):
    def load(version, **later):
        layers = [
            {**layer("InputLayer", "x", batch_input_shape=[None, 4]), "inbound_nodes": []},
            {**layer("Dropout", "idle", rate=0.0), "inbound_nodes": [[["x", 0, 0, {"training": True}]]]},
            {**layer("Dropout", "drop", rate=0.5), "inbound_nodes": [[["idle", 0, 0, later]]]},
        ]
        ends = {"input_layers": [["x", 0, 0]], "output_layers": [["drop", 0, 0]]}
        config = {"class_name": "Functional", "config": {"name": "model", "layers": layers, **ends}}
        return kimport.load(write_model(tmp_path, config, version=version), engine="onnxruntime")

    with pytest.raises(kimport.UnsupportedError, match=CARRIED):
        load("3.16.0")
    np.testing.assert_array_equal(load("3.16.0", training=False).predict(X), X)
    np.testing.assert_array_equal(load("3.8.0").predict(X), X)
