"""Arguments of calls, and a user's classes under the names of Keras's. fixtures/scripts/calls.py has more."""

import numpy as np
import pytest

import kimport
from tests.models import CASES, layer, sequential, write_model

X = np.arange(-6, 6, dtype="float32").reshape(1, 4, 3) / 4


def saved(class_name, **config):
    return layer(class_name, "last", trainable=True, dtype="float32", **config)


def called(entry, node):
    """A model of one call, in tf.keras's notation. `node` refers to the input as "x"."""
    source = {**layer("InputLayer", "x", batch_input_shape=[None, 4, 3]), "inbound_nodes": []}
    layers = [source, {**entry, "inbound_nodes": [node]}]
    config = {
        "name": "model",
        "layers": layers,
        "input_layers": [["x", 0, 0]],
        "output_layers": [["last", 0, 0]],
    }
    return {"class_name": "Functional", "config": config}


def load(folder, config, version="2.8.0", **options):
    return kimport.load(write_model(folder, config, version=version), engine="onnxruntime", **options)


@pytest.mark.parametrize(
    ("constant", "expected"),
    [(2.5, X - 2.5), ([[1.0, 2.0, 4.0]], X - [1, 2, 4]), ([[[1], [2], [3], [4]]], X - [[1], [2], [3], [4]])],
)
def test_a_constant_operand_is_broadcast(tmp_path, constant, expected):
    model = load(
        tmp_path, called(saved("Subtract"), [["x", 0, 0, {}], ["_CONSTANT_VALUE", -1, constant, {}]])
    )
    np.testing.assert_allclose(model.predict(np.concatenate([X, X])), np.concatenate([expected, expected]))


@pytest.mark.parametrize(
    ("node", "named"),
    [
        ([["x", 0, 0, {}], ["_CONSTANT_VALUE", -1, "text", {}]], "'text'"),
        ([["x", 0, 0, {"factor": 2}], ["x", 0, 0, {"factor": 2}]], "is given 1 by position and 'factor'"),
    ],
)
def test_an_argument_that_is_not_used_is_refused(tmp_path, node, named):
    with pytest.raises(kimport.UnsupportedError, match=named):
        load(tmp_path, called(saved("Add"), node))


def test_a_list_of_no_masks_is_no_constant_mask(tmp_path):
    entry = saved("Attention", use_scale=False, dropout=0.0)
    model = load(tmp_path, called(entry, [["x", 0, 0, {"mask": [None, None]}]] * 2))
    scores = np.exp(X[0] @ X[0].T)
    np.testing.assert_allclose(model.predict(X)[0], scores / scores.sum(1, keepdims=True) @ X[0], atol=1e-5)


@pytest.mark.parametrize(
    ("entry", "version", "sign"),
    [
        (saved("LayerNormalization", center=False, scale=False), "2.8.0", "saves axis, epsilon"),
        ({"class_name": "Softmax", "config": {}}, "2.8.0", "saves axis"),
        (saved("LeakyReLU"), "3.8.0", "saves alpha or negative_slope"),
        (saved("Flatten"), "2.8.0", "saves data_format"),
        (saved("Identity"), "2.11.0", "no such class"),
        (saved("UnitNormalization", axis=-1), "2.8.0", "no such class"),
        (saved("RMSNormalization", axis=-1, epsilon=1e-6), "3.8.0", "no such class"),
        (saved("Softmax", axis=-1), "2.0.8", "no such class"),
        ({**saved("Identity"), "module": "my.layers"}, "3.8.0", "not from a module of Keras"),
    ],
)
def test_a_class_that_does_not_fit_the_built_in_is_custom(tmp_path, entry, version, sign):
    with pytest.raises(kimport.UnsupportedError, match=f"{entry['class_name']} is a custom class.*{sign}"):
        load(tmp_path, sequential([None, 4, 3], entry), version)


def test_keras_3_leaves_out_the_default_alpha_of_elu(tmp_path):
    model = load(tmp_path, sequential([None, 4, 3], saved("ELU")), "3.8.0")
    np.testing.assert_allclose(model.predict(X), np.where(X > 0, X, np.expm1(X)), atol=1e-6)


def test_the_user_may_say_that_a_class_is_the_built_in(tmp_path):
    config = sequential([None, 4, 3], saved("ReLU"))
    model = load(tmp_path, config, custom_objects={"ReLU": kimport.layers.ReLU})
    np.testing.assert_array_equal(model.predict(X), np.maximum(X, 0))


def test_a_subclassed_model_says_that_its_call_may_be_overridden(tmp_path):
    with pytest.warns(kimport.KimportWarning, match="Stack.*overrides `call`"):
        kimport.load(CASES / "k3_sequential_subclass" / "model.keras")
    with pytest.warns(kimport.KimportWarning, match="Twice.*overrides `call`"):
        load(tmp_path, {**called(saved("Add"), [["x", 0, 0, {}]] * 2), "class_name": "Twice"})


def test_a_custom_layer_that_lists_layers_is_no_sequential(tmp_path):
    config = sequential([None, 4, 3], saved("Parallel", layers=[saved("Flatten", data_format=None)]))
    with pytest.raises(kimport.UnsupportedError, match="Parallel is a custom class"):
        load(tmp_path, config)


def test_integer_arithmetic_that_kimport_lacks_is_refused(tmp_path):
    entry = layer("LeakyReLU", "last", trainable=True, dtype="int32", negative_slope=0.5)
    with pytest.raises(kimport.UnsupportedError, match=r"'last'.*its dtype is int32"):
        load(tmp_path, sequential([None, 4, 3], entry), "3.8.0")


def test_an_input_that_early_keras3_retyped_is_refused(tmp_path):
    config = called(saved("Add"), [["x", 0, 0, {}], ["whole", 0, 0, {}]])
    whole = layer("Activation", "whole", trainable=True, dtype="int32", activation="linear")
    config["config"]["layers"].append({**whole, "inbound_nodes": [[["x", 0, 0, {}]]]})
    np.testing.assert_allclose(load(tmp_path, config, "3.16.0").predict(X), X + np.trunc(X))
    with pytest.raises(kimport.UnsupportedError, match="different dtypes read its input 'x'"):
        load(tmp_path, config, "3.1.1")


class ValidSteps(kimport.Layer, frozen=True):
    def lower(self, graph, x, mask=None):
        return x if mask is None else graph.reduce("sum", graph.to_float(mask), 1)


def test_a_layer_of_the_user_gets_the_mask_that_it_asks_for(tmp_path):
    config = sequential([None, 4, 3], layer("Masking", "masking"), saved("ValidSteps"))
    model = load(tmp_path, config, custom_objects={"ValidSteps": ValidSteps})
    np.testing.assert_array_equal(model.predict(X * [[1], [0], [1], [1]]), [3])
