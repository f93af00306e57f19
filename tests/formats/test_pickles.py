import gzip
import io
import pickle
import random
import sys
import zlib

import numpy as np
import pytest

import kimport
from kimport.data.labels import read_labels
from kimport.formats.companions import companions_in, read_companion
from tests.formats.support import contents, copy_case
from tests.pickled import FOLDER, expected, fitted, identity, instance, scaler


@pytest.mark.parametrize("writer", ["k22tf", "tf28", "tf211", "tf213", "k3"])
def test_a_model_as_each_keras_pickles_it(writer):
    model, wanted = kimport.load(FOLDER / writer / "model.pkl.gz", engine="onnxruntime"), expected(writer)
    np.testing.assert_allclose(model.predict(wanted["input"]), wanted["output"], atol=1e-6)
    assert model.source.format.startswith("pickle")


def test_a_folder_opens_as_its_pickled_model_unless_it_has_a_keras_file(tmp_path):
    (tmp_path / "model.pkl").write_bytes(gzip.decompress((FOLDER / "tf213" / "model.pkl.gz").read_bytes()))
    (tmp_path / "scaler.pkl").write_bytes(scaler([1], [2]))
    assert kimport.load(tmp_path).output_shapes == [(None, 2)]
    identity(tmp_path, 7)
    assert kimport.load(tmp_path).output_shapes == [(None, 7)]


def test_weights_in_a_folder_count_before_a_pickled_model(tmp_path):
    case = copy_case("k22tf_nested_json", tmp_path)
    wanted = contents(case / "model.json", case / "weights.h5")
    (case / "model.pkl").write_bytes(gzip.decompress((FOLDER / "tf213" / "model.pkl.gz").read_bytes()))
    assert contents(case / "model.json", case) == wanted
    architecture = (case / "model.json").rename(tmp_path / "architecture.json")
    assert contents(architecture, case) == wanted


@pytest.mark.parametrize("writer", ["sk020", "sk19"])
def test_every_protocol_and_joblib_give_the_same_layers(writer):
    wanted = read_companion(fitted("whitened", writer))
    paths = sorted((FOLDER / writer).glob("whitened.*"))
    assert len(paths) >= 4
    assert [read_companion(str(path)) for path in paths] == [wanted] * len(paths)


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (
            instance("sklearn.linear_model._base.LinearRegression"),
            "a scikit-learn LinearRegression, not a Keras",
        ),
        (instance("__main__.Agent"), "an Agent from its author's own script"),
        (pickle.dumps({"loss": [0.5]}), "holds a dict, not a Keras model"),
        (pickle.dumps(np.ones(3)), "holds a NumPy array"),
        (instance("keras.models.Sequential", layers=[]), "Keras Sequential as live Python objects"),
        (pickle.dumps(list(range(99)))[:-9], "is truncated"),
        (b"\x80\x02X\x01\0\0\0aQ.", "refers to data outside the file"),
        (zlib.compress(pickle.dumps(list(range(999))))[:-9], "is truncated"),
        (b"\x04\x22\x4d\x18" + bytes(9), "LZ4"),
    ],
)
def test_anything_else_is_refused_by_what_it_holds(data, words):
    with pytest.raises(kimport.KimportError, match=words):
        kimport.load(io.BytesIO(data))


def test_no_name_is_imported_or_called(tmp_path):
    made = tmp_path / "made"
    for data in (f"cos\nmkdir\np0\n(V{made}\ntR.".encode(), instance("wave.Error")):
        sys.modules.pop("wave", None)
        with pytest.raises(kimport.InvalidFileError, match="not a Keras model"):
            kimport.load(io.BytesIO(data))
    assert not made.exists()
    assert "wave" not in sys.modules


def doubled(times):
    value = [1.0]
    for _ in range(times):
        value = [value, value]
    return value


def cyclic():
    value = []
    value.append(value)
    return value


@pytest.mark.parametrize(
    ("attributes", "limit"),
    [
        ({"scale_": doubled(60)}, "config_values"),
        ({"scale_": cyclic()}, "config_depth"),
        ({"copy": [0] * 9999}, "config_values"),
        ({"copy": [{} for _ in range(200)]}, "members"),
    ],
)
def test_size_and_depth_are_bounded(tmp_path, attributes, limit):
    (tmp_path / "bomb").write_bytes(instance("sklearn.preprocessing.MaxAbsScaler", **attributes))
    with pytest.raises(kimport.InvalidFileError, match=limit):
        read_companion(str(tmp_path / "bomb"), kimport.Limits(config_values=2000, members=100))


