"""Write a `.keras` archive."""

import json
import os
import shutil
import tempfile
import zipfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from kimport.backends.exported import Exported, Rewritten
from kimport.backends.keras.forms import RELEASE
from kimport.backends.keras.models import as_model, wire
from kimport.backends.keras.nesting import SharedUnlike, is_chain
from kimport.backends.keras.nodes import Inexpressible
from kimport.backends.keras.precision import in_float32
from kimport.backends.keras.stage import Job
from kimport.backends.keras.staging import Staging
from kimport.backends.keras.training import compile_config
from kimport.backends.keras.training_flags import confine_training
from kimport.backends.keras.wiring import KerasLayer, valid_name
from kimport.errors import InputError, UnsupportedError
from kimport.formats.configs.keras_config import objects
from kimport.formats.keras_archive import RAW_INPUTS
from kimport.graph import Array, Shape, Tensor, describe_scope
from kimport.graph.passes.host import needs_host
from kimport.layers.base import join_path, walk
from kimport.layers.failures import reported
from kimport.layers.model_graph import add_input
from kimport.layers.nests import leaves
from kimport.layers.network import Input, Network
from kimport.writing.marks import blank_mark, seal


def export(exported: Exported, path: Path) -> Rewritten:
    settings = exported.settings
    if settings.layout != "keras" or settings.dtype not in ("float32", "float64"):
        raise InputError(
            "a .keras file has Keras's own layout, and float32. Load the model without layout= and dtype= "
            "(--layout, --dtype)."
        )
    has_strings = any(map(needs_host, exported.graph.nodes))
    is_wide = settings.dtype == "float64"
    try:
        network, params = in_float32(exported) if is_wide else (exported.network, exported.params)
        job = Job(network, params, settings.limits, has_strings)
        model = _whole_model(job, _input_shapes(exported))
    except Inexpressible as refusal:
        raise UnsupportedError(
            f"Keras 3 cannot express this model:\n  {describe_scope(refusal.scope)} {refusal.reason}.\n"
            "Run it with kimport, or leave that layer out with model.cut(...)."
        ) from None
    if is_wide:
        job.note((), "it computes in float32, since Keras on JAX has no float64 by default")
    if exported.graph.states:
        rows = network.input_layers[0].shape[0]
        job.note(
            (), f"it takes batches of exactly {rows} rows; input_shapes= (--input-shapes) sets another size"
        )
        job.note((), "on JAX, Keras's `predict` does not carry its state on; calling the model does")
    for scope, text in _left_out(exported):
        job.notes.setdefault(scope, []).append(text)
    entry = model.entry()
    _keep_wrapped_layers(entry)
    if confine_training(entry):
        job.note((), "calls get training=False, since Keras 3 would carry another's training=True on to them")
    compiled, remark = compile_config(exported.training_config, exported.graph.output_names)
    if compiled:
        entry["compile_config"] = compiled
    if remark:
        job.note((), remark)
    _write(path, entry, model.arrays, exported.network.input_layers)
    return {layer: "; ".join(texts) for layer, texts in job.notes.items()}


def _left_out(exported: Exported) -> Iterator[tuple[str, str]]:
    """What only training would miss, by layer."""
    first_paths: dict[str, str] = {}
    for path, model in walk(exported.network):
        if not isinstance(model, Network):
            continue
        called = {call.layer for call in model.calls}
        for layer in model.layers:
            place = join_path((*path, layer.name))
            if layer.name not in called:
                yield place, "no output needs it, so it is left out, with any loss that it adds"
            elif own := exported.params.get(place):
                first = first_paths.setdefault(layer.name, place)
                twin = exported.params[first]
                if first != place and all(np.array_equal(own[name], twin.get(name, ())) for name in own):
                    yield place, f"it has the weights of {first!r}, but trains apart from it"


def _keep_wrapped_layers(entry: dict[str, Any]) -> None:
    """Keras copies the layer in a Bidirectional, and goes by the addresses of its parts until loading ends.

    If it is freed before that, other objects are at times mistaken for them. A shared layer stays alive.
    """
    wrappers = (item for item in objects(entry) if item.get("class_name") == "Bidirectional")
    for number, wrapper in enumerate(wrappers, 1):
        wrapper["config"]["layer"]["shared_object_id"] = number


def _input_shapes(exported: Exported) -> list[Shape]:
    """Any batch size will do, unless Keras needs one for the states."""
    if not exported.graph.states:
        return [x.shape for x in exported.graph.inputs]
    shapes = [layer.shape for layer in exported.network.input_layers]
    if any(shape[0] is None for shape in shapes):
        scope = exported.graph.states[0].before.node.scope
        raise Inexpressible(scope, "is stateful, so it needs a batch size: give one with input_shapes=")
    return list(shapes)


def _whole_model(job: Job, shapes: Sequence[Shape]) -> KerasLayer:
    network = job.network
    while True:
        graph = Staging(job, is_chain=is_chain(network))
        inputs = [
            add_input(graph, layer, shape) for layer, shape in zip(network.input_layers, shapes, strict=True)
        ]
        try:
            with reported():
                outputs = network.lower(graph, list(inputs))
        except SharedUnlike:
            job.notes.clear()
            continue
        if any(y.mask is not None and graph.masks.on(y) != y.mask for y in leaves(outputs, Tensor)):
            job.note(
                (), "Keras 3 does not bring the mask to its loss: give `fit` a sample_weight for each step"
            )
        wiring = wire(graph, inputs, outputs, network.inputs, network)
        model = as_model(graph, wiring, network, network.name or "model")
        model.name = valid_name(model)
        return model


def _write(path: Path, entry: dict[str, Any], arrays: dict[str, Array], inputs: Sequence[Input]) -> None:
    import h5py  # libhdf5 is kept from strangers' files only

    described: dict[str, Any] = {"keras_version": "{}.{}.0".format(*RELEASE)}
    if any(layer.preprocess for layer in inputs):
        described[RAW_INPUTS] = msgspec.to_builtins([(layer.preprocess, layer.columns) for layer in inputs])

    with zipfile.ZipFile(path, "w") as archive, tempfile.TemporaryFile(dir=path.parent) as weights:
        archive.comment = blank_mark("keras").encode()
        archive.writestr(_member("metadata.json"), json.dumps(described))
        archive.writestr(_member("config.json"), json.dumps(entry))
        with h5py.File(weights, "w") as file:
            file.create_group("vars")
            for name, array in arrays.items():
                file[name] = array
        member = _member("model.weights.h5")
        member.file_size = weights.seek(0, os.SEEK_END)
        weights.seek(0)
        with archive.open(member, "w") as stream:
            shutil.copyfileobj(weights, stream, 1 << 20)
    seal(path)


def _member(name: str) -> zipfile.ZipInfo:
    member = zipfile.ZipInfo(name)  # with a fixed date, so that equal models give equal files
    member.external_attr = 0o644 << 16
    return member
