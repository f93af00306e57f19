"""Read a model: its layers, and their calls put in running order."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from typing import Any

from kimport.dialects.context import Context, SavedLayer, common_fields, is_keras_own
from kimport.dialects.dtypes import dtype_name
from kimport.dialects.models.calls import as_meant
from kimport.dialects.models.carried_training import refuse_carried_training
from kimport.dialects.models.nodes import Link, parse_links, parse_node, stored_constant, unwrapped
from kimport.dialects.models.run_order import parents_first
from kimport.dialects.models.sequential import as_functional, is_sequential, starts_with_input
from kimport.dialects.models.unsaved import with_output_paddings
from kimport.errors import InvalidFileError, UnsupportedError
from kimport.formats.configs.keras_config import config_of, entry_name
from kimport.graph import FLOATS
from kimport.layers.base import Layer
from kimport.layers.nests import leaves, map_leaves
from kimport.layers.network import Call, Input, Network, Ref
from kimport.layers.records import build

MODEL_CLASSES = ("Sequential", "Model", "Functional", "Container", "Network")
CallKey = tuple[str, int]  # a layer, and which of its calls


def read_input(context: Context, source: SavedLayer) -> Layer:
    config = source.config
    shape = config.get("batch_input_shape") or config.get("batch_shape")
    if shape is None:
        shape = [config.get("batch_size"), *config["input_shape"]]
    dtype = dtype_name(config.get("input_dtype") or config.get("dtype"))
    if ragged := bool(config.get("ragged")):
        context.assume(f"input {source.name!r} is ragged; the rows of an array without a mask count whole")
    fields = {"shape": shape, "dtype": dtype.removeprefix("mixed_"), "ragged": ragged}
    fields["reverses_padding"] = ragged and context.era.before("tf.keras", 2, 6)
    return build(Input, {**common_fields(source), **fields})


def read_network(context: Context, source: SavedLayer) -> Layer:
    config = as_functional(context, source) if is_sequential(source.entry) else source.config
    if "input_layers" not in config:
        raise UnsupportedError(
            "it is a subclassed model: its forward pass is Python code, which is not in the file"
        )
    _note_subclass(context, source)
    entries = {entry_name(entry) or "": entry for entry in config["layers"]}
    if len(entries) != len(config["layers"]):
        raise InvalidFileError("two of its layers have one name")
    context.options.limits.check("layers", len(entries), "layers")
    if context.era.lineage == "keras3":
        entries = with_output_paddings(entries)
    layers = {name: context.read(entry, (*source.path, name)) for name, entry in entries.items()}
    calls = _read_calls(context, entries)
    if context.era.before("keras3", 3, 5):
        _refuse_retyped_inputs(layers, calls.values())
    inputs, outputs = (
        unwrapped(parse_links(config[key], entries)) for key in ("input_layers", "output_layers")
    )
    if context.era.is_standalone:
        inputs = map_leaves(inputs, Link, lambda link: _true_input(link, calls))
    if context.era.lineage == "keras3" and not is_sequential(source.entry):
        # It counts a functional model's calls from 1 here, but from 0 elsewhere.
        shifted = {name for name, entry in entries.items() if is_model(entry) and not is_sequential(entry)}
        outputs = map_leaves(
            outputs, Link, lambda link: link._replace(node=max(link.node - (link.layer in shifted), 0))
        )
    wiring = _Wiring(calls, outputs, {name for name, entry in entries.items() if is_model(entry)})
    for link in leaves(inputs, Link):
        wiring.add_input(link, layers[link.layer])
    if not wiring.order or not leaves(outputs, Link):
        raise InvalidFileError("it has no inputs or no outputs")
    wiring.add_calls()
    network = Network(
        tuple(layers.values()),
        tuple(as_meant(context, layers[call.layer], call) for call in wiring.order),
        wiring.resolve(inputs),
        wiring.resolve(outputs),
        **_entering(context, source, layers[wiring.order[0].layer]),
        **common_fields(source),
    )
    refuse_carried_training(network, context.era)
    return network


def _read_calls(context: Context, entries: dict[str, dict[str, Any]]) -> dict[CallKey, Call]:
    found = ((name, stored_constant(entry, context.options.limits)) for name, entry in entries.items())
    constants = {name: array for name, array in found if array is not None}

    def read(node: Any, class_name: str) -> Any:
        arguments = parse_node(node, class_name, entries)
        return (
            map_leaves(arguments, Link, lambda link: constants.get(link.layer, link))
            if constants
            else arguments
        )

    return {
        (name, index): Call(name, *read(node, entry["class_name"]))
        for name, entry in entries.items()
        for index, node in enumerate(entry.get("inbound_nodes") or [])
        if node
    }


def _refuse_retyped_inputs(layers: dict[str, Layer], calls: Collection[Call]) -> None:
    """Early Keras 3 gave a model's input the dtype of a layer that was called on it, for all its readers."""
    dtypes = defaultdict(set)
    for call in calls:
        for link in leaves(call.args, Link):
            source = layers.get(link.layer)
            if isinstance(source, Input) and source.dtype in FLOATS:
                dtypes[link.layer].add(layers[call.layer].integer_dtype)
    for name, wanted in dtypes.items():
        if len(wanted) > 1:
            raise UnsupportedError(
                f"layers of different dtypes read its input {name!r}, and the Keras that wrote the file may "
                "have cast it to integers for all of them"
            )


