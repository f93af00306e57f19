"""What a file of weights shows without its architecture: the layers' names, and their arrays' shapes."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from kimport.errors import printable
from kimport.formats.model_file import Checkpoint, LayerLists, ObjectTree, StoredArray, Weights

_TRAINING_STATE = re.compile(r"optimizer|.*metrics.*|keras_api|save_counter")

Named = tuple[str, StoredArray]


@dataclass(frozen=True)
class StoredLayer:
    name: str
    arrays: list[tuple[str, tuple[int, ...]]]  # each one's name and shape


def stored_layers(weights: Weights) -> list[StoredLayer]:
    layers: dict[str, list[tuple[str, tuple[int, ...]]]] = {}
    for layer, arrays in _groups(weights):
        layers.setdefault(layer or "(the model)", []).extend((name, array.shape) for name, array in arrays)
    return [StoredLayer(name, arrays) for name, arrays in layers.items()]


def _groups(weights: Weights) -> Iterator[tuple[str, list[Named]]]:
    if isinstance(weights, LayerLists):
        for layer, arrays in [*weights.layers, *([("", weights.top_level)] if weights.top_level else [])]:
            yield layer, [(_short(array.name, layer), array) for array in arrays]
    elif isinstance(weights, ObjectTree):
        for way, node in weights.walk():
            if node.variables and not any(map(_TRAINING_STATE.fullmatch, way)):
                yield "/".join(way).removeprefix("layers/"), [("", array) for array in node.variables]
    else:
        named = _checkpoint_arrays(weights) if isinstance(weights, Checkpoint) else weights.arrays.items()
        for path, array in named:
            layer, _, name = path.rpartition("/")
            yield layer, [(name, array)]


def _checkpoint_arrays(root: Checkpoint) -> Iterator[Named]:
    named = root.variables().items()
    return (
        (path, array) for path, array in named if not any(map(_TRAINING_STATE.fullmatch, path.split("/")))
    )


def _short(name: str, layer: str) -> str:
    """`dense_1/kernel:0` is the kernel, and so is `dense_1/dense_1_2/kernel:0`."""
    return re.sub(r":\d+$", "", re.sub(rf"^(.*/)?{re.escape(layer)}(_\d+)?/", "", name))


def stored_table(layers: Sequence[StoredLayer]) -> str:
    rows = [("Layer", "Weights")]
    for layer in layers:
        arrays = ", ".join(f"{name} {shape}".lstrip() for name, shape in layer.arrays)
        rows.append((printable(layer.name), printable(arrays)))
    width = max(len(name) for name, _ in rows)
    return "\n".join(f"{name:<{width}}  {arrays}".rstrip() for name, arrays in rows)
