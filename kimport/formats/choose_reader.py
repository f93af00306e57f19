"""Hand a file or a folder to the reader of its format."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from kimport.errors import InvalidFileError, KimportError
from kimport.formats import keras_archive
from kimport.formats.accounting import NotAModelError, Reading
from kimport.formats.configs.keras_config import as_architecture, training_config_of, writer_of
from kimport.formats.configs.text_config import parse_config
from kimport.formats.containers import archives
from kimport.formats.containers.blobs import Blob, digest_of
from kimport.formats.containers.folders import DiskFolder, Folder
from kimport.formats.folder_search import (
    MODEL_SUFFIXES,
    Candidate,
    choose,
    files_to_try,
    folders_to_search,
    is_model,
)
from kimport.formats.hdf5.checked_file import Hdf5File
from kimport.formats.legacy_hdf5 import read_legacy
from kimport.formats.model_file import ModelFile, Writer
from kimport.formats.signatures import (
    check_arrived,
    check_not_foreign,
    is_stored,
    kind_of,
    names_keras,
    unrecognised,
)
from kimport.formats.tfjs.layers_model import is_tfjs, read_tfjs

_MAX_WRAPPINGS = 4
_MAX_SEARCH_DEPTH = 8
_LATEST_CHECKPOINT = re.compile(rb'model_checkpoint_path: "(?:.*[/\\])?(.*)"')
_TENSORFLOW_FILES = ("saved_model.pb", "keras_metadata.pb", "fingerprint.pb", "checkpoint")
_CHECKPOINT_FILE = re.compile(r"(.+)\.(index|data-\d{5}-of-\d{5})")


@dataclass(frozen=True)
class ModelReader:
    reading: Reading
    weights_only: bool = False
    wrappings: int = 0

    def read_file(self, blob: Blob, beside: Folder) -> ModelFile:
        if is_stored(blob):
            if self.weights_only:
                raise NotAModelError(f"{blob.name} is a whole model that kimport stored. Load it by itself.")
            return ModelFile("kimport", None, None, Writer(), Writer(), digest_of(blob), stored=blob)
        kind = kind_of(blob.head)
        if kind is None:
            check_arrived(blob)
            raise unrecognised(blob)
        if kind == "hdf5":
            return self._read_hdf5(blob)
        if kind in ("json", "yaml"):
            return self._read_text(blob, beside)
        if self.wrappings == _MAX_WRAPPINGS:
            raise InvalidFileError(
                f"{blob.name} is nested in more than {_MAX_WRAPPINGS} archives. Unpack it first."
            )
        inner = replace(self, wrappings=self.wrappings + 1)
        if kind in archives.DECOMPRESSORS:
            return inner.read_file(archives.decompress(blob, self.reading), beside)
        if kind == "pickle":
            return inner._read_pickle(blob, beside)
        archive = (archives.open_zip if kind == "zip" else archives.open_tar)(blob, self.reading)
        check_not_foreign(archive)
        return replace(inner.search(archive), digest=digest_of(blob))

    def _read_pickle(self, blob: Blob, beside: Folder) -> ModelFile:
        from kimport.formats.pickles.keras_models import read_model
        from kimport.formats.pickles.values import Pickle

        found = read_model(Pickle(blob, self.reading), digest_of(blob))
        if isinstance(found, ModelFile):
            return found
        file = self.read_file(found, beside)
        return replace(file, format=f"pickled {file.format}", digest=digest_of(blob))

    def _read_hdf5(self, blob: Blob) -> ModelFile:
        file = Hdf5File(blob, self.reading)
        if legacy := read_legacy(file, digest_of(blob), self.reading.limits):
            return legacy
        if keras_archive.has_object_tree(file):
            tree = keras_archive.read_object_tree([file])
            return ModelFile(".weights.h5", None, tree, Writer(), Writer(), digest_of(blob))
        contents = ", ".join(repr(path[:40]) for path in list(file.paths)[1:6]) or "nothing"
        raise NotAModelError(
            f"{blob.name} is an HDF5 file but not a Keras model: it has no model_config and no weights, and "
            f"holds {contents}. Give the file that model.save() wrote."
        )

    def _read_text(self, blob: Blob, beside: Folder) -> ModelFile:
        language, data = parse_config(blob.read(self.reading.limits), blob.name, self.reading.limits)
        if is_tfjs(data):
            return read_tfjs(data, blob, beside, self.reading)
        if isinstance(data, dict) and "weight_map" in data:
            return keras_archive.read_sharded_weights(data, blob, beside, self.reading)
        config = as_architecture(data, blob.name)
        training = training_config_of(config)
        return ModelFile(language, config, None, writer_of(config), Writer(), digest_of(blob), training)

    def _read_checkpoint(self, folder: Folder, prefix: str) -> ModelFile:
        from kimport.formats.tensorflow.checkpoint import read_checkpoint

        return read_checkpoint(folder, prefix, self.reading)

    def read_by_part(self, path: Path, blob: Blob) -> ModelFile | None:
        """Any file of a model that is a folder stands for the whole. None if the file stands alone.

        The formats fix these names, so here names do count.
        """
        kind, folder = kind_of(blob.head), DiskFolder(path.parent, self.reading)
        if path.name in keras_archive.FILES and not self.weights_only and keras_archive.is_whole(folder):
            return self._read_model_folder(folder)
        if kind not in (None, "json", "yaml") or is_stored(blob):
            return None
        outer = path.absolute().parent
        is_inside = outer.name in ("variables", "assets") and (outer.parent / "saved_model.pb").is_file()
        if is_inside and kind != "json":
            return self._read_model_folder(DiskFolder(outer.parent, self.reading))
        if path.name in _TENSORFLOW_FILES:
            if is_model(folder):
                return self._read_model_folder(folder)
            if len(prefixes := self._checkpoints(folder)) == 1:
                return self._read_checkpoint(folder, prefixes[0])
        if match := _CHECKPOINT_FILE.fullmatch(path.name):
            return self._read_checkpoint(folder, match[1])
        return self._read_by_shard(path.name, folder)

    def _read_by_shard(self, name: str, folder: Folder) -> ModelFile | None:
        """Raw weights have no signature; a TensorFlow.js manifest beside them names them."""
        if not (name.endswith(".bin") or "shard" in name):
            return None
        for candidate in sorted(other for other in folder.files if other.endswith(".json")):
            text = b""
            with suppress(KimportError):
                text = folder.file(candidate).read(self.reading.limits)
            if b'"weightsManifest"' in text and name.encode(errors="replace") + b'"' in text:
                return self.read_file(folder.file(candidate), folder)
        return None

    def _read_model_folder(self, folder: Folder) -> ModelFile:
        if keras_archive.is_keras_folder(folder):
            return keras_archive.read_keras_folder(folder, self.reading)
        if self.weights_only and "variables" in folder.folders:
            return self._read_checkpoint(folder.folder("variables"), "variables")
        from kimport.formats.tensorflow.saved_model import read_saved_model

        return read_saved_model(folder, self.reading)

    def _checkpoints(self, folder: Folder) -> list[str]:
        """Their prefixes; only the latest where TensorFlow noted which that is."""
        prefixes = sorted(name.removesuffix(".index") for name in folder.files if name.endswith(".index"))
        if len(prefixes) > 1 and "checkpoint" in folder.files:
            latest = _LATEST_CHECKPOINT.match(folder.file("checkpoint").head)
            if latest and (prefix := latest[1].decode(errors="replace")) in prefixes:
                return [prefix]
        return prefixes

    def search(self, folder: Folder) -> ModelFile:
        if is_model(folder):
            return self._read_model_folder(folder)
        return choose(self._levels(folder), folder.name, weights_only=self.weights_only)

    def _levels(self, folder: Folder) -> Iterator[list[Candidate]]:
        """What might be a model, one depth of folders after another."""
        level = [folder]
        for _ in range(_MAX_SEARCH_DEPTH):
            yield [candidate for each in level for candidate in self._candidates(each)]
            level = [
                parent.folder(name)
                for parent in level
                if not is_model(parent)
                for name in folders_to_search(parent)
            ]

    def _candidates(self, folder: Folder) -> Iterator[Candidate]:
        self.reading.count_members(len(folder.files) + len(folder.folders), folder.name)
        if is_model(folder):
            yield folder.name, partial(self._read_model_folder, folder)
            return
        for prefix in self._checkpoints(folder):
            yield f"{folder.name}/{prefix}", partial(self._read_checkpoint, folder, prefix)
        for name in files_to_try(folder):
            yield f"{folder.name}/{name}", partial(self._read_candidate, folder, name)

    def _read_candidate(self, folder: Folder, name: str) -> ModelFile:
        known = len(self.reading.paths)
        try:
            blob = folder.file(name)
            kind = kind_of(blob.head)
            if name.endswith(MODEL_SUFFIXES) or len(folder.files) == 1:
                check_arrived(blob)
            elif (
                (kind == "pickle" and not names_keras(blob))
                or kind is None
                or (kind == "yaml" and not name.endswith((".yaml", ".yml")))
            ):  # it may hold gigabytes of data
                raise NotAModelError(f"{blob.name} is not a model")
            return self.read_file(blob, folder)
        except KimportError:
            del self.reading.paths[known:]  # it only lies beside the model, as an earlier result may
            raise
