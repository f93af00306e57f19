"""Fixture cases, and small Keras 2 files written by hand."""

import json
import shutil
import warnings
from contextlib import contextmanager
from pathlib import Path

import h5py
import numpy as np

import kimport

ROOT = Path(__file__).parents[1]
CASES = ROOT / "fixtures" / "cases"


def arrays(case, stem):
    if (CASES / case / f"{stem}.npy").exists():
        return [np.load(CASES / case / f"{stem}.npy")]
    with np.load(CASES / case / f"{stem}.npz") as bundle:
        return [bundle[f"arr_{i}"] for i in range(len(bundle.files))]


def files(case):
    weights = next((path for path in sorted((CASES / case).iterdir()) if "weights" in path.name), None)
    return next(path for path in sorted((CASES / case).glob("model*")) if path != weights), weights


def load(case, **options):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", kimport.KimportWarning)
        return kimport.load(*files(case), **options)


def assert_outputs(got, expected, tolerance=1e-4):
    got = [got[key] for key in sorted(got)] if isinstance(got, dict) else got
    for y, wanted in zip(got if isinstance(got, list) else [got], expected, strict=True):
        np.testing.assert_allclose(y, wanted, atol=tolerance, rtol=tolerance, strict=True)


@contextmanager
def edited(case, folder):
    """A copy of a case's HDF5 file, open for changes, with its config."""
    with h5py.File(shutil.copy(CASES / case / "model.h5", folder / "edited.h5"), "r+") as file:
        config = json.loads(file.attrs["model_config"])
        yield file, config
        file.attrs["model_config"] = json.dumps(config)


def layer(class_name, name, **config):
    return {"class_name": class_name, "config": {"name": name, **config}}


def sequential(shape, *layers):
    return {
        "class_name": "Sequential",
        "config": {"name": "model", "layers": [layer("InputLayer", "x", batch_input_shape=shape), *layers]},
    }


def write_model(folder, config, weights=(), version="2.2.4", backend="tensorflow"):
    """`weights` maps each layer's name to its arrays by name."""
    with h5py.File(folder / "model.h5", "w") as file:
        file.attrs["model_config"] = json.dumps(config)
        root = file.create_group("model_weights")
        for key, value in (("keras_version", version), ("backend", backend)):
            if value:
                file.attrs[key] = root.attrs[key] = value
        root.attrs["layer_names"] = [name.encode() for name in weights]
        for name, held in dict(weights).items():
            group = root.create_group(name)
            group.attrs["weight_names"] = [key.encode() for key in held]
            for key, value in held.items():
                group[key] = np.asarray(value, "float32")
    return folder / "model.h5"
