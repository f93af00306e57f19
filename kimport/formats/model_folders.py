"""Any file of a model that is a folder stands for the whole model."""

import re
from contextlib import suppress
from pathlib import Path

from kimport.errors import KimportError
from kimport.formats import keras_archive
from kimport.formats.choose_reader import Dispatcher
from kimport.formats.containers.blobs import Blob
from kimport.formats.containers.folders import DiskFolder
from kimport.formats.model_file import ModelFile
from kimport.formats.signatures import kind_of

_TENSORFLOW_FILES = ("saved_model.pb", "keras_metadata.pb", "fingerprint.pb", "checkpoint")
_CHECKPOINT_FILE = re.compile(r"(.+)\.(index|data-\d{5}-of-\d{5})")


def read_by_part(path: Path, blob: Blob, dispatcher: Dispatcher) -> ModelFile | None:
    """None if the file stands alone. The formats fix these names, so here names do count."""
    kind = kind_of(blob.head)
    folder = DiskFolder(path.parent, dispatcher.reading)
    if path.name in keras_archive.FILES and not dispatcher.weights_only and keras_archive.is_whole(folder):
        return dispatcher.search(folder)
    if kind not in (None, "json", "yaml"):
        return None
    outer = path.absolute().parent
    if (
        outer.name in ("variables", "assets")
        and kind != "json"
        and (outer.parent / "saved_model.pb").is_file()
    ):
        return dispatcher.search(DiskFolder(outer.parent, dispatcher.reading))
    if path.name in _TENSORFLOW_FILES and (whole := dispatcher.read_folder(folder)):
        return whole
    if match := _CHECKPOINT_FILE.fullmatch(path.name):
        return dispatcher.read_checkpoint(folder, match[1])
    return _read_by_shard(path.name, folder, dispatcher)


def _read_by_shard(name: str, folder: DiskFolder, dispatcher: Dispatcher) -> ModelFile | None:
    """Raw weights have no signature; a TensorFlow.js manifest beside them names them."""
    if not (name.endswith(".bin") or "shard" in name):
        return None
    for candidate in sorted(other for other in folder.files if other.endswith(".json")):
        text = b""
        with suppress(KimportError):
            text = folder.file(candidate).read(dispatcher.reading.limits)
        if b'"weightsManifest"' in text and name.encode(errors="replace") + b'"' in text:
            return dispatcher.read_file(folder.file(candidate), folder)
    return None
