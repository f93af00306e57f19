"""kimport's own format: one safetensors file. docs/stored-format.md specifies it."""

import io
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import safetensors
import safetensors.numpy

from kimport.errors import InvalidFileError, UnsupportedError, plain_cause
from kimport.formats.alignment import aligned_kernel, aligned_zeros
from kimport.formats.containers.blobs import Blob, disk_blob
from kimport.formats.signatures import is_stored
from kimport.graph import FLOATS, Array, Params
from kimport.graph.values import numpy_dtype
from kimport.layers import records
from kimport.layers.base import join_path
from kimport.layers.failures import MALFORMED
from kimport.layers.model_graph import Lowered
from kimport.layers.network import Network
from kimport.limits import Limits
from kimport.provenance import LAYOUTS, Reference, Source
from kimport.writing.atomic import output_path
from kimport.writing.marks import blank_mark, seal, sealed_kind
from kimport.writing.overwriting import FileIdentity, identities, writing

FORMAT_VERSION = 2
_KIND = "safetensors"
_KEY = "kimport"
_LENGTH_BYTES = 8  # of the number that a safetensors file starts with
_DTYPES = {"BOOL": "bool", "BF16": "bfloat16", "C64": "complex64"} | {
    f"{kind[0].upper()}{bits}": f"{kind}{bits}"
    for kind in ("float", "int", "uint")
    for bits in (8, 16, 32, 64)
}


class _Versioned(msgspec.Struct):
    format_version: int
    checksum: str | None = None  # from version 2 on


class _Header(_Versioned, kw_only=True):
    network: Any
    layout: str
    dtype: str
    source: Source
    # For the inputs, then the outputs: each array's tensor name, or the nested lists of a string array.
    reference: tuple[list[Any], list[Any]] | None = None


@dataclass(frozen=True)
class StoredModel:
    network: Network
    layout: str
    dtype: str
    source: Source
    reference: Reference | None
    tensors: dict[str, Array]  # named `layer path/weight`


def write(
    path: str | os.PathLike[str], model: StoredModel, loaded_from: frozenset[FileIdentity], overwrite: bool
) -> None:
    tensors, metadata = _encoded(model, own=None)
    # Saving back to the stored file that was loaded updates it: all of it is in memory.
    updated = loaded_from & identities([output_path(path)])
    if updated and not is_stored(disk_blob(Path(path))):
        updated = frozenset()
    with writing(path, _KIND, loaded_from - updated, overwrite, lambda _: bool(updated)) as draft:
        draft.touch()
        mode = draft.stat().st_mode  # safetensors would leave the file readable by its owner alone
        try:
            safetensors.numpy.save_file(tensors, draft, metadata)
        except safetensors.SafetensorError as error:
            raise OSError(str(error)) from error
        draft.chmod(mode)
        seal(draft)


def to_bytes(model: StoredModel, own: list[Any]) -> bytes:
    """For a pickle. The user's own code is added to `own`, which `read` then needs."""
    file = io.BytesIO(safetensors.numpy.save(*_encoded(model, own)))
    seal(file)
    return file.getvalue()


def _encoded(model: StoredModel, own: list[Any] | None) -> tuple[dict[str, Array], dict[str, str]]:
    """The tensors and the metadata."""
    tensors, source = dict(model.tensors), model.source

    def hold(name: str, array: Array) -> Any:
        if array.dtype.kind in "OSUT":
            return array.astype(np.dtypes.StringDType()).tolist()
        tensors[name] = array
        return name

    held = None
    if model.reference is not None:
        inputs, outputs = (
            [hold(f"@{side}_{i}", np.asarray(x)) for i, x in enumerate(arrays)]
            for side, arrays in zip(("input", "output"), model.reference, strict=True)
        )
        held = (inputs, outputs)
    header = _Header(
        FORMAT_VERSION,
        blank_mark(_KIND),
        network=_without_source_paths(records.encode(model.network, own)),
        layout=model.layout,
        dtype=model.dtype,
        source=msgspec.structs.replace(source, training_config=_without_source_paths(source.training_config)),
        reference=held,
    )
    # safetensors writes a transposed view scrambled, and several metadata keys in varying order.
    contiguous = {name: np.asarray(array, order="C") for name, array in tensors.items()}
    return contiguous, {_KEY: msgspec.json.encode(header).decode()}