def _entering(context: Context, source: SavedLayer, first: Layer) -> dict[str, Any]:
    """What a nested model does to the tensors that it is called with."""
    if not source.path:
        return {}
    adapts = context.era.lineage == "keras3" or context.era.since("tf.keras", 2, 2)
    if not is_sequential(source.entry):
        return {"fits_ranks": adapts, "input_cast": "declared" if adapts else "none"}
    has_shape = not (isinstance(first, Input) and first.shape == (None,))
    casts = adapts and starts_with_input(source.config)
    return {"fits_ranks": adapts and has_shape, "input_cast": "declared" if casts else "none"}


def _note_subclass(context: Context, source: SavedLayer) -> None:
    if source.class_name not in MODEL_CLASSES or not is_keras_own(source.entry):
        context.assume(
            f"the model {source.name!r} is of the custom class {source.class_name}, and runs as the layers "
            "that it lists. The file cannot show whether that class overrides `call`; if it does, the "
            "numbers differ. `kimport verify` with Keras's predictions settles it",
            changes_numbers=True,
        )


def is_model(entry: dict[str, Any]) -> bool:
    is_functional = "output_layers" in config_of(entry)
    return entry["class_name"] in MODEL_CLASSES or is_functional or is_sequential(entry)


def _true_input(link: Link, calls: dict[CallKey, Call]) -> Link:
    """In early releases, a layer that returns its very input takes that tensor over, and is listed for it."""
    for _ in calls:
        call = calls.get((link.layer, link.node))
        if call is None or not isinstance(call.args[0], Link):
            break
        link = call.args[0]
    return link


class _Wiring:
    """Orders the calls that the outputs need. Others, such as those of `add_loss`, are left out."""

    def __init__(self, calls: dict[CallKey, Call], outputs: Any, models: set[str]) -> None:
        self.calls, self.outputs = calls, outputs
        self.order: list[Call] = []
        self.positions: dict[CallKey, int] = {}
        # Calls of a nested model count from 0 or from 1, by era. A number past its last call tells which.
        links = leaves([outputs, [[call.args, call.kwargs] for call in calls.values()]], Link)
        self.counts_from_one = {
            link.layer for link in links if link.layer in models and (link.layer, link.node) not in calls
        }

    def add_input(self, link: Link, layer: Layer) -> None:
        if not isinstance(layer, Input):
            raise UnsupportedError(
                f"its input {layer.name!r} cannot be used: {layer.problem() or 'it is no InputLayer'}"
            )
        self.positions[link.layer, 0] = len(self.order)
        self.order.append(Call(link.layer))

    def add_calls(self) -> None:
        needed = set(self._visit(self._keys(self.outputs)))
        for key in self._visit([key for key in self.calls if key in needed]):
            call = self.calls[key]
            self.positions[key] = len(self.order)
            self.order.append(Call(call.layer, self.resolve(call.args), self.resolve(call.kwargs)))

    def resolve(self, nest: Any) -> Any:
        return map_leaves(nest, Link, lambda link: Ref(self.positions[self._key(link)], link.output))

    def _key(self, link: Link) -> CallKey:
        return link.layer, link.node - (link.layer in self.counts_from_one)

    def _keys(self, nest: Any) -> list[CallKey]:
        return [self._key(link) for link in leaves(nest, Link)]

    def _visit(self, roots: list[CallKey]) -> Iterator[CallKey]:
        seen = set[CallKey]()

        def needs(key: CallKey) -> list[CallKey]:
            if key in seen:
                raise InvalidFileError(f"its graph has a cycle through layer {key[0]!r}")
            if key not in self.calls:
                raise InvalidFileError(
                    f"it uses call {key[1]} of layer {key[0]!r}, which the file does not hold"
                )
            seen.add(key)
            return self._keys([self.calls[key].args, self.calls[key].kwargs])

        return parents_first(roots, needs, self.positions)
