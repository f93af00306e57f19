import json
import shutil
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import kimport
from kimport.writing.targets import BY_SUFFIX, EXPORTS, Target

REFERENCE = "--input digits/input.npy --expected digits/predictions.npy"


@pytest.fixture
def wrong():
    np.save("wrong.npy", np.load("digits/predictions.npy") + 0.01)
    return "--input digits/input.npy --expected wrong.npy"


def test_verify_exits_by_its_verdict(cli, wrong):
    assert cli(f"verify digits/model.h5 {REFERENCE}").stdout.startswith("match: ")
    assert cli(f"verify digits/model.h5 {wrong}", 1).stdout.startswith("MISMATCH: largest error 0.01")
    assert json.loads(cli(f"verify digits/model.h5 {wrong} --atol 0.02 --json").stdout)["ok"] is True
    assert "proves little" in cli(f"verify digits/model.h5 {wrong} --atol 2").stderr


def test_verify_tabulates_a_tree_and_goes_on_past_failures(cli, wrong):
    for name in ("broken", "fine", "off"):
        shutil.copytree("digits", f"tree/{name}")
    Path("tree/broken/model.h5").write_text("")
    shutil.copy("wrong.npy", "tree/off/predictions.npy")
    *_, broken, fine, off, _, totals = cli("verify tree", 1).stdout.splitlines()
    assert [row.split()[:2] for row in (broken, fine, off)] == [
        ["FAILED", "tree/broken"],
        ["match", "tree/fine"],
        ["MISMATCH", "tree/off"],
    ]
    assert totals == "1 of 3 match, 1 differ, 1 could not run"
    cases = json.loads(cli("verify tree/fine tree/broken --json", 4).stdout)["cases"]
    assert [case["ok"] for case in cases] == [True, False]


def test_verify_never_passes_on_nothing(cli):
    Path("empty").mkdir()
    assert "there is no case" in cli("verify empty", 2).stderr


@pytest.mark.parametrize("output", ["m.onnx", "m.safetensors", "m --to torch"])
def test_convert_checks_what_it_wrote(cli, output):
    assert "own result on a seeded input: largest error" in cli(f"convert digits/model.h5 -o {output}").stdout
    assert "checked against Keras's outputs" in cli(f"convert digits/model.h5 -o {output} {REFERENCE}").stdout
    assert Path(output.split()[0]).exists()


def test_a_stored_reference_is_replayed_and_checks_later_conversions(cli):
    cli(f"convert digits/model.h5 -o m.safetensors {REFERENCE}")
    assert "(100, 10)" in cli("verify m.safetensors").stdout
    assert "checked against Keras's outputs" in cli("convert m.safetensors -o m.onnx").stdout


def test_a_failed_check_leaves_the_old_output(cli, wrong):
    Path("m.onnx").write_text("old")
    result = cli(f"convert digits/model.h5 -o m.onnx {wrong} --force", 1)
    assert "differs before it is converted" in result.stdout
    assert Path("m.onnx").read_text() == "old"
    assert not list(Path().glob(".kimport*"))
    assert "not checked" in cli(f"convert digits/model.h5 -o m.onnx {wrong} --no-check --force").stdout


def test_a_faulty_export_is_caught_without_a_reference(cli, monkeypatch):
    export = kimport.Model.export
    shifted = {"digit": {"bias": np.arange(10)}}
    monkeypatch.setattr(
        kimport.Model, "export", lambda model, *to, **_: export(model.with_params(shifted), *to)
    )
    cli("convert digits/model.h5 -o m.onnx", 1)
    assert "the fault is in the conversion" in cli(f"convert digits/model.h5 -o m.onnx {REFERENCE}", 1).stdout
    assert "the fault is in the onnx route" in cli("verify digits --via onnx", 1).stdout
    assert not Path("m.onnx").exists()


def test_a_new_target_is_a_package_and_a_row(cli, monkeypatch):
    def export(exported, path):
        kimport.Model(exported.network, exported.params, exported.settings, source).save(path)
        return {exported.network.layers[-1].name: "the format lacks it"}

    source = kimport.load("digits/model.h5").source
    row = Target("layers", ".layers", "no_such_runtime", holds_layers=True)
    monkeypatch.setitem(sys.modules, "kimport.backends.layers", SimpleNamespace(export=export))
    monkeypatch.setitem(EXPORTS, row.name, row)
    monkeypatch.setitem(BY_SUFFIX, row.suffix, row)
    said = cli("convert digits/model.h5 -o m.layers").stdout
    assert "rewrote digit: the format lacks it" in said and "checked against kimport's own" in said
    assert "no form for streaming" in cli("convert digits/model.h5 -o n.layers --streaming", 2).stderr


