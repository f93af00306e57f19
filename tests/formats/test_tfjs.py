import json

import pytest

from kimport.errors import InvalidFileError, UnsupportedError
from tests.formats.support import contents, copy_case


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
        contents(folder)


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"shape": [10**6, 10**6]}, "--limit expansion="),
        ({"shape": [-1, -3]}, "impossible shape"),
        ({"shape": [1]}, "declares"),
        ({"dtype": "complex64"}, "weightsManifest is not valid"),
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
