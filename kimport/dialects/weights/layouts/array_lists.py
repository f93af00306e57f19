"""Bind one list of a legacy HDF5 file: the arrays of a layer, and of all the layers inside it."""

import re
from collections import defaultdict
from collections.abc import Container, Sequence
from contextlib import suppress
from dataclasses import replace

from kimport.dialects.weights.layouts.weight_layout import direction, uncalled, units
from kimport.dialects.weights.slots import Bound, Holder, Holders, Storage, unused
from kimport.errors import InvalidFileError
from kimport.formats.model_file import StoredArray
from kimport.layers.base import Layer, Path, walk
from kimport.layers.composite import Composite
from kimport.layers.recurrent import Bidirectional

Part = tuple[Holder, bool]  # a layer's trainable weights, or its statistics
_ROLES = {"kernel", "recurrent_kernel", "bias", "gamma", "beta", "moving_mean", "moving_variance"}


def bind_group(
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
        return bind_in_order(trainable + others, arrays, layer.name)
    except InvalidFileError:
        # The flags may have changed between saving the config and saving the weights.
        in_turn = layer_by_layer(layer, path, holders)
        for order in (sorted(in_turn, key=lambda part: not part[1]), in_turn):
            with suppress(InvalidFileError):
                return bind_in_order(order, arrays, layer.name)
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
        bound |= bind_group(layer, path, holders, owned[key])
    return bound


def _bind_sublayers(
    layer: Composite, path: Path, holders: Holders, arrays: Sequence[StoredArray]
) -> dict[Path, Bound]:
    """By their names. The arrays that have none of those are the layer's own."""
    inner = [unit for _, child in layer.sublayers() for unit in _units(child, (*path, child.name), holders)]
    owned = _by_owner({unit.name for _, unit in inner}, arrays)
    own = [(holders[path], flag) for flag in (True, False) if path in holders]
    bound = bind_in_order(own, owned.pop(None, []), layer.name)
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


def layer_by_layer(layer: Layer, path: Path, holders: Holders) -> list[Part]:
    return [
        (holders[inner], flag) for inner, _ in walk(layer, path) if inner in holders for flag in (True, False)
    ]


def bind_in_order(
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


def has_stale_names(layer: Layer, holders: Holders, groups: dict[str, list[StoredArray]]) -> bool:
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


def nameless(arrays: list[StoredArray]) -> list[StoredArray]:
    return [replace(array, name=_role(array.name) or "weight") for array in arrays]
