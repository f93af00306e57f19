import gzip
import json
import pickle
from pathlib import Path

import numpy as np
import onnxruntime
import pytest

from tests.pickled import FOLDER, expected, fitted, identities, identity, instance, scaler

NAMES = np.array(["age", "mass"], object)


@pytest.fixture
def run(cli):
    def run(line):
        cli(f"run model.h5 {line} -o out.npy --engine onnxruntime")
        return np.load("out.npy").tolist()

    return run


def test_a_scaler_beside_the_model_stops_a_table_but_no_array(cli, run, tmp_path):
    identity(tmp_path, 2)
    Path("table.csv").write_text("mass,id,age\n70,a,30\n")
    Path("other.pkl").write_bytes(scaler([1, 2, 3], [1, 1, 1]))
    assert run("table.csv --columns age,mass") == [[30, 70]]
    Path("scaler.pkl").write_bytes(scaler([40, 60], [10, 5], feature_names_in_=NAMES))
    stop = cli("run model.h5 table.csv --columns age,mass", 2).stderr
    assert "--preprocess scaler.pkl" in stop
    assert "other.pkl" not in stop
    assert run("table.csv --columns age,mass --preprocess none") == [[30, 70]]
    np.save("x.npy", [[1, 2]])
    assert run("x.npy") == [[1, 2]]
    assert run("table.csv --preprocess scaler.pkl") == [[-1, 2]]
    assert run("table.csv --preprocess x=scaler.pkl --columns mass,age") == [[-1, 2]]
    assert run("table.csv --preprocess scaler.pkl --postprocess scaler.pkl") == [[30, 70]]
    cli("convert model.h5 --preprocess scaler.pkl -o scaler.pkl --to onnx --force", 2)  # it is an input

    Path("table.csv").write_text("weight,age\n70,30\n")
    assert "lacks columns" in cli("run model.h5 table.csv --preprocess scaler.pkl", 2).stderr
    assert run("table.csv --preprocess scaler.pkl --columns age,weight") == [[-1, 2]]
    Path("table.csv").write_text("30,70\n")
    assert run("table.csv --preprocess scaler.pkl") == [[-1, 2]]


def test_a_transformer_that_cannot_be_read_stops_a_table_too(cli, run, tmp_path):
    identity(tmp_path, 2)
    Path("table.csv").write_text("30,70\n")
    quantiles = "sklearn.preprocessing._data.QuantileTransformer"
    Path("forest.pkl").write_bytes(instance("sklearn.ensemble.RandomForestRegressor", n_features_in_=2))
    Path("wide.pkl").write_bytes(instance(quantiles, n_features_in_=3))
    assert run("table.csv") == [[30, 70]]
    for recorded in ({"n_features_in_": 2}, {}):
        Path("scaler.pkl.gz").write_bytes(gzip.compress(instance(quantiles, **recorded)))
        assert "apply scaler.pkl.gz yourself" in cli("run model.h5 table.csv", 2).stderr
    assert run("table.csv --preprocess none") == [[30, 70]]


def test_one_input_with_its_scaler_does_not_excuse_another(cli, tmp_path):
    widths = {"a": 2, "b": 3, "c": 2}
    identities(tmp_path, widths)
    for name, width in widths.items():
        Path(f"{name}.csv").write_text(",".join("5" * width))
    for name in "ab":
        Path(f"{name}.pkl").write_bytes(scaler([1] * widths[name], [2] * widths[name]))
    line = "run model.h5 a.csv b.csv c.csv --engine onnxruntime --preprocess a=./a.pkl"
    stop = cli(line, 2).stderr
    assert "--preprocess b=b.pkl" in stop
    assert "a.pkl" not in stop
    cli(f"{line} --preprocess b=b.pkl")


def test_a_table_with_text_and_empty_cells(run, tmp_path):
    identity(tmp_path, 6)
    wanted = expected("sk19")["mixed"]["output"][:4]
    Path("t.csv").write_text("rooms;size;city;age\n1;S;Lima;31,0\n2;L;Bern;\n2;M;;45\n3;S; Rome;27\n")
    np.testing.assert_allclose(run(f"t.csv --preprocess {fitted('mixed')}"), wanted, atol=1e-6)
    Path("t.csv").write_text("a,31,Lima,S,1\nb,,Bern,L,2\nc,45,NA,M,2\nd,27,Rome,S,3\n")
    np.testing.assert_allclose(run(f"t.csv --preprocess {fitted('mixed')}"), wanted, atol=1e-6)


def test_text_with_a_tokenizer_and_pickled_labels(cli, run, tmp_path):
    identity(tmp_path, 3)
    Path("texts.txt").write_text("The dog\n")
    Path("labels.pkl").write_bytes(pickle.dumps({"first": 0, "second": 1, "third": 2}))
    flags = f"--preprocess {FOLDER / 'k3' / 'tokenizers.pkl.gz'}:plain --padding post"
    assert run(f"texts.txt {flags}") == [[1, 3, 0]]
    shown = cli(f"run model.h5 texts.txt {flags} --labels labels.pkl --top 1 --engine onnxruntime").stdout
    assert "second" in shown


def test_convert_says_what_the_output_takes(cli):
    assert "pixels from 0 to 255" in cli("convert digits/model.h5 --preprocess 0-1 -o scaled.onnx").stdout
    assert "takes" not in json.loads(cli("convert digits/model.h5 -o plain.onnx --json").stdout)
    x = np.load("digits/input.npy")
    session = onnxruntime.InferenceSession("scaled.onnx")
    (got,) = session.run(None, {session.get_inputs()[0].name: x * 255})
    np.testing.assert_allclose(got, np.load("digits/predictions.npy"), atol=1e-4)
