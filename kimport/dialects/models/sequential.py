"""A Sequential model's config as that of a functional one, so that one reader serves both."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import Any

from kimport.dialects.context import Context, SavedLayer
from kimport.dialects.models import nodes
from kimport.dialects.readers.feature_columns import implied_inputs
from kimport.dialects.weights.layouts.object_tree import class_stem, stem_and_number
from kimport.errors import InvalidFileError, UnsupportedError
from kimport.formats.configs.keras_config import config_of, entry_name
from kimport.formats.model_file import ObjectTree
from kimport.layers.base import Path, snake_case
from kimport.layers.nests import leaves, refill

Entry = dict[str, Any]
Link = list[Any]  # [layer name, node, tensor]

_KEEP_SHAPE = {"Activation", "Dropout", "GaussianNoise", "Masking", "Flatten"}
_RECURRENT = {"SimpleRNN", "GRU", "LSTM", "CuDNNGRU", "CuDNNLSTM", "Bidirectional", "RNN", "TimeDistributed"}


def is_sequential(entry: Entry) -> bool:
    """Also a subclass, by its config. A custom layer that merely holds a list of layers is not one."""
    if entry["class_name"] == "Sequential":
        return True
    config = config_of(entry)
    layers = None if "output_layers" in config else config.get("layers")
    if not (isinstance(layers, list) and layers and all(map(_is_entry, layers))):
        return False
    if layers[0]["class_name"] == "InputLayer":
        return True
    # Every layer saves `trainable`. Pipeline is Keras's only exception.
    return entry["class_name"] != "Pipeline" and config.keys() <= {"name", "layers", "build_input_shape"}


def _is_entry(item: object) -> bool:
    return isinstance(item, dict) and "class_name" in item and "inbound_nodes" not in item


def starts_with_input(config: Entry) -> bool:
    """Whether a Sequential model states its input, rather than taking whatever it is called with."""
    first = config["layers"][0]
    return bool(first["class_name"] == "InputLayer" or "batch_input_shape" in config_of(first))


def as_functional(context: Context, source: SavedLayer) -> Entry:
    model = {**source.entry, "config": source.config}
    chain = _Chain(context, is_nested=bool(source.path))
    end = chain.append(model)
    if context.era.lineage == "keras3":
        _refuse_lost_calls(_stored_groups(context, source.path), _layers(model))
    inputs: Any = chain.inputs
    if source.path and not starts_with_input(source.config):  # a dict goes to the first layer as it is
        inputs = _keyed_inputs(_layers(model)[0]) or inputs
    return {"layers": list(chain.entries.values()), "input_layers": inputs, "output_layers": end}


def _stored_groups(context: Context, path: Path) -> dict[str, ObjectTree]:
    """Those of the layers of the model at `path`, as Keras 3 numbers them."""
    node = None if path else context.file.weights
    if path and (parent := context.sources.get(path[:-1])):
        source = context.sources[path]
        if (place := parent.places.get(entry_name(source.entry))) is not None:
            key = snake_case(source.class_name) + (f"_{place}" if place else "")
            node = _stored_groups(context, path[:-1]).get(key)
    if not isinstance(node, ObjectTree) or "layers" not in node.children:
        return {}
    return node.children["layers"].children


def _refuse_lost_calls(groups: Iterable[str], layers: list[Entry]) -> None:
    """A config lists a layer once, however often it was added. Keras 3's weights count each time."""
    numbers = defaultdict(list)
    for stem, number in map(stem_and_number, groups):
        numbers[stem].append(number)
    kinds = {class_stem(entry["class_name"]): entry["class_name"] for entry in layers}
    for stem, count in Counter(class_stem(entry["class_name"]) for entry in layers).items():
        if max(numbers[stem], default=0) >= max(count, len(numbers[stem])):
            raise UnsupportedError(
                f"it uses one of its {kinds[stem]} layers more than once, and Keras saved only the "
                "first use. Build it as a functional model, and save it again"
            )


def _keyed_inputs(entry: Entry) -> dict[str, Any] | None:
    inputs = config_of(entry).get("input_layers")
    return inputs if isinstance(inputs, dict) else None


def _layers(model: Entry) -> list[Entry]:
    layers: list[Entry] = config_of(model)["layers"]
    if not layers:
        raise InvalidFileError("it holds no layers")
    return layers


