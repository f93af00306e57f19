import pickle
import subprocess
import sys

import h5py
import jax
import numpy as np
import pytest

import kimport
from tests.models import CASES, arrays, assert_outputs, files, layer, load, sequential, write_model
from tests.strategies import chain


@pytest.fixture(scope="module")
def digits():
    return load("digits")


def test_public_names_resolve():
    assert {"load", "inspect", "verify", "Model", "KimportError", "KimportWarning"} <= set(kimport.__all__)
    assert all(hasattr(kimport, name) for name in kimport.__all__)


def test_inspect_imports_no_back_end():
    script = "import sys, kimport; kimport.inspect(sys.argv[1]); print(*sys.modules)"
    run = subprocess.run(
        [sys.executable, "-c", script, files("digits")[0]], capture_output=True, text=True, check=True
    )
    assert not {"jax", "onnx", "torch", "ml_dtypes", "kimport.layers.functions.elementwise"} & set(
        run.stdout.split()
    )


def test_predict_takes_the_verbose_of_code_written_for_keras(digits):
    assert_outputs(digits.predict(arrays("digits", "input")[0], verbose=0), arrays("digits", "predictions"))


def test_a_weight_that_runs_as_it_is_lies_in_memory_once(digits, tmp_path):
    digits.save(tmp_path / "stored")
    for model in (digits, kimport.load(tmp_path / "stored")):
        model.predict(arrays("digits", "input")[0][:1])
        placed = {array.unsafe_buffer_pointer() for array in model.executor.runner._store._placed.values()}
        assert model.params["digit"]["kernel"].ctypes.data in placed


def test_a_widened_kernel_replaces_the_original_and_every_export_is_as_before(tmp_path):
    layers = kimport.layers.Conv(256, (2,)), kimport.layers.Conv(256, (1,)), kimport.layers.Dense(256)
    model, x = chain((3, 64), *layers, engine="jax"), np.ones((2, 3, 64), "float32")

    def exports(folder):
        folder.mkdir()
        model.save(folder / "model.safetensors")
        for name in ("model.onnx", "model.keras"):
            model.export(folder / name)
        model.export(folder / "torch", to="torch")
        return {path.name: path.read_bytes() for path in folder.rglob("*") if path.is_file()}

    before = exports(tmp_path / "before")
    expected = pickle.loads(pickle.dumps(model)).predict(x)
    np.testing.assert_array_equal(model.predict(x), expected)
    placed = {array.unsafe_buffer_pointer() for array in model.executor.runner._store._placed.values()}
    held = [weights["kernel"] for weights in model.held_params.values()]
    assert len(held) == 3
    assert all(kernel.ctypes.data in placed and 272 * 4 in kernel.strides for kernel in held)
    assert exports(tmp_path / "after") == before
    np.testing.assert_allclose(model.predict(x[:1]), expected[:1], atol=1e-5)
    assert not any(kernel.flags.writeable for kernel in held)


def test_a_call_like_an_earlier_one_is_still_checked():
    model = chain((2,), kimport.layers.Embedding(5, 3, name="words"), engine="jax")
    tokens = np.float32([[1, 4]])
    table = model.params["words"]["embeddings"]
    for given in (tokens, tokens, [tokens], [tokens], tokens.astype(int)):
        np.testing.assert_array_equal(model.predict(given), table[None, [1, 4]])
    with pytest.raises(kimport.InputError, match=r"from 2\.0 to 5\.0"):
        model.predict(tokens + 1)
    with pytest.raises(kimport.InputError, match="batch_size"):
        model.predict(tokens, batch_size=0)
    with pytest.raises(kimport.InputError, match="has shape"):
        model.predict(tokens.T)


def test_a_large_kernel_lies_in_memory_once_and_params_are_contiguous_all_the_same(tmp_path):
    layers = kimport.layers.Conv(64, (5, 5), strides=(2, 2)), kimport.layers.BatchNormalization()
    chain((9, 9, 64), *layers).save(tmp_path / "stored")
    model = kimport.load(tmp_path / "stored")
    model.predict(np.ones((1, 9, 9, 64)))
    placed = {array.unsafe_buffer_pointer() for array in model.executor.runner._store._placed.values()}
    path = model.layers[1].name
    held, given = model.held_params[path]["kernel"], model.params[path]["kernel"]
    assert held.ctypes.data in placed
    assert given.flags.c_contiguous and np.array_equal(given, held)


