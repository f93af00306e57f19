"""The `.keras` export. The tests that run it in Keras are skipped without that."""

import json
import sys
import zipfile
from dataclasses import replace

import numpy as np
import pytest
from click.testing import CliRunner
from msgspec import structs

import kimport
from kimport.backends import keras as backend
from kimport.backends.keras.runtime import open_in_keras
from kimport.backends.keras.training import compile_config
from kimport.cli.group import kimport as command
from kimport.formats.configs.keras_config import objects
from kimport.layers.activations import ReLU
from kimport.layers.attention import Attention
from kimport.layers.images import Resizing
from kimport.layers.merging import Merge
from kimport.layers.network import Call, Input, Network, Ref
from kimport.layers.pooling import GlobalPooling, Pooling
from kimport.layers.regularization import Dropout
from kimport.layers.reshaping import Reshape, ZeroPadding
from kimport.layers.tabular import ScaleColumns
from kimport.verification.cases import Case
from tests.models import CASES, arrays, layer, load, sequential, write_model

pytestmark = pytest.mark.filterwarnings(
    "ignore::kimport.KimportWarning",
    "ignore:.*does not support masking",  # Keras says so of its own recurrent layers
)

# Between them: each compensation, each way to pass a mask, nesting, sharing, and the table of operations.
IN_KERAS = [
    "k1tf_retired_layers",
    "k20tf_text_classifier",
    "k22tf_encoder_decoder",
    "k22tf_masked_merges",
    "k22tf_masked_recurrence",
    "k22tf_nested_json",
    "k22tf_lambda_backend",
    "k22th_convolutions",
    "k22th_pooling",
    "k22th_transposed",
    "k3_dictionaries",
    "tf28_pruned_h5",
    "tfk_activation_layers",
    "tfk_any_length_decoder",
    "tfk_float64",
    "tfk_masked_frames",
    "tfk_multi_head_masks",
]


def config_of(path):
    with zipfile.ZipFile(path) as archive:
        return json.loads(archive.read("config.json"))


def layers_of(path):
    return {entry["config"].get("name"): entry for entry in config_of(path)["config"]["layers"]}


def assert_close(got, expected):
    for y, wanted in zip(got, expected, strict=True):
        np.testing.assert_allclose(y, wanted, atol=1e-4, rtol=1e-4)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "exported.keras"


@pytest.fixture
def keras(monkeypatch):
    import jax

    monkeypatch.setenv("KERAS_BACKEND", "jax")
    with jax.numpy_rank_promotion("allow"):
        yield pytest.importorskip("keras")


@pytest.fixture
def tuned(tmp_path):
    """A Keras 2 classifier with everything that only training reads."""
    rng = np.random.default_rng(0)
    common = {"activation": "tanh", "use_bias": True}
    config = sequential(
        [None, 5],
        layer("Embedding", "embed", input_dim=9, output_dim=3, mask_zero=True, trainable=False),
        layer("GRU", "read", units=4, recurrent_activation="hard_sigmoid", dropout=0.25, **common),
        layer("Dropout", "drop", rate=0.5),
        layer(
            "Dense",
            "head/1",
            units=2,
            kernel_regularizer={"class_name": "L1L2", "config": {"l1": 0.0, "l2": 0.5}},
            kernel_constraint={"class_name": "MaxNorm", "config": {"max_value": 0.25, "axis": 0}},
            bias_constraint={"class_name": "Mine", "config": {}},
            **common,
        ),
    )
    shapes = {
        "embed": {"embeddings": (9, 3)},
        "read": {"kernel": (3, 12), "recurrent_kernel": (4, 12), "bias": (12,)},
        "head/1": {"kernel": (4, 2), "bias": (2,)},
    }
    weights = {
        owner: {name: rng.normal(size=shape).astype("float32") for name, shape in own.items()}
        for owner, own in shapes.items()
    }
    write_model(tmp_path, config, weights)
    return kimport.load(tmp_path / "model.h5", engine="onnxruntime")


