"""Sublayers whose weights have equal shapes. The orders are those in which the real releases save them."""

import h5py
import numpy as np
import pytest

import kimport
from tests.scripts.two_layers import START, X, write_weights

KERNELS = np.random.default_rng(2).normal(size=(2, 4, 4)).astype("float32")
SCRIPT = """
def dense(**options):
    return Dense(4, "tanh", use_bias=False, **options)
class Net({base}):
    def __init__(self):
        super().__init__()
        {layers}
    def call(self, x, **options):
        return {second}({first}(x)) * (2 if options.get("training", {trains}) else 1)
{model}
"""


def check(weights, **parts):
    """The file's second kernel is that of the layer that runs first."""
    script = weights.with_name("net.py")
    script.write_text(START + SCRIPT.format(**{"base": "Model", "model": "Net()", "trains": True} | parts))
    y = kimport.load(weights, script=script, engine="onnxruntime").predict(X)
    np.testing.assert_allclose(y, np.tanh(np.tanh(X @ KERNELS[1]) @ KERNELS[0]), atol=1e-5)


@pytest.mark.parametrize(
    ("layers", "first", "second"),
    [
        ("self.d = {'z': dense(), 'a': dense()}", "self.d['z']", "self.d['a']"),
        ("self.a = dense(); self.b = dense(); self.a = dense()", "self.a", "self.b"),
    ],
)
def test_tf_keras_sorts_a_dict_and_lists_the_latest_assignment_last(tmp_path, layers, first, second):
    write_weights(tmp_path / "w.h5", {"p": {"kernel": KERNELS[0]}, "q": {"kernel": KERNELS[1]}})
    check(tmp_path / "w.h5", layers=layers, first=first, second=second)


def test_names_tell_a_frozen_sublayer_where_the_script_does_not(tmp_path):
    write_weights(tmp_path / "w.h5", {"net": {"dense_5/kernel": KERNELS[0], "dense_4/kernel": KERNELS[1]}})
    check(
        tmp_path / "w.h5",
        base="Layer",
        layers="self.a = dense(trainable=data.flag); self.b = dense()",
        first="self.a",
        second="self.b",
        model="Sequential([Input((4,)), Net()])",
    )


def test_keras_3_numbers_a_list_by_position(tmp_path):
    with h5py.File(tmp_path / "w.weights.h5", "w") as file:
        file.update({"a/dense/vars/0": KERNELS[0], "a/dense_1/vars/0": KERNELS[1]})
        file.create_group("vars")
    layers = "self.a = [dense()]; self.a.insert(0, dense())"
    check(tmp_path / "w.weights.h5", layers=layers, first="self.a[1]", second="self.a[0]", trains=False)
