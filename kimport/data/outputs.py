"""Write results of any size as .npy, .npz, CSV, TSV or JSON."""

import csv
import itertools
import json
import math
import re
import zipfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy

from kimport.data.arrays import read_npy
from kimport.data.dataset import Array, Dataset
from kimport.data.options import FILE_COLUMN
from kimport.errors import InputError, printable

_BLOCK_VALUES = 1 << 14
_FORMULA_STARTS = ("=", "+", "-", "@")
Results = Mapping[str, Dataset]  # by output name


@dataclass(frozen=True)
class RowLabels:
    """What tells the rows of the results apart."""

    names: Sequence[str] | None = None
    kept: Mapping[str, Sequence[str]] = field(default_factory=dict)

    @classmethod
    def of(cls, inputs: Sequence[Dataset], keep: Sequence[str]) -> "RowLabels":
        """Tables that feed several inputs must agree in the columns that are kept."""
        kept: dict[str, Sequence[str]] = {}
        for dataset in inputs:
            for name, cells in dataset.kept.items():
                if kept.setdefault(name, cells) != cells and name != FILE_COLUMN:
                    raise InputError(
                        f"the tables differ in their column {name!r}, so their rows do not pair up"
                    )
        if (columns := [name for name in keep if name != FILE_COLUMN]) and kept.keys() <= {FILE_COLUMN}:
            raise InputError(
                f"the column {columns[0]!r} needs an input that is a table, with an example a row"
            )
        return cls(next((dataset.row_names for dataset in inputs if dataset.row_names), None), kept)

    @property
    def columns(self) -> list[tuple[str, Sequence[str]]]:
        names = [] if self.names is None or self.names in self.kept.values() else [("name", self.names)]
        return [*names, *self.kept.items()]


def spool(blocks: Iterable[Sequence[Array]], folder: Path) -> list[Dataset]:
    """Gather each output's blocks in `folder`/N.npy, so that memory does not grow with the rows."""
    with ExitStack() as files:
        spools: list[_Spool] = []
        for outputs in blocks:
            if not spools:
                paths = (folder / f"{index}.npy" for index in range(len(outputs)))
                spools = [_Spool(files.enter_context(path.open("wb"))) for path in paths]
            for each, block in zip(spools, outputs, strict=True):
                each.append(portable(block))
        for each in spools:
            each.finish()
    return [read_npy(folder / f"{index}.npy") for index in range(len(spools))]


def portable(array: Array) -> Array:
    """The array in a type that plain NumPy reads back."""
    if array.dtype.kind in "OST":
        texts = [item.decode(errors="replace") if isinstance(item, bytes) else item for item in array.flat]
        return np.array(texts, str).reshape(array.shape)
    return array.astype("float32") if array.dtype.name == "bfloat16" else array


class _Spool:
    """A .npy file that grows. NumPy pads a header so that its row count can be rewritten in place."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._header: dict[str, Any] = {}
        self._held: list[Array] = []  # text, whose width is known only at the end

    def append(self, block: Array) -> None:
        if block.dtype.kind == "U" or not block.ndim:
            self._held.append(block)
            return
        if not self._header:
            self._header = npy.header_data_from_array_1_0(np.empty((0, *block.shape[1:]), block.dtype))
            npy.write_array_header_1_0(self._file, self._header)
        rows, *example = self._header["shape"]
        _check_alike(tuple(example), block)
        self._header["shape"] = (rows + len(block), *example)
        self._file.write(block.tobytes())

    def finish(self) -> None:
        for block in self._held:
            _check_alike(self._held[0].shape[1:], block)
        if self._held:
            np.save(self._file, np.concatenate(self._held) if len(self._held) > 1 else self._held[0])
        else:
            self._file.seek(0)
            npy.write_array_header_1_0(self._file, self._header)


def _check_alike(example: tuple[int, ...], block: Array) -> None:
    if block.shape[1:] != example:
        raise InputError(
            f"the results differ in shape, {example} and {block.shape[1:]}, so they make no single array. "
            "Run inputs of one size at a time."
        )


def rows_of(dataset: Dataset) -> Iterator[Array]:
    return itertools.chain.from_iterable(_blocks_of(dataset))


def _blocks_of(dataset: Dataset) -> Iterator[Array]:
    return map(np.atleast_1d, dataset.blocks(max(1, _BLOCK_VALUES // max(1, math.prod(dataset.shape[1:])))))


def inert(text: str) -> str:
    """Text that neither a spreadsheet takes for a formula nor a terminal for a command."""
    text = printable(text)
    return f"'{text}" if text.lstrip().startswith(_FORMULA_STARTS) else text


def write_rows(file: IO[str], rows: Iterable[Iterable[object]], delimiter: str = ",") -> None:
    """Write CSV in which strings are inert; numbers stay numbers."""
    inert_rows = ([_defused(cell) if isinstance(cell, str) else cell for cell in row] for row in rows)
    _write_as_they_are(file, inert_rows, delimiter)


def _write_as_they_are(file: IO[str], rows: Iterable[Iterable[object]], delimiter: str) -> None:
    csv.writer(file, delimiter=delimiter, lineterminator="\n").writerows(rows)


def _defused(text: str) -> str:
    """A spreadsheet set to split at semicolons would find a formula after one."""
    return ";".join(map(inert, text.split(";")))


def _cells_of(dataset: Dataset) -> Iterator[tuple[str, ...]]:
    """Each example's values as inert text."""
    for block in _blocks_of(dataset):
        cells = map(str, block.flat)
        if block.dtype.kind == "U":
            cells = map(_defused, cells)
        width = block[0].size
        yield from zip(*[cells] * width, strict=True) if width else [()] * len(block)


