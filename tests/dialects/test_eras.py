"""Rules of releases between those that write the fixtures, on values worked out from their source."""

import numpy as np
import pytest

import kimport
from tests.lambdas.building import lambda_file
from tests.models import arrays, assert_outputs, edited, layer, sequential, write_model

GAMMA, BETA, MEAN, SPREAD, EPSILON = 1, 0, 0, 9, 7


@pytest.mark.parametrize(
    ("version", "suffix", "divisor"),
    [
        ("1.0.5", ":0", SPREAD + EPSILON),
        ("1.0.6", "", SPREAD + EPSILON),
        ("1.0.6", ":0", (SPREAD + EPSILON) ** 0.5),
        ("1.0.7", "", SPREAD**0.5 + EPSILON),
        ("1.0.8", "", (SPREAD + EPSILON) ** 0.5),
    ],
)
def test_what_keras1_divides_by(tmp_path, version, suffix, divisor):
    values = {"gamma": GAMMA, "beta": BETA, "running_mean": MEAN, "running_std": SPREAD}
    weights = {"norm": {f"norm_{name}{suffix}": [value] for name, value in values.items()}}
    config = sequential([None, 1], layer("BatchNormalization", "norm", epsilon=EPSILON, mode=0))
    model = kimport.load(write_model(tmp_path, config, weights, version, None))
    assert model.predict([[1.0]]).item() == pytest.approx(1 / divisor)


@pytest.mark.parametrize(("version", "first"), [("2.0.3", 4), ("2.0.4", 2), ("2.1.4", 2), ("2.1.5", 4)])
def test_when_theano_counts_padding_in_an_average(tmp_path, version, first):
    config = sequential(
        [None, 2, 1], layer("AveragePooling1D", "pool", pool_size=[2], strides=[1], padding="same")
    )
    model = kimport.load(write_model(tmp_path, config, version=version, backend="theano"))
    assert model.predict([[[4.0], [8.0]]]).ravel().tolist() == [first, 6]


@pytest.mark.parametrize(
    ("version", "backend", "shape"),
    [
        ("2.2.4", "tensorflow", (None, 2, 3, 3)),
        ("2.2.4", "theano", (None, 2, 3, 2, 3)),
        ("2.2.4", "cntk", (None, 2, 3, 2, 3)),
        ("2.2.4", "plaidml", (None, 2, 3, 2, 3)),
        ("2.2.4", "mxnet", (None, 2, 3, 3)),
        ("2.2.5", "tensorflow", (None, 2, 3, 2, 3)),
    ],
)
def test_when_dot_is_a_matrix_product(tmp_path, version, backend, shape):
    layers = [
        layer("InputLayer", "x", batch_input_shape=[None, 2, 3, 4]),
        {**layer("Dot", "dot", axes=-1), "inbound_nodes": [[["x", 0, 0], ["x", 0, 0]]]},
    ]
    wiring = {"layers": layers, "input_layers": [["x", 0, 0]], "output_layers": [["dot", 0, 0]]}
    path = write_model(tmp_path, {"class_name": "Model", "config": wiring}, (), version, backend)
    assert kimport.load(path).output_shapes == [shape]
    code = lambda_file(
        "lambda x: K.batch_dot(x, x, axes=3)", (None, 2, 3, 4), version=version, backend=backend
    )
    assert kimport.load(code).output_shapes == [shape]


@pytest.mark.parametrize(("backend", "norm"), [("tensorflow", 1e-6), ("theano", 1e-7**0.5), ("cntk", 5e-8)])
def test_the_floor_of_a_norm(tmp_path, backend, norm):
    x = np.array([[3e-8, 4e-8]], "float32")
    code = lambda_file("lambda x: K.l2_normalize(x, axis=1)", (None, 2), version="2.2.4", backend=backend)
    np.testing.assert_allclose(kimport.load(code).predict(x), x / norm, rtol=1e-5)


def test_th_ordering_suggests_theano_where_no_weight_does(tmp_path):
    pool = layer(
        "MaxPooling2D", "pool", pool_size=[2, 2], strides=[2, 2], border_mode="same", dim_ordering="th"
    )
    path = write_model(tmp_path, sequential([None, 1, 2, 2], pool), (), "1.2.2", None)
    with pytest.warns(kimport.KimportWarning, match="theano is assumed"):
        model = kimport.load(path)
    assert model.predict(np.arange(1.0, 5.0).reshape(1, 1, 2, 2)).item() == 1


