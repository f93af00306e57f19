"""Bind the arrays of an HDF5 file in which each top-level layer has one flat list."""

import re
from collections import defaultdict, deque
from collections.abc import Container, Hashable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

from kimport.dialects.context import Context, SavedLayer
from kimport.dialects.weights.layouts.object_tree import identities
from kimport.dialects.weights.layouts.weight_layout import (
    Layers,
    Taken,
    WeightLayout,
    around_uncalled,
    direction,
    own_name,
    uncalled,
    units,
    without_idle,
)
from kimport.dialects.weights.optimization_wrappers import Roles, Wrapper
from kimport.dialects.weights.slots import (
    Arrays,
    Bound,
    Holder,
    Holders,
    Named,
    Slot,
    Storage,
    plain_name,
    unused,
)
from kimport.errors import InvalidFileError
from kimport.formats.model_file import LayerLists, StoredArray
from kimport.layers.base import Layer, Path, walk
from kimport.layers.categories import CategoryEncoding
from kimport.layers.composite import Composite
from kimport.layers.network import Network
from kimport.layers.recurrent import Bidirectional

Part = tuple[Holder, bool]  # a layer's trainable weights, or its statistics
Groups = Sequence[tuple[str, list[StoredArray]]]
_METRIC_STATE = {"total", "count"}
_ROLES = {"kernel", "recurrent_kernel", "bias", "gamma", "beta", "moving_mean", "moving_variance"}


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
        bound = _bind_in_order(own, self.stored.top_level, model.name) if own else {}
        inner = {key: holder for key, holder in holders.items() if key != path}
        if any(len(way) > 1 and not way[1].isdecimal() for way, _ in model.placed_layers()):  # it lists fewer
            return bound | _bind_group(
                model, path, inner, [array for _, arrays in groups for array in arrays]
            )
        return bound | _bind_layers(self.context, model, path, inner, groups)

    def own_arrays(self, layers: Layers) -> dict[Path, Named]:
        """A layer whose group cannot be found is left out."""
        groups = _renamed(self.stored.layers, [layer.name for layer in self.network.layers])
        models = {path for path, layer in walk(self.network) if layer.is_model and path}
        found = {}
        for path in (path for path in layers if path[0] in groups):
            owner, arrays = own_name(path), groups[path[0]]
            if any(path[:length] in models for length in range(len(path))):  # the group is a nested model's
                arrays = [
                    a for a in arrays if re.search(rf"(^|/){re.escape(owner)}(/|_[A-Za-z]+(:\d+)?$)", a.name)
                ]
            found[path] = _by_short_names(arrays, owner)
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
        parts = _layer_by_layer(network, (), holders)
        arrays = [array for _, group in stored for array in group]
        return _bind_in_order(parts, arrays, network.name, may_go_on=_idle_come_last(network, holders))
    groups = _needed_groups(context, network, holders, stored)
    layers = _with_weights(network, (), holders)
    # `multi_gpu_model` nests a model in another, so architecture and weights may be a level apart.
    if context.file.weights_are_separate and len(layers) > len(groups) == 1:
        with suppress(InvalidFileError):
            return _bind_group(network, (), holders, groups[0][1])
    if (
        context.file.weights_are_separate
        and len(groups) > len(layers) == 1
        and isinstance(layers[0], Network)
    ):
        with suppress(InvalidFileError):
            return _bind_layers(context, layers[0], (layers[0].name,), holders, groups)
    if not context.file.weights_are_separate:
        renamed = {layer.name for layer in layers if _has_stale_names(layer, holders, dict(groups))}
        for name in sorted(renamed):
            context.assume(
                f"the arrays of {name!r} have its layers' names in another order. They are bound by "
                "position, as Keras's load_model does; that is wrong if a trainable flag was edited",
                changes_numbers=True,
            )
        groups = [(name, _nameless(arrays) if name in renamed else arrays) for name, arrays in groups]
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


