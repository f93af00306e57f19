"""Follow a scikit-learn transformer's steps, and learn which of its columns hold text or may be empty."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from msgspec.structs import replace

from kimport.errors import UnsupportedError
from kimport.formats.pickles.fields import Fields, as_list
from kimport.formats.pickles.machine import Instance
from kimport.formats.pickles.values import Pickle, class_of, describe, name_of
from kimport.graph import Array
from kimport.layers import tabular
from kimport.layers.base import Layer

_ALWAYS_HARMLESS = (
    "_sklearn_version _sklearn_output_config _metadata_request copy verbose n_features_in_ feature_names_in_ "
    "n_samples_seen_"
)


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


Columns = list[Trace]


def computed(count: int) -> Columns:
    """The columns that a step makes."""
    return [Trace(is_text=False) for _ in range(count)]


class Step(NamedTuple):
    layers: list[Layer]
    columns: Columns  # empty while no step has fixed their number


class Entry(NamedTuple):
    read: Callable[["Reader", Fields, Columns], Step]
    harmless: str  # the attributes that only fitting reads, or that follow from those that are used
    has_inverse: bool = False


def is_estimator(value: Any) -> bool:
    return isinstance(value, Instance) and class_of(value).startswith("sklearn.")


class Reader:
    def __init__(self, pickle: Pickle, table: Mapping[str, Entry], inverse: bool) -> None:
        self.pickle, self._table, self.inverse = pickle, table, inverse
        self.raw: Columns = []
        self._names: list[str] = []
        self._depth = self._count = 0

    def step(self, estimator: Any, columns: Columns) -> Step:
        if estimator is None or (isinstance(estimator, str) and estimator == "passthrough"):
            return Step([], columns)
        kind = name_of(estimator)
        if not is_estimator(estimator) or kind not in self._table:
            raise UnsupportedError(
                f"{self.pickle.name} holds {describe(estimator)}, which kimport cannot make layers of. "
                f"It reads scikit-learn's {', '.join(name for name in self._table if name != 'Imputer')}."
            )
        self._depth, self._count = self._depth + 1, self._count + 1
        self.pickle.reading.limits.check(
            "nesting", self._depth, f"transformers inside each other in {self.pickle.name}"
        )
        self.pickle.reading.limits.check("layers", self._count, f"transformers in {self.pickle.name}")
        self.pickle.spend(len(columns))
        fields, entry = Fields(self.pickle, estimator), self._table[kind]
        if self.inverse and not entry.has_inverse:
            raise fields.refusal("whose effect cannot be undone, so it cannot follow a model")
        if not self.raw and not self._names and not self.inverse:
            self._names = feature_names(fields)
        layers, columns = entry.read(self, fields, columns)
        fields.finish([*entry.harmless.split(), *_ALWAYS_HARMLESS.split()])
        self._depth -= 1
        return Step(
            [layer if layer.keras_class else replace(layer, keras_class=kind) for layer in layers], columns
        )

    def taking(self, columns: Columns, count: int) -> Columns:
        """The columns that reach a step which takes `count`."""
        if not columns:
            self.pickle.spend(count)
            names = self._names if len(self._names) == count else [""] * count
            columns = self.raw = [Trace(name) for name in names]
        if len(columns) != count or not count:
            raise ValueError(f"a step that was fitted on {count} columns is given {len(columns)}")
        return columns

    def numeric(self, columns: Columns, count: int | None) -> Columns:
        """The same for a step of arithmetic; returns as many new columns."""
        columns = columns if count is None else self.taking(columns, count)
        for column in columns:
            column.use(as_text=False)
        return computed(len(columns))

    def scale(
        self,
        columns: Columns,
        center: Array | None = None,
        factor: Array | None = None,
        offset: Array | None = None,
        clip: tuple[float, float] | None = None,
    ) -> Step:
        sizes = {len(array) for array in (center, factor, offset) if array is not None}
        if len(sizes) > 1:
            raise ValueError("the arrays of a scaler differ in length")
        if self.inverse:
            center, factor, offset, clip = offset, None if factor is None else 1 / factor, center, None
        center_, factor_, offset_ = (
            () if array is None else tuple(array.tolist()) for array in (center, factor, offset)
        )
        layer = tabular.ScaleColumns(center=center_, factor=factor_, offset=offset_, clip=clip)
        return Step([layer], self.numeric(columns, max(sizes, default=None)))


def feature_names(fields: Fields) -> list[str]:
    """From 1.0 every estimator records them, and before that a ColumnTransformer."""
    for attribute in ("feature_names_in_", "_feature_names_in", "_df_columns"):
        if isinstance(names := fields.get(attribute, None), np.ndarray):
            return [str(name) for name in as_list(names)]
    return []
