"""Sort a project's files by what they hold, going by their names and first bytes, within a time limit."""

import os
import re
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from kimport.errors import KimportError
from kimport.formats.containers.blobs import disk_blob
from kimport.formats.folder_search import MODEL_SUFFIXES, NOT_THE_PROJECT
from kimport.formats.keras_archive import SHARD
from kimport.formats.model_collection import is_one_model
from kimport.formats.signatures import kind_of, names_keras

_MODEL_FOLDER_FILES = {"saved_model.pb", "keras_metadata.pb", "config.json", "model.json"}
# These are never opened: a project may have a million.
_DATA = re.compile(
    r"\.(jpe?g|png|gif|bmp|tiff?|webp|svg|wav|mp[34]|avi|flac|dcm|csv|tsv|np[yz]|mat|xml|html|md)"
)
_OF_KERAS = re.compile(rb"keras|tensorflow", re.IGNORECASE)
_OF_MODELS = re.compile(
    rb"Sequential|Model\b|Layer\b|applications|(?:load|save)_(?:weights|model)|Lambda|\bK\."
)
_OF_CONFIGS = re.compile(rb"class_name|modelTopology|weight_map|keras|\"layers\"|layers:")
_LARGEST_BYTES = 64 << 20  # of a script, an archive or a pickle that is looked into


class Clock:
    def __init__(self, seconds: float) -> None:
        self._end = time.monotonic() + seconds
        self.ran_out = False  # whether that cut something short

    @property
    def left(self) -> float:
        return self._end - time.monotonic()

    def is_up(self) -> bool:
        self.ran_out |= self.left < 0
        return self.left < 0


@dataclass
class ProjectFiles:
    models: list[Path] = field(default_factory=list)  # what may be a model, or its weights
    configs: list[Path] = field(default_factory=list)  # JSON or YAML that may be an architecture
    scripts: list[Path] = field(default_factory=list)
    packed: list[Path] = field(default_factory=list)  # other pickles, and archives
    texts: list[Path] = field(default_factory=list)  # what may hold class names


def find_files(root: Path, clock: Clock, *, deep: bool = True) -> ProjectFiles:
    """The least deep come first. Links to folders are not followed."""
    found, folders = ProjectFiles(), [root]
    for folder in folders:
        entries = sorted(_entries(folder, clock), key=lambda entry: entry.name)
        if folder != root and _is_model_folder(folder, entries):
            found.models.append(folder)
            continue
        for entry in entries:
            if clock.is_up():
                return found
            with suppress(OSError, KimportError):
                if entry.is_dir(follow_symlinks=False):
                    folders += [folder / entry.name] if deep else []
                elif entry.is_file():
                    _sort(folder / entry.name, found)
    return found


def _entries(folder: Path, clock: Clock) -> Iterator[os.DirEntry[str]]:
    with suppress(OSError), os.scandir(folder) as entries:
        for entry in entries:
            if clock.is_up():
                return
            is_data = _DATA.fullmatch(os.path.splitext(entry.name)[1].lower())
            if not is_data and not NOT_THE_PROJECT.fullmatch(entry.name):
                yield entry


def _is_model_folder(folder: Path, entries: list[os.DirEntry[str]]) -> bool:
    with suppress(KimportError):
        return any(entry.name in _MODEL_FOLDER_FILES for entry in entries) and is_one_model(folder)
    return False


def _sort(path: Path, found: ProjectFiles) -> None:
    suffix = path.suffix.lower()
    if suffix in (".txt", ".names"):
        found.texts.append(path)
        return
    if suffix in (*MODEL_SUFFIXES, ".safetensors", ".index"):
        found.models += [] if SHARD.fullmatch(path.name) else [path]
        return
    blob = disk_blob(path)
    if suffix in (".py", ".ipynb"):
        text = path.read_bytes() if blob.size <= _LARGEST_BYTES else b""
        # A script may get its network from another, and name only the weights.
        if _OF_MODELS.search(text) and (_OF_KERAS.search(text) or b"_weights" in text):
            found.scripts.append(path)
        return
    kind = kind_of(blob.head)
    if kind == "hdf5" or (kind == "pickle" and names_keras(blob) and b"Tokenizer" not in blob.head):
        found.models.append(path)
    elif kind == "json" or (kind == "yaml" and suffix in (".yaml", ".yml")):
        is_config = _OF_CONFIGS.search(blob.head) and b"Tokenizer" not in blob.head
        (found.configs if is_config else found.texts).append(path)
    elif kind not in (None, "yaml") and blob.size <= _LARGEST_BYTES:
        found.packed.append(path)
