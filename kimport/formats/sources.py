"""What a caller passes as a model or as weights: a path or an open binary file."""

import io
import os
from pathlib import Path
from typing import IO

from kimport.errors import InputError
from kimport.formats.accounting import Reading, damage_reported
from kimport.formats.containers.blobs import CHUNK_BYTES, Blob, disk_blob, stream_blob, temporary_copy

Source = str | os.PathLike[str] | IO[bytes]


def existing_path(source: str | os.PathLike[str]) -> Path:
    """The path itself or, for the prefix that names a TensorFlow checkpoint, its index."""
    name = os.fsdecode(source)
    for candidate in (name, f"{name}.index") if name else ():
        if os.path.exists(candidate):
            return Path(candidate)
    advice = "kimport reads local files: download it first." if "://" in name else "Check the path."
    raise InputError(f"no such file or folder: {name!r}. {advice}")


def path_blob(path: Path, reading: Reading) -> Blob:
    if path.is_fifo():
        with damage_reported(str(path)), path.open("rb") as pipe:
            return _copied(str(path), pipe, reading)
    if not path.is_file():
        raise InputError(f"{path} is a device, not a file. Give a model's file or folder.")
    return disk_blob(path)


def open_file_blob(stream: IO[bytes], reading: Reading) -> Blob:
    """An open file is read from its start, and left open."""
    if not hasattr(stream, "read"):
        advice = " Wrap bytes in io.BytesIO." if isinstance(stream, bytes | bytearray) else ""
        raise InputError(f"expected a path or an open binary file, not {type(stream).__name__}.{advice}")
    try:
        is_binary = isinstance(stream.read(0), bytes)
    except (OSError, ValueError) as error:
        raise InputError(f'the open file cannot be read ({error}). Open it with mode "rb".') from error
    if not is_binary:
        raise InputError('the file is open in text mode. Open it with mode "rb".')
    name = str(path_of(stream) or "the open file")
    if isinstance(stream, io.BufferedReader | io.BufferedRandom | io.BytesIO) and stream.seekable():
        return stream_blob(name, stream)
    return _copied(name, stream, reading)


def path_of(stream: IO[bytes]) -> Path | None:
    """Where an open file lies, which is where its shards are."""
    raw = getattr(stream, "raw", stream)
    if isinstance(raw, io.FileIO) and isinstance(raw.name, str | os.PathLike) and os.path.isfile(raw.name):
        return Path(raw.name)
    return None


def _copied(name: str, stream: IO[bytes], reading: Reading) -> Blob:
    """Readers jump about, which a pipe cannot do and a compressed stream does slowly."""
    with damage_reported(name):
        if hasattr(stream, "seekable") and stream.seekable():
            stream.seek(0)
        copy = temporary_copy(name, iter(lambda: stream.read(CHUNK_BYTES), b""), reading)
    return stream_blob(name, copy)
