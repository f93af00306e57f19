"""Lambda and operation layers as users meet them. The table's numbers are held by fixtures/cases."""

import base64
import inspect
import io
import json
import pickle
import subprocess
import sys

import numpy as np
import pytest

import kimport
from kimport.graph import ops
from kimport.interpreter.builtins import BUILTINS
from kimport.interpreter.methods import METHODS
from kimport.layers.functions.table import FUNCTIONS, Function
from tests.lambdas.building import lambda_file, load_lambda, model_file, stored
from tests.lambdas.compiled import FIXTURES

X = np.array([[1, -2, 3, 0.5], [0, 4, -1, 2]], "float32")
RESIZE = "lambda x: tf.image.resize(x, (1, 4))"


def test_every_signature_in_the_table_fits_its_implementation():
    for name, entry in {**FUNCTIONS, **BUILTINS, **METHODS}.items():
        if isinstance(entry, Function):
            met = {parameter.target for parameter in entry.parsed.parameters} | set(entry.preset)
            required = {
                key for key, value in entry.parsed.defaults.items() if value is inspect.Parameter.empty
            }
            assert required <= met, name


def test_summary_and_inspect_show_the_source():
    source = "lambda x: K.sum(x[:, 1:], axis=1, keepdims=True) / 3"
    assert source in load_lambda(source).summary()
    assert kimport.inspect(lambda_file(source)).layers[1].source == source