@pytest.mark.parametrize("case", IN_KERAS)
def test_keras_gives_the_numbers_of_the_original(keras, path, case):
    load(case).export(path)
    named = [item for item in objects(config_of(path)) if "module" in item]
    assert all(item["module"].split(".")[0] == "keras" and item["class_name"] != "Lambda" for item in named)
    assert_close(backend.run(path, arrays(case, "input")), arrays(case, "predictions"))


@pytest.mark.parametrize("case", ["k20tf_text_classifier", "k22tf_nested_json"])
def test_a_large_file_is_opened_without_drawing_kernels(keras, path, case, monkeypatch):
    load(case).export(path)
    monkeypatch.setattr("kimport.backends.keras.runtime._LARGE_BYTES", 0)
    opened = open_in_keras(path)
    dense = [item["config"] for item in objects(opened.get_config()) if item.get("class_name") == "Dense"]
    assert {config["kernel_initializer"]["class_name"] for config in dense} == {"Blank"}
    assert_close(backend.run(path, arrays(case, "input")), arrays(case, "predictions"))
    assert list(path.parent.iterdir()) == [path]


def test_a_state_goes_from_batch_to_batch(keras, path):
    load("k22tf_stateful").export(path)
    (x,) = arrays("k22tf_stateful", "input")
    calls = zip(arrays("k22tf_stateful", "predictions"), arrays("k22tf_stateful", "second_call"), strict=True)
    rows = load("k22tf_stateful").layers[0].shape[0]
    assert_close(backend.run(path, [np.concatenate([x, x])], rows), [np.concatenate(pair) for pair in calls])


def test_it_stays_the_model_that_its_owner_knows(tuned, path):
    rewritten = tuned.export(path)
    layers = layers_of(path)
    assert config_of(path)["class_name"] == "Sequential"
    assert [entry["class_name"] for entry in layers.values()][1:] == ["Embedding", "GRU", "Dropout", "Dense"]
    assert layers["embed"]["config"].items() >= {"mask_zero": True, "trainable": False}.items()
    assert (layers["read"]["config"]["dropout"], layers["drop"]["config"]["rate"]) == (0.25, 0.5)
    assert rewritten.keys() == {"read", "head/1"}
    assert "scaled by 1.2" in rewritten["read"]
    assert "constraint Mine is left out" in rewritten["head/1"] and "'head_1'" in rewritten["head/1"]
    x = np.array([[3, 0, 8, 1, 0], [0, 0, 2, 2, 7]])
    assert_close([kimport.load(path, engine="onnxruntime").predict(x)], [tuned.predict(x)])


def test_keras_fine_tunes_it_and_saves_it_again(keras, tuned, path):
    tuned.export(path)
    model = keras.saving.load_model(path)
    kernel = tuned.params["head/1"]["kernel"]
    assert float(sum(model.losses)) == pytest.approx(0.5 * (kernel**2).sum(), rel=1e-5)
    model.compile("sgd", "mse")
    model.fit(np.array([[3, 0, 8, 1, 0]]), np.zeros((1, 2)), verbose=0)
    np.testing.assert_array_equal(model.get_layer("embed").embeddings, tuned.params["embed"]["embeddings"])
    assert np.linalg.norm(model.get_layer("head_1").kernel, axis=0).max() <= 0.2501
    model.save(path)
    with pytest.raises(kimport.InputError, match="will not replace"):
        tuned.export(path)


def test_a_layer_that_keras_lacks_keeps_its_name_and_trainable_weights(keras, path):
    original = load("k22tf_locally_connected")
    rewritten = original.export(path)
    model = keras.saving.load_model(path)
    for name, weights in original.params.items():
        assert "keras.ops nodes" in rewritten[name]
        held = {weight.shape: weight for weight in model.get_layer(name).trainable_weights}
        assert len(held) == len(weights)
        np.testing.assert_array_equal(held[weights["kernel"].shape], weights["kernel"])


