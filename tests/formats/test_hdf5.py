import hashlib
import io
import json
import zipfile
from concurrent.futures import ThreadPoolExecutor

import h5py
import ml_dtypes
import numpy as np
import pytest

from kimport.data.arrays import read_hdf5
from kimport.errors import InputError, InvalidFileError
from kimport.formats.model_file import Writer
from kimport.formats.open_model import open_model
from kimport.limits import Limits
from tests.formats.support import (
    BIAS,
    CASES,
    CONFIG,
    KERNEL,
    KERNEL_PATH,
    contents,
    copy_case,
    write_h5,
    zipped,
)
from tests.models import edited

WHOLE = (CONFIG, [("kernel:0", KERNEL.tolist()), ("bias:0", BIAS.tolist())])


@pytest.fixture
def path(tmp_path):
    return write_h5(tmp_path / "model.h5")


def test_whole_model(path):
    assert contents(path) == WHOLE
    with open_model(path) as file:
        assert file.writer == file.weights_writer == Writer("2.2.4", "tensorflow")
        assert file.digest() == hashlib.sha256(path.read_bytes()).hexdigest()


def test_names_split_over_attributes(path):
    with h5py.File(path, "r+") as file:
        weights, layer = file["model_weights"].attrs, file["model_weights/dense"].attrs
        weights["layer_names0"] = weights.pop("layer_names")
        layer["weight_names0"], layer["weight_names1"] = layer.pop("weight_names").reshape(2, 1)
    assert contents(path) == WHOLE


@pytest.mark.parametrize(
    "options",
    [{"compression": "gzip", "shuffle": True, "fletcher32": True}, {"compression": "lzf"}, {"dtype": ">f4"}],
)
def test_repacked_arrays(path, options):
    with h5py.File(path, "r+") as file:
        del file[KERNEL_PATH]
        file.create_dataset(KERNEL_PATH, data=KERNEL, **options)
    assert contents(path) == WHOLE


def test_broken_training_config_blocks_nothing(path):
    with h5py.File(path, "r+") as file:
        file.attrs["training_config"] = '{"loss": '
    assert contents(path) == WHOLE


def test_file_that_is_open_for_writing_elsewhere(path):
    with h5py.File(path, "r+"):
        assert contents(path) == WHOLE


def test_numbered_layers_keep_numeric_order(tmp_path):
    with h5py.File(tmp_path / "old", "w") as file:
        file.attrs["nb_layers"] = 12
        for index in range(12):
            file[f"layer_{index}/param_0"] = [float(index)]
            file[f"layer_{index}"].attrs["nb_params"] = 1
    assert contents(tmp_path / "old") == (None, [("param_0", [index]) for index in range(12)])


@pytest.mark.parametrize("separator", ["/", "\\"])
def test_variables_keep_numeric_order(tmp_path, separator):
    with h5py.File(tmp_path / "weights", "w") as file:
        for index in range(12):
            file[f"layers{separator}dense/vars/{index}"] = index
    with open_model(tmp_path / "weights") as file:
        variables = file.weights.children["layers"].children["dense"].variables
        assert [variable.read() for variable in variables] == list(range(12))


def test_bfloat16(tmp_path):
    with h5py.File(tmp_path / "weights", "w") as file:
        file["vars/0"] = KERNEL.astype(ml_dtypes.bfloat16)
        file["vars/0"].attrs["dtype"] = "bfloat16"
    assert contents(tmp_path / "weights")[1] == [("vars/0", KERNEL.tolist())]


def test_gap_in_variables_names_the_weight(tmp_path):
    with h5py.File(tmp_path / "weights", "w") as file:
        file["layers/dense/vars/1"] = BIAS
    with pytest.raises(InvalidFileError, match=r"'layers/dense/vars/0'.* missing"):
        contents(tmp_path / "weights")


