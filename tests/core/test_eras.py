"""Rules of releases between those that write the fixtures, on values worked out from their source."""

import numpy as np
import pytest

import kimport
from tests.core.support import arrays, assert_outputs, edited, layer, sequential, write_model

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


def test_keras3_warns_where_its_unrecorded_back_end_decides_a_mask(tmp_path):
    case = "k3_masked_idle_layers"
    with edited(case, tmp_path) as (file, _):
        for group in (file, file["model_weights"]):
            del group.attrs["backend"]
    with pytest.warns(kimport.KimportWarning, match="keras_backend"):
        model = kimport.load(tmp_path / "edited.h5")
    assert_outputs(model.predict(*arrays(case, "input")), arrays(case, "predictions"))