def test_kernels_are_channels_first(digits):
    with h5py.File(files("digits")[0]) as file:
        stored = {}
        file["model_weights"].visititems(
            lambda name, item: stored.update({name: item[()]} if hasattr(item, "shape") else {})
        )

    def keras(layer_name, weight):
        return next(
            value
            for name, value in stored.items()
            if name.startswith(f"{layer_name}/") and f"/{weight}" in name
        )

    params = digits.params
    np.testing.assert_array_equal(params["stem"]["kernel"], keras("stem", "kernel").transpose(3, 2, 0, 1))
    depthwise = keras("block1_conv", "depthwise_kernel")
    np.testing.assert_array_equal(
        params["block1_conv"]["depthwise_kernel"][:, 0], depthwise[..., 0].transpose(2, 0, 1)
    )
    np.testing.assert_array_equal(params["digit"]["kernel"], keras("digit", "kernel"))


def test_channels_first_layout_keeps_the_meaning_of_flatten():
    model = load("deep_cnn", layout="channels_first")
    assert model.input_shapes == [(None, 1, 48, 48)]
    assert_outputs(
        model.predict(arrays("deep_cnn", "input")[0].transpose(0, 3, 1, 2)), arrays("deep_cnn", "predictions")
    )


@pytest.mark.parametrize(
    ("data_format", "shape"), [("channels_last", (None, 6, 4, 5)), ("channels_first", (None, 4, 5, 6))]
)
def test_layout_moves_only_channels_last_ends(tmp_path, data_format, shape):
    pool = layer("MaxPooling2D", "pool", pool_size=[1, 1], data_format=data_format)
    config = sequential(
        [None, 4, 5, 6],
        layer("Activation", "before", activation="relu"),
        pool,
        layer("Dropout", "after", rate=0.5),
    )
    model = kimport.load(write_model(tmp_path, config), layout="channels_first")
    assert model.input_shapes == model.output_shapes == [shape]


def test_apply_keeps_nan_through_max_pooling():
    layers = kimport.layers.MaxPooling2D(), kimport.layers.GlobalMaxPooling2D()
    model, x = chain((64, 64, 32), *layers, engine="jax"), np.ones((2, 64, 64, 32), "float32")
    x[0, 5, 3, 3] = np.nan
    np.testing.assert_array_equal(jax.jit(model.apply)(model.params, x), x.max((1, 2)))


def test_apply_works_under_jit_grad_and_vmap(digits):
    x, expected = arrays("digits", "input")[0][:4], arrays("digits", "predictions")[0][:4]
    np.testing.assert_allclose(jax.jit(digits.apply)(digits.params, x), expected, atol=1e-5)
    stacked = jax.jit(jax.vmap(digits.apply, (None, 0)))(digits.params, x.reshape(2, 2, 8, 8, 1))
    np.testing.assert_allclose(stacked.reshape(4, 10), expected, atol=1e-5)
    gradient = jax.jit(jax.grad(lambda params: jax.numpy.log(digits.apply(params, x)[:, 0]).sum()))(
        digits.params
    )
    np.testing.assert_allclose(gradient["digit"]["bias"], 4 * np.eye(10)[0] - expected.sum(0), atol=1e-4)


def test_batches_give_the_same_rows(digits):
    assert_outputs(
        digits.predict(arrays("digits", "input")[0], batch_size=32), arrays("digits", "predictions")
    )


def test_no_rows_give_no_rows(digits):
    assert digits.predict(np.zeros((0, 8, 8, 1))).shape == (0, 10)


def test_a_model_pickles_and_loads_from_an_open_file():
    with open(files("digits")[0], "rb") as file:
        model = pickle.loads(pickle.dumps(kimport.load(file)))
    assert_outputs(model.predict(arrays("digits", "input")[0]), arrays("digits", "predictions"))


