"""Habits of published scripts, with weights for Dense(3) and Dense(2) on four features."""

import textwrap

import h5py
import numpy as np
import pytest

import kimport
from kimport import InputError, KimportWarning

RNG = np.random.default_rng(1)
ARRAYS = [
    [RNG.normal(size=shape).astype("float32") for shape in (size, size[1:])] for size in ((4, 3), (3, 2))
]
X = RNG.normal(size=(5, 4)).astype("float32")
Y = np.tanh(X @ ARRAYS[0][0] + ARRAYS[0][1]) @ ARRAYS[1][0] + ARRAYS[1][1]
IMPORTS = """
import gym, numpy as np, tensorflow as tf
from keras import Model, Sequential
from keras.layers import *
"""
NET = "model = Sequential([Dense(3, activation='tanh', input_shape=(4,)), Dense(2)])\n"
AGENTS = """
class Critic(Model):
    def __init__(self):
        super().__init__()
        self.first, self.last = Dense(3, activation="relu"), Dense(2)
    def call(self, x):
        return self.last(self.first(x))

class Actor(Model):
    def __init__(self, actions=5):
        super().__init__()
        self.first, self.last = Dense(3, activation="tanh"), Dense(actions)
    def call(self, x):
        return self.last(self.first(x))
"""


def layer_lists(path, scope="", arrays=ARRAYS):
    with h5py.File(path, "w") as file:
        layers = [f"dense_{number}" for number in range(len(arrays))]
        file.attrs.update(layer_names=np.array(layers, "S"), keras_version="2.8.0", backend="tensorflow")
        for layer, pair in zip(layers, arrays, strict=True):
            names = [f"{scope}{layer}/{name}:0" for name in ("kernel", "bias")]
            file.create_group(layer).update(zip(names, pair, strict=True))
            file[layer].attrs["weight_names"] = np.array(names, "S")
    return path


@pytest.fixture
def load(tmp_path):
    def load(source, weights=None, start=IMPORTS, **options):
        (tmp_path / "train.py").write_text(start + textwrap.dedent(source))
        weights = weights or layer_lists(tmp_path / "weights.h5")
        return kimport.load(weights, script=tmp_path / "train.py", engine="onnxruntime", **options)

    return load


def matches(model):
    return np.allclose(model.predict(X).reshape(Y.shape), Y, atol=1e-5)


def test_imports_that_were_deleted_are_taken_to_be_the_usual_ones(load):
    with pytest.warns(KimportWarning, match="does not define '(Sequential|Dense)'"):
        assert matches(load(NET, start=""))
    with pytest.raises(InputError, match="makes no Keras model"):
        load(NET, start="from elsewhere import *\n")


def test_padding_may_have_capitals(load):
    source = "model.add(Reshape((1, 2)))\nmodel.add(MaxPool1D(2, padding='SAME'))"
    assert matches(load(NET + source))


def test_the_names_of_weights_tell_which_subclass_saved_them(load, tmp_path):
    with pytest.warns(KimportWarning, match="actions=2 in Actor"):
        assert matches(load(AGENTS, layer_lists(tmp_path / "saved.h5", "actor_1/")))


def test_the_optimizer_of_a_subclass_is_no_weight(load, tmp_path):
    with h5py.File(tmp_path / "saved.weights.h5", "w") as file:
        for name, pair in zip(("first", "last", "optimizer"), [*ARRAYS, ARRAYS[0]], strict=True):
            file.create_group(f"{name}/vars").update(zip("01", pair, strict=True))
    assert matches(load(AGENTS + "model = Actor(2)", tmp_path / "saved.weights.h5"))


def test_a_squeeze_needs_the_sizes_of_the_input(load):
    source = NET.replace("(4,)", "(gym.steps, 4)") + "model.add(Lambda(lambda x: tf.squeeze(x)))"
    with pytest.raises(InputError, match="--input-shapes"):
        load(source)
    assert load(source, input_shapes=[(None, 1, 4)]).predict(X[:, None]).shape == Y.shape


def test_the_nested_loops_of_a_game_take_few_steps(load):
    source = """
        def score(board):
            for row in range(6):
                for column in range(7):
                    for step in range(4):
                        board.look(row, column + step)

        for episode in gym.episodes:
            while gym.is_running():
                for move in gym.moves:
                    reward = 0
                    if move.wins:
                        reward = 1
                    score(move.board)
    """
    assert matches(load(NET + textwrap.dedent(source), limits=kimport.Limits(script_steps=12_000)))


@pytest.mark.parametrize(
    ("module", "gate"),
    [
        ("tensorflow.keras.layers", "sigmoid"),
        ("keras.layers.recurrent", "hard_sigmoid"),
        ("tensorflow.compat.v1.keras.layers", "hard_sigmoid"),
    ],
)
def test_an_import_decides_the_default_gate(load, tmp_path, module, gate):
    with h5py.File(layer_lists(tmp_path / "saved.h5", arrays=[]), "a") as file:
        arrays = {"kernel": (4, 12), "recurrent_kernel": (3, 12), "bias": (12,)}
        file.attrs["layer_names"] = np.array(["lstm"], "S")
        file.create_group("lstm").update({name: RNG.normal(size=size) for name, size in arrays.items()})
        file["lstm"].attrs["weight_names"] = np.array(list(arrays), "S")
    source = "model = Sequential([LSTM(3, input_shape=(1, 4){})])"
    by_default = load(f"from {module} import LSTM\n{source.format('')}", tmp_path / "saved.h5")
    stated = load(source.format(f", recurrent_activation={gate!r}"), tmp_path / "saved.h5")
    np.testing.assert_array_equal(by_default.predict(X[:, None]), stated.predict(X[:, None]))


def test_layers_after_the_last_operation_are_counted_from_the_end(load):
    source = """
        x = Input((4,))
        base = Model(x, Dense(9)(Dense(3, activation="tanh")(x * 1.0)))
        for layer in base.layers[:-1]:
            layer.trainable = False
        model = Model(base.layers[0].input, Dense(2)(base.layers[{}].output))
    """
    assert matches(load(source.format(-2)))
    with pytest.raises(InputError):
        load(source.format(2))


def test_an_input_that_the_script_leaves_open_has_a_batch(load):
    source = "model = Sequential([Resizing(2, 1), Flatten(), Dense(3, activation='tanh'), Dense(2)])"
    assert np.allclose(load(source).predict(X.reshape(5, 2, 1, 2)), Y, atol=1e-5)
