import pickle

import numpy as np
import onnxruntime
import optax
import pytest
from msgspec.structs import replace

import kimport
from kimport import layers as L
from kimport.layers.base import Penalty
from kimport.training import trunk
from kimport.training.optimizers import make_optimizer
from tests.strategies import FIXTURES, QUICK, assert_close, case, chain, floats, rnn

DIGITS = FIXTURES / "cases" / "digits"


def changed(before, after):
    return {
        f"{path}/{name}"
        for path, weights in before.params.items()
        for name, weight in weights.items()
        if weight.tobytes() != after.params[path][name].tobytes()
    }


def test_the_digits_model_learns_odd_and_even(tmp_path, capsys):
    digits, (held_out,), _ = case("digits", "jax")
    model = digits.cut(outputs="block2_relu").extend(
        L.GlobalPooling("average"), L.Dropout(0.05), L.Dense(2, activation="softmax", name="parity")
    )
    with np.load(DIGITS / "extra.npz") as extra:
        tuned = kimport.fit(
            model, extra["images"], extra["labels"] % 2, layers=["parity"], epochs=30, learning_rate=0.03
        )
    expected = tuned.predict(held_out)
    assert np.mean(expected.argmax(1) == np.load(DIGITS / "labels.npy") % 2) >= 0.95
    assert changed(model, tuned) == {"parity/kernel", "parity/bias"}
    printed = capsys.readouterr()
    assert "epoch 30/30" in printed.err and not printed.out
    tuned.save(tmp_path / "tuned.safetensors")
    tuned.export(tmp_path / "tuned.onnx")
    assert_close(kimport.load(tmp_path / "tuned.safetensors", engine=QUICK).predict(held_out), expected)
    assert_close(
        onnxruntime.InferenceSession(tmp_path / "tuned.onnx").run(None, {"image": held_out}), expected
    )
    assert not changed(tuned, pickle.loads(pickle.dumps(tuned)))


def test_statistics_and_frozen_layers_stay():
    model = chain(
        (3,), L.Dense(3, trainable=False), L.BatchNormalization(name="norm"), L.Dense(1, name="out")
    )
    tuned = kimport.fit(model, floats(8, 3), floats(8), loss="mse", verbose=False)
    assert changed(model, tuned) == {"norm/gamma", "norm/beta", "out/kernel", "out/bias"}


@pytest.mark.parametrize("kept_bytes", [0, 1 << 20])
def test_a_step_follows_the_files_loss_optimizer_and_penalties(monkeypatch, kept_bytes):
    monkeypatch.setattr(trunk, "_KEPT_BYTES", kept_bytes)
    model = chain((3,), L.Activation("tanh"), L.Dense(1, penalties={"kernel": Penalty(l2=0.5)}))
    config = {"loss": "mse", "optimizer_config": {"class_name": "SGD", "config": {"lr": 0.1}}}
    model.source = replace(model.source, training_config=config)
    x, y, (kernel, bias) = floats(6, 3), floats(6, 1, seed=1), model.params["dense"].values()
    error = 2 * (np.tanh(x) @ kernel + bias - y) / len(x)
    expected = {"kernel": kernel - 0.1 * (np.tanh(x).T @ error + kernel), "bias": bias - 0.1 * error.sum(0)}
    assert_close(kimport.fit(model, x, y, verbose=False).params["dense"], expected)


def test_masked_steps_teach_nothing_and_the_seed_decides_the_rest():
    model = chain((None, 2), rnn("gru", name="gru"), L.Dropout(0.3), L.Dense(3, "softmax"))
    x, y, mask = floats(4, 5, 2), np.ones((4, 5)), np.arange(5) < np.array([[2], [5], [3], [1]])

    def fit(x, y, seed):
        options = {"loss": "categorical_crossentropy", "optimizer": optax.sgd(0.1), "verbose": False}
        return kimport.fit(model, x, y, layers="gru", mask=mask, seed=seed, **options)

    tuned = fit(x, y, 0)
    assert not changed(tuned, fit(np.where(mask[..., None], x, np.nan), np.where(mask, y, -1), 0))
    assert changed(tuned, fit(x, y, 1)) == {"gru/kernel", "gru/recurrent_kernel", "gru/bias"}


@pytest.mark.parametrize(
    ("name", "config", "step"),
    [
        ("Custom>Adam", {"learning_rate": 0.1}, [-0.1, 0.1]),
        ("AdamW", {"learning_rate": 0.1, "weight_decay": 0.5}, [-0.15, 0.05]),
        ("RMSprop", {"lr": 0.1, "rho": 0.75}, [-0.2, 0.2]),
        ("SGD", {"learning_rate": 1.0, "clipnorm": 1.0}, [-0.6, 0.8]),
        ("SGD", {"learning_rate": 1.0, "clipvalue": 3.5, "momentum": 0.5, "nesterov": True}, [-4.5, 5.25]),
    ],
)
def test_the_first_step_of_keras_optimizers(name, config, step):
    optimizer, weights = make_optimizer({"class_name": name, "config": config}, None), np.ones(2, "float32")
    found, _ = optimizer.update(np.array([3, -4], "float32"), optimizer.init(weights), weights)
    np.testing.assert_allclose(found, step, rtol=1e-4)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"layers": "dens"}, "nearest names are 'dense'"),
        ({"layers": "x"}, "has weights"),
        ({"loss": None}, "records no loss"),
        ({"optimizer": "adan"}, "'adam'"),
        ({"epochs": 0}, "epochs"),
        ({"loss": "sparse_categorical_crossentropy"}, "always 0"),
        ({"learning_rate": 1e30, "optimizer": "sgd", "epochs": 3}, "loss became"),
    ],
)
def test_wrong_use_of_fit(options, message):
    with pytest.raises(kimport.KimportError, match=message):
        kimport.fit(
            chain((3,), L.Dense(1)), floats(4, 3), floats(4), **{"loss": "mse", "verbose": 0, **options}
        )


def test_new_layers_are_seeded_and_named_as_in_keras():
    base = case("digits")[0].cut(outputs="stem")
    head = [
        L.Conv2D(4, [3, 2], activation=None),
        L.MaxPooling2D(2),
        L.Conv(2, 1),
        L.Flatten(),
        L.Dense(3),
        L.Dense(2),
    ]
    model = base.extend(*head, seed=1)
    assert [layer.name for layer in model.layers[2:]] == [
        "conv2d",
        "max_pooling2d",
        "conv",
        "flatten",
        "dense",
        "dense_1",
    ]
    assert model.params["conv2d"]["kernel"].shape == (4, 16, 3, 2)
    assert 0.9 < abs(model.params["conv2d"]["kernel"]).max() / np.sqrt(6 / (6 * 20)) <= 1
    assert not changed(model, base.extend(head, seed=1)) and not changed(base, model)
    assert "dense/kernel" in changed(model, base.extend(head, seed=2))


@pytest.mark.parametrize(
    ("layer", "message"),
    [
        (L.Dense(0), "units"),
        (L.Dense(2, "sofmax"), "softmax"),
        (L.GlobalPooling("median"), "reduction"),
        (L.GlobalPooling(axes=0), "cannot pool"),
        (L.Conv(2, 9), "window"),
        (L.Dense(2, name="stem"), "already"),
        ("dense", "kimport.layers"),
    ],
)
def test_wrong_new_layers(layer, message):
    with pytest.raises(kimport.InputError, match=message):
        case("digits")[0].cut(outputs="stem").extend(layer)
