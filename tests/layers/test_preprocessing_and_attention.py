"""What the fixtures cannot show: refusals, assumptions, batches and other image sizes."""

import io
import json
import zipfile

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import kimport
from kimport.dialects.readers.refused import REFUSED
from kimport.graph import Builder
from kimport.layers.categories import count_not_above
from tests.models import CASES, arrays, assert_outputs, layer, load, sequential


def load_one(shape, entry, dtype="float32", version="2.15.0", **options):
    """A tf.keras model of one layer without weights."""
    config = sequential(shape, entry)
    config["config"]["layers"][0]["config"]["dtype"] = dtype
    text = json.dumps({**config, "keras_version": version, "backend": "tensorflow"})
    return kimport.load(io.BytesIO(text.encode()), **options)


def rewritten(case, change):
    """A case's archive with each member passed through `change`, which returns None to leave it out."""
    result = io.BytesIO()
    with zipfile.ZipFile(CASES / case / "model.keras") as old, zipfile.ZipFile(result, "w") as new:
        for name in old.namelist():
            if (content := change(name, old.read(name))) is not None:
                new.writestr(name, content)
    result.seek(0)
    return result


def in_config(old, new):
    return lambda name, content: content.replace(old, new) if name == "config.json" else content


@pytest.mark.parametrize("name", REFUSED)
def test_foreign_code_is_refused_by_name_with_its_reason(name):
    with pytest.raises(kimport.UnsupportedError) as raised:
        load_one([None, 3], layer(name, "wrapped"))
    assert f"'wrapped' ({name}): {REFUSED[name]}" in str(raised.value)


@pytest.mark.parametrize(
    ("class_name", "config", "reason"),
    [
        ("TextVectorization", {"standardize": "clean", "vocabulary": ["a"]}, "'clean' is custom code"),
        ("TextVectorization", {"ragged": True, "vocabulary": ["a"]}, "ragged"),
        ("TextVectorization", {"output_mode": "tf_idf", "vocabulary": ["a"]}, "tf-idf weights"),
        ("StringLookup", {}, "vocabulary is not in the file"),
        ("Discretization", {"num_bins": 3}, "no bin boundaries"),
    ],
)
def test_what_is_not_in_the_file_is_refused(class_name, config, reason):
    with pytest.raises(kimport.UnsupportedError, match=reason):
        load_one([None, 1], layer(class_name, "first", **config), "string")


def test_a_vocabulary_path_is_never_opened(tmp_path):
    (tmp_path / "words.txt").write_text("cat\ndog")
    with pytest.raises(kimport.UnsupportedError, match="vocabulary is not in the file"):
        load_one([None, 1], layer("StringLookup", "words", vocabulary=str(tmp_path / "words.txt")), "string")


@pytest.mark.parametrize(
    ("class_name", "config"),
    [
        ("IntegerLookup", {"vocabulary": [4, 5, 4]}),
        ("Discretization", {"bin_boundaries": [1.0, 0.0]}),
        ("GroupNormalization", {"groups": 2, "axis": -1, "epsilon": 0.1, "center": True, "scale": True}),
        ("EinsumDense", {"equation": "abc,cd->abd", "output_shape": [None, 2]}),
        ("Hashing", {"num_bins": 0, "salt": None}),
        ("CategoryEncoding", {"num_tokens": 10**15, "output_mode": "one_hot"}),
        ("MelSpectrogram", {"fft_length": 10**9}),
    ],
)
def test_a_broken_config_names_its_layer(class_name, config):
    with pytest.raises(kimport.InvalidFileError, match="'broken'"):
        load_one([None, 3], layer(class_name, "broken", **config), version="3.16.0")


def test_an_unknown_string_is_an_error_where_keras_has_no_index_for_it():
    model = load_one(
        [None, 1], layer("StringLookup", "words", vocabulary=["cat"], num_oov_indices=0), "string"
    )
    assert model.predict([["cat"]]).tolist() == [[0]]
    with pytest.raises(kimport.InputError, match="'dog' is not in its vocabulary"):
        model.predict([["cat"], ["dog"]])


def test_a_vocabulary_written_on_windows_gives_the_same_numbers():
    def with_carriage_returns(name, content):
        return content.replace(b"\n", b"\r\n") if name.endswith("vocabulary.txt") else content

    model = kimport.load(rewritten("tfk_text_classifier", with_carriage_returns))
    assert_outputs(
        model.predict(*arrays("tfk_text_classifier", "input")), arrays("tfk_text_classifier", "predictions")
    )


def test_a_lost_vocabulary_is_refused():
    without = rewritten(
        "tfk_text_classifier", lambda name, content: None if name.endswith(".txt") else content
    )
    with pytest.raises(kimport.UnsupportedError, match=r"'vectorize'.*vocabulary is not in the file"):
        kimport.load(without)


def test_an_augmentation_that_is_forced_on_is_refused():
    forced = rewritten("k3_random_crop", in_config(b'"kwargs": {}', b'"kwargs": {"training": true}'))
    with pytest.raises(kimport.UnsupportedError, match=r"(?s)RandomFlip\): it was called with training=True"):
        kimport.load(forced)


def test_early_keras3_records_training_for_every_augmentation_and_overrides_it():
    with zipfile.ZipFile(CASES / "k38_random_crop" / "model.keras") as archive:
        assert b'"training": true' in archive.read("config.json")
    assert load("k38_random_crop").output_shapes == [(None, 9, 11, 2)] * 5


@pytest.mark.parametrize(
    ("old", "new", "reason"),
    [
        (b'"mode": "int8"', b'"mode": "gptq/4/128"', "quantized with gptq"),
        (b'"value_range": [-127, 127]', b'"value_range": [-7, 7]', "its own AbsMaxQuantizer"),
    ],
)
def test_other_quantizations_are_refused(old, new, reason):
    with pytest.raises(kimport.UnsupportedError, match=reason):
        kimport.load(rewritten("k3_int8", in_config(old, new)))


def test_quantized_weights_stay_integers_in_params():
    assert load("k3_int8").params["dense"]["kernel"].dtype == np.int8


def test_bicubic_resizing_lists_the_back_end_as_an_assumption():
    assert any("bicubic" in text for text in load("k3_resizing_options").assumptions)
    assert not any("bicubic" in text for text in load("k3_resizing_options", keras_backend="jax").assumptions)


def test_attention_across_the_batch_is_never_split():
    model, (x,) = load("tfk_attention_across_batch"), arrays("tfk_attention_across_batch", "input")
    assert_outputs(model.predict(x), arrays("tfk_attention_across_batch", "predictions"))
    assert not np.allclose(model.predict(x[:2]), model.predict(x)[:2], atol=1e-3)


@pytest.mark.parametrize("dtype", ["float16", "float64"])
def test_a_query_with_no_valid_key_gives_the_same_in_any_float_type(dtype):
    case = "tfk_multi_head_masks"
    outputs = load(case, dtype=dtype).predict(arrays(case, "input"))
    assert_outputs([y.astype("float32") for y in outputs], arrays(case, "predictions"), 0.02)


@settings(max_examples=30)
@given(st.lists(st.integers(-9, 9), max_size=20).map(sorted))
def test_the_binary_search_is_numpys(ascending):
    graph, values = Builder(), np.arange(-10, 11)
    found = count_not_above(graph, graph.constant(values), np.array(ascending, np.int64))
    assert found.value.tolist() == np.searchsorted(ascending, values, "right").tolist()