def _has_stale_names(layer: Layer, holders: Holders, groups: dict[str, list[StoredArray]]) -> bool:
    """Arrays keep the names that their layers were built with.

    Like layers of one model are stored in their order, so names in another order were swapped since.
    """
    weighted = _units(layer, (layer.name,), {*holders, *uncalled(layer, (layer.name,))})
    names = {unit.name for _, unit in weighted}
    if len(weighted) < 2 or len(names) < len(weighted):
        return False
    arrays = groups.get(layer.name, [])
    owned, place = _by_owner(names, arrays), {array: index for index, array in enumerate(arrays)}
    alike = defaultdict(list)
    for path, unit in weighted:
        if own := owned[unit.name]:
            flags = tuple(inner.trainable for _, inner in walk(unit))  # what is frozen is stored last
            alike[path[:-1], unit.kind, flags, *(array.shape for array in own)].append(place[own[0]])
    return any(places != sorted(places) for places in alike.values())


def _nameless(arrays: list[StoredArray]) -> list[StoredArray]:
    return [replace(array, name=_role(array.name) or "weight") for array in arrays]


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
        bound |= _bind_group(layer, (*path, layer.name), holders, arrays)
    if left := [array for arrays in lists[len(layers) :] for array in arrays]:
        raise unused(left)
    return bound


def _bind_group(
    layer: Layer, path: Path, holders: Holders, arrays: Sequence[StoredArray]
) -> dict[Path, Bound]:
    """In a nested model equal shapes hide a wrong order: names count first, `trainable` flags second."""
    weighted = _units(layer, path, holders)
    names = {unit.name for _, unit in weighted}
    if idle := {inner[-1] for inner in uncalled(layer, path)} - names:
        owned = _by_owner(idle | names, arrays)
        if None not in owned or not weighted:  # otherwise the names are another build's, and tell nothing
            left_out = {array for name in idle for array in owned[name]}
            arrays = [array for array in arrays if array not in left_out]
    if isinstance(layer, Composite):
        with suppress(InvalidFileError):
            return _bind_sublayers(layer, path, holders, arrays)
    with suppress(InvalidFileError):
        if len(weighted) > 1:
            owned = _by_owner(names, arrays)
            return _bind_shares([(unit.name, key, unit) for key, unit in weighted], holders, owned)
        if weighted and isinstance(weighted[0][1], Bidirectional):
            return _bind_halves(*weighted[0], holders, arrays)
    trainable, others = _by_flags(layer, path, holders)
    try:
        return _bind_in_order(trainable + others, arrays, layer.name)
    except InvalidFileError:
        # The flags may have changed between saving the config and saving the weights.
        in_turn = _layer_by_layer(layer, path, holders)
        for order in (sorted(in_turn, key=lambda part: not part[1]), in_turn):
            with suppress(InvalidFileError):
                return _bind_in_order(order, arrays, layer.name)
        raise


def _units(layer: Layer, path: Path, holders: Container[Path]) -> list[tuple[Path, Layer]]:
    """Those with weights."""
    return [
        (key, unit)
        for key, unit in units(layer, path)
        if any(inner in holders for inner, _ in walk(unit, key))
    ]


def _bind_shares(
    shares: Sequence[tuple[str, Path, Layer]], holders: Holders, owned: dict[str | None, list[StoredArray]]
) -> dict[Path, Bound]:
    """Each layer gets what is `owned` under its key."""
    if None in owned:
        raise unused(owned[None])
    bound: dict[Path, Bound] = {}
    for key, path, layer in shares:
        bound |= _bind_group(layer, path, holders, owned[key])
    return bound


def _bind_sublayers(
    layer: Composite, path: Path, holders: Holders, arrays: Sequence[StoredArray]
) -> dict[Path, Bound]:
    """By their names. The arrays that have none of those are the layer's own."""
    inner = [unit for _, child in layer.sublayers() for unit in _units(child, (*path, child.name), holders)]
    owned = _by_owner({unit.name for _, unit in inner}, arrays)
    own = [(holders[path], flag) for flag in (True, False) if path in holders]
    bound = _bind_in_order(own, owned.pop(None, []), layer.name)
    return bound | _bind_shares([(unit.name, key, unit) for key, unit in inner], holders, owned)


