"""Scripts that a real Keras ran, with the weights that it saved and what it predicted."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

import kimport
from kimport.cli.group import kimport as main
from kimport.verification.cases import Case

FOLDER = Path(__file__).parents[2] / "fixtures" / "authors_scripts"
CASES = sorted(path.parent for path in FOLDER.glob("*/case.json"))


def load(folder, **options):
    case = Case(folder)
    return kimport.load(case.model, **case.load_options | {"engine": "onnxruntime"} | options)


def matches(model, folder):
    case = Case(folder)
    return kimport.verify(model, case.require("input"), case.require("predictions")).ok


def test_there_is_a_case_for_each_era():
    assert {folder.name.partition("_")[0] for folder in CASES} == {"k1tf", "k20tf", "k22tf", "tf28", "k3tf"}


@pytest.mark.parametrize("folder", CASES, ids=lambda folder: folder.name)
def test_the_model_matches_and_is_stored_without_its_script(folder, tmp_path):
    model = load(folder)
    assert matches(model, folder)
    model.save(tmp_path / "model.safetensors")
    assert matches(kimport.load(tmp_path / "model.safetensors", engine="onnxruntime"), folder)
    stored = (tmp_path / "model.safetensors").read_bytes()
    assert b"secret" not in stored and str(FOLDER).encode() not in stored


def test_a_subclassed_model_runs_in_jax_and_trains():
    folder = FOLDER / "k3tf_subclassed"
    model, x = load(folder, engine="jax"), np.load(folder / "input.npy")
    assert matches(model, folder)
    before = np.square(model.predict(x)).mean()
    trained = kimport.fit(model, x, np.zeros((len(x), 3), "float32"), loss="mse", epochs=20)
    assert np.square(trained.predict(x)).mean() < before


def test_the_commands_take_the_flags(tmp_path):
    weights = shutil.copy(FOLDER / "tf28_operations" / "model.h5", tmp_path)
    flags = [
        "--script",
        str(FOLDER / "sources"),
        "--builder",
        "build",
        "--argument",
        "classes=3",
        "--by-name",
    ]
    result = CliRunner().invoke(main, ["inspect", weights, *flags])
    assert result.exit_code == 0, result.output
    assert "operations.py (SHA-256 " in result.output and "(batch, ?, 3)" in result.output


def test_keras_source_given_as_custom_code_points_to_script():
    model, source = FOLDER / "tf28_whole_file" / "model.h5", FOLDER / "sources" / "whole_file.py"
    result = CliRunner().invoke(main, ["inspect", str(model), "--custom", str(source)])
    assert result.exit_code and "--script" in result.output