def test_convert_says_when_it_could_not_check(cli, monkeypatch):
    monkeypatch.setattr("kimport.writing.targets.find_spec", lambda _: None)
    result = cli("convert digits/model.h5 -o m --to torch")
    assert "not checked: torch is not installed (pip install torch)" in result.stdout


@pytest.mark.parametrize(
    "arguments",
    [
        "cases/tfk_any_image_size/model.h5",
        "cases/k20tf_text_classifier/model.h5",
        "cases/k22tf_stateful/model.h5",
        "cases/k22tf_recorded/model.h5 --outputs embed --streaming",
        "digits/model.h5 --outputs pool --layout channels_first",
    ],
)
def test_a_seeded_input_fits_open_sizes_tokens_and_state(cli, arguments):
    assert json.loads(cli(f"convert {arguments} -o m.onnx --json").stdout)["checked"] is True


@pytest.mark.parametrize("arguments", ["-o m.bin", "-o m.onnx --to torch", "digits/model.h5 -o m.onnx"])
def test_an_unclear_target_is_refused(cli, arguments):
    assert "cannot tell what to write" in cli(f"convert digits/model.h5 {arguments}", 2).stderr


def test_a_folder_is_converted_past_its_failures(cli):
    shutil.copytree("cases/k22tf_nested_json", "old/pair")
    shutil.copytree("cases/tf28_savedmodel_deferred/model", "old/saved")
    for name in ("net.h5", "net.keras"):
        shutil.copy("digits/model.h5", f"old/{name}")
    Path("old/download.h5").write_text("<!doctype html>")
    Path("old/notes.txt").write_text("no model")
    result = cli("convert old -o new --no-check", 4)
    written = sorted(str(path.relative_to("new").with_suffix("")) for path in Path("new").rglob("*.*"))
    assert written == ["net", "net-2", "pair/model", "saved"]
    assert "FAILED  old/download.h5" in result.stdout
    assert result.stdout.endswith("4 of 5 converted\n")


def test_a_checkpoint_in_a_folder_is_paired_with_its_architecture(cli):
    shutil.copytree("cases/tf28_checkpoint_nested/weights", "old/beside")
    shutil.copy("cases/tf28_checkpoint_nested/model.json", "old/beside")
    shutil.copytree("cases/tf28_checkpoint_nested", "old/below")
    result = cli("convert old -o new --no-check")
    assert result.stdout.endswith("2 of 2 converted\n")
    assert "passed over" not in result.stderr


def test_evaluate_scores_classes_from_arrays_or_a_table(cli):
    labels, scores = np.load("digits/labels.npy"), np.load("digits/predictions.npy")
    np.savetxt("labels.csv", labels, "%d", header="digit", comments="")
    losses = -np.log(scores[np.arange(100), labels])
    for targets in ("digits/labels.npy", "--expected labels.csv"):
        found = json.loads(
            cli(f"evaluate digits/model.h5 digits/input.npy {targets} -o each.csv --json").stdout
        )
        assert found["loss"] == pytest.approx(losses.mean(), abs=1e-4)
        assert found["accuracy"] == pytest.approx(np.mean(scores.argmax(1) == labels))
    np.testing.assert_allclose(np.loadtxt("each.csv", delimiter=",", skiprows=1)[:, 0], losses, atol=1e-4)


def test_evaluate_runs_a_stateful_model_in_its_own_batches(cli):
    case = "cases/k22tf_stateful"
    x = np.load(f"{case}/input.npy")
    np.save("x.npy", np.concatenate([x, x]))
    np.save(
        "y.npy", np.concatenate([np.load(f"{case}/{name}.npy") for name in ("predictions", "second_call")])
    )
    found = json.loads(cli(f"evaluate {case}/model.h5 x.npy y.npy --loss mae --json").stdout)
    assert found["loss"] < 1e-5


def test_what_run_wrote_as_json_serves_as_a_reference(cli):
    cli("run digits/model.h5 digits/input.npy -o y.json --engine onnxruntime")
    line = "verify digits/model.h5 --input digits/input.npy --expected y.json --engine onnxruntime"
    assert "0 of 1,000 values" in cli(line).stdout


def test_every_command_ignores_what_lies_past_the_outputs(cli):
    case, cut = "cases/k3_cut_autoencoder_keras", "--outputs encoder/log_variance --outputs side"
    cli(f"inspect {case}/model.keras {cut}")
    cli(f"verify {case}/model.keras --input {case}/input.npy --expected {case}/predictions.npz {cut}")
    cli(f"view {case}/model.keras -o page.html {cut}")


def test_evaluate_does_not_blame_the_model_for_an_output_of_one_array(cli):
    refusal = cli("evaluate digits/model.h5 digits/input.npy digits/labels.npy -o each.npy", 2).stderr
    assert "there are 2 arrays to write" in refusal
