"""What people bring in the place of a model."""

import gzip
import io
import json
import pickle

import h5py
import numpy as np
import onnx
import pytest
import safetensors.numpy

import kimport
from kimport.errors import InvalidFileError
from tests.formats.support import CASES, contents, zipped

H5 = (CASES / "tf23_nested_h5/model.h5").read_bytes()
KERAS = (CASES / "k31_nested_keras/model.keras").read_bytes()


def written(write):
    buffer = io.BytesIO()
    write(buffer)
    return buffer.getvalue()


def data_set(buffer):
    with h5py.File(buffer, "w") as file:
        file["images\x1b[2J"] = [1, 2]


BROUGHT = [
    ("empty", b""),
    ("empty", b"\r\n"),
    *(("truncated", H5[:size]) for size in (3, 8, 50, 700, len(H5) - 1)),
    *(("truncated", KERAS[:size]) for size in (2, 40, len(KERAS) - 5)),
    ("truncated", gzip.compress(H5)[:900]),
    ("zero bytes", bytes(5000)),
    ("transfer as text", H5.replace(b"\r\n", b"\n")),
    ("Git LFS pointer", b"version https://git-lfs.github.com/spec/v1\noid sha256:4d7a\nsize 12345\n"),
    ("HTML page", b"\n\n<!DOCTYPE html>\n<html lang='en'>"),
    ("HTML page", b"<!-- sign in -->\n<HTML><head>"),
    ("HTML page", gzip.compress(b"<html></html>")),
    ("XML", b"<?xml version='1.0'?><Error><Code>AccessDenied</Code></Error>"),
    ("PyTorch", zipped({"archive/data.pkl": pickle.dumps({}), "archive/version": "3"})),
    ("PyTorch", pickle.dumps(0x1950A86A20F9469CFC6C, protocol=2)),
    ("ONNX", onnx.helper.make_model(onnx.helper.make_graph([], "empty", [], [])).SerializeToString()),
    ("TFLite", b"\x1c\0\0\0TFL3\x14\0"),
    *(("holds a dict", pickle.dumps({"weights": [1.0]}, protocol)) for protocol in range(6)),
    ("safetensors", safetensors.numpy.save({"kernel": np.ones(2)})),
    ("NumPy", written(lambda buffer: np.save(buffer, [1]))),
    ("NumPy", written(lambda buffer: np.savez(buffer, [1]))),
    (r"HDF5 file but not a Keras model.*images\\x1b", written(data_set)),
    ("holds no Keras model", zipped({"a.txt": "a", "b.txt": "b"})),
    ("saved_model.pb", (CASES / "tf28_savedmodel_deferred/model/saved_model.pb").read_bytes()),
    ("not a Keras model", b"404: Not Found"),
    ("not a Keras model", bytes(range(1, 200))),
]


@pytest.mark.parametrize(("diagnosis", "data"), BROUGHT, ids=[diagnosis for diagnosis, _ in BROUGHT])
def test_message_says_what_the_file_is(diagnosis, data):
    with pytest.raises(InvalidFileError, match=diagnosis):
        contents(io.BytesIO(data))


def test_a_malformed_config_is_described_without_pythons_words():
    config = {"class_name": "Sequential", "keras_version": "2.2.4", "config": {"name": "m", "layers": 5}}
    with pytest.raises(InvalidFileError, match="a value has the wrong type") as caught:
        kimport.load(io.BytesIO(json.dumps(config).encode()))
    assert "Error" not in str(caught.value)