def test_weights_change_only_through_with_params(digits):
    with pytest.raises(ValueError, match="read-only"):
        digits.params["digit"]["bias"][0] = 1
    zeroed = digits.with_params({"digit": jax.tree.map(np.zeros_like, digits.params["digit"])})
    np.testing.assert_allclose(zeroed.predict(np.ones((1, 8, 8, 1))), 0.1, atol=1e-6)
    with pytest.raises(kimport.InputError, match=r"digit/bias has shape \(3,\).*\(10,\)"):
        digits.with_params({"digit": {"bias": np.zeros(3)}})


# A model that resumes a stored state is reset to zeros, not to its start; test_stored_state.py has that.
FROM_ZEROS = {path.parent.name for path in CASES.glob("*/second_call.np?")} - {"tf23_resumed_state"}


@pytest.mark.parametrize("case", sorted(FROM_ZEROS))
def test_state_is_carried_until_reset(case):
    model, x = load(case), arrays(case, "input")
    assert_outputs(model.predict(x), arrays(case, "predictions"))
    assert_outputs(model.predict(x), arrays(case, "second_call"))
    model.reset_states()
    twice = [
        np.concatenate(pair)
        for pair in zip(arrays(case, "predictions"), arrays(case, "second_call"), strict=True)
    ]
    assert_outputs(model.predict([np.concatenate([part, part]) for part in x], batch_size=len(x[0])), twice)
    with pytest.raises(kimport.InputError, match="reset_states"):
        model.predict([np.concatenate([part, part[:1]]) for part in x])


def test_dicts_go_in_and_come_out():
    model, x = load("k3_dictionaries"), arrays("k3_dictionaries", "input")
    outputs = model.predict(dict(reversed(list(zip(model.input_names, x, strict=True)))))
    assert sorted(outputs) == model.output_names
    assert_outputs(outputs, arrays("k3_dictionaries", "predictions"))


def test_rows_that_affect_each_other_are_never_split_silently(tmp_path):
    config = sequential([None, 1], layer("Softmax", "across", axis=0))
    model = kimport.load(write_model(tmp_path, config, version="2.8.0"))
    x = np.zeros((40, 1))
    assert not model.rows_are_independent(x)
    with pytest.warns(kimport.KimportWarning, match="batch_size"):
        np.testing.assert_allclose(model.predict(x), 1 / 40)
    np.testing.assert_allclose(model.predict(x, batch_size=32)[:, 0], [1 / 32] * 32 + [1 / 8] * 8)


def test_forced_dropout_is_reported_and_seeded(tmp_path):
    layers = [
        {**layer("InputLayer", "x", batch_input_shape=[None, 500]), "name": "x", "inbound_nodes": []},
        {
            **layer("Dropout", "drop", rate=0.2),
            "name": "drop",
            "inbound_nodes": [[["x", 0, 0, {"training": True}]]],
        },
    ]
    config = {
        "class_name": "Model",
        "config": {"layers": layers, "input_layers": [["x", 0, 0]], "output_layers": [["drop", 0, 0]]},
    }
    with pytest.warns(kimport.KimportWarning, match="'drop'.*training=True"):
        model = kimport.load(write_model(tmp_path, config))
    first, again, other = (model.predict(np.ones((4, 500)), seed=seed) for seed in (1, 1, 2))
    assert set(np.unique(first)) == {0, 1.25}
    assert 0.15 < (first == 0).mean() < 0.25
    assert (first == again).all() and (first != other).any()


def test_summary_and_layers(digits):
    total = sum(array.size for weights in digits.params.values() for array in weights.values())
    assert f"Parameters: {total:,}" in digits.summary()
    assert digits.get_layer("block1_conv").kind == "SeparableConv2D"
    assert digits.layers[-1].name == "digit"
    with pytest.raises(kimport.InputError, match="'block1_conv'"):
        digits.get_layer("blok1_conv")


