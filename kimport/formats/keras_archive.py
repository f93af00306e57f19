"""The format of Keras 2.11 and later: `.keras` archives and folders, `.weights.h5`, sharded weights."""

import re
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import msgspec

from kimport.errors import InvalidFileError
from kimport.formats.accounting import Reading, damage_reported, damaged
from kimport.formats.configs.keras_config import as_architecture, training_config_of, writer_of
from kimport.formats.configs.text_config import read_json
from kimport.formats.containers.blobs import Blob, digest_of
from kimport.formats.containers.folders import Folder
from kimport.formats.hdf5.checked_file import Hdf5File
from kimport.formats.model_file import ModelFile, ObjectTree, StoredArray, Writer
from kimport.formats.signatures import check_arrived

_CONFIG = "config.json"
_METADATA = "metadata.json"
RAW_INPUTS = "kimport_raw_inputs"  # a key of the metadata, which Keras passes over
_WEIGHTS = "model.weights.h5"
_FIRST_WEIGHTS = "variables.h5"  # Keras 2.11, which used this format for pickles
_SHARD_INDEX = "model.weights.json"
_PICKLED_WEIGHTS = "model.weights.npz"
_WEIGHT_FILES = (_WEIGHTS, _PICKLED_WEIGHTS, _SHARD_INDEX, _FIRST_WEIGHTS)  # the first that is there counts
SHARD = re.compile(r"(.+)_\d{5}\.weights\.h5")
FILES = (_CONFIG, _METADATA, _WEIGHTS, _SHARD_INDEX)


def is_keras_folder(folder: Folder) -> bool:
    has_weights = not folder.files.isdisjoint(_WEIGHT_FILES)
    return (_CONFIG in folder.files and has_weights) or folder.files == {_CONFIG, _METADATA}


def is_whole(folder: Folder) -> bool:
    """Whether it is an unpacked archive beyond doubt, and not just an architecture beside weights."""
    return {_CONFIG, _METADATA} <= folder.files and bool(folder.files & {_WEIGHTS, _SHARD_INDEX})


def is_shard(name: str, folder: Folder) -> bool:
    match = SHARD.fullmatch(name)
    return match is not None and f"{match[1]}.weights.json" in folder.files


def read_keras_folder(folder: Folder, reading: Reading) -> ModelFile:
    name = next((name for name in _WEIGHT_FILES if name in folder.files), _WEIGHTS)
    if name == _PICKLED_WEIGHTS:
        raise InvalidFileError(
            f"{folder.name} keeps its weights as a pickle in {_PICKLED_WEIGHTS}, which kimport never opens. "
            "If you trust it, load it in Keras and save it with the default weights format."
        )
    source = folder.file(_CONFIG)
    config = as_architecture(read_json(source, reading.limits), source.name)
    metadata = read_json(folder.file(_METADATA), reading.limits) if _METADATA in folder.files else None
    writer = writer_of(metadata if isinstance(metadata, dict) else config)
    weights = folder.file(name)
    shards = (
        _shards(read_json(weights, reading.limits), weights, folder) if name == _SHARD_INDEX else [weights]
    )
    tree = _read_shards(shards, reading)
    assets = _add_assets(tree, folder.folder("assets"), reading) if "assets" in folder.folders else []
    digest = digest_of(source, *shards, *assets)
    raw_inputs = metadata.get(RAW_INPUTS) if isinstance(metadata, dict) else None
    return ModelFile(
        ".keras archive",
        config,
        tree,
        writer,
        writer,
        digest,
        training_config_of(config),
        raw_inputs=raw_inputs,
    )


def read_sharded_weights(index: dict[str, Any], source: Blob, folder: Folder, reading: Reading) -> ModelFile:
    shards = _shards(index, source, folder)
    tree = _read_shards(shards, reading)
    return ModelFile("sharded .weights.h5", None, tree, Writer(), Writer(), digest_of(source, *shards))


def _shards(index: Any, source: Blob, folder: Folder) -> list[Blob]:
    with damage_reported(f"the weight_map of {source.name}"):
        entries = msgspec.convert(index["weight_map"], dict[str, str | list[str]]).values()
    names = {name for entry in entries for name in (entry if isinstance(entry, list) else [entry])}
    return [folder.file(name) for name in sorted(names)]


def _read_shards(shards: list[Blob], reading: Reading) -> ObjectTree:
    for shard in shards:
        check_arrived(shard)
    return read_object_tree([Hdf5File(shard, reading) for shard in shards])


def _parts(path: str) -> list[str]:
    return path.replace("\\", "/").split("/")  # Keras 2.15 on Windows joins names with backslashes


def has_object_tree(file: Hdf5File) -> bool:
    return any(_parts(path)[-1] == "vars" for path in file.paths)


def read_object_tree(files: list[Hdf5File]) -> ObjectTree:
    """One object's variables may be spread over several shards."""
    paths = [(file, path, _parts(path)) for file in files for path in file.paths]
    arrays = [file.array(path, "/".join(parts)) for file, path, parts in paths if parts[-2:-1] == ["vars"]]
    names = [(parts[:-1], file.text(path, "name")) for file, path, parts in paths if parts[-1] == "vars"]
    return object_tree_of(arrays, files[0].name if files else "the index of shards", names)


def object_tree_of(
    arrays: list[StoredArray], file_name: str, names: Iterable[tuple[list[str], str | None]] = ()
) -> ObjectTree:
    """From arrays named like `layers/dense/vars/0`, and the names of the objects at some paths."""
    root = ObjectTree()
    for path, name in names:
        owner = _descend(root, path)
        owner.name = owner.name or name
    variables: dict[ObjectTree, dict[str, StoredArray]] = defaultdict(dict)
    for array in arrays:
        *path, _, key = array.name.split("/")
        if variables[_descend(root, path)].setdefault(key, array) is not array:
            raise damaged(file_name, f"{array.name!r} is stored twice")
    for owner, owned in variables.items():
        owner.variables = _in_order(owned, owner, file_name)
    return root


def _descend(tree: ObjectTree, names: list[str]) -> ObjectTree:
    for name in names:
        if name not in tree.children:
            tree.children[name] = ObjectTree()
        tree = tree.children[name]
    return tree


def _in_order(variables: dict[str, StoredArray], owner: ObjectTree, file_name: str) -> list[StoredArray]:
    """By number. A custom layer may store further arrays under names, which follow."""
    numbers = [str(index) for index in range(sum(key.isdigit() for key in variables))]
    for number in numbers:
        if number not in variables:
            group = next(iter(variables.values())).name.rpartition("/")[0]
            raise damaged(
                file_name, f"the weight '{group}/{number}' of layer {owner.name or group!r} is missing"
            )
    return [variables[key] for key in numbers + sorted(variables.keys() - set(numbers))]


def _add_assets(tree: ObjectTree, folder: Folder, reading: Reading, depth: int = 1) -> list[Blob]:
    reading.limits.check("config_depth", depth, f"the depth of folders at {folder.name}")
    reading.count_members(len(folder.files) + len(folder.folders), folder.name)
    blobs = []
    for name in sorted(folder.files):
        if not name.startswith("."):
            blobs.append(folder.file(name))
            reading.count_bytes(blobs[-1].size, "all assets")
            tree.assets[name] = blobs[-1].read(reading.limits)
    for name in sorted(folder.folders):
        blobs += _add_assets(_descend(tree, _parts(name)), folder.folder(name), reading, depth + 1)
    return blobs