def _by_owner(names: set[str], arrays: Sequence[StoredArray]) -> dict[str | None, list[StoredArray]]:
    owned = defaultdict(list)
    for array in arrays:
        candidates = (name for name in _owner_candidates(array.name) if name in names)
        owned[max(candidates, key=len, default=None)].append(array)
    return owned


def _bind_halves(
    path: Path, layer: Layer, holders: Holders, arrays: Sequence[StoredArray]
) -> dict[Path, Bound]:
    """A frozen half is stored last, and the config may not say which that is."""
    owned = defaultdict(list)
    for array in arrays:
        owned[direction(array.name)].append(array)
    halves = [(field.removesuffix("_layer"), (*path, half.name), half) for field, half in layer.sublayers()]
    return _bind_shares(halves, holders, owned)


def _owner_candidates(name: str) -> list[str]:
    """The layer names that an array's name may hold: `model/dense_1/kernel:0`, or Keras 1's `dense_1_W`."""
    if "/" not in name:
        return [name[: match.start()] for match in re.finditer("_", name[:300])]
    parts = name.split("/")[:-1][-12:]
    return ["/".join(parts[start:stop]) for stop in range(1, len(parts) + 1) for start in range(stop)]


def _by_flags(layer: Layer, path: Path, holders: Holders) -> tuple[list[Part], list[Part]]:
    """Keras's `trainable_weights` and `non_trainable_weights`."""
    own = [holders[path]] if path in holders else []
    trainable, others = [(holder, True) for holder in own], [(holder, False) for holder in own]
    for _, child in layer.sublayers():
        child_trainable, child_others = _by_flags(child, (*path, child.name), holders)
        trainable += child_trainable
        others += child_others
    if own and isinstance(layer, Composite) and layer.lists_own_weights_last:
        trainable, others = ([*parts[1:], parts[0]] for parts in (trainable, others))
    return (trainable, others) if layer.trainable else ([], trainable + others)


def _layer_by_layer(layer: Layer, path: Path, holders: Holders) -> list[Part]:
    return [
        (holders[inner], flag) for inner, _ in walk(layer, path) if inner in holders for flag in (True, False)
    ]


def _bind_in_order(
    parts: Sequence[Part], arrays: Sequence[StoredArray], owner: str, *, may_go_on: bool = False
) -> dict[Path, Bound]:
    bound: dict[Path, Bound] = {}
    position = 0
    for holder, trainable in parts:
        forms = [bound[holder.path].storage] if holder.path in bound else holder.storages
        storage = next((form for form in forms if _fits(form, trainable, arrays, position)), None)
        slots = [slot for slot in (storage or forms[0]).slots if slot.trainable == trainable]
        taken = arrays[position : position + len(slots)]
        if storage is None:
            raise holder.misfit(slots, taken)
        found = bound.setdefault(holder.path, Bound(storage, {})).arrays
        found.update((slot.name, array) for slot, array in zip(slots, taken, strict=True))
        position += len(slots)
    if position < len(arrays) and not may_go_on:
        raise unused(arrays[position:], f"layer {owner!r}")
    return bound


def _fits(storage: Storage, trainable: bool, arrays: Sequence[StoredArray], position: int) -> bool:
    slots = [slot for slot in storage.slots if slot.trainable == trainable]
    taken = arrays[position : position + len(slots)]
    return len(taken) == len(slots) and all(
        slot.fits(array) and _role(array.name) in (None, _role(slot.name) or _role(array.name))
        for slot, array in zip(slots, taken, strict=True)
    )


def _role(name: str) -> str | None:
    """What an array's name says that it is, where that is one of Keras's usual words."""
    word = name.rpartition("/")[2].partition(":")[0]
    return word if word in _ROLES else None
