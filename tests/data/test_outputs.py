import csv
import io
import json

import numpy as np
import pytest

from kimport.data import labels, outputs
from kimport.data.dataset import Dataset
from kimport.data.inputs import open_files
from kimport.data.options import Slot
from kimport.errors import InputError

Y = np.random.default_rng(0).normal(size=(12, 2, 3)).astype("float32")


def write(path, arrays, names=None):
    scratch = path.parent / "scratch"
    scratch.mkdir()
    blocks = ([array[start : start + 5] for array in arrays] for start in range(0, len(arrays[0]), 5))
    outputs.WRITERS[path.suffix](
        path, dict(zip("yz", outputs.spool(blocks, scratch), strict=False)), outputs.RowLabels(names)
    )
    return path


@pytest.mark.parametrize("suffix", [".npy", ".npz", ".csv", ".tsv"])
def test_results_read_back_exactly(tmp_path, suffix):
    path = write(tmp_path / f"out{suffix}", [Y], [f"file {index}" for index in range(12)])
    np.testing.assert_array_equal(
        open_files([path], [Slot("y", (None, 2, 3))])[0].read().astype("float32"), Y
    )


def test_text_of_growing_width_is_kept_whole(tmp_path):
    words = np.array([b"a" * length for length in range(1, 13)], object)
    with np.load(write(tmp_path / "out.npz", [Y, words])) as bundle:
        assert bundle["arr_1"].tolist() == [word.decode() for word in words]


def test_json_is_strict(tmp_path):
    path = write(
        tmp_path / "out.json", [np.array([[1.5, np.nan], [np.inf, 2]]), np.array([1, 2])], ["a", "b"]
    )
    assert json.loads(path.read_text()) == {
        "names": ["a", "b"],
        "outputs": {"y": [[1.5, None], [None, 2]], "z": [1, 2]},
    }


@pytest.mark.parametrize("text", ["=1+1", "+1", "-1", "@SUM(A1)", "\t=1", "\r=1", " =1", "a;=1", "a\n=1"])
def test_text_never_becomes_a_formula(text):
    file = io.StringIO()
    results = {text: Dataset.of(np.array([text])), "number": Dataset.of(np.array([-1.5]))}
    outputs.write_table(file, results, outputs.RowLabels([text], {text: [text]}))
    for delimiter in ",;":
        cells = [
            cell for row in csv.reader(io.StringIO(file.getvalue()), delimiter=delimiter) for cell in row
        ]
        assert [cell for cell in cells if cell.strip().startswith(tuple("=+-@")) and cell != "-1.5"] == []
    assert file.getvalue().endswith(",-1.5\n")


def test_results_of_different_shapes_are_refused(tmp_path):
    with pytest.raises(InputError, match=r"differ in shape, \(2, 3\) and \(1, 3\)"):
        outputs.spool([[Y], [Y[:, :1]]], tmp_path)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("labels.txt", "\ufeffcat\r\ndog \r\n\r\n"),
        ("labels.json", '["cat", "dog"]'),
        ("labels.json", '{"dog": 1, "cat": 0}'),
        ("labels.json", '{"1": ["n02", "dog"], "0": ["n01", "cat"]}'),
    ],
)
def test_labels_come_in_the_usual_forms(tmp_path, name, text):
    (tmp_path / name).write_bytes(text.encode())
    assert labels.read_labels(tmp_path / name) == ["cat", "dog"]


def test_one_probability_serves_two_labels():
    ((best, other),) = labels.best_classes(Dataset.of(np.array([[0.25]])), ["a.png"], ["cat", "dog"], 5)
    assert (best, other) == (("a.png", 1, 0, "cat", 0.75), ("a.png", 2, 1, "dog", 0.25))


def test_one_probability_is_that_of_class_one():
    guesses = labels.best_classes(Dataset.of(np.array([[0.25], [0.875]])), None, None, 1)
    assert [(best.number, best.score) for (best,) in guesses] == [(0, 0.75), (1, 0.875)]
