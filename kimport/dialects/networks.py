"""Read a model: its layers, and their calls put in running order."""

from collections.abc import Iterator
from typing import Any

from kimport.dialects.context import Context, Source, common_fields
from kimport.dialects.nodes import Link, parse_links, parse_node
from kimport.dialects.recurrent import call_keywords
from kimport.dialects.sequential import as_functional, entry_name
from kimport.dialects.unsaved import with_output_paddings
from kimport.errors import InvalidFileError, UnsupportedError
from kimport.layers.base import Layer
from kimport.layers.images import Augmentation, Pipeline, RandomCrop
from kimport.layers.nests import leaves, map_leaves
from kimport.layers.network import Call, Input, Network, Ref
from kimport.layers.normalization import BatchNormalization
from kimport.layers.records import build

MODEL_CLASSES = ("Sequential", "Model", "Functional", "Container")
CallKey = tuple[str, int]  # a layer, and which of its calls


def read_input(context: Context, source: Source) -> Layer:
    config = source.config
    if config.get("ragged"):
        raise UnsupportedError("ragged inputs are not supported")
    shape = config.get("batch_input_shape") or config.get("batch_shape")
    if shape is None:
        shape = [config.get("batch_size"), *config["input_shape"]]
    dtype = dtype_name(config.get("input_dtype") or config.get("dtype"))
    return build(Input, {**common_fields(source), "shape": shape, "dtype": dtype.removeprefix("mixed_")})


def dtype_name(given: Any) -> str:
    """The name of a dtype or of a dtype policy."""
    if isinstance(given, dict):
        config = given.get("config") or {}
        given = (
            config.get("name") or f"{config.get('mode')}_from_{config.get('source_name')}" if config else None
        )
    return {"float": "float32", "int": "int32", "str": "string"}.get(str(given), str(given or "float32"))


def read_network(context: Context, source: Source) -> Layer:
    config = as_functional(context, source) if source.class_name == "Sequential" else source.config
    if "input_layers" not in config:
        raise UnsupportedError(
            "it is a subclassed model: its forward pass is Python code, which is not in the file"
        )
    entries = {entry_name(entry) or "": entry for entry in config["layers"]}
    if len(entries) != len(config["layers"]):
        raise InvalidFileError("two of its layers have one name")
    context.options.limits.check("layers", len(entries), "layers")
    if context.era.lineage == "keras3":
        entries = with_output_paddings(entries)
    layers = {name: context.read(entry, (*source.path, name)) for name, entry in entries.items()}
    calls = {
        (name, index): Call(name, *parse_node(node, entry["class_name"], entries))
        for name, entry in entries.items()
        for index, node in enumerate(entry.get("inbound_nodes") or [])
        if node
    }
    calls = {
        key: Call(call.layer, call.args, _as_predicted(context, layers[call.layer], call))
        for key, call in calls.items()
    }
    inputs, outputs = (
        _unwrap(parse_links(config[key], entries)) for key in ("input_layers", "output_layers")
    )
    if context.era.is_standalone:
        inputs = map_leaves(inputs, Link, lambda link: _true_input(link, calls))
    if context.era.lineage == "keras3" and source.class_name != "Sequential":
        # It counts a functional model's calls from 1 here, but from 0 elsewhere.
        shifted = {
            name for name, entry in entries.items() if is_model(entry) and entry["class_name"] != "Sequential"
        }
        outputs = map_leaves(
            outputs, Link, lambda link: link._replace(node=max(link.node - (link.layer in shifted), 0))
        )
    wiring = _Wiring(calls, outputs, {name for name, entry in entries.items() if is_model(entry)})
    for link in leaves(inputs, Link):
        wiring.add_input(link, layers[link.layer])
    if not wiring.order or not leaves(outputs, Link):
        raise InvalidFileError("it has no inputs or no outputs")
    wiring.add_calls()
    return Network(
        tuple(layers.values()),
        tuple(wiring.order),
        wiring.resolve(inputs),
        wiring.resolve(outputs),
        fits_ranks=_fits_ranks(context, source, layers[wiring.order[0].layer]),
        **common_fields(source),
    )


def _fits_ranks(context: Context, source: Source, first: Layer) -> bool:
    is_undeclared = source.class_name == "Sequential" and isinstance(first, Input) and first.shape == (None,)
    is_later = context.era.lineage == "keras3" or context.era.since("tf.keras", 2, 2)
    return bool(source.path) and is_later and not is_undeclared


def is_model(entry: dict[str, Any]) -> bool:
    config = entry.get("config")
    return entry["class_name"] in MODEL_CLASSES or (isinstance(config, dict) and "output_layers" in config)


def _as_predicted(context: Context, layer: Layer, call: Call) -> dict[str, Any]:
    """A call's keywords without a `training` that Keras's `predict` overrides, as it does from 3.0 to 3.15.

    Those releases also record the argument's default, which is True for augmentations.
    """
    era, keywords = context.era, call_keywords(context, layer, call)
    if isinstance(layer, BatchNormalization) and era.before("keras2", 2, 0, 4) and "training" in keywords:
        return {**keywords, "training": True}  # these releases used the batch's statistics for False too
    is_default = not era.release_is_known and isinstance(layer, Augmentation | Pipeline | RandomCrop)
    if era.lineage == "keras3" and (era.before("keras3", 3, 16) or is_default):
        return {key: value for key, value in keywords.items() if key != "training"}
    if era.lineage == "keras3" and not era.release_is_known and keywords.get("training") is True:
        context.assume(
            f"layer {layer.name!r} keeps its training=True, as from Keras 3.16 on; the file records no "
            "version. Earlier releases override it: --assume keras_version=3.8",
            changes_numbers=True,
        )
    return keywords


def _true_input(link: Link, calls: dict[CallKey, Call]) -> Link:
    """In early releases, a layer that returns its very input takes that tensor over, and is listed for it."""
    for _ in calls:
        call = calls.get((link.layer, link.node))
        if call is None or not isinstance(call.args[0], Link):
            break
        link = call.args[0]
    return link


def _unwrap(nest: Any) -> Any:
    return nest[0] if isinstance(nest, list) and len(nest) == 1 else nest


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
        """Each call after those that it needs. No recursion: a chain may be 100,000 layers long."""
        done, open_calls = set(self.positions), set[CallKey]()
        pending = [(key, False) for key in reversed(roots)]
        while pending:
            key, is_ready = pending.pop()
            if is_ready:
                done.add(key)
                yield key
            elif key not in done:
                if key in open_calls:
                    raise InvalidFileError(f"its graph has a cycle through layer {key[0]!r}")
                if key not in self.calls:
                    raise InvalidFileError(
                        f"it uses call {key[1]} of layer {key[0]!r}, which the file does not hold"
                    )
                open_calls.add(key)
                needs = self._keys([self.calls[key].args, self.calls[key].kwargs])
                pending += [(key, True), *((need, False) for need in reversed(needs))]
