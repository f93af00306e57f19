"""Read tables and lines of text. Each row gives values, or an error with its number."""

import math
import re
from collections.abc import Container, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from statistics import mode
from typing import Any

import numpy as np

from kimport.data import features, numerals, table_layout
from kimport.data.dataset import Array, Dataset, batched, listed, reading, refilled
from kimport.data.options import Decimal, ReadOptions, Slot
from kimport.data.table_layout import Layout, Row, is_comment
from kimport.errors import InputError

_RANGE = re.compile(r"([1-9]\d{0,5})(?:-([1-9]\d{0,5}))?")
_DTYPES = {"string": "U256", "uint64": "uint64"}  # the width of text only sizes blocks
_CELLS_AT_ONCE = 1 << 12  # held as Python strings


def read_lines(path: Path, options: ReadOptions) -> Dataset:
    """One example a line. A blank line is an empty example, so results stay beside their lines."""

    def lines() -> Iterator[str]:
        with reading(path), path.open(encoding=options.encoding) as file:
            yield from (line.removesuffix("\n") for line in file)

    rows = max((number for number, line in enumerate(lines(), 1) if line), default=0)

    def blocks(size: int) -> Iterator[Array]:
        kept = (line for number, line in enumerate(lines()) if number < rows)
        return (np.array(batch, str) for batch in batched(kept, size))

    return Dataset(str(path), (rows,), np.dtype("U256"), blocks)


def read_table(path: Path, slots: Sequence[Slot], options: ReadOptions) -> list[Dataset]:
    """The values for each slot, as (rows, columns). One slot takes many columns, and several one each."""
    layout, chosen = _find_columns(path, slots, options)
    sample = [row.cells for row in layout.sample()]
    width = max(len(layout.header), mode([len(cells) for cells in sample if not is_comment(cells)] or [1]))
    has_numbers = any(slot.dtype != "string" for slot in slots) and len(slots[0].columns) != width
    columns, names_column = (chosen, None) if chosen else _data_columns(layout, sample, width, has_numbers)
    groups = [columns] if len(slots) == 1 else [[column] for column in columns]
    if len(groups) != len(slots):
        raise InputError(f"--columns chooses {len(columns)} columns, but the model has {len(slots)} inputs")
    numeric = [i for slot, group in zip(slots, groups, strict=True) if slot.dtype != "string" for i in group]
    fitted = features.paired(slots[0], columns) if len(slots) == 1 else []
    if fitted:
        numeric = [i for column, i in fitted if i is not None and not column.is_text]
    optional = {i for column, i in fitted if column.may_be_missing}
    table = _Table(
        layout,
        (len(layout.header) or width) if chosen else columns[-1] + 1,
        max(columns) + 1,
        numeric,
        optional,
    )
    rows = sum(1 for _ in table.rows())
    if not rows:
        raise InputError(f"{path} has no rows of data")
    names = None if names_column is None else [row.cells[names_column].strip() for row in table.rows()]
    convention = options.decimal or table.convention()
    headings = tuple(layout.header[i] for i in columns if i < len(layout.header) and not chosen)
    remarks = {
        f"the data starts at row {layout.first_line}": layout.first_line > 1,
        f"its columns are {listed(headings)}": len(headings) > 1,
        "the first column names the rows": names is not None,
        "commas are decimal marks": convention == "comma",
    }
    note = "; ".join(remark for remark, holds in remarks.items() if holds)

    def dataset(slot: Slot, group: Sequence[int]) -> Dataset:
        places = [i for _, i in fitted] or group
        dtype = np.dtype(_DTYPES.get(slot.dtype, "int64" if "int" in slot.dtype else "float64"))
        return Dataset(
            str(path),
            (rows, len(places)),
            dtype,
            lambda size: table.blocks(places, dtype, convention, size),
            row_names=names,
            headings=headings if len(headings) == len(group) else (),
            notes=(f"{path}: {note}",) if note else (),
        )

    return list(map(dataset, slots, groups))


def _find_columns(path: Path, slots: Sequence[Slot], options: ReadOptions) -> tuple[Layout, list[int]]:
    """The layout, and the columns that --columns or the slots' names choose, if they do."""
    if len(slots) == 1 and slots[0].columns:
        fitted = features.headings(slots[0], options)
        if fitted and (layout := table_layout.under_names(path, options, fitted)):
            return layout, [_position(layout, name) for name in fitted]
        if not options.columns:
            return features.layout_without_headings(path, slots[0], options), []
    ranges = [match for column in options.columns if (match := _RANGE.fullmatch(column))]
    is_text = all(slot.dtype == "string" and all(it.is_text for it in slot.columns) for slot in slots)
    is_one_value = len(slots) == 1 and set(slots[0].shape[1:]) <= {1}
    needs_names = len(ranges) < len(options.columns) or (len(slots) > 1 and not options.columns)
    if needs_names or ((is_text or is_one_value) and not ranges and options.skip_rows != 0):
        names = options.columns or [slot.name for slot in slots]
        if layout := table_layout.under_names(path, options, names):
            return layout, [_position(layout, name) for name in names]
        if needs_names:
            raise InputError(f"{path} has no header with the columns {', '.join(names)}")
    chosen = [index for ends in ranges for index in range(int(ends[1]) - 1, int(ends[2] or ends[1]))]
    if is_text:
        return table_layout.of_text(path, options), chosen
    return table_layout.of_numbers(path, options, is_one_value and not chosen), chosen


