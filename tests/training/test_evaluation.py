import functools
import json

import numpy as np
import pytest

import kimport
from kimport import layers as L
from kimport.layers.base import Penalty
from tests.strategies import FIXTURES, QUICK, arrays, chain, floats, rnn

SCORING = FIXTURES / "scoring"
WRITERS = sorted(folder.name for folder in SCORING.iterdir())
BACKENDS = dict.fromkeys(["k31", "k38", "k3"], "jax")  # a .keras file does not record it


@functools.cache
def scored(writer):
    folder = SCORING / writer
    model = kimport.load(next(folder.glob("model.*")), engine=QUICK, keras_backend=BACKENDS.get(writer))
    *data, weights = arrays(folder / "data.npz")
    return model, data[:2], data[2:], weights, json.loads((folder / "scores.json").read_text())


def assert_scores(result, expected):
    """An output's own loss is left out: some eras average it over the batches regardless of their size."""
    expected = {key: value for key, value in expected.items() if not key.endswith("_loss")}
    found = {"loss": result.loss}
    for name, score in result.outputs.items():
        found[f"{name}_acc"] = score.accuracy
    assert found == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("writer", WRITERS)
def test_scores_equal_those_of_the_keras_that_wrote_the_file(writer):
    model, x, y, _, expected = scored(writer)
    result = kimport.evaluate(model, x, y)
    assert_scores(result, expected["default"])
    assert result.per_example_loss[:3] == pytest.approx(expected["alone"], rel=1e-4)


@pytest.mark.parametrize("writer", ["k22tf", "k31", "k3"])
def test_other_batches_and_sample_weights(writer):
    model, x, y, weights, expected = scored(writer)
    assert_scores(kimport.evaluate(model, x, y, batch_size=10), expected["batches_of_10"])
    assert_scores(kimport.evaluate(model, x, y, sample_weight=[None, weights, weights]), expected["weighted"])


@pytest.mark.parametrize("writer", ["k1tf", "k22tf", "tfk", "k3"])
def test_every_standard_loss(writer):
    model, x, y, _, expected = scored(writer)
    flags = model.cut(outputs=["flags"] * len(expected["losses"]))
    losses, values = zip(*((item["loss"], item["value"]) for item in expected["losses"]), strict=True)
    result = kimport.evaluate(flags, x, [y[1]] * len(losses), loss=losses, penalties=False)
    assert [score.loss for score in result.outputs.values()] == pytest.approx(values, rel=2e-4, abs=1e-6)


def test_a_guess_at_the_back_end_that_changes_the_loss_is_told():
    _, x, y, _, _ = scored("k31")
    with pytest.warns(kimport.KimportWarning, match="masked steps|penalties of weights") as caught:
        kimport.evaluate(kimport.load(SCORING / "k31" / "model.keras", engine=QUICK), x, y)
    assert len(caught) == 2


def test_a_callers_mask_scores_each_example_as_the_shorter_one():
    model = chain((None, 2), rnn("gru"), L.Dense(3, "softmax", penalties={"activity": Penalty(l2=0.1)}))
    x, y, mask = floats(2, 6, 2), np.arange(12).reshape(2, 6) % 3, np.arange(6) < np.array([[6], [4]])
    score = functools.partial(kimport.evaluate, model, loss="sparse_categorical_crossentropy")
    masked, alone = score(x, np.where(mask, y, 99), mask=mask), score(x[1:, :4], y[1:, :4])
    assert masked.per_example_loss[1] == pytest.approx(alone.loss)
    assert masked.per_example_accuracy[1] == pytest.approx(alone.accuracy)
    ignoring = {"class_name": "SparseCategoricalCrossentropy", "config": {"ignore_class": -1}}
    for other in (score(x, y, labels_mask=mask), score(x, np.where(mask, y, -1), loss=ignoring)):
        assert other.outputs["dense"] == pytest.approx(masked.outputs["dense"])


def test_a_function_as_the_loss_and_channels_first_labels():
    model, x, y = chain((4, 2), L.Dense(3), layout="channels_first"), floats(5, 2, 4), floats(5, 3, 4)
    result = kimport.evaluate(model, x, y, loss=lambda wanted, found: (found - wanted) ** 4)
    assert result.per_example_loss == pytest.approx(((model.predict(x) - y) ** 4).mean((1, 2)), rel=1e-5)
    assert list(result) == [pytest.approx(result.per_example_loss.mean()), None]


@pytest.mark.parametrize(
    ("y", "options", "message"),
    [
        (np.zeros((4, 5)), {}, r"\(4, 3\).*\(4, 5\)"),
        (np.zeros(3), {}, r"\(4, 3\).*\(3,\)"),
        ([0, 1, 2, 3], {}, "3 classes"),
        (["a"] * 4, {}, "numbers"),
        ({"dens": np.zeros(4)}, {}, "nearest names are 'dense'"),
        (np.zeros(4), {"sample_weight": np.ones(5)}, r"\(4,\).*\(5,\)"),
        (np.zeros(4), {"loss": "my_loss"}, "my_loss"),
        (np.zeros(4), {"loss": {"class_name": "Huber", "config": {"width": 2}}}, "width"),
    ],
)
def test_wrong_use_of_evaluate(y, options, message):
    with pytest.raises(kimport.KimportError, match=message):
        kimport.evaluate(
            chain((2,), L.Dense(3)), floats(4, 2), y, **{"loss": "categorical_crossentropy", **options}
        )


def test_an_unknown_regularizer_is_not_left_out_silently():
    model = chain((2,), L.Dense(1, penalties={"kernel": Penalty(unknown="Orthogonal")}))
    with pytest.raises(kimport.UnsupportedError, match=r"'dense'.*Orthogonal"):
        kimport.evaluate(model, floats(4, 2), floats(4), loss="mse")
