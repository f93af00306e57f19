import json
import pickle
import shutil
import zipfile

import numpy as np
import pytest

import kimport
from kimport import InputError
from tests.models import CASES, arrays
from tests.pickled import FOLDER, SCIKIT_LEARNS, expected, fitted, identities, identity, instance, scaler


def load(path, **options):
    return kimport.load(path, engine="onnxruntime", **options)


@pytest.fixture(scope="module")
def same(tmp_path_factory):
    """A model that returns its input, for any shape."""
    path = identity(tmp_path_factory.mktemp("same"), 1)
    return lambda *shape, **options: load(path, input_shapes=[(None, *shape)], **options)


def assert_close(got, wanted, name=""):
    np.testing.assert_allclose(got, wanted, rtol=2e-6, atol=1e-6, err_msg=name)


@pytest.mark.parametrize("writer", SCIKIT_LEARNS)
def test_each_transformer_gives_what_its_scikit_learn_did(same, writer):
    for name, case in expected(writer).items():
        width = len(case["output"][0])
        assert_close(
            same(width, preprocess=fitted(name, writer)).predict(case["input"]), case["output"], name
        )
        if "restored" in case:
            got = same(width, postprocess=fitted(name, writer)).predict(case["output"])
            np.testing.assert_allclose(got, case["restored"], rtol=1e-5, atol=1e-5, err_msg=name)


@pytest.mark.parametrize("via", ["predict", "stored", "onnx", "torch"])
def test_every_route_carries_the_layers(tmp_path, via):
    names = ["large_mean", "by_position", "imputer_flags", "one_hot_rare", "ordinal_unknown", "one_hot", "l2"]
    names += ["yeo_johnson", "box_cox"]
    cases = [expected("sk19")[name] for name in names]
    path = identities(
        tmp_path, {name: len(case["output"][0]) for name, case in zip(names, cases, strict=True)}
    )
    model = kimport.load(path, preprocess={name: fitted(name) for name in names})
    inputs, outputs = ([np.array(case[side][-2:]) for case in cases] for side in ("input", "output"))
    assert kimport.verify(model, inputs, outputs, via=via, atol=1e-6, rtol=1e-6).ok


def test_an_unknown_category_is_an_error(same):
    with pytest.raises(InputError, match="outside its range"):
        same(2, preprocess=fitted("ordinal")).predict([[3, 0.1]])
    model = same(6, preprocess=fitted("mixed"))
    with pytest.raises(InputError, match="column 'size' holds 'XL', which is none of its categories"):
        model.predict([["a", 1, "Oslo", "XL", 2]])


def test_box_cox_takes_only_positive_values(same):
    with pytest.raises(InputError, match="outside its range"):
        same(3, preprocess=fitted("box_cox")).predict([[1, 0, 1]])


def test_columns_of_text_are_stored_and_only_what_pandas_misses_is_missing(same, tmp_path):
    case = expected("sk19")["mixed"]
    same(6, preprocess=fitted("mixed")).save(tmp_path / "m.safetensors")
    model = load(tmp_path / "m.safetensors")
    assert_close(model.predict(case["input"]), case["output"])
    rows = [["b", "NaN", city, "L", 2] for city in ("Bern", "Na", "none", "NA")]
    unknown, missing = case["output"][1][:3], case["output"][2][:3]
    assert model.predict(rows)[:, :3].tolist() == [unknown, unknown, unknown, missing]


def test_a_category_that_went_through_float32_is_found(same):
    case = expected("sk19")["ordinal"]
    assert_close(same(2, preprocess=fitted("ordinal")).predict(np.float32(case["input"])), case["output"])


def test_a_data_frame_goes_by_its_headings(same):
    class Frame(dict):
        columns, ndim = property(list), 2

        def __len__(self):
            return len(self["x"])

    case, model = expected("sk19")["named"], same(3, preprocess=fitted("named"))
    x, y, z = np.transpose(case["input"])
    assert_close(model.predict([Frame(z=z, other=y, x=x, y=y)]), case["output"])


