"""Read tables and lines of text. What could be read in two ways is refused, with its row."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from kimport.data import numerals
from kimport.data.dataset import Array, Dataset, batched, reading
from kimport.data.options import Decimal, ReadOptions
from kimport.data.table_layout import Layout, Row
from kimport.errors import InputError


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


def read_table(layout: Layout) -> Dataset:
    """The table as (rows, columns). One pass settles how to read it; each use makes another."""
    names_column = None
    if layout.columns is None:
        columns, names_column = _data_columns(layout)
    else:
        columns = list(layout.columns)
    convention = "point" if layout.is_text else _convention(layout, columns)
    rows = sum(1 for _ in layout.rows())
    names = None if names_column is None else [_cell(row, names_column) for row in layout.rows()]

    def values(row: Row) -> Sequence[float | str]:
        if len(row.cells) > max(len(layout.header), columns[-1] + 1) and (
            layout.header or not layout.columns
        ):
            raise layout.error(row, f"it has {len(row.cells)} cells, more than the other rows")
        if layout.is_text:
            return _cells(row, columns)
        if convention == "point" and (plain := numerals.parse_plain(_cells(row, columns))):
            return plain
        return [_number(layout, row, column, convention) for column in columns]

    def blocks(size: int) -> Iterator[Array]:
        return (np.array(batch) for batch in batched(map(values, layout.rows()), size))

    # A model does not record what its features are called, so their order cannot be checked.
    headings = _cells(Row(0, list(layout.header)), columns) if layout.header and not layout.columns else []
    notes = [
        *[f"the data starts at row {layout.first_line}"] * (layout.first_line > 1),
        *[f"its columns go in as they stand: {_listed(headings)}"] * (len(headings) > 1),
        *["the first column names the rows"] * (names is not None),
        *["commas are decimal marks"] * (convention == "comma"),
    ]
    dataset = Dataset(
        str(layout.path), (rows, len(columns)), np.dtype("U256" if layout.is_text else float), blocks
    )
    return replace(dataset, row_names=names, notes=(f"{layout.path}: {'; '.join(notes)}",) * bool(notes))


def _listed(names: Sequence[str]) -> str:
    return ", ".join(names if len(names) <= 8 else [*names[:3], "...", names[-1]])


def _data_columns(layout: Layout) -> tuple[list[int], int | None]:
    """The columns of values, and the one before them that names the rows, if any."""
    sample = layout.sample()
    if not sample:
        raise InputError(f"{layout.path} has no rows of data")
    widths = [len(row.cells) for row in sample]
    width = max(len(layout.header), max(widths, key=widths.count))
    filled = [*(row.cells for row in sample), layout.header]
    first, *others = (
        index for index in range(width) if any(any(cells[index : index + 1]) for cells in filled)
    )
    is_index = len(layout.header) > first and layout.header[first] in ("", "Unnamed: 0")
    is_names = not any(numerals.conventions(_cell(row, first)) for row in sample)
    if others and not layout.is_text and (is_index or is_names):
        return others, first
    return [first, *others], None


def _cell(row: Row, column: int) -> str:
    return row.cells[column] if column < len(row.cells) else ""


def _cells(row: Row, columns: Sequence[int]) -> list[str]:
    cells = row.cells
    return [cells[column] if column < len(cells) else "" for column in columns]


def _convention(layout: Layout, columns: Sequence[int]) -> Decimal:
    """The first cell that is a number under one convention alone decides."""
    if layout.options.decimal:
        return layout.options.decimal
    doubts: dict[str, tuple[Row, str]] = {}
    for row in layout.rows():
        for cell in [cell for cell in _cells(row, columns) if "." in cell or "," in cell]:
            possible = numerals.conventions(cell)
            if len(possible) == 1:
                return possible[0]
            if possible:
                doubts.setdefault("." if "." in cell else ",", (row, cell))
    # Programs choose the semicolon where the comma is the decimal mark.
    usual = "," if layout.delimiter == ";" else "."
    for mark, (row, cell) in doubts.items():
        if mark != usual:
            raise layout.error(
                row,
                f"{cell!r} is ambiguous: {mark!r} may mark decimals or thousands. "
                "Say which with --decimal point or --decimal comma.",
            )
    return "comma" if "," in doubts else "point"


def _number(layout: Layout, row: Row, column: int, convention: Decimal) -> float:
    cell = _cell(row, column)
    if (value := numerals.parse(cell, convention)) is not None:
        return value
    if numerals.conventions(cell):
        cause = f"is {cell!r}, but the table is read with a decimal {convention}. Use one mark throughout."
    elif numerals.is_missing(cell):
        cause = f"has no value{f' ({cell!r})' * bool(cell)}. Fill it in, or remove the row."
    else:
        cause = (
            f"is {cell[:40]!r}, not a number. Correct it, or choose the data with --columns or --skip-rows."
        )
    raise layout.error(row, f"column {column + 1} {cause}")