def test_missing_array_names_layer_and_weight(path):
    with h5py.File(path, "r+") as file:
        del file[KERNEL_PATH]
    with pytest.raises(InvalidFileError, match="'kernel:0' of layer 'dense'"):
        contents(path)


def test_weights_argument_replaces_those_in_the_file(path, tmp_path):
    other = write_h5(tmp_path / "other.h5")
    with h5py.File(other, "r+") as file:
        file[KERNEL_PATH][...] = 7
    assert contents(path, other)[1][0] == ("kernel:0", [[7, 7]] * 3)


def test_swapped_arguments():
    with pytest.raises(InputError, match="Swap"):
        contents(CASES / "k22tf_nested_json/weights.h5", CASES / "k22tf_nested_json/model.json")


def test_missing_shard_is_named(tmp_path):
    case = copy_case("k3_nested_sharded", tmp_path)
    (case / "model_00003.weights.h5").unlink()
    with pytest.raises(InvalidFileError, match=r"model_00003\.weights\.h5 is missing"):
        contents(case / "model.json", case / "model.weights.json")


@pytest.mark.parametrize("name", ["../model.h5", "/model.h5", "..\\model.h5", "C:\\model.h5"])
def test_shard_outside_the_folder(path, tmp_path, name):
    index = tmp_path / "inner" / "model.weights.json"
    index.parent.mkdir()
    index.write_text(json.dumps({"weight_map": {"/layers/dense/vars": [name]}}))
    with pytest.raises(InvalidFileError, match="leaves the model's folder"):
        contents(index)


def virtual_dataset(file, other):
    layout = h5py.VirtualLayout(KERNEL.shape, KERNEL.dtype)
    layout[:] = h5py.VirtualSource(other, KERNEL_PATH, KERNEL.shape)
    file.create_virtual_dataset(KERNEL_PATH, layout)


def dataset(*shape, **options):
    return lambda file, other: file.create_dataset(KERNEL_PATH, shape, "f4", **options)


def link(make):
    return lambda file, other: file.update({KERNEL_PATH: make(file, other)})


UNSAFE = {
    "external link": link(lambda file, other: h5py.ExternalLink(other, KERNEL_PATH)),
    "soft link": link(lambda file, other: h5py.SoftLink("/model_weights/dense/bias:0")),
    "cycle": link(lambda file, other: file["/"]),
    "external storage": lambda file, other: dataset(3, 2, external=[(other, 0, 24)])(file, other),
    "virtual dataset": virtual_dataset,
    "filter plugin 32004": dataset(3, 2, compression=32004, allow_unknown_filter=True),
    "declares a size of 4,000,000,000,000 bytes": dataset(10**6, 10**6, chunks=(8, 8)),
    "a chunk of": dataset(3, 2, maxshape=(None, None), chunks=(20_000, 20_000)),
    "not numbers": lambda file, other: file.create_dataset(KERNEL_PATH, (3, 2), h5py.ref_dtype),
}


@pytest.mark.parametrize("cause", UNSAFE)
def test_unsafe_array_is_refused_on_opening(path, tmp_path, cause):
    other = str(write_h5(tmp_path / "other.h5"))
    with h5py.File(path, "r+") as file:
        del file[KERNEL_PATH]
        UNSAFE[cause](file, other)
    with pytest.raises(InvalidFileError, match=cause), open_model(path):
        pass


def test_external_link_on_the_way_to_an_array(path, tmp_path):
    with h5py.File(path, "r+") as file:
        del file["model_weights"]
        file["model_weights"] = h5py.ExternalLink(str(write_h5(tmp_path / "other.h5")), "model_weights")
    with pytest.raises(InvalidFileError, match="external link"):
        contents(path)


def test_many_hollow_arrays_add_up(tmp_path):
    with h5py.File(tmp_path / "weights", "w") as file:
        file["padding"] = np.ones(1 << 20, "u1")
        for index in range(10):
            file.create_dataset(f"vars/{index}", (10 << 20,), "f4")
    with pytest.raises(InvalidFileError, match="--limit expansion="):
        contents(tmp_path / "weights")


