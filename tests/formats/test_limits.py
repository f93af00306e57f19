import re
from dataclasses import asdict
from pathlib import Path

from kimport.limits import DEFAULT_LIMITS


def test_documented_limits_are_the_defaults():
    page = (Path(__file__).parents[2] / "docs" / "security.md").read_text()
    rows = re.findall(r"^\| `(\w+)` \| ([\d,]+) \|", page, re.MULTILINE)
    assert {name: int(value.replace(",", "")) for name, value in rows} == asdict(DEFAULT_LIMITS)
