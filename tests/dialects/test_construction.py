"""Layers made from Keras's names and arguments."""

import json
import re
from types import SimpleNamespace

import numpy as np
import pytest

import kimport
from kimport import layers as L
from kimport.dialects.construction import constructor_in
from kimport.dialects.context import SavedLayer
from kimport.dialects.custom.namesakes import sign_of_custom_class
from kimport.dialects.entries import READERS
from kimport.dialects.era_detection import Era
from kimport.dialects.script_eras import name_prefix
from kimport.layers.constructors import constructor, releases
from kimport.layers.functions.context import Context, Semantics
from kimport.layers.functions.keras_layers import TABLE
from kimport.layers.records import record_classes
from tests.models import ROOT

CALLS = json.loads((ROOT / "fixtures" / "constructor_calls.json").read_text())
# Keras works these out for itself, and kimport's readers do without them.
DERIVED = {"name", "dtype", "input_dtype", "input_dim", "input_length", "value_dim", "implementation"}


def era(release):
    lineage, number = release.split()
    return Era(lineage, tuple(map(int, number.split("."))), True, "tensorflow", "given")


def entry(release, call, data_format="channels_last"):
    name = call.partition("(")[0]
    found = constructor_in(era(release), name)
    config = eval(call, {name: lambda *args, **kwargs: found.config(args, kwargs, data_format)})
    return {"class_name": found.class_name, "config": config}


@pytest.mark.parametrize("release", dict.fromkeys(release for release, *_ in CALLS))
def test_a_call_gives_the_config_that_the_real_release_saved(release):
    for _, call, class_name, saved in (row for row in CALLS if row[0] == release):
        made = entry(release, call, "channels_first")
        assert made["class_name"] == class_name, call
        assert re.fullmatch(rf"{name_prefix(era(release), class_name)}(_\d+)?", saved["name"])
        if class_name == "ZeroPadding2D" and not release.startswith("keras1"):
            made["config"]["padding"] = [[size] * 2 for size in made["config"]["padding"]]
        wanted = {key: value for key, value in saved.items() if key not in DERIVED and value is not None}
        assert {key: made["config"].get(key) for key in wanted} == wanted, call


@pytest.mark.parametrize(
    ("release", "gate", "reset_after"),
    [
        ("keras2 2.1.6", "hard_sigmoid", False),
        ("keras2 2.2.5", "hard_sigmoid", False),
        ("keras2 2.3.0", "sigmoid", False),
        ("tf.keras 1.13", "hard_sigmoid", False),
        ("tf.keras 2.0", "sigmoid", True),
        ("keras3 99", "sigmoid", True),
    ],
)
def test_a_release_between_the_known_ones_has_the_defaults_of_its_time(release, gate, reset_after):
    config = entry(release, "GRU(4)")["config"]
    assert (config["recurrent_activation"], config["reset_after"]) == (gate, reset_after)


def test_a_call_that_its_release_refused_is_refused():
    with pytest.raises(kimport.InputError, match="strides= by name"):
        entry("keras2 2.2.4", "Conv2D(4, 3, 2, padding='same')")
    assert constructor_in(era("keras1 1.2.2"), "ReLU") is None


@pytest.mark.parametrize("release", releases())
def test_no_class_of_a_known_release_is_taken_for_a_namesake(release):
    context = SimpleNamespace(era=era(release))
    for name in {*READERS, *record_classes()}:
        if (found := constructor(name, release)) and found.class_name == name:
            config = dict.fromkeys(["name", "trainable", *found.required, *found.defaults])
            assert sign_of_custom_class(context, SavedLayer(name, config, (name,))) is None, name