def test_inspect_shows_a_lambda_that_cannot_run_and_imports_no_jax(tmp_path):
    (tmp_path / "model.json").write_bytes(lambda_file("lambda x: x / img_rows").read())
    script = (
        "import kimport, sys; print(kimport.inspect(sys.argv[1]).summary()); assert 'jax' not in sys.modules"
    )
    done = subprocess.run(
        [sys.executable, "-c", script, tmp_path / "model.json"], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert "lambda x: x / img_rows" in done.stdout


def test_missing_globals_are_all_named_with_the_source_and_the_way_out():
    source = "lambda x: K.reshape(x, (-1, img_rows, img_cols))"
    with pytest.raises(kimport.UnsupportedError) as raised:
        load_lambda(source)
    assert source in str(raised.value)
    assert "custom_objects={'img_rows': ..., 'img_cols': ...}" in str(raised.value)
    model = load_lambda(source, custom_objects={"img_rows": 2, "img_cols": np.int64(2)})
    np.testing.assert_array_equal(model.predict(X), X.reshape(2, 2, 2))


def test_a_global_on_a_path_that_is_not_taken_is_not_needed():
    assert load_lambda("lambda x: -x if K.ndim(x) == 2 else helper(x)").predict(X).tolist() == (-X).tolist()


def test_an_alias_is_an_assumption_and_can_be_overruled():
    assert any(
        "'K' is taken to be keras.backend" in text for text in load_lambda("lambda x: K.abs(x)").assumptions
    )
    with pytest.raises(kimport.UnsupportedError, match=r"custom_objects=\{'T': \.\.\.\}"):
        load_lambda("lambda x: x / T")
    model = load_lambda("lambda x: F.relu(x / T)", custom_objects={"T": 2, "F": "tf.nn", "np": np})
    np.testing.assert_array_equal(model.predict(X), np.maximum(X / 2, 0))
    assert not model.assumptions


def test_a_function_stored_by_name_must_be_supplied():
    function = stored("lambda x, squash: squash(x)")
    with pytest.raises(kimport.UnsupportedError, match="'sum'"):
        load_lambda(function, arguments={"squash": "sum"})
    model = load_lambda(function, arguments={"squash": "tanh"}, custom_objects={"tanh": "K.tanh"})
    np.testing.assert_allclose(model.predict(X), np.tanh(X), rtol=1e-5)


def test_a_lambda_with_constants_is_stored_and_pickled(tmp_path):
    given = {"offset": np.arange(4.0), "limit": float("inf")}
    model = load_lambda(
        "lambda x, gain: K.minimum(gain * x + offset, limit)", arguments={"gain": 2}, custom_objects=given
    )
    model.save(tmp_path / "model.safetensors")
    for copy in (kimport.load(tmp_path / "model.safetensors"), pickle.loads(pickle.dumps(model))):
        np.testing.assert_array_equal(copy.predict(X), 2 * X + np.arange(4))


def test_code_that_changes_its_arguments_gives_the_same_result_each_time():
    model = load_lambda("def f(x, factors):\n    return x * factors.pop()", arguments={"factors": [2, 3]})
    np.testing.assert_array_equal(model.cut(outputs="code").predict(X), 3 * X)


@pytest.mark.parametrize(("version", "factor"), [("2.2.4", 2), ("2.8.0", 1)])
def test_only_tf_keras_fills_in_a_training_parameter(version, factor):
    function = stored("lambda x, training=True: K.in_train_phase(2 * x, x, training)", defaults=[True])
    np.testing.assert_array_equal(load_lambda(function, version=version).predict(X), factor * X)


@pytest.mark.parametrize(("keyword", "drops"), [("", True), (", training=False", False)])
def test_a_dropout_inside_a_function_stays_off_in_training_if_it_is_told_so(keyword, drops):
    model = load_lambda(f"lambda x: keras.layers.Dropout(0.5)(x{keyword})")
    assert model.lowered.graph.holds(ops.Dropout) == drops


def test_a_sampler_is_random_and_repeats_with_a_seed():
    source = "lambda mean: mean + 2 * K.random_normal(shape=(K.shape(mean)[0], 4))"
    rows = np.full((4000, 4), 5, "float32")
    with pytest.warns(kimport.KimportWarning, match="seed="):
        first, again, other = (
            load_lambda(source, seed=seed).predict(rows, batch_size=4000) for seed in (1, 1, 2)
        )
    np.testing.assert_array_equal(first, again)
    assert not np.array_equal(first, other)
    assert (first.mean(), first.std()) == pytest.approx((5, 2), abs=0.05)


@pytest.mark.filterwarnings("ignore::kimport.KimportWarning")
def test_each_sampler_has_its_distribution():
    draws = [
        "K.random_uniform(K.shape(x), 1, 3)",
        "tf.cast(tf.random.uniform(tf.shape(x), 2, 5, tf.int32), 'float32')",
        "K.truncated_normal(K.shape(x))",
        "K.random_binomial(K.shape(x), 0.2)",
        "K.dropout(x, 0.2)",
        "tf.compat.v1.nn.dropout(x, 0.2)",
    ]
    model = load_lambda(f"lambda x: K.stack([{', '.join(draws)}], -1)", seed=0)
    values = model.predict(np.ones((8000, 4), "float32"), batch_size=8000).reshape(-1, len(draws))
    assert values.mean(0) == pytest.approx([2, 3, 0, 0.2, 1, 1], abs=0.04)
    assert values.std(0) == pytest.approx([3**-0.5, (2 / 3) ** 0.5, 0.8796, 0.4, 0.5, 2], abs=0.04)


def test_an_open_tensorflow_version_is_a_warning_where_it_matters():
    image = np.array([0, 4], "float32").reshape(1, 1, 2, 1)
    with pytest.warns(kimport.KimportWarning, match="TensorFlow 2"):
        second = load_lambda(RESIZE, (None, 1, 2, 1), version="2.3.1")
    first = load_lambda(RESIZE, (None, 1, 2, 1), version="2.3.1", assume={"bilinear_grid": "asymmetric"})
    assert second.predict(image).ravel().tolist() == [0, 1, 3, 4]
    assert first.predict(image).ravel().tolist() == [0, 2, 4, 4]


@pytest.mark.parametrize("via", ["predict", "onnx", "torch"])
def test_sizes_that_are_unknown_at_load_are_read_when_it_runs(via):
    source = (
        "def f(x):\n    batch, steps, width = tf.unstack(tf.shape(x))\n    assert x.shape[1] is None\n"
        "    half = tf.cast(tf.cast(steps, tf.float32) / 2, tf.int32)\n"
        "    return tf.reshape(x[:, :half], [batch, half * width]) / tf.cast(steps, x.dtype)"
    )
    with pytest.warns(kimport.KimportWarning, match="whether a size is None"):
        model = load_lambda(source, (None, None, 3))
    x = np.arange(30, dtype="float32").reshape(2, 5, 3)
    assert kimport.verify(model, x, x[:, :2].reshape(2, 6) / 5, via=via).ok


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("lambda x: tf.linalg.svd(x)", "does not have the function tf.linalg.svd"),
        ("lambda x: K.sum(x, axes=1)", "in K.sum: it has no argument 'axes'"),
        ("lambda x: tf.nn.top_k(x, 2, sorted=False)", "sorted=False is not supported"),
        ("lambda x: x if x[0, 0] > 0 else -x", "branches on a tensor's values"),
        ("lambda x: -x if x.shape[0] == 1 else x", "branches on a size that is not known"),
        ("lambda x: tf.atan2(x, y=x)", "both by position and by name"),
        ("lambda x: tf.where(x > 0)", "depends on the values"),
        ("lambda x: x[x > 0]", "depend on the values"),
        ("lambda x: tf.keras.layers.Dense(3)(x)", "tf.keras.layers.Dense"),
        ("def f(x):\n    import ops\n    return ops.sum(x)", r"\[module ops\].sum"),
        ("def f(x):\n    raise ValueError('no')", r"raises an error: ValueError\(no\)"),
        ("lambda x: np.dot(x, x)", "takes a symbolic tensor for a single object"),
        ("lambda x: tf.scan(lambda a, b: a * b, x, x[0, 0])", "its state changes"),
        ("lambda x: np.ones((2, 2)).reshape(4).reshape((2, 2), order='F')", "no argument 'order'"),
    ],
)
def test_what_cannot_be_translated_is_named_with_the_source(source, cause):
    with pytest.raises(kimport.UnsupportedError, match=cause) as raised:
        load_lambda(source)
    assert "layer 'code' (Lambda)" in str(raised.value)
    assert source.split("\n")[-1].strip() in str(raised.value)
    assert "custom_objects={'code': function}" in str(raised.value)


