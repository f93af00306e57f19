import json
import runpy
import shutil
from pathlib import Path

import numpy as np
import pytest

import kimport
from kimport.verification.cases import find_cases
from kimport.verification.comparison import Tolerance
from kimport.verification.layerwise import compare_layers, read_recorded

ROOT = Path(__file__).parents[2]
CASES = ROOT / "fixtures" / "cases"
DIGITS, RECORDED = CASES / "digits", CASES / "k22tf_recorded"
X, Y = np.load(DIGITS / "input.npy"), np.load(DIGITS / "predictions.npy")

pytestmark = pytest.mark.filterwarnings("ignore::kimport.KimportWarning")


@pytest.fixture(scope="module")
def digits():
    return kimport.load(DIGITS / "model.h5")


def arrays_of(case):
    return next(case.glob("input.np?")), next(case.glob("predictions.np?"))


def test_models_and_arrays_may_be_given_as_paths(digits):
    for report in (
        kimport.verify(digits, X, Y),
        kimport.verify(digits, {"image": X}, [Y]),
        kimport.verify(digits, str(DIGITS / "input.npy"), DIGITS / "predictions.npy"),
        kimport.verify(DIGITS),
    ):
        assert report and report.ok and 0 < report.max_abs_error < 1e-5
        assert report.outputs[0].top1_agreement == 1
        assert report.warnings == report.explanation == ()


def test_a_single_example_needs_no_batch_axis(digits):
    assert kimport.verify(digits, X[3], Y[3]).outputs[0].shape == (1, 10)
    assert kimport.verify(digits, X[3], Y[3]).ok


def test_another_shape_fails_even_if_it_would_broadcast(digits):
    assert kimport.verify(digits, X[[0, 0]], Y[0], explain=False).headline == "MISMATCH: the shapes differ"


def test_a_failed_report_is_false_and_names_the_place(digits):
    wrong = Y.copy()
    wrong[7, 2] += 0.5
    report = kimport.verify(digits, X, wrong)
    assert not report
    assert "largest absolute error  0.5 at [7, 2]" in str(report)
    assert "1 of 1,000 values" in str(report)
    assert "kimport recorder" in str(report)
    assert kimport.verify(digits, X, wrong, atol=0.6).ok


def test_a_pass_under_a_wide_tolerance_warns(digits):
    assert "wider than the spread" in kimport.verify(digits, X, Y, atol=2).warnings[0]


def test_wrong_use_is_an_input_error(digits, tmp_path):
    for arguments, message in [
        ((digits, X), "give both"),
        ((digits,), "holds no reference"),
        ((tmp_path,), "is no case folder"),
        ((digits, X, [Y, Y]), None),
        ((digits, X[:0], Y[:0]), "no rows"),
        ((digits, X.transpose(0, 3, 1, 2), Y), "--layout"),
    ]:
        with pytest.raises(kimport.InputError, match=message):
            kimport.verify(*arguments)


def test_a_stateful_model_starts_fresh_and_keeps_its_own_state():
    case = CASES / "k22tf_stateful"
    model, x = kimport.load(case / "model.h5"), np.load(case / "input.npy")
    model.predict(x)
    assert kimport.verify(model, *arrays_of(case)).ok
    np.testing.assert_allclose(model.predict(x), np.load(case / "second_call.npy"), atol=1e-5)


def test_an_export_carries_its_state_from_batch_to_batch():
    case = CASES / "k22tf_stateful"
    x, first, second = (np.load(case / f"{name}.npy") for name in ("input", "predictions", "second_call"))
    assert kimport.verify(
        case / "model.h5", np.concatenate([x, x]), np.concatenate([first, second]), via="onnx"
    ).ok


def test_a_case_sets_its_tolerance_and_an_argument_outranks_it(tmp_path):
    case = shutil.copytree(DIGITS, tmp_path / "case")
    np.save(case / "predictions.npy", Y + 0.01)
    (case / "case.json").write_text('{"atol": 0.02}')
    assert kimport.verify(case).ok
    assert not kimport.verify(case, atol=1e-4, explain=False).ok
    (case / "case.json").write_text('{"atol": "wide"}')
    with pytest.raises(kimport.InvalidFileError, match="atol"):
        kimport.verify(case)


def test_an_expected_refusal_must_happen_and_name_everything(tmp_path):
    case = shutil.copytree(CASES / "tfk_savedmodel_subclassed", tmp_path / "refused")
    assert kimport.verify(case).ok
    settings = json.dumps({"expect": "refusal", "names": ["Absent"]})
    (case / "case.json").write_text(settings)
    assert "does not name Absent" in str(kimport.verify(case))
    (shutil.copytree(DIGITS, tmp_path / "loads") / "case.json").write_text(settings)
    assert not kimport.verify(tmp_path / "loads").ok