def test_arguments_mean_what_they_do_in_keras():
    assert (L.Conv2D(4, 3, 2).strides, L.DepthwiseConv2D(3, 2).strides) == ((2, 2), (2, 2))
    assert L.SeparableConv2D(8, 3, 1, "same").filters == 8
    assert (L.LeakyReLU(0.2).negative_slope, L.LeakyReLU(alpha=0.1).negative_slope) == (0.2, 0.1)
    assert (L.GaussianDropout(0.1).rate, L.BatchNormalization(-1, 0.9).momentum) == (0.1, 0.9)
    assert L.SpatialDropout2D(0.1, "channels_first").data_format == "channels_first"
    assert (L.ReLU(6).max_value, L.MaxoutDense(3, 2).pieces) == (6, 2)
    assert L.Convolution2D(4, 3, 2, border_mode="same").kernel_size == (3, 2)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: L.LSTM(), r"LSTM\(units, .* needs 'units'"),
        (lambda: L.LSTM(8, unit=3), "no argument 'unit'"),
        (lambda: L.LSTM(8, units=3), "'units' twice"),
        (lambda: L.LSTM(-1), "units cannot be -1"),
        (lambda: L.LeakyReLU(0.1, 0.2), "by position"),
        (lambda: L.Conv2D(4, 3, kernel_initializer="zeros"), "cannot take kernel_initializer"),
        (lambda: L.FlaxLayer(None), "Flax module"),
    ],
)
def test_wrong_arguments_are_named(make, message):
    with pytest.raises(kimport.InputError, match=message):
        make()


def empty(shape, version):
    from kimport.layers.network import Call, Ref
    from kimport.provenance import Settings, Source

    network = L.Network((L.Input((None, *shape), name="x"),), (Call("x"),), Ref(0), Ref(0))
    return kimport.Model(network, {}, Settings(engine="onnxruntime"), Source(keras_version=version))


@pytest.mark.parametrize(("version", "slope"), [("2.2.4", 0.2), ("3.8.0", 1 / 6)])
def test_hard_sigmoid_is_that_of_the_extended_model(version, slope):
    model, x = empty((3,), version).extend(L.Dense(4, activation="hard_sigmoid")), np.eye(3, dtype="float32")
    np.testing.assert_allclose(model.predict(x), 0.5 + slope * model.params["dense"]["kernel"], rtol=1e-5)
    with pytest.raises(kimport.InputError, match="hard_sigmoid_fifth"):
        empty((3,), None).extend(L.Activation("hard_sigmoid"))


def test_recurrent_layers_extend_a_model_and_pass_masks_on(tmp_path):
    model = empty((None, 3), "3.16.0").extend(
        L.Masking(),
        L.Bidirectional(L.GRU(2, return_sequences=True)),
        L.LSTM(8, recurrent_activation="hard_sigmoid"),
    )
    x = np.random.default_rng(0).normal(size=(2, 4, 3)).astype("float32")
    model.save(tmp_path / "model.safetensors")
    again = kimport.load(tmp_path / "model.safetensors", engine="onnxruntime")
    padded = again.predict(np.pad(x, [(0, 0), (0, 2), (0, 0)]))
    assert padded.shape == (2, 8)
    np.testing.assert_allclose(padded, model.predict(x), atol=1e-6)


@pytest.mark.parametrize(("transposes", "expected"), [(True, "channels_first"), (False, "channels_last")])
def test_flatten_inside_a_function_follows_the_global_format_where_keras_does(transposes, expected):
    semantics = Semantics("tensorflow1", data_format="channels_first", flatten_transposes=transposes)
    made = TABLE["layers.Flatten"].call(Context(L.Lowering(), semantics), [], {})
    assert made.layer.data_format == expected


def test_a_record_class_takes_the_arguments_of_keras_too():
    penalty = {"class_name": "L2", "config": {"l2": 0.5}}
    made = L.Dense(
        4, "relu", kernel_initializer="glorot_uniform", kernel_regularizer=penalty, input_shape=(3,)
    )
    assert isinstance(made, L.Dense)
    assert (made.units, made.activation, made.penalties["kernel"].l2) == (4, "relu", 0.5)
    named = L.Dense(4, kernel_regularizer="l2", bias_regularizer="l1_l2").penalties
    assert [(it.l1, it.l2, it.unknown) for it in named.values()] == [(0, 0.01, ""), (0.01, 0.01, "")]
    both = L.Bidirectional(L.LSTM(2), input_shape=(5, 3))
    assert both.backward_layer == L.Bidirectional(L.LSTM(2)).backward_layer
    with pytest.raises(kimport.InputError, match=r"Dense\(units, .*\) has no argument 'unknown'"):
        L.Dense(4, unknown=1)
    with pytest.raises(kimport.InputError, match="needs 'units'"):
        L.Dense()
