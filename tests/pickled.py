"""The pickles that real releases wrote, and pickles made by hand."""

import json
import pickle

import numpy as np

from tests.models import ROOT, layer, sequential, write_model

FOLDER = ROOT / "fixtures" / "authors_pickles"
SCIKIT_LEARNS = sorted(path.name for path in FOLDER.glob("sk*"))


def expected(writer):
    return json.loads((FOLDER / writer / "expected.json").read_text())


def fitted(name, writer="sk19"):
    return f"{FOLDER / writer / 'all.joblib'}:{name}"


def identity(folder, *shape):
    return write_model(folder, sequential([None, *shape], layer("Activation", "same", activation="linear")))


def identities(folder, widths):
    """A model that returns its named inputs."""
    layers = [
        {**layer("InputLayer", name, batch_input_shape=[None, width]), "name": name, "inbound_nodes": []}
        for name, width in widths.items()
    ]
    ends = [[name, 0, 0] for name in widths]
    config = {"name": "model", "layers": layers, "input_layers": ends, "output_layers": ends}
    return write_model(folder, {"class_name": "Model", "config": config})


def instance(name, **attributes):
    """The pickle of an object of a class that need not exist."""
    module, _, kind = name.rpartition(".")
    return f"\x80\x02c{module}\n{kind}\n)\x81".encode("latin-1") + pickle.dumps(attributes, 2)[2:-1] + b"b."


def scaler(mean, scale, **more):
    arrays = {"mean_": np.array(mean, float), "scale_": np.array(scale, float)}
    return instance(
        "sklearn.preprocessing._data.StandardScaler", with_mean=True, with_std=True, **arrays, **more
    )
