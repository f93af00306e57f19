"""A checkpoint's tensors: an index of keys over one or more shards of data."""

import math
import sys
from collections.abc import Callable, Iterator
from typing import Any

import google_crc32c
import numpy as np
from numpy.typing import NDArray

from kimport.errors import UnsupportedError
from kimport.formats.accounting import Reading, damaged, truncated
from kimport.formats.containers.blobs import CHUNK_BYTES, Blob
from kimport.formats.containers.folders import Folder
from kimport.formats.model_file import StoredArray
from kimport.formats.signatures import check_arrived
from kimport.formats.tensorflow.messages import DTYPES, Message, parse, shape_of
from kimport.formats.tensorflow.sorted_table import Cursor, masked, read_table
from kimport.graph.values import numpy_dtype


class Bundle:
    def __init__(self, folder: Folder, prefix: str, reading: Reading) -> None:
        self.index = folder.file(f"{prefix}.index")
        self._reading = reading
        check_arrived(self.index)
        self._table = read_table(self.index.read(reading.limits), self.index.name, reading)
        header = parse("BundleHeader", self._table.get(b"", b""), self.index.name, reading.limits)
        if header.is_big_endian != (sys.byteorder == "big"):
            raise UnsupportedError(f"{self.index.name} was written by a machine of the other byte order")
        count = header.shard_count
        self.shards = [folder.file(f"{prefix}.data-{index:05}-of-{count:05}") for index in range(count)]
        self._data_bytes = sum(shard.size for shard in self.shards)

    def __contains__(self, key: str) -> bool:
        return bool(key) and key.encode() in self._table

    def __iter__(self) -> Iterator[str]:
        """Less the header and the keys of slices."""
        return (key.decode(errors="replace") for key in self._table if key[:1] not in (b"", b"\0"))

    def array(self, key: str, name: str) -> StoredArray | None:
        """None for what is no plain array, such as the state of a data set's iterator."""
        what = f"{key!r} in {self.index.name}"
        entry = self._entry(key.encode(), what)
        if entry.dtype not in DTYPES:
            return None
        shape, dtype = shape_of(entry.shape), numpy_dtype(DTYPES[entry.dtype])
        stored = self._data_bytes if entry.slices else entry.size
        self._reading.declare_array(what, shape, dtype.itemsize, stored)
        read = self._sliced(key, entry, what) if entry.slices else self._whole(key, entry, what)
        return StoredArray(name, shape, dtype, read)

    def _entry(self, key: bytes, what: str) -> Message:
        if key not in self._table:
            raise damaged(what, "it is listed but missing")
        self._reading.count_bytes(
            len(key) + len(self._table[key]), f"the entries read from {self.index.name}"
        )
        return parse("BundleEntry", self._table[key], what, self._reading.limits)

    def _whole(self, key: str, entry: Message, what: str) -> Callable[[], NDArray[Any]]:
        shape, dtype = shape_of(entry.shape), numpy_dtype(DTYPES[entry.dtype])
        count = math.prod(shape)
        fits = entry.size > count if dtype.hasobject else entry.size == count * dtype.itemsize
        if not fits or entry.offset < 0 or not 0 <= entry.shard < len(self.shards):
            raise damaged(what, f"its place in the data does not fit its shape {shape}")
        shard = self.shards[entry.shard]
        if entry.offset + entry.size > shard.size:
            check_arrived(shard)
            raise truncated(shard.name, f"it has {shard.size:,} bytes, and {key!r} ends past them")
        if dtype.hasobject:
            self._reading.limits.check("config_bytes", entry.size, f"the size of {what} in bytes")
            self._reading.limits.check("config_values", count, f"the number of strings of {what}")

        def read() -> NDArray[Any]:
            data = np.empty(entry.size, np.uint8)
            shard.read_into(data.data, entry.offset)
            values, checksum = (
                _strings(data.tobytes(), count, shard) if dtype.hasobject else _numbers(data, dtype)
            )
            if masked(checksum) != entry.checksum:
                raise damaged(shard.name, f"{key!r} fails its checksum")
            return values.reshape(shape)

        return read

    def _sliced(self, key: str, entry: Message, what: str) -> Callable[[], NDArray[Any]]:
        """A tensor too large for one shard is stored as boxes, each under a key of its own."""
        shape = shape_of(entry.shape)
        self._reading.count_members(len(entry.slices), self.index.name)
        boxes = []
        stored_values = 0
        for piece in entry.slices:
            extents = [(extent.start, extent.length or -1) for extent in piece.extents]  # -1: the whole axis
            box = tuple(slice(start, None if length < 0 else start + length) for start, length in extents)
            part = self._entry(_slice_key(key, extents), what)
            sizes = tuple(len(range(size)[axis]) for size, axis in zip(shape, box, strict=False))
            if len(box) != len(shape) or part.dtype != entry.dtype or shape_of(part.shape) != sizes:
                raise damaged(what, "one of its slices does not fit it")
            stored_values += math.prod(sizes)
            boxes.append((box, self._whole(key, part, what)))
        if stored_values != math.prod(shape):
            raise damaged(what, "its slices do not add up to it")

        def read() -> NDArray[Any]:
            values, filled = np.zeros(shape, numpy_dtype(DTYPES[entry.dtype])), np.zeros(shape, bool)
            for box, read_part in boxes:
                values[box], filled[box] = read_part(), True
            if not filled.all():
                raise damaged(what, "its slices overlap")
            return values

        return read


def _numbers(data: NDArray[np.uint8], dtype: np.dtype[Any]) -> tuple[NDArray[Any], int]:
    checksum = 0
    for start in range(0, len(data), CHUNK_BYTES):
        checksum = google_crc32c.extend(checksum, data[start : start + CHUNK_BYTES].tobytes())
    return data.view(dtype), checksum


def _strings(data: bytes, count: int, shard: Blob) -> tuple[NDArray[Any], int]:
    """The lengths, a checksum of them, then the text. The checksum takes each length as 32 bits."""
    cursor = Cursor(data, shard.name)
    lengths = [cursor.varint() for _ in range(count)]
    rest = data[cursor.position :]
    cursor.take(4)
    values = np.array([cursor.take(length) for length in lengths], object)
    return values, google_crc32c.value(np.array(lengths, "<u4").tobytes() + rest)


def _slice_key(key: str, extents: list[tuple[int, int]]) -> bytes:
    rank = bytes([1, len(extents) & 0xFF]) if extents else b"\0"
    bounds = b"".join(_ordered_number(number) for extent in extents for number in extent)
    return b"\0" + key.encode() + b"\0\1" + rank + bounds


def _ordered_number(number: int) -> bytes:
    """A signed number in an encoding that sorts as bytes: its first n bits say that it has n bytes."""
    size = (~number if number < 0 else number).bit_length() // 7 + 1
    length_bits = ((1 << size) - 1) << 7 * size
    return ((number ^ length_bits) & ((1 << 8 * size) - 1)).to_bytes(size, "big")
