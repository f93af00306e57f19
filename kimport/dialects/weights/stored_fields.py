"""What `adapt` has learned and Keras stores with the weights: vocabularies, tf-idf, bins and sizes."""

import re
from collections import defaultdict, deque
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from kimport.dialects.context import Context
from kimport.dialects.weights.layouts import object_graph as checkpoint
from kimport.dialects.weights.layouts import object_tree as tree
from kimport.formats.model_file import Checkpoint, LayerLists, ObjectTree, StoredArray
from kimport.formats.tensorflow.vocabularies import checkpointed_vocabulary
from kimport.graph import Array
from kimport.layers.base import Layer, Path, walk
from kimport.layers.categories import CategoryEncoding, Discretization
from kimport.layers.lookups import IntegerLookup, Lookup, Token
from kimport.layers.network import Network, transform_network
from kimport.layers.records import build
from kimport.layers.rescaling import Normalization

_VOCABULARY = "vocabulary.txt"
_IDF_NAMES = ("idf_weights", "idf")

Found = Iterator[tuple[Path, str, Any]]  # a layer, one of its fields, and the value


def with_adapted(context: Context, network: Network) -> Network:
    """Fill in those fields, before the network is lowered."""
    # After `adapt`, a Sequential model that starts with Normalization records no size for its features.
    is_open = any(None in layer.shape[1:] for layer in network.input_layers)
    layers: dict[Path, Layer] = {
        path: layer
        for path, layer in walk(network)
        if isinstance(layer, Lookup) or (_first_array(layer) and (is_open or not _has_statistics(layer)))
    }
    stored = context.file.weights
    if not layers or type(stored) not in _FINDERS:
        return network
    fields: dict[Path, dict[str, Any]] = defaultdict(dict)
    for path, name, value in _FINDERS[type(stored)](context, network, layers, stored):
        fields[path][name] = value

    def fill(path: Path, layer: Layer) -> Layer:
        if path not in fields:
            return layer
        return build(
            type(layer), {name: getattr(layer, name) for name in layer.__struct_fields__} | fields[path]
        )

    return transform_network(network, fill)


def _lacks_vocabulary(layer: Layer) -> bool:
    return isinstance(layer, Lookup) and layer.vocabulary is None


def has_idf(layer: Layer) -> bool:
    return isinstance(layer, Lookup) and layer.output_mode == "tf_idf"


def _lacks_bins(layer: Layer) -> bool:
    return isinstance(layer, Discretization) and layer.bin_boundaries is None


def _has_statistics(layer: Layer) -> bool:
    return isinstance(layer, Normalization) and layer.mean is None


def _first_array(layer: Layer) -> str | None:
    """The name of the array that `_from_first_array` needs."""
    if isinstance(layer, CategoryEncoding) and layer.num_tokens is None:
        return "num_elements"
    return "summary" if _lacks_bins(layer) else "mean" if _has_statistics(layer) else None


def _from_first_array(path: Path, layer: Layer, array: StoredArray) -> Found:
    if _lacks_bins(layer):
        yield from _bins(path, layer, array)
    elif isinstance(layer, CategoryEncoding):
        yield path, "num_tokens", array.read().item() or None
    else:
        yield path, "sizes", array.shape


def _in_tree(context: Context, network: Network, layers: dict[Path, Layer], root: ObjectTree) -> Found:
    def nodes(wanted: Callable[[Layer], bool], has: Callable[[ObjectTree], bool]) -> dict[Path, ObjectTree]:
        paths = {path for path, layer in layers.items() if wanted(layer)}
        return tree.locate(context, network, root, paths, has) if paths else {}

    for path, node in nodes(_lacks_vocabulary, lambda node: _VOCABULARY in node.assets).items():
        if _VOCABULARY in node.assets:
            yield path, "vocabulary", _tokens(node.assets[_VOCABULARY], layers[path])
    for path, node in nodes(has_idf, lambda node: any(map(_is_idf, node.variables))).items():
        yield from ((path, "idf_weights", array.read().tolist()) for array in node.variables[:1])
    if any(map(_first_array, layers.values())):  # it has no name to tell it by: pair every group
        everywhere = tree.locate(context, network, root, {path for path, _ in walk(network) if path}, bool)
        for path, node in everywhere.items():
            if path in layers and _first_array(layers[path]) and node.variables:
                yield from _from_first_array(path, layers[path], node.variables[0])


def _in_checkpoint(context: Context, network: Network, layers: dict[Path, Layer], root: Checkpoint) -> Found:
    nodes = checkpoint.locate(network, root)
    for path in layers.keys() & nodes.keys():
        layer, node = layers[path], nodes[path]
        if _lacks_vocabulary(layer):
            yield path, "vocabulary", checkpointed_vocabulary(node, context.sources[path].config)
        for name, array in checkpoint.variables(node).items():
            if has_idf(layer) and name.rpartition("/")[2] in _IDF_NAMES:
                yield path, "idf_weights", array.read().tolist()
        if first := node.children.get(_first_array(layer) or ""):
            yield from _from_first_array(path, layer, first.values["VARIABLE_VALUE"])


def _in_lists(context: Context, network: Network, layers: dict[Path, Layer], stored: LayerLists) -> Found:
    """This format cannot hold an adapted vocabulary."""
    named: dict[tuple[str, str | None], deque[StoredArray]] = defaultdict(deque)
    for group, arrays in stored.layers:
        for array in arrays:
            named[group, re.sub(r"(_\d+)?(:0)?$", "", array.name.rpartition("/")[2][:99])].append(array)
    for path, layer in layers.items():
        if waiting := named[path[0], _first_array(layer)]:
            yield from _from_first_array(path, layer, waiting.popleft())


_FINDERS: dict[type, Callable[[Context, Network, dict[Path, Layer], Any], Found]] = {
    ObjectTree: _in_tree,
    Checkpoint: _in_checkpoint,
    LayerLists: _in_lists,
}


def _is_idf(array: StoredArray) -> bool:
    return array.name.rpartition("/")[2] in _IDF_NAMES


def _tokens(text: bytes, layer: Layer) -> list[Token]:
    """Keras writes one token a line, in text mode: on Windows, with carriage returns."""
    lines = text.decode(errors="surrogateescape").replace("\r\n", "\n").split("\n")
    return [int(line) for line in lines if line] if isinstance(layer, IntegerLookup) else list(lines)


def _bins(path: Path, layer: Layer, stored: StoredArray) -> Found:
    """tf.keras stores values and their weights, and takes evenly spaced quantiles of them."""
    summary: Array = stored.read()
    values, weights = summary
    if not isinstance(layer, Discretization) or not layer.num_bins or not len(values):
        return
    step = 1 / layer.num_bins
    if len(values) * step >= 1:
        totals = weights.cumsum()
        values = np.interp(step + np.arange(0, 1, step), totals / totals[-1], values)
    yield path, "bin_boundaries", values[:-1].astype(np.float32).tolist()
