"""Open whatever holds a model."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace

from kimport.errors import InputError
from kimport.formats.accounting import MissingFileError, Reading
from kimport.formats.choose_reader import Dispatcher
from kimport.formats.containers.folders import ArchiveFolder, DiskFolder
from kimport.formats.folder_search import with_weights
from kimport.formats.model_file import ModelFile
from kimport.formats.model_folders import read_by_part
from kimport.formats.sources import Source, existing_path, open_file_blob, path_blob, path_of
from kimport.limits import DEFAULT_LIMITS, Limits


@contextmanager
def open_model(
    source: Source, weights: Source | None = None, limits: Limits = DEFAULT_LIMITS
) -> Iterator[ModelFile]:
    """Arrays can be read until the context ends. `weights` takes the place of any in `source`."""
    with ExitStack() as open_files:
        reading = Reading(limits, open_files)
        file = _read(source, Dispatcher(reading))
        limits.check("layers", _layer_count(file), "layers")  # before anything walks them all
        if weights is not None:
            weights_file = _read(weights, Dispatcher(reading, weights_only=True))
            if weights_file.missing_weights:
                raise MissingFileError(weights_file.missing_weights)
            if weights_file.weights is None:
                advice = "Swap the two arguments." if file.config is None else "Give what save_weights wrote."
                raise InputError(f"the file given as weights is an architecture and holds none. {advice}")
            file = with_weights(file, weights_file)
        yield replace(file, paths=reading.paths)


def _layer_count(file: ModelFile) -> int:
    config = (file.config or {}).get("config")
    layers = config.get("layers") if isinstance(config, dict) else config
    return len(layers) if isinstance(layers, list) else 0


def _read(source: Source, dispatcher: Dispatcher) -> ModelFile:
    reading = dispatcher.reading
    if isinstance(source, str | os.PathLike):
        named = existing_path(source)
        if named.is_dir():
            return dispatcher.search(DiskFolder(named, reading))
        blob, path = path_blob(named, reading), named if named.is_file() else None
    else:
        blob, path = open_file_blob(source, reading), path_of(source)
    if path:
        reading.paths.append(path)
    if path and (whole := read_by_part(path, blob, dispatcher)):
        return whole
    reading.source_bytes += blob.size
    beside = (
        DiskFolder(path.parent, reading) if path else ArchiveFolder("the open file, which is in no folder")
    )
    return dispatcher.read_file(blob, beside)
