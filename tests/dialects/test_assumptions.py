"""What a file leaves open is listed, warned about where it matters, and can be settled."""

import json

import numpy as np
import pytest

import kimport
from tests.models import layer, sequential, write_model

CONV = layer("Convolution1D", "conv", nb_filter=1, filter_length=2, bias=False, border_mode="valid")
KERNEL = np.reshape([1, 10], (2, 1, 1, 1))
X = np.reshape([1.0, 2.0], (1, 2, 1))
CORRELATED, CONVOLVED = 21, 12


def keras1_conv(folder, weight_name):
    return write_model(folder, sequential([None, 2, 1], CONV), {"conv": {weight_name: KERNEL}}, "1.2.2", None)


@pytest.mark.parametrize(
    ("name", "backend", "expected"), [("conv_W:0", "tensorflow", CORRELATED), ("conv_W", "theano", CONVOLVED)]
)
def test_weight_names_give_the_back_end_away(tmp_path, name, backend, expected):
    model = kimport.load(keras1_conv(tmp_path, name))
    assert backend in model.assumptions[0]
    assert model.predict(X).item() == expected


def test_an_open_back_end_warns_until_it_is_given(tmp_path):
    path = keras1_conv(tmp_path, "param_0")
    with pytest.warns(kimport.KimportWarning, match="keras_backend"):
        kimport.load(path)
    assert kimport.load(path, keras_backend="theano").predict(X).item() == CONVOLVED


def test_an_open_back_end_that_changes_nothing_is_not_mentioned(tmp_path):
    config = sequential([None, 1], layer("Dense", "dense", output_dim=1, bias=False))
    assert (
        kimport.load(write_model(tmp_path, config, {"dense": {"param_0": [[2]]}}, "1.2.2", None)).assumptions
        == []
    )


@pytest.mark.parametrize(
    ("version", "assume", "expected"),
    [("2.2.4", None, 0.7), ("3.8.0", None, 2 / 3), ("3.8.0", {"hard_sigmoid": "0.2"}, 0.7)],
)
def test_hard_sigmoid_follows_the_era(tmp_path, version, assume, expected):
    path = write_model(
        tmp_path,
        sequential([None, 1], layer("Activation", "gate", activation="hard_sigmoid")),
        version=version,
    )
    assert kimport.load(path, assume=assume).predict([[1.0]]).item() == pytest.approx(expected)


def test_a_missing_input_shape_comes_from_the_weights_or_the_caller(tmp_path):
    config = {
        "class_name": "Sequential",
        "config": [layer("Flatten", "flat"), layer("Dense", "dense", units=1, use_bias=False)],
    }
    path = write_model(tmp_path, config, {"dense": {"kernel:0": np.ones((6, 1))}})
    model = kimport.load(path)
    assert model.input_shapes == [(None, 6)]
    assert "input's shape" in model.assumptions[0]
    assert kimport.load(path, input_shapes=[(None, 2, 3)]).predict(np.ones((1, 2, 3))).item() == 6


@pytest.mark.parametrize("is_frozen_in_config", [True, False])
def test_names_bind_a_nested_model_whatever_its_flags_say(tmp_path, is_frozen_in_config):
    first = layer(
        "Dense", "first", units=1, activation="linear", use_bias=True, trainable=not is_frozen_in_config
    )
    inner = {
        "class_name": "Sequential",
        "config": {"name": "inner", "layers": [first, layer("Dense", "second", units=1)]},
    }
    stored = {"second/kernel:0": [[3]], "second/bias:0": [0], "first/kernel:0": [[1]], "first/bias:0": [1]}
    config = sequential([None, 1], inner)
    whole = write_model(tmp_path, config, {"inner": stored})
    (tmp_path / "model.json").write_text(json.dumps(config))
    assert kimport.load(tmp_path / "model.json", whole).predict([[1.0]]).item() == 6
    if is_frozen_in_config:
        assert kimport.load(whole).predict([[1.0]]).item() == 6
    else:  # Keras saves flags and order together, so it is the names that have changed
        with pytest.warns(kimport.KimportWarning, match="by position"):
            assert kimport.load(whole).predict([[1.0]]).item() == 4


def test_separate_weights_in_another_order_go_by_position_with_a_warning(tmp_path):
    config = sequential([None, 1], layer("Dense", "a", units=1), layer("Dense", "b", units=1))
    stored = {"b": {"kernel:0": [[3]], "bias:0": [0]}, "a": {"kernel:0": [[1]], "bias:0": [1]}}
    weights = write_model(tmp_path, config, stored)
    (tmp_path / "model.json").write_text(json.dumps(config))
    with pytest.warns(kimport.KimportWarning, match="by position"):
        assert kimport.load(tmp_path / "model.json", weights).predict([[1.0]]).item() == 4
    assert kimport.load(weights).predict([[1.0]]).item() == 6
