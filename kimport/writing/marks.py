"""The mark by which kimport knows a file as its own, and as unchanged.

A writer puts `blank_mark(kind)` near the start or the end of its file, wherever the format has room for a
remark, and calls `seal` on the finished file.
"""

import os
import re
from contextlib import nullcontext
from pathlib import Path
from typing import IO, NamedTuple

import google_crc32c

_BLANK = b"00000000"
_MARK = re.compile(rb"kimport:([a-z]+):crc32c:([0-9a-f]{8})")
_REACH = 128  # bytes from either end
_CHUNK_BYTES = 1 << 20


class _Mark(NamedTuple):
    kind: str
    checksum: bytes
    offset: int  # of the checksum


def blank_mark(kind: str) -> str:
    return f"kimport:{kind}:crc32c:{_BLANK.decode()}"


def seal(file: Path | IO[bytes]) -> None:
    """Fill in the mark's checksum."""
    with file.open("r+b") if isinstance(file, Path) else nullcontext(file) as stream:
        mark = _find(stream)
        assert mark is not None, "the writer left no mark"
        checksum = _checksum(stream, mark.offset)
        stream.seek(mark.offset)
        stream.write(checksum)


def sealed_kind(file: IO[bytes]) -> str | None:
    """The format that kimport wrote this file in. None if it did not, or if any byte has changed since."""
    mark = _find(file)
    return mark.kind if mark and mark.checksum == _checksum(file, mark.offset) else None


def _find(file: IO[bytes]) -> _Mark | None:
    for start in (0, max(file.seek(0, os.SEEK_END) - _REACH, 0)):
        file.seek(start)
        if found := _MARK.search(file.read(_REACH)):
            return _Mark(found[1].decode(), found[2], start + found.start(2))
    return None


def _checksum(file: IO[bytes], offset: int) -> bytes:
    """Of the whole file, as it was with a blank mark."""
    file.seek(0)
    total = 0
    while chunk := file.read(min(offset - file.tell(), _CHUNK_BYTES)):
        total = google_crc32c.extend(total, chunk)
    total = google_crc32c.extend(total, _BLANK)
    file.seek(offset + len(_BLANK))
    while chunk := file.read(_CHUNK_BYTES):
        total = google_crc32c.extend(total, chunk)
    return b"%08x" % total