def functional(layers, inputs, outputs):
    """`layers` maps each entry to the names of the layers that feed it."""
    entries = [
        {
            **entry,
            "name": entry["config"]["name"],
            "inbound_nodes": [[[name, 0, 0, keywords] for name in feeds]] * bool(feeds),
        }
        for entry, feeds, keywords in layers
    ]
    return layer("Model", "inner", layers=entries, input_layers=inputs, output_layers=outputs)


def given(name, width=1):
    return layer("InputLayer", name, batch_input_shape=[None, width]), [], {}


@pytest.mark.parametrize(
    ("shape", "layers"),
    [
        ([None, 3, 4, 5], [layer("GlobalAveragePooling2D", "a", data_format="channels_first")]),
        (
            [None, 24],
            [
                layer("Reshape", "a", target_shape=[2, 3, 4]),
                layer("UpSampling2D", "b", data_format="channels_first"),
            ],
        ),
        (
            [None, 2, 3, 4, 6],
            [layer("TimeDistributed", "a", layer=layer("MaxPooling2D", "b", data_format="channels_first"))],
        ),
    ],
)
def test_layout_leaves_what_a_layer_says_is_channels_first(tmp_path, shape, layers):
    path = write_model(tmp_path, sequential(shape, *layers))
    plain, first = kimport.load(path), kimport.load(path, layout="channels_first")
    assert (first.input_shapes, first.output_shapes) == (plain.input_shapes, plain.output_shapes)


def test_a_sequential_model_passes_every_output_on(tmp_path):
    branches = [(layer("Activation", name, activation=name), ["x"], {}) for name in ("relu", "linear")]
    both = functional([given("x"), *branches], [["x", 0, 0]], [["relu", 0, 0], ["linear", 0, 0]])

    def predict(*layers):
        return kimport.load(write_model(tmp_path, sequential([None, 1], *layers), version="3.8.0")).predict(
            [[-2.0]]
        )

    assert [y.item() for y in predict(both)] == [0, -2]
    assert predict(both, layer("Subtract", "difference", trainable=True)).item() == 2
    lstm = layer("LSTM", "lstm", units=2, return_state=True)
    assert len(kimport.inspect(write_model(tmp_path, sequential([None, 3, 1], lstm))).output_shapes) == 3


def test_inputs_may_be_nested_as_in_keras(tmp_path):
    joined = (layer("Concatenate", "all"), ["a", "b", "c"], {})
    config = functional(
        [*map(given, "abc"), joined], [[["a", 0, 0], ["b", 0, 0]], ["c", 0, 0]], [["all", 0, 0]]
    )
    a, b, c = np.arange(3.0).reshape(3, 1, 1)
    assert kimport.load(write_model(tmp_path, config)).predict([[a, b], c]).tolist() == [[0, 1, 2]]


def test_a_random_model_runs_in_batches_unless_its_rows_mix(tmp_path):
    noisy = [given("x", 50), (layer("Dropout", "drop", rate=0.5), ["x"], {"training": True})]
    mixing = (layer("Softmax", "across", axis=0), ["drop"], {})
    with pytest.warns(kimport.KimportWarning, match="training=True"):
        apart, mixed = (
            kimport.load(
                write_model(tmp_path, functional(layers, [["x", 0, 0]], [[end, 0, 0]]), version="2.8.0")
            )
            for layers, end in ((noisy, "drop"), ([*noisy, mixing], "across"))
        )
    y = apart.predict(np.ones((512, 50)), seed=np.int64(3))
    assert (y[:256] == apart.predict(np.ones((256, 50)), seed=3)).all()
    assert (y[:256] != y[256:]).any()
    with pytest.warns(kimport.KimportWarning, match="affect each other"):
        mixed.predict(np.ones((64, 50)))


def test_activations_of_a_stateful_model_go_batch_by_batch():
    model, (x,) = load("k22tf_stateful"), arrays("k22tf_stateful", "input")
    (y,) = model.activations(np.concatenate([x, x]), model.layers[-1].name).values()
    assert_outputs(y[len(x) :], arrays("k22tf_stateful", "second_call"))
