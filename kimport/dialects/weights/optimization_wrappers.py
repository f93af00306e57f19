"""Bind the arrays of pruned, clustered and quantization-aware layers, and fold them into plain weights.

These wrappers take variables over from the layers inside them, and list them in an order that depends on
the release. So their arrays are found by role, before the others are bound as usual.
"""

import itertools
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from kimport.dialects.context import SavedLayer
from kimport.dialects.readers.optimization import scheme_of
from kimport.dialects.weights.slots import (
    MISFIT_ADVICE,
    Bound,
    Holders,
    Named,
    bind_by_role,
    plain_name,
    unused,
)
from kimport.errors import InvalidFileError
from kimport.formats.model_file import StoredArray
from kimport.graph import Array
from kimport.layers.base import Path, join_path
from kimport.layers.optimized import fake_quantize, numpy_math, quantization_grid

Roles = list[tuple[str, StoredArray]]  # in the order of creation; a pruned layer may have several masks

_PRUNING_ROLES = ("mask", "threshold", "pruning_step")
_PRUNABLE = re.compile(r"(.*/)?(kernel|recurrent_kernel|pointwise_kernel|embeddings)")
_FOR_TRAINING = re.compile(r"optimizer_step|pulling_indices_.*")
_ENDS = ("min", "max")


@dataclass(frozen=True)
class Wrapper:
    path: Path
    source: SavedLayer
    inside: Holders  # at or below it

    def __str__(self) -> str:
        return f"layer {join_path(self.path)!r}"

    @property
    def is_pruned(self) -> bool:
        return self.source.class_name == "PruneLowMagnitude"

    @property
    def has_arrays(self) -> bool:
        """All but those of clustering count their steps, even around a layer without weights."""
        return bool(self.inside) or self.source.class_name != "ClusterWeights"

    def roles_by_name(self, arrays: Sequence[StoredArray], is_alone: bool) -> Roles:
        """A wrapped layer that was built before it was wrapped has its own name in those of its weights."""
        config = self.source.config
        names = {config.get("name"), config.get("layer", {}).get("config", {}).get("name")}
        roles = [
            (self._role(array.name), array)
            for array in arrays
            if is_alone or any(f"/{name}/" in f"/{array.name}" for name in names if name)
        ]
        return [(role, array) for role, array in roles if not self.is_pruned or role in _PRUNING_ROLES]

    def roles_by_attribute(self, arrays: Named) -> Roles:
        taken_over = {f"_weight_vars/{i}/0": name for i, name in enumerate(scheme_of(self.source).weights)}
        return [
            ((taken_over.get(name) or self._role(name)).removeprefix("original_weight_"), array)
            for name, array in arrays.items()
        ]

    def roles_in_order(self, own: Sequence[StoredArray], inner: Sequence[StoredArray]) -> Roles:
        """For files that keep no names, only the order in which a wrapper made or took over its variables."""
        if self.is_pruned:
            # The kernels come once more, then each mask with its threshold, then the step.
            masks = [array for array, after in itertools.pairwise(own) if array.shape and not after.shape]
            return [("mask" if array in masks else "", array) for array in own]
        slots = self._slots((*self.path, ""))
        if self.source.class_name == "ClusterWeights":
            taken = [name for name in slots if _PRUNABLE.fullmatch(name)] if own else []
            roles = [role for name in taken for role in (name, f"cluster_centroids_{name}")]
            roles += [f"pulling_indices_{name}" for name in taken]
        else:
            taken = list(scheme_of(self.source).weights)
            ranged = [*taken, *self._slots((*self.path, "", "activation")), *self._slots(self.path)]
            ranges = [f"{name}_{end}" for name in ranged for end in _ENDS]
            is_plain = self.source.class_name == "QuantizeLayer"
            roles = [*ranges, "optimizer_step"] if is_plain else [*taken, "optimizer_step", *ranges]
        # QuantizeWrapperV2 first repeats all that can be trained.
        repeats = ["optimizer_step"] * (len(own) - len(roles))
        kept = [name for name in slots if name not in taken]
        if len(inner) != len(kept):
            raise InvalidFileError(f"{self} needs {kept}, but has {len(inner)} such arrays")
        return [*zip([*repeats, *roles], own, strict=False), *zip(kept, inner, strict=True)]

    def bind(self, roles: Roles) -> dict[Path, Bound]:
        """The layers inside a wrapper that does not prune, which has taken over all their arrays."""
        scheme, wrapped = scheme_of(self.source), (*self.path, "")
        left = {role: array for role, array in roles if not _FOR_TRAINING.fullmatch(role)}

        def take(role: str) -> StoredArray:
            if role not in left:
                raise InvalidFileError(
                    f"{self} needs its {role}, but that is missing from the file. {MISFIT_ADVICE}"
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
            key: {
                name: grid(name, scheme.activation_bits, scheme.narrow_activations)
                for name in self._slots(key)
            }
            for key in self.inside
            if key != wrapped
        }
        if left and wrapped not in self.inside:
            raise unused(list(left.values()), str(self))
        return bind_by_role(self.inside, {**owned, wrapped: left})

    def apply_masks(self, bound: Mapping[Path, Bound], roles: Roles) -> None:
        """Each call masks the kernels anew, so a file may hold them unmasked."""
        masks = [array for role, array in roles if role == "mask"]
        if not masks:
            return
        inside = [bound[key].arrays for key in self.inside]
        kernels = [(arrays, name) for arrays in inside for name in arrays if _PRUNABLE.fullmatch(name)]
        if [arrays[name].shape for arrays, name in kernels] != [mask.shape for mask in masks]:
            raise InvalidFileError(f"the pruning masks of {self} do not fit its kernels")
        for (arrays, name), mask in zip(kernels, masks, strict=True):
            arrays[name] = _derived(arrays[name], np.multiply, arrays[name], mask)

    def _slots(self, path: Path) -> list[str]:
        holder = self.inside.get(path)
        return [slot.name for slot in holder.storages[0].in_keras_order()] if holder else []

    def _role(self, name: str) -> str:
        is_plain = self.source.class_name == "QuantizeLayer"
        return re.sub(".*_(min|max)$", r"output_\1", plain_name(name)) if is_plain else plain_name(name)


def _derived(like: StoredArray, compute: Callable[..., Array], *sources: StoredArray) -> StoredArray:
    return replace(like, read=lambda: compute(*(source.read() for source in sources)))


def _stacked_grid(low: Array, high: Array, bits: int, narrow_range: bool) -> Array:
    return np.stack(quantization_grid(numpy_math, low, high, bits, narrow_range))


def _nearest_centroids(kernel: Array, centroids: Array) -> Array:
    """`centroids` is one list, or one for each output channel."""
    nearest = np.full_like(kernel, np.inf)
    for centroid in centroids.T:
        nearest = np.where(np.abs(kernel - centroid) < np.abs(kernel - nearest), centroid, nearest)
    return nearest
