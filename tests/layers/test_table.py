"""docs/layers.md against the code."""

import runpy

from kimport.dialects.readers.refused import REFUSED
from tests.models import ROOT

GENERATOR = runpy.run_path(str(ROOT / "docs" / "layer_table.py"))
PAGE = GENERATOR["PAGE"].read_text(encoding="utf-8")


def test_the_table_is_current_and_every_keras_class_is_known():
    assert GENERATOR["page"]() == PAGE, "run python docs/layer_table.py"


def test_the_page_gives_a_reason_for_each_refused_class():
    assert [name for name in REFUSED if f"`{name}`" not in PAGE] == []
