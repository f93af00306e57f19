"""From a file's config to its layer graph."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import msgspec
from msgspec.structs import replace

from kimport.dialects import keras0
from kimport.dialects.activations import read_activation
from kimport.dialects.context import Context
from kimport.dialects.custom import user_code
from kimport.dialects.dtypes import dtype_name
from kimport.dialects.entries import read_entry
from kimport.dialects.era_detection import detect_era, recorded_backend
from kimport.dialects.models.calls import note_stale_masks
from kimport.dialects.models.run_order import in_run_order
from kimport.dialects.models.trimming import trimmed
from kimport.dialects.options import ReadOptions
from kimport.dialects.weights.stored_fields import with_stored_fields
from kimport.errors import InputError, InvalidFileError, UnsupportedError, plain_cause
from kimport.formats.model_file import ModelFile
from kimport.layers.base import Positive
from kimport.layers.failures import MALFORMED, reported
from kimport.layers.network import Column, Network
from kimport.layers.output_names import Names
from kimport.provenance import Source


@dataclass(frozen=True)
class Architecture:
    network: Network
    float_dtype: str
    context: Context


def read_architecture(file: ModelFile, options: ReadOptions, outputs: Names | None = None) -> Architecture:
    """With `outputs`, the network makes only the calls that those layers need."""
    if file.subclass:
        raise UnsupportedError(
            f"the file holds the subclassed model {file.subclass.name!r}, whose `call` is Python code. Give "
            "its source with script= (--script), or convert its TensorFlow graph with tf2onnx."
        )
    if file.config is None:
        raise InputError(
            "the file holds weights only, and needs its architecture. Give the script or notebook that "
            "builds the model with script= (--script), or load the JSON or YAML from model.to_json() and "
            "give this file as weights= (--weights)."
        )
    with _config_blamed():
        era = detect_era(file, options.keras_backend, options.assume.get("keras_version"))
    return read_model(Context(file, era, options, read_entry, read_activation), outputs)


@contextmanager
def _config_blamed() -> Iterator[None]:
    try:
        yield
    except MALFORMED as error:
        raise InvalidFileError(f"the model's config is not valid: {plain_cause(error)}") from error


def read_model(context: Context, outputs: Names | None) -> Architecture:
    file, options = context.file, context.options
    assert file.config is not None
    with _config_blamed():
        with reported():
            network = context.read(
                file.config if "class_name" in file.config else keras0.upgrade(file.config), ()
            )
        if not isinstance(network, Network):
            reason = network.problem() or "it is a single layer"
            raise UnsupportedError(f"the model {network.name!r} ({network.kind}) cannot run: {reason}")
        if file.raw_inputs is not None:
            network = _with_raw_inputs(network, file.raw_inputs)
        if options.input_shapes is not None:
            network = _with_input_shapes(network, options.input_shapes)
        network = in_run_order(network)
        if outputs is not None:
            network = trimmed(network, outputs)
        _note_doubts(context)
        note_stale_masks(context, network)
        network = user_code.with_stored_weights(context, network)
        return Architecture(with_stored_fields(context, network), _float_dtype(context), context)


def _with_raw_inputs(network: Network, described: object) -> Network:
    """So that a table's columns are still picked by heading, and no second scaler goes on top."""
    pairs = msgspec.convert(described, list[tuple[str, tuple[Column, ...]]])
    return _with_inputs(network, [{"preprocess": name, "columns": columns} for name, columns in pairs])


def _with_input_shapes(network: Network, shapes: Sequence[Sequence[int | None]]) -> Network:
    try:
        given = msgspec.convert(shapes, list[tuple[Positive | None, ...]])
        return _with_inputs(network, [{"shape": shape} for shape in given])
    except ValueError:
        names = [layer.name for layer in network.input_layers]
        raise InputError(f"input_shapes must list one shape for each of {names}, not {shapes!r}") from None


def _with_inputs(network: Network, fields: Sequence[dict[str, Any]]) -> Network:
    """With other values in these fields of each input."""
    changed = {it.name: replace(it, **own) for it, own in zip(network.input_layers, fields, strict=True)}
    return replace(network, layers=tuple(changed.get(it.name, it) for it in network.layers))


def _note_doubts(context: Context) -> None:
    era, recorded = context.era, recorded_backend(context.file)
    if era.backend_basis == "given" and recorded not in (None, era.backend):
        context.assume(
            f"the back end is {era.backend}, as asked, although the file records {recorded}",
            changes_numbers=True,
        )
    if era.lineage == "keras3" and not era.release_is_known and context.has_masks:
        context.assume(
            "masks follow the newest Keras 3; the file records no version, and the rules changed in 3.4 and "
            "3.16. --assume keras_version=3.8 chooses another",
            changes_numbers=True,
        )


def _float_dtype(context: Context) -> str:
    """float64 if Keras computed in it; otherwise float32, which is at least as exact as Keras was."""
    names = {
        dtype_name(source.config.get("input_dtype") or source.config.get("dtype"))
        for source in context.sources.values()
        if context.era.is_standalone or source.class_name != "InputLayer"
    }
    if narrow := sorted(name for name in names if "float16" in name):
        context.assume(
            f"Keras computed in {', '.join(narrow)}; kimport's float32 differs from it by that rounding"
        )
    return "float64" if "float64" in names else "float32"


def describe_source(architecture: Architecture, sha256: str = "") -> Source:
    context = architecture.context
    file, era = context.file, context.era
    version = file.writer.version or file.weights_writer.version
    backend = None if era.backend_basis == "guessed" else era.backend
    assumptions = tuple(dict.fromkeys(context.assumptions))
    return Source(file.format, version, backend, sha256, file.training_config, assumptions)
