import shutil
import subprocess
import sys
from inspect import signature
from pathlib import Path

import numpy as np
import pytest

import kimport
from kimport.testing import assert_matches
from kimport.testing.plugin import pytest_pycollect_makeitem
from kimport.verification.cases import LoadOptions

DIGITS = Path(__file__).parents[2] / "fixtures" / "cases" / "digits"
X, Y = np.load(DIGITS / "input.npy"), np.load(DIGITS / "predictions.npy")


def run_pytest(folder, *arguments):
    command = [sys.executable, "-m", "pytest", "-v", "-p", "no:cacheprovider", *arguments]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True)


def test_assert_matches_fails_with_the_full_report():
    model = kimport.load(DIGITS / "model.h5")
    assert assert_matches(model, X, Y).ok
    with pytest.raises(AssertionError, match=r"(?s)MISMATCH.*output 'digit'.*outside the tolerance"):
        assert_matches(model, X, Y[::-1], explain=False)
    with pytest.warns(kimport.KimportWarning, match="proves little"):
        assert_matches(model, X, Y, atol=5)


def test_each_case_folder_becomes_a_test_for_each_route(tmp_path):
    for name in ("good", "deep/bad", "unwanted"):
        shutil.copytree(DIGITS, tmp_path / "cases" / name)
    np.save(tmp_path / "cases" / "deep" / "bad" / "predictions.npy", Y + 1)
    routes = ["--kimport-via", "predict", "--kimport-via", "stored"]
    done = run_pytest(tmp_path, "--kimport-cases", "cases", *routes, "-k", "not unwanted")
    assert done.returncode == 1
    assert "cases::good[stored] PASSED" in done.stdout
    assert "cases::deep/bad[predict] FAILED" in done.stdout
    assert "outside the tolerance   1,000 of 1,000 values" in done.stdout
    assert "2 failed, 2 passed, 2 deselected" in done.stdout


def test_a_case_and_the_flag_give_keywords_of_load(tmp_path):
    case = shutil.copytree(DIGITS, tmp_path / "first")
    np.save(case / "input.npy", X.transpose(0, 3, 1, 2))
    np.save(case / "predictions.npy", Y + 0.001)
    (case / "case.json").write_text('{"layout": "channels_first", "input_shapes": [[null, 9]]}')
    keywords = ["engine=onnxruntime", "atol=2e-3", "input_shapes=[[null, 8, 8, 1]]"]
    done = run_pytest(tmp_path, "--kimport-cases", "first", *(f"--kimport-option={it}" for it in keywords))
    assert "1 passed" in done.stdout, done.stdout


def test_every_keyword_of_load_has_its_way_in():
    keywords = signature(kimport.load).parameters.keys()
    assert not keywords & signature(kimport.verify).parameters.keys()  # which passes on only the others
    not_in_json = {"path", "weights", "keras_backend", "custom_objects", "limits"}
    assert keywords - set(LoadOptions.__struct_fields__) == not_in_json


def test_a_folder_without_cases_is_an_error(tmp_path):
    done = run_pytest(tmp_path, "--kimport-cases", "absent")
    assert done.returncode == 2
    assert "there is no case folder" in done.stdout


def test_the_plugin_costs_nothing_when_unused(tmp_path):
    (tmp_path / "test_idle.py").write_text(
        "import sys\n"
        "def test_idle():\n"
        "    assert 'kimport.testing.plugin' in sys.modules\n"
        "    assert not {'jax', 'numpy', 'h5py'} & set(sys.modules)\n"
    )
    done = run_pytest(tmp_path)
    assert done.returncode == 0, done.stdout


def test_a_lazy_object_in_a_test_module_stays_asleep():
    class Lazy:
        @property
        def __class__(self):
            raise RuntimeError("settings are not configured")

    assert pytest_pycollect_makeitem(None, "settings", Lazy()) is None