def test_the_loss_and_the_optimizer_stay(keras, path):
    original = kimport.load(CASES.parent / "scoring" / "k22tf" / "model.h5")
    assert "optimizer starts afresh" in original.export(path)[original.name]
    with pytest.warns(UserWarning, match="Skipping variable loading for optimizer"):
        model = keras.saving.load_model(path)
    assert type(model.optimizer).__name__ == original.source.training_config["optimizer_config"]["class_name"]
    assert keras.tree.flatten(model.loss) and len(model.loss) == len(original.output_names)


def test_compile_settings_are_restated_or_left_out():
    sgd = {"class_name": "SGD", "config": {"lr": 0.5, "decay": 0.1, "momentum": 0.9, "module": "os"}}
    config, _ = compile_config(
        {"loss": {"b": "mae"}, "optimizer_config": sgd, "metrics": ["acc"]}, ["a", "b"]
    )
    assert (config["loss"], config["metrics"]) == ([None, "mean_absolute_error"], [["acc"]] * 2)
    settings = config["optimizer"]["config"]
    assert settings.keys() == {"momentum", "learning_rate"}
    assert settings["learning_rate"]["config"] == {
        "initial_learning_rate": 0.5,
        "decay_steps": 1,
        "decay_rate": 0.1,
    }
    wrapped = {"class_name": "MeanMetricWrapper", "config": {"name": "mae", "fn": "mean_absolute_error"}}
    config, _ = compile_config({"loss": "mse", "metrics": ["mse", wrapped]}, ["a"])
    assert [metric["config"]["name"] for metric in config["metrics"]] == ["mse", "mae"]
    config, remark = compile_config({"loss": "dice_coef", "optimizer_config": sgd}, ["a"])
    assert config is None and "'dice_coef'" in remark


@pytest.mark.parametrize(
    ("case", "reason"),
    [
        ("tfk_integer_hashes", "64 bits"),
        ("tf23_resumed_state", "'bidirectional' .* stored state"),
        ("tf28_string_features", "'dense_features' .* strings"),
    ],
)
def test_what_keras_cannot_hold_is_refused_by_name(path, case, reason):
    with pytest.raises(kimport.UnsupportedError, match=reason):
        load(case).export(path)
    assert not list(path.parent.iterdir())


def test_string_layers_stay_and_are_read_back(path):
    original = load("tfk_text_classifier", engine="onnxruntime")
    assert any("TensorFlow back end" in reason for reason in original.export(path).values())
    (texts,) = arrays("tfk_text_classifier", "input")
    again = kimport.load(path, engine="onnxruntime")
    assert [each.kind for each in again.layers] == [each.kind for each in original.layers]
    assert_close([again.predict(texts)], arrays("tfk_text_classifier", "predictions"))


def test_an_export_remembers_that_it_takes_raw_values(path):
    project = CASES.parent / "inherited"
    scaler = project / "scaler.pkl"
    model = kimport.load(project / "weights.h5", script=project / "train.ipynb", preprocess=scaler)
    model.export(path)
    (before,), (after,) = model.network.input_layers, kimport.load(path).network.input_layers
    assert (after.preprocess, after.columns) == ("StandardScaler", before.columns)
    with pytest.raises(kimport.InputError, match="in the model already"):
        kimport.load(path, preprocess=scaler)


def test_convert_says_where_it_checked(keras, path, monkeypatch):
    arguments = ["convert", str(CASES / "k20tf_text_classifier" / "model.h5"), "-o", str(path)]
    said = CliRunner().invoke(command, arguments).stdout
    assert "scaled by 1.2" in said and f"run in Keras {keras.__version__} on jax" in said
    monkeypatch.setattr("kimport.writing.targets.find_spec", lambda _: None)
    monkeypatch.setitem(sys.modules, "keras", None)
    assert "read back by kimport" in CliRunner().invoke(command, arguments).stdout