@pytest.mark.parametrize(
    "limit", ["weight_bytes", "members", "config_bytes", "config_values", "config_depth"]
)
def test_each_limit_is_named(path, limit):
    with pytest.raises(InvalidFileError, match=f"--limit {limit}="):
        contents(path, limits=Limits(**{limit: 2}))


def test_values_after_a_user_block(tmp_path):
    with h5py.File(tmp_path / "weights", "w", userblock_size=1024) as file:
        file["vars/0"] = KERNEL
    assert contents(tmp_path / "weights")[1] == [("vars/0", KERNEL.tolist())]
    assert contents(io.BytesIO(b"#" * 512 + write_h5(tmp_path / "plain").read_bytes())) == WHOLE


def test_numbers_that_fill_only_part_of_their_bytes(tmp_path):
    narrow = h5py.h5t.STD_I32LE.copy()
    narrow.set_precision(12)
    narrow.set_offset(4)
    with h5py.File(tmp_path / "weights", "w") as file:
        h5py.h5d.create(file.create_group("vars").id, b"0", narrow, h5py.h5s.create_simple((2,)))
        file["vars/0"][...] = [-3, 5]
    assert contents(tmp_path / "weights")[1] == [("vars/0", [-3, 5])]


def test_threads_read_at_once(path):
    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(contents, [path] * 6)) == [WHOLE] * 6


def test_a_file_that_libhdf5_never_finishes(path):
    data = bytearray((CASES / "digits/model.h5").read_bytes())
    data[8192:12288] = bytes(4096)
    with pytest.raises(InvalidFileError, match="is damaged"):
        contents(io.BytesIO(data), limits=Limits(hdf5_seconds=1))
    assert contents(path) == WHOLE


def test_a_file_that_crashes_libhdf5(tmp_path):
    data = bytearray((CASES / "k22tf_stateful/model.h5").read_bytes())
    data[1009] ^= 8
    members = {"config.json": json.dumps(CONFIG), "model.weights.h5": bytes(data)}
    with pytest.raises(InvalidFileError, match=r"model\.weights\.h5 is damaged"):
        contents(io.BytesIO(zipped(members, zipfile.ZIP_STORED)))
    (tmp_path / "data.h5").write_bytes(data)
    with pytest.raises(InvalidFileError, match=r"data\.h5 is damaged"):
        read_hdf5(tmp_path / "data.h5")


@pytest.mark.parametrize("options", [{}, {"compression": "gzip"}])
def test_data_is_read_in_spans(tmp_path, monkeypatch, options):
    monkeypatch.setattr("kimport.data.arrays._HDF5_SPAN_BYTES", 2000)
    arrays = {"x": np.arange(46, dtype=">i2").reshape(23, 2), "flags": np.arange(23) % 3 == 0}
    words = ["猫" * count for count in range(23)]
    with h5py.File(tmp_path / "data.h5", "w") as file:
        for name, values in {**arrays, "words": words}.items():
            file.create_dataset(name, data=values, **options)
        file["word"], file["number"] = "café", 2.5
    found = read_hdf5(tmp_path / "data.h5")
    for name, values in {**arrays, "words": words}.items():
        blocks = list(found[name]().blocks(3))
        assert list(map(len, blocks)) == [3] * 7 + [2]
        np.testing.assert_array_equal(np.concatenate(blocks), values)
    assert (found["word"]().read().tolist(), found["number"]().read().tolist()) == ("café", 2.5)


def test_what_keras_leaves_when_two_weights_have_one_name(tmp_path):
    with edited("digits", tmp_path) as (file, _):
        attributes = file["model_weights/stem_norm"].attrs
        attributes["weight_names"] = [attributes["weight_names"][0]] * 4
    with pytest.raises(InvalidFileError, match="'stem_norm' has duplicates"):
        contents(tmp_path / "edited.h5")