def test_an_incomplete_case_is_found_and_fails(tmp_path):
    case = shutil.copytree(DIGITS, tmp_path / "a" / "b", ignore=shutil.ignore_patterns("*.json", "pred*"))
    (tmp_path / "a" / "loop").symlink_to(tmp_path)
    assert [found.folder for found in find_cases(tmp_path)] == [case]
    with pytest.raises(kimport.InputError, match=r"neither predictions\.npy"):
        kimport.verify(case)


@pytest.mark.parametrize(
    ("wrong", "fix", "flags"),
    [
        (
            {"assume": {"hard_sigmoid": "1/6"}},
            {"assume": {"hard_sigmoid": "0.2"}},
            "--assume hard_sigmoid=0.2",
        ),
        (
            {"assume": {"hard_sigmoid": "1/6", "bilinear_grid": "half_pixel"}},
            {"assume": {"hard_sigmoid": "0.2", "bilinear_grid": "asymmetric"}},
            "--assume bilinear_grid=asymmetric --assume hard_sigmoid=0.2",
        ),
        ({"keras_backend": "theano"}, {"keras_backend": "tensorflow"}, "--keras-backend tensorflow"),
    ],
)
def test_a_wrong_assumption_is_found_and_its_flag_named(wrong, fix, flags):
    report = kimport.verify(kimport.load(RECORDED / "model.h5", **wrong), *arrays_of(RECORDED))
    assert (report.ok, report.fix) == (False, fix)
    assert f"It matches with {flags};" in str(report)


def test_a_wrong_layout_is_found_where_the_input_fits_either_way():
    model = kimport.load(DIGITS / "model.h5", input_shapes=[(None, None, None, 1)]).cut(outputs="stem")
    x = X[:2, :1, :1]
    report = kimport.verify(model, x, model.predict(x).transpose(0, 3, 1, 2))
    assert report.fix == {"layout": "channels_first"}


def test_expected_arrays_in_another_order_are_told():
    model = kimport.load(DIGITS / "model.h5").cut(outputs=["pool", "digit"])
    assert "in another order" in str(kimport.verify(model, X, model.predict(X)[::-1]))


@pytest.mark.parametrize("case", ["k22tf_recorded", "k3_recorded"])
def test_every_recorded_layer_is_compared_and_matches(case):
    model = kimport.load(next((CASES / case).glob("model.*")))
    with np.load(CASES / case / "input.npz") as inputs:
        arrays = [inputs["arr_0"], inputs["arr_1"]]
    layers = compare_layers(model, arrays, read_recorded(CASES / case / "activations.npz"), Tolerance())
    names = [layer.name for layer in layers]
    assert all(layer.ok for layer in layers)
    assert (names.count("read"), names.count("shared"), names[-3:]) == (
        3,
        2,
        ["head/hidden", "head/scores", "head"],
    )


def test_the_layer_at_fault_is_named_and_those_after_it_are_cleared():
    report = kimport.verify(RECORDED, assume={"bilinear_grid": "half_pixel"})
    assert [layer.name for layer in report.layers if not layer.ok] == ["enlarge"]
    assert "The first layer that differs is 'enlarge' (UpSampling2D)" in str(report)


def test_a_fault_inside_a_nested_model_is_named_by_its_path():
    model = kimport.load(RECORDED / "model.h5")
    broken = model.with_params({"head/hidden": {"bias": model.params["head/hidden"]["bias"] + 0.01}})
    report = kimport.verify(broken, *arrays_of(RECORDED), activations=RECORDED / "activations.npz")
    assert report.first_differing_layer == "head/hidden"


def test_rounding_is_told_from_a_reference_of_another_run(tmp_path):
    assert "rounding that adds up" in str(kimport.verify(RECORDED, atol=0, rtol=0))
    case = shutil.copytree(RECORDED, tmp_path / "case")
    np.save(case / "predictions.npy", np.load(case / "predictions.npy") + 1)
    assert "from the same run?" in str(kimport.verify(case))


def test_the_recorder_needs_no_keras_until_it_records():
    recorder = runpy.run_path(str(ROOT / "kimport" / "verification" / "record.py.in"))
    assert recorder["written_by"](str(RECORDED / "model.h5")) == "2.2.4"
    assert recorder["written_by"](str(CASES / "k3_recorded" / "model.keras")).startswith("3.")
    assert recorder["written_by"](str(CASES / "k22tf_nested_json" / "model.json")) == "2.2.4"
