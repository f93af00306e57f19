"""What the tests of the readers share."""

import io
import json
import shutil
import zipfile
from pathlib import Path

import h5py
import numpy as np

from kimport.formats.model_file import Checkpoint, LayerLists, NamedArrays, ObjectTree
from kimport.formats.open_model import open_model

CASES = Path(__file__).parents[2] / "fixtures" / "cases"
KERNEL = np.arange(6, dtype="float32").reshape(3, 2)
BIAS = np.array([1, -1], "float32")
CONFIG = {
    "class_name": "Sequential",
    "config": {
        "name": "café",
        "layers": [
            {"class_name": "Dense", "config": {"name": "dense", "units": 2, "batch_input_shape": [None, 3]}}
        ],
    },
}
KERNEL_PATH = "model_weights/dense/kernel:0"


def write_h5(path):
    """A whole model of one Dense layer, as Keras 2 lays it out."""
    with h5py.File(path, "w") as file:
        file.attrs.update(model_config=json.dumps(CONFIG), keras_version="2.2.4", backend="tensorflow")
        file.create_group("model_weights").attrs["layer_names"] = [b"dense"]
        file[KERNEL_PATH], file["model_weights/dense/bias:0"] = KERNEL, BIAS
        file["model_weights/dense"].attrs["weight_names"] = [b"kernel:0", b"bias:0"]
    return path


def zipped(members, compression=zipfile.ZIP_DEFLATED):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", compression) as archive:
        for name, data in members.items():
            archive.writestr(name, data)
    return buffer.getvalue()


def files_of(folder, prefix=""):
    paths = sorted(path for path in folder.rglob("*") if path.is_file())
    return {prefix + path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}


def copy_case(name, destination):
    return Path(shutil.copytree(CASES / name, destination / name))


def stored_arrays(weights):
    """Every array, whatever the format."""
    if isinstance(weights, LayerLists):
        return [array for _, arrays in weights.layers for array in arrays] + weights.top_level
    if isinstance(weights, NamedArrays):
        return list(weights.arrays.values())
    nodes = [weights] if isinstance(weights, ObjectTree | Checkpoint) else []
    seen = set(nodes)
    for node in nodes:
        children = [child for child in dict.fromkeys(node.children.values()) if child not in seen]
        seen.update(children)
        nodes += children
    return [a for n in nodes for a in (n.variables if isinstance(n, ObjectTree) else n.values.values())]


def contents(source, weights=None, **options):
    """The config and every array's name and values, as plain data that can be compared."""
    with open_model(source, weights, **options) as file:
        return file.config, [(array.name, array.read().tolist()) for array in stored_arrays(file.weights)]