def test_a_scaler_keeps_its_digits_or_is_refused(keras, tuned, path):
    def scaled(mean, deviation):
        layers = (
            Input((None, 1), "float64", name="raw"),
            ScaleColumns((mean,), (1 / deviation,), name="scale"),
        )
        calls = (Call("raw"), Call("scale", (Ref(0),)))
        network = Network(layers, calls, Ref(0), Ref(1), name="scaled")
        return kimport.Model(network, {}, tuned.settings, tuned.source)

    years = np.array([[2009.0], [2012.0]])
    scaled(2010.12345, 1.0).export(path)
    np.testing.assert_allclose(backend.run(path, [years])[0], years - 2010.12345, atol=1e-6)
    with pytest.raises(kimport.UnsupportedError, match=r"'scale' .* need float64"):
        scaled(1.7e9, 100.0).export(path)


def test_float64_is_refused_where_inputs_may_cancel(tuned, path):
    inputs = (Input((None, 1), "float64", name=name) for name in ("start", "end"))
    calls = (Call("start"), Call("end"), Call("gap", ([Ref(0), Ref(1)],)))
    network = Network((*inputs, Merge("subtract", name="gap")), calls, [Ref(0), Ref(1)], Ref(2))
    model = kimport.Model(network, {}, replace(tuned.settings, dtype="float64"), tuned.source)
    with pytest.raises(kimport.UnsupportedError, match=r"'gap' .* float64 digits"):
        model.export(path)


def test_a_masked_bidirectional_of_keras_2_stays_one(keras, tmp_path, path):
    inner = layer("SimpleRNN", "read", units=2, activation="tanh", use_bias=False, return_sequences=True)
    config = sequential(
        [None, None, 3],
        layer("Masking", "mask", mask_value=0.0),
        layer("Bidirectional", "both", layer=inner, merge_mode="concat"),
    )
    rng = np.random.default_rng(0)
    weights = {
        f"{half}_read/{name}": rng.normal(size=shape).astype("float32")
        for half in ("forward", "backward")
        for name, shape in (("kernel", (3, 2)), ("recurrent_kernel", (2, 2)))
    }
    write_model(tmp_path, config, {"both": weights})
    original = kimport.load(tmp_path / "model.h5", engine="onnxruntime")
    assert "repeat its outputs" in original.export(path)["both"]
    assert layers_of(path)["both"]["class_name"] == "Bidirectional"
    valid = np.array([[0, 1, 0, 0, 1, 0], [1, 1, 1, 1, 1, 1], [0, 0, 0, 0, 0, 0]])
    x = (rng.normal(size=(3, 6, 3)) * valid[..., None]).astype("float32")
    expected = original.predict(x)
    assert expected[0, 2].all()
    assert_close(backend.run(path, [x]), [expected])


def test_training_true_reaches_no_later_layer(keras, tmp_path, path):
    """Keras 2 normalized by the batch in the first layer alone."""
    plain = {"axis": -1, "epsilon": 0.0, "center": False, "scale": False}
    entries = [
        layer("InputLayer", "x", batch_input_shape=[None, 1]),
        {**layer("BatchNormalization", "a", **plain), "inbound_nodes": [[["x", 0, 0, {"training": True}]]]},
        {**layer("BatchNormalization", "b", **plain), "inbound_nodes": [[["a", 0, 0, {}]]]},
    ]
    config = layer("Model", "m", layers=entries, input_layers=[["x", 0, 0]], output_layers=[["b", 0, 0]])
    statistics = {"moving_mean": [3], "moving_variance": [4]}
    file = write_model(tmp_path, config, {"a": statistics, "b": statistics})
    assert "training=False" in kimport.load(file).export(path)["m"]
    assert_close(backend.run(path, [np.array([[0], [4]], "float32")]), [np.array([[-2], [-1]], "float32")])


