"""The benchmark's bookkeeping. Nothing here judges a time."""

import shutil
import sys
from pathlib import Path

import numpy as np
import pytest

from benchmarks.measure import Figures, measure
from benchmarks.report import report
from benchmarks.workloads import Workload

DIGITS = Path(__file__).parent.parent / "fixtures" / "cases" / "digits"


def figures(call):
    return {
        "kimport": Figures(call, 1, 100, 0),
        "onnxruntime": Figures(1, 1, 100, 0),
        "keras": Figures(3, 9, 200, 0),
        "tf_keras": Figures(6, 4, 400, 0),
    }


def test_targets_take_the_core_workloads_and_the_better_keras():
    text = report(
        {Workload("a", 1): figures(1), Workload("b", 1): figures(4), Workload("c", 1, False): figures(99)}
    )
    assert [line.split(" | ")[1:] for line in text.splitlines()[2:7]] == [
        ["2.00", "at most 1.2", "no |"],
        ["1.50", "at least 1.8", "no |"],
        ["0.75", "at least 1", "no |"],
        ["4.00", "at least 3", "yes |"],
        ["0.50", "at most 0.65", "yes |"],
    ]


def test_only_a_right_output_is_timed(tmp_path):
    shutil.copytree(DIGITS, tmp_path, dirs_exist_ok=True)
    expected = np.load(DIGITS / "predictions.npy")
    np.save(tmp_path / "expected.npy", expected)
    assert measure({"kimport": sys.executable}, tmp_path, 2, 1, 0.01)["kimport"].error < 1e-5
    np.save(tmp_path / "expected.npy", expected + 0.1)
    with pytest.raises(SystemExit, match="kimport is off by"):
        measure({"kimport": sys.executable}, tmp_path, 2, 1, 0.01)
