"""Find where the data of a CSV or TSV file lies: its delimiter, its header and its first row."""

import csv
import itertools
import re
from collections.abc import Generator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from kimport.data import numerals
from kimport.data.dataset import reading
from kimport.data.options import ReadOptions
from kimport.errors import InputError

_DELIMITERS = (",", "\t", ";", "|", " ")
_SAMPLED_ROWS = 60
_RANGE = re.compile(r"([1-9]\d{0,5})(?:-([1-9]\d{0,5}))?")
_SKIP_HINT = "Give the number of lines above the data with --skip-rows N."


class Row(NamedTuple):
    line: int  # from 1, as an editor counts
    cells: list[str]  # stripped, without the empty ones at the end


@dataclass(frozen=True)
class Layout:
    path: Path
    options: ReadOptions
    delimiter: str = ","
    first_line: int = 1
    header: Sequence[str] = ()
    columns: Sequence[int] | None = None  # those chosen, from 0
    is_text: bool = False

    def rows(self) -> Generator[Row, None, None]:
        """The rows from the first line on, without blank ones, comments and repeats of the header."""
        # Around numbers, bytes of another encoding can only be in a title or a header.
        errors = "strict" if self.is_text else "replace"
        with (
            reading(self.path, csv.Error),
            self.path.open(encoding=self.options.encoding, errors=errors, newline="") as file,
        ):
            reader = csv.reader(file, delimiter=self.delimiter, skipinitialspace=True)
            for raw in reader:
                cells = [cell.strip() for cell in raw]
                while cells and not cells[-1]:
                    cells.pop()
                is_comment = not self.is_text and self.delimiter.join(cells).startswith("# ")
                if cells and cells != self.header and not is_comment and reader.line_num >= self.first_line:
                    yield Row(reader.line_num, cells)

    def sample(self) -> list[Row]:
        with closing(self.rows()) as rows:
            return list(itertools.islice(rows, _SAMPLED_ROWS))

    def error(self, row: Row, cause: str) -> InputError:
        return InputError(f"{self.path}, row {row.line}: {cause}")


def find_named(path: Path, options: ReadOptions, names: Sequence[str]) -> Layout | None:
    """The layout under a header that has all these names, if there is one."""
    for delimiter in _DELIMITERS[:-1]:
        layout = Layout(path, options, delimiter)
        for line, cells in layout.sample():
            if set(names) <= set(cells):
                columns = [cells.index(name) for name in names]
                first_line = max(line, options.skip_rows or 0) + 1
                return replace(layout, first_line=first_line, header=cells, columns=columns)
    return None


def find_layout(path: Path, options: ReadOptions, width: int | None, is_text: bool) -> Layout:
    """`width` is the number of values that the model takes in a row, where that is fixed."""
    chosen = _numbered(options.columns)
    if options.columns and chosen is None:
        if named := find_named(path, options, options.columns):
            return replace(named, is_text=is_text)
        raise InputError(f"{path} has no header with the columns {', '.join(options.columns)}")
    base = Layout(path, options, first_line=(options.skip_rows or 0) + 1, columns=chosen, is_text=is_text)
    if is_text:
        return _text_layout(base)
    layout = max((replace(base, delimiter=mark) for mark in _DELIMITERS), key=lambda it: _merit(it, width))
    return layout if options.skip_rows is not None else _below_headings(layout)


def _numbered(columns: Sequence[str]) -> list[int] | None:
    ranges = [match for column in columns if (match := _RANGE.fullmatch(column))]
    if not columns or len(ranges) < len(columns):
        return None
    return [index for ends in ranges for index in range(int(ends[1]) - 1, int(ends[2] or ends[1]))]


def _text_layout(layout: Layout) -> Layout:
    if layout.options.skip_rows is None:
        raise InputError(
            f"{layout.path}, row 1: in a table of text, a header cannot be told from data. "
            f"Name the column with --columns NAME. Or: {_SKIP_HINT}"
        )
    return replace(layout, delimiter="\t" if layout.path.suffix.lower() == ".tsv" else ",")


def _merit(layout: Layout, width: int | None) -> tuple[int, bool, int]:
    """The right delimiter leaves the most rows of plain numbers; the model's width breaks a tie."""
    try:
        rows = [_values(layout, row) for row in layout.sample()]
    except InputError:
        if layout.delimiter == _DELIMITERS[0]:
            raise
        return -1, False, 0  # long lines overflow a field when split at the wrong mark
    numeric = [cells for cells in rows if _is_numeric(cells) and not _holds_delimiter(cells, layout)]
    numbers = sum(bool(numerals.conventions(cell)) for cells in rows for cell in cells)
    return len(numeric), bool(numeric) and len(numeric[-1]) == width, numbers


def _holds_delimiter(cells: list[str], layout: Layout) -> bool:
    """`1,5;2,5` split at commas would pass for a name and a number."""
    return layout.delimiter in ", " and any(mark in cells[0] for mark in ";\t")


def _values(layout: Layout, row: Row) -> list[str]:
    if layout.columns is None:
        return list(itertools.dropwhile(lambda cell: not cell, row.cells))
    return [row.cells[index] if index < len(row.cells) else "" for index in layout.columns]


def _is_numeric(cells: list[str]) -> bool:
    """All are numbers, but for a first one that may be the row's name."""
    return bool(cells) and all(map(numerals.conventions, cells[1:] or cells))


def _below_headings(layout: Layout) -> Layout:
    """Pass over titles and the header, but never over a row that might be data."""
    sample = layout.sample()
    widths = [len(_values(layout, row)) for row in sample]
    width = max(widths[::-1], key=widths.count, default=0)
    header: Sequence[str] = ()
    for row in sample:
        cells = _values(layout, row)
        if _counts_columns(row.cells, sample[-1].cells) and not header and row is not sample[-1]:
            if row.cells[0] == "0":
                raise layout.error(
                    row, f"0, 1 ... may be a header, as pandas writes it, or data. {_SKIP_HINT}"
                )
        elif not _is_heading(cells, width):
            return replace(layout, first_line=row.line, header=header)
        header = row.cells if len(cells) >= width - 1 else ()
    if not sample:
        raise InputError(f"{layout.path} has no rows")
    raise layout.error(
        sample[-1],
        f"{layout.delimiter.join(sample[-1].cells)[:40]!r} is not numbers, nor is any row above it. "
        "Choose the data with --columns or --skip-rows.",
    )


def _counts_columns(cells: list[str], data: list[str]) -> bool:
    """Whether the row is 0, 1, 2 ..., perhaps after the heading of a column of names."""
    if len(cells) > 1 and not numerals.conventions(cells[0]) and (not cells[0] or len(cells) > 3):
        cells = cells[1:]
    elif len(cells) == 1 and data[0].isdigit():
        return False
    return cells == [str(index) for index in range(len(cells))]


def _is_heading(cells: list[str], width: int) -> bool:
    words = [cell for cell in cells if not numerals.conventions(cell) and not numerals.is_missing(cell)]
    if not any(re.search(r"[^\W\d_]|[=*_-]{3}", word) for word in words):
        return False
    if width == 1 and re.match(r"[+-]?[\d.,]+ ?\S{0,3}$", cells[0]):  # a value with a unit or a typo
        return False
    is_title = len(cells) < width and cells[0] in words and len(cells) <= 2 * len(words)
    return is_title or not any(map(numerals.conventions, cells))