def write_table(file: IO[str], results: Results, labels: RowLabels, delimiter: str = ",") -> None:
    """A header, then a row for each example with all its outputs flattened."""
    if len({*(dataset.rows for dataset in results.values()), *(len(it) for _, it in labels.columns)}) > 1:
        raise InputError("the results differ in their number of rows, so they make no table. Use .npz.")
    header = [
        name + "".join(f"_{index}" for index in position)
        for name, dataset in results.items()
        for position in np.ndindex(dataset.shape[1:])
    ]
    write_rows(file, [[*(name for name, _ in labels.columns), *header]], delimiter)
    leading = [zip(map(_defused, cells)) for _, cells in labels.columns]
    examples = zip(*leading, *map(_cells_of, results.values()), strict=True)
    _write_as_they_are(file, (sum(parts, ()) for parts in examples), delimiter)


def write_json(file: IO[str], results: Results, labels: RowLabels, **extra: object) -> None:
    """`{"outputs": {name: [a row, ...]}}`, with null for NaN and infinity, which JSON lacks."""
    file.write("{")
    labelling = {key: value for key, value in (("names", labels.names), ("kept", labels.kept)) if value}
    for key, value in (extra | labelling).items():
        file.write(f"{json.dumps(key)}: {json.dumps(value)}, ")
    file.write('"outputs": {')
    for number, (name, dataset) in enumerate(results.items()):
        file.write(f"{', ' * bool(number)}{json.dumps(name)}: [")
        for index, block in enumerate(_blocks_of(dataset)):
            values = np.ma.masked_invalid(block) if block.dtype.kind == "f" else block  # these become None
            file.write(f"{',' * bool(index)}\n" + ",\n".join(map(json.dumps, values.tolist())))
        file.write("\n]")
    file.write("}}\n")


def _write_npy(path: Path, results: Results, labels: RowLabels) -> None:
    (spooled,) = results.values()
    Path(spooled.origin).replace(path)


def _write_npz(path: Path, results: Results, labels: RowLabels) -> None:
    with zipfile.ZipFile(path, "w") as archive:
        for index, spooled in enumerate(results.values()):
            archive.write(spooled.origin, f"arr_{index}.npy")
        for name, cells in labels.kept.items():
            with archive.open(re.sub(r"[^\w -]", "_", name) + ".npy", "w", force_zip64=True) as member:
                np.save(member, np.array(cells, str))


def _write_text(
    write: Callable[[IO[str], Results, RowLabels], None], path: Path, results: Results, labels: RowLabels
) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        write(file, results, labels)


# Each takes results that `spool` made.
WRITERS: dict[str, Callable[[Path, Results, RowLabels], None]] = {
    ".npy": _write_npy,
    ".npz": _write_npz,
    ".csv": partial(_write_text, write_table),
    ".tsv": partial(_write_text, partial(write_table, delimiter="\t")),
    ".json": partial(_write_text, write_json),
}


def check_writable(path: Path, arrays: int, keeps_columns: bool = False) -> None:
    """Refuse an output's name before any work is done."""
    if path.suffix.lower() not in WRITERS:
        raise InputError(f"cannot tell what to write to {path}. End its name with {', '.join(WRITERS)}.")
    if path.suffix.lower() == ".npy" and arrays > 1:
        raise InputError(f"there are {arrays} arrays to write, but a .npy file holds one. Use .npz.")
    if path.suffix.lower() == ".npy" and keeps_columns:
        raise InputError("a .npy file has no room for the columns of --keep. Use .npz, .csv or .json.")
