import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import kimport
from kimport import layers as L
from kimport.backends.jax.program import Program
from tests.strategies import assert_close, case, chain, floats, listed, rnn, sequence_layers


def assert_each_as_alone(model, examples):
    for example, found in zip(examples, model.predict_ragged(examples), strict=True):
        model.reset_states()
        alone = model.predict([x[None] for x in (example if isinstance(example, tuple) else [example])])
        assert_close(found, [y[0] for y in listed(alone)], 1e-4)


# Padding is not exact for the last three.
endings = st.sampled_from(
    [
        L.Dense(2),
        L.GlobalPooling("average"),
        rnn("gru", return_sequences=False),
        rnn("simple", stateful=True),
        L.Flatten(),
        L.BatchNormalization(mode=2),
        L.Reshape((2, -1, 1)),
    ]
)


@given(st.lists(sequence_layers, max_size=2), endings, st.lists(st.integers(1, 20), min_size=1, max_size=5))
@settings(max_examples=30)
def test_each_sequence_gives_what_it_gives_alone(layers, ending, lengths):
    model = chain((None, 2), *layers, L.Dense(2), ending)
    examples = [floats(length, 2, seed=index) for index, length in enumerate(lengths)]
    try:
        assert_each_as_alone(model, examples)
    except kimport.InputError:  # then the shortest is refused alone too
        with pytest.raises(kimport.InputError):
            model.predict(min(examples, key=len)[None])
        assume(False)


@given(st.lists(st.tuples(st.integers(2, 18), st.integers(2, 18)), min_size=2, max_size=4))
@settings(max_examples=8)
def test_each_image_gives_what_it_gives_alone(sizes):
    assert_each_as_alone(case("k3_any_size_segmenter")[0], [floats(*size, 2) for size in sizes])


@pytest.mark.parametrize(
    "name",
    ["tfk_any_length_tagger", "tfk_any_length_decoder", "tfk_any_length_video", "k3_any_length_encoder"],
)
def test_keras_models_are_padded_and_exact(name):
    model, (sequences, *others), _ = case(name)
    examples = [
        (sequences[row, :n], *(x[row] for x in others)) for row, n in [(0, 9), (1, 1), (1, 4), (0, 7)]
    ]
    assert_each_as_alone(model, examples)
    assert model._lengths._variant is not None


def test_channels_first_examples():
    model = case("k3_any_size_segmenter", layout="channels_first")[0]
    assert_each_as_alone(model, [floats(2, 5, 9), floats(2, 8, 4)])


def test_a_thousand_lengths_compile_at_most_twelve_times(monkeypatch):
    model = chain((None, 2), rnn("lstm", return_sequences=False), engine="jax")
    lengths = np.random.default_rng(0).integers(1, 501, 1000)
    compiled, compile_program = [], Program.__init__
    monkeypatch.setattr(Program, "__init__", lambda *arguments: compiled.append(compile_program(*arguments)))
    examples = [floats(length, 2) for length in lengths]
    results = model.predict_ragged(examples)
    assert 1 < len(compiled) <= 12
    assert_close(results[-1], model.predict(examples[-1][None])[0])


def test_no_examples_and_wrong_examples():
    model = chain((None, 2), L.Conv(2, 3))
    assert model.predict_ragged([]) == []
    with pytest.raises(kimport.InputError, match=r"example 1.*\(1, 4, 5\).*\(batch, \?, 2\)"):
        model.predict_ragged([floats(4, 2), floats(4, 5)])
    with pytest.raises(kimport.InputError, match="window"):
        model.predict_ragged([floats(4, 2), floats(2, 2)])