def test_what_is_referred_to_again_and_again_counts_each_time(tmp_path):
    limits, part = kimport.Limits(config_values=20_000), ("all", "passthrough", slice(None))
    columns = instance("sklearn.compose.ColumnTransformer", transformers_=[part] * 50, n_features_in_=1000)
    (tmp_path / "bomb").write_bytes(columns)
    with pytest.raises(kimport.InvalidFileError, match="config_values"):
        read_companion(str(tmp_path / "bomb"), limits)
    padded = pickle.dumps(bytes(99_999), 3)[:-1] + pickle.dumps(np.ones(1), 3)
    for name, array in (("w" * 99_999, pickle.dumps(np.ones(1))), ("w", padded)):
        groups = {"layer_names": ["a"], "a": {"weight_names": [name] * 50, name: array}}
        model = instance("keras.engine.training.Model", model_config="{}", model_weights=groups)
        with pytest.raises(kimport.InvalidFileError, match="config_values"):
            kimport.load(io.BytesIO(model), limits=limits)


def test_each_scaler_of_a_nested_dict_has_a_name(tmp_path):
    def text(word):
        return b"V" + word + b"\n"

    x, y = (scaler([mean], [1])[2:-1] for mean in (1, 2))
    inner = b"}(" + text(b"x") + x + text(b"y") + y + b"u"
    (tmp_path / "all").write_bytes(b"\x80\x02}" + text(b"scalers") + inner + b"s.")
    found = companions_in(tmp_path / "all")
    assert list(found) == [f"{tmp_path / 'all'}:scalers/{key}" for key in "xy"]
    assert [read_companion(name).layers[0].center for name in found] == [(1,), (2,)]
    with pytest.raises(kimport.InputError, match=r"as in .*all:scalers/x"):
        read_companion(f"{tmp_path / 'all'}:scalers")


def test_a_key_is_never_hashed_by_its_contents():
    deep_tuple = b"N" + b"2\x86" * 200
    with pytest.raises(kimport.InvalidFileError, match="holds a dict"):
        kimport.load(io.BytesIO(b"\x80\x02}" + deep_tuple + b"Ns."))


def test_state_that_is_not_used_is_refused_by_name(tmp_path):
    for data, words in [
        (scaler([1], [2], shrinkage_=3), "StandardScaler with shrinkage_"),
        (instance("sklearn.preprocessing.MaxAbsScaler"), "before it was fitted"),
        (instance("sklearn.impute.KNNImputer"), "scikit-learn KNNImputer, which kimport cannot"),
        (instance("keras.preprocessing.text.Tokenizer", analyzer=len), "with an analyzer"),
    ]:
        (tmp_path / "step").write_bytes(data)
        with pytest.raises(kimport.UnsupportedError, match=words):
            read_companion(str(tmp_path / "step"))


def test_joblib_arrays_of_records_and_dates_are_stepped_over():
    assert read_companion(str(FOLDER / "sk19" / "bundle.joblib") + ":scaler") == read_companion(
        fitted("standard")
    )


def test_labels(tmp_path):
    names = ["cat", "dog", "pig"]
    for writer in ("sk020", "sk19"):
        for encoder in ("label_encoder", "label_binarizer", "label_one_hot"):
            assert read_labels(tmp_path / fitted(encoder, writer)) == names
    by_name = {"pig": np.int64(2), "cat": np.int64(0), "dog": np.int64(1)}
    pairs = list(by_name.items()), list(enumerate(names))[::-1]
    for value in (names, tuple(names), np.array(names), by_name, dict(enumerate(names)), *pairs):
        for protocol in (0, 1, 5):
            (tmp_path / "labels").write_bytes(pickle.dumps(value, protocol))
            assert read_labels(tmp_path / "labels") == names
    (tmp_path / "labels").write_text("cat\ndog\npig\n")  # nearly how protocol 0 names a class
    assert read_labels(tmp_path / "labels") == names
    (tmp_path / "labels").write_bytes(pickle.dumps({0: 3, 1: 7}))
    assert read_labels(tmp_path / "labels") == ["3", "7"]
    with pytest.raises(kimport.InputError, match="StandardScaler, not a list"):
        read_labels(tmp_path / fitted("standard"))


def test_the_advice_on_several_encoders_works_for_a_compressed_file():
    path = FOLDER / "sk19" / "all.joblib"
    with pytest.raises(kimport.InputError, match="holds several") as refusal:
        read_labels(path)
    assert str(refusal.value).partition("as in ")[2].startswith(f"{path}:")


@pytest.mark.parametrize(
    ("sample", "key"),
    [
        ("sk020/whitened.protocol0", ""),
        ("sk19/whitened.protocol5", ""),
        ("sk19/whitened.joblib", ""),
        ("k3/tokenizers.pkl.gz", ":unknown"),
        ("k22tf/model.pkl.gz", None),
    ],
)
def test_a_mutated_pickle_is_read_or_refused(tmp_path, sample, key):
    data, draws, refused = (FOLDER / sample).read_bytes(), random.Random(0), 0
    data = gzip.decompress(data) if sample.endswith(".gz") else data

    def read(contents):
        (tmp_path / "file").write_bytes(contents)
        return kimport.load(tmp_path / "file") if key is None else read_companion(f"{tmp_path / 'file'}{key}")

    read(data)
    for _ in range(100):
        mutated = bytearray(data)
        mutated[draws.randrange(len(data))] = draws.randrange(256)
        try:
            read(mutated)
        except kimport.KimportError:
            refused += 1
    assert refused
