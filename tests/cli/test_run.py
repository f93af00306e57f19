import csv
import json
import signal
import subprocess
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import kimport

DIGITS = Path(__file__).parents[2] / "fixtures" / "cases" / "digits"
X, Y, LABELS = (np.load(DIGITS / f"{name}.npy") for name in ("input", "predictions", "labels"))


def leftovers():
    return sorted(path.name for path in Path().iterdir() if not path.is_symlink())


def test_blocks_of_any_size_give_the_predictions_of_keras(cli):
    cli("run digits/model.h5 digits/input.npy -o y.npy --batch-size 7")
    np.testing.assert_allclose(np.load("y.npy"), Y, atol=1e-5)
    assert leftovers() == ["y.npy"]


def test_a_table_goes_in_and_comes_out_of_a_pipe(cli):
    np.savetxt("x.csv", X.reshape(100, -1), delimiter=";", header="Digits", comments="")
    result = cli("run digits/model.h5 x.csv")
    np.testing.assert_allclose(
        np.loadtxt(result.stdout.splitlines(), delimiter=",", skiprows=1), Y, atol=1e-5
    )
    assert "x.csv: the data starts at row 2" in result.stderr


def test_images_get_their_classes_beside_their_names(cli):
    Path("photos").mkdir()
    for index in range(3):
        Image.fromarray((255 * X[index, ..., 0]).astype("uint8")).save(f"photos/{index}.png")
    Path("labels.txt").write_text("".join(f"=digit {number}\n" for number in range(10)))
    assert "--preprocess caffe" in cli("run digits/model.h5 photos", 2).stderr
    line = "run digits/model.h5 photos --preprocess 0-1 --labels labels.txt --top 2"
    result = cli(line)
    assert [row.split(" (")[0] for row in result.stdout.splitlines()] == [
        f"photos/{index}.png  =digit {LABELS[index]}" for index in range(3)
    ]
    assert "preprocessing: 0-1" in result.stderr
    cli(f"{line} -o top.csv")
    _, best, *others = csv.reader(Path("top.csv").read_text().splitlines())
    assert (best[:4], len(others)) == (["photos/0.png", "1", str(LABELS[0]), f"'=digit {LABELS[0]}"], 5)
    Path("labels.txt").write_text("one\ntwo\nthree\n")
    assert "3 labels, but the model scores 10" in cli(line, 2).stderr


def test_images_of_different_sizes_run_one_by_one(cli):
    for name, size in (("a.png", (8, 8)), ("b.png", (12, 9))):
        Image.new("L", size, 1).save(name)
    result = cli("run digits/model.h5 a.png b.png --input-shapes None,None,None,1 --preprocess none --json")
    model = kimport.load("digits/model.h5", input_shapes=[(None, None, None, 1)])
    expected = [model.predict(np.ones((1, *size, 1)))[0] for size in ((8, 8), (9, 12))]
    np.testing.assert_allclose(json.loads(result.stdout)["outputs"]["digit"], expected, atol=1e-5)


def test_one_sigmoid_has_two_classes_and_one_linear_output_none(cli):
    logit = kimport.load("digits/model.h5").extend(kimport.layers.Dense(name="zero", units=1))
    logit = logit.with_params(
        {"zero": {"kernel": np.eye(10, 1).reshape(logit.params["zero"]["kernel"].shape), "bias": [-0.5]}}
    )
    logit.save("logit.safetensors")
    logit.extend(kimport.layers.Activation(name="odds", activation="sigmoid")).save("sigmoid.safetensors")
    line = "digits/input.npy --top 1 --engine onnxruntime --json"
    rows = json.loads(cli(f"run sigmoid.safetensors {line}").stdout)["predictions"]
    assert [row["top"][0]["class"] for row in rows] == (Y[:, 0] > 0.5).tolist()
    assert "no activation" in cli(f"run logit.safetensors {line}", 2).stderr


def test_several_outputs_go_to_a_bundle(cli):
    line = "run digits/model.h5 digits/input.npy --outputs pool --outputs digit"
    assert "Use .npz" in cli(f"{line} -o y.npy", 2).stderr
    cli(f"{line} -o y.npz")
    with np.load("y.npz") as bundle:
        assert bundle["arr_0"].shape == (100, 48)
        np.testing.assert_allclose(bundle["arr_1"], Y, atol=1e-5)


def test_rows_that_affect_each_other_are_not_split(cli, monkeypatch):
    monkeypatch.setattr("kimport.data.blocks._MOST_ROWS", 1)
    case = "cases/k22tf_batch_statistics"
    cli(f"run {case}/model.h5 {case}/input.npy -o y.npz")
    with np.load("y.npz") as got, np.load(f"{case}/predictions.npz") as expected:
        for key in expected:
            np.testing.assert_allclose(got[key], expected[key], atol=1e-4)


def test_a_stateful_model_carries_its_state_from_file_to_file(cli):
    case = "cases/k22tf_stateful"
    cli(f"run {case}/model.h5 {case}/input.npy {case}/input.npy -o y.npy")
    expected = np.concatenate([np.load(f"{case}/{name}.npy") for name in ("predictions", "second_call")])
    np.testing.assert_allclose(np.load("y.npy"), expected, atol=1e-5)


def test_an_input_is_never_written_over(cli):
    np.save("x.npy", X)
    assert "also an input" in cli("run digits/model.h5 x.npy -o ./x.npy", 2).stderr


def test_memory_stays_flat_at_ten_times_the_rows(cli, monkeypatch):
    monkeypatch.setattr("kimport.data.blocks._MOST_ROWS", 512)
    peaks = []
    for copies in (1, 40, 400):  # the first run pays for imports
        np.save("x.npy", np.tile(X, (copies, 1, 1, 1)))
        tracemalloc.start()
        cli("run digits/model.h5 x.npy -o y.npy --outputs image")
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] - peaks[1] < 0.1 * Path("x.npy").stat().st_size


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals and limits")
@pytest.mark.parametrize(
    ("trouble", "status"),
    [
        ("os.kill(os.getpid(), signal.SIGINT)", 130),
        ("os.kill(os.getpid(), signal.SIGTERM)", 128 + signal.SIGTERM),
        ("resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))", 2),  # writing fails, as on a full disk
    ],
)
def test_trouble_midway_leaves_the_old_output_and_nothing_else(trouble, status):
    Path("y.npy").write_text("old")
    program = f"""
import os, resource, signal, kimport.data.blocks, kimport.cli
signal.signal(signal.SIGINT, signal.default_int_handler)
predict = kimport.data.blocks.predict_block
def troubled(model, inputs, batch_size, start, shard):
    if start:
        {trouble}
    return predict(model, inputs, batch_size, start, shard)
kimport.data.blocks.predict_block = troubled
kimport.cli.main()
"""
    line = "run digits/model.h5 digits/input.npy -o y.npy --batch-size 10 --engine onnxruntime"
    done = subprocess.run([sys.executable, "-c", program, *line.split()], capture_output=True, text=True)
    assert done.returncode == status, done.stderr
    assert "Traceback" not in done.stderr
    assert (leftovers(), Path("y.npy").read_text()) == (["y.npy"], "old")


def test_compiled_programs_are_kept_unless_asked_not_to(cli, monkeypatch):
    monkeypatch.setenv("KIMPORT_CACHE_DIR", "kept")
    cli("run digits/model.h5 digits/input.npy --no-cache")
    assert leftovers() == []
    cli("run digits/model.h5 digits/input.npy")
    assert list(Path("kept").iterdir())
