import pickle
import re

import numpy as np
import onnxruntime
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import kimport
from kimport import layers as L
from kimport.layers.network import Call, Ref
from kimport.provenance import Settings, Source
from tests.strategies import QUICK, assert_close, case, chain, floats, listed, rnn, sequence_layers

PARTS = re.compile(r"(.*?)(?:@(\d))?(?::(\d))?")


def nested_model():
    """x -> encoder -> encoder -> head, where the shared encoder holds a model itself."""
    inner = chain((3,), L.Dense(4, "tanh", name="wide"), L.Dense(3, name="narrow"))
    base = chain((3,), L.Dense(3, "tanh", name="first"))
    encoder = base.extend(
        L.Network(*[getattr(inner.network, f) for f in L.Network.__match_args__], name="inner")
    )
    shared = L.Network(*[getattr(encoder.network, f) for f in L.Network.__match_args__], name="encoder")
    calls = (Call("x"), Call("encoder", (Ref(0),)), Call("encoder", (Ref(1),)))
    network = L.Network((L.Input((None, 3), name="x"), shared), calls, Ref(0), Ref(2))
    params = {f"encoder/{path}": weights for path, weights in encoder.params.items()}
    return kimport.Model(network, params, Settings(engine=QUICK), Source()).extend(L.Dense(2, name="head"))


def assert_halves_compose(model, x, expected, name):
    middle = model.cut(outputs=name).predict(x)
    assert_close(middle, list(model.activations(x, name).values()))
    assert_close(model.cut(inputs=name).predict(middle), expected)


# As in Keras, a Softmax layer lines a mask up with the last axes, so it cannot follow Masking.
@given(
    st.lists(sequence_layers.filter(lambda layer: not isinstance(layer, L.Softmax)), min_size=2, max_size=4),
    st.data(),
)
@settings(max_examples=15)
def test_the_halves_of_any_stack_compose(layers, data):
    model = chain((None, 2), L.Masking(), rnn("gru"), *layers, L.GlobalPooling())
    x = floats(2, 90, 2) * (floats(2, 90, 1, seed=1) > -0.5)
    name = data.draw(st.sampled_from([layer.name for layer in model.layers]))
    assert_halves_compose(model, x, model.predict(x), name)


@pytest.mark.parametrize(
    ("name", "layer"),
    [
        ("digits", "block1_relu"),
        ("tfk_any_length_tagger", "embedding"),
        ("tfk_any_length_video", "each/conv"),
        ("k3_any_length_encoder", "same"),
    ],
)
def test_the_halves_give_keras_outputs(name, layer):
    assert_halves_compose(*case(name), layer)


@pytest.mark.parametrize("name", ["encoder", "encoder@0", "encoder/inner/wide", "encoder/inner@1"])
def test_nested_and_shared_layers(name):
    model, x = nested_model(), floats(2, 3)
    assert_halves_compose(model, x, model.predict(x), name)


def test_a_later_half_has_only_its_own_weights():
    assert list(nested_model().cut(inputs="encoder/inner/wide@1").params) == ["encoder/inner/narrow", "head"]


@pytest.mark.parametrize(
    "name", ["k3_nested_h5", "k1th_nested_h5", "tfk_masked_documents", "k3_dictionaries"]
)
def test_every_activation_is_a_place_to_cut(name):
    model, inputs, _ = case(name)
    found = model.activations(inputs)
    names = [path for path in found if name != "tfk_masked_documents" or "/" not in path]
    in_full = ["{}@{}:{}".format(*PARTS.fullmatch(path).groups("0")) for path in names]
    assert_close(model.cut(outputs=in_full).predict(inputs), [found[path] for path in names])


def test_activations_are_what_the_layers_compute():
    model, x = nested_model(), floats(2, 3)
    found, weights = model.activations(x), model.params["encoder/first"]
    assert_close(found["encoder/first"], np.tanh(x @ weights["kernel"] + weights["bias"]))
    assert_close(found["encoder/first@1"], np.tanh(found["encoder"] @ weights["kernel"] + weights["bias"]))
    assert list(model.activations(x, ["head", "encoder/inner"])) == [
        "head",
        "encoder/inner",
        "encoder/inner@1",
    ]


def test_each_output_of_a_layer_has_a_name():
    model, x = chain((None, 2), rnn("lstm", return_state=True, name="lstm")), floats(2, 4, 2)
    assert list(model.activations(x, "lstm")) == ["lstm", "lstm:1", "lstm:2"]
    assert_close(model.cut(outputs="lstm:2").predict(x), model.predict(x)[2])


def test_several_inputs_close_a_skip_connection():
    model, inputs, expected = case("tfk_any_length_tagger")
    with pytest.raises(kimport.InputError, match=r"also depend on 'words'.*around 'gru'"):
        model.cut(inputs="gru")
    names = ["gru", "embedding"]
    assert_close(model.cut(inputs=names).predict(model.cut(outputs=names).predict(inputs)), expected)


def test_a_mask_that_was_lost_on_the_way_is_reported_and_can_be_given():
    model, (words,), expected = case("tfk_any_length_tagger")
    embedded, rest = np.array(model.cut(outputs="embedding").predict(words)), model.cut(inputs="embedding")
    with pytest.warns(kimport.KimportWarning, match="had a mask"):
        rest.predict(embedded)
    assert_close(rest.predict(embedded, mask=words), expected)


def test_a_callers_mask_crosses_a_cut():
    model, (x,), _ = case("k3_any_length_encoder")
    mask = np.arange(9) < np.array([[5], [8]])
    middle = model.cut(outputs="same").predict(x, mask=mask)
    assert_close(model.cut(inputs="same").predict(middle), model.predict(x, mask=mask))


def test_channels_first_halves():
    model, (x,), expected = case("digits", layout="channels_first")
    assert model.cut(outputs="stem").output_shapes == [(None, 16, 8, 8)]
    assert_halves_compose(model, np.moveaxis(x, -1, 1), expected, "stem")


def test_halves_save_pickle_and_export_with_their_masks(tmp_path):
    model, (words,), expected = case("tfk_any_length_tagger")
    halves = {"first": model.cut(outputs="embedding"), "second": model.cut(inputs="embedding")}
    stored, pickled, exported = words, words, [words]
    for name, half in halves.items():
        half.save(tmp_path / name)
        stored = kimport.load(tmp_path / name, engine=QUICK).predict(stored)
        pickled = pickle.loads(pickle.dumps(half)).predict(pickled)
        half.export(tmp_path / f"{name}.onnx", masks=True)
        session = onnxruntime.InferenceSession(tmp_path / f"{name}.onnx")
        exported = session.run(
            None, {x.name: value for x, value in zip(session.get_inputs(), exported, strict=True)}
        )
    for outputs in (stored, pickled, exported[:3]):
        assert_close(listed(outputs), expected)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("haed", "nearest names are 'head'"),
        ("wide", "'encoder/inner/wide'"),
        ("head@1", r"has \['head'\]"),
        (3, "name"),
    ],
)
def test_unknown_layers(name, message):
    model = nested_model()
    for attempt in (
        lambda: model.cut(name),
        lambda: model.cut(None, name),
        lambda: model.activations(floats(1, 3), name),
    ):
        with pytest.raises(kimport.InputError, match=message):
            attempt()


def test_a_notebook_shows_the_summary_as_text():
    page = chain((2,), L.Dense(1, name="<b>")).cut(outputs="<b>")._repr_html_()
    assert page.startswith("<pre>") and "&lt;b&gt;" in page and "<b>" not in page
