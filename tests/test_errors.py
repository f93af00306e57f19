import io
import json

import numpy as np
import pytest

import kimport
from tests.models import edited, files, layer, load, sequential, write_model

DENSE = layer("Dense", "head", units=2)


def test_a_misshapen_weight_names_layer_weight_and_both_shapes(tmp_path):
    path = write_model(
        tmp_path, sequential([None, 3], DENSE), {"head": {"kernel:0": np.ones((4, 2)), "bias:0": [0, 0]}}
    )
    with pytest.raises(kimport.InvalidFileError, match=r"'head'.*kernel.*\(3, 2\).*\(4, 2\)"):
        kimport.load(path)
    assert "(4, 2)" in kimport.inspect(path).problems[0]


@pytest.mark.parametrize(
    ("weights", "missing"),
    [({"head": {"kernel:0": np.ones((3, 2))}}, r"bias.*\(2,\)"), ({}, r"kernel.*\(3, 2\)")],
)
def test_a_missing_weight_is_named(tmp_path, weights, missing):
    with pytest.raises(kimport.InvalidFileError, match=f"'head'.*{missing}.*missing"):
        kimport.load(write_model(tmp_path, sequential([None, 3], DENSE), weights))


def test_an_unused_array_is_refused(tmp_path):
    weights = {"head": {"kernel:0": np.ones((3, 2)), "bias:0": [0, 0]}, "other": {"gamma:0": [1]}}
    with pytest.raises(kimport.InvalidFileError, match="gamma:0"):
        kimport.load(write_model(tmp_path, sequential([None, 3], DENSE), weights))


def test_each_half_of_a_model_asks_for_the_other():
    architecture, weights = files("k22tf_nested_json")
    with pytest.raises(kimport.InputError, match=r"weights only.*architecture"):
        kimport.load(weights)
    with pytest.raises(kimport.InputError, match="weights="):
        kimport.load(architecture)
    assert kimport.inspect(architecture).parameters == kimport.inspect(architecture, weights).parameters > 0


def test_all_unsupported_layers_are_listed(tmp_path):
    inner = {"class_name": "Sequential", "config": {"name": "inner", "layers": [layer("Capsule", "caps")]}}
    config = sequential(
        [None, 3],
        layer("Mystery", "first"),
        inner,
        layer("Dense", "odd", units=2, sparsity=0.5),
        layer("Activation", "act", activation="wiggle"),
    )
    path = write_model(tmp_path, config)
    with pytest.raises(kimport.UnsupportedError) as caught:
        kimport.load(path)
    for word in ("'first' (Mystery)", "'inner/caps' (Capsule)", "'sparsity'", "'wiggle'", "custom_objects"):
        assert word in str(caught.value)
    info = kimport.inspect(path)
    assert info.problems == [str(caught.value)]
    assert [row.name for row in info.layers] == [
        "x",
        "first",
        "inner",
        "inner/caps_input",
        "inner/caps",
        "odd",
        "act",
    ]


def test_a_users_class_is_not_taken_for_a_later_one_of_keras(tmp_path):
    config = sequential(
        [None, 3], layer("LayerNormalization", "norm", axis=-1, epsilon=0.1, center=True, scale=True)
    )
    weights = {"norm": {"gamma:0": np.ones(3), "beta:0": np.zeros(3)}}
    with pytest.raises(kimport.UnsupportedError, match="custom class"):
        kimport.load(write_model(tmp_path, config, weights, version="2.2.4"))
    assert kimport.load(write_model(tmp_path, config, weights, version="2.8.0")).output_shapes == [(None, 3)]


def test_a_cycle_is_refused(tmp_path):
    with edited("digits", tmp_path) as (_, config):
        by_name = {entry["name"]: entry for entry in config["config"]["layers"]}
        by_name["stem"]["inbound_nodes"] = [[["stem_relu", 0, 0, {}]]]
    with pytest.raises(kimport.InvalidFileError, match="cycle"):
        kimport.load(tmp_path / "edited.h5")


def test_limits_are_enforced_and_can_be_raised(tmp_path):
    path = write_model(tmp_path, sequential([None, 3], layer("RepeatVector", "huge", n=10**10)))
    with pytest.raises(kimport.InvalidFileError, match=r"'huge'.*activation_values"):
        kimport.load(path)
    assert kimport.load(path, limits=kimport.Limits(activation_values=10**11)).output_shapes == [
        (None, 10**10, 3)
    ]


def test_a_long_chain_needs_no_recursion(tmp_path):
    layers = (layer("Activation", f"step_{i}", activation="relu") for i in range(3000))
    (tmp_path / "model.json").write_text(json.dumps(sequential([None, 3], *layers)))
    assert len(kimport.load(tmp_path / "model.json").layers) == 3001


