"""Files in each released version of the stored format. They are never written again."""

import importlib
import json
import re

import msgspec
import pytest

import kimport
import kimport.formats.stored
from kimport.layers.base import Record
from kimport.layers.records import CODE, FAMILIES, records_in
from kimport.testing import assert_matches
from tests.models import ROOT

FROZEN = ROOT / "fixtures" / "stored"


@pytest.mark.filterwarnings("ignore::kimport.KimportWarning")
@pytest.mark.parametrize(
    "path", sorted(FROZEN.glob("v*/*.safetensors")), ids=lambda path: f"{path.parent.name}/{path.stem}"
)
def test_a_frozen_file_gives_the_keras_outputs_that_it_holds(path):
    assert_matches(path)


def test_the_current_version_has_frozen_files():
    assert list(FROZEN.glob(f"v{kimport.formats.stored.FORMAT_VERSION}/*.safetensors"))


def test_every_record_is_in_a_listed_module():
    for path in (ROOT / "kimport").rglob("*.py"):
        if re.search(r"^class .*frozen=True", path.read_text(encoding="utf-8"), re.MULTILINE):
            importlib.import_module(".".join(path.relative_to(ROOT).with_suffix("").parts))
    kinds = [Record]
    for kind in kinds:
        kinds += kind.__subclasses__()
    modules = {kind.__module__ for kind in kinds if kind.__module__.startswith("kimport.")}
    # The tracer's records last only while a script is read, and no file may name them.
    assert modules == {*FAMILIES, *CODE, "kimport.scripts.tracing"}


@pytest.mark.parametrize("listed", sorted(FROZEN.glob("v*/records.json")), ids=lambda path: path.parent.name)
def test_records_keep_their_names_and_fields(listed):
    """Covers the records that no frozen file happens to hold. A field may be added only with a default."""
    records = [kind for module in (*FAMILIES, *CODE) for kind in records_in((module,)).values()]
    current = {kind.__name__: msgspec.structs.fields(kind) for kind in records}
    assert len(current) == len(set(records)), "two records share a name"
    for name, frozen in json.loads(listed.read_text()).items():
        assert {field.name for field in current[name] if field.required} <= set(frozen), name
        assert set(frozen) <= {field.name for field in current[name]}, name
