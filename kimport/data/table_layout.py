"""Split a CSV or TSV file into rows with the `csv` module, and find the header among them."""

import csv
import itertools
import re
from collections.abc import Generator, Sequence
from contextlib import closing, suppress
from pathlib import Path
from statistics import mode
from typing import NamedTuple

from kimport.data import numerals
from kimport.data.dataset import reading
from kimport.data.options import ReadOptions
from kimport.errors import InputError

_DELIMITERS = "\t;|, "  # the earlier wins a tie, since the later ones also occur inside numbers
_SAMPLED_ROWS = 60
_SKIP_HINT = "Give the number of lines above the data with --skip-rows N."
_HEADING = re.compile(r"(?![+-]?[\d.,]+ ?\S{0,3}$).*([^\W\d_]|[=*_-]{3})", re.DOTALL)  # not `12 kg`


class Row(NamedTuple):
    line: int  # where it starts, from 1, as an editor counts
    cells: list[str]


class _QuoteError(InputError):
    """Under a wrong delimiter, any quote may raise this."""


class Layout(NamedTuple):
    path: Path
    options: ReadOptions
    delimiter: str
    first_line: int = 1
    header: Sequence[str] = ()

    def rows(self) -> Generator[tuple[int, list[str]], None, None]:
        """Every `Row` from the first line on, as a plain tuple for speed. A blank line has no cells."""
        line, quotes = self.first_line, self.options.quotes
        # Tabs are often written with no quoting, and two stray quotes would join the rows between them.
        may_span_lines = quotes == "csv" or self.delimiter in ",;"
        with reading(self.path), self.path.open(encoding=self.options.encoding, newline="") as file:
            reader = csv.reader(
                (text if text.strip(" \r\n") else "\n" for text in itertools.islice(file, line - 1, None)),
                delimiter=self.delimiter,
                quoting=csv.QUOTE_NONE if quotes == "text" else csv.QUOTE_MINIMAL,
                skipinitialspace=True,
                strict=True,
            )
            try:
                for cells in reader:
                    following = self.first_line + reader.line_num
                    if following > line + 1 and not may_span_lines:
                        raise csv.Error(f"it ends in row {following - 1}; --quotes csv accepts that")
                    yield line, cells
                    line = following
            except csv.Error as error:
                raise _QuoteError(
                    f"{self.path}, row {line}: a cell does not end where it should ({error}). "
                    "If quotes are part of the text, give --quotes text."
                ) from error

    def sample(self) -> list[Row]:
        """The first rows that are not blank lines, stripped."""
        found = []
        with closing(self.rows()) as rows, suppress(_QuoteError):
            for line, cells in itertools.islice((row for row in rows if row[1]), _SAMPLED_ROWS):
                found.append(Row(line, [cell.strip() for cell in cells]))
        return found

    def error(self, line: int, cause: str) -> InputError:
        return InputError(f"{self.path}, row {line}: {cause}")


def is_comment(cells: Sequence[str]) -> bool:
    return cells[0] == "#" or cells[0].startswith("# ")


def under_names(path: Path, options: ReadOptions, names: Sequence[str]) -> Layout | None:
    """The layout under a header that has all these names, in any case, if there is one."""
    wanted, skipped = set(map(str.casefold, names)), options.skip_rows or 0
    for delimiter in _usual_delimiter(path) + _DELIMITERS.strip(" "):
        sample = _with_whole_header(Layout(path, options, delimiter).sample())
        for index, (line, cells) in enumerate(sample):
            header = _headings(cells, delimiter)
            if wanted <= set(map(str.casefold, header)):
                layout = Layout(path, options, delimiter, max(line, skipped) + 1, header)
                for above in sample[:index]:
                    if above.line > skipped and _filled(above.cells) >= _filled(header):
                        raise layout.error(above.line, f"it is above the header in row {line}. {_SKIP_HINT}")
                return layout
    return None


def of_text(path: Path, options: ReadOptions) -> Layout:
    if options.skip_rows is None:
        raise InputError(
            f"{path}, row 1: in a table of text, a header cannot be told from data. "
            f"Name the column with --columns NAME. Or: {_SKIP_HINT}"
        )
    return Layout(path, options, _usual_delimiter(path), options.skip_rows + 1)


