"""Append new layers to a model, with seeded initial weights."""

import math
import re
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
from msgspec.structs import asdict, replace

from kimport.dialects.construction import in_era_of
from kimport.errors import InputError, KimportError
from kimport.execution.inputs import generator
from kimport.execution.runnable import Runnable
from kimport.graph import Array, Params, Tensor
from kimport.layers import records
from kimport.layers.base import Layer, join_path, numbered
from kimport.layers.merging import Concatenate, Dot, Merge
from kimport.layers.model_graph import lower_model
from kimport.layers.nests import leaves
from kimport.layers.network import Call, Network, Ref
from kimport.layers.weights import WeightSpec


def extend(
    model: Runnable, layers: Sequence[Layer | Sequence[Layer]], seed: int, keras_version: str | None
) -> tuple[Network, Params]:
    network, settings = model.network, model.settings
    listed: list[Any] = [
        layer for item in layers for layer in (item if isinstance(item, list | tuple) else [item])
    ]
    if not listed or not all(isinstance(layer, Layer) for layer in listed):
        raise InputError(f"extend takes layers from kimport.layers, such as Dense(10), not {layers!r:.200}")
    try:
        for layer in listed:
            network = _appended(network, in_era_of(model.network, keras_version, layer))
        lowered = lower_model(network, settings.dtype, settings.limits)
    except KimportError as error:
        raise InputError(f"cannot extend the model: {error}") from error
    count = len(leaves(lowered.calls[-1].outputs, Tensor))
    if count > 1:
        network = replace(network, outputs=[Ref(len(network.calls) - 1, output) for output in range(count)])
    random, params = generator(seed), model.held_params
    dtype = "float64" if settings.dtype == "float64" else "float32"
    for path, specs in lowered.weights.items():
        if path not in model.lowered.weights:
            params[join_path(path)] = {
                name: _initial(spec, random).astype(spec.dtype or dtype, order="C")
                for name, spec in specs.items()
            }
    return network, params


def _appended(network: Network, layer: Layer) -> Network:
    outputs = leaves(network.outputs, Ref)
    merges = isinstance(layer, Concatenate | Dot | Merge)
    if len(outputs) > 1 and not merges:
        raise InputError(
            f"it has {len(outputs)} outputs. Choose one with cut(outputs=), or merge them first."
        )
    taken = [other.name for other in network.layers]
    if layer.name in taken:
        raise InputError(f"it has a layer named {layer.name!r} already")
    layer = _checked(replace(layer, name=free_name(layer, taken)))
    call = Call(layer.name, (outputs if merges else outputs[0],))
    return replace(
        network,
        layers=(*network.layers, layer),
        calls=(*network.calls, call),
        outputs=Ref(len(network.calls)),
    )


def free_name(layer: Layer, taken: Collection[str]) -> str:
    return numbered(layer.name or re.sub(r"(?<=[a-z])(?=[A-Z][a-z])", "_", layer.kind).lower(), taken)


def _checked(layer: Layer) -> Layer:
    """The layer with its fields checked, as they will be when it is stored and read again."""
    fields: dict[str, Any] = asdict(layer)
    fields = {
        name: value.item() if isinstance(value, np.generic) else value for name, value in fields.items()
    }
    if fields.get("activation", "") is None:
        fields["activation"] = "linear"
    try:
        return records.build(type(layer), fields)
    except KimportError as error:
        raise InputError(f"layer {layer.name!r} ({layer.kind}): {error}") from error


def _initial(spec: WeightSpec, random: np.random.Generator) -> Array:
    shape = spec.keras_shape
    if spec.initial != "glorot":
        return np.full(spec.shape, float(spec.initial == "ones"))
    limit = math.sqrt(6 / (math.prod(shape[:-2]) * sum(shape[-2:])))
    return spec.from_keras(random.uniform(-limit, limit, shape))
