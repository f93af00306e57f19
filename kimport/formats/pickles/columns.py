"""Follow each column of a table through a transformer, to learn which hold text and which may be empty."""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from kimport.errors import UnsupportedError


def is_missing(value: Any) -> bool:
    return value is None or (isinstance(value, float) and math.isnan(value))


def spellings(number: float) -> tuple[float, ...]:
    """A fraction that has been through float32 is still the same category, or the same mark for no value."""
    with np.errstate(over="ignore"):
        rounded = float(np.float32(number))
    return (number,) if number.is_integer() or rounded == number or math.isnan(number) else (number, rounded)


@dataclass(eq=False)
class Trace:
    """What the steps so far have asked of one column. Words are numbered, so that all layers see numbers."""

    name: str = ""
    is_text: bool | None = None
    words: dict[str, int] = field(default_factory=dict)
    is_used: bool = False
    may_be_missing: bool = False
    refuses_other_words: bool = False

    def use(self, *, as_text: bool) -> None:
        if self.is_text not in (None, as_text):
            which = f"the column {self.name!r}" if self.name else "a column"
            raise UnsupportedError(f"{which} is used both as text and as numbers")
        self.is_text, self.is_used = as_text, True

    def number(self, value: Any) -> float:
        """What stands for a value of this column."""
        if is_missing(value):
            return math.nan
        if not isinstance(value, str | int | float):
            raise UnsupportedError("a category is neither text nor a number")
        self.use(as_text=isinstance(value, str))
        return float(self.words.setdefault(value, len(self.words)) if isinstance(value, str) else value)


def computed(count: int) -> list[Trace]:
    """The columns that a step makes."""
    return [Trace(is_text=False) for _ in range(count)]
