"""Whatever is done to a file, the result is a model or a KimportError."""

import io
import json
import os
import warnings
import zipfile
from contextlib import suppress

import h5py
import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import kimport
from tests.formats.support import CASES, files_of, zipped

# MUTATIONS=5000 makes a longer search by hand.
seeded = settings(
    max_examples=int(os.environ.get("MUTATIONS", 100)),
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
HDF5_CASES = sorted(CASES.glob("*/model.h5"))
KERAS_CASES = sorted(CASES.glob("*/model.keras"))
TFJS_CASES = sorted(path.parent for path in CASES.glob("*/model/model.json"))
FOLDER_CASES = sorted(path.parent for path in CASES.glob("*/model/saved_model.pb")) + TFJS_CASES

DELETE = object()
ODD_VALUES = [DELETE, None, True, False, 0, 1, -1, 2, 7, -9, 10**9, 10**30, 0.5, float("nan"), float("inf")]
ODD_VALUES += [
    "",
    "\x1b[2J",
    "\ud800",
    "same",
    "Dense",
    "Model",
    "int32",
    [],
    [[]],
    [0],
    [1, 2, 3],
    [None],
    {},
]
ODD_VALUES += [{"class_name": "Dense"}, {"class_name": [], "config": None}, ["a", 0, 0]]
ODD_ARRAYS = [np.zeros(()), np.zeros(0), np.ones((2, 3, 4)), np.array([b"text"]), np.ones(3, bool)]


def open_both_ways(data):
    """What `inspect` and `load` give, unless they refuse."""
    opened = []
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", kimport.KimportWarning)
        for open_model in (kimport.inspect, kimport.load):
            with suppress(kimport.KimportError):
                opened.append(open_model(io.BytesIO(data)))
    return opened


def places(value):
    """Every (container, key) in JSON data, but for the settings of training."""
    keys = list(value) if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else []
    for key in keys:
        if not str(key).endswith(("initializer", "constraint")):
            yield value, key
            yield from places(value[key])


def mutated_json(text, random):
    config = json.loads(text)
    found = list(places(config))
    container, key = random.choice(found)
    other, other_key = random.choice(found)
    value = random.choice(ODD_VALUES) if random.random() < 0.8 else json.loads(json.dumps(other[other_key]))
    if value is DELETE:
        del container[key]
    else:
        container[key] = value
    return json.dumps(config)


def mutate_weights(file, random):
    names = []
    file.visit(names.append)
    if not names:
        return
    name = random.choice(names)
    if isinstance(file[name], h5py.Dataset):
        values = file.pop(name)[()]
        choices = [*ODD_ARRAYS, np.transpose(values), np.atleast_1d(values)[1:], np.asarray(values)[None]]
        if random.random() < 0.9:
            file[name] = random.choice(choices)
    elif file[name].attrs:
        file[name].attrs[random.choice(sorted(file[name].attrs))] = random.choice(ODD_ARRAYS)
    else:
        del file[name]


def edited_hdf5(data, edit):
    buffer = io.BytesIO(data)
    with h5py.File(buffer, "r+") as file:
        edit(file)
    return buffer.getvalue()


def members_of(path):
    with zipfile.ZipFile(path) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def repacked_hdf5(path):
    def edit(file):
        file.attrs["model_config"] = json.dumps(json.loads(file.attrs["model_config"]))

    return edited_hdf5(path.read_bytes(), edit)


def repacked_archive(path):
    members = members_of(path)
    return zipped(members | {"model.weights.h5": edited_hdf5(members["model.weights.h5"], lambda _: None)})


@pytest.mark.parametrize(
    ("paths", "repack"),
    [
        (HDF5_CASES, repacked_hdf5),
        (KERAS_CASES, repacked_archive),
        (TFJS_CASES, lambda folder: zipped(files_of(folder))),
        (FOLDER_CASES, lambda folder: zipped(files_of(folder), zipfile.ZIP_STORED)),
    ],
    ids=["hdf5", "keras", "tfjs", "folder"],
)
def test_unmutated_files_load(paths, repack):
    """The control: if packing alone broke a file, every test below would pass on a refusal."""
    sound = [path for path in paths if "expect" not in json.loads((path.parent / "case.json").read_text())]
    assert len(sound) > len(paths) / 2
    for path in sound[:: 1 + len(sound) // 10]:
        info, model = open_both_ways(repack(path))
        assert info.loadable and model.name == info.name, path


randoms = st.randoms(use_true_random=True)


@seeded
@given(st.sampled_from(HDF5_CASES), randoms)
def test_hdf5_config(path, random):
    def edit(file):
        file.attrs["model_config"] = mutated_json(file.attrs["model_config"], random)

    open_both_ways(edited_hdf5(path.read_bytes(), edit))


@seeded
@given(st.sampled_from(HDF5_CASES), randoms)
def test_hdf5_weights(path, random):
    open_both_ways(edited_hdf5(path.read_bytes(), lambda file: mutate_weights(file, random)))


@pytest.mark.parametrize("member", ["config.json", "model.weights.h5"])
@seeded
@given(st.sampled_from(KERAS_CASES), randoms)
def test_keras_archive(member, path, random):
    members = members_of(path)
    if member == "config.json":
        members[member] = mutated_json(members[member], random)
    else:
        members[member] = edited_hdf5(members[member], lambda file: mutate_weights(file, random))
    open_both_ways(zipped(members))


@seeded
@given(st.sampled_from(TFJS_CASES), randoms)
def test_tfjs_config(folder, random):
    files = files_of(folder)
    open_both_ways(zipped(files | {"model.json": mutated_json(files["model.json"], random)}))


@seeded
@given(st.sampled_from(FOLDER_CASES), randoms)
def test_bytes_of_a_folder(folder, random):
    files = files_of(folder)
    name = random.choice(sorted(files))
    data = bytearray(files[name])
    data[random.randrange(len(data))] = random.choice(b"\0\x7f\xff019az")
    open_both_ways(zipped(files | {name: bytes(data)}, zipfile.ZIP_STORED))
