"""Read tables and lines of text. Each row gives values, or an error with its number."""

import itertools
import math
from collections.abc import Collection, Container, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import mode
from typing import Any

import msgspec
import numpy as np

from kimport.data import numerals
from kimport.data.columns import choose, paired
from kimport.data.dataset import Array, Dataset, batched, listed, reading, refilled
from kimport.data.options import Decimal, ReadOptions, Slot
from kimport.data.table_layout import Layout, is_comment
from kimport.errors import InputError

_Row = tuple[int, list[str]]  # its line and its cells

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
    """The values for each slot, as (rows, columns)."""
    layout, groups, kept = choose(path, slots, options)
    sample = [row.cells for row in layout.sample()]
    width = max(len(layout.header), mode([len(cells) for cells in sample if not is_comment(cells)] or [1]))
    is_chosen, names_column = bool(groups[0]), None
    if not is_chosen:
        has_numbers = slots[0].dtype != "string" and len(slots[0].columns) != width - len(kept)
        groups[0], names_column = _data_columns(layout, sample, width, has_numbers, kept.values())
    least = 1 + max(itertools.chain(*groups, kept.values()))
    pairs = list(itertools.chain(*map(paired, slots, groups)))
    table = _Table(
        layout,
        (len(layout.header) or width) if is_chosen else least,
        least,
        [i for column, i in pairs if i is not None and not column.is_text],
        {i for column, i in pairs if column.may_be_missing},
    )
    rows, texts, convention = table.scan([*kept.values(), names_column])
    if not rows:
        raise InputError(f"{path} has no rows of data")
    headings = () if is_chosen else tuple(layout.header[i] for i in groups[0] if i < len(layout.header))
    remarks = {
        f"the data starts at row {layout.first_line}": layout.first_line > 1,
        f"its columns are {listed(headings)}": len(headings) > 1,
        "the first column names the rows": names_column is not None,
        "commas are decimal marks": convention == "comma",
    }
    note = "; ".join(remark for remark, holds in remarks.items() if holds)

    def dataset(slot: Slot, group: Sequence[int]) -> Dataset:
        places = [i for _, i in paired(slot, group)]
        dtype = np.dtype(_DTYPES.get(slot.dtype, "int64" if "int" in slot.dtype else "float64"))
        return Dataset(
            str(path),
            (rows, len(places)),
            dtype,
            partial(table.blocks, places, dtype, convention),
            row_names=None if names_column is None else texts[names_column],
            kept={name: texts[column] for name, column in kept.items()},
            headings=headings if len(headings) == len(group) else (),
            notes=(f"{path}: {note}",) if note else (),
        )

    return list(map(dataset, slots, groups))


def _data_columns(
    layout: Layout, sample: list[list[str]], width: int, has_numbers: bool, kept: Collection[int]
) -> tuple[list[int], int | None]:
    """The columns that hold something, and the one before them that names the rows, if any."""
    filled = {i for cells in (layout.header, *sample) for i, cell in enumerate(cells[:width]) if cell}
    if kept and filled <= set(kept):
        raise InputError(f"{layout.path} has no column that is not kept. Name the model's with --columns.")
    first, *others = sorted(filled - set(kept)) or [0]
    is_index = len(layout.header) > first and layout.header[first] in ("", "Unnamed: 0")
    firsts = [cell for cells in sample for cell in cells[first : first + 1]]
    if others and has_numbers and (is_index or not any(map(numerals.conventions, firsts))):
        return others, first
    return [first, *others], None


def _plain_numbers(cells: list[str], dtype: np.dtype[Any], convention: Decimal) -> Array | None:
    """The quick way, if all are numbers as programs write them."""
    text = "".join(cells)
    if not text.isascii() or "_" in text or (convention == "comma" and "." in text):
        return None
    if convention == "comma":
        cells = [cell.replace(",", ".") for cell in cells]
    if dtype.kind == "f" and "-0" not in cells:  # msgspec is the quicker by far, but would drop that sign
        with suppress(msgspec.ValidationError):
            return np.fromiter(msgspec.convert(cells, list[float], strict=False), dtype, len(cells))
    with suppress(ValueError, OverflowError):
        return np.fromiter(map(float if dtype.kind == "f" else int, cells), dtype, len(cells))
    return None


@dataclass(frozen=True)
class _Table:
    layout: Layout
    width: int  # cells beyond it must be empty
    least: int  # the cells that a row must have
    numeric: Sequence[int]  # the columns that are read as numbers
    optional: Container[int | None] = ()  # those in which an imputer expects empty cells

    def rows(self) -> Iterator[_Row]:
        blank_lines: list[_Row] = []  # in a table of one column, those between rows are empty cells
        for row in self.layout.rows():
            line, cells = row
            count = len(cells)
            if self.least <= count <= self.width and not blank_lines and "#" not in cells[0]:
                yield row  # as nearly all are
            elif not count:
                if self.width == 1:
                    blank_lines.append((line, [""]))
            elif is_comment(cells) and (0 in self.numeric or count < self.least):
                continue
            elif count < self.least:
                raise self.layout.error(line, f"column {count + 1} has no value: the row is too short")
            elif count > self.width and "".join(cells[self.width :]).strip():
                raise self.layout.error(line, f"it has {count} cells, more than the other rows")
            else:
                yield from blank_lines
                blank_lines.clear()
                yield row

    def scan(self, columns: Sequence[int | None]) -> tuple[int, dict[int, list[str]], Decimal]:
        """The number of rows, the text of these columns, and the decimal mark, in one pass.

        The first cell that is a number under one mark alone decides.
        """
        count, convention = 0, self.layout.options.decimal
        texts: dict[int, list[str]] = {column: [] for column in columns if column is not None}
        doubts: dict[str, tuple[int, str]] = {}
        for line, cells in self.rows():
            count += 1
            for column, found in texts.items():
                found.append(cells[column].strip())
            if convention or ("." not in (text := "".join(cells)) and "," not in text):
                continue
            for cell in [cells[i].strip() for i in self.numeric if "." in cells[i] or "," in cells[i]]:
                possible = numerals.conventions(cell)
                if len(possible) == 1:
                    convention = convention or possible[0]
                elif possible:
                    doubts.setdefault("." if "." in cell else ",", (line, cell))
        return count, texts, convention or self._usual_convention(doubts)

    def _usual_convention(self, doubts: dict[str, tuple[int, str]]) -> Decimal:
        """Programs choose the semicolon where the comma is the decimal mark."""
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

        def as_text(line: int, cells: list[str], column: int | None) -> str:
            if column is None or column in numeric:
                return repr(self._number(line, cells, column, np.dtype(float), convention))
            return cells[column].strip()

        def values(rows: list[_Row]) -> Array:
            if dtype.kind == "U":
                return np.array([[as_text(*row, column) for column in columns] for row in rows])
            cells = ["0" if column is None else cells[column] for _, cells in rows for column in columns]
            if (plain := _plain_numbers(cells, dtype, convention)) is not None:
                return plain.reshape(len(rows), -1)
            return np.array(
                [[self._number(*row, i, dtype, convention) for i in columns] for row in rows], dtype
            )

        at_once = min(size, math.ceil(_CELLS_AT_ONCE / len(columns)))
        return refilled(map(values, batched(self.rows(), at_once)), size)

    def _number(
        self, line: int, cells: list[str], column: int | None, dtype: np.dtype[Any], convention: Decimal
    ) -> int | float:
        if column is None:
            return 0
        cell = cells[column].strip()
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
        raise self.layout.error(line, f"column {column + 1} {cause}")
