"""An HDF5 file in which each top-level layer has one flat list of arrays: find each layer's list."""

import re
from collections import defaultdict, deque
from collections.abc import Collection, Hashable, Mapping, Sequence
from contextlib import suppress

from kimport.dialects.context import Context, SavedLayer
from kimport.dialects.weights.layouts.array_lists import (
    bind_group,
    bind_in_order,
    has_stale_names,
    layer_by_layer,
    nameless,
)
from kimport.dialects.weights.layouts.object_tree import identities
from kimport.dialects.weights.layouts.weight_layout import (
    Taken,
    WeightLayout,
    around_uncalled,
    own_name,
    uncalled,
    without_idle,
)
from kimport.dialects.weights.optimization_wrappers import Roles, Wrapper
from kimport.dialects.weights.slots import Arrays, Bound, Holders, Named, Slot, Storage, plain_name, unused
from kimport.errors import InvalidFileError
from kimport.formats.model_file import LayerLists, StoredArray
from kimport.layers.base import Layer, Path, walk
from kimport.layers.categories import CategoryEncoding
from kimport.layers.composite import Composite
from kimport.layers.network import Network

Groups = Sequence[tuple[str, list[StoredArray]]]
_METRIC_STATE = {"total", "count"}


class LayerListsLayout(WeightLayout[LayerLists]):
    def bind(self, holders: Holders, taken: Taken) -> dict[Path, Bound]:
        groups: Groups = [
            (name, [array for array in arrays if array not in taken.arrays])
            for name, arrays in self.stored.layers
        ]
        whole = next((x for x in self.network.layers if isinstance(x, Composite) and x.is_whole_model), None)
        if self.context.options.by_name:
            groups = self._named_in((whole or self.network).layers, groups)
        if whole:
            return self._bind_subclass(whole, holders, groups)
        self.leave_out(self.stored.top_level)
        try:
            return _bind_lists(self.context, self.network, holders, groups)
        except InvalidFileError:
            if repeats := _repeats(self.context, self.network, holders):
                with suppress(InvalidFileError):
                    firsts = {path: holder for path, holder in holders.items() if path not in repeats}
                    bound = _bind_lists(self.context, self.network, firsts, groups)
                    return bound | {path: bound[first] for path, first in repeats.items()}
            raise

    def _named_in(self, layers: Sequence[Layer], groups: Groups) -> Groups:
        named = dict(groups)
        if others := [name for name, arrays in groups if arrays and all(name != x.name for x in layers)]:
            self.context.assume(
                f"by name, {len(others)} of the file's layers are left out, such as {others[0]!r}"
            )
        return [(layer.name, named[layer.name]) for layer in layers if layer.name in named]

    def _bind_subclass(self, model: Composite, holders: Holders, groups: Groups) -> dict[Path, Bound]:
        """The file lists the layers in the model's attributes, and its own weights apart."""
        path = (model.name,)
        groups = [
            (name, arrays)
            for name, arrays in groups
            if not {plain_name(a.name) for a in arrays} <= _METRIC_STATE
        ]
        own = [(holders[path], flag) for flag in (True, False) if path in holders]
        bound = bind_in_order(own, self.stored.top_level, model.name) if own else {}
        inner = {key: holder for key, holder in holders.items() if key != path}
        if any(len(way) > 1 and not way[1].isdecimal() for way, _ in model.placed_layers()):  # it lists fewer
            return bound | bind_group(model, path, inner, [array for _, arrays in groups for array in arrays])
        return bound | _bind_layers(self.context, model, path, inner, groups)

    def own_arrays(self, layers: Collection[Path]) -> dict[Path, Named]:
        """A layer whose arrays cannot be found is left out."""
        stored, names = self.stored.layers, [layer.name for layer in self.network.layers]
        groups = _renamed(stored, names[1:] if self.stored.numbered else names)  # those have no input
        filled = {name: arrays for name, arrays in stored if arrays}
        models = {path for path, layer in walk(self.network) if layer.is_model and path}
        found = {}
        for path in layers:
            arrays = groups.get(path[0], [])
            # After `multi_gpu_model`, architecture and weights may be a level apart.
            apart = filled if self.context.file.weights_are_separate and path[0] not in filled else {}
            if any(path[:length] in models for length in range(len(path))):  # the group is a nested model's
                arrays = _named_after(path, arrays) or _named_after(path, apart.get(path[1], []))
            elif len(apart) == 1:
                arrays = _named_after(path, *apart.values()) or arrays
            if arrays or path[0] in groups:
                found[path] = _by_short_names(arrays, own_name(path))
        return found

    def wrapper_roles(self, holders: Holders, wrappers: Sequence[Wrapper]) -> dict[Path, Roles]:
        owners = {path[0] for path in holders} | {each.path[0] for each in wrappers if each.has_arrays}
        names = [layer.name for layer in self.network.layers if layer.name in owners]
        groups = _renamed([(name, arrays) for name, arrays in self.stored.layers if arrays], names)
        models = {path[0] for path, layer in walk(self.network) if path and layer.is_model}
        return {
            each.path: each.roles_by_name(groups.get(each.path[0], []), is_alone=each.path[0] not in models)
            for each in wrappers
        }

    def special_forms(self, source: SavedLayer, layer: Layer, slots: Sequence[Slot]) -> list[Storage]:
        config = source.config
        if isinstance(layer, CategoryEncoding) and not (config.get("num_tokens") or config.get("max_tokens")):
            return [Storage([Slot("num_elements", (), trainable=False)])]
        return [_with_lora(source, slots), Storage(slots)] if slots and config.get("lora_rank") else []

    def first_arrays(self, names: Mapping[Path, str]) -> dict[Path, StoredArray]:
        named: dict[tuple[str, str], deque[StoredArray]] = defaultdict(deque)
        for group, arrays in self.stored.layers:
            for array in arrays:
                named[group, plain_name(array.name)].append(array)
        return {path: waiting.popleft() for path, name in names.items() if (waiting := named[path[0], name])}


