"""The benchmark's bookkeeping. Nothing here judges a time."""

import shutil
import sys
from pathlib import Path

import numpy as np
import pytest

from benchmarks import cases
from benchmarks.measure import Figures, measure
from benchmarks.report import report
from benchmarks.workloads import Workload
from kimport.verification.cases import Case

DIGITS = Path(__file__).parent.parent / "fixtures" / "cases" / "digits"


def figures(call):
    return {
        "kimport": Figures(call, 1, 100, 0),
        "onnxruntime": Figures(1, 1, 100, 0),
        "openvino": Figures(0.5, 1, 100, 0),
        "keras": Figures(3, 9, 200, 0),
        "tf_keras": Figures(6, 4, 400, 0),
    }


def test_targets_take_the_core_workloads_and_the_better_keras():
    text = report(
        {Workload("a", 1): figures(1), Workload("b", 1): figures(4), Workload("c", 1, False): figures(99)}
    )
    assert [line.split(" | ")[1:] for line in text.splitlines()[2:8]] == [
        ["2.00", "at most 1.0", "no |"],
        ["4.00", "", " |"],
        ["1.50", "at least 2.2", "no |"],
        ["0.75", "at least 1.1", "no |"],
        ["4.00", "at least 4.5", "no |"],
        ["0.50", "at most 0.55", "yes |"],
    ]


def test_only_a_right_output_is_timed(tmp_path):
    shutil.copytree(DIGITS, tmp_path, dirs_exist_ok=True)
    expected = np.load(DIGITS / "predictions.npy")
    np.save(tmp_path / "expected.npy", expected)
    assert measure({"kimport": sys.executable}, tmp_path, 2, 1, 0.01)["kimport"].error < 1e-5
    np.save(tmp_path / "expected.npy", expected + 0.1)
    with pytest.raises(SystemExit, match="kimport is off by"):
        measure({"kimport": sys.executable}, tmp_path, 2, 1, 0.01)


def test_cases_are_summed_up_by_batch_and_the_worst_is_a_slow_one():
    times = {("a", 1): (9e-4, 1e-4), ("b", 1): (2e-3, 2e-3), ("b", 64): (8e-3, 4e-3)}
    rows = [line.split(" | ")[:2] for line in cases.report(times).splitlines()[2:5]]
    assert [value for _, value in rows] == ["3.00", "2.00", "2.00"]
    assert "b, batch 64" in rows[2][0]


def test_only_a_case_that_matches_is_timed(tmp_path):
    shutil.copytree(DIGITS, tmp_path, dirs_exist_ok=True)
    np.save(tmp_path / "predictions.npy", np.load(DIGITS / "predictions.npy") + 0.1)
    with pytest.raises(cases.LeftOut, match="does not match"):
        next(cases.time_case(Case(tmp_path), 1, 0.01))