@pytest.mark.parametrize(
    ("x", "message"),
    [
        (np.zeros((2, 1, 8, 8)), r"\(2, 1, 8, 8\).*\(batch, 8, 8, 1\).*--layout"),
        (np.zeros((8, 8, 1)), "batch axis"),
        ([np.zeros((2, 8, 8, 1)), np.zeros(3)], "must be an array"),
        ({"imag": np.zeros((2, 8, 8, 1))}, "'image' is missing"),
        (np.full((1, 8, 8, 1), "a"), "text"),
    ],
)
def test_inputs_that_do_not_fit(x, message):
    with pytest.raises(kimport.InputError, match=message):
        load("digits").predict(x)


def test_a_size_that_fails_inside_names_the_layer(tmp_path):
    model = kimport.load(
        write_model(tmp_path, sequential([None, None], layer("Reshape", "pairs", target_shape=[-1, 2])))
    )
    with pytest.raises(kimport.InputError, match=r"'pairs' \(Reshape\).*5"):
        model.predict(np.zeros((1, 5)))


@pytest.mark.parametrize("token", [-1, 4, np.nan])
def test_a_token_out_of_range_is_refused(tmp_path, token):
    config = sequential([None, 2], layer("Embedding", "words", input_dim=4, output_dim=1))
    model = kimport.load(write_model(tmp_path, config, {"words": {"embeddings:0": np.ones((4, 1))}}))
    with pytest.raises(kimport.InputError, match=r"'words'.*0 to 3"):
        model.predict([[1, token]])


@pytest.mark.parametrize(
    "option",
    [
        {"layout": "NCHW"},
        {"dtype": "int8"},
        {"keras_backend": "caffe"},
        {"assume": {"x": "y"}},
        {"input_shapes": [3]},
    ],
)
def test_wrong_options(option):
    with pytest.raises(kimport.InputError):
        load("digits", **option)


def test_control_characters_are_escaped(tmp_path):
    path = write_model(tmp_path, sequential([None, 3], layer("Evil\x1b[2J", "name\x1b[2J\x07")))
    with pytest.raises(kimport.UnsupportedError) as caught:
        kimport.load(path)
    for text in (str(caught.value), kimport.inspect(path).summary()):
        assert "\\x1b[2J" in text
        assert "\x1b" not in text and "\x07" not in text


def test_calls_that_double_at_each_level_are_counted_before_lowering(tmp_path):
    inner = layer("Activation", "inner", activation="relu")
    for _ in range(25):
        entries = [
            {**layer("InputLayer", "x", batch_input_shape=[None, 1]), "name": "x"},
            {**inner, "name": "inner", "inbound_nodes": [[["x", 0, 0]], [["inner", 0, 0]]]},
        ]
        ends = {"input_layers": [["x", 0, 0]], "output_layers": [["inner", 1, 0]]}
        inner = layer("Model", "inner", layers=entries, **ends)
    with pytest.raises(kimport.InvalidFileError, match=r"layer calls: [\d,]{10,} is past the limit"):
        kimport.load(write_model(tmp_path, inner))


def test_inspect_reports_a_file_that_holds_no_layer_graph():
    assert "subclassed" in kimport.inspect(files("tfk_savedmodel_subclassed")[0]).problems[0]


@pytest.mark.parametrize(
    "mistake",
    [
        lambda model, _: kimport.load(io.StringIO("text")),
        lambda model, _: model.save(io.BytesIO()),
        lambda model, path: model.save(path, reference=np.zeros((3, 8, 8, 1))),
        lambda model, _: model.with_params([1]),
        lambda model, _: model.predict(np.zeros((1, 8, 8, 1)), seed="3"),
        lambda model, _: load("digits", assume={"keras_version": "two"}),
        lambda model, _: load("digits", assume=["hard_sigmoid"]),
        lambda model, _: load("digits", custom_objects=[print]),
        lambda model, _: load("digits", limits={"layers": 5}),
        lambda model, _: model.export(None),
        lambda model, _: model.get_layer(["stem"]),
        lambda model, _: model.apply(None, np.zeros((1, 8, 8, 1))),
        lambda model, _: model.with_params({"digit": {"bias": ["a"] * 10}}),
        lambda _, path: kimport.evaluate(path, [[0]], [0]),
        lambda _, path: kimport.fit(path, [[0]], [0]),
    ],
)
def test_ordinary_mistakes_are_input_errors(tmp_path, mistake):
    with pytest.raises(kimport.InputError):
        mistake(load("digits"), tmp_path / "out")


def test_the_first_layer_past_a_limit_ends_the_work(tmp_path):
    config = sequential([None, 3], layer("RepeatVector", "huge", n=10**10), layer("Mystery", "later"))
    with pytest.raises(kimport.InvalidFileError, match="activation_values") as caught:
        kimport.load(write_model(tmp_path, config))
    assert "later" not in str(caught.value)
