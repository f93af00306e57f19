"""An array that stays in its file until its rows are asked for."""

import itertools
import math
import operator
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from kimport.errors import InputError

Array = NDArray[Any]
Item = TypeVar("Item")
EXACT_IN_FLOAT = 2**53  # float64 holds every integer up to this


@dataclass(frozen=True)
class Dataset:
    origin: str  # for messages
    shape: tuple[int, ...]  # of a ragged one: as if every row were like the first
    dtype: np.dtype[Any]
    blocks: Callable[[int], Iterator[Array]]  # yields blocks of at most that many rows
    ragged: bool = False  # rows differ in shape, so blocks must be of one row
    row_names: Sequence[str] | None = None
    kept: Mapping[str, Sequence[str]] = field(default_factory=dict)  # columns that go into the results
    skipped: frozenset[int] = frozenset()  # where rows that could not be read would have stood
    headings: tuple[str, ...] = ()  # of a table whose columns nobody chose
    is_pictures: bool = False  # read from image files
    notes: tuple[str, ...] = ()  # what was done to the values, for the user to check

    @classmethod
    def of(cls, array: Array, origin: str = "the array") -> "Dataset":
        return cls(origin, array.shape, array.dtype, lambda size: slices(array, size))

    @property
    def rows(self) -> int:
        return self.shape[0] if self.shape else 1

    @property
    def row_bytes(self) -> int:
        return math.prod(self.shape[1:]) * max(self.dtype.itemsize, 4)

    def read(self) -> Array:
        if self.ragged:
            raise InputError(f"the examples in {self.origin} differ in size, so they make no single array")
        blocks = list(self.blocks(max(self.rows, 1)))
        return blocks[0] if len(blocks) == 1 else np.concatenate(blocks or [np.empty(self.shape, self.dtype)])

    def noting(self, note: str) -> "Dataset":
        return replace(self, notes=(*self.notes, note))

    def reshaped(self, row_shape: tuple[int, ...]) -> "Dataset":
        return replace(
            self,
            shape=(self.rows, *row_shape),
            blocks=lambda size: (block.reshape(len(block), *row_shape) for block in self.blocks(size)),
        )

    def as_one_row(self) -> "Dataset":
        """The whole array as a single example."""
        return replace(
            self, shape=(1, *self.shape), blocks=lambda _: iter([self.read()[None]]), row_names=None, kept={}
        )

    @property
    def given_rows(self) -> int:
        return self.rows + len(self.skipped)

    def without(self, skipped: frozenset[int]) -> "Dataset":
        """`skipped` includes the dataset's own."""
        stays = np.array([row not in skipped for row in range(self.given_rows) if row not in self.skipped])

        def blocks(size: int) -> Iterator[Array]:
            parts = map(operator.getitem, self.blocks(size), slices(stays, size))
            return refilled(filter(len, parts), size)

        return replace(
            self,
            shape=(int(stays.sum()), *self.shape[1:]),
            blocks=blocks,
            row_names=self.row_names and list(itertools.compress(self.row_names, stays)),
            kept={name: list(itertools.compress(cells, stays)) for name, cells in self.kept.items()},
            skipped=skipped,
        )


def check_same_rows(datasets: Sequence[Dataset]) -> None:
    if len({dataset.given_rows for dataset in datasets}) > 1:
        counts = ", ".join(f"{dataset.given_rows} in {dataset.origin}" for dataset in datasets)
        raise InputError(f"the inputs differ in their number of rows: {counts}")


def aligned(datasets: Sequence[Dataset]) -> list[Dataset]:
    """A row that one of them skipped leaves all, so that the rest stay side by side."""
    skipped = frozenset().union(*(dataset.skipped for dataset in datasets))
    if not skipped:
        return list(datasets)
    check_same_rows(datasets)
    return [dataset if dataset.skipped == skipped else dataset.without(skipped) for dataset in datasets]


def slices(array: Any, size: int) -> Iterator[Array]:
    """Blocks of anything that is indexed like an array. A scalar is one block."""
    if not array.shape:
        return iter([np.asarray(array[()])])
    return (array[start : start + size] for start in range(0, array.shape[0], size))


