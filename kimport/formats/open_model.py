"""The one door for whatever holds a model: a path, a folder, a pipe or an open binary file."""

import io
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import IO

from kimport.errors import InputError, KimportError
from kimport.formats.accounting import MissingFileError, Reading, damage_reported
from kimport.formats.choose_reader import ModelReader
from kimport.formats.configs.keras_config import config_of
from kimport.formats.containers.blobs import Blob, chunks_of, disk_blob, stream_blob, temporary_copy
from kimport.formats.containers.folders import DiskFolder, Folder
from kimport.formats.folder_search import with_weights
from kimport.formats.model_file import Contents, ModelFile
from kimport.formats.signatures import kind_of, names_keras
from kimport.limits import DEFAULT_LIMITS, Limits
from kimport.provenance import File


@contextmanager
def open_model(
    source: File, weights: File | None = None, limits: Limits = DEFAULT_LIMITS
) -> Iterator[ModelFile]:
    """Arrays can be read until the context ends. `weights` takes the place of any in `source`."""
    with ExitStack() as open_files:
        reading = Reading(limits, open_files)
        file = _read(source, ModelReader(reading))
        limits.check("layers", _layer_count(file), "layers")  # before anything walks them all
        if weights is not None and not file.stored:
            weights_file = _read(weights, ModelReader(reading, weights_only=True))
            if weights_file.missing_weights:
                raise MissingFileError(weights_file.missing_weights)
            if weights_file.weights is None:
                advice = "Swap the two arguments." if file.config is None else "Give what save_weights wrote."
                raise InputError(f"the file given as weights is an architecture and holds none. {advice}")
            file = with_weights(file, weights_file)
        yield replace(file, paths=reading.paths)


def contents_of(path: Path) -> Contents | None:
    """None if it cannot be read, or is a pipe, which looking would empty."""
    if path.is_file():
        with suppress(KimportError):
            blob = disk_blob(path)
            if kind_of(blob.head) != "pickle" or names_keras(blob):
                with open_model(path) as file:
                    return file.contents
    return None


def _layer_count(file: ModelFile) -> int:
    layers = config_of(file.config or {}).get("layers")
    return len(layers) if isinstance(layers, list) else 0


def _read(source: File, reader: ModelReader) -> ModelFile:
    reading = reader.reading
    if isinstance(source, str | os.PathLike):
        named = _existing_path(source)
        if named.is_dir():
            return reader.search(DiskFolder(named, reading))
        blob, path = _path_blob(named, reading), named if named.is_file() else None
    else:
        blob, path = _open_file_blob(source, reading), _path_of(source)
    beside = Folder("the open file, which is in no folder")
    if path:
        reading.paths.append(path)
        if whole := reader.read_by_part(path, blob):
            return whole
        beside = DiskFolder(path.parent, reading)
    reading.source_bytes += blob.size
    return reader.read_file(blob, beside)


def _existing_path(source: str | os.PathLike[str]) -> Path:
    """The path itself or, for the prefix that names a TensorFlow checkpoint, its index."""
    name = os.fsdecode(source)
    for candidate in (name, f"{name}.index") if name else ():
        if os.path.exists(candidate):
            return Path(candidate)
    advice = "kimport reads local files: download it first." if "://" in name else "Check the path."
    raise InputError(f"no such file or folder: {name!r}. {advice}")


def _path_blob(path: Path, reading: Reading) -> Blob:
    if path.is_fifo():
        with damage_reported(str(path)), path.open("rb") as pipe:
            return _copied(str(path), pipe, reading)
    if not path.is_file():
        raise InputError(f"{path} is a device, not a file. Give a model's file or folder.")
    return disk_blob(path)


def _open_file_blob(stream: IO[bytes], reading: Reading) -> Blob:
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
    name = str(_path_of(stream) or "the open file")
    if isinstance(stream, io.BufferedReader | io.BufferedRandom | io.BytesIO) and stream.seekable():
        return stream_blob(name, stream)
    return _copied(name, stream, reading)


def _path_of(stream: IO[bytes]) -> Path | None:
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
        return temporary_copy(name, chunks_of(stream), reading)