@pytest.mark.parametrize(
    ("shape", "raw"), [((5, 3), (5, 3)), ((3, 1), (3,)), ((1, 3), (1, 3)), ((2, 3, 1), (2, 3))]
)
def test_a_scaler_finds_its_axes(same, shape, raw):
    model = same(*shape, preprocess=fitted("standard"), postprocess=fitted("standard"))
    assert model.input_shapes == [(None, *raw)]
    x = np.random.default_rng(0).normal(size=(2, *raw))
    np.testing.assert_allclose(model.predict(x), x.reshape(2, *shape), atol=1e-4)


def test_steps_run_in_order_and_a_column_can_be_chosen(same, tmp_path):
    (tmp_path / "a").write_bytes(
        scaler([1, 2], [2, 4], feature_names_in_=np.array(["open", "close"], object))
    )
    (tmp_path / "b").write_bytes(scaler([10, 20], [1, 1]))
    model = same(2, preprocess=[tmp_path / "a", tmp_path / "b"])
    assert_close(model.predict([[3, 10]]), [[-9, -18]])
    assert_close(same(3, postprocess=f"{tmp_path / 'a'}:close").predict([[0, 1, 2]]), [[2, 6, 10]])
    with pytest.warns(kimport.KimportWarning, match="scales all of 'x' alike"):
        assert_close(same(2, preprocess=f"{tmp_path / 'a'}:1").predict([[3, 5]]), [[1, 2]])


def test_what_does_not_fit_is_refused(same, tmp_path):
    for options, words in [
        ({"preprocess": fitted("pca")}, r"'x' is \(batch, 3\), and the PCA gives 2 columns"),
        ({"preprocess": {"y": "0-1"}}, "has no input 'y'"),
        ({"preprocess": "0-1"}, "is for images"),
        ({"preprocess": fitted("label_encoder")}, "give it to --labels"),
        ({"preprocess": FOLDER / "sk19" / "all.joblib"}, "holds several"),
        ({"postprocess": fitted("l2")}, "cannot be undone"),
        ({"padding": "post"}, "are for a Tokenizer"),
    ]:
        with pytest.raises(kimport.KimportError, match=words):
            same(3, **options)
    same(3, preprocess=fitted("standard"), postprocess=fitted("standard")).save(tmp_path / "m.safetensors")
    for argument in ("preprocess", "postprocess"):
        with pytest.raises(InputError, match="in the model already"):
            load(tmp_path / "m.safetensors", **{argument: fitted("standard")})


@pytest.mark.parametrize("writer", ["k20tf", "k22tf", "tf28", "tf211", "tf213", "k3"])
def test_each_tokenizer_gives_what_its_keras_did(same, writer):
    wanted, path = expected(writer), FOLDER / writer / "tokenizers.pkl.gz"
    for name, sequences in wanted["sequences"].items():
        model = same(40, preprocess=f"{path}:{name}", padding="post")
        assert model.predict(wanted["texts"]).tolist() == [row + [0] * (40 - len(row)) for row in sequences]
    model = same(6, preprocess=f"{path}:limited", assume={"text_matrix": "tfidf"})
    assert_close(model.predict(wanted["texts"]), wanted["tfidf"])


def test_the_sides_of_padding_are_never_guessed(same, tmp_path):
    words = f"{FOLDER / 'k3' / 'tokenizers.pkl.gz'}:plain"
    texts, (the, cat, dog) = ["dog", "the cat dog"], (1, 2, 3)
    same(2, preprocess=words, padding="pre", truncating="post").save(tmp_path / "m.safetensors")
    assert load(tmp_path / "m.safetensors").predict(texts).tolist() == [[0, dog], [the, cat]]
    with pytest.warns(kimport.KimportWarning, match="--truncating"):
        assert same(2, preprocess=words, padding="post").predict(texts).tolist() == [[dog, 0], [cat, dog]]
    for length, options, error in [(2, {}, "--padding"), (None, {"padding": "pre"}, "--input-shapes")]:
        with pytest.raises(InputError, match=error):
            same(length, preprocess=words, **options)