def _position(layout: Layout, name: str) -> int:
    fold = str if name in layout.header else str.casefold
    first, *others = (index for index, heading in enumerate(layout.header) if fold(heading) == fold(name))
    if others:
        raise InputError(f"{layout.path} has several columns named {name!r}. Give --columns their numbers.")
    return first


def _data_columns(
    layout: Layout, sample: list[list[str]], width: int, has_numbers: bool
) -> tuple[list[int], int | None]:
    """The columns that hold something, and the one before them that names the rows, if any."""
    filled = {i for cells in (layout.header, *sample) for i, cell in enumerate(cells[:width]) if cell}
    first, *others = sorted(filled) or [0]
    is_index = len(layout.header) > first and layout.header[first] in ("", "Unnamed: 0")
    firsts = [cell for cells in sample for cell in cells[first : first + 1]]
    if others and has_numbers and (is_index or not any(map(numerals.conventions, firsts))):
        return others, first
    return [first, *others], None


@dataclass(frozen=True)
class _Table:
    layout: Layout
    width: int  # cells beyond it must be empty
    least: int  # the cells that a row must have
    numeric: Sequence[int]  # the columns that are read as numbers
    optional: Container[int | None] = ()  # those in which an imputer expects empty cells

    def rows(self) -> Iterator[Row]:
        blank_lines: list[Row] = []  # in a table of one column, those between rows are empty cells
        for row in self.layout.rows():
            count = len(row.cells)
            if not count:
                if self.width == 1:
                    blank_lines.append(Row(row.line, [""]))
            elif is_comment(row.cells) and (0 in self.numeric or count < self.least):
                continue
            elif count < self.least:
                raise self.layout.error(row.line, f"column {count + 1} has no value: the row is too short")
            elif count > self.width and "".join(row.cells[self.width :]).strip():
                raise self.layout.error(row.line, f"it has {count} cells, more than the other rows")
            else:
                yield from blank_lines
                blank_lines.clear()
                yield row

    def convention(self) -> Decimal:
        """The first cell that is a number under one decimal mark alone decides."""
        doubts: dict[str, tuple[int, str]] = {}
        for line, cells in self.rows():
            for cell in [cells[i].strip() for i in self.numeric if "." in cells[i] or "," in cells[i]]:
                possible = numerals.conventions(cell)
                if len(possible) == 1:
                    return possible[0]
                if possible:
                    doubts.setdefault("." if "." in cell else ",", (line, cell))
        # Programs choose the semicolon where the comma is the decimal mark.
        unusual = "." if self.layout.delimiter == ";" else ","
        if unusual in doubts:
            line, cell = doubts[unusual]
            raise self.layout.error(
                line,
                f"{cell!r} is ambiguous: {unusual!r} may mark decimals or thousands. "
                "Say which with --decimal point or --decimal comma.",
            )
        return "comma" if "," in doubts else "point"

    def blocks(
        self, columns: Sequence[int | None], dtype: np.dtype[Any], convention: Decimal, size: int
    ) -> Iterator[Array]:
        """A column that is None holds zeros."""
        numeric = set(self.numeric)

        def as_text(row: Row, column: int | None) -> str:
            if column is None or column in numeric:
                return repr(self._number(row, column, np.dtype(float), convention))
            return row.cells[column].strip()

        def values(rows: list[Row]) -> Array:
            if dtype.kind == "U":
                return np.array([[as_text(row, column) for column in columns] for row in rows])
            cells = ["0" if column is None else row.cells[column] for row in rows for column in columns]
            text = "".join(cells)
            if convention == "point" and text.isascii() and "_" not in text:
                with suppress(ValueError, OverflowError):  # the quick way, for numbers as programs write them
                    return np.array(cells, dtype).reshape(len(rows), -1)
            return np.array(
                [[self._number(row, i, dtype, convention) for i in columns] for row in rows], dtype
            )

        at_once = min(size, math.ceil(_CELLS_AT_ONCE / len(columns)))
        return refilled(map(values, batched(self.rows(), at_once)), size)

    def _number(self, row: Row, column: int | None, dtype: np.dtype[Any], convention: Decimal) -> int | float:
        if column is None:
            return 0
        cell = row.cells[column].strip()
        value = numerals.parse(cell, convention)
        if value is not None:
            if dtype.kind == "f":
                return float(value)
            if value.is_finite() and np.iinfo(dtype).min <= value <= np.iinfo(dtype).max and not value % 1:
                return int(value)
            cause = f"is {cell[:40]!r}, but the model takes whole numbers of at most 64 bits."
        elif numerals.conventions(cell):
            cause = (
                f"is {cell!r}, but the table is read with a decimal {convention}. Use one mark throughout."
            )
        elif numerals.is_missing(cell):
            if column in self.optional:
                return math.nan
            cause = f"has no value{f' ({cell!r})' if cell else ''}. Fill it in, write nan, or remove the row."
        else:
            cause = f"is {cell[:40]!r}, not a number. Correct it, or give --columns or --skip-rows."
        raise self.layout.error(row.line, f"column {column + 1} {cause}")
