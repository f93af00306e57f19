"""Pickles of a Model: the frozen ones of each form, and new ones."""

import collections
import importlib
import io
import json
import pickle

import numpy as np
import pytest

import kimport
from kimport.layers import records
from kimport.layers.base import Penalty
from tests.lambdas.test_custom import IN_JAX, Bent, Gate
from tests.models import CASES, ROOT, arrays, assert_outputs, load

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


class Watching(pickle.Unpickler):
    """Notes what a pickle names."""

    def __init__(self, data):
        super().__init__(io.BytesIO(data))
        self.named = set()

    def find_class(self, module, name):
        self.named.add(f"{module}.{name}")
        return super().find_class(module, name)


@pytest.mark.parametrize("own", [IN_JAX, {"Gate": Gate, "bent": Bent}], ids=["functions", "layers"])
def test_a_pickle_holds_the_users_code_and_names_one_function_of_kimport(own):
    case = "k22tf_own_classes_h5"
    model = load(case, custom_objects=own, seed=3, limits=kimport.Limits(layers=99))
    reader = Watching(pickle.dumps(model))
    again = reader.load()
    assert {name for name in reader.named if name.startswith("kimport")} == {"kimport.model._unpickle"}
    assert (again.settings, again.settings.loaded_from) == (model.settings, model.settings.loaded_from)
    assert_outputs(again.predict(arrays(case, "input")), arrays(case, "with_custom_objects"))


def test_only_what_is_not_data_is_set_aside():
    size = collections.namedtuple("Size", "rows")(2)
    value, own = [Gate(2, penalties={"kernel": Penalty(l1=0.5)}), size, (1, 2)], []
    data = records.encode(value, own)
    assert own == [Gate, size] and records.decode(data, own) == value
    with pytest.raises(kimport.UnsupportedError):
        records.decode(data)
