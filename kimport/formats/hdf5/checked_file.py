"""An HDF5 file that cannot reach outside itself. No link is followed, and storage is checked first."""

import re
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kimport.errors import InvalidFileError
from kimport.formats.accounting import Reading, damage_reported, damaged, truncated
from kimport.formats.containers.blobs import Blob
from kimport.formats.hdf5.entries import Entry, list_entries, read_entry
from kimport.formats.model_file import StoredArray
from kimport.graph.values import numpy_dtype

# Deflate, shuffle, Fletcher-32, scale-offset and LZF. Any other filter would be loaded as a plugin.
_BUILT_IN_FILTERS = {1, 2, 3, 6, 32000}
_TRUNCATED = re.compile(r"truncated file: eof = (\d+).*stored_eof = (\d+)")
_SUPERBLOCK_BYTES = 96


class Hdf5File:
    """Objects are named by their paths from the root, which is ""."""

    def __init__(self, blob: Blob, reading: Reading) -> None:
        self.name = blob.name
        self.paths: dict[str, Entry] = {}
        self._blob = blob
        self._reading = reading
        self._addresses: set[int | None] = set()
        with damage_reported(self.name):
            try:
                for entry in list_entries(blob, reading.limits):
                    self._add(entry)
            except OSError as error:
                if sizes := _TRUNCATED.search(str(error)):
                    detail = f"it has {int(sizes[1]):,} of {int(sizes[2]):,} bytes"
                    raise truncated(self.name, detail) from error
                if blob.size < _SUPERBLOCK_BYTES:
                    raise truncated(self.name, f"it has only {blob.size} bytes") from error
                raise

    def _add(self, entry: Entry) -> None:
        self._reading.count_members(1, self.name)
        depth = entry.path.count("/") + 1
        self._reading.limits.check("config_depth", depth, f"the depth of groups in {self.name}")
        if entry.kind == "link":
            raise self._unsafe(entry.path, entry.elsewhere)
        if entry.kind == "group" and entry.address in self._addresses:
            raise self._unsafe(entry.path, "is a second link to a group, which can form a cycle")
        self._addresses.add(entry.address)
        self.paths[entry.path] = entry

    def _unsafe(self, path: str, fault: str) -> InvalidFileError:
        return InvalidFileError(
            f"{path!r} in {self.name} {fault}. Keras never writes that, and kimport does not follow it: "
            "do not trust this file."
        )

    def _entry(self, path: str) -> Entry:
        if self.paths[path].kind == "damaged":
            raise damaged(f"{path or '/'!r} in {self.name}", self.paths[path].fault)
        return self.paths[path]

    def attribute(self, path: str, name: str) -> int | list[str] | None:
        """A count or texts; None if the group lacks it."""
        attributes = self._entry(path).attributes
        if name in attributes and attributes[name] is None:
            raise damaged(self.name, f"the attribute {name} of {path or '/'!r} cannot be read")
        return attributes.get(name)

    def text(self, path: str, name: str) -> str | None:
        texts = self.texts(path, name)
        return texts[0] if texts and len(texts) == 1 else None

    def texts(self, path: str, name: str) -> list[str] | None:
        value = self.attribute(path, name)
        return [str(value)] if isinstance(value, int) else value

    def array(self, path: str, name: str) -> StoredArray:
        """The dataset at a path, checked but not read."""
        what = f"{path!r} in {self.name}"
        entry = self._entry(path)
        if entry.elsewhere:
            raise self._unsafe(path, entry.elsewhere)
        if entry.shape is None:
            raise damaged(what, "it is not an array")
        if plugins := set(entry.filters) - _BUILT_IN_FILTERS:
            raise self._unsafe(path, f"needs the filter plugin {min(plugins)}, which is code from elsewhere")
        if entry.dtype is None:
            raise damaged(what, f"it holds values of type {entry.type_name}, not numbers")
        is_bfloat16 = entry.dtype == "|V2"  # HDF5 has no such type, so Keras stores its two bytes
        dtype = numpy_dtype("bfloat16") if is_bfloat16 else np.dtype(entry.dtype).newbyteorder("=")
        stored = min(entry.stored_bytes, self._blob.size)
        self._reading.check_expansion(f"a chunk of {what}", entry.chunk_bytes, stored)
        self._reading.declare_array(what, entry.shape, dtype.itemsize, stored)

        def read() -> NDArray[Any]:
            self._blob.verify()
            with damage_reported(what):
                values = read_entry(self._blob, entry, self._reading.limits)
            return values.view(dtype) if is_bfloat16 else values.astype(dtype, copy=False)

        return StoredArray(name, entry.shape, dtype, read)
