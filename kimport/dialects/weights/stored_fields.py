"""Fields that Keras stores with the weights: what `adapt` has learned, states, and quantization."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np
from msgspec.structs import asdict

from kimport.dialects.context import Context
from kimport.dialects.weights.layouts import layout_of
from kimport.dialects.weights.layouts.weight_layout import Layers, WeightLayout
from kimport.dialects.weights.slots import plain_name
from kimport.formats.model_file import StoredArray
from kimport.graph import Array
from kimport.layers.attention import MultiHeadAttention
from kimport.layers.base import Layer, Path, walk
from kimport.layers.categories import CategoryEncoding, Discretization
from kimport.layers.lookups import Lookup
from kimport.layers.network import Network, transform_network
from kimport.layers.quantization import Quantizable
from kimport.layers.records import build
from kimport.layers.recurrent import RNN
from kimport.layers.rescaling import Normalization

Found = Iterator[tuple[Path, str, Any]]  # a layer, one of its fields, and the value
_IDF_NAMES = ("idf_weights", "idf")


def with_stored_fields(context: Context, network: Network) -> Network:
    """Fill them in, before the network is lowered."""
    if context.file.weights is None:
        return network
    layout, layers = layout_of(context, network), dict(walk(network))
    fields: dict[Path, dict[str, Any]] = defaultdict(dict)
    for find in (_quantization, _vocabularies, _statistics, _states):
        for path, name, value in find(layout, layers):
            fields[path][name] = value

    def fill(path: Path, layer: Layer) -> Layer:
        return build(type(layer), asdict(layer) | fields[path]) if path in fields else layer

    return transform_network(network, fill) if fields else network


def _quantization(layout: WeightLayout[Any], layers: Layers) -> Found:
    """`Model.quantize` reaches the projections inside attention, but only their stored arrays show it."""
    attentions = {path: layer for path, layer in layers.items() if isinstance(layer, MultiHeadAttention)}
    if not attentions or layout.context.weights_era.lineage != "keras3":
        return
    # It gives every layer the same settings.
    others = (layer for layer in layers.values() if isinstance(layer, Quantizable) and layer.quantization)
    like = next(others, Quantizable(quantization="int8", quantizes_inputs=True))
    names = [name for name in Quantizable.__struct_fields__ if name not in Layer.__struct_fields__]
    for path, own in layout.own_arrays(attentions).items():
        arrays = [array for name, array in own.items() if name.startswith("query_dense/")]
        has_scales = len(arrays) > 2 or any(array.dtype.kind in "iu" for array in arrays)
        if has_scales and not attentions[path].quantization:
            yield from ((path, name, getattr(like, name)) for name in names)


def _vocabularies(layout: WeightLayout[Any], layers: Layers) -> Found:
    lookups = {path: layer for path, layer in layers.items() if isinstance(layer, Lookup)}
    if adapted := {path: layer for path, layer in lookups.items() if layer.vocabulary is None}:
        for path, tokens in layout.vocabularies(adapted).items():
            yield path, "vocabulary", tokens
    if weighted := {path: layer for path, layer in lookups.items() if layer.output_mode == "tf_idf"}:
        for path, own in layout.own_arrays(weighted).items():
            for name, array in own.items():
                if plain_name(name) in _IDF_NAMES or plain_name(array.name) in _IDF_NAMES:
                    yield path, "idf_weights", array.read().tolist()


def _statistics(layout: WeightLayout[Any], layers: Layers) -> Found:
    # After `adapt`, a Sequential model that starts with Normalization records no size for its features.
    is_open = any(None in layer.shape[1:] for layer in layout.network.input_layers)
    names = {}
    for path, layer in layers.items():
        if isinstance(layer, CategoryEncoding) and layer.num_tokens is None:
            names[path] = "num_elements"
        elif isinstance(layer, Discretization) and layer.bin_boundaries is None:
            names[path] = "summary"
        elif isinstance(layer, Normalization) and layer.mean is None and is_open:
            names[path] = "mean"
    if not names:
        return
    for path, array in layout.first_arrays(names).items():
        if isinstance(layer := layers[path], Discretization):
            yield from _bins(path, layer, array)
        elif isinstance(layer, CategoryEncoding):
            yield path, "num_tokens", array.read().item() or None
        else:
            yield path, "sizes", array.shape


def _bins(path: Path, layer: Discretization, stored: StoredArray) -> Found:
    """tf.keras stores values and their weights, and takes evenly spaced quantiles of them."""
    summary: Array = stored.read()
    values, weights = summary
    if not layer.num_bins or not len(values):
        return
    step = 1 / layer.num_bins
    if len(values) * step >= 1:
        totals = weights.cumsum()
        values = np.interp(step + np.arange(0, 1, step), totals / totals[-1], values)
    yield path, "bin_boundaries", values[:-1].astype(np.float32).tolist()


def _states(layout: WeightLayout[Any], layers: Layers) -> Found:
    """A SavedModel holds the state of a stateful layer, and Keras goes on from it."""
    stateful = {path: layer for path, layer in layers.items() if isinstance(layer, RNN) and layer.stateful}
    if not stateful:
        return
    states = {path: [array.read() for array in own] for path, own in layout.states(stateful).items()}
    arrays = [array for own in states.values() for array in own]
    if not any(array.any() for array in arrays):
        return
    if layout.network.input_layers[0].shape[0] not in (None, *map(len, arrays)):
        layout.context.assume(
            "the model starts from a state of zeros: the stored one is for another batch size",
            changes_numbers=True,
        )
        return
    for path, own in states.items():
        yield path, "stored_states", tuple(tuple(x.ravel().tolist()) for x in own)
