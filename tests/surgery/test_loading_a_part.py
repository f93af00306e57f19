"""`load(outputs=)`. The fixtures named cut_autoencoder hold its numbers against Keras, in three layouts."""

import json

import numpy as np
import pytest

import kimport
from kimport.dialects.architecture import read_architecture
from kimport.dialects.options import ReadOptions
from kimport.dialects.weights.binding import read_weights
from kimport.formats.open_model import open_model
from kimport.layers.model_graph import lower_model
from tests.models import CASES, arrays, files, layer, load, sequential, write_model
from tests.strategies import QUICK, floats

AUTOENCODER = "k3_cut_autoencoder_keras"


@pytest.mark.parametrize(
    ("case", "names"),
    [
        ("digits", ["pool", "block1_relu"]),
        ("tfk_any_length_video", "each/conv"),
        ("k22tf_nested_json", None),
    ],
)
def test_it_is_the_cut_of_the_whole_model(case, names):
    whole, x = load(case, engine=QUICK), arrays(case, "input")
    for name in [names] if names else whole.params:
        part, cut = load(case, outputs=name, engine=QUICK), whole.cut(outputs=name)
        np.testing.assert_equal(part.params, cut.params)
        np.testing.assert_equal(part.predict(x), cut.predict(x))


def test_inspect_describes_the_part():
    path, _ = files(AUTOENCODER)
    assert not kimport.inspect(path).loadable
    info = kimport.inspect(path, outputs=["encoder/mean", "side"])
    assert info.loadable
    assert info.output_shapes == [(None, 3), (None, 3)]
    assert not {"gate", "encoder/draw", "decoded"} & {row.name for row in info.layers}


def test_a_layer_before_the_cut_is_still_refused():
    with pytest.raises(kimport.UnsupportedError, match="Gate is a custom class"):
        load(AUTOENCODER, outputs="decoded")
    with pytest.raises(kimport.InputError, match="nearest names are 'encoder/mean'"):
        load(AUTOENCODER, outputs="mean")


def test_a_stored_model_is_cut_too(tmp_path):
    load("digits").save(tmp_path / "m.safetensors")
    wanted = kimport.load(tmp_path / "m.safetensors", outputs="pool").output_shapes
    assert wanted == load("digits").cut(outputs="pool").output_shapes
    assert kimport.inspect(tmp_path / "m.safetensors", outputs="pool").output_shapes == wanted


def dense(value, units=2):
    return {"kernel:0": np.full((2, units), value), "bias:0": np.zeros(units)}


@pytest.mark.parametrize(
    "stored",
    [
        {"dense_1": dense(1), "dense_2": dense(2), "dense_3": dense(3, units=7)},
        {"dense_1": dense(1), "dense_2": dense(2)},
        {"dense_3": dense(1), "dense_4": dense(2), "dense_5": dense(3)},
        {"dense_2": dense(1), "dense_3": dense(2), "dense_4": dense(3), "relu": {}},
    ],
    ids=["another head", "no head", "another build", "another build in full"],
)
def test_separate_weights_past_the_cut_are_passed_over(tmp_path, stored):
    layers = [layer("Dense", f"dense_{number}", units=2) for number in (1, 2, 3)]
    config = sequential([None, 2], *layers, layer("Activation", "relu", activation="relu"))
    (tmp_path / "model.json").write_text(json.dumps(config))
    part = kimport.load(tmp_path / "model.json", write_model(tmp_path, config, stored), outputs="dense_2")
    assert {name: own["kernel"].max() for name, own in part.params.items()} == {"dense_1": 1, "dense_2": 2}


def test_sampling_draws_from_the_distribution_that_it_is_given():
    path = CASES / AUTOENCODER / "model.keras"
    names = ["encoder/mean", "encoder/log_variance", "encoder/draw"]
    with pytest.warns(kimport.KimportWarning, match="predictions are random"):
        model = kimport.load(path, outputs=names, seed=0, engine=QUICK)
    mean, log_variance, drawn = model.predict(3 * floats(4000, 3), batch_size=4000)
    noise = (drawn - mean) / np.exp(log_variance / 2)
    assert np.abs(log_variance).mean() > 0.3  # so that another formula would show
    np.testing.assert_allclose([noise.mean(0), noise.std(0)], [[0] * 3, [1] * 3], atol=0.05)


@pytest.mark.parametrize(
    ("case", "name"), [("k3_shared_through_wrappers", "dense"), ("k22tf_swapped_names", "sequential_1/b")]
)
def test_arrays_that_only_the_whole_model_can_place_are_never_guessed(case, name):
    np.testing.assert_equal(load(case, outputs=name).params[name], load(case).params[name])
    with open_model(*files(case), kimport.Limits()) as file, pytest.raises(kimport.KimportError):
        part = read_architecture(file, ReadOptions(), name)
        read_weights(part, lower_model(part.network).weights)
