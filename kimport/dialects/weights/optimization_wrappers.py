"""Bind the arrays of pruned, clustered and quantization-aware layers, and fold them into plain weights.

These wrappers take variables over from the layers inside them, and list them in an order that depends on
the release. So their arrays are found by role, before the others are bound as usual.
"""

import itertools
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from kimport.dialects.context import Context
from kimport.dialects.optimization import scheme_of
from kimport.dialects.weights.layouts import object_graph as checkpoint
from kimport.dialects.weights.layouts import object_tree as tree
from kimport.dialects.weights.layouts.named_arrays import Named, bind_by_role
from kimport.dialects.weights.storage import Bound, Holder, Holders, Storage, unused
from kimport.errors import InvalidFileError
from kimport.formats.model_file import Checkpoint, LayerLists, NamedArrays, ObjectTree, StoredArray, Weights
from kimport.graph import Array
from kimport.layers.base import Path, join_path, walk
from kimport.layers.network import Network
from kimport.layers.optimized import Optimized, fake_quantize, numpy_math, quantization_grid

Roles = list[tuple[str, StoredArray]]  # in the order of creation; a pruned layer may have several masks
Binder = Callable[[Context, Network, Holders, Any], dict[Path, Bound]]

_PRUNED = "PruneLowMagnitude"
_PRUNING_ROLES = ("mask", "threshold", "pruning_step")
_PRUNABLE = re.compile(r"(.*/)?(kernel|recurrent_kernel|pointwise_kernel|embeddings)")
_FOR_TRAINING = re.compile(r"optimizer_step|pulling_indices_.*")
_ENDS = ("min", "max")


@dataclass(frozen=True)
class _Settled(Holder):
    """Tells a binder which arrays are accounted for."""

    found: Bound

    def bind(self, pick: Callable[[Storage], Sequence[StoredArray]]) -> Bound:
        return self.found


def bind_with_wrappers(
    binder: Binder, context: Context, network: Network, holders: Holders, stored: Weights
) -> dict[Path, Bound]:
    layers = dict(walk(network))
    wrappers = {
        path: {key: holder for key, holder in holders.items() if key[: len(path)] == path}
        for path, layer in layers.items()
        if isinstance(layer, Optimized) and layer.kind != "QuantizeAnnotate"
    }
    if not wrappers:
        return binder(context, network, holders, stored)
    found = dict(_FINDERS[type(stored)](context, network, holders, wrappers, stored))
    settled: dict[Path, Bound] = {}
    for path, inside in wrappers.items():
        if layers[path].kind != _PRUNED:
            settled |= _bind_by_role(context, path, inside, dict(found.get(path, [])))
    others = {path: holder for path, holder in holders.items() if path not in settled}
    if isinstance(stored, LayerLists | NamedArrays):
        stored = _without(stored, {array for roles in found.values() for _, array in roles})
    else:
        for path, roles in found.items():
            if roles:
                taken = Bound(Storage([]), {str(index): array for index, (_, array) in enumerate(roles)})
                others[path] = _Settled(path, layers[path], [], taken)
    bound = {
        path: value for path, value in binder(context, network, others, stored).items() if path in holders
    }
    for path, inside in wrappers.items():
        if masks := [array for role, array in found.get(path, []) if role == "mask"]:
            _apply_masks(path, [bound[key] for key in inside], masks)
    return bound | settled


def _derived(like: StoredArray, compute: Callable[..., Array], *sources: StoredArray) -> StoredArray:
    return replace(like, read=lambda: compute(*(source.read() for source in sources)))


def _apply_masks(path: Path, inside: Sequence[Bound], masks: Sequence[StoredArray]) -> None:
    """Each call masks the kernels anew, so a file may hold them unmasked."""
    kernels = [(arrays, name) for _, arrays in inside for name in arrays if _PRUNABLE.fullmatch(name)]
    if [arrays[name].shape for arrays, name in kernels] != [mask.shape for mask in masks]:
        raise InvalidFileError(f"the pruning masks of layer {join_path(path)!r} do not fit its kernels")
    for (arrays, name), mask in zip(kernels, masks, strict=True):
        arrays[name] = _derived(arrays[name], np.multiply, arrays[name], mask)


