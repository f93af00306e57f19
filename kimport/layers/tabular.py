"""What scikit-learn's transformers do to the last axis. Like them, these layers compute in float64."""

import functools
import math
from collections.abc import Mapping, Sequence
from typing import ClassVar, Literal, get_args

import numpy as np

from kimport.errors import InputError
from kimport.graph import Array, ShapeError, Tensor, ops
from kimport.layers.base import Count, Layer, Positive, Record
from kimport.layers.lowering import Lowering

Floats = tuple[float, ...]
Function = Literal["log", "log1p", "exp", "expm1", "sqrt", "floor"]
FUNCTIONS = get_args(Function)

# What pandas.read_csv takes for no value. In another case, such as "Na" or "none", it is a word.
_MISSING = frozenset(
    {"", "nan", "NaN", "-nan", "-NaN", "NA", "<NA>", "n/a", "N/A", "#N/A", "#NA", "null", "NULL", "None"}
)
_TRUTHS = {"True": 1.0, "False": 0.0}
_UNKNOWN_WORD = -1.0


class ColumnLayer(Layer, frozen=True):
    """The numbers are fields and no weights, so that neither `dtype=` nor training changes them."""

    masks: ClassVar[Literal["drop", "keep", "own"]] = "keep"
    casts_inputs = False

    def lower(self, graph: Lowering, x: Tensor) -> Tensor:
        return self.transform(graph, graph.cast(x, "float64"))

    def transform(self, graph: Lowering, x: Tensor) -> Tensor:
        raise NotImplementedError


def _vector(values: Sequence[float]) -> Array:
    return np.array(values, np.float64)


def _columns(graph: Lowering, x: Tensor, positions: Sequence[int]) -> Tensor:
    if not positions or max(positions) >= (x.shape[-1] or 0):
        raise ShapeError(f"takes columns that its input of {x.shape[-1]} does not have")
    first = positions[0]
    if list(positions) == list(range(first, first + len(positions))):
        return x if len(positions) == x.shape[-1] else graph.slice(x, -1, first, first + len(positions))
    return graph.gather(x, np.array(positions), -1)


class ScaleColumns(ColumnLayer, frozen=True):
    """(x - center) * factor + offset. An empty field is left out."""

    center: Floats = ()
    factor: Floats = ()
    offset: Floats = ()
    clip: tuple[float, float] | None = None

    def transform(self, graph: Lowering, x: Tensor) -> Tensor:
        if self.center:
            x = x - _vector(self.center)
        if self.factor:
            x = x * _vector(self.factor)
        if self.offset:
            x = x + _vector(self.offset)
        return x if self.clip is None else graph.apply(ops.Clip(*self.clip), x)


class ProjectColumns(ColumnLayer, frozen=True):
    """(x - center) @ matrix + offset"""

    matrix: tuple[Floats, ...]
    center: Floats = ()
    offset: Floats = ()

    def transform(self, graph: Lowering, x: Tensor) -> Tensor:
        y = graph.matmul(x - _vector(self.center) if self.center else x, np.array(self.matrix, np.float64))
        return y + _vector(self.offset) if self.offset else y


class NormalizeRows(ColumnLayer, frozen=True):
    norm: Literal["l1", "l2", "max", "signed_max"]
    least: float = 0.0  # a row whose norm is no larger stays as it is

    def transform(self, graph: Lowering, x: Tensor) -> Tensor:
        if self.norm == "l2":
            norms = graph.math("sqrt", graph.reduce("sum", x * x, -1, keepdims=True))
        else:
            sizes = x if self.norm == "signed_max" else graph.math("abs", x)
            norms = graph.reduce("sum" if self.norm == "l1" else "max", sizes, -1, keepdims=True)
        return x / graph.where(graph.math("abs", norms) <= self.least, 1.0, norms)


class MapColumns(ColumnLayer, frozen=True):
    function: Function

    def transform(self, graph: Lowering, x: Tensor) -> Tensor:
        return graph.math(self.function, x)


class PowerColumns(ColumnLayer, frozen=True):
    """Box and Cox's (x ** power - 1) / power. Yeo and Johnson give it 1 + |x|, and mirror it below zero."""

    powers: Floats
    is_box_cox: bool = False
    inverse: bool = False

    def transform(self, graph: Lowering, x: Tensor) -> Tensor:
        powers = graph.constant(_vector(self.powers))
        if self.is_box_cox and self.inverse:
            return graph.math("exp", self._bent(graph, x, powers))
        if self.is_box_cox:  # like scikit-learn, refuse what is not positive
            places = graph.in_range(graph.where(x <= 0, -1.0, 0.0), 1)
            x = x * graph.gather(graph.constant(_vector([1])), places, 0)
            return self._bent(graph, graph.math("log", x), powers)
        powers, size = graph.where(x >= 0, powers, 2 - powers), graph.math("abs", x)
        if self.inverse:
            size = graph.math("expm1", self._bent(graph, size, powers))
        else:
            size = self._bent(graph, graph.math("log1p", size), powers)
        return graph.where(x >= 0, size, -size)

    def _bent(self, graph: Lowering, x: Tensor, powers: Tensor) -> Tensor:
        """From the logarithm of a value to its transform, or back. At a power of 0 they are the same."""
        is_zero = graph.math("abs", powers) < math.ulp(1)
        bent = graph.math("log1p" if self.inverse else "expm1", x * powers)
        return graph.where(is_zero, x, bent / graph.where(is_zero, 1.0, powers))