@pytest.mark.parametrize(
    "source",
    [
        "def f(x):\n    import os\n    os.mkdir(PATH)\n    return x",
        "def f(x):\n    from pathlib import Path\n    Path(PATH).touch()\n    return x",
        "lambda x: open(PATH, 'w')",
        "lambda x: __import__('os').mkdir(PATH)",
        "lambda x: eval('open(PATH, \"w\")')",
        "lambda x: np.save(PATH, [1])",
        "lambda x: np.ones(1).tofile(PATH)",
        "lambda x: x.__class__.__init__.__globals__['__builtins__']['open'](PATH, 'w')",
        "lambda x: (lambda: 0).__globals__",
        "lambda x: getattr(x, 'node')",
        "lambda x: x.node.builder",
        "lambda x: tf.io.write_file(PATH, 'text')",
        "lambda x: make(PATH)",
    ],
)
def test_code_reaches_nothing_outside_the_table(source, tmp_path):
    given = {"PATH": str(tmp_path / "made"), "make": lambda path: open(path, "w").close()}
    with pytest.raises(kimport.UnsupportedError):
        load_lambda(source, custom_objects=given)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("while True: pass", "lambda_steps"),
        ("while True: x = x + 1", "lambda_steps"),
        ("for i in range(10**15): x = K.abs(x)", "lambda_steps"),
        ("n = 10\n    x = [x] * n**12", "lambda_steps"),
        ("n = 10\n    x = list(range(n**12))", "lambda_steps"),
        ("n = 10\n    x = 'a' * n**12", "lambda_steps"),
        ("n = 9\n    x = n ** n ** n ** n", "too large"),
        ("n = 9\n    x = n << n**12", "too large"),
        ("t = (x,)\n    for i in range(99): t = (t, t)\n    x = t", "lambda_steps"),
        ("t = (1,)\n    for i in range(99): t = (t, t)\n    x = t == t[:]", "lambda_steps"),
        ("t = [1]\n    t.append(t)\n    x = x + t", "lambda_steps|too deeply"),
        ("def g(): return g()\n    g()", "nests calls"),
        ("x = np.zeros((10**4, 10**4))", "too large"),
        ("x = tf.zeros((10**9, 10**9))", "activation_values"),
        ("x = tf.unstack(tf.zeros((10**8, 1)))", "lambda_steps"),
        ("x = np.einsum('a,b,c,d->', *[np.ones(5000)] * 4)", "lambda_steps"),
        ("for i in range(20): y = tf.math.erf(tf.ones(60000))", "lambda_steps"),
        ("import itertools\n    itertools.combinations(range(99), 50)", "lambda_steps"),
        ("n = 1\n    x = f'{n:999999999}'", "too widely"),
        ("tf.while_loop(max, lambda *both: both, [1, 2])", "lambda_steps"),
        ("x = tf.nn.lrn(x, 10**9)", "lambda_steps"),
    ],
)
def test_code_that_asks_for_too_much_is_refused(body, cause):
    with pytest.raises(kimport.KimportError, match=cause):
        load_lambda(f"def f(x):\n    {body}\n    return x", limits=kimport.Limits(lambda_steps=5_000))


