"""The program in which libhdf5 runs: a damaged file can make that library crash or loop for ever.

It is started by its path and imports nothing of kimport. It opens no file: it asks its parent for the
bytes. A message is a line of JSON, and raw bytes follow some. `worker_pool.py` is the other end.
"""

import faulthandler
import io
import json
import math
import os
import signal
import sys
from typing import Any

import h5py
import numpy as np

_BUFFER_BYTES = 1 << 14
_SLOWEST_BYTES_PER_SECOND = 5e6  # of decompression
_SLOWEST_INDEXED_BYTES_PER_SECOND = 1e8  # of a walk through the index of a dataset's chunks
_LINK_KINDS = {h5py.h5l.TYPE_SOFT: "a soft link", h5py.h5l.TYPE_EXTERNAL: "an external link"}

Record = dict[str, Any]


def _send(**message: object) -> None:
    sys.stdout.buffer.write(json.dumps(message).encode() + b"\n")


def _allow(seconds: float) -> None:
    """End this process unless it calls again in time. Neither timer needs the interpreter to be running."""
    if sys.platform != "win32":
        signal.setitimer(signal.ITIMER_PROF, seconds)  # counts processor time, so a busy machine is no fault
    elif seconds:
        faulthandler.dump_traceback_later(10 * seconds, exit=True)
    else:
        faulthandler.cancel_dump_traceback_later()


class _ParentFile(io.RawIOBase):
    def __init__(self, size: int) -> None:
        self._size = size
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = (0, self._position, self._size)[whence] + offset
        return self._position

    def readinto(self, buffer: Any) -> int:
        count = max(min(len(buffer), self._size - self._position), 0)
        if count:
            _send(offset=self._position, count=count)
            sys.stdout.buffer.flush()
            buffer[:count] = sys.stdin.buffer.read(count)
        self._position += count
        return count


def _reason(error: Exception) -> str:
    if isinstance(error, MemoryError):
        return "it declares more than fits in memory"
    if isinstance(error, TypeError | AttributeError) or not error.args:
        return "it holds a value of an unknown type"
    return str(error.args[-1])


def _text(value: object) -> str:
    return value.decode(errors="backslashreplace") if isinstance(value, bytes) else str(value)


def _attribute(attributes: h5py.AttributeManager, name: str) -> int | list[str] | None:
    """A count, or texts. None if it cannot be read, which matters only if it is wanted."""
    try:
        value = attributes[name]
    except Exception:
        return None
    if isinstance(value, np.integer):
        return int(value)
    if isinstance(value, h5py.Empty):
        return []
    items = value.ravel().tolist() if isinstance(value, np.ndarray | np.void) else [value]
    return [_text(item) for item in items]


def _dataset(dataset: h5py.h5d.DatasetID, request: Record) -> Record:
    properties, dtype, shape = dataset.get_create_plist(), dataset.dtype, dataset.shape
    layout = properties.get_layout()
    if layout == h5py.h5d.VIRTUAL:  # even its shape may come from the other files
        return {"elsewhere": "is a virtual dataset, whose values come from other files"}
    if properties.get_external_count():
        return {"elsewhere": "uses external storage: its values come from another file"}
    chunk = properties.get_chunk() if layout == h5py.h5d.CHUNKED else [0]
    if layout == h5py.h5d.CHUNKED:
        _allow(request["seconds"] + request["size"] / _SLOWEST_INDEXED_BYTES_PER_SECOND)
    stored = dataset.get_storage_size()
    is_plain = dtype.kind in "biufS" or dtype == np.dtype("V2")
    is_as_in_memory = (
        layout == h5py.h5d.CONTIGUOUS
        and dtype.kind in "iuf"
        and stored == math.prod(shape or ()) * dtype.itemsize
        and dataset.get_type() == h5py.h5t.py_create(dtype)
    )
    return {
        "shape": shape,
        "dtype": dtype.str if is_plain or h5py.check_string_dtype(dtype) else None,
        "type_name": None if is_plain else str(dtype),
        "stored_bytes": stored,
        "chunk_bytes": math.prod(chunk) * dtype.itemsize,
        "filters": [properties.get_filter(index)[0] for index in range(properties.get_nfilters())],
        "offset": dataset.get_offset() if is_as_in_memory else None,
    }


def _describe(file: h5py.File, path: bytes, request: Record) -> Record:
    try:
        item = h5py.h5o.open(file.id, path)
        if isinstance(item, h5py.h5d.DatasetID):
            return {"kind": "dataset", **_dataset(item, request)}
        attributes = h5py.AttributeManager(h5py.HLObject(item))
        named = {_text(name): _attribute(attributes, name) for name in attributes}
        return {"kind": "group", "attributes": named}
    except Exception as error:
        return {"kind": "damaged", "fault": _reason(error)}


def _outline(file: h5py.File, request: Record) -> None:
    """Send each object. Only hard links are followed."""

    def visit(path: bytes, link: h5py.h5l.LinkInfo) -> None:
        _allow(request["seconds"])
        if link.type == h5py.h5l.TYPE_HARD:
            found = {"address": link.u, **_describe(file, path, request)}
        else:
            found = {"kind": "link", "elsewhere": f"is {_LINK_KINDS.get(link.type, 'a user-defined link')}"}
        _send(entry={"path": _text(path), "raw_path": path.hex(), **found})

    root = {"path": "", "raw_path": b"/".hex(), "address": h5py.h5o.get_info(file.id).addr}
    _send(entry=root | _describe(file, b"/", request))
    file.id.links.visit(visit, info=True)


def _read(file: h5py.File, request: Record) -> None:
    dataset = h5py.Dataset(h5py.h5d.open(file.id, bytes.fromhex(request["raw_path"])))
    _allow(request["seconds"] + request["work_bytes"] / _SLOWEST_BYTES_PER_SECOND)
    values = np.asarray(dataset[slice(*request["rows"]) if dataset.shape else ...], order="C").ravel()
    if values.dtype.hasobject:
        _send(strings=[value.decode("latin-1") for value in values])
    else:
        _send(value_bytes=values.nbytes)
        sys.stdout.buffer.write(values.view(np.uint8).data)


def _serve() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent decides what Ctrl-C means
    if sys.platform != "win32":
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        signal.signal(signal.SIGPROF, signal.SIG_DFL)
    _send(ready=True)
    sys.stdout.buffer.flush()
    for line in sys.stdin.buffer:
        request = json.loads(line)
        _allow(request["seconds"])
        try:
            with h5py.File(io.BufferedReader(_ParentFile(request["size"]), _BUFFER_BYTES), "r") as file:
                (_read if "rows" in request else _outline)(file, request)
            _send(done=True)
        except Exception as error:
            _send(error=_reason(error))
        sys.stdout.buffer.flush()
        _allow(0)


if __name__ == "__main__":
    _serve()
