"""An HDF5 file that cannot reach outside itself. Every link is checked before any is followed."""

import math
import re
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray

from kimport.alignment import aligned_zeros
from kimport.errors import InvalidFileError
from kimport.formats.blobs import Blob
from kimport.formats.model_file import StoredArray
from kimport.formats.reading import Reading, damage_reported, damaged, dtype_named, truncated

# What libhdf5 and h5py decode by themselves. Any other filter would be loaded as a plugin.
_BUILT_IN_FILTERS = {
    h5py.h5z.FILTER_DEFLATE,
    h5py.h5z.FILTER_SHUFFLE,
    h5py.h5z.FILTER_FLETCHER32,
    h5py.h5z.FILTER_SCALEOFFSET,
    h5py.h5z.FILTER_LZF,
}
_LINK_KINDS = {h5py.h5l.TYPE_SOFT: "a soft link", h5py.h5l.TYPE_EXTERNAL: "an external link"}
_TRUNCATED = re.compile(r"truncated file: eof = (\d+).*stored_eof = (\d+)")
_SUPERBLOCK_BYTES = 96


class Hdf5File:
    """Objects are named by their paths from the root, which is ""."""

    def __init__(self, blob: Blob, reading: Reading) -> None:
        self.name = blob.name
        self._blob = blob
        self._reading = reading
        with damage_reported(self.name):
            self._file = self._open()
            self.paths = self._checked_paths()

    def _open(self) -> h5py.File:
        stream = self._reading.open_files.enter_context(self._blob.open())
        try:
            file: h5py.File = self._reading.open_files.enter_context(h5py.File(stream, "r"))
        except OSError as error:
            if sizes := _TRUNCATED.search(str(error)):
                raise truncated(self.name, f"it has {int(sizes[1]):,} of {int(sizes[2]):,} bytes") from error
            if self._blob.size < _SUPERBLOCK_BYTES:
                raise truncated(self.name, f"it has only {self._blob.size} bytes") from error
            raise
        return file

    def _checked_paths(self) -> dict[str, bytes]:
        """Each object's path as text, and as the bytes in the file."""
        links: list[tuple[bytes, int, int]] = []
        limits = self._reading.limits

        def collect(path: bytes, link: h5py.h5l.LinkInfo) -> bool | None:
            links.append((path, link.type, link.u))
            return len(links) > limits.members or path.count(b"/") >= limits.config_depth or None

        self._file.id.links.visit(collect, info=True)
        self._reading.count_members(len(links), self.name)
        paths = {"": b"/"}
        addresses = {h5py.h5o.get_info(self._file.id).addr}
        for raw_path, kind, address in links:
            path = _text(raw_path)
            limits.check("config_depth", path.count("/") + 1, f"the depth of groups in {self.name}")
            if kind != h5py.h5l.TYPE_HARD:
                raise self._unsafe(path, f"is {_LINK_KINDS.get(kind, 'a user-defined link')}")
            if address in addresses and isinstance(h5py.h5o.open(self._file.id, raw_path), h5py.h5g.GroupID):
                raise self._unsafe(path, "is a second link to a group, which can form a cycle")
            addresses.add(address)
            paths[path] = raw_path
        return paths

    def _unsafe(self, path: str, fault: str) -> InvalidFileError:
        return InvalidFileError(
            f"{path!r} in {self.name} {fault}. Keras never writes that, and kimport does not follow it: "
            "do not trust this file."
        )

    def attribute(self, path: str, name: str) -> Any:
        """None if the object lacks it."""
        with damage_reported(self.name):
            if not h5py.h5a.exists(self._file.id, name.encode(), obj_name=self.paths[path]):
                return None
            return h5py.AttributeManager(h5py.HLObject(h5py.h5o.open(self._file.id, self.paths[path])))[name]

    def text(self, path: str, name: str) -> str | None:
        texts = self.texts(path, name)
        return texts[0] if texts and len(texts) == 1 else None

    def texts(self, path: str, name: str) -> list[str] | None:
        value = self.attribute(path, name)
        if value is None:
            return None
        if isinstance(value, h5py.Empty):
            return []
        values = value.ravel().tolist() if isinstance(value, np.ndarray | np.void) else [value]
        return [_text(item) if isinstance(item, bytes) else str(item) for item in values]

    def array(self, path: str, name: str) -> StoredArray:
        """The dataset at a path, checked but not read."""
        what = f"{path!r} in {self.name}"
        with damage_reported(what):
            dataset = h5py.h5o.open(self._file.id, self.paths[path])
            if not isinstance(dataset, h5py.h5d.DatasetID):
                raise damaged(what, "it is not an array")
            self._check_storage(path, dataset)
            stored = min(dataset.get_storage_size(), self._blob.size)
            shape, file_dtype = dataset.shape, dataset.dtype
            dtype = _array_dtype(file_dtype, what)
            self._reading.declare_array(what, shape, dtype.itemsize, stored)

        def read() -> NDArray[Any]:
            self._blob.verify()
            with damage_reported(what):
                values = aligned_zeros(shape, file_dtype)
                if values.size:
                    h5py.h5d.open(self._file.id, self.paths[path]).read(h5py.h5s.ALL, h5py.h5s.ALL, values)
                return values.view(dtype) if file_dtype.kind == "V" else values.astype(dtype, copy=False)

        return StoredArray(name, shape, dtype, read)

    def _check_storage(self, path: str, dataset: h5py.h5d.DatasetID) -> None:
        properties = dataset.get_create_plist()
        layout = properties.get_layout()
        if layout == h5py.h5d.VIRTUAL:
            raise self._unsafe(path, "is a virtual dataset, whose values come from other files")
        if properties.get_external_count():
            raise self._unsafe(path, "uses external storage: its values come from another file")
        for index in range(properties.get_nfilters()):
            number = properties.get_filter(index)[0]
            if number not in _BUILT_IN_FILTERS:
                raise self._unsafe(path, f"needs the filter plugin {number}, which is code from elsewhere")
        if layout == h5py.h5d.CHUNKED:
            chunk_bytes = math.prod(properties.get_chunk()) * dataset.dtype.itemsize
            self._reading.check_expansion(
                f"a chunk of {path!r} in {self.name}", chunk_bytes, dataset.get_storage_size()
            )


def _text(raw: bytes) -> str:
    return raw.decode(errors="backslashreplace")


def _array_dtype(dtype: np.dtype[Any], what: str) -> np.dtype[Any]:
    if dtype.kind in "biufS":
        return dtype.newbyteorder("=")
    if dtype.kind == "O" and h5py.check_string_dtype(dtype):
        return np.dtype(object)
    if dtype == np.dtype("V2"):  # HDF5 has no bfloat16, so Keras stores its two bytes
        return dtype_named("bfloat16")
    raise damaged(what, f"it holds values of type {dtype}, not numbers")