def test_the_limit_on_steps_can_be_raised():
    source = "lambda x: x * sum(1 for i in range(400))"
    with pytest.raises(kimport.InvalidFileError, match="--limit lambda_steps=N"):
        load_lambda(source, limits=kimport.Limits(lambda_steps=1_000))
    np.testing.assert_array_equal(load_lambda(source).predict(X), 400 * X)


def test_control_characters_in_code_are_escaped():
    function = stored("def f(x):\n    return x.abcdef")
    function[0] = base64.b64encode(
        base64.b64decode(function[0]).replace(b"abcdef", b"\x1b[2J\r\x07")
    ).decode()
    with pytest.raises(kimport.UnsupportedError) as raised:
        load_lambda(function)
    assert "\x1b" not in str(raised.value) + kimport.inspect(lambda_file(function)).summary()


def test_early_keras1_stores_the_code_alone():
    code = base64.b64decode(stored("lambda x: x * 2")[0]).decode("latin-1")
    file = model_file({"function": code, "function_type": "lambda"}, version="1.0.5")
    np.testing.assert_array_equal(kimport.load(file).predict(X), 2 * X)


def test_an_unknown_operation_is_named_and_can_be_replaced():
    def file():
        return model_file({"function": "math.lgamma"}, class_name="TFOpLambda", keywords={"name": None})

    with pytest.raises(kimport.UnsupportedError, match=r"layer 'code' \(TFOpLambda\).*math\.lgamma"):
        kimport.load(file())
    model = kimport.load(file(), custom_objects={"code": lambda x, name=None: x * x})
    np.testing.assert_array_equal(model.predict(X), X * X)


@pytest.mark.parametrize("function", ["__operators__.eq", "meshgrid"])
def test_an_operation_whose_operand_keras_did_not_save_is_refused(function):
    with pytest.raises(kimport.UnsupportedError, match="did not save all operands"):
        kimport.load(model_file({"function": function}, class_name="TFOpLambda"))


def test_complex_numbers_never_leave_as_their_real_part():
    with pytest.raises(kimport.UnsupportedError, match="an output holds complex numbers"):
        load_lambda("lambda x: tf.signal.rfft(x)")
    model = kimport.load(FIXTURES / "cases/tfk_lambda_spectrum_between_layers/model.h5")
    assert np.isnan(model.activations(np.ones((1, 40), "float32"), ["lambda"])["lambda"]).all()
    with pytest.raises(kimport.UnsupportedError, match="an output holds complex numbers"):
        model.cut(outputs="lambda").predict(np.ones((1, 40), "float32"))


@pytest.mark.parametrize("wraps", [False, True])
def test_other_layers_refuse_complex_numbers(wraps):
    code = {
        "class_name": "Lambda",
        "config": {"name": "code", "function": stored("lambda x: tf.signal.rfft(x)")},
    }
    wrapper = {"class_name": "TimeDistributed", "config": {"name": "each", "layer": code}}
    layers = [
        {"class_name": "InputLayer", "config": {"name": "x", "batch_input_shape": [None, 2, 4]}},
        wrapper if wraps else code,
        {"class_name": "Flatten", "config": {"name": "flat"}},
    ]
    whole = {"class_name": "Sequential", "config": {"layers": layers}, "keras_version": "2.8.0"}
    with pytest.raises(kimport.UnsupportedError, match="complex numbers"):
        kimport.load(io.BytesIO(json.dumps(whole).encode()))


