"""What a file leaves open is reported by the functions that depend on it, however code spells them."""

import numpy as np
import pytest

import kimport
from tests.lambdas.building import lambda_file, load_lambda, model_file

IMAGE = (None, 2, 2, 1)
X = np.array([[1, 2.5, 0, 2]], "float32")


def run(source, version="2.8.0"):
    return load_lambda(source, version=version, engine="onnxruntime").predict(X)


@pytest.mark.parametrize(
    "source",
    [
        "lambda x: tensorflow.image.resize(x, (4, 4))",
        "lambda x: K.tf.image.resize(x, (4, 4))",
        "def f(x):\n    from tensorflow.image import resize as grow\n    return grow(x, (4, 4))",
        "lambda x: functools.partial(tf.image.resize, size=(4, 4))(x)",
        "lambda x: tf.map_fn(lambda image: tf.image.resize(image, (4, 4)), x)",
    ],
)
def test_every_spelling_of_resize_warns_of_its_grid(source):
    with pytest.warns(kimport.KimportWarning, match="bilinear_grid=asymmetric"):
        load_lambda(source, IMAGE, version="2.3.1")
    load_lambda(source, IMAGE, version="2.3.1", assume={"bilinear_grid": "half_pixel"})


@pytest.mark.parametrize(
    "source",
    [
        "lambda x: tf.compat.v1.image.resize(x, (4, 4))",
        "lambda x: tf.image.resize(x, (4, 4)) if x.shape[1] == 9 else x",
        "lambda x: tf.identity(x, name='tf.image.resize(x)')",
    ],
)
def test_no_warning_comes_from_a_resize_that_is_certain_or_not_called(source):
    assert not any("grid" in text for text in load_lambda(source, IMAGE, version="2.3.1").assumptions)


def test_a_function_that_depends_on_the_back_end_warns_under_any_name():
    file = lambda_file("lambda x: batch_dot(x, x, axes=1)", version="1.2.2", backend=None)
    with pytest.warns(kimport.KimportWarning, match="which back end"):
        kimport.load(file)


@pytest.mark.parametrize("source", ["lambda x: 3.0 // x", "lambda x: keras.ops.floor_divide(3.0, x)"])
def test_floor_division_warns_where_the_divisor_may_be_zero(source):
    with pytest.warns(kimport.KimportWarning, match="Older JAX gave NaN"):
        kimport.load(lambda_file(source, version="3.8.0", backend="jax"))
    kimport.load(lambda_file("lambda x: x // 2.0", version="3.8.0", backend="jax"))
    np.testing.assert_array_equal(run(source, "3.8.0"), [[3, 1, np.inf, 1]])  # on TensorFlow


def test_assigning_through_a_reshaped_array_changes_the_first_as_in_numpy():
    source = (
        "def f(x):\n    a = np.zeros(4)\n    a.reshape(2, 2)[1, 0] = 5\n    np.reshape(a, (4, 1))[0] = 1\n"
    )
    np.testing.assert_array_equal(run(f"{source}    return x + a"), X + np.array([[1, 0, 5, 0]]))


@pytest.mark.parametrize(("version", "factor"), [("2.2.4", 2), ("2.2.4-tf", 3), ("2.8.0", 3)])
def test_only_standalone_keras_leaves_its_shape_on_inputs(version, factor):
    source = "lambda x: x * (2 if hasattr(x, '_keras_shape') else 3)"
    np.testing.assert_array_equal(run(source, version), factor * X)


def test_one_hot_of_a_fraction_follows_the_back_end():
    for backend, row in (("jax", [0, 0, 0]), ("tensorflow", [0, 0, 1])):
        file = lambda_file("lambda x: ops.one_hot(x, 3)", version="3.8.0", backend=backend)
        assert kimport.load(file, engine="onnxruntime").predict(X)[0, :2].tolist() == [[0, 1, 0], row]


@pytest.mark.parametrize(
    ("source", "version", "cause"),
    [
        ("def f(x):\n    a = np.zeros((1, 4))\n    a.T[0] = 1\n    return x + a", "2.8.0", "read-only"),
        ("lambda x: x if hasattr(x + 1, '_keras_shape') else -x", "2.2.4", "only some functions"),
        ("lambda x: x if K.is_keras_tensor(x) else -x", "2.2.4", "how the model was built"),
        ("lambda x: tf.nn.leaky_relu(x, 2.0)", "2.0.8", "slope above 1"),
        ("lambda x: x - ops.median(x, keepdims=True)", "3.1.1", "release of JAX"),
    ],
)
def test_code_whose_result_the_file_does_not_decide_is_refused(source, version, cause):
    file = lambda_file(source, version=version, backend="jax" if version[0] == "3" else "tensorflow")
    with pytest.raises(kimport.UnsupportedError, match=cause):
        kimport.load(file)


POOL = {"pool_size": 3, "strides": 1, "padding": "same"}


@pytest.mark.parametrize(
    ("source", "class_name", "config", "shape", "version", "backend"),
    [
        ("keras.layers.Softmax(axis=0)(x)", "Softmax", {"axis": 0}, (4,), "2.2.4", "tensorflow"),
        ("keras.activations.softmax(x, axis=0)", "Softmax", {"axis": 0}, (4,), "2.2.4", "tensorflow"),
        ("keras.activations.softmax(x, axis=0)", "Softmax", {"axis": 0}, (4,), "2.8.0", "tensorflow"),
        ("keras.activations.softmax(x, axis=0)", "Softmax", {"axis": 1}, (4,), "2.4.0", "tensorflow"),
        ("keras.layers.Softmax(axis=0)(x)", "Softmax", {"axis": 0}, (4,), "2.4.0", "tensorflow"),
        ("keras.layers.AvgPool2D(3, 1, 'same')(x)", "AveragePooling2D", POOL, (4, 5, 1), "2.0.8", "theano"),
        (
            "K.pool2d(x, (3, 3), (1, 1), 'same', None, 'avg')",
            "AveragePooling2D",
            POOL,
            (4, 5, 1),
            "2.0.8",
            "theano",
        ),
        (
            "K.pool3d(x, (2, 2, 2), (1, 1, 1), 'same')",
            "MaxPooling3D",
            POOL | {"pool_size": [2, 2, 2]},
            (3, 3, 3, 1),
            "2.0.8",
            "theano",
        ),
    ],
)
def test_a_function_has_the_era_of_the_layer_that_calls_it(
    source, class_name, config, shape, version, backend
):
    """The cases of these layers hold them to Keras's own numbers."""
    x = np.random.default_rng(0).normal(size=(3, *shape)).astype("float32")
    files = [
        lambda_file(f"lambda x: {source}", (None, *shape), version=version, backend=backend),
        model_file(config, (None, *shape), class_name, version, backend),
    ]
    inside, outside = (kimport.load(file, engine="onnxruntime").predict(x) for file in files)
    np.testing.assert_allclose(inside, outside, atol=1e-6, strict=True)


def test_a_dot_inside_a_function_has_the_floor_of_keras_3():
    source = "lambda x: keras.layers.Dot(1, normalize=True)([x, x])"
    tiny = np.array([[3e-7, 4e-7, 0, 0]], "float32")  # its squared norm lies between the two floors
    for version, expected in (("3.8.0", 1), ("2.8.0", 0.25)):
        np.testing.assert_allclose(
            load_lambda(source, version=version).predict(tiny), [[expected]], rtol=1e-5
        )