def test_an_interpolation_that_keras_got_wrong_is_refused(tmp_path):
    enlarge = layer("UpSampling2D", "up", interpolation="bilinear", data_format="channels_first")
    path = write_model(tmp_path, sequential([None, 1, 2, 3], enlarge), (), "3.1.1", "jax")
    with pytest.raises(kimport.UnsupportedError, match="wrong size"):
        kimport.load(path)


def test_a_transposed_convolution_that_theano_cut_short_is_refused(tmp_path):
    enlarge = layer("Conv2DTranspose", "up", filters=1, kernel_size=[4, 3], strides=[2, 2], padding="same")
    path = write_model(tmp_path, sequential([None, 2, 2, 1], enlarge), backend="theano")
    with pytest.raises(kimport.UnsupportedError, match="even window"):
        kimport.load(path)


@pytest.mark.parametrize(("version", "expected"), [("1.1.0", [12, 20]), ("1.1.1", [1, 12])])
def test_where_theano_pads_an_even_window_in_three_dimensions(tmp_path, version, expected):
    window = {"kernel_dim1": 1, "kernel_dim2": 1, "kernel_dim3": 2}
    keys = {"nb_filter": 1, "border_mode": "same", "dim_ordering": "th", "bias": False, **window}
    config = sequential([None, 1, 1, 1, 2], layer("Convolution3D", "conv", **keys))
    path = write_model(tmp_path, config, {"conv": {"conv_W": [[[[[1, 10]]]]]}}, version, None)
    assert kimport.load(path).predict([[[[[1.0, 2.0]]]]]).ravel().tolist() == expected


def test_a_stride_that_early_tensorflow_misplaced_warns(tmp_path):
    keys = {"nb_filter": 1, "filter_length": 1, "subsample_length": 3, "border_mode": "same", "bias": False}
    config = sequential([None, 6, 1], layer("Convolution1D", "conv", **keys))
    with pytest.warns(kimport.KimportWarning, match="stride exceeds its window"):
        kimport.load(write_model(tmp_path, config, {"conv": {"conv_W:0": [[[[1]]]]}}, "1.2.2", None))


@pytest.mark.parametrize(("version", "expected"), [("2.2.4", 1 / 2), ("2.8.0", 1 / 4)])
def test_when_a_softmax_on_a_matrix_ignores_its_axis(tmp_path, version, expected):
    path = write_model(tmp_path, sequential([None, 2], layer("Softmax", "softmax", axis=0)), (), version)
    assert kimport.load(path).predict(np.zeros((4, 2)))[0, 0] == expected


def test_a_negative_token_counts_from_the_end_only_where_it_did_in_keras(tmp_path):
    pad = layer("ZeroPadding1D", "pad", padding=[0, 1])
    config = sequential([None, 1, 1], pad, layer("Embedding", "words", input_dim=3, output_dim=1))
    weights = {"words": {"embeddings": [[10], [20], [30]]}}
    on_theano = kimport.load(write_model(tmp_path, config, weights, backend="theano"))
    np.testing.assert_array_equal(on_theano.predict([[[-1]]]).ravel(), [30, 10])
    on_tensorflow = kimport.load(write_model(tmp_path, config, weights, backend="tensorflow"))
    with pytest.raises(kimport.InputError, match="outside its range 0 to 2"):
        on_tensorflow.predict([[[-1]]])


def functional(name, shape, *entries):
    """A model of one input, "x", that returns its last layer's first call."""
    layers = [layer("InputLayer", "x", batch_input_shape=shape), *entries]
    ends = {"input_layers": [["x", 0, 0]], "output_layers": [[entries[-1]["config"]["name"], 0, 0]]}
    return layer("Model", name, layers=layers, **ends)


def called(entry, source="x", **keywords):
    return {**entry, "inbound_nodes": [[[source, 0, 0, keywords]]]}


@pytest.mark.parametrize(
    ("entry", "batch", "reason"),
    [
        (layer("BatchNormalization", "norm", renorm=True), None, "renorm"),
        (layer("TimeDistributed", "steps", layer=layer("BatchNormalization", "norm")), 2, "each step"),
    ],
)
def test_batch_statistics_that_kimport_lacks_are_refused(tmp_path, entry, batch, reason):
    config = functional("model", [batch, 3, 1], called(entry, training=True))
    with pytest.raises(kimport.UnsupportedError, match=reason):
        kimport.load(write_model(tmp_path, config))


