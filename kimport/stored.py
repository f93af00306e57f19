"""kimport's own format: one safetensors file. docs/stored-format.md specifies it."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import msgspec
import numpy as np
import safetensors
import safetensors.numpy

from kimport.alignment import aligned
from kimport.atomic import output_path, staged
from kimport.errors import InputError, InvalidFileError, UnsupportedError
from kimport.formats import open_model
from kimport.formats.model_file import ModelFile
from kimport.graph import FLOATS, Array, Params
from kimport.layers import records
from kimport.layers.base import join_path
from kimport.layers.failures import MALFORMED
from kimport.layers.model_graph import Lowered
from kimport.layers.network import Network
from kimport.limits import Limits
from kimport.provenance import LAYOUTS, File, Reference, Settings, Source

FORMAT_VERSION = 1
_KEY = "kimport"
_MARK = re.compile(rb'"kimport": ?"{ ?\\"format_version')
_HEADER_BYTES = 100_000_000  # the most that safetensors allows
# `model.save("model.h5")` is a habit, and the file irreplaceable.
_KERAS_SUFFIXES = (".h5", ".hdf5", ".keras")


class _Versioned(msgspec.Struct):
    format_version: int


class _Header(_Versioned):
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
    tensors: dict[str, Array]


def write(
    path: str | os.PathLike[str],
    network: Network,
    params: Params,
    settings: Settings,
    source: Source,
    reference: Reference | None,
) -> None:
    target = output_path(path)
    if target.suffix.lower() in _KERAS_SUFFIXES and target.is_file() and not is_stored(target):
        raise InputError(
            f"kimport writes its own format, which Keras cannot open, and will not replace {path} with it. "
            "Name the file *.safetensors."
        )
    tensors = {
        f"{layer}/{name}": array for layer, weights in params.items() for name, array in weights.items()
    }

    def hold(name: str, array: Array) -> Any:
        if array.dtype.kind in "OSUT":
            return array.astype(np.dtypes.StringDType()).tolist()
        tensors[name] = array
        return name

    held = None
    if reference is not None:
        inputs, outputs = (
            [hold(f"@{side}_{i}", np.asarray(x)) for i, x in enumerate(arrays)]
            for side, arrays in zip(("input", "output"), reference, strict=True)
        )
        held = (inputs, outputs)
    header = _Header(FORMAT_VERSION, records.encode(network), settings.layout, settings.dtype, source, held)
    # safetensors writes a transposed view scrambled, and several metadata keys in varying order.
    contiguous = {name: np.asarray(array, order="C") for name, array in tensors.items()}
    with staged(path) as draft:
        draft.touch()
        mode = draft.stat().st_mode  # safetensors would leave the file readable by its owner alone
        try:
            safetensors.numpy.save_file(contiguous, draft, {_KEY: msgspec.json.encode(header).decode()})
        except safetensors.SafetensorError as error:
            raise OSError(str(error)) from error
        draft.chmod(mode)


@contextmanager
def open_any(source: File, weights: File | None, limits: Limits) -> Iterator[StoredModel | ModelFile]:
    """A stored model, also a compressed one, or else the Keras file."""
    if is_stored(source):
        yield read(source, limits)
        return
    with open_model(source, weights, limits) as file:
        if file.open_stored is None:
            yield file
        else:
            with file.open_stored() as stream:
                yield read(stream, limits)


def is_stored(source: Any) -> bool:
    """Whether a path or a seekable file starts as kimport's files do."""
    if isinstance(source, str | os.PathLike):
        if not os.path.isfile(source) or not os.access(source, os.R_OK):
            return False
        with open(source, "rb") as file:
            return is_stored(file)
    try:
        source.seek(0)
        start = source.read(9)
        length = min(int.from_bytes(start[:8], "little"), _HEADER_BYTES) if start[8:] == b"{" else 0
        header = source.read(length) if length else b""
        source.seek(0)
    except (AttributeError, OSError, ValueError):  # no open binary file; `open_model` says what it is
        return False
    return _MARK.search(header) is not None


def read(source: str | os.PathLike[str] | IO[bytes], limits: Limits) -> StoredModel:
    import kimport.dialects.lambda_layers  # noqa: F401  (a file may name any layer class)

    with _blame_file():
        text, tensors = _read_safetensors(source)
        limits.check("config_bytes", len(text), "bytes in the layer graph")
        version = msgspec.json.decode(text, type=_Versioned).format_version
        if version != FORMAT_VERSION:
            raise UnsupportedError(
                f"the file has format version {version}, and this kimport reads {FORMAT_VERSION}. "
                "Upgrade kimport."
            )
        header = msgspec.json.decode(text, type=_Header)
        network, reference = records.decode(header.network), None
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


def bind(stored: StoredModel, lowered: Lowered) -> Params:
    """The stored tensors as `params`, each checked against the weight that a layer declares."""
    params: Params = {}
    left = dict(stored.tensors)
    for path, specs in lowered.weights.items():
        layer = join_path(path)
        for name, spec in specs.items():
            array = left.pop(f"{layer}/{name}", None)
            if array is None or array.shape != spec.shape:
                found = "it is missing" if array is None else f"the file has {array.shape}"
                raise InvalidFileError(
                    f"layer {layer!r} needs its {name} with shape {spec.shape}, but {found}"
                )
            params.setdefault(layer, {})[name] = array
    if left:
        raise InvalidFileError(f"the file has tensors that no layer uses: {', '.join(list(left)[:5])}")
    return params


def _read_safetensors(source: str | os.PathLike[str] | IO[bytes]) -> tuple[str, dict[str, Array]]:
    if isinstance(source, str | os.PathLike):
        with safetensors.safe_open(Path(source), "numpy") as file:
            tensors = ((name, file.get_tensor(name)) for name in file.offset_keys())
            return file.metadata()[_KEY], {name: aligned(array, array.dtype) for name, array in tensors}
    source.seek(0)
    data = source.read()
    header = msgspec.json.decode(data[8 : 8 + int.from_bytes(data[:8], "little")])
    return header["__metadata__"][_KEY], safetensors.numpy.load(data)


@contextmanager
def _blame_file() -> Iterator[None]:
    try:
        yield
    except (safetensors.SafetensorError, msgspec.DecodeError, RecursionError, *MALFORMED) as error:
        raise InvalidFileError(
            f"the stored model is truncated or damaged ({error}). Convert it again."
        ) from error
