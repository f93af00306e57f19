"""Settings that a release left out of its configs, recovered from the shapes that it recorded."""

from collections.abc import Iterator
from typing import Any

from kimport.dialects.models.sequential import Entry
from kimport.formats.configs.keras_config import objects

Shape = list[Any]
_TRANSPOSED = ("Conv1DTranspose", "Conv2DTranspose", "Conv3DTranspose")


def with_output_paddings(entries: dict[str, Entry]) -> dict[str, Entry]:
    """Before 3.15, Keras 3 saved no `output_padding`. The shape that the next layer saw gives it away."""
    doubtful = {
        name: entry
        for name, entry in entries.items()
        if entry["class_name"] in _TRANSPOSED and "output_padding" not in entry["config"]
    }
    made = dict(pair for entry in entries.values() for pair in _operands(entry)) if doubtful else {}
    recovered = {}
    for name, entry in doubtful.items():
        _, given = next(_operands(entry), (None, None))
        if given and (name, 0) in made:
            padding = _output_padding(entry["config"], given, made[name, 0])
            recovered[name] = {**entry, "config": {**entry["config"], "output_padding": padding}}
    return entries | recovered


def _operands(entry: Entry) -> Iterator[tuple[tuple[str, int], Shape]]:
    """For each tensor that a layer takes: the call that made it, and its shape."""
    nodes = entry.get("inbound_nodes") or []
    for item in objects(nodes):
        if "keras_history" in item:
            yield tuple(item["keras_history"][:2]), item["shape"]
    built = entry.get("build_config") or {}
    shape = built.get("input_shape") or next(iter(built.get("shapes_dict", {}).values()), None)
    if shape and nodes and isinstance(nodes[0], list):  # in a Sequential model
        yield tuple(nodes[0][0][:2]), shape


def _output_padding(config: dict[str, Any], given: Shape, made: Shape) -> list[int] | None:
    """None where the sizes are the usual ones, or unknown."""
    axes = slice(2, None) if config["data_format"] == "channels_first" else slice(1, -1)
    if None in given[axes] + made[axes]:
        return None
    is_same, usual, extra = config["padding"] == "same", [], []
    settings = config["kernel_size"], config["strides"], config["dilation_rate"]
    for size, result, window, stride, dilation in zip(given[axes], made[axes], *settings, strict=True):
        span = (window - 1) * dilation + 1
        usual.append(size * stride + (0 if is_same else max(span - stride, 0)))
        extra.append(result - (size - 1) * stride - (span % 2 if is_same else span))
    return None if usual == made[axes] else extra
