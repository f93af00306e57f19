"""`predict` pads inputs of ever new sizes."""

from functools import partial

import numpy as np
import pytest

import kimport
from kimport import layers as L
from kimport.backends.jax.program import Program
from kimport.execution import lengths
from tests import strategies
from tests.strategies import assert_close, case, floats, rnn

chain = partial(strategies.chain, engine="jax")


@pytest.fixture
def compiled(monkeypatch):
    """The shape of the first input of each program that is made."""
    shapes, make = [], Program.__init__

    def noting(self, graph, *others):
        shapes.append(graph.inputs[0].shape)
        make(self, graph, *others)

    monkeypatch.setattr(Program, "__init__", noting)
    return shapes


@pytest.fixture
def at_once(monkeypatch):
    monkeypatch.setattr(lengths, "_FIRST_SIZES", 0)


def test_many_lengths_share_few_programs_and_a_recurring_one_gets_its_own(compiled):
    model = chain((None, 2), L.GlobalPooling("average"))
    for length in [*range(1, 41), *[20] * 101]:
        x = floats(1, length, 2)
        assert_close(model.predict(x), [x.mean(1)], 1e-5)
    assert [shape[1] for shape in compiled] == [1, 2, 3, 4, 16, 32, 64, 20]


@pytest.mark.parametrize("name", ["tfk_any_length_tagger", "k3_any_length_encoder", "k3_any_size_segmenter"])
def test_padded_models_give_the_numbers_of_keras(name, at_once, compiled):
    model, inputs, expected = case(name, "jax")
    assert_close(model.predict(inputs), expected, 1e-4)
    assert compiled[0][1] % 16 == 0 != inputs[0].shape[1] % 16


def test_nan_and_infinity_reach_what_they_would(monkeypatch):
    model, x = chain((None, 2), L.Dense(2), rnn("gru"), L.Dense(2)), floats(3, 5, 2)
    x[0, 2], x[1, 4, 0] = np.nan, np.inf
    plain = model.predict(x)
    monkeypatch.setattr(lengths, "_FIRST_SIZES", 0)
    np.testing.assert_allclose(model.with_params({}).predict(x), plain, atol=1e-5)


@pytest.mark.parametrize("last", [L.Flatten(), L.BatchNormalization(mode=2), rnn("simple", stateful=True)])
def test_nothing_is_padded_where_that_could_show(last, at_once, compiled):
    chain((None, 2), last).predict(floats(2, 5, 2))
    assert [shape[1:] for shape in compiled] == [(5, 2)]


def test_a_length_that_does_not_fit_is_still_refused(at_once):
    with pytest.raises(kimport.InputError):
        chain((None, 2), L.Reshape((2, -1, 2))).predict(floats(1, 5, 2))
