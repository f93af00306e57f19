"""Numbers as spreadsheets write them, with a decimal point or a decimal comma."""

import decimal
import re

from kimport.data.options import Decimal

_SPACES = " '\u2019\u00a0\u202f"  # these group thousands under either convention
_WORDS = {"true": "1", "false": "0"} | {
    sign + word: sign + word for sign in ("", "+", "-") for word in ("nan", "inf", "infinity")
}
_MARKS: dict[Decimal, tuple[str, str]] = {"point": (".", ","), "comma": (",", ".")}
_PATTERNS = {
    convention: re.compile(
        rf"[+\u2212-]?(([1-9]\d{{0,2}}([{group}{_SPACES}]\d{{3}})+|\d+)([{mark}]\d*)?|[{mark}]\d+)"
        r"([eE][+-]?\d{1,9})?",
        re.ASCII,
    )
    for convention, (mark, group) in _MARKS.items()
}
_TO_PYTHON = {
    convention: str.maketrans(f"{mark}\u2212", ".-", group + _SPACES)
    for convention, (mark, group) in _MARKS.items()
}
_MISSING = re.compile(r"na|n/a|null|none|[?.-]*|#[a-z0-9/]+[!?]|#n/a", re.IGNORECASE)


def parse(cell: str, convention: Decimal) -> decimal.Decimal | None:
    """The exact value, or None if the cell is no number under that convention."""
    if _PATTERNS[convention].fullmatch(cell):
        return decimal.Decimal(cell.translate(_TO_PYTHON[convention]))
    return decimal.Decimal(_WORDS[cell.lower()]) if cell.lower() in _WORDS else None


def conventions(cell: str) -> list[Decimal]:
    """Those under which the cell is a number."""
    return [convention for convention in _MARKS if parse(cell, convention) is not None]


def is_missing(cell: str) -> bool:
    """Whether the cell is empty, or one of the marks that programs write for no value."""
    return _MISSING.fullmatch(cell) is not None
