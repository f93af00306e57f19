import json
from pathlib import Path

import h5py
import numpy as np
import pytest

from kimport.data.inputs import open_files, open_given
from kimport.data.options import Slot
from kimport.errors import InputError

X = np.arange(42, dtype="float32").reshape(7, 2, 3)
SLOT = Slot("x", (None, 2, 3))
PAIR = [Slot("b", (None, 2, 3)), Slot("a", (None, 2, 3))]


@pytest.fixture(autouse=True)
def in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write_hdf5(**arrays):
    with h5py.File("data.h5", "w") as file:
        for name, array in arrays.items():
            file[f"group/{name}"] = array


@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("x.npy", lambda: np.save("x.npy", X)),
        ("x.npy", lambda: np.save("x.npy", np.asfortranarray(X))),
        ("x.npy", lambda: np.save("x.npy", X.astype(">f8"))),
        ("x.npz", lambda: np.savez("x.npz", anything=X)),
        ("x.npz", lambda: np.savez_compressed("x.npz", np.asfortranarray(X))),
        ("x.npz:train", lambda: np.savez("x.npz", train=X, other=np.array([None]))),
        ("data.h5", lambda: write_hdf5(x=X)),
        ("data.h5:/group/x", lambda: write_hdf5(x=X, y=-X)),
        ("x.json", lambda: Path("x.json").write_text(json.dumps(X.tolist(), indent=1), "utf-8-sig")),
        ("x.json:a", lambda: Path("x.json").write_text(json.dumps({"a": X.tolist(), "b": {}}))),
    ],
)
def test_arrays_come_in_blocks(name, write):
    write()
    (dataset,) = open_files([name], [SLOT])
    blocks = list(dataset.blocks(3))
    assert [len(block) for block in blocks] == [3, 3, 1]
    assert all(block.dtype.isnative for block in blocks)
    np.testing.assert_array_equal(np.concatenate(blocks), X)


def test_a_bundle_feeds_inputs_by_name_or_by_number():
    np.savez("named.npz", a=X, b=-X)
    np.savez("numbered.npz", -X, X)
    for name in ("named.npz", "numbered.npz"):
        np.testing.assert_array_equal([each.read() for each in open_files([name], PAIR)], [-X, X])
    np.savez("other.npz", p=X, q=X)
    with pytest.raises(InputError, match=r"holds p, q, but the model has 2: 'b'"):
        open_files(["other.npz"], PAIR)


def test_single_examples_get_a_batch_axis_and_their_file_names():
    np.save("one.npy", X[0])
    np.save("two.npy", X[1])
    (dataset,) = open_files(["one.npy", "two.npy"], [SLOT])
    np.testing.assert_array_equal(dataset.read(), X[:2])
    assert dataset.row_names == ["one.npy", "two.npy"]


@pytest.mark.parametrize("given", [X, [X], (X,), {"x": X}, X.tolist(), list(X)])
def test_python_values_come_in_any_form_that_predict_takes(given):
    np.testing.assert_array_equal(open_given(given, [SLOT])[0].read(), X)


def test_a_missing_channel_axis_is_added():
    grey = Slot("image", (None, 2, 3, 1))
    assert open_given(X, [grey])[0].read().shape == (7, 2, 3, 1)
    assert open_given(X[0], [grey])[0].read().shape == (1, 2, 3, 1)


def test_broken_files_say_what_is_wrong(tmp_path):
    np.save("whole.npy", X)
    (tmp_path / "cut.npy").write_bytes((tmp_path / "whole.npy").read_bytes()[:-9])
    (tmp_path / "empty.npy").touch()
    (tmp_path / "page.npy").write_text("<html>")
    np.save("pickled.npy", np.array([{}]))
    np.save("complex.npy", X * 1j)
    write_hdf5(x=X, y=X)
    messages = {
        "cut.npy": "truncated",
        "empty.npy": "is empty",
        "page.npy": "<html>",
        "pickled.npy": "pickled",
        "complex.npy": "complex64",
        "absent.npy": "No such file",
        "data.h5": "Choose one, as in data.h5:group/x",
        "data.h5:/group/z": "nearest names are 'group/",
    }
    for name, message in messages.items():
        with pytest.raises(InputError, match=message):
            open_files([name], [SLOT])


@pytest.mark.parametrize(
    ("text", "cause"),
    [("[[1, 2], [3]]", "differ in length"), ('[[1, "2"]]', "lists of numbers"), ("[[1, 2", "cannot read")],
)
def test_json_that_is_no_array_is_refused(text, cause):
    Path("x.json").write_text(text)
    with pytest.raises(InputError, match=cause):
        open_files(["x.json"], [SLOT])


def test_null_in_json_is_nan():
    Path("x.json").write_text("[[1, null]]")
    np.testing.assert_array_equal(open_files(["x.json"], [Slot("x", (None, 2))])[0].read(), [[1, np.nan]])


@pytest.mark.parametrize(
    ("inputs", "files", "order"),
    [
        ("age bmi", "bmi age", [1, 0]),
        ("age bmi", "test_BMI test-age", [1, 0]),
        ("age bmi", "bmi other", [1, 0]),
        ("age bmi", "mass image", [0, 1]),
        ("input_1 input_2", "input_0 input_1", [0, 1]),
        ("input_layer input_layer_1", "input_layer_1 input_layer", [1, 0]),
    ],
)
def test_names_outrank_position(inputs, files, order):
    slots = [Slot(name, (None, 1)) for name in inputs.split()]
    arrays = {name: np.array([[index]]) for index, name in enumerate(files.split())}
    np.savez("all.npz", **arrays)
    for name, array in arrays.items():
        np.save(name, array)
    for pattern in ("{}.npy", "all.npz:{}"):
        assert [each.read().item() for each in open_files(list(map(pattern.format, arrays)), slots)] == order


def test_a_file_that_holds_another_input_is_refused():
    Path("one.csv").write_text("bmi\n22\n")
    Path("two.csv").write_text("age\n51\n")
    with pytest.raises(InputError, match="holds 'bmi', but is given for 'age'"):
        open_files(["one.csv", "two.csv"], [Slot("age", (None, 1)), Slot("bmi", (None, 1))])