def _renamed(groups: Groups, names: Sequence[str]) -> dict[str, list[StoredArray]]:
    """By layer name. Groups from another build of the model take these names in order."""
    if len(groups) == len(names) and not dict(groups).keys() >= set(names):
        return {name: arrays for name, (_, arrays) in zip(names, groups, strict=True)}
    return dict(groups)


def _named_after(path: Path, arrays: Sequence[StoredArray]) -> list[StoredArray]:
    """A layer's arrays, among those of a whole model."""
    pattern = re.compile(rf"(^|/){re.escape(own_name(path))}(/|_[A-Za-z]+(:\d+)?$)")
    return [array for array in arrays if pattern.search(array.name)]


def _by_short_names(arrays: Sequence[StoredArray], owner: str) -> Named:
    """`block_1/dense/kernel:0` becomes `dense/kernel`; a name that repeats gets its position."""
    found: Named = {}
    for position, array in enumerate(arrays):
        name = re.sub(rf"^(.*?/)??{re.escape(owner)}(_\d+)?[/_]|:\d+$", "", array.name[-500:])
        found[f"{name}_{position}" if name in found or not name else name] = array
    return found


def _with_lora(source: SavedLayer, slots: Sequence[Slot]) -> Storage:
    """The old format stores LoRA's two factors apart from the kernel, which it freezes."""
    kernel, *others = slots
    rank = source.config["lora_rank"]
    factors = [Slot("lora_a", (*kernel.shape[:-1], rank)), Slot("lora_b", (rank, kernel.shape[-1]))]

    def merge(arrays: Arrays) -> Arrays:
        update = (source.config.get("lora_alpha") or rank) / rank * (arrays["lora_a"] @ arrays["lora_b"])
        if arrays[kernel.name].dtype.kind in "iu":
            raise ValueError("LoRA on a quantized kernel is supported in .keras files only")
        return {**arrays, kernel.name: arrays[kernel.name] + update}

    return Storage([kernel._replace(trainable=False), *others, *factors], merge)


def _repeats(context: Context, network: Network, holders: Holders) -> dict[Path, Path]:
    """A nested model lists a shared layer's arrays once. For each later use, the first in its group."""
    layers, repeats = dict(walk(network)), {}
    firsts: dict[Hashable, Path] = {}
    for path in holders:
        keys = [(path[0], identity) for identity, _ in identities(context, layers, path)]
        first = next((firsts[key] for key in keys if key in firsts), path)
        firsts |= dict.fromkeys(keys, first)
        if first != path:
            repeats[path] = first
    return repeats