class _Chain:
    def __init__(self, context: Context, is_nested: bool) -> None:
        self.context, self.is_nested = context, is_nested
        self.entries: dict[str, Entry] = {}
        self.inputs: list[Link] = []

    def append(self, model: Entry) -> Any:
        """Add a model's layers. Keras 1 stores the branches of a leading Merge as the model's own layers."""
        first, *rest = layers = _layers(model)
        self.context.options.limits.check("layers", len(layers), "layers")
        if not is_sequential(model):
            self.entries |= {entry["name"]: entry for entry in layers}
            self.inputs += model["config"]["input_layers"]
            return list(model["config"]["output_layers"][0])
        links: Any
        if first["class_name"] == "Merge":
            links = [self.append(branch) for branch in first["config"]["layers"]]
        elif first["class_name"] == "InputLayer":
            links, layers = [self._input(first)], rest
        elif features := implied_inputs(first, config_of(model).get("build_input_shape")):
            links = {key: self._input(entry) for key, entry in features.items()}
        elif len(declared := _input_entries(first)) > 1 or (self.is_nested and _keyed_inputs(first)):
            links = [self._input(entry) for entry in declared]
        else:
            links = [self._input(self._implied_input(model))]
        for entry in layers:
            links = self._call(entry, links)
        return nodes.unwrapped(links)

    def _input(self, entry: Entry) -> Link:
        name = entry_name(entry) or "input"
        self.entries[name] = {**entry, "name": name, "inbound_nodes": []}
        if [name, 0, 0] not in self.inputs:
            self.inputs.append([name, 0, 0])
        return [name, 0, 0]

    def _call(self, entry: Entry, links: Any) -> Any:
        """Call the layer on a nest of links, and return the nest of its outputs."""
        name = entry_name(entry) or f"{entry['class_name'].lower()}_{len(self.entries)}"
        known = self.entries.get(name)
        if known and (known["config"] != entry["config"] or self.context.era.lineage == "keras0"):
            name = f"{name}_{len(self.entries)}"  # not one layer used twice, but two of one name
        calls = self.entries.setdefault(name, {**entry, "name": name, "inbound_nodes": []})["inbound_nodes"]
        calls.append(links)
        nest = _output_nest(entry)
        return refill(nest, int, ([name, len(calls) - 1, output] for output in itertools.count()))

    def _implied_input(self, model: Entry) -> Entry:
        first = _layers(model)[0]
        shape, dtype = _declared_input(model)
        if shape is None:
            is_replaced = self.is_nested or self.context.options.input_shapes
            shape = [None] if is_replaced else _shape_by_weights(self.context, _layers(model))
        return nodes.input_entry(f"{entry_name(first) or 'model'}_input", shape, dtype)


def _input_entries(entry: Entry) -> list[Entry]:
    """The input layers of a functional model, in the order in which it takes them."""
    config = config_of(entry)
    if "input_layers" not in config:
        return []
    layers = {entry_name(layer) or "": layer for layer in config["layers"]}
    return [
        layers[link.layer] for link in leaves(nodes.parse_links(config["input_layers"], layers), nodes.Link)
    ]


def _output_nest(entry: Entry) -> Any:
    """A list or dict with a 0 for each of a layer's outputs."""
    config = config_of(entry)
    if is_sequential(entry):
        return _output_nest(_layers(entry)[-1])
    if "output_layers" in config:
        nest = _without_links(config["output_layers"])
        return [nest] if nest == 0 else nest
    if entry["class_name"] == "Bidirectional":
        states = len(_output_nest(config["layer"])) - 1
        return [0] * (2 * states + (1 if config.get("merge_mode", "concat") else 2))
    return [0] * (1 + (_state_count(entry) if config.get("return_state") else 0))


def _without_links(nest: Any) -> Any:
    if isinstance(nest, dict):
        return {key: _without_links(item) for key, item in nest.items()}
    return 0 if isinstance(nest[0], str) else [_without_links(item) for item in nest]


def _state_count(entry: Entry) -> int:
    config = entry["config"]
    cells = [config["cell"]] if "cell" in config else config.get("cells")
    return sum(map(_state_count, cells)) if cells else 1 + ("LSTM" in entry["class_name"])


def _declared_input(entry: Entry) -> tuple[list[Any] | None, Any]:
    """The shape and dtype that a layer or a model states for its input."""
    config = config_of(entry)
    shape = config.get("batch_input_shape") or config.get("batch_shape")
    dtype = config.get("input_dtype") or config.get("dtype")
    if shape is None and (is_sequential(entry) or "input_layers" in config):
        shape, dtype = _declared_input(_layers(entry)[0])
    if shape is None and entry["class_name"] == "Bidirectional":
        shape, dtype = _declared_input(config["layer"])
    if shape is None and config.get("input_dim") and entry["class_name"] != "Embedding":
        shape = [None, *([config["input_length"]] if "input_length" in config else []), config["input_dim"]]
    return shape or config.get("build_input_shape") or (entry.get("build_config") or {}).get(
        "input_shape"
    ), dtype


def _shape_by_weights(context: Context, layers: list[Entry]) -> list[int | None]:
    """Some releases saved a model built on first use without its input's shape. Its first kernel tells."""
    first = next((entry for entry in layers if entry["class_name"] not in _KEEP_SHAPE), layers[0])
    kind, config = first["class_name"], first["config"]
    kernel = next((arrays[0].shape for _, arrays in context.file.layer_lists if arrays), ())
    shape: list[int | None]
    if kind == "Embedding":
        shape = [None, config.get("input_length")]
    elif (kind == "Dense" or kind in _RECURRENT) and len(kernel) == 2:
        shape = [None] * (1 + (kind != "Dense")) + [kernel[0]]
    elif kind in ("Conv1D", "Conv2D", "Conv3D") and len(kernel) > 2:
        shape = [None] * (len(kernel) - 1)
        shape.insert(1 if config.get("data_format") == "channels_first" else len(shape), kernel[-2])
    else:
        raise UnsupportedError(
            "the file does not record its input's shape. Give it with input_shapes= (--input-shapes)"
        )
    context.assume(f"the file does not record its input's shape; the first weights suggest {tuple(shape)}")
    return shape
