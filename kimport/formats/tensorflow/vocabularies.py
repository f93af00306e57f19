"""A lookup layer's vocabulary, which a SavedModel keeps in a table and not in the config.

Up to TensorFlow 2.5 the table is in the checkpoint. Later it is filled from constants of the graph, or
from a file in assets/.
"""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from kimport.errors import UnsupportedError
from kimport.formats.accounting import damage_reported
from kimport.formats.model_file import Checkpoint

if TYPE_CHECKING:  # it imports protobuf, which is slow and which most files do not need
    from kimport.formats.tensorflow.saved_graph import SavedGraph

LOOKUP_CLASSES = ("StringLookup", "IntegerLookup", "TextVectorization")
_INNER_LOOKUP = ("_lookup_layer", "_index_lookup_layer")  # of a TextVectorization
_TABLE = ("lookup_table", "_table")
_TOKENS_PER_STEP = 8  # so that the largest vocabulary can be read twice

Tokens = list[str] | list[int]


def saved_vocabulary(
    layer: Checkpoint, number: int, entry: dict[str, Any], graph: SavedGraph
) -> Tokens | None:
    """Without the mask and out-of-vocabulary tokens. None if the layer was never given one."""
    config = entry["config"]
    with damage_reported(f"the vocabulary of layer {layer.name!r} in {graph.name}"):
        if (tokens := checkpointed_vocabulary(layer, config)) is not None:
            return tokens
        table = graph.child(graph.child(number, *_INNER_LOOKUP) or number, *_TABLE)
        initializer = table and graph.child(table, "_initializer")
        if file := initializer and graph.child(initializer, "_filename"):
            return _from_file(graph.asset(file), entry)
        function = table and graph.child(table, "_initialize")
        constants = graph.captured_constants(function) if function else []
        return _by_index(constants[0], constants[1], config) if len(constants) == 2 else None


def checkpointed_vocabulary(layer: Checkpoint, config: dict[str, Any]) -> Tokens | None:
    lookup = next((layer.children[name] for name in _INNER_LOOKUP if name in layer.children), layer)
    table = lookup.children["_table"].values if "_table" in lookup.children else {}
    if "table-keys" not in table:
        return None
    layer.spend(math.prod(table["table-keys"].shape) // _TOKENS_PER_STEP)
    keys, values = table["table-keys"].read(), table["table-values"].read()
    tokens = values if config.get("invert") else keys
    ordinary = np.array([_token(token) not in _special_tokens(config) for token in tokens.tolist()], bool)
    if config.get("invert") and ordinary.any():
        reserved = (_special_tokens(config)[0] is not None) + config.get("num_oov_indices", 1)
        if keys[ordinary].min() != reserved:
            raise UnsupportedError(
                f"layer {config.get('name')!r} is an inverse lookup of TensorFlow 2.3 or 2.4, which keeps "
                "no index for unknown tokens. Build the layer in a later release, and save the model again."
            )
    return _by_index(keys[ordinary], values[ordinary], config)


def _special_tokens(config: dict[str, Any]) -> list[Any]:
    if "standardize" in config:
        return ["", "[UNK]"]
    mask = config.get("mask_token", config.get("mask_value"))
    unknown = config.get("oov_token", config.get("oov_value"))
    return [mask, unknown if config.get("num_oov_indices") else None]


def _token(token: Any) -> Any:
    return token.decode(errors="surrogateescape") if isinstance(token, bytes) else token


def _by_index(keys: NDArray[Any], values: NDArray[Any], config: dict[str, Any]) -> Tokens:
    indices, tokens = (keys, values) if config.get("invert") else (values, keys)
    order = np.argsort(indices)
    if indices.shape != tokens.shape or (np.diff(indices[order]) != 1).any():
        raise ValueError("its indices are not consecutive")
    return [_token(token) for token in tokens[order].tolist()]


def _from_file(text: bytes, entry: dict[str, Any]) -> Tokens:
    lines = text.replace(b"\r", b"").removesuffix(b"\n").split(b"\n")
    tokens: list[Any] = [
        int(line) if entry["class_name"] == "IntegerLookup" else _token(line) for line in lines
    ]
    if tokens[0] in _special_tokens(entry["config"]):
        # TensorFlow gives it a second index, which no list of tokens can say.
        raise UnsupportedError(
            f"the vocabulary file of layer {entry['config']['name']!r} starts with the reserved token "
            f"{tokens[0]!r}. Give the layer its vocabulary as a list, and save the model again."
        )
    return tokens