def test_a_subclass_hands_over_its_layers_and_they_train(keras, path):
    folder = CASES.parent / "authors_scripts" / "k3tf_subclassed"
    case = Case(folder)
    original = kimport.load(case.model, **case.load_options)
    original.export(path)
    assert {"Functional", "Dense"} <= {entry["class_name"] for entry in layers_of(path).values()}
    calls = [item["kwargs"] for item in objects(config_of(path)) if "kwargs" in item]
    assert not any("training" in kwargs for kwargs in calls)
    model = keras.saving.load_model(path)
    assert_close(
        [model.predict_on_batch(np.load(folder / "input.npy"))], [np.load(folder / "predictions.npy")]
    )
    held = [x.size for own in original.params.values() for name, x in own.items() if "moving" not in name]
    assert sum(np.prod(weight.shape) for weight in model.trainable_weights) == sum(held)


def test_keras_takes_the_arguments_that_its_constructors_are_listed_with(keras, tuned, path):
    """Only Keras 3 pads a channels-first sequence, and only its later releases know `antialias`."""
    layers = (
        Input((None, 2, 3), name="x"),
        ZeroPadding(((1, 2),), "channels_first", name="pad"),
        Reshape((2, 3, 2), name="image"),
        Resizing(2, 3, name="resize"),
    )
    calls = (Call("x"), *(Call(each.name, (Ref(i),)) for i, each in enumerate(layers[1:])))
    model = kimport.Model(Network(layers, calls, Ref(0), Ref(3)), {}, tuned.settings, tuned.source)
    assert not model.export(path)
    assert "antialias" not in layers_of(path)["resize"]["config"]
    x = np.arange(6, dtype="float32").reshape(1, 2, 3)
    assert_close(backend.run(path, [x]), [np.pad(x, [(0, 0), (0, 0), (1, 2)]).reshape(1, 2, 3, 2)])


def test_a_record_gets_the_class_that_its_fields_and_its_input_call_for(tuned, path):
    records = {
        "AdditiveAttention": Attention(score_mode="additive"),
        "SpatialDropout1D": Dropout(0.5, spatial=True),
        "LeakyReLU": ReLU(negative_slope=0.1, keras_class="LeakyReLU"),
        "ReLU": ReLU(threshold=1.0, keras_class="ThresholdedReLU"),
        "AveragePooling1D": Pooling("average"),
        "GlobalAveragePooling1D": GlobalPooling(uses_mask=False),
    }
    layers = [structs.replace(record, name=name) for name, record in records.items()]
    calls = [Call(each.name, (Ref(i) if i else [Ref(0), Ref(0)],)) for i, each in enumerate(layers)]
    network = Network((Input((None, 4, 3), name="x"), *layers), (Call("x"), *calls), Ref(0), Ref(len(calls)))
    kimport.Model(network, {}, tuned.settings, tuned.source).export(path)
    assert [layers_of(path)[name]["class_name"] for name in records] == list(records)


def test_rounding_has_no_name_since_keras_3_8_takes_none(path):
    load("tfk_resizing_methods").export(path)
    nodes = [item["config"] for item in objects(config_of(path)) if item.get("class_name") == "Round"]
    assert nodes and all(config == {"decimals": 0} for config in nodes)


def test_an_export_that_the_installed_keras_is_too_old_for_gives_a_clear_error(keras, tmp_path):
    load("digits").export(tmp_path / "model.keras")
    with (
        zipfile.ZipFile(tmp_path / "model.keras") as old,
        zipfile.ZipFile(tmp_path / "new.keras", "w") as new,
    ):
        for name in old.namelist():
            content = old.read(name)
            new.writestr(name, content.replace(b'"units"', b'"novel": 1, "units"'))
    with pytest.raises(kimport.UnsupportedError, match=r"cannot open the export.*'novel'"):
        backend.run(tmp_path / "new.keras", arrays("digits", "input"))