def batched(items: Iterable[Item], size: int) -> Iterator[list[Item]]:
    remaining = iter(items)
    while batch := list(itertools.islice(remaining, size)):
        yield batch


def listed(names: Sequence[str]) -> str:
    return ", ".join(names if len(names) <= 8 else [*names[:3], "...", names[-1]])


def notes_of(datasets: Iterable[Dataset]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(note for dataset in datasets for note in dataset.notes))


def chained(parts: Sequence[Dataset]) -> Dataset:
    """The rows of several datasets, one after another."""
    if len(parts) == 1:
        return parts[0]
    first = parts[0]
    for part in parts:
        if (part.dtype.kind in "SU") != (first.dtype.kind in "SU"):
            raise InputError(f"of {first.origin} and {part.origin}, one holds text and the other numbers")
        if part.kept.keys() != first.kept.keys():
            raise InputError(f"{first.origin} and {part.origin} do not have the same columns to keep")
    headed = next((part for part in parts if len(part.headings) > 1), first)
    parts = [_in_order_of(headed, part) for part in parts]
    return Dataset(
        f"{first.origin} and {len(parts) - 1} more",
        (sum(part.rows for part in parts), *first.shape[1:]),
        first.dtype,
        lambda size: refilled((block for part in parts for block in part.blocks(size)), size),
        ragged=any(part.ragged or part.shape[1:] != first.shape[1:] for part in parts),
        row_names=_chained_names(parts),
        kept={name: [cell for part in parts for cell in part.kept[name]] for name in first.kept},
        is_pictures=all(part.is_pictures for part in parts),
        notes=notes_of(parts),
    )


def _in_order_of(first: Dataset, table: Dataset) -> Dataset:
    """The table with its columns in the order that their headings have in the first."""
    wanted, own = ([heading.casefold() for heading in each.headings] for each in (first, table))
    if len(own) < 2 or own == wanted:
        return table
    if sorted(own) != sorted(wanted) or len(set(own)) < len(own):
        raise InputError(
            f"{first.origin} has the columns {listed(first.headings)}, but {table.origin} has "
            f"{listed(table.headings)}. Choose them with --columns, by name or by number."
        )
    order = [own.index(heading) for heading in wanted]

    def blocks(size: int) -> Iterator[Array]:
        return (block.reshape(-1, len(order))[:, order].reshape(block.shape) for block in table.blocks(size))

    note = f"{table.origin}: its columns go in as those of {first.origin} stand"
    return replace(table, blocks=blocks, headings=first.headings).noting(note)


def refilled(blocks: Iterable[Array], size: int) -> Iterator[Array]:
    """Join short blocks, so that batches do not depend on where files end."""
    held: list[Array] = []
    rows = 0
    for block in map(np.atleast_1d, blocks):
        held.append(block)
        rows += len(block)
        if rows >= size:
            joined = _joined(held)
            yield joined[:size]
            rows -= size
            held = [joined[size:]] if rows else []
    if held:
        yield _joined(held)


def _joined(blocks: Sequence[Array]) -> Array:
    joined = np.concatenate(blocks)
    if joined.dtype.kind == "f":
        whole = [block for block in blocks if block.dtype.kind in "iu"]
        if any(np.abs(block.astype(float)).max(initial=0) >= EXACT_IN_FLOAT for block in whole):
            raise InputError(
                "the files differ in type, and long integers would lose digits. Save them alike."
            )
    return joined


def _chained_names(parts: Sequence[Dataset]) -> list[str] | None:
    if any(part.row_names is None and part.rows != 1 for part in parts):
        return None
    return [name for part in parts for name in part.row_names or [part.origin]]


@contextmanager
def reading(origin: object, *damage: type[Exception]) -> Iterator[None]:
    """Report a data file that cannot be opened, or that raises one of `damage`, as an InputError."""
    faults: tuple[type[Exception], ...] = (OSError, *damage)
    try:
        yield
    except UnicodeError as error:
        raise InputError(
            f"{origin} is not text in the expected encoding ({error}). Save it as UTF-8, or name its "
            "encoding, such as --encoding utf-16 or --encoding cp1252."
        ) from error
    except faults as error:
        raise InputError(f"cannot read {origin}: {getattr(error, 'strerror', None) or error}") from error
