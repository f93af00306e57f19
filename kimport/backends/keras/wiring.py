"""Keras's own objects as data: layers, their calls, and the config of a model that is made of them."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from kimport.backends.unique_names import Names
from kimport.dialects.models.run_order import call_depths, parents_first
from kimport.graph import Array, TensorType
from kimport.layers.base import snake_case
from kimport.layers.nests import leaves, map_leaves

Config = dict[str, Any]


@dataclass(eq=False)
class KerasLayer:
    """A layer, a model, or a node of `keras.ops`."""

    class_name: str
    config: Config
    name: str  # as wished; the model that holds it makes it valid and unique
    arrays: dict[str, Array] = field(default_factory=dict)  # by their path below its group: "cell/vars/0"
    module: str = "keras.layers"
    is_added: bool = False  # the original has no such layer, so its name gives way
    build_shape: Sequence[int | None] | None = None

    @property
    def is_operation(self) -> bool:
        return self.module.startswith("keras.src.ops")

    def entry(self) -> Config:
        entry = {
            "module": self.module,
            "class_name": self.class_name,
            "config": {"name": self.name, **serialized(self.config)},
            "registered_name": None,
        }
        if self.build_shape is not None:
            entry["build_config"] = {"input_shape": list(self.build_shape)}
        return entry

    def arrays_under(self, group: str) -> dict[str, Array]:
        return {f"{group}/{path}": array for path, array in self.arrays.items()}


@dataclass(eq=False)
class KerasCall:
    layer: KerasLayer
    args: Sequence[Any]
    kwargs: Config

    @property
    def operands(self) -> list[Link]:
        return leaves([self.args, self.kwargs], Link)

    def outputs(self, types: Iterable[TensorType]) -> list[Link]:
        return [Link(self, index, kind) for index, kind in enumerate(types)]


@dataclass(frozen=True)
class Link:
    """One output of a call."""

    call: KerasCall
    index: int
    type: TensorType


def serialized(value: Any) -> Any:
    """Plain JSON data, with Keras's tags for what JSON lacks."""
    match value:
        case KerasLayer():
            return value.entry()
        case dict():
            return {key: serialized(item) for key, item in value.items()}
        case list() | tuple():
            return [serialized(item) for item in value]
        case slice():
            ends = {"start": value.start, "stop": value.stop, "step": value.step}
            return {"class_name": "__slice__", "config": ends}
        case np.ndarray() if value.ndim:
            return {"class_name": "__numpy__", "config": {"value": value.tolist(), "dtype": value.dtype.name}}
        case np.ndarray() | np.generic():
            return value.item()
    return value


def in_groups(parent: str, layers: Iterable[KerasLayer]) -> dict[str, Array]:
    """The arrays of a list of layers. Keras finds each by its class and its place within that class."""
    counts = Counter[str]()
    arrays: dict[str, Array] = {}
    for layer in layers:
        stem = snake_case(layer.class_name)
        arrays |= layer.arrays_under(
            f"{parent}/{stem}_{counts[stem]}" if counts[stem] else f"{parent}/{stem}"
        )
        counts[stem] += 1
    return arrays


def valid_name(layer: KerasLayer) -> str:
    """Keras 3 bans slashes, TensorFlow most other signs, and PyTorch a dot on the way to a weight."""
    return re.sub(r"[^\w-]" if layer.arrays else r"[^\w.-]", "_", layer.name, flags=re.ASCII) or "layer"


