"""Habits of published scripts, with weights for Dense(3) and Dense(2) on four features."""

import textwrap

import h5py
import numpy as np
import pytest

import kimport
from kimport import InputError, KimportWarning
from tests.scripts.two_layers import ARRAYS, RNG, START, X, activation_of, write_weights

NET = "model = Sequential([Dense(3, activation='tanh', input_shape=(4,)), Dense(2)])\n"
AGENTS = """
net = None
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


@pytest.fixture
def load_with(tmp_path):
    """With another file of weights."""

    def load_with(source, weights):
        (tmp_path / "train.py").write_text(START + textwrap.dedent(source))
        return kimport.load(weights, script=tmp_path / "train.py", engine="onnxruntime")

    return load_with


def matches(model):
    return activation_of(model) == ["tanh"]


def test_imports_that_were_deleted_are_taken_to_be_the_usual_ones(load):
    with pytest.warns(KimportWarning, match="does not define '(Sequential|Dense)'"):
        assert matches(load(NET, "bare.py"))
    with pytest.raises(InputError, match="makes no Keras model"):
        load("from elsewhere import *\n" + NET, "starred.py")


def test_padding_may_have_capitals(load):
    source = "model.add(Reshape((1, 2)))\nmodel.add(MaxPool1D(2, padding='SAME'))\nmodel.add(Flatten())"
    assert matches(load(NET + source))


def test_the_names_of_weights_tell_which_subclass_saved_them(load_with, tmp_path):
    scoped = {
        f"of_{layer}": {f"actor_1/{layer}/{name}": x for name, x in arrays.items()}
        for layer, arrays in ARRAYS.items()
    }
    write_weights(tmp_path / "saved.h5", scoped)
    with pytest.warns(KimportWarning, match="actions=2 in Actor"):
        assert matches(load_with(AGENTS, tmp_path / "saved.h5"))


def test_the_optimizer_of_a_subclass_is_no_weight(load_with, tmp_path):
    first, last = ARRAYS.values()
    with h5py.File(tmp_path / "saved.weights.h5", "w") as file:
        for name, arrays in {"first": first, "last": last, "optimizer": first}.items():
            file.create_group(f"{name}/vars").update(zip("01", arrays.values(), strict=True))
    assert matches(load_with(AGENTS + "model = Actor(2)", tmp_path / "saved.weights.h5"))


def test_a_squeeze_needs_the_sizes_of_the_input(load):
    source = (
        "import tensorflow as tf\n"
        + NET.replace("(4,)", "(data.steps, 4)")
        + "model.add(Lambda(lambda x: tf.squeeze(x)))"
    )
    with pytest.raises(InputError, match="--input-shapes"):
        load(source)
    assert load(source, input_shapes=[(None, 1, 4)]).predict(X[:, None]).shape == (5, 2)


def test_the_nested_loops_of_a_game_take_few_steps(load):
    source = """
        def score(board):
            for row in range(6):
                for column in range(7):
                    for step in range(4):
                        board.look(row, column + step)

        for episode in data.episodes:
            while data.is_running():
                for move in data.moves:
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
def test_an_import_decides_the_default_gate(load_with, tmp_path, module, gate):
    shapes = {"kernel": (4, 12), "recurrent_kernel": (3, 12), "bias": (12,)}
    write_weights(
        tmp_path / "saved.h5", {"lstm": {name: RNG.normal(size=size) for name, size in shapes.items()}}
    )
    source = "model = Sequential([LSTM(3, input_shape=(1, 4){})])"
    by_default = load_with(f"from {module} import LSTM\n{source.format('')}", tmp_path / "saved.h5")
    stated = load_with(source.format(f", recurrent_activation={gate!r}"), tmp_path / "saved.h5")
    np.testing.assert_array_equal(by_default.predict(X[:, None]), stated.predict(X[:, None]))