class Impute(ColumnLayer, frozen=True):
    """Fill in missing values. After the `kept` columns comes a 0 or 1 for each of the `flagged` ones."""

    marks: Floats  # for each column, what stands for no value: NaN in all, or in none
    rounded_marks: Floats  # the same after float32
    fills: Floats
    kept: tuple[Count, ...]
    flagged: tuple[Count, ...] = ()

    def transform(self, graph: Lowering, x: Tensor) -> Tensor:
        if math.isnan(self.marks[0]):
            is_missing = graph.math("isnan", x)
        else:
            is_missing = graph.math("equal", x, _vector(self.marks))
            is_missing |= graph.math("equal", x, _vector(self.rounded_marks))
        filled = _columns(graph, graph.where(is_missing, _vector(self.fills), x), self.kept)
        if not self.flagged:
            return filled
        return graph.concat([filled, _columns(graph, graph.cast(is_missing, x.dtype), self.flagged)], -1)


class Categories(Record, frozen=True):
    """The code of each value in one column. A value whose code is None is an error."""

    values: Floats
    codes: Floats
    missing: float | None = None  # the code of NaN
    unknown: float | None = None  # of any other value
    width: Count | None = None  # where the code is the place of a 1 among this many zeros

    def encode(self, graph: Lowering, column: Tensor) -> Tensor:
        """A value's place in the table counts from 1, so that 0 is left for those that match none."""
        table = [self.unknown or 0.0, *self.codes]
        places = graph.full(graph.sizes(column), 0, "float64")
        if self.values:
            matches = graph.cast(graph.math("equal", column, _vector(self.values)), "float64")
            places = graph.reduce("sum", matches * _vector(range(1, len(table))), -1, keepdims=True)
        if self.missing is not None:
            places = graph.where(graph.math("isnan", column), len(table), places)
            table.append(self.missing)
        if self.unknown is None:
            table = table[1:]
            places = graph.in_range(places - 1, len(table))
        codes = graph.gather(graph.constant(_vector(table)), places, 0)
        if self.width is None:
            return codes
        return graph.cast(graph.math("equal", codes, _vector(range(self.width))), "float64")


class EncodeColumns(ColumnLayer, frozen=True):
    columns: tuple[Categories, ...]

    def transform(self, graph: Lowering, x: Tensor) -> Tensor:
        numbered = ((index, each) for index, each in enumerate(self.columns) if each.width != 0)
        return graph.concat([each.encode(graph, _columns(graph, x, [index])) for index, each in numbered], -1)


class ColumnBranch(ColumnLayer, frozen=True):
    """Some of the columns, through one layer after another."""

    columns: tuple[Count, ...]
    steps: tuple[Layer, ...] = ()

    def transform(self, graph: Lowering, x: Tensor) -> Tensor:
        x = _columns(graph, x, self.columns)
        for step in self.steps:
            x = graph.call(step, x)
        return x


class JoinColumns(ColumnLayer, frozen=True):
    branches: tuple[Layer, ...]

    def transform(self, graph: Lowering, x: Tensor) -> Tensor:
        return graph.concat([graph.call(branch, x) for branch in self.branches], -1)


class ReadCells(Layer, frozen=True):
    """A table with text in it, as numbers: a word becomes its place in its column's list."""

    words: tuple[tuple[str, ...] | None, ...]  # None for a column of numbers
    strict: tuple[Count, ...] = ()  # the columns in which any other word is an error
    unused: tuple[Count, ...] = ()
    headings: tuple[str, ...] = ()

    masks = "keep"

    def lower(self, graph: Lowering, x: Tensor) -> Tensor:
        if x.dtype != "string" or not x.shape[-1] == len(self.words) == len(self.headings):
            raise ShapeError(f"takes {len(self.words)} columns of text")
        tables = [None if words is None else _numbered(words) for words in self.words]
        return graph.apply(ops.Host(functools.partial(self._read, tables), "float64"), x)

    def _read(self, tables: Sequence[Mapping[str, float] | None], cells: Array) -> Array:
        numbers = np.zeros(cells.shape)
        for index in sorted(set(range(len(tables))) - set(self.unused)):
            column = cells[..., index]
            values = [self._number(cell, index, tables[index]) for cell in column.ravel().tolist()]
            numbers[..., index] = np.reshape(values, column.shape)
        return numbers

    def _number(self, cell: str, index: int, table: Mapping[str, float] | None) -> float:
        if table is not None and cell in table:
            return table[cell]
        if cell in _MISSING:
            return math.nan
        if table is not None and index not in self.strict:
            return _UNKNOWN_WORD
        which = repr(self.headings[index]) if self.headings[index] else index + 1
        if table is not None:
            known = ", ".join(map(repr, self.words[index] or ()))
            raise InputError(
                f"column {which} holds {cell!r:.80}, which is none of its categories: {known:.300}"
            )
        try:
            return _TRUTHS[cell] if cell in _TRUTHS else float(cell)
        except ValueError:
            raise InputError(f"column {which} holds {cell!r:.80}, which is not a number") from None


def _numbered(words: Sequence[str]) -> dict[str, float]:
    """Also without their spaces: pandas keeps the one after a comma, and kimport's tables do not."""
    exact = {word: float(number) for number, word in enumerate(words)}
    return {word.strip(): number for word, number in exact.items()} | exact


class ShapeColumns(Layer, frozen=True):
    """Give the last `axes` axes another shape, and the values the type that an input was declared with."""

    shape: tuple[Positive, ...]
    axes: Count = 1
    dtype: str = "float64"

    masks = "keep"
    casts_inputs = False

    def lower(self, graph: Lowering, x: Tensor) -> Tensor:
        leading = x.rank - self.axes
        if x.shape[leading:] != self.shape:
            x = graph.reshape(x, [*graph.sizes(x)[:leading], *self.shape])
        return graph.cast(x, graph.input_dtype(self.dtype))