def test_an_early_tokenizer_leaves_rare_words_out(same, tmp_path):
    """As keras_preprocessing 1.0.1 does, which Keras 2.2.0 came with."""
    settings = {"num_words": 2, "filters": "", "lower": True, "split": " ", "oov_token": "?"}
    index = {"often": 1, "rare": 2, "?": 3}
    (tmp_path / "t").write_bytes(instance("keras.preprocessing.text.Tokenizer", word_index=index, **settings))
    assert same(3, preprocess=tmp_path / "t", padding="pre").predict(["rare new often"]).tolist() == [
        [0, 3, 1]
    ]


@pytest.mark.parametrize(
    ("mode", "scaled"),
    [
        ("0-1", lambda x: x / 255),
        ("tf", lambda x: x / 127.5 - 1),
        ("caffe", lambda x: x[..., ::-1] - [103.939, 116.779, 123.68]),
        ("torch", lambda x: (x / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]),
    ],
)
def test_image_modes(same, mode, scaled):
    x = np.random.default_rng(0).integers(256, size=(2, 4, 5, 3), dtype="uint8")
    first, wanted = np.moveaxis(x, -1, 1), scaled(x.astype(float))
    np.testing.assert_allclose(same(4, 5, 3, preprocess=mode).predict(x), wanted, atol=1e-5)
    for model in (same(3, 4, 5, preprocess=mode), same(4, 5, 3, preprocess=mode, layout="channels_first")):
        np.testing.assert_allclose(model.predict(first), np.moveaxis(wanted, -1, 1), atol=1e-5)


def test_pixels_are_not_scaled_twice_unnoticed(same, tmp_path):
    same(4, 5, 3, preprocess="0-1").export(tmp_path / "m.keras")
    with pytest.raises(kimport.InputError, match="in the model already"):
        load(tmp_path / "m.keras", preprocess="0-1")
    with zipfile.ZipFile(tmp_path / "m.keras") as archive:  # as Keras saves it again, without that record
        archive.extractall(tmp_path / "again")
    (tmp_path / "again" / "metadata.json").write_text('{"keras_version": "3.16.0"}')
    with pytest.warns(kimport.KimportWarning, match="scaled twice"):
        load(tmp_path / "again", preprocess="0-1")


def test_a_case_names_its_files_and_inspect_shows_them(tmp_path):
    shutil.copy(CASES / "digits" / "model.h5", tmp_path)
    (tmp_path / "target.pkl").write_bytes(scaler([5], [2]))
    np.save(tmp_path / "input.npy", arrays("digits", "input")[0] * 255)
    np.save(tmp_path / "predictions.npy", arrays("digits", "predictions")[0] * 2 + 5)
    (tmp_path / "case.json").write_text(json.dumps({"preprocess": "0-1", "postprocess": "target.pkl"}))
    assert kimport.verify(tmp_path, engine="onnxruntime").ok
    info = kimport.inspect(tmp_path / "model.h5", preprocess="0-1", postprocess=tmp_path / "target.pkl")
    assert "pixels from 0 to 255" in info.summary()
    assert "StandardScaler" in info.summary()
    assert "does not fit" in kimport.inspect(tmp_path / "model.h5", postprocess=fitted("pca")).problems[0]


def test_a_model_with_a_scaler_pickles_and_works_under_jit(same):
    import jax

    case = expected("sk19")["standard"]
    model = pickle.loads(pickle.dumps(same(3, preprocess=fitted("standard"))))
    got = jax.jit(model.apply)(model.params, np.float32(case["input"]))
    np.testing.assert_allclose(got, case["output"], rtol=1e-4, atol=1e-4)
