"""Zip, tar and compressed files. Nothing is extracted by name: members are read where they lie, or
unpacked into a temporary file that has no name."""

import bz2
import gzip
import io
import lzma
import struct
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import IO, Any, cast

from kimport.errors import InvalidFileError
from kimport.formats.accounting import Reading, damage_reported, damaged, truncated
from kimport.formats.containers.blobs import (
    CHUNK_BYTES,
    HEAD_BYTES,
    Blob,
    chunks_of,
    stream_blob,
    temporary_copy,
)
from kimport.formats.containers.folders import Folder, path_parts
from kimport.formats.signatures import Kind, is_stored, kind_of


class _ZlibFile(io.BufferedIOBase):
    """joblib's usual compression, for which Python has no file class."""

    def __init__(self, packed: IO[bytes]) -> None:
        self._packed, self._decoder = packed, zlib.decompressobj()

    def read(self, size: int | None = CHUNK_BYTES) -> bytes:
        chunk = b""
        while not chunk and not self._decoder.eof:
            data = self._decoder.unconsumed_tail or self._packed.read(CHUNK_BYTES)
            chunk = self._decoder.decompress(data, size or CHUNK_BYTES)
            if not (data or chunk):
                raise EOFError
        return chunk


DECOMPRESSORS: dict[Kind | None, Callable[[IO[bytes]], Any]] = {
    "gzip": gzip.open,
    "bzip2": bz2.open,
    "xz": lzma.open,
    "zlib": _ZlibFile,
}
_ZIP_LOCAL_HEADER = struct.Struct("<26xHH")  # ends with the lengths of the name and the extra field
_ZIP_ENCRYPTED = 1


def _unpacked_chunks(stream: IO[bytes], name: str) -> Iterator[bytes]:
    try:
        yield from chunks_of(stream)
    except EOFError as error:
        raise truncated(name, "its compressed data stops short") from error


def decompress(blob: Blob, reading: Reading) -> Blob:
    name = f"{blob.name} (unpacked)"

    def chunks(stream: IO[bytes], packed: IO[bytes]) -> Iterator[bytes]:
        size = 0
        for chunk in _unpacked_chunks(stream, blob.name):
            if not size:
                start = stream_blob(name, io.BytesIO(chunk))
                # What cannot hold weights has to fit the limit of a config.
                holds_weights = kind_of(start.head) not in (None, "json", "yaml") or is_stored(start)
                limit = "weight_bytes" if holds_weights else "config_bytes"
            size += len(chunk)
            reading.check_compression(f"the start of {blob.name}", size, packed.tell())
            reading.limits.check(limit, size, f"the size of {name} in bytes")
            _count_unpacked(len(chunk), blob.name, reading)
            yield chunk

    decompressor = DECOMPRESSORS[kind_of(blob.head)]
    with damage_reported(blob.name), blob.open() as packed, decompressor(packed) as stream:
        return temporary_copy(name, chunks(stream, packed), reading)


def unpacked_head(blob: Blob) -> bytes:
    """The first bytes of a file or of what it compresses, without unpacking the rest."""
    if (kind := kind_of(blob.head)) not in DECOMPRESSORS:
        return blob.head
    with blob.open() as packed, DECOMPRESSORS[kind](packed) as stream:
        return cast(bytes, stream.read(HEAD_BYTES))


def _count_unpacked(size: int, name: str, reading: Reading) -> None:
    reading.totals["unpacked"] += size
    reading.check_compression(name, reading.totals["unpacked"], reading.source_bytes)


def _add_member(root: Folder, path: str, blob: Blob, reading: Reading) -> None:
    parts = path_parts(path, root.name)
    reading.limits.check("config_depth", len(parts), f"the depth of folders in {root.name}")
    # macOS adds a shadow of every file to the archives that it makes.
    if parts and "__MACOSX" not in parts and not parts[-1].startswith("._"):
        root.add(parts, blob)


def open_zip(blob: Blob, reading: Reading) -> Folder:
    root = Folder(blob.name)
    with damage_reported(blob.name):
        stream = reading.open_files.enter_context(blob.open())
        _check_zip_directory(blob, stream, reading)
        archive = reading.open_files.enter_context(zipfile.ZipFile(stream))
    members = archive.infolist()
    total = sum(member.file_size for member in members)
    reading.check_compression(f"the archive {blob.name}", total, blob.size)
    for member in members:
        name = f"{blob.name}/{member.filename}"
        reading.check_compression(name, member.file_size, min(member.compress_size, blob.size))
        if member.filename.endswith(("/", "\\")):
            path_parts(member.filename, blob.name)
        else:
            contents = _ZipMember(name, archive, member, stream, reading)
            _add_member(root, member.filename, contents.blob, reading)
    return root