def of_numbers(path: Path, options: ReadOptions, is_one_column: bool) -> Layout:
    """The delimiter is the one that splits most rows alike. The data starts below titles and a header."""
    delimiters = ";" if is_one_column and options.decimal == "comma" else _DELIMITERS
    first_line = (options.skip_rows or 0) + 1
    layout = max((Layout(path, options, mark, first_line) for mark in delimiters), key=_rows_split_alike)
    sample = _with_whole_header(layout.sample())
    filled = [_filled(cells) for _, cells in reversed(sample) if any(cells) and not is_comment(cells)]
    width = mode(filled or [0])
    if options.skip_rows is not None:
        from_top = _with_whole_header(layout._replace(first_line=1).sample())
        above = [row.cells for row in from_top if row.line < first_line]
        headers = (_headings(cells, layout.delimiter) for cells in above if _is_header(cells, width))
        return layout._replace(header=next(headers, ()))
    for row in sample:
        if _is_header(row.cells, width) or (row is not sample[-1] and _counts_columns(layout, row, sample)):
            layout = layout._replace(first_line=row.line + 1, header=_headings(row.cells, layout.delimiter))
            if not is_comment(row.cells) and any(below.line == layout.first_line for below in sample):
                break  # whatever touches the header is data
        elif any(row.cells) and not is_comment(row.cells) and not _is_title(row.cells, width):
            break
    if layout.header or not sample or not numerals.conventions(next(filter(None, sample[-1].cells), "")):
        return layout  # where rows start with names, a title cannot be told from a row that lacks its values
    data = (row for row in sample if not is_comment(row.cells) and not _is_title(row.cells, width))
    return layout._replace(first_line=next(data, sample[0]).line)


def _usual_delimiter(path: Path) -> str:
    return "\t" if path.suffix.lower() == ".tsv" else ","


def _rows_split_alike(layout: Layout) -> int:
    widths = [len(row.cells) for row in reversed(layout.sample()) if not is_comment(row.cells)]
    return widths.count(mode(widths)) if widths and mode(widths) > 1 else 0


def _filled(cells: Sequence[str]) -> int:
    """How many cells there are up to the last that holds something."""
    return max((number for number, cell in enumerate(cells, 1) if cell), default=0)


def _headings(cells: list[str], delimiter: str) -> list[str]:
    """Without the mark of a comment, which `numpy.savetxt` puts before a header."""
    return cells[1:] if cells[0] == "#" and delimiter == " " else [cells[0].removeprefix("# "), *cells[1:]]


def _with_whole_header(sample: list[Row]) -> list[Row]:
    """R writes no heading above the names of the rows, which by default count from 1."""
    if len(sample) < 2:
        return sample
    (line, header), *rows = sample
    names = [row.cells[0] for row in rows]
    is_short = all(len(cells) == len(header) + 1 and numerals.conventions(cells[-1]) for _, cells in rows)
    are_names = names == [str(n + 1) for n in range(len(rows))] or all(map(_is_word, names))
    if is_short and are_names and len(header) > 1 and all(map(_is_word, header)):
        return [Row(line, ["", *header]), *rows]
    return sample


def _is_word(cell: str) -> bool:
    return bool(_HEADING.match(cell)) and not numerals.conventions(cell) and not numerals.is_missing(cell)


def _is_header(cells: list[str], width: int) -> bool:
    is_value = (cell and (numerals.conventions(cell) or numerals.is_missing(cell)) for cell in cells)
    return _filled(cells) >= width and any(map(_is_word, cells)) and not any(is_value)


def _is_title(cells: list[str], width: int) -> bool:
    return _filled(cells) < width and _is_word(next(filter(None, cells), ""))


def _counts_columns(layout: Layout, row: Row, sample: list[Row]) -> bool:
    """Whether the row is pandas's header 0, 1, 2 ..., after the heading of its index."""
    counting = [str(index) for index in range(len(row.cells))]
    if row.cells == counting and not layout.header and (counting[1:] or not sample[-1].cells[0].isdigit()):
        raise layout.error(row.line, f"0, 1 ... may be a header, as pandas writes it, or data. {_SKIP_HINT}")
    has_index = len(row.cells) > 3 and _is_word(row.cells[0]) if row.cells[0] else len(row.cells) > 1
    return has_index and not layout.header and row.cells[1:] == counting[:-1]