def test_what_json_did_to_a_stored_value_is_undone_or_refused():
    source = "lambda x, size, gains: x * (gains[size[0]] if isinstance(size, tuple) else 0)"
    model = load_lambda(source, arguments={"size": (2, 3), "gains": {2: 5.0}})
    np.testing.assert_array_equal(model.predict(X), X * 5)
    assert any("taken to be a tuple" in line for line in model.assumptions)
    with pytest.raises(kimport.UnsupportedError, match="may have been a NumPy array"):
        load_lambda("lambda x, mean: x * (mean * 2)[1]", arguments={"mean": [0.5, 1.5]})


def test_an_array_that_changes_after_its_use_keeps_its_earlier_values():
    source = "def f(x):\n    gain = np.ones(4, 'float32')\n    y = x * gain\n    gain[0] = 5\n    return y"
    np.testing.assert_array_equal(load_lambda(source).predict(X), X)


def test_members_of_a_tensor_resolve_through_the_table():
    transposed = kimport.load(model_file({"attr_name": "T"}, class_name="InstanceProperty"))
    assert transposed.output_shapes == [(4, None)]
    with pytest.raises(kimport.UnsupportedError, match="'row_splits'"):
        kimport.load(model_file({"attr_name": "row_splits"}, class_name="InstanceProperty"))
    with pytest.raises(kimport.UnsupportedError, match=r"RaggedTensor\.from_tensor"):
        kimport.load(
            model_file({"cls_symbol": "RaggedTensor", "method_name": "from_tensor"}, class_name="ClassMethod")
        )


def test_sixteen_bits_do_not_round_token_numbers():
    model = load_lambda("lambda x: K.cast(x[:, 0], 'int32')", dtype="bfloat16")
    assert model.predict(np.full((1, 4), 1001.0)).tolist() == [1001]


def test_several_outputs_inside_a_sequential_model_are_refused():
    config = {"name": "code", "function": stored("lambda x: [x, -x]"), "batch_input_shape": [None, 4]}
    whole = {"class_name": "Sequential", "config": [{"class_name": "Lambda", "config": config}]}
    with pytest.raises(kimport.UnsupportedError, match="several tensors"):
        kimport.load(io.BytesIO(json.dumps(whole).encode()))


@pytest.mark.parametrize("engine", ["jax", "onnxruntime"])
def test_an_index_is_checked_only_in_the_branch_that_is_taken(engine):
    picked = "tf.gather(tf.constant([5.0, 6.0]), tf.cast(x, 'int32'))"
    source = f"lambda x: tf.cond(tf.reduce_max(x) < 3, lambda: {picked}, lambda: -x)"
    model = load_lambda(source, shape=(None, 2), engine=engine)
    assert model.predict(np.float32([[1, 0]])).tolist() == [[6, 5]]
    assert model.predict(np.float32([[1, 7]])).tolist() == [[-1, -7]]
    with pytest.raises(kimport.InputError, match="outside its range"):
        model.predict(np.float32([[1, 2]]))


def test_the_sign_of_nan_is_zero_on_tensorflow_1():
    x = np.float32([[np.nan, -2, 0, 3]])
    for version, first in (("2.2.4", 0), ("2.8.0", np.nan)):
        model = load_lambda("lambda x: K.sign(x)", version=version)
        np.testing.assert_array_equal(model.predict(x), [[first, -1, 0, 1]])


def test_preprocess_input_rounds_its_means_in_16_bits():
    source = "lambda x: keras.applications.resnet50.preprocess_input(x)"
    model = load_lambda(source, (None, 1, 1, 3), dtype="float16")
    as_keras_3_gives = [20.0625, 0.25, -19.6875]  # under mixed_float16
    assert model.predict(np.float32([[[[104, 117, 124]]]])).ravel().tolist() == as_keras_3_gives
