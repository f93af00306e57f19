"""keras.applications, against what real releases of Keras built and predicted: see fixtures/applications/."""

import bz2
import json
import shutil
import warnings
from functools import cache

import h5py
import numpy as np
import pytest

import kimport
from fixtures import stock_networks
from kimport.dialects.options import ReadOptions
from kimport.dialects.script_eras import script_era
from kimport.formats.model_file import LayerLists, ModelFile, Writer
from kimport.scripts import configs
from kimport.scripts.builders import read
from kimport.scripts.project import Project
from kimport.scripts.readings import Request, Sizes, Start
from tests.models import ROOT, sequential, write_model
from tests.strategies import QUICK

FOLDER = ROOT / "fixtures" / "applications"
VERSIONS = {
    "k1tf": "1.2.2", "k20tf": "2.0.8", "k22tf": "2.2.4", "tf23": "2.4.0", "tf28": "2.8.0", "tfk": "2.22.0",
    "k3tf": "3.16.0",
}  # fmt: skip
DIGESTS = [
    pytest.param(VERSIONS[path.stem], call, digest, id=f"{path.stem}-{call}")
    for path in sorted(FOLDER.glob("*.json"))
    for call, digest in json.loads(path.read_text()).items()
]
SHAPES = {"k1tf_VGG16": (48, 64, 3), "k20tf_MobileNet": (128, 128, 3)}


def config_of(source, version):
    """Of the script's `model`, as the given Keras would have made it."""
    writer, options = Writer(version, "tensorflow"), ReadOptions()
    file = ModelFile("weights", None, LayerLists([]), writer, writer, str)
    project = Project(FOLDER / "train.py", options.limits, source)
    request = Request(project, file, options, None, script_era(file, options))
    session = read(request, Start(project.given), Sizes())
    return configs.entry_of(session.modules[project.given].own("model"))["config"]


@pytest.mark.parametrize(("version", "call", "digest"), DIGESTS)
def test_a_network_has_the_layers_that_keras_gave_it(version, call, digest):
    source = f"import keras\nmodel = keras.applications.{call.replace('(', '(weights=None, ', 1)}"
    assert stock_networks.digest(config_of(source, version)) == digest


@pytest.mark.parametrize(
    ("line", "version", "layer"),
    [
        ("from keras.applications.resnet50 import ResNet50 as Net", "2.3.1", "res2a_branch2a"),
        ("from keras.applications.resnet import ResNet50 as Net", "2.3.1", "conv2_block1_1_conv"),
        ("from keras_applications.vgg16 import VGG16 as Net", "2.2.4", "block5_conv3"),
        ("from tensorflow.python.keras.applications.vgg19 import VGG19 as Net", "2.3.0-tf", "block5_conv4"),
        ("from tensorflow.keras.applications import *; Net = MobileNet", "2.8.0", "conv_pw_13"),
        ("from keras.src.applications import mobilenet as m; Net = m.MobileNet", "3.8.0", "conv_pw_13"),
    ],
)
def test_every_import_path_leads_to_the_network_of_its_release(line, version, layer):
    config = config_of(f"{line}\nmodel = Net(include_top=False)", version)
    assert layer in [entry["name"] for entry in config["layers"]]


@pytest.fixture(scope="module")
def weights(tmp_path_factory):
    @cache
    def unpack(stem):
        path = tmp_path_factory.mktemp("weights") / "weights.h5"
        path.write_bytes(bz2.decompress((FOLDER / f"{stem}.h5.bz2").read_bytes()))
        stock_networks.fill(path)
        return path

    return unpack


def assert_predicts_as_keras(model, stem):
    expected = np.load(FOLDER / f"{stem}.npy")
    got, size = model.predict(stock_networks.images(SHAPES.get(stem, (33, 40, 3)))), np.abs(expected).max()
    assert np.abs(expected[0] - expected[1]).max() > 1e-4 * size  # the input reaches the output
    np.testing.assert_allclose(got, expected, atol=1e-5 * size, rtol=0)


