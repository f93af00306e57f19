"""Pickles of a Model: the frozen ones of each form, and new ones."""

import importlib
import json
import pickle

import numpy as np
import pytest

from tests.models import CASES, ROOT, arrays, assert_outputs

FROZEN = ROOT / "fixtures" / "pickles"


@pytest.mark.parametrize(
    "path", sorted(FROZEN.glob("*/*.pkl")), ids=lambda path: f"{path.parent.name}/{path.stem}"
)
def test_a_frozen_pickle_gives_the_outputs_of_keras(path):
    opened, case = pickle.loads(path.read_bytes()), path.stem
    values = arrays(case, "input")
    for part in opened if isinstance(opened, list) else [opened]:
        values = pickle.loads(pickle.dumps(part)).predict(values)
    second_call = CASES / case / "second_call.npy"
    assert_outputs(values, [np.load(second_call)] if second_call.exists() else arrays(case, "predictions"))


def test_records_stay_where_the_oldest_pickles_look_for_them():
    for module, names in json.loads((FROZEN / "records" / "modules.json").read_text()).items():
        assert set(names) <= vars(importlib.import_module(module)).keys(), module