def _without_source_paths(data: Any) -> Any:
    """A function's bytecode, in a layer or as a loss, names the file that its author wrote it in."""
    if isinstance(data, list):
        return [_without_source_paths(item) for item in data]
    if not isinstance(data, dict):
        return data
    if isinstance(data.get("code"), str):
        from kimport.lambdas.source_paths import without_source_path  # slow to import

        data = data | {"code": without_source_path(data["code"])}
    return {key: _without_source_paths(item) for key, item in data.items()}


def read(blob: Blob, limits: Limits, own: Sequence[Any] = ()) -> StoredModel:
    try:
        text, tensors, is_intact = _read_safetensors(blob)
        limits.check("config_bytes", len(text), "bytes in the layer graph")
        _check_version(msgspec.json.decode(text, type=_Versioned), is_intact)
        header = msgspec.json.decode(text, type=_Header)
        network, reference = records.decode(header.network, own), None
        if not isinstance(network, Network) or not network.input_layers:
            raise InvalidFileError("the file's layer graph is no model")
        if header.layout not in LAYOUTS or header.dtype not in FLOATS:
            raise InvalidFileError(f"the file's layout or dtype is unknown: {header.layout}, {header.dtype}")
        if header.reference is not None:
            sides = (
                [tensors.pop(x) if isinstance(x, str) else np.array(x, str) for x in side]
                for side in header.reference
            )
            reference = Reference(*sides)
        return StoredModel(network, header.layout, header.dtype, header.source, reference, tensors)
    except (safetensors.SafetensorError, msgspec.DecodeError, RecursionError, *MALFORMED) as error:
        raise InvalidFileError(
            f"the stored model is truncated or damaged ({plain_cause(error)}). Convert it again."
        ) from error


def _check_version(start: _Versioned, is_intact: bool) -> None:
    if start.format_version > FORMAT_VERSION:
        raise UnsupportedError(
            f"the file has format version {start.format_version}, and this kimport reads up to "
            f"{FORMAT_VERSION}. Upgrade kimport{'' if is_intact else ', unless the file is damaged'}."
        )
    if not is_intact and start != _Versioned(format_version=1, checksum=None):
        raise InvalidFileError(
            "the stored model is damaged or was edited: it does not match its checksum. "
            "Copy or convert it again."
        )


def bind(stored: StoredModel, lowered: Lowered) -> Params:
    """The stored tensors as `params`, each checked against the weight that a layer declares.

    They are taken out of `stored`, so that no kernel stays in memory in two orders.
    """
    params: Params = {}
    left = stored.tensors
    for path, specs in lowered.weights.items():
        layer = join_path(path)
        for name, spec in specs.items():
            array = left.pop(f"{layer}/{name}", None)
            if array is None or array.shape != spec.shape:
                found = "it is missing" if array is None else f"the file has {array.shape}"
                raise InvalidFileError(
                    f"layer {layer!r} needs its {name} with shape {spec.shape}, but {found}"
                )
            is_plain = spec.layout == "plain"
            params.setdefault(layer, {})[name] = array if is_plain else aligned_kernel(array, array.dtype)
    if left:
        raise InvalidFileError(f"the file has tensors that no layer uses: {', '.join(list(left)[:5])}")
    return params


def _read_safetensors(blob: Blob) -> tuple[str, dict[str, Array], bool]:
    """kimport's metadata, the tensors, and whether the file has a checksum that fits it."""
    blob.verify()
    with blob.open() as stream:
        is_intact = sealed_kind(stream) == _KIND
    if blob.path:
        with safetensors.safe_open(blob.path, "numpy"):  # checks the header, and reads no tensor
            pass
    else:
        safetensors.numpy.load(blob.start(blob.size))  # the library has no other check for bytes
    start = _LENGTH_BYTES + int.from_bytes(blob.start(_LENGTH_BYTES), "little")
    header = msgspec.json.decode(blob.start(start)[_LENGTH_BYTES:], type=dict)
    metadata, tensors = header.pop("__metadata__"), {}
    # The library would map the file and copy from it, to where XLA must copy from again.
    for name, entry in header.items():
        array = tensors[name] = aligned_zeros(tuple(entry["shape"]), numpy_dtype(_DTYPES[entry["dtype"]]))
        blob.read_into(array.reshape(-1).view(np.uint8).data, start + entry["data_offsets"][0])
    return metadata[_KEY], tensors, is_intact