def _bind_lists(context: Context, network: Network, holders: Holders, stored: Groups) -> dict[Path, Bound]:
    if context.era.lineage == "keras0":
        parts = layer_by_layer(network, (), holders)
        arrays = [array for _, group in stored for array in group]
        return bind_in_order(parts, arrays, network.name, may_go_on=_idle_come_last(network, holders))
    groups = _needed_groups(context, network, holders, stored)
    layers, are_separate = _with_weights(network, (), holders), context.file.weights_are_separate
    # `multi_gpu_model` nests a model in another, so architecture and weights may be a level apart.
    if are_separate and len(layers) > len(groups) == 1:
        with suppress(InvalidFileError):
            return bind_group(network, (), holders, groups[0][1])
    if are_separate and len(groups) > len(layers) == 1 and isinstance(layers[0], Network):
        with suppress(InvalidFileError):
            return _bind_layers(context, layers[0], (layers[0].name,), holders, groups)
    if not are_separate:
        renamed = {layer.name for layer in layers if has_stale_names(layer, holders, dict(groups))}
        for name in sorted(renamed):
            context.assume(
                f"the arrays of {name!r} have its layers' names in another order. They are bound by "
                "position, as Keras's load_model does; that is wrong if a trainable flag was edited",
                changes_numbers=True,
            )
        groups = [(name, nameless(arrays) if name in renamed else arrays) for name, arrays in groups]
    return _bind_layers(context, network, (), holders, groups)


def _idle_come_last(network: Network, holders: Holders) -> bool:
    idle = uncalled(network)
    is_idle = [path in idle for path, _ in walk(network) if path in idle or path in holders]
    return any(is_idle) and is_idle == sorted(is_idle)


def _needed_groups(context: Context, network: Network, holders: Holders, stored: Groups) -> Groups:
    """Those with arrays, less the groups of the layers that no output needs."""
    owners = {path[0] for path in holders}
    idle = {path[0] for path in around_uncalled(network)} - owners
    groups = [(name, arrays) for name, arrays in stored if arrays]
    names = [layer.name for layer in network.layers]
    needed = [name for name, _ in groups if name in owners]
    has_our_names = needed == [name for name in names if name in owners] and dict(groups).keys() <= set(names)
    if not idle or not context.file.weights_are_separate or has_our_names:
        return [(name, arrays) for name, arrays in groups if name not in idle]
    # Another build of the model. Keras lists every layer, but not always a Sequential model's input.
    for every in (names, names[1:]):
        pairs = list(zip(every, stored, strict=False))
        fits = all(name in idle or bool(arrays) == (name in owners) for name, (_, arrays) in pairs)
        if len(every) == len(stored) and fits:
            return [group for name, group in pairs if name in owners]
    return without_idle(groups, [name in idle for name in names if name in idle or name in owners])


def _with_weights(network: Network | Composite, path: Path, holders: Holders) -> list[Layer]:
    owners = {inner[: len(path) + 1] for inner in holders}
    return [layer for layer in network.layers if (*path, layer.name) in owners]


def _bind_layers(
    context: Context, network: Network | Composite, path: Path, holders: Holders, groups: Groups
) -> dict[Path, Bound]:
    layers = _with_weights(network, path, holders)
    owners, by_name = {layer.name for layer in layers}, dict(groups)
    if len(by_name) < len(groups) or not (by_name.keys() <= owners or by_name.keys() >= owners):
        return _bind_by_position(layers, path, holders, groups)
    if (
        context.file.weights_are_separate
        and by_name.keys() == owners
        and list(by_name) != [layer.name for layer in layers]
    ):
        with suppress(InvalidFileError):
            bound = _bind_by_position(layers, path, holders, groups)
            context.assume(
                "the weights file has the architecture's layer names in another order. They are bound by "
                "position, as Keras's load_weights does",
                changes_numbers=True,
            )
            return bound
    named = [(layer.name, by_name.pop(layer.name, [])) for layer in layers]
    return _bind_by_position(layers, path, holders, [*named, *by_name.items()])


def _bind_by_position(
    layers: Sequence[Layer], path: Path, holders: Holders, groups: Groups
) -> dict[Path, Bound]:
    """Keras's own rule: by position among the layers that have weights."""
    lists = [arrays for _, arrays in groups] + [[]] * (len(layers) - len(groups))
    bound: dict[Path, Bound] = {}
    for layer, arrays in zip(layers, lists, strict=False):
        bound |= bind_group(layer, (*path, layer.name), holders, arrays)
    if left := [array for arrays in lists[len(layers) :] for array in arrays]:
        raise unused(left)
    return bound
