"""Hand a file or a folder to the reader of its format."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

from kimport.errors import InvalidFileError, KimportError
from kimport.formats import keras_archive
from kimport.formats.accounting import NotAModelError, Reading
from kimport.formats.configs.json_config import as_architecture, training_config_of, writer_of
from kimport.formats.configs.text_config import parse_config
from kimport.formats.containers import archives
from kimport.formats.containers.blobs import Blob, digest_of
from kimport.formats.containers.folders import Folder
from kimport.formats.folder_search import Candidate, choose
from kimport.formats.hdf5.checked_file import Hdf5File
from kimport.formats.legacy_hdf5 import read_legacy
from kimport.formats.model_file import ModelFile, Writer
from kimport.formats.signatures import check_arrived, check_not_foreign, is_stored, kind_of, unrecognised
from kimport.formats.tfjs.layers_model import is_tfjs, read_tfjs

_MAX_WRAPPINGS = 4
_MAX_SEARCH_DEPTH = 8
_LATEST_CHECKPOINT = re.compile(rb'model_checkpoint_path: "(?:.*[/\\])?(.*)"')
# Files so named should be models, so it matters if they are not.
_MODEL_SUFFIXES = (".h5", ".hdf5", ".keras")


@dataclass(frozen=True)
class Dispatcher:
    reading: Reading
    weights_only: bool = False
    wrappings: int = 0

    def read_file(self, blob: Blob, beside: Folder) -> ModelFile:
        if is_stored(blob.head) and not self.weights_only:
            blob.verify()
            return ModelFile(
                "kimport", None, None, Writer(), Writer(), digest_of(blob), open_stored=blob.open
            )
        kind = kind_of(blob.head)
        if kind is None:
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
        archive = (archives.open_zip if kind == "zip" else archives.open_tar)(blob, self.reading)
        check_not_foreign(archive)
        return replace(inner.search(archive), digest=digest_of(blob))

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

    def read_checkpoint(self, folder: Folder, prefix: str) -> ModelFile:
        from kimport.formats.tensorflow.checkpoint import read_checkpoint

        return read_checkpoint(folder, prefix, self.reading)

    def read_folder(self, folder: Folder) -> ModelFile | None:
        """None unless the folder is itself a model, or the checkpoints of one."""
        if _is_model(folder):
            return self._read_model_folder(folder)
        prefixes = self._checkpoints(folder)
        return self.read_checkpoint(folder, prefixes[0]) if len(prefixes) == 1 else None

    def _read_model_folder(self, folder: Folder) -> ModelFile:
        if keras_archive.is_keras_folder(folder):
            return keras_archive.read_keras_folder(folder, self.reading)
        if self.weights_only and "variables" in folder.folders:
            return self.read_checkpoint(folder.folder("variables"), "variables")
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
        if _is_model(folder):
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
                if not _is_model(parent)
                for name in sorted(parent.folders)
                if not name.startswith((".", "__MACOSX"))
            ]

    def _candidates(self, folder: Folder) -> Iterator[Candidate]:
        self.reading.count_members(len(folder.files) + len(folder.folders), folder.name)
        if _is_model(folder):
            yield folder.name, partial(self._read_model_folder, folder)
            return
        for prefix in self._checkpoints(folder):
            yield f"{folder.name}/{prefix}", partial(self.read_checkpoint, folder, prefix)
        for name in sorted(folder.files):
            if not name.startswith(".") and not keras_archive.is_shard(name, folder):
                yield f"{folder.name}/{name}", partial(self._read_candidate, folder, name)

    def _read_candidate(self, folder: Folder, name: str) -> ModelFile:
        known = len(self.reading.paths)
        try:
            return self._read_if_model(folder, name)
        except KimportError:
            del self.reading.paths[known:]  # it only lies beside the model, as an earlier result may
            raise

    def _read_if_model(self, folder: Folder, name: str) -> ModelFile:
        blob = folder.file(name)
        kind = kind_of(blob.head)
        if name.endswith(_MODEL_SUFFIXES) or len(folder.files) == 1:
            check_arrived(blob)
        # Notes and logs can look like YAML.
        elif kind is None or (kind == "yaml" and not name.endswith((".yaml", ".yml"))):
            raise NotAModelError(f"{blob.name} is not a model")
        return self.read_file(blob, folder)


def _is_model(folder: Folder) -> bool:
    return keras_archive.is_keras_folder(folder) or bool(
        folder.files & {"saved_model.pb", "keras_metadata.pb"}
    )
