"""A file's bytes, wherever they lie: on disk, in an open file or inside an archive."""

import hashlib
import io
import os
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import IO, TYPE_CHECKING, cast

from kimport.errors import InputError
from kimport.formats.accounting import Reading, damage_reported, truncated
from kimport.limits import Limits

if TYPE_CHECKING:
    from _typeshed import WriteableBuffer

HEAD_BYTES = 4096
CHUNK_BYTES = 1 << 20


class _Window(io.RawIOBase):
    """A range of another stream, with a position of its own. Closing it leaves that stream open."""

    def __init__(self, stream: IO[bytes], start: int, size: int) -> None:
        self._stream = cast(io.BufferedIOBase, stream)
        self._start = start
        self._size = size
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        position = (0, self._position, self._size)[whence] + offset
        if position < 0:
            raise OSError("an offset lies before the start of the file")
        self._position = position
        return position

    def readinto(self, buffer: "WriteableBuffer") -> int:
        view = memoryview(buffer).cast("B")[: max(self._size - self._position, 0)]
        if not view:
            return 0
        self._stream.seek(self._start + self._position)
        count = self._stream.readinto(view)
        self._position += count
        return count


@dataclass(frozen=True)
class Blob:
    name: str  # for messages
    size: int
    open: Callable[[], IO[bytes]]  # a new, seekable stream
    peek: Callable[[], IO[bytes]] | None = None  # a cheaper way to the first bytes
    verify: Callable[[], None] = lambda: None  # checks the container's checksum, if it has one
    path: Path | None = None  # if it was opened by that

    @cached_property
    def head(self) -> bytes:
        return self.start(HEAD_BYTES)

    def start(self, size: int) -> bytes:
        with damage_reported(self.name), (self.peek or self.open)() as stream:
            return stream.read(size)

    def read(self, limits: Limits) -> bytes:
        """The whole of a config, an index or a vocabulary."""
        limits.check("config_bytes", self.size, f"the size of {self.name} in bytes")
        self.verify()
        with damage_reported(self.name), self.open() as stream:
            return stream.read(self.size)

    def read_into(self, buffer: memoryview, offset: int) -> None:
        self.verify()
        with damage_reported(self.name), self.open() as stream:
            stream.seek(offset)
            if cast(io.BufferedIOBase, stream).readinto(buffer) != len(buffer):
                raise truncated(self.name, f"it ends before byte {offset + len(buffer):,}")


def disk_blob(path: Path) -> Blob:
    def open_file() -> IO[bytes]:
        try:
            return path.open("rb")
        except OSError as error:
            raise InputError(f"cannot read {path}: {error.strerror}") from error

    return Blob(str(path), path.stat().st_size, open_file, path=path)


def stream_blob(name: str, stream: IO[bytes], start: int = 0, size: int | None = None) -> Blob:
    """A range of a seekable stream; by default all of it."""
    length = stream.seek(0, os.SEEK_END) if size is None else size
    return Blob(name, length, lambda: io.BufferedReader(_Window(stream, start, length)))


def chunks_of(stream: IO[bytes]) -> Iterator[bytes]:
    return iter(lambda: stream.read(CHUNK_BYTES), b"")


def temporary_copy(name: str, chunks: Iterable[bytes], reading: Reading) -> Blob:
    """A file that has no name, and lasts as long as the reading. A small one stays in memory."""
    copy = tempfile.SpooledTemporaryFile(CHUNK_BYTES)  # noqa: SIM115

    @reading.open_files.callback
    def close() -> None:
        with suppress(OSError):  # it would try again to write what did not fit
            copy.close()

    for chunk in chunks:
        try:
            copy.write(chunk)
            copy.flush()
        except OSError as error:
            raise InputError(
                f"cannot make a temporary copy of {name} in {tempfile.tempdir or 'any folder'}: "
                f"{error.strerror}. Free some space there, or name another folder in TMPDIR."
            ) from error
    return stream_blob(name, copy)


def digest_of(*blobs: Blob) -> Callable[[], str]:
    """The SHA-256 of the files, one after the other."""

    def digest() -> str:
        total = hashlib.sha256()
        for blob in blobs:
            with damage_reported(blob.name), blob.open() as stream:
                for chunk in chunks_of(stream):
                    total.update(chunk)
        return total.hexdigest()

    return digest