class Wiring:
    """The calls that lead from a model's inputs to its outputs. Both are nests of links."""

    def __init__(self, inputs: Any, outputs: Any) -> None:
        self.inputs, self.outputs = inputs, outputs
        self._first_seen: dict[KerasLayer, int] = {}
        ends = [link.call for link in leaves(outputs, Link)]
        self.calls = list(parents_first(ends, self._visit))
        depths = call_depths(ends, self._visit, lambda call: call.layer)
        # A shared layer is as deep as its first call.
        self._depths = {link.call.layer: 0 for link in leaves(inputs, Link)}
        self._depths |= {call.layer: depths[call] for call in reversed(self.calls)}

    @property
    def depth(self) -> int:
        return max(self._depths.values())

    @property
    def is_chain(self) -> bool:
        """Whether a Sequential model can hold it."""
        pairs = zip(self.calls, self.calls[1:], strict=False)
        return (
            isinstance(self.inputs, Link)
            and isinstance(self.outputs, Link)
            and len(self._depths) == len(self.calls)
            and not any(call.layer.is_operation or call.kwargs for call in self.calls)
            and all(_takes_only(call, before) for before, call in pairs)
        )

    @property
    def only_layer(self) -> KerasLayer | None:
        return self.calls[1].layer if len(self.calls) == 2 and self.is_chain else None

    def as_sequential(self, name: str, settings: Config) -> KerasLayer:
        layers = list(self._named_layers().values())
        config = {**settings, "layers": layers, "build_input_shape": self.inputs.type.shape}
        arrays = in_groups("layers", layers)
        return KerasLayer("Sequential", config, name, arrays, "keras", build_shape=self.inputs.type.shape)

    def as_functional(self, name: str, settings: Config) -> KerasLayer:
        named = self._named_layers()
        calls: dict[KerasLayer, list[KerasCall]] = defaultdict(list)
        numbers = {}
        for call in self.calls:
            numbers[call] = len(calls[call.layer])
            calls[call.layer].append(call)

        def history(link: Link, shift: int = 0) -> list[Any]:
            return [named[link.call.layer].name, numbers.get(link.call, 0) + shift, link.index]

        def tensor(link: Link) -> Config:
            config = {"shape": link.type.shape, "dtype": link.type.dtype, "keras_history": history(link)}
            return {"class_name": "__keras_tensor__", "config": config}

        def end(link: Link) -> list[Any]:  # only here does Keras count a functional model's calls from 1
            return history(link, int(link.call.layer.class_name == "Functional"))

        entries = []
        for layer, renamed in named.items():
            nodes = [{"args": call.args, "kwargs": call.kwargs} for call in calls[layer] if call.args]
            entry = renamed.entry()
            entry |= {"name": renamed.name, "inbound_nodes": map_leaves(nodes, Link, tensor)}
            if layer.is_operation and layer.config and not _may_clash(layer, named.values()):
                del entry["config"]["name"]  # before Keras 3.11, an operation with settings takes none
            entries.append(entry)
        ends = {"input_layers": self.inputs, "output_layers": self.outputs}
        config = {**settings, "layers": entries, **map_leaves(ends, Link, end)}
        arrays = in_groups("layers", (layer for layer in named if not layer.is_operation))
        return KerasLayer("Functional", config, name, arrays, "keras.src.models.functional")

    def _visit(self, call: KerasCall) -> list[KerasCall]:
        """The calls whose results it takes. They are visited depth first from the outputs, as in Keras."""
        self._first_seen.setdefault(call.layer, len(self._first_seen))
        return [link.call for link in call.operands]

    def _named_layers(self) -> dict[KerasLayer, KerasLayer]:
        """Each layer with a copy under its final name, in the order of Keras's `model.layers`.

        That order alone ties the stored arrays to the layers.
        """
        ordered = sorted(
            self._depths, key=lambda layer: (-self._depths[layer], self._first_seen.get(layer, -1))
        )
        names = Names()
        by_right = sorted(ordered, key=lambda layer: (layer.is_added, valid_name(layer) != layer.name))
        chosen = {layer: names.claim(valid_name(layer)) for layer in by_right}
        return {layer: replace(layer, name=chosen[layer]) for layer in ordered}


def _takes_only(call: KerasCall, before: KerasCall) -> bool:
    return len(call.args) == 1 and isinstance(call.args[0], Link) and call.args[0].call is before


def _may_clash(operation: KerasLayer, layers: Iterable[KerasLayer]) -> bool:
    """Whether the name that Keras would make up for the operation could be taken."""
    stem = snake_case(operation.class_name)
    return any(
        re.fullmatch(r"(_\d+)?", each.name[len(stem) :]) for each in layers if each.name.startswith(stem)
    )
