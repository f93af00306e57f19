"""The objects in an HDF5 file and their values. libhdf5 parses the file, but never in this process."""

import json
import math
from collections.abc import Iterator
from typing import Any, Literal

import msgspec
import numpy as np
from numpy.typing import NDArray

from kimport.formats.accounting import damaged
from kimport.formats.alignment import aligned_zeros
from kimport.formats.containers.blobs import Blob
from kimport.formats.hdf5 import worker_pool
from kimport.limits import Limits


class Entry(msgspec.Struct, frozen=True):
    path: str  # from the root, which is ""
    raw_path: str  # its bytes, in hexadecimal
    kind: Literal["group", "dataset", "link", "damaged"]
    address: int | None = None
    fault: str = ""  # of a damaged one
    elsewhere: str = ""  # why its contents are not its own
    attributes: dict[str, Any] = {}  # a count or a list of texts each; None where it cannot be read
    shape: tuple[int, ...] | None = None
    dtype: str | None = None  # None unless it holds numbers or strings
    type_name: str | None = None
    stored_bytes: int = 0
    chunk_bytes: int = 0
    filters: tuple[int, ...] = ()
    offset: int | None = None  # where the values lie, if they lie as they do in memory


def list_entries(blob: Blob, limits: Limits) -> Iterator[Entry]:
    """Each object, parents first. What libhdf5 itself reports is an OSError."""
    for message, _ in _answers(blob, {}, limits, "config_bytes"):
        yield msgspec.convert(message["entry"], Entry)


def read_entry(blob: Blob, entry: Entry, limits: Limits, rows: range | None = None) -> NDArray[Any]:
    """A dataset's values, or some rows of them, in the file's type. Strings of any length come as bytes."""
    shape = entry.shape or ()
    rows = range(shape[0] if shape else 0) if rows is None else rows
    shape = (len(rows), *shape[1:]) if shape else ()
    values = aligned_zeros(shape, np.dtype(entry.dtype))
    if not values.size:
        return values
    flat = values.reshape(-1)
    if entry.offset is not None:
        row_bytes = math.prod(shape[1:]) * values.itemsize
        blob.read_into(flat.view(np.uint8).data, entry.offset + rows.start * row_bytes)
        return values
    # Whole chunks are unpacked, and each costs time however small it is.
    work = 100 * values.size if values.dtype.hasobject else values.nbytes
    if entry.chunk_bytes:
        work += entry.chunk_bytes + entry.stored_bytes + 100 * work // entry.chunk_bytes
    request = {"raw_path": entry.raw_path, "rows": [rows.start, rows.stop], "work_bytes": work}
    for message, worker in _answers(blob, request, limits, "weight_bytes"):
        if "strings" in message:
            flat[:] = [text.encode("latin-1") for text in message["strings"]]
        elif message["value_bytes"] == flat.nbytes:
            worker.replies.readinto(flat.view(np.uint8).data)
        else:
            raise damaged(blob.name, f"{entry.path!r} does not have the size that it declares")
    return values


def _answers(
    blob: Blob, request: dict[str, Any], limits: Limits, limit: str
) -> Iterator[tuple[dict[str, Any], worker_pool.Worker]]:
    """Serve the worker the bytes that it asks for, and pass on its answers, whose size `limit` bounds."""
    answered = 0
    with blob.open() as stream, worker_pool.borrowed() as worker:
        worker.send(
            json.dumps(request | {"size": blob.size, "seconds": limits.hdf5_seconds}).encode() + b"\n"
        )
        while True:
            message, size = worker.receive(min(getattr(limits, limit), 1 << 60) + 4096)
            if message and "count" in message:
                stream.seek(message["offset"])
                worker.send(stream.read(message["count"]).ljust(message["count"], b"\0"))
                continue
            answered += size
            limits.check(limit, answered, f"the size of the names and texts in {blob.name} in bytes")
            if message is None:
                stuck = f"gets stuck in it (past the limit hdf5_seconds={limits.hdf5_seconds})"
                fate = stuck if worker.ran_out_of_time() else "crashes on it"
                raise damaged(blob.name, f"the HDF5 library {fate}")
            if "error" in message:
                raise OSError(message["error"])
            if "done" in message:
                return
            yield message, worker
