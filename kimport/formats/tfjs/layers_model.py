"""TensorFlow.js layers models: model.json, and shards that hold the weights end to end."""

import bisect
import itertools
import math
from dataclasses import replace
from typing import Any, Literal

import msgspec
import numpy as np
from numpy.typing import NDArray

from kimport.errors import UnsupportedError
from kimport.formats.accounting import MissingFileError, Reading, damage_reported, damaged, truncated
from kimport.formats.configs.keras_config import as_architecture, writer_of
from kimport.formats.containers.blobs import Blob, digest_of
from kimport.formats.containers.folders import Folder
from kimport.formats.keras_archive import object_tree_of
from kimport.formats.model_file import ModelFile, NamedArrays, StoredArray, Weights
from kimport.formats.signatures import check_arrived


class _Quantization(msgspec.Struct, frozen=True):
    dtype: Literal["uint8", "uint16", "float16"]
    scale: float | None = None
    min: float | None = None


class _Weight(msgspec.Struct, frozen=True):
    name: str
    shape: tuple[int, ...]
    dtype: Literal["float32", "int32", "bool"]
    quantization: _Quantization | None = None

    @property
    def stored_dtype(self) -> np.dtype[Any]:
        return np.dtype(self.quantization.dtype if self.quantization else self.dtype).newbyteorder("<")

    @property
    def stored_bytes(self) -> int:
        return math.prod(self.shape) * self.stored_dtype.itemsize


class _Group(msgspec.Struct, frozen=True):
    paths: list[str]
    weights: list[_Weight]


def is_tfjs(data: object) -> bool:
    return isinstance(data, dict) and ("modelTopology" in data or "weightsManifest" in data)


def read_tfjs(data: dict[str, Any], source: Blob, folder: Folder, reading: Reading) -> ModelFile:
    topology = data.get("modelTopology")
    if data.get("format") == "graph-model" or (isinstance(topology, dict) and "node" in topology):
        raise UnsupportedError(
            f"{source.name} is a TensorFlow.js graph model: a TensorFlow graph with no Keras config, which "
            "kimport never runs. Use the layers model or the Keras file that it was made from, or convert it "
            "with tf2onnx --tfjs."
        )
    if topology is not None and not isinstance(topology, dict):
        raise damaged(source.name, "its modelTopology is not a JSON object")
    # The Python converter keeps the attributes of an HDF5 file; TensorFlow.js writes the config itself.
    config = as_architecture(topology.get("model_config", topology), source.name) if topology else None
    writer = writer_of((config or {}) | (topology or {}))
    with damage_reported(f"the weightsManifest of {source.name}"):
        groups = msgspec.convert(data.get("weightsManifest") or [], list[_Group])
    try:
        shards, missing = [[folder.file(path) for path in group.paths] for group in groups], None
    except MissingFileError as error:
        if config is None:
            raise
        shards, missing = [], str(error)
    pairs = zip(groups, shards, strict=False)
    arrays = [array for group, files in pairs for array in _arrays(group, files, source, reading)]
    if config and (writer.version or "").startswith("tfjs"):
        from kimport.formats.tfjs.respelling import respell

        with damage_reported(f"the config in {source.name}"):
            respell(config, {weight.name: weight.shape for group in groups for weight in group.weights})
    training = data.get("trainingConfig") or (topology or {}).get("training_config")
    return ModelFile(
        format="TensorFlow.js",
        config=config,
        weights=_weights(arrays, source) if "weightsManifest" in data and not missing else None,
        writer=writer,
        weights_writer=writer,
        digest=digest_of(source, *itertools.chain(*shards)),
        training_config=training if isinstance(training, dict) else None,
        missing_weights=missing,
    )


def _weights(arrays: list[StoredArray], source: Blob) -> Weights:
    named: dict[str, StoredArray] = {}
    for array in arrays:
        if named.setdefault(array.name, array) is not array:
            raise damaged(source.name, f"it lists the weight {array.name!r} twice")
    if arrays and all(name.split("/")[-2:-1] == ["vars"] for name in named):  # converted from .keras
        return replace(object_tree_of(arrays, source.name), has_empty_groups=False)
    return NamedArrays(named)


def _arrays(group: _Group, shards: list[Blob], source: Blob, reading: Reading) -> list[StoredArray]:
    reading.count_members(len(group.paths) + len(group.weights), source.name)
    if len(set(group.paths)) < len(group.paths):
        raise damaged(source.name, "it lists a shard twice")
    ends = list(itertools.accumulate(shard.size for shard in shards))
    size = ends[-1] if ends else 0
    arrays, offset = [], 0
    for weight in group.weights:
        what = f"the weight {weight.name!r} in {source.name}"
        reading.declare_array(what, weight.shape, np.dtype(weight.dtype).itemsize, size)
        packing = weight.quantization
        if packing and packing.dtype != "float16" and (packing.scale is None or packing.min is None):
            raise damaged(what, "its quantization has no scale and min")
        arrays.append(_array(weight, offset, shards, ends))
        offset += weight.stored_bytes
    if offset != size:
        raise _wrong_size(shards, offset, source)
    return arrays


def _wrong_size(shards: list[Blob], expected: int, source: Blob) -> Exception:
    for shard in shards:
        check_arrived(shard)
    size = sum(shard.size for shard in shards)
    # All shards but the last have one size, so with three or more the odd one shows.
    full = max((shard.size for shard in shards), default=0)
    odd = [shard for shard in shards[:-1] if shard.size != full] or shards[-1:]
    name = " or ".join(shard.name for shard in (shards if len(shards) == 2 else odd[:3])) or source.name
    detail = f"the shards of its group have {size:,} bytes, and {source.name} declares {expected:,}"
    return truncated(name, detail) if size < expected else damaged(name, detail)


def _array(weight: _Weight, offset: int, shards: list[Blob], ends: list[int]) -> StoredArray:
    def read() -> NDArray[Any]:
        data = np.empty(weight.stored_bytes, np.uint8)
        done = 0
        while done < len(data):
            index = bisect.bisect_right(ends, offset + done)
            left = ends[index] - offset - done
            shards[index].read_into(data[done : done + left].data, shards[index].size - left)
            done += left
        return _decoded(data.view(weight.stored_dtype), weight).reshape(weight.shape)

    return StoredArray(weight.name, weight.shape, np.dtype(weight.dtype), read)


def _decoded(values: NDArray[Any], weight: _Weight) -> NDArray[Any]:
    packing = weight.quantization
    with np.errstate(all="ignore"):
        if packing and packing.dtype != "float16":
            # In float64, as JavaScript computes it.
            values = values * np.float64(packing.scale) + np.float64(packing.min)
            values = values if weight.dtype == "float32" else np.floor(values + 0.5)
        return values.astype(weight.dtype, copy=False)
