"""The HDF5 layout of Keras 0.3 to 2, which Keras 3 also writes under the suffix .h5."""

import itertools
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from kimport.errors import InvalidFileError
from kimport.formats.accounting import damaged
from kimport.formats.configs.keras_config import as_architecture, writer_of
from kimport.formats.configs.text_config import parse_config, parse_json
from kimport.formats.hdf5.checked_file import Hdf5File
from kimport.formats.model_file import LayerLists, ModelFile, StoredArray, Writer
from kimport.limits import Limits


def read_legacy(file: Hdf5File, digest: Callable[[], str], limits: Limits) -> ModelFile | None:
    """None if the file has neither a config nor weights in this layout."""
    config = _config(file, limits)
    root = "model_weights" if "model_weights" in file.paths else ""
    weights = _named_layers(file, root) or _numbered_layers(file, root)
    if config is None and weights is None:
        return None
    if weights is None and root:
        raise damaged(file.name, "'model_weights' has no list of layer names")
    writer = _writer(file, "", writer_of(config or {}))
    return ModelFile(
        format="HDF5" if config else "HDF5 weights",
        config=config,
        weights=weights,
        writer=writer,
        weights_writer=_writer(file, root, writer),
        digest=digest,
        training_config=_training_config(file, limits),
    )


def _config(file: Hdf5File, limits: Limits) -> dict[str, Any] | None:
    text = file.text("", "model_config")
    if text is None:
        return None
    name = f"the model_config of {file.name}"
    return as_architecture(parse_config(text.encode(errors="replace"), name, limits)[1], name)


def _training_config(file: Hdf5File, limits: Limits) -> dict[str, Any] | None:
    with suppress(InvalidFileError):  # it is only ever shown, so a broken one blocks nothing
        data = parse_json(file.text("", "training_config") or "null", file.name, limits)
        if isinstance(data, dict):
            return data
    return None


def _writer(file: Hdf5File, path: str, otherwise: Writer) -> Writer:
    return Writer(
        file.text(path, "keras_version") or otherwise.version, file.text(path, "backend") or otherwise.backend
    )


def _names(file: Hdf5File, path: str, attribute: str) -> list[str] | None:
    """A list too long for one attribute is split over `name0`, `name1` and so on."""
    names = file.texts(path, attribute)
    if names is not None:
        return names
    chunks = (file.texts(path, f"{attribute}{index}") for index in itertools.count())
    present = list(itertools.takewhile(lambda chunk: chunk is not None, chunks))
    return [name for chunk in present for name in chunk or ()] if present else None


def _join(group: str, name: str) -> str:
    """The path that HDF5 gives to a name: repeated slashes collapse, and a leading one means the root."""
    path = name if name.startswith("/") else f"{group}/{name}"
    return "/".join(part for part in path.split("/") if part not in ("", "."))


def _array(file: Hdf5File, group: str, layer: str, weight: str) -> StoredArray:
    path = _join(group, weight)
    if path not in file.paths:
        raise damaged(file.name, f"the weight {weight!r} of layer {layer!r} is listed but missing")
    return file.array(path, weight)


def _named_arrays(file: Hdf5File, root: str, layer: str) -> list[StoredArray]:
    group = _join(root, layer)
    if group not in file.paths:
        raise damaged(file.name, f"the weights of layer {layer!r} are listed but missing")
    names = _names(file, group, "weight_names") or ()
    if len(set(names)) < len(names):  # Keras fails at the second, and leaves the file
        raise damaged(file.name, f"the list of weights of layer {layer!r} has duplicates")
    return [_array(file, group, layer, weight) for weight in names]


def _named_layers(file: Hdf5File, root: str) -> LayerLists | None:
    names = _names(file, root, "layer_names")
    if names is None:
        return None
    if len(set(names)) < len(names):
        raise damaged(file.name, "its list of layer names has duplicates")
    own = "top_level_model_weights"
    top_level = _named_arrays(file, root, own) if _join(root, own) in file.paths and own not in names else []
    return LayerLists([(name, _named_arrays(file, root, name)) for name in names], top_level)


def _count(file: Hdf5File, path: str, attribute: str) -> int:
    count = file.attribute(path, attribute) if path in file.paths else None
    if not isinstance(count, int) or not 0 <= count <= len(file.paths):
        raise damaged(file.name, f"{path or '/'!r} is missing, or its {attribute} is not a count")
    return count


def _numbered_layers(file: Hdf5File, root: str) -> LayerLists | None:
    if file.attribute(root, "nb_layers") is not None:
        names = [f"layer_{index}" for index in range(_count(file, root, "nb_layers"))]
    elif _join(root, "graph") in file.paths and file.attribute(_join(root, "graph"), "nb_params") is not None:
        names = ["graph"]
    else:
        return None
    layers = []
    for name in names:
        group = _join(root, name)
        count = _count(file, group, "nb_params")
        layers.append((name, [_array(file, group, name, f"param_{index}") for index in range(count)]))
    return LayerLists(layers, numbered=True)