@pytest.mark.parametrize(
    ("version", "depth", "warns"), [("2.2.4", 1, False), ("2.2.4", 2, True), ("2.8.0", 2, False)]
)
def test_a_mask_that_keras2_kept_from_an_earlier_call_warns(tmp_path, recwarn, version, depth, warns):
    entry = called(layer("SimpleRNN", "loop", units=1, use_bias=False), training=False)
    for level in range(depth):
        entry = called(functional(f"level_{level}", [None, 3, 1], entry))
    config = functional("model", [None, 3, 1], called(layer("Masking", "masking")), called(entry, "masking"))
    weights = {entry["config"]["name"]: {"loop/kernel:0": [[1]], "loop/recurrent_kernel:0": [[1]]}}
    kimport.load(write_model(tmp_path, config, weights, version))
    assert any("mask of the first call" in str(warning.message) for warning in recwarn) == warns


@pytest.mark.parametrize(("version", "expected"), [("2.0.3", [-1, 1]), ("2.0.4", [2, 4])])
def test_when_training_false_meant_the_batchs_statistics(tmp_path, version, expected):
    norm = layer("BatchNormalization", "norm", epsilon=0, center=False, scale=False)
    weights = {"norm": {"moving_mean": [0], "moving_variance": [1]}}
    path = write_model(
        tmp_path, functional("model", [None, 1], called(norm, training=False)), weights, version
    )
    assert kimport.load(path).predict([[2.0], [4.0]]).ravel().tolist() == expected


@pytest.mark.parametrize(
    "ceiling",
    [
        {"type": "ndarray", "value": 6.0},
        {"class_name": "__numpy__", "config": {"value": 6.0, "dtype": "float32"}},
    ],
)
def test_a_setting_saved_as_an_array_is_a_number(tmp_path, ceiling):
    path = write_model(tmp_path, sequential([None, 2], layer("ReLU", "relu", max_value=ceiling)))
    assert kimport.load(path).predict([[5.0, 7.0]]).tolist() == [[5, 6]]


def test_training_true_warns_where_keras3_recorded_no_version(tmp_path):
    config = functional("model", [None, 1], called(layer("Dropout", "drop", rate=0.0), training=True))
    keys = config["config"]["layers"][0]["config"]
    keys["batch_shape"] = keys.pop("batch_input_shape")
    with pytest.warns(kimport.KimportWarning, match="keras_version=3.8"):
        kimport.load(write_model(tmp_path, config, version=None))


def test_an_average_with_a_mask_along_its_channels_is_refused(tmp_path):
    pool = layer("GlobalAveragePooling1D", "pool", data_format="channels_first")
    path = write_model(tmp_path, sequential([None, 1, 8], layer("Masking", "masking"), pool), (), "2.8.0")
    with pytest.raises(kimport.KimportError, match="mask of one step"):
        kimport.load(path)


@pytest.mark.parametrize("name", ["softmax_v2", "my_softmax"])
def test_only_tensorflows_functions_pass_without_a_module(tmp_path, name):
    function = {"module": "builtins", "class_name": "function", "config": name}
    config = sequential([None, 2], layer("Activation", "last", activation=function))
    path = write_model(tmp_path, config, (), "3.8.0")
    if name == "softmax_v2":
        assert kimport.load(path).predict([[3.0, 3.0]]).tolist() == [[0.5, 0.5]]
    else:
        with pytest.raises(kimport.UnsupportedError, match=name):
            kimport.load(path)


def test_keras3_warns_where_its_unrecorded_back_end_decides_a_mask(tmp_path):
    case = "k3_masked_idle_layers"
    with edited(case, tmp_path) as (file, _):
        for group in (file, file["model_weights"]):
            del group.attrs["backend"]
    with pytest.warns(kimport.KimportWarning, match="keras_backend"):
        model = kimport.load(tmp_path / "edited.h5")
    assert_outputs(model.predict(*arrays(case, "input")), arrays(case, "predictions"))


@pytest.mark.parametrize(("buckets", "expected"), [(3, [3, 4, 0, 2, 3]), (5, [5, 6, 0, 3, 4])])
def test_tensorflow_2_3_gives_its_oov_token_the_last_bucket(tmp_path, buckets, expected):
    """These values come from a run of 2.3.4."""
    lookup = layer("StringLookup", "lookup", vocabulary=["a", "b"], num_oov_indices=buckets, mask_token="")
    config = sequential([None, 1], lookup)
    config["config"]["layers"][0]["config"]["dtype"] = "string"
    model = kimport.load(write_model(tmp_path, config, (), "2.4.0"))
    assert model.predict(np.array([["[UNK]"], ["a"], [""], ["zz"], ["q"]])).ravel().tolist() == expected
