"""Bind arrays that are known by name alone, as TensorFlow.js stores them: `lstm/lstm_cell/kernel`."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from functools import partial

from kimport.dialects.context import Context
from kimport.dialects.weights.storage import Bound, Holders, Storage, uncalled, unused
from kimport.formats.model_file import NamedArrays, StoredArray
from kimport.layers.base import Layer, Path, walk
from kimport.layers.cells import StackedCells
from kimport.layers.network import Network
from kimport.layers.recurrent import Bidirectional

Named = dict[str, StoredArray]

# An array with one of these names is never taken for a weight of another name.
_KERAS_ROLES = re.compile(r"(\w+_)?kernel|bias|gamma|beta|moving_(mean|variance)|embeddings")
_COPY_NUMBER = re.compile(r"_\d+$")  # which TensorFlow adds to a name that is taken
_SPELLINGS = {"depthwise_kernel": [["depthwise_kernel"], ["kernel"]]}  # the second is Keras 3's
_MAX_SCOPES = 24


def bind_named_arrays(
    context: Context, network: Network, holders: Holders, stored: NamedArrays
) -> dict[Path, Bound]:
    owned = own_arrays(context, network, stored)
    bound = bind_by_role(holders, owned)
    used = {array for found in bound.values() for array in found.arrays.values()}
    used.update(array for path in uncalled(network) for array in owned.get(path, {}).values())
    if left := [array for array in stored.arrays.values() if array not in used]:
        raise unused(left)
    return bound


def bind_by_role(holders: Holders, owned: Mapping[Path, Named]) -> dict[Path, Bound]:
    return {path: holder.bind(partial(_pick, owned.get(path, {}))) for path, holder in holders.items()}


def _pick(arrays: Named, storage: Storage) -> list[StoredArray]:
    """By name. Weights of custom layers, whose names may be anything, take what is left in order."""
    slots, left = storage.in_keras_order(), dict(arrays)
    matched = []
    for slot in slots:
        endings = _SPELLINGS.get(slot.name, [_words(slot.name)])
        name = next((name for end in endings for name in left if _words(name)[-len(end) :] == end), None)
        matched.append(None if name is None else left.pop(name))
    picked: list[StoredArray] = []
    for slot, array in zip(slots, matched, strict=True):
        if array is None:
            free = (name for name in left if not (_is_keras_role(name) and _is_keras_role(slot.name)))
            if (name := next(free, None)) is None:
                return picked
            array = left.pop(name)
        picked.append(array)
    return picked + list(left.values())


def _words(name: str) -> list[str]:
    """Alike for `_output_dense/kernel`, `attention_output/kernel:0` and `output/kernel`."""
    parts = name.removesuffix(":0").split("/")
    return [part.lstrip("_").removesuffix("_dense").removeprefix("attention_") for part in parts]


def _is_keras_role(name: str) -> bool:
    return _KERAS_ROLES.fullmatch(_words(name)[-1]) is not None


def own_arrays(context: Context, network: Network, stored: NamedArrays) -> dict[Path, Named]:
    """Each layer's arrays, in the file's order. A layer that nested models share appears under each."""
    units = dict(_units(network, ()))
    named: dict[str, list[Path]] = defaultdict(list)
    for path, layer in units.items():
        # A wrapped layer that was built before it was wrapped keeps its own name in those of its weights.
        inner_names = [
            str(context.sources[key].config.get("name"))
            for key, _ in walk(layer, path)
            if key in context.sources
        ]
        for name in dict.fromkeys([next((part for part in reversed(path) if part), ""), *inner_names]):
            named[name].append(path)
    grouped: dict[Path, Named] = defaultdict(dict)
    for name, array in stored.arrays.items():
        for path in _owners(name, named):
            grouped[path][name] = array
    return {
        key: own for path, arrays in grouped.items() for key, own in _share_out(units[path], path, arrays)
    }


def _units(layer: Layer, path: Path) -> Iterator[tuple[Path, Layer]]:
    """The outermost layers that hold no model."""
    if any(isinstance(inner, Network) for _, inner in walk(layer)):
        for _, child in layer.sublayers():
            yield from _units(child, (*path, child.name))
    else:
        yield path, layer


def _owners(array_name: str, named: Mapping[str, list[Path]]) -> list[Path]:
    """The leftmost layer name in an array's name, and the longest there: layer names may hold slashes."""
    scopes = array_name.split("/")[:-1][-_MAX_SCOPES:]
    spans = [(start, stop) for start in range(len(scopes)) for stop in range(len(scopes), start, -1)]
    names = [(start, "/".join(scopes[start:stop])) for start, stop in spans]
    for start, name in [*names, *((start, _COPY_NUMBER.sub("", name)) for start, name in names)]:
        if name in named:
            # Layers of one name in different models are told apart by the models' names before it.
            fit = {path: (name in path, len(set(path[:-1]) & set(scopes[:start]))) for path in named[name]}
            best = max(fit.values())
            return [path for path in fit if fit[path] == best]
    return []


def _share_out(layer: Layer, path: Path, arrays: Named) -> Iterator[tuple[Path, Named]]:
    """From a wrapper down to the layers that declare the weights."""
    children = [child for _, child in layer.sublayers()]
    if isinstance(layer, Bidirectional):
        shares = [
            {name: array for name, array in arrays.items() if _direction(name) == way}
            for way in ("forward", "backward")
        ]
    elif isinstance(layer, StackedCells):
        shares = _by_cell(arrays)
    elif len(children) == 1 and not any(field == "activation" for field, _ in layer.sublayers()):
        shares = [arrays]
    else:
        yield path, arrays
        return
    for child, share in zip(children, shares, strict=False):
        yield from _share_out(child, (*path, child.name), share)


def _direction(name: str) -> str | None:
    directions = re.findall(r"(?:^|/)(forward|backward)_", name)
    return directions[-1] if directions else None


def _by_cell(arrays: Named) -> list[Named]:
    """TensorFlow.js numbers the cells of a stack. Keras's come in order, perhaps all in one scope."""
    scopes: dict[str, list[Named]] = defaultdict(lambda: [{}])
    for name, array in arrays.items():
        scope, _, role = _COPY_NUMBER.sub("", name).rpartition("/")
        if role in scopes[scope][-1]:
            scopes[scope].append({})
        scopes[scope][-1][role] = array

    def number(scope: str) -> int:
        match = re.search(r"RNNCell_(\d{1,6})$", scope)
        return int(match[1]) if match else 0

    return [cell for scope in sorted(scopes, key=number) for cell in scopes[scope]]
