"""Files whose parts disagree, or that lack a setting. The references are those of fixtures/cases."""

import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest

import kimport
from tests.lambdas.building import model_file

FIXTURES = Path(__file__).parents[2] / "fixtures"
OLD = FIXTURES / "cases" / "k22tf_default_gates"
X, EXPECTED = np.load(OLD / "input.npy"), np.load(OLD / "predictions.npy")


def with_old_weights(architecture, **assume):
    path = FIXTURES / "two_eras" / architecture
    return kimport.load(path, OLD / "weights.h5", assume=assume, engine="onnxruntime")


def test_hard_sigmoid_has_the_slope_that_the_weights_were_trained_with():
    with pytest.warns(kimport.KimportWarning, match="different releases"):
        model = with_old_weights("hard.json")
    np.testing.assert_allclose(model.predict(X), EXPECTED, atol=1e-5)


@pytest.mark.filterwarnings("ignore::kimport.KimportWarning")
def test_a_default_gate_that_changed_must_be_chosen():
    with pytest.raises(kimport.UnsupportedError, match="--assume gates=hard_sigmoid"):
        with_old_weights("default.json")
    model = with_old_weights("default.json", gates="hard_sigmoid")
    np.testing.assert_allclose(model.predict(X), EXPECTED, atol=1e-5)


@pytest.mark.filterwarnings("ignore::kimport.KimportWarning")
def test_weights_in_a_whole_model_show_their_gates(tmp_path):
    whole = shutil.copyfile(OLD / "weights.h5", tmp_path / "whole.h5")
    with h5py.File(whole, "r+") as file:
        file.attrs["model_config"] = (OLD / "model.json").read_text()
    model = kimport.load(FIXTURES / "two_eras" / "default.json", whole, engine="onnxruntime")
    np.testing.assert_allclose(model.predict(X), EXPECTED, atol=1e-5)


def test_verify_names_a_wrong_gate():
    report = kimport.verify(with_old_weights("default.json", gates="sigmoid"), X, EXPECTED)
    assert report.fix == {"assume": {"gates": "hard_sigmoid"}}


def test_verify_does_not_take_a_small_fault_for_rounding():
    model = kimport.load(OLD / "model.json", OLD / "weights.h5", engine="onnxruntime")
    assert "far above this model's rounding" in str(kimport.verify(model, X, EXPECTED + 1e-3))


def test_a_vocabulary_that_is_cut_short_is_refused():
    config = {"vocabulary": [4, 7, 9], "vocabulary_size": 4}
    kimport.load(model_file(config, class_name="IntegerLookup"))
    with pytest.raises(kimport.InvalidFileError, match="3 tokens, but 4 were saved"):
        kimport.load(model_file(config | {"vocabulary": [4, 7]}, class_name="IntegerLookup"))


def test_an_unsaved_rms_scaling_is_named_and_can_be_given():
    def described(**options):
        config = {"axis": [-1], "epsilon": 1e-3, "center": True, "scale": False}
        file = model_file(config, class_name="LayerNormalization", version="3.0.5")
        return kimport.inspect(file, **options).assumptions

    assert any("--assume rms_scaling=true" in text for text in described())
    assert not described(assume={"rms_scaling": "true"})


@pytest.mark.parametrize(("size", "rows"), [("least", 7), ("greatest", 8)])
def test_an_unsaved_deconvolution_size_can_be_given(size, rows):
    config = {"nb_filter": 1, "nb_row": 3, "nb_col": 3, "subsample": [2, 2], "dim_ordering": "tf"}
    file = model_file(config | {"output_shape": [None, 7, 7, 1]}, (None, 3, 3, 1), "Deconvolution2D", "1.0.8")
    assert f"{rows}, {rows}, 1)" in kimport.inspect(file, assume={"deconvolution_size": size}).summary()


def test_a_reshape_that_keras_gave_an_extra_axis_is_refused():
    with pytest.raises(kimport.UnsupportedError, match="extra axis"):
        kimport.load(model_file({"target_shape": [-1, 2]}, (3, 4), "Reshape", "1.1.2"))
