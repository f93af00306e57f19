"""Every case in fixtures/cases, on all three back ends and through the stored format."""

from pathlib import Path

import pytest

import kimport
from kimport.testing import Cases
from kimport.verification.cases import find_cases

CASES = Path(__file__).parents[1] / "fixtures" / "cases"
WITH_STRINGS = [case.folder for case in find_cases(CASES) if "strings" in case.settings.tags]

# Many fixtures exist to exercise an assumption; the warnings have tests of their own.
pytestmark = pytest.mark.filterwarnings("ignore::kimport.KimportWarning")

test_cases = Cases(CASES, via=("predict", "stored", "onnx", "torch"))


@pytest.mark.parametrize("via", ["onnx", "torch"])
@pytest.mark.parametrize("case", WITH_STRINGS, ids=lambda case: case.name)
def test_an_export_refuses_strings_by_the_name_of_the_layer(case, via):
    with pytest.raises(kimport.UnsupportedError, match="layer '"):
        kimport.verify(case, via=via)
