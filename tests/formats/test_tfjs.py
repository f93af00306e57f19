import json
import math
import re

import numpy as np
import pytest

import kimport
from kimport.errors import InvalidFileError, UnsupportedError
from kimport.formats.open_model import open_model
from tests.formats.support import CASES, contents, copy_case, stored_arrays
from tests.models import layer, sequential


@pytest.fixture
def folder(tmp_path):
    return copy_case("tfk_tfjs_quantized", tmp_path) / "model"


def edit(folder, change):
    model = json.loads((folder / "model.json").read_text())
    change(model)
    (folder / "model.json").write_text(json.dumps(model))


@pytest.mark.parametrize("fields", [{"format": "graph-model"}, {"modelTopology": {"node": []}}])
def test_graph_model(folder, fields):
    edit(folder, lambda model: model.update(fields))
    with pytest.raises(UnsupportedError, match="graph model"):
        contents(folder)


@pytest.mark.parametrize(
    ("data", "fault"),
    [(None, "is missing"), (b"short", "is truncated"), (b"", "is empty"), (b"<html>", "is an HTML page")],
)
def test_bad_shard_is_named(folder, data, fault):
    shard = min(folder.glob("*.bin"))
    shard.unlink()
    if data is not None:
        shard.write_bytes(data)
    with pytest.raises(InvalidFileError, match=f"{shard.name} .*{fault}"):
        kimport.load(folder)


def test_model_without_its_shards_is_still_described(folder):
    whole, shard = kimport.inspect(folder), min(folder.glob("*.bin"))
    shard.unlink()
    info = kimport.inspect(folder / "model.json")
    assert (info.layers, info.parameters, info.has_weights) == (whole.layers, whole.parameters, False)
    assert [f"{shard.name} is missing" in problem for problem in info.problems] == [True]


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"shape": [10**6, 10**6]}, "--limit expansion="),
        ({"shape": [-1, -3]}, "impossible shape"),
        ({"shape": [1]}, "declares"),
        ({"dtype": "complex64"}, "weightsManifest of .* is damaged.*complex64"),
        ({"quantization": {"dtype": "uint8"}}, "no scale and min"),
        ({"name": "dense/bias"}, "twice"),
    ],
)
def test_bad_weight(folder, fields, cause):
    edit(folder, lambda model: model["weightsManifest"][0]["weights"][0].update(fields))
    with pytest.raises(InvalidFileError, match=cause):
        contents(folder)


def test_shard_outside_the_folder(folder):
    edit(folder, lambda model: model["weightsManifest"][0].update(paths=["../input.npy"]))
    with pytest.raises(InvalidFileError, match="leaves the model's folder"):
        contents(folder)


def test_order_of_the_manifest_does_not_count(tmp_path):
    case = copy_case("tfjs_recurrent", tmp_path)
    folder = case / "model"
    data, offset, groups = (folder / "weights.bin").read_bytes(), 0, []
    for weight in json.loads((folder / "model.json").read_text())["weightsManifest"][0]["weights"]:
        size = 4 * math.prod(weight["shape"])
        (folder / f"part{offset}").write_bytes(data[offset : offset + size])
        groups.insert(0, {"paths": [f"part{offset}"], "weights": [weight]})
        offset += size
    expected = kimport.load(folder).params
    edit(folder, lambda model: model.update(weightsManifest=groups))
    np.testing.assert_equal(kimport.load(folder).params, expected)


def test_weight_of_another_name_is_not_taken_instead(folder):
    def rename(model):
        (weight,) = (w for w in model["weightsManifest"][0]["weights"] if w["name"].endswith("gamma"))
        weight["name"] = weight["name"].replace("gamma", "bias")

    edit(folder, rename)
    with pytest.raises(InvalidFileError, match=r"'batch_normalization'.* gamma with shape \(3,\).* missing"):
        kimport.load(folder)


def test_mask_that_tensorflow_js_would_leak(tmp_path):
    def drop_mask(model):
        layers = model["modelTopology"]["config"]["layers"]
        next(layer for layer in layers if layer["class_name"] == "GRU")["inbound_nodes"][0][0][0] = layers[0][
            "name"
        ]

    folder = copy_case("tfjs_recurrent", tmp_path) / "model"
    edit(folder, drop_mask)
    with pytest.raises(UnsupportedError, match=r"\(GRU\).*mask of an unrelated layer"):
        contents(folder)


@pytest.mark.parametrize("case", ["k22tf_cells", "tfk_bidirectional", "tf23_nested_h5", "k3_nested_h5"])
def test_names_from_the_python_converter(tmp_path, case):
    """It copies the config and the names of the weights from an HDF5 file, whose params are the reference."""
    original = CASES / case / "model.h5"
    with open_model(original) as file:
        arrays = {array.name.removesuffix(":0"): array.read() for array in stored_arrays(file.weights)}
        topology = {
            "model_config": file.config,
            "keras_version": file.writer.version,
            "backend": "tensorflow",
        }
    weights = [{"name": name, "shape": array.shape, "dtype": "float32"} for name, array in arrays.items()]
    manifest = [{"paths": ["shard"], "weights": weights}]
    (tmp_path / "model.json").write_text(json.dumps({"modelTopology": topology, "weightsManifest": manifest}))
    (tmp_path / "shard").write_bytes(b"".join(array.tobytes() for array in arrays.values()))
    np.testing.assert_equal(kimport.load(tmp_path).params, kimport.load(original).params)


def test_depthwise_kernel_under_its_keras_3_name(tmp_path):
    folder = copy_case("tfjs_teachable", tmp_path) / "model"
    expected, text = kimport.load(folder).params, (folder / "model.json").read_text()
    renamed = re.sub(r'(depthwise_conv\w*)/depthwise_kernel"', r'\1/kernel"', text)
    assert renamed != text
    (folder / "model.json").write_text(renamed)
    np.testing.assert_equal(kimport.load(folder).params, expected)


@pytest.mark.parametrize(
    ("version", "listed", "numbers"),
    [("3.8.0", "layers", (1, 3)), ("2.13.1", "_layer_checkpoint_dependencies", (1, 4))],
)
def test_a_function_finds_its_arrays_after_layers_that_left_no_group(tmp_path, version, listed, numbers):
    """The converter keeps only the arrays of a `.keras` file, under their paths."""
    inner = [layer("Activation", "tanh", activation="tanh"), layer("Gain", "gain")] * 2
    wrappers = [layer("TimeDistributed", f"step_{n}", layer=each) for n, each in enumerate(inner)]
    weights = [
        {"name": f"{listed}/time_distributed_{n}/layer/vars/0", "shape": shape, "dtype": "float32"}
        for n, shape in zip(numbers, ([1, 1], [1, 2]), strict=True)
    ]
    model = {
        "modelTopology": {"keras_version": version, "model_config": sequential([None, 1, 2], *wrappers)},
        "weightsManifest": [{"paths": ["shard.bin"], "weights": weights}],
    }
    (tmp_path / "model.json").write_text(json.dumps(model))
    np.array([2, 3, 4], "<f4").tofile(tmp_path / "shard.bin")
    loaded = kimport.load(tmp_path, custom_objects={"Gain": lambda config, weights, x: x * weights[0]})
    x = np.array([[[0.1, -0.2]]], "float32")
    np.testing.assert_allclose(loaded.predict(x), np.tanh(np.tanh(x) * 2) * [[[3, 4]]], rtol=1e-5)