def test_layers_after_the_last_operation_are_counted_from_the_end(load):
    source = """
        net = None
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
    assert np.allclose(load(source).predict(X.reshape(5, 2, 1, 2)), load(NET).predict(X), atol=1e-5)


@pytest.mark.parametrize("call", ["", "load()\nload()"])
def test_a_files_class_may_be_defined_in_a_function(load_with, tmp_path, call):
    layers = [
        {"class_name": "Dense", "config": {"name": "dense_7", "units": 3, "batch_input_shape": [None, 4]}},
        {"class_name": "Squash", "config": {"name": "squash"}},
        {"class_name": "Dense", "config": {"name": "dense_8", "units": 2}},
    ]
    config = {"class_name": "Sequential", "config": {"name": "model", "layers": layers}}
    write_weights(tmp_path / "whole.h5", ARRAYS, config)
    source = """
        import tensorflow as tf
        def load():
            class Squash(Layer):
                def call(self, x):
                    return tf.tanh(x)
            return tf.keras.models.load_model("whole.h5", custom_objects=mystery.wrap(Squash))
    """
    assert matches(load_with(textwrap.dedent(source) + call, tmp_path / "whole.h5"))


@pytest.mark.parametrize(
    ("data_format", "axes"), [("channels_last", (0, 1, 2)), ("channels_first", (0, 2, 1))]
)
def test_a_leading_flatten_takes_any_shape_with_as_many_values(load, data_format, axes):
    source = f"model = Sequential([Flatten(data_format={data_format!r}), Dense(3, 'tanh'), Dense(2)])"
    model, images = load(source), X.reshape(5, 2, 2).transpose(axes)
    assert matches(model)
    np.testing.assert_array_equal(model.predict(images), model.predict(X))
    np.testing.assert_allclose(model.apply(model.params, images), model.predict(X), atol=1e-5)
    with pytest.raises(InputError, match="was built for"):
        model.predict(np.zeros((5, 2, 3)))
    with pytest.raises(InputError, match="was built for"):
        load(source, layout="channels_first").predict(images)
    with pytest.raises(InputError, match="was built for"):
        load(NET).predict(images)


def test_a_saved_sequential_that_starts_with_flatten_takes_images(tmp_path):
    layers = [
        {"class_name": "Flatten", "config": {"name": "flatten"}},
        {"class_name": "Dense", "config": {"name": "dense_7", "units": 3, "activation": "tanh"}},
        {"class_name": "Dense", "config": {"name": "dense_8", "units": 2, "activation": "linear"}},
    ]
    write_weights(tmp_path / "m.h5", ARRAYS, {"class_name": "Sequential", "config": {"layers": layers}})
    model = kimport.load(tmp_path / "m.h5", engine="onnxruntime")
    assert matches(model)
    np.testing.assert_array_equal(model.predict(X.reshape(5, 2, 2, 1)), model.predict(X))


@pytest.mark.parametrize(
    "source",
    [
        NET + "model.add(Gate())",
        NET + "gate = Gate()\nmodel.add(gate)",
        NET + "model.add(Lambda(lambda x: Gate(x)))",
        NET + "class Mine(Gate): pass\nmodel.add(Mine())",
        "x = Input((4,))\nmodel = Model(x, Dense(2)(Gate()(Dense(3)(x))))",
        "x = Input((4,))\ngate = Gate()\nmodel = Model(x, Dense(2)(gate(Dense(3)(x))))",
    ],
)
@pytest.mark.parametrize("names", ["Gate", "*"])
def test_a_missing_module_is_named_and_no_argument_is_offered_for_its_code(load, names, source):
    with pytest.raises(InputError, match=r"(?s)module blocks.*project's folder") as refusal:
        load(f"from blocks import {names}\nnet = None\n{source}")
    assert "--argument" not in str(refusal.value)


def test_a_setting_from_a_missing_module_may_be_given(load):
    source = "from settings import ACT\nnet(ACT)"
    with pytest.raises(InputError, match=r"project's folder.*--argument ACT=VALUE"):
        load(source)
    assert matches(load(source, arguments={"ACT": "tanh"}))


@pytest.mark.parametrize(
    ("version", "names"),
    [
        ("1.2.2", ["myl2norm_1", "_mygru2_1", "twopart_1"]),
        ("2.2.4", ["my_l2norm_1", "private__my_gr_u2_1", "twopart_1"]),
        ("2.6.0", ["my_l2norm", "private__my_gr_u2", "two_part"]),
        ("2.7.0", ["my_l2_norm", "private__my_gru2", "two_part"]),
        ("3.8.0", ["my_l2_norm", "__my_gru2", "two_part"]),
    ],
)
def test_a_class_of_the_script_is_named_as_its_keras_names_it(load, version, names):
    source = """
    class MyL2Norm(Layer):
        def call(self, x, mask=None):
            return x
    class _MyGRU2(Activation):
        pass
    class TwoPart(Model):
        pass
    x = Input((2,))
    model = net()
    for layer in (MyL2Norm(), _MyGRU2("linear"), TwoPart(x, Activation("linear")(x))):
        model.add(layer)
    """
    model = load(source, assume={"keras_version": version})
    assert [layer.name for layer in model.network.layers[-3:]] == names
