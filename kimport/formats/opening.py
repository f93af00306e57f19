"""Open whatever holds a model, and hand it to the reader of its format."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from kimport.formats import archives, keras_archive
from kimport.formats.blobs import digest_of
from kimport.formats.folders import DiskFolder
from kimport.formats.hdf5 import Hdf5File
from kimport.formats.json_config import as_architecture, training_config_of, writer_of
from kimport.formats.legacy_hdf5 import read_legacy
from kimport.formats.model_file import ModelFile, Writer
from kimport.formats.reading import Reading
from kimport.formats.search import with_weights
from kimport.formats.signatures import kind_of, unrecognised
from kimport.formats.sources import Source, existing_path, open_file_blob, path_blob, path_of
from kimport.formats.text_config import parse_config
from kimport.limits import DEFAULT_LIMITS, Limits

MAX_WRAPPINGS = 4


@contextmanager
def open_model(
    source: Source, weights: Source | None = None, limits: Limits = DEFAULT_LIMITS
) -> Iterator[ModelFile]:
    with ExitStack() as open_files:
        reading = Reading(limits, open_files)
        file = _read_source(source, reading)
        if weights is not None:
            file = with_weights(file, _read_source(weights, reading))
        yield file


def _read_source(source: Source, reading: Reading) -> ModelFile:
    path: Path | None
    if isinstance(source, str | os.PathLike):
        path = existing_path(source)
        if path.is_dir():
            return keras_archive.read_keras_folder(DiskFolder(path, reading), reading)
        blob = path_blob(path, reading)
    else:
        blob, path = open_file_blob(source, reading), path_of(source)
    reading.source_bytes += blob.size
    kind = kind_of(blob.head)
    if kind == "hdf5":
        file = Hdf5File(blob, reading)
        return read_legacy(file, digest_of(blob), reading.limits) or ModelFile(
            ".weights.h5", None, keras_archive.read_object_tree([file]), Writer(), Writer(), digest_of(blob)
        )
    if kind == "zip":
        return keras_archive.read_keras_folder(archives.open_zip(blob, reading), reading)
    if kind in ("json", "yaml"):
        language, data = parse_config(blob.read(reading.limits), blob.name, reading.limits)
        config = as_architecture(data, blob.name)
        return ModelFile(
            language, config, None, writer_of(config), Writer(), digest_of(blob), training_config_of(config)
        )
    raise unrecognised(blob)