def _bind_by_role(context: Context, path: Path, inside: Holders, found: Named) -> dict[Path, Bound]:
    scheme = scheme_of(context.sources[path])
    left = {role: array for role, array in found.items() if not _FOR_TRAINING.fullmatch(role)}

    def take(role: str) -> StoredArray:
        if role not in left:
            raise InvalidFileError(
                f"layer {join_path(path)!r} needs its {role}, but that is missing from the file. "
                "Check that the weights belong to this architecture."
            )
        return left.pop(role)

    def grid(name: str, bits: int, narrow_range: bool) -> StoredArray:
        low, high = (take(f"{name}_{end}") for end in _ENDS)
        stacked = replace(low, shape=(4, *low.shape))
        return _derived(stacked, partial(_stacked_grid, bits=bits, narrow_range=narrow_range), low, high)

    for name in scheme.weights:
        kernel = take(name)
        rounded = partial(fake_quantize, numpy_math)
        left[name] = _derived(kernel, rounded, kernel, grid(name, scheme.weight_bits, narrow_range=True))
    for role in [role for role in left if role.startswith("cluster_centroids_")]:
        kernel = take(name := role.removeprefix("cluster_centroids_"))
        left[name] = _derived(kernel, _nearest_centroids, kernel, take(role))
    owned = {
        key: {name: grid(name, scheme.activation_bits, scheme.narrow_activations) for name in _slots(holder)}
        for key, holder in inside.items()
        if key != (*path, "")
    }
    if left and (*path, "") not in inside:
        raise unused(list(left.values()), f"layer {join_path(path)!r}")
    return bind_by_role(inside, {**owned, (*path, ""): left})


def _slots(holder: Holder | None) -> list[str]:
    return [slot.name for slot in holder.storages[0].in_keras_order()] if holder else []


def _stacked_grid(low: Array, high: Array, bits: int, narrow_range: bool) -> Array:
    return np.stack(quantization_grid(numpy_math, low, high, bits, narrow_range))


def _nearest_centroids(kernel: Array, centroids: Array) -> Array:
    """`centroids` is one list, or one for each output channel."""
    nearest = np.full_like(kernel, np.inf)
    for centroid in centroids.T:
        nearest = np.where(np.abs(kernel - centroid) < np.abs(kernel - nearest), centroid, nearest)
    return nearest


def _without(stored: LayerLists | NamedArrays, taken: set[StoredArray]) -> Weights:
    if isinstance(stored, NamedArrays):
        return NamedArrays({name: array for name, array in stored.arrays.items() if array not in taken})
    groups = [(name, [array for array in arrays if array not in taken]) for name, arrays in stored.layers]
    return replace(stored, layers=groups)


Wrappers = dict[Path, dict[Path, Holder]]  # each with the holders at or below it
Found = Iterator[tuple[Path, Roles]]


def _with_arrays(context: Context, wrappers: Wrappers) -> list[Path]:
    """All but those of clustering count their steps, even around a layer without weights."""
    return [
        path for path in wrappers if wrappers[path] or context.sources[path].class_name != "ClusterWeights"
    ]


def _by_names(context: Context, path: Path, arrays: Sequence[StoredArray], is_alone: bool) -> Roles:
    """A wrapped layer that was built before it was wrapped has its own name in those of its weights."""
    source = context.sources[path]
    names = {source.config.get("name"), source.config.get("layer", {}).get("config", {}).get("name")}
    roles = [
        (_role(source.class_name, array.name), array)
        for array in arrays
        if is_alone or any(f"/{name}/" in f"/{array.name}" for name in names if name)
    ]
    return [pair for pair in roles if source.class_name != _PRUNED or pair[0] in _PRUNING_ROLES]


def _role(kind: str, name: str) -> str:
    role = re.sub(r"(_\d+)?(:0)?$", "", name[-200:].rpartition("/")[2], count=1)
    return re.sub(".*_(min|max)$", r"output_\1", role) if kind == "QuantizeLayer" else role


