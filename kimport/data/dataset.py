"""An array that stays in its file until its rows are asked for."""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from kimport.errors import InputError

Array = NDArray[Any]
Item = TypeVar("Item")


@dataclass(frozen=True)
class Dataset:
    origin: str  # for messages
    shape: tuple[int, ...]  # of a ragged one: as if every row were like the first
    dtype: np.dtype[Any]
    blocks: Callable[[int], Iterator[Array]]  # yields blocks of at most that many rows
    ragged: bool = False  # rows differ in shape, so blocks must be of one row
    row_names: Sequence[str] | None = None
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

    def reshaped(self, row_shape: tuple[int, ...]) -> "Dataset":
        return replace(
            self,
            shape=(self.rows, *row_shape),
            blocks=lambda size: (block.reshape(len(block), *row_shape) for block in self.blocks(size)),
        )

    def as_one_row(self) -> "Dataset":
        """The whole array as a single example."""
        return replace(
            self, shape=(1, *self.shape), blocks=lambda _: iter([self.read()[None]]), row_names=None
        )


def slices(array: Any, size: int) -> Iterator[Array]:
    """Blocks of anything that is indexed like an array. A scalar is one block."""
    if not array.shape:
        return iter([np.asarray(array[()])])
    return (array[start : start + size] for start in range(0, array.shape[0], size))


def batched(items: Iterable[Item], size: int) -> Iterator[list[Item]]:
    remaining = iter(items)
    while batch := list(itertools.islice(remaining, size)):
        yield batch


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
    return Dataset(
        f"{first.origin} and {len(parts) - 1} more",
        (sum(part.rows for part in parts), *first.shape[1:]),
        first.dtype,
        lambda size: _refilled((block for part in parts for block in part.blocks(size)), size),
        ragged=any(part.ragged or part.shape[1:] != first.shape[1:] for part in parts),
        row_names=_chained_names(parts),
        notes=notes_of(parts),
    )


def _refilled(blocks: Iterable[Array], size: int) -> Iterator[Array]:
    """Join the short blocks at the ends of files, so that batches do not depend on where files end."""
    held: list[Array] = []
    for block in map(np.atleast_1d, blocks):
        held.append(block)
        if sum(map(len, held)) >= size:
            joined = np.concatenate(held)
            yield joined[:size]
            held = [joined[size:]] * (len(joined) > size)
    if held:
        yield np.concatenate(held)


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
