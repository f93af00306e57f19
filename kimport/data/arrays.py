"""Read .npy, .npz, HDF5 and JSON files. Nothing is unpickled."""

import json
import math
import tokenize
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy

from kimport.data.dataset import EXACT_IN_FLOAT, Array, Dataset, reading, slices
from kimport.errors import InputError
from kimport.formats.containers.blobs import Blob, disk_blob
from kimport.formats.hdf5.entries import Entry, list_entries, read_entry
from kimport.limits import Limits

Members = dict[str, Callable[[], Dataset]]  # the arrays of one file by their keys, unopened

_DAMAGE = (
    ValueError,
    EOFError,
    SyntaxError,
    RuntimeError,
    tokenize.TokenError,
    zipfile.BadZipFile,
    zlib.error,
)
_HDF5_SPAN_BYTES = 8 << 20  # read at once, so that a compressed chunk is not unpacked for every batch
_HDF5_LIMITS = Limits(config_bytes=4 << 30)  # a data set may have millions of arrays


def read_npy(path: Path) -> Dataset:
    with reading(path):
        return _npy(str(path), lambda: path.open("rb"), path.stat().st_size, mappable=path)


def read_npz(path: Path) -> Members:
    """Each array by its key, unopened: one that cannot be read matters only if it is wanted."""
    with reading(path, *_DAMAGE), zipfile.ZipFile(path) as archive:
        members = {item.filename[:-4]: item for item in archive.infolist() if item.filename.endswith(".npy")}
    return {
        key: partial(_npy, f"{path}:{key}", partial(_open_member, path, item.filename), item.file_size)
        for key, item in members.items()
    }


@contextmanager
def _open_member(path: Path, name: str) -> Iterator[IO[bytes]]:
    with zipfile.ZipFile(path) as archive, archive.open(name) as stream:
        yield stream


def _npy(
    origin: str,
    open_stream: Callable[[], AbstractContextManager[IO[bytes]]],
    stored: int,
    mappable: Path | None = None,
) -> Dataset:
    with reading(origin, *_DAMAGE), open_stream() as stream:
        is_first_version = npy.read_magic(stream) == (1, 0)
        read_header = npy.read_array_header_1_0 if is_first_version else npy.read_array_header_2_0
        shape, is_fortran, dtype = read_header(stream)
        offset = stream.tell()
    _check_dtype(origin, dtype)
    needed = offset + math.prod(shape) * dtype.itemsize
    if stored < needed or min(shape, default=0) < 0:
        raise InputError(f"{origin} is truncated: its shape {shape} needs {needed:,} bytes, not {stored:,}")

    def in_order(size: int) -> Iterator[Array]:
        # Plain reads, since the pages of a memory map would stay resident.
        with open_stream() as stream:
            stream.seek(offset)
            for start in range(0, shape[0], size):
                block = (min(size, shape[0] - start), *shape[1:])
                yield np.frombuffer(stream.read(math.prod(block) * dtype.itemsize), dtype).reshape(block)

    def scattered(size: int) -> Iterator[Array]:
        if mappable and shape:
            for start in range(0, shape[0], size):
                yield np.load(mappable, mmap_mode="r")[start : start + size]
        else:
            with open_stream() as stream:
                yield from slices(npy.read_array(stream, allow_pickle=False), size)

    def blocks(size: int) -> Iterator[Array]:
        with reading(origin, *_DAMAGE):
            yield from map(_native, (scattered if is_fortran or not shape else in_order)(size))

    return Dataset(origin, shape, dtype, blocks)


def read_hdf5(path: Path) -> Members:
    """Each dataset by its path in the file, unopened. Links to other files are not listed."""
    entries: dict[int | None, Entry] = {}  # by address, since an array can have several names
    with reading(path, *_DAMAGE):
        blob = disk_blob(path)
        for entry in list_entries(blob, _HDF5_LIMITS):
            entries.setdefault(entry.address, entry)
    return {
        entry.path: partial(_hdf5_dataset, blob, entry)
        for entry in entries.values()
        if entry.kind in ("dataset", "damaged") and entry.path
    }


def _hdf5_dataset(blob: Blob, entry: Entry) -> Dataset:
    origin, shape = f"{blob.name}:/{entry.path}", entry.shape
    if entry.kind == "damaged":
        raise InputError(f"cannot read {origin}: {entry.fault}")
    if shape is None:
        raise InputError(f"{origin} holds no values of its own. Give the file that does.")
    if entry.dtype is None:
        raise InputError(
            f"{origin} holds values of type {entry.type_name}, but a model takes real numbers or text"
        )
    is_text = np.dtype(entry.dtype).kind in "SO"
    dtype = np.dtype(str if is_text else entry.dtype)
    _check_dtype(origin, dtype)
    row_bytes = max(math.prod(shape[1:]) * dtype.itemsize, 256)

    def blocks(size: int) -> Iterator[Array]:
        rows = range(shape[0] if shape else 1)
        step = size * max(_HDF5_SPAN_BYTES // (size * row_bytes), 1)
        for start in rows[::step]:
            with reading(origin, *_DAMAGE):
                span = read_entry(blob, entry, _HDF5_LIMITS, rows[start : start + step] if shape else None)
                for block in slices(span, size):
                    yield np.char.decode(block.astype(bytes), "utf-8") if is_text else _native(block)

    return Dataset(origin, shape, dtype, blocks)


def read_json(path: Path, encoding: str) -> Members:
    """Nested lists by their keys, also as `kimport run` writes them. Bare ones are `arr_0`, as in an .npz."""
    with reading(path, ValueError, RecursionError):
        content = json.loads(path.read_text(encoding))
    if not isinstance(content, dict):
        return {"arr_0": partial(_json_dataset, str(path), content)}
    named = content["outputs"] if isinstance(content.get("outputs"), dict) else content
    return {key: partial(_json_dataset, f"{path}:{key}", value) for key, value in named.items()}


def _json_dataset(origin: str, value: object) -> Dataset:
    with reading(origin, ValueError, OverflowError):
        cells = np.array(value, object)
        kinds = set(map(type, cells.flat))
        if list in kinds:
            raise InputError(f"the lists in {origin} differ in length, so they make no array")
        if kinds != {str} and not kinds <= {bool, int, float, type(None)}:
            raise InputError(f"{origin} must be lists of numbers, or lists of text")
        has_long_ids = kinds == {int, float} and EXACT_IN_FLOAT < np.abs(cells).max() < 2**63
        if has_long_ids and all(cell % 1 == 0 for cell in cells.flat):
            return Dataset.of(cells.astype("int64"), origin)
        return Dataset.of(np.array(value, float if type(None) in kinds else None), origin)  # null is NaN


def _check_dtype(origin: str, dtype: np.dtype[Any]) -> None:
    if dtype.hasobject:
        raise InputError(
            f"{origin} holds pickled Python objects, which kimport never opens. Save a plain array "
            "(x.astype('float32') or x.astype(str)), or several with numpy.savez."
        )
    if dtype.kind not in "biufSU":
        raise InputError(f"{origin} holds values of type {dtype}, but a model takes real numbers or text")


def _native(block: Array) -> Array:
    return np.asarray(block, block.dtype.newbyteorder("="), order="C")