def _in_lists(
    context: Context, network: Network, holders: Holders, wrappers: Wrappers, stored: LayerLists
) -> Found:
    groups = {name: arrays for name, arrays in stored.layers if arrays}
    owners = {path[0] for path in [*holders, *_with_arrays(context, wrappers)]}
    names = [layer.name for layer in network.layers if layer.name in owners]
    if len(names) == len(groups) and not owners <= groups.keys():  # from another build of the model
        groups = dict(zip(names, groups.values(), strict=True))
    models = {path[0] for path, layer in walk(network) if path and layer.is_model}
    for path in wrappers:
        yield path, _by_names(context, path, groups.get(path[0], []), is_alone=path[0] not in models)


def _in_named(
    context: Context, network: Network, holders: Holders, wrappers: Wrappers, stored: NamedArrays
) -> Found:
    for path in wrappers:
        yield path, _by_names(context, path, list(stored.arrays.values()), is_alone=False)


def _in_checkpoint(
    context: Context, network: Network, holders: Holders, wrappers: Wrappers, root: Checkpoint
) -> Found:
    nodes = checkpoint.locate(network, root, holders)
    for path in wrappers.keys() & nodes.keys():
        node, source = nodes[path], context.sources[path]
        arrays = checkpoint.variables(node)
        if source.class_name == _PRUNED:
            triples = node.children.get("pruning_vars", Checkpoint()).children.values()
            masks = [checkpoint.variables(triple)["1"] for triple in triples if "1" in triple.children]
            masks = masks or [arrays[name] for name in arrays if name == "mask"]
            inner = set(checkpoint.variables(node.children.get("layer", Checkpoint())).values())
            own = [("", array) for array in arrays.values() if array not in inner]
            yield path, [*(("mask", mask) for mask in masks), *own]
            continue
        taken_over = {f"_weight_vars/{i}/0": name for i, name in enumerate(scheme_of(source).weights)}
        roles = (taken_over.get(name) or _role(source.class_name, name) for name in arrays)
        plain = (role.removeprefix("original_weight_") for role in roles)
        yield path, list(zip(plain, arrays.values(), strict=True))


def _in_tree(
    context: Context, network: Network, holders: Holders, wrappers: Wrappers, root: ObjectTree
) -> Found:
    """These files keep no names, only the order in which a wrapper made or took over its variables."""
    wanted = {*holders, *_with_arrays(context, wrappers)}
    nodes = tree.locate(context, network, root, wanted, lambda node: bool(node.variables))
    for path in wrappers.keys() & nodes.keys():
        source, inside, own = context.sources[path], wrappers[path], nodes[path].variables
        if source.class_name == _PRUNED:
            # The kernels come once more, then each mask with its threshold, then the step.
            masks = [array for array, after in itertools.pairwise(own) if array.shape and not after.shape]
            yield path, [("mask" if array in masks else "", array) for array in own]
            continue
        slots = _slots(inside.get((*path, "")))
        if source.class_name == "ClusterWeights":
            taken = [name for name in slots if _PRUNABLE.fullmatch(name)] if own else []
            roles = [role for name in taken for role in (name, f"cluster_centroids_{name}")]
            roles += [f"pulling_indices_{name}" for name in taken]
        else:
            taken = list(scheme_of(source).weights)
            ranged = [*taken, *_slots(inside.get((*path, "", "activation"))), *_slots(inside.get(path))]
            ranges = [f"{name}_{end}" for name in ranged for end in _ENDS]
            is_plain = source.class_name == "QuantizeLayer"
            roles = [*ranges, "optimizer_step"] if is_plain else [*taken, "optimizer_step", *ranges]
        # QuantizeWrapperV2 first repeats all that can be trained.
        repeats = ["optimizer_step"] * (len(own) - len(roles))
        inner = nodes[path].children.get("layer", ObjectTree()).variables
        kept = [name for name in slots if name not in taken]
        if len(inner) != len(kept):
            raise InvalidFileError(
                f"layer {join_path(path)!r} needs {kept}, but has {len(inner)} such arrays"
            )
        yield path, [*zip([*repeats, *roles], own, strict=False), *zip(kept, inner, strict=True)]


_FINDERS: dict[type, Callable[[Context, Network, Holders, Wrappers, Any], Found]] = {
    LayerLists: _in_lists,
    NamedArrays: _in_named,
    Checkpoint: _in_checkpoint,
    ObjectTree: _in_tree,
}
