"""Sequences brought to one length, and windows that slide over a series."""

from collections.abc import Iterable, Iterator
from typing import Any, Self

import numpy as np
from msgspec import Struct
from numpy.typing import ArrayLike, DTypeLike

from kimport.errors import InputError, InvalidFileError, plain_cause
from kimport.graph import Array
from kimport.text.saved import SavedJson, read_config


def pad_sequences(
    sequences: Iterable[ArrayLike],
    maxlen: int | None = None,
    dtype: DTypeLike = "int32",
    padding: str = "pre",
    truncating: str = "pre",
    value: float | str = 0.0,
) -> Array:
    """One array of (sequences, maxlen, ...). As in Keras, both padding and cutting happen at the start.

    >>> pad_sequences([[3], [1, 4, 5]], maxlen=2).tolist()
    [[0, 3], [4, 5]]
    """
    if not {padding, truncating} <= {"pre", "post"}:
        raise InputError(f"padding and truncating are 'pre' or 'post', not {padding!r} and {truncating!r}")
    try:
        rows = [np.asarray(sequence, dtype) for sequence in sequences]
        length = max(map(len, rows), default=0) if maxlen is None else maxlen
        step_shapes = list(dict.fromkeys(row.shape[1:] for row in rows if len(row))) or [()]
        padded = np.full((len(rows), length, *step_shapes[0]), value, dtype)
    except (TypeError, ValueError, OverflowError) as error:
        raise InputError(
            f"cannot pad these sequences with {value!r} as {dtype}: {plain_cause(error)}"
        ) from error
    if len(step_shapes) > 1:
        raise InputError(
            f"all steps need one shape, but some have {step_shapes[0]} and some {step_shapes[1]}"
        )
    for target, row in zip(padded, rows, strict=True):
        if count := min(len(row), length):
            kept = row[-count:] if truncating == "pre" else row[:count]
            target[slice(-count, None) if padding == "pre" else slice(count)] = kept
    return padded


class _SavedWindows(Struct):
    data: list[Any]
    targets: list[Any]
    length: int
    sampling_rate: int = 1
    stride: int = 1
    start_index: int = 0
    end_index: int | None = None
    shuffle: bool = False
    reverse: bool = False
    batch_size: int = 128


class TimeseriesGenerator:
    """Batches of (windows, targets): the `length` rows before each target, every `sampling_rate`-th of them.

    With `shuffle`, a batch holds targets drawn at random, as in Keras; `seed` repeats the draws.
    """

    def __init__(
        self,
        data: ArrayLike,
        targets: ArrayLike,
        length: int,
        sampling_rate: int = 1,
        stride: int = 1,
        start_index: int = 0,
        end_index: int | None = None,
        shuffle: bool = False,
        reverse: bool = False,
        batch_size: int = 128,
        seed: int | None = None,
    ) -> None:
        self.data, self.targets = np.atleast_1d(data), np.atleast_1d(targets)
        self.length, self.sampling_rate, self.stride = length, sampling_rate, stride
        self.shuffle, self.reverse, self.batch_size = shuffle, reverse, batch_size
        self.start_index = start_index + length  # of the first target, as Keras's attribute is
        self.end_index = len(self.data) - 1 if end_index is None else end_index
        self._random = np.random.default_rng(seed)
        if len(self.data) != len(self.targets):
            raise InputError(f"there are {len(self.data)} rows of data, but {len(self.targets)} targets")
        if min(length, sampling_rate, stride, batch_size) < 1:
            raise InputError("length, sampling_rate, stride and batch_size must be positive")
        if not length <= self.start_index <= self.end_index < len(self.data):
            raise InputError(
                f"no window of length {length} and its target fit between rows {start_index} and "
                f"{self.end_index} of {len(self.data)}"
            )

    @classmethod
    def from_json(cls, source: SavedJson) -> Self:
        """Read what `TimeseriesGenerator.to_json()` wrote, and give the windows of the one that was saved.

        Keras's own reader adds `length` to the start a second time, and so loses the first windows.

        >>> batches = TimeseriesGenerator.from_json("generator.json")
        """
        saved = read_config(source, "TimeseriesGenerator", _SavedWindows, ("data", "targets"))
        saved.start_index -= saved.length
        try:
            return cls(*(getattr(saved, field) for field in saved.__struct_fields__))
        except (InputError, ValueError) as error:
            raise InvalidFileError(f"the TimeseriesGenerator's config is not valid: {error}") from error

    def __len__(self) -> int:
        return len(self._target_rows[:: self.batch_size])

    def __getitem__(self, index: int) -> tuple[Array, Array]:
        start = range(len(self))[index] * self.batch_size
        if self.shuffle:
            return self._at(self._random.integers(self.start_index, self.end_index + 1, self.batch_size))
        return self._at(self._target_rows[start : start + self.batch_size])

    def __iter__(self) -> Iterator[tuple[Array, Array]]:
        return map(self.__getitem__, range(len(self)))

    def windows(self) -> tuple[Array, Array]:
        """All windows and their targets, in order.

        >>> TimeseriesGenerator(range(4), range(4), length=3).windows()
        (array([[0, 1, 2]]), array([3]))
        """
        return self._at(self._target_rows)

    @property
    def _target_rows(self) -> range:
        return range(self.start_index, self.end_index + 1, self.stride)

    def _at(self, target_rows: ArrayLike) -> tuple[Array, Array]:
        rows, offsets = np.asarray(target_rows), np.arange(-self.length, 0, self.sampling_rate)
        return self.data[rows[:, None] + (offsets[::-1] if self.reverse else offsets)], self.targets[rows]


timeseries_generator_from_json = TimeseriesGenerator.from_json