def _check_zip_directory(blob: Blob, stream: IO[bytes], reading: Reading) -> None:
    """Count the members from the end records, before zipfile builds an object for each."""
    stream.seek(max(blob.size - (1 << 17), 0))
    tail = stream.read()
    end = tail.rfind(b"PK\x05\x06")
    if end < 0 or len(tail) - end < 22:
        raise truncated(blob.name, "the zip archive lacks the directory at its end")
    count, size = struct.unpack_from("<HI", tail, end + 10)
    if end >= 76 and tail.startswith(b"PK\x06\x06", end - 76):
        count, size = struct.unpack_from("<QQ", tail, end - 76 + 32)
    reading.count_members(count, blob.name)
    reading.limits.check("config_bytes", size, f"the size of the directory of {blob.name} in bytes")


@dataclass(eq=False)
class _ZipMember:
    _name: str
    _archive: zipfile.ZipFile
    _member: zipfile.ZipInfo
    _stream: IO[bytes]
    _reading: Reading
    _contents: Blob | None = None
    _verified: bool = False

    @property
    def blob(self) -> Blob:
        return Blob(self._name, self._member.file_size, self._open, self._open_in_order, self._verify)

    def _open_in_order(self) -> IO[bytes]:
        if self._member.flag_bits & _ZIP_ENCRYPTED:
            raise InvalidFileError(f"{self._name} is encrypted. Unpack the archive with its password first.")
        # zipfile puts no bound on what one read of another method expands to.
        if self._member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise InvalidFileError(f"{self._name} is compressed in an unusual way. Unpack the archive first.")
        return self._archive.open(self._member)

    def _open(self) -> IO[bytes]:
        if self._contents is None:
            with damage_reported(self._name), self._open_in_order() as contents:
                stored = self._member.compress_type == zipfile.ZIP_STORED
                self._contents = self._locate() if stored else self._unpack(contents)
        return self._contents.open()

    def _locate(self) -> Blob:
        self._stream.seek(self._member.header_offset)
        lengths = _ZIP_LOCAL_HEADER.unpack(self._stream.read(_ZIP_LOCAL_HEADER.size))
        if self._member.file_size != self._member.compress_size:
            raise damaged(self._name, "the archive gives it two different sizes")
        start = self._stream.tell() + sum(lengths)
        return stream_blob(self._name, self._stream, start, self._member.file_size)

    def _unpack(self, contents: IO[bytes]) -> Blob:
        size = self._member.file_size
        self._reading.limits.check("weight_bytes", size, f"the size of {self._name} in bytes")
        _count_unpacked(size, self._name, self._reading)
        return temporary_copy(self._name, _unpacked_chunks(contents, self._name), self._reading)

    def _verify(self) -> None:
        """Checked when the data is first needed, so that `inspect` need not read all of it."""
        if self._verified or self._member.compress_type != zipfile.ZIP_STORED:
            return  # zipfile checks what it unpacks
        checksum = 0
        with damage_reported(self._name), self._open() as stream:
            for chunk in chunks_of(stream):
                checksum = zlib.crc32(chunk, checksum)
        if checksum != self._member.CRC:
            raise damaged(self._name, "it fails its CRC checksum")
        self._verified = True


def open_tar(blob: Blob, reading: Reading) -> Folder:
    root = Folder(blob.name)
    with damage_reported(blob.name):
        stream = reading.open_files.enter_context(blob.open())
        with tarfile.open(fileobj=stream, mode="r:") as archive:
            for member in archive:
                reading.count_members(1, blob.name)
                path_parts(member.name, blob.name)
                if member.issym() or member.islnk():
                    path_parts(member.linkname, f"the link {member.name} in {blob.name}")
                elif member.isfile():
                    _add_member(root, member.name, _tar_member(blob, member, stream), reading)
    return root


def _tar_member(archive: Blob, member: tarfile.TarInfo, stream: IO[bytes]) -> Blob:
    name = f"{archive.name}/{member.name}"
    if member.issparse():
        raise InvalidFileError(
            f"{name} is a sparse member, which declares more than it stores. Unpack it first."
        )
    if not 0 <= member.size <= archive.size - member.offset_data:
        raise truncated(archive.name, f"it ends inside {member.name}")
    return stream_blob(name, stream, member.offset_data, member.size)
