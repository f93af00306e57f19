"""Bind arrays that are known by name alone, as TensorFlow.js stores them: `lstm/lstm_cell/kernel`."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence

from kimport.dialects.context import Context
from kimport.dialects.weights.layouts.weight_layout import (
    Taken,
    WeightLayout,
    check_all_used,
    direction,
    own_name,
    uncalled,
    units,
)
from kimport.dialects.weights.optimization_wrappers import Roles, Wrapper
from kimport.dialects.weights.slots import (
    Bound,
    Holders,
    Named,
    bind_by_role,
)
from kimport.formats.model_file import NamedArrays
from kimport.layers.base import Layer, Path, walk
from kimport.layers.cells import StackedCells
from kimport.layers.network import Network
from kimport.layers.recurrent import Bidirectional

_COPY_NUMBER = re.compile(r"_\d+$")  # which TensorFlow adds to a name that is taken
_MAX_SCOPES = 24


class NamedArraysLayout(WeightLayout[NamedArrays]):
    def bind(self, holders: Holders, taken: Taken) -> dict[Path, Bound]:
        arrays = {name: array for name, array in self.stored.arrays.items() if array not in taken.arrays}
        owned = _by_layer(self.context, self.network, arrays)
        bound = bind_by_role(holders, owned)
        idle = {array for path in uncalled(self.network) for array in owned.get(path, {}).values()}
        check_all_used((array for array in arrays.values() if array not in idle), bound, taken)
        return bound

    def own_arrays(self, layers: Collection[Path]) -> dict[Path, Named]:
        owned = _by_layer(self.context, self.network, self.stored.arrays)
        return {path: owned.get(path, {}) for path in layers}

    def wrapper_roles(self, holders: Holders, wrappers: Sequence[Wrapper]) -> dict[Path, Roles]:
        arrays = list(self.stored.arrays.values())
        return {wrapper.path: wrapper.roles_by_name(arrays, is_alone=False) for wrapper in wrappers}


def _by_layer(context: Context, network: Network, stored: Named) -> dict[Path, Named]:
    """Each layer's arrays, in the file's order. A layer that nested models share appears under each."""
    layers = dict(units(network, ()))
    named: dict[str, list[Path]] = defaultdict(list)
    for path, layer in layers.items():
        # A wrapped layer that was built before it was wrapped keeps its own name in those of its weights.
        inner_names = [
            str(context.sources[key].config.get("name"))
            for key, _ in walk(layer, path)
            if key in context.sources
        ]
        for name in dict.fromkeys([own_name(path), *inner_names]):
            named[name].append(path)
    grouped: dict[Path, Named] = defaultdict(dict)
    for name, array in stored.items():
        for path in _owners(name, named):
            grouped[path][name] = array
    return {
        key: own for path, arrays in grouped.items() for key, own in _share_out(layers[path], path, arrays)
    }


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
            {name: array for name, array in arrays.items() if direction(name) == way}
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