@pytest.mark.parametrize(
    ("stem", "call"),
    [
        ("k1tf_VGG16", "VGG16(include_top=False)"),
        ("k20tf_MobileNet", "MobileNet(include_top=False, alpha=0.25, pooling='avg')"),
        ("k22tf_MobileNetV2", "MobileNetV2(include_top=False, alpha=0.35)"),
    ],
)
def test_weights_alone_are_recognised(weights, stem, call):
    with pytest.warns(kimport.KimportWarning, match="as the Keras that saved the weights built it"):
        model = kimport.load(weights(stem), engine=QUICK)
    assert f"those of keras.applications.{call}" in "\n".join(model.assumptions)
    assert_predicts_as_keras(model, stem)


def test_a_file_under_its_published_name_opens_as_todays_keras_loads_it(weights, tmp_path):
    path = shutil.copy(weights("k20tf_MobileNet"), tmp_path / "mobilenet_2_5_128_tf_no_top.h5")
    model = kimport.load(path, engine=QUICK)
    assert "conv_pad_2" in [layer.name for layer in model.layers]  # which Keras 2.0 did not have
    assert "--preprocess tf" in "\n".join(model.assumptions)
    assert_predicts_as_keras(model.extend(kimport.layers.GlobalPooling("average")), "k20tf_MobileNet")


def test_only_imagenets_efficientnet_scales_its_input_twice(weights, tmp_path):
    """Its published name is one that anybody might choose."""
    path = shutil.copy(weights("tfk_EfficientNetB0"), tmp_path / "efficientnetb0_notop.h5")
    with pytest.warns(kimport.KimportWarning):
        own = kimport.load(path, engine=QUICK)
    expected = np.load(FOLDER / "tfk_EfficientNetB0.npy")
    np.testing.assert_allclose(own.predict(stock_networks.images((33, 40, 3))), expected, atol=1e-5)
    with h5py.File(path, "r+") as file:
        file["normalization/normalization/variance:0"][...] = [0.229, 0.224, 0.225]
    scalings = [
        [layer.kind for layer in model.layers].count("Rescaling") for model in (own, kimport.load(path))
    ]
    assert scalings == [1, 2]


def test_the_activation_of_other_classes_is_asked_for(weights):
    stem = "tfk_MobileNetV3Small"
    with pytest.raises(kimport.InputError, match=r"3 classes.*--assume classifier_activation"):
        kimport.load(weights(stem))
    with pytest.warns(kimport.KimportWarning):
        model = kimport.load(weights(stem), assume={"classifier_activation": "linear"}, engine=QUICK)
    assert_predicts_as_keras(model, stem)


def test_a_network_with_another_layer_is_not_taken_for_the_stock_one(weights, tmp_path):
    path = shutil.copy(weights("k20tf_MobileNet"), tmp_path / "weights.h5")
    with h5py.File(path, "r+") as file:
        first, *others = file.attrs["layer_names"]
        file.attrs["layer_names"] = [first, b"lambda_1", *others]
        file.create_group("lambda_1").attrs["weight_names"] = []
    with pytest.raises(kimport.InputError, match="layers without weights differ: lambda"):
        kimport.load(path)


def test_a_script_builds_on_a_stock_network(weights, tmp_path):
    (tmp_path / "train.py").write_text(
        "from keras import Input, Model, applications\n"
        "image = Input((None, None, 3))\n"
        "base = applications.MobileNetV2(alpha=0.35, include_top=False, input_tensor=image)\n"
        "for layer in base.layers[:100]:\n"
        "    layer.trainable = False\n"
        "model = Model(base.input, base.get_layer('out_relu').output)\n"
    )
    with warnings.catch_warnings(action="error"):
        model = kimport.load(weights("k22tf_MobileNetV2"), script=tmp_path / "train.py", engine=QUICK)
    assert_predicts_as_keras(model, "k22tf_MobileNetV2")


def test_a_downloaded_base_that_the_file_lacks_is_refused_by_name(tmp_path):
    (tmp_path / "train.py").write_text(
        "from keras import Sequential, applications, layers\n"
        "model = Sequential([applications.VGG16(include_top=False, pooling='avg'), layers.Dense(2)])\n"
    )
    head = {"dense_1": {"dense_1/kernel:0": np.ones((512, 2)), "dense_1/bias:0": np.ones(2)}}
    path = write_model(tmp_path, sequential([None, 512]), head)
    with h5py.File(path, "r+") as file:
        del file.attrs["model_config"]
    with pytest.raises(kimport.InputError, match=r"weights of 'vgg16' from a download.*downloads nothing"):
        kimport.load(path, script=tmp_path / "train.py")
